"""What a run gives beside its spikes: recordings of a state variable, and readouts."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import flatten
from tickwise.errors import InputError
from tickwise.network.population import Population
from tickwise.network.selection import Where
from tickwise.network.snapshots import one_time_ticks, snapshot_fields

MEMBRANE_POTENTIAL = "V_m"
SPIKES = "spikes"
OVER_TIME = (None, "sum", "mean", "last")


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples of a variable, for the `recordings` of a run.

    They are taken at the multiples of the interval, after any reset, so the first is not at time 0. They come
    back in `result.recordings` as float64 [trial, sample, cell].

    Args:
        population: The name of a population of cells.
        variable: `"V_m"`, the membrane potential in mV, or a state of the cell model, such as `"psc[0]"`.
        rows: The cells, as rows or as a flag for each. The default is all.
        every_ticks: The interval. The default is one tick.
        sink: Keeps the samples out of memory. It is called as `sink(trial, first_sample, values)` as the run
            goes, with `trial` within the batch and `values` as [sample, cell]. Calls for one trial come in
            order, and no two overlap, but they may come from another thread.
        where: A condition, as `Population.rows_where` takes it, in place of `rows`.
        every_ms: A multiple of `dt_ms`, in place of `every_ticks`.
    """

    population: str
    variable: str = MEMBRANE_POTENTIAL
    rows: ArrayLike | None = None
    every_ticks: int | None = None
    sink: Callable[[int, int, np.ndarray], None] | None = None
    _: KW_ONLY
    where: Where | None = None
    every_ms: float | None = None

    def __post_init__(self) -> None:
        snapshot_fields(self, "rows")
        object.__setattr__(self, "where", copy.deepcopy(self.where))
        if self.every_ms is None:
            object.__setattr__(self, "every_ticks", 1 if self.every_ticks is None else self.every_ticks)
        elif self.every_ticks is not None:
            raise InputError("a recording has both every_ms and every_ticks; give one of them")

    def interval_ticks(self, dt_ms: float) -> int:
        name, ticks = "every_ticks", self.every_ticks
        if self.every_ms is not None:
            name, ticks = "every_ms", one_time_ticks(self.every_ms, dt_ms, "every_ms of a recording")
        if not isinstance(ticks, int | np.integer) or ticks < 1:
            raise InputError(f"a recording has {name} {getattr(self, name)!r}; it must be 1 or more ticks")
        return int(ticks)

    @property
    def state(self) -> str:
        return "v" if self.variable == MEMBRANE_POTENTIAL else self.variable

    def check(self, population: Population, rows: np.ndarray) -> None:
        for group in population.groups:
            variables = dict(flatten(group.dynamics.initial))
            if self.state not in variables and np.isin(group.rows, rows).any():
                known = ", ".join([MEMBRANE_POTENTIAL] * ("v" in variables) + list(variables))
                raise InputError(
                    f"{group.cell.model.name} in {population.name!r} has no variable {self.variable!r}; "
                    f"record one of {known}"
                )


@dataclass(frozen=True)
class Readout:
    """The spikes or a state of all cells of a population: in every tick, or reduced `over_time`.

    A sum is taken in float64, from the first tick to the last. A mean is that sum over the number of ticks.
    """

    population: str
    variable: str = SPIKES
    over_time: str | None = None

    def check(self, name: str, population: Population) -> None:
        for group in population.groups:
            known = [SPIKES, *group.dynamics.float_states]
            if self.variable not in known:
                raise InputError(
                    f"readout {name!r}: {group.cell.model.name} in {population.name!r} has no differentiable "
                    f"variable {self.variable!r}; use one of {', '.join(known)}"
                )
        if self.over_time not in OVER_TIME:
            raise InputError(f"readout {name!r} has over_time {self.over_time!r}; use one of {OVER_TIME}")
