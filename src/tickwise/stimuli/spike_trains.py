"""Spikes given in advance."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.network import MAX_NODES
from tickwise.network.snapshots import real_numbers
from tickwise.numerics.exact import MAX_COUNT
from tickwise.numerics.ticks import MAX_TICKS, is_on_grid, nearest_ticks, tick_ending_at
from tickwise.stimuli.base import Context, Stimulus
from tickwise.stimuli.turns import Turns

_Events = tuple[np.ndarray, np.ndarray, np.ndarray]


class SpikeTrains(Stimulus):
    """Fixed spikes.

    Args:
        trains: Pairs `(ticks, rows)`, each in any order. Spikes that coincide all count. Trial k plays train
            k modulo their number.
        choose: A function `choose(seed, trial)` that returns the number of the train instead.
    """

    def __init__(
        self, trains: Sequence[tuple[ArrayLike, ArrayLike]], choose: Callable[[int, int], int] | None = None
    ) -> None:
        if not trains:
            raise InputError("SpikeTrains needs at least one pair of (ticks, rows)")
        self._trains = [self._kept(when, rows) for when, rows in trains]
        self._choose, self.turns = choose, Turns()

    @staticmethod
    def from_ms(
        trains: Sequence[tuple[ArrayLike, ArrayLike]], choose: Callable[[int, int], int] | None = None
    ) -> "SpikeTrains":
        """Take pairs `(times_ms, rows)`. A time is the end of its tick: above 0, and moved up to the grid."""
        return _TimedTrains(trains, choose)

    def check(self, context: Context) -> None:
        last_row = max(rows.max(initial=0) for _, rows, _ in self._on_grid(context.dt_ms))
        if last_row >= context.population.size:
            raise InputError(
                f"a spike train names row {last_row}, but {context.population.name!r} has rows "
                f"0 to {context.population.size - 1}"
            )

    def events(self, context: Context, trial: int, ticks: range) -> _Events:
        """Return (tick, row, count), sorted by tick and row."""
        index = (
            self._choose(context.seed, trial) if self._choose else self.turns.of(trial) % len(self._trains)
        )
        tick, row, count = self._on_grid(context.dt_ms)[index]
        within = slice(*tick.searchsorted(np.array([ticks.start, ticks.stop], tick.dtype)))
        return tick[within], row[within], count[within]

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        tick, row, count = self.events(context, trial, ticks)
        counts = np.zeros((len(ticks), context.population.size), np.uint8)
        counts[tick - ticks.start, row] = count
        return counts

    def mean_count(self, context: Context) -> float:
        tick, _, count = self._on_grid(context.dt_ms)[0]
        return float(count.sum()) / (int(tick.max(initial=0)) + 1) / context.population.size

    def _kept(self, when: ArrayLike, rows: ArrayLike) -> Any:
        return _sorted_events(np.asarray(when), np.asarray(rows))

    def _on_grid(self, dt_ms: float) -> list[_Events]:
        return self._trains


class _TimedTrains(SpikeTrains):
    _placed: tuple[float, list[_Events]] = (0.0, [])

    def _kept(self, when: ArrayLike, rows: ArrayLike) -> Any:
        times_ms = real_numbers(when, "a spike train's times").astype(np.float64)
        if (wrong := ~((times_ms > 0) & (times_ms < np.inf))).any():
            raise InputError(
                f"a spike has the time {times_ms[wrong][0]} ms; a time is the end of its tick, so give "
                "finite times after 0"
            )
        return times_ms, np.array(rows)

    def _on_grid(self, dt_ms: float) -> list[_Events]:
        placed = self._placed
        if placed[0] != dt_ms:
            trains = [_sorted_events(_ticks_of(times_ms, dt_ms), rows) for times_ms, rows in self._trains]
            placed = self._placed = dt_ms, trains
        return placed[1]


def _ticks_of(times_ms: np.ndarray, dt_ms: float) -> np.ndarray:
    # A time that is on the grid but for its rounding must not slip into the next tick.
    nearest = np.maximum(nearest_ticks(times_ms, dt_ms) - 1, 0)
    return np.where(is_on_grid(times_ms, dt_ms), nearest, tick_ending_at(times_ms, dt_ms))


def _sorted_events(ticks: np.ndarray, rows: np.ndarray) -> _Events:
    if ticks.ndim != 1 or ticks.shape != rows.shape:
        raise InputError(f"a spike train has ticks {ticks.shape} and rows {rows.shape}; give equal lists")
    for name, values, limit in (("tick", ticks, MAX_TICKS), ("row", rows, MAX_NODES)):
        wrong = ~((values >= 0) & (values < limit) & (values == np.floor(values)))
        if wrong.any():
            raise InputError(f"a spike has {name} {values[wrong][0]}; it must be whole, 0 to {limit - 1}")
    keys, count = np.unique(ticks.astype(np.int64) * MAX_NODES + rows.astype(np.int64), return_counts=True)
    tick, row = np.divmod(keys, MAX_NODES)
    if count.max(initial=0) > MAX_COUNT:
        worst = count.argmax()
        raise InputError(
            f"row {row[worst]} has {count[worst]} spikes in tick {tick[worst]}; "
            f"at most {MAX_COUNT} fit, so shorten dt"
        )
    return tick.astype(np.int32), row.astype(np.int32), count.astype(np.uint8)
