"""Spikes given in advance as a dense array."""

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.snapshots import one_time_ticks
from tickwise.numerics.exact import MAX_COUNT
from tickwise.runtime.loops import loop
from tickwise.stimuli.base import Context, Stimulus

# So many ticks are enough to estimate a rate.
_SAMPLED_TICKS = 64


class SpikeCounts(Stimulus):
    """Fixed spikes, as a dense array. Before and after it, the sources are silent.

    Args:
        counts: Whole numbers from 0 to 255, as [trial, tick, row]. Trial k plays entry k modulo their number.
        start_ms: When it begins.
        first_tick: The same in ticks.
    """

    def __init__(self, counts: ArrayLike, *, start_ms: float | None = None, first_tick: int = 0) -> None:
        given = np.asarray(counts)
        if given.ndim != 3 or not given.size or not np.can_cast(given.dtype, np.float64, "same_kind"):
            raise InputError(
                f"the spike counts are {given.dtype}{list(given.shape)}; give [trial, tick, row]"
            )
        if not isinstance(first_tick, int | np.integer) or first_tick < 0:
            raise InputError(f"first_tick is {first_tick!r}; it must be a whole number from 0")
        if first_tick and start_ms is not None:
            raise InputError("SpikeCounts has both start_ms and first_tick; give one of them")
        self._counts, self._start_ms, self._first_tick = _as_bytes(given), start_ms, int(first_tick)

    def check(self, context: Context) -> None:
        population = context.population
        self._start(context)
        if self._counts.shape[2] != population.size:
            raise InputError(
                f"the spike counts have {self._counts.shape[2]} rows, but {population.name!r} has "
                f"{population.size}; give [trial, tick, row]"
            )

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        start = ticks.start - self._start(context)
        stop = start + len(ticks)
        played = self._counts[trial % len(self._counts), max(start, 0) : max(stop, 0)]
        n_before = min(max(-start, 0), len(ticks))
        if len(played) == len(ticks):
            return played
        return np.pad(played, ((n_before, len(ticks) - len(played) - n_before), (0, 0)))

    def mean_count(self, context: Context) -> float:
        return float(self._counts[0, :: -(-self._counts.shape[1] // _SAMPLED_TICKS)].mean())

    def _start(self, context: Context) -> int:
        if self._start_ms is None:
            return self._first_tick
        return one_time_ticks(self._start_ms, context.dt_ms, "start_ms of the spike counts")


def _as_bytes(given: np.ndarray) -> np.ndarray:
    # Keeping the order in memory spares a transpose for arrays that are [tick, trial, row] underneath.
    counts = np.empty_like(given, np.uint8)
    if given.dtype in (np.uint8, np.bool_):
        counts[...] = given
        return counts
    axes = np.argsort(counts.strides)[::-1]
    values = np.require(
        given.transpose(axes), "f4" if given.dtype == np.float32 else "f8", ["C", "W"]
    ).ravel()
    if not _narrow(values, counts.transpose(axes).reshape(-1)):
        wrong = values[~((values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values)))]
        raise InputError(f"a spike count is {wrong[0]:g}; it must be whole, 0 to {MAX_COUNT}")
    return counts


@loop
def _narrow(values: np.ndarray, counts: np.ndarray) -> bool:
    """Convert and check in one pass. Return whether every value was kept."""
    kept = True
    for index in range(len(values)):
        value = values[index]
        count = np.int32(
            value if (value >= np.float32(0)) & (value <= np.float32(MAX_COUNT)) else np.float32(0)
        )
        counts[index] = count
        kept &= np.float32(count) == value
    return kept
