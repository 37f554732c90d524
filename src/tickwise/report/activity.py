"""The spikes of a group of cells, in the form that the analyses and plots take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.result import Result
from tickwise.numerics.ticks import to_ms, whole_ticks


@dataclass(frozen=True, eq=False)
class Activity:
    """The spikes of a group of cells, from a result (`Activity.of`), a folder (`read_activity`) or arrays.

    Args:
        tick: An entry for each spike, in any order, counted from 0.
        cell: The same, or one for all.
        trial: The same, or one for all.
        n_ticks: The length of a trial.
        n_cells: The number of cells, with the silent ones.
        n_trials: The number of trials, likewise.
        dt_ms: The length of a tick.
        name: Its label in plots.
        excitatory: It sets the colour in plots, if it is known.
        first_tick: The tick of the run that is tick 0 here. `between` and the plots use the run's times.

    Examples:
        ```python
        from tickwise import report

        spikes = report.Activity(tick=[0, 10, 40], cell=0, trial=0, n_ticks=50, n_cells=1, dt_ms=1.0)
        assert report.rates_hz(spikes) == 60.0 and report.isi_cv(spikes) == 0.5
        ```
    """

    tick: np.ndarray
    cell: np.ndarray
    trial: np.ndarray
    _: KW_ONLY
    n_ticks: int
    n_cells: int
    n_trials: int = 1
    dt_ms: float
    name: str = "cells"
    excitatory: bool | None = None
    first_tick: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.dt_ms < math.inf:
            raise InputError(f"{self.name}: dt_ms is {self.dt_ms}; it must be above 0")
        for field, size in (("tick", self.n_ticks), ("cell", self.n_cells), ("trial", self.n_trials)):
            values = np.asarray(getattr(self, field))
            if values.ndim > 1 or (values.size and values.dtype.kind not in "iu"):
                raise InputError(
                    f"{self.name}: {field} is {values.dtype}{values.shape}; give a list of integers"
                )
            if values.ndim and values.size != np.size(self.tick):
                raise InputError(f"{self.name}: {field} has {values.size:,} entries; give one for each spike")
            if size < 1 or values.min(initial=0) < 0 or values.max(initial=0) >= size:
                raise InputError(
                    f"{self.name}: each {field} must be from 0 to below n_{field}s, which is {size}"
                )
            values = values.astype(np.int64, copy=False)
            object.__setattr__(self, field, np.broadcast_to(values, np.size(self.tick)))

    @classmethod
    def of(cls, result: Result, population: str) -> Activity:
        """Take a population's spikes from a result. Its `tick` counts from the result's first."""
        network, known = result.network, [cells.name for cells in result.network.cell_populations]
        if population not in known:
            raise InputError(f"the result has no cells named {population!r}; use one of {', '.join(known)}")
        spikes, n_cells = result.spikes[population], network.populations[population].size
        tick = spikes.tick - result.ticks.start
        return cls(
            *(np.repeat(column, spikes.count) for column in (tick, spikes.row, spikes.trial)),
            n_ticks=len(result.ticks),
            n_cells=n_cells,
            n_trials=result.batch_size,
            dt_ms=network.dt_ms,
            name=population,
            first_tick=result.ticks.start,
        )

    @property
    def duration_ms(self) -> float:
        return float(to_ms(self.n_ticks, self.dt_ms))

    def cells(self, which: ArrayLike | slice, name: str | None = None) -> Activity:
        """Keep some cells, given as indices, a mask or a slice. They are numbered anew, in that order."""
        index = which if isinstance(which, slice) else np.asarray(which)
        try:
            chosen = np.arange(self.n_cells)[index].ravel()
        except IndexError as error:
            raise InputError(f"{self.name} has {self.n_cells:,} cells: {error}") from None
        number = np.full(self.n_cells, -1)
        number[chosen] = np.arange(len(chosen))
        if not 0 < len(chosen) == np.count_nonzero(number >= 0):
            raise InputError(f"choose at least one cell of {self.name}, and none twice")
        cell = number[self.cell]
        kept, name = cell >= 0, self.name if name is None else name
        columns = {"tick": self.tick[kept], "cell": cell[kept], "trial": self.trial[kept]}
        return replace(self, **columns, n_cells=len(chosen), name=name)

    def between(self, start_ms: float, stop_ms: float | None = None) -> Activity:
        """Keep the time from `start_ms` to before `stop_ms`, or to the end.

        These are times of the run, also in a window of a window, and plots show them. `tick` counts from 0.
        """
        first_ms, end_ms = to_ms([self.first_tick, self.first_tick + self.n_ticks], self.dt_ms).tolist()
        window_ms = [start_ms, end_ms if stop_ms is None else stop_ms]
        start, stop = (whole_ticks(window_ms, self.dt_ms, "an end of the window") - self.first_tick).tolist()
        if not 0 <= start < stop <= self.n_ticks:
            raise InputError(
                f"the window is {window_ms} ms; it must lie within {first_ms:g} to {end_ms:g} ms"
            )
        return part(self, range(start, stop), self.n_trials)


def part(activity: Activity, ticks: range, n_trials: int) -> Activity:
    """Keep some ticks of the first trials."""
    kept = (activity.tick >= ticks.start) & (activity.tick < ticks.stop) & (activity.trial < n_trials)
    tick, cell, trial = activity.tick[kept] - ticks.start, activity.cell[kept], activity.trial[kept]
    start = activity.first_tick + ticks.start
    return replace(
        activity, tick=tick, cell=cell, trial=trial, n_ticks=len(ticks), n_trials=n_trials, first_tick=start
    )


def joined(parts: Sequence[Activity]) -> Activity:
    """Pool the spikes that the same cells fired."""
    tick, cell, trial = (
        np.concatenate([getattr(activity, key) for activity in parts]) for key in ("tick", "cell", "trial")
    )
    return replace(parts[0], tick=tick, cell=cell, trial=trial)
