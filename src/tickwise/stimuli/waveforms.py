"""Injected currents that change from tick to tick. They go into a run's `clamps`, and add to the others."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.selection import Where
from tickwise.network.snapshots import one_time_ticks, real_numbers, snapshot_fields
from tickwise.numerics.functions import sin
from tickwise.numerics.ticks import MAX_TICKS, to_ms
from tickwise.stimuli.draws import NodeDraws


@dataclass(frozen=True, eq=False)
class Waveform:
    """A current in pA, as a pure function of seed, trial, tick and node id.

    It acts from `start_ms` to `stop_ms`, on the cells that `rows` or a condition `where` chooses, and by
    default on all.
    """

    population: str
    _: KW_ONLY
    rows: ArrayLike | None = None
    where: Where | None = None
    start_ms: float = 0.0
    stop_ms: float | None = None

    # The fields that are one number, or one for each chosen cell.
    per_cell: ClassVar[Sequence[str]] = ()

    def __post_init__(self) -> None:
        snapshot_fields(self, "rows", *self.per_cell)
        object.__setattr__(self, "where", copy.deepcopy(self.where))

    def check(self, n_cells: int, dt_ms: float) -> None:
        """Refuse values that do not fit the chosen cells, or dt."""
        for name in self.per_cell:
            values = finite_numbers(getattr(self, name), name)
            if values.shape not in ((), (n_cells,)):
                raise InputError(f"{name} has the shape {values.shape}; give one number, or {n_cells}")

    def active_ticks(self, dt_ms: float) -> range:
        start, stop = one_time_ticks(self.start_ms, dt_ms, "start_ms"), MAX_TICKS
        if self.stop_ms is not None and self.stop_ms != np.inf:
            stop = one_time_ticks(self.stop_ms, dt_ms, "stop_ms")
        if stop < start:
            raise InputError(f"stop_ms is {self.stop_ms}; it must not be before start_ms, {self.start_ms}")
        return range(start, stop)

    def values_pa(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        """Return float64 [tick, cell], or [tick, 1] for all cells, at some of the active ticks."""
        raise NotImplementedError

    def numbers(self, name: str) -> np.ndarray:
        return np.asarray(getattr(self, name), np.float64)


@dataclass(frozen=True, eq=False)
class AlternatingCurrent(Waveform):
    """The current `offset + amplitude × sin(2π frequency t + phase)`, for a run's `clamps`.

    `t` is the start of the tick, counted from 0. Each value is one number, or one for each chosen cell. The
    cells, `start_ms` and `stop_ms` are given as for `WhiteNoise`.
    """

    amplitude_pa: ArrayLike
    frequency_hz: ArrayLike
    phase_deg: ArrayLike = 0.0
    offset_pa: ArrayLike = 0.0

    per_cell = ("amplitude_pa", "frequency_hz", "phase_deg", "offset_pa")

    def values_pa(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        wave = sine_at(ticks, dt_ms, self.numbers("frequency_hz"), self.numbers("phase_deg"))
        return self.numbers("offset_pa") + self.numbers("amplitude_pa") * wave


@dataclass(frozen=True, eq=False)
class CurrentArray(Waveform):
    """A current that is given for every tick, for a run's `clamps`.

    The cells, `start_ms` and `stop_ms` are given as for `WhiteNoise`.

    Args:
        amplitudes_pa: [tick, cell], or [tick] for all cells, from `start_ms` on. After it comes nothing.
    """

    amplitudes_pa: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        snapshot_fields(self, "amplitudes_pa")

    def check(self, n_cells: int, dt_ms: float) -> None:
        shape = finite_numbers(self.amplitudes_pa, "amplitudes_pa").shape
        if not shape or shape[1:] not in ((), (1,), (n_cells,)):
            raise InputError(
                f"amplitudes_pa has the shape {shape}; it must be (ticks, {n_cells}) or (ticks,)"
            )

    def active_ticks(self, dt_ms: float) -> range:
        return super().active_ticks(dt_ms)[: np.shape(self.amplitudes_pa)[0]]

    def values_pa(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        rows = np.asarray(self.amplitudes_pa)[ticks.start - self.active_ticks(dt_ms).start :][: len(ticks)]
        return rows.astype(np.float64).reshape(len(ticks), -1)


def finite_numbers(given: Any, name: str) -> np.ndarray:
    values = real_numbers(given, name)
    if not np.isfinite(values).all():
        raise InputError(f"{name} has the value {values[~np.isfinite(values)].flat[0]}; it must be finite")
    return values


def sine_at(ticks: range, dt_ms: float, frequency_hz: np.ndarray, phase_deg: np.ndarray) -> np.ndarray:
    """Return [tick, 1 or cell] at the start of each tick."""
    turns = (
        to_ms(np.arange(ticks.start, ticks.stop), dt_ms)[:, None] * frequency_hz / 1000.0 + phase_deg / 360.0
    )
    return sin(2 * np.pi * (turns - np.floor(turns)))
