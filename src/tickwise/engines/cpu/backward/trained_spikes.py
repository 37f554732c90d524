"""The spikes that add to weight gradients, kept as lists and laid out as counts for a piece of ticks."""

from functools import cached_property

import numpy as np

from tickwise.runtime.loops import loop
from tickwise.runtime.threads import Workers

# Fewer counts are laid out sooner than a thread wakes up.
_COUNTS_PER_THREAD = 2**20


@loop
def _sort_by_tick(
    events: np.ndarray,
    wanted: np.ndarray,
    first_tick: int,
    ends: np.ndarray,
    sources: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Keep the events of the `wanted` sources. `ends[n]`, zero at first, becomes the end of tick n - 1's."""
    for index in range(len(events)):
        ends[events[index, 0] - first_tick + 2] += wanted[events[index, 1]]
    for index in range(1, len(ends)):
        ends[index] += ends[index - 1]
    for index in range(len(events)):
        if wanted[events[index, 1]]:
            tick = events[index, 0] - first_tick + 1
            sources[ends[tick]], counts[ends[tick]] = events[index, 1], events[index, 2]
            ends[tick] += 1


@loop
def _lay_out(bounds: np.ndarray, sources: np.ndarray, counts: np.ndarray, laid_out: np.ndarray) -> None:
    """`bounds[lane, tick]` is where that tick's spikes begin."""
    for tick in range(len(laid_out)):
        for lane in range(len(bounds)):
            for index in range(bounds[lane, tick], bounds[lane, tick + 1]):
                laid_out[tick, sources[index], lane] = counts[index]


class TrainedSpikes:
    def __init__(self, is_trained: np.ndarray, ticks: range, n_trials: int) -> None:
        """`is_trained` is by source. `ticks` begin with the earliest whose spikes arrive in the pass."""
        self._is_trained, self._ticks = is_trained, ticks
        self._bounds = np.zeros((n_trials, len(ticks) + 2), np.int64)
        self._by_trial: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def keep(self, index: int, earlier: np.ndarray, later: list[np.ndarray]) -> None:
        """Take a trial's (tick, source, count): those in flight at its start, and all that followed."""
        events = np.concatenate([earlier[earlier[:, 0] >= self._ticks.start], *later])
        ends, columns = self._bounds[index], [np.empty(len(events), dtype) for dtype in (np.int32, np.uint8)]
        _sort_by_tick(events, self._is_trained, self._ticks.start, ends, *columns)
        self._by_trial[index] = columns[0][: ends[-1]], columns[1][: ends[-1]]

    def lay_out(self, trials: range, ticks: range, memory: np.ndarray, workers: Workers) -> np.ndarray:
        """Return [tick, source, lane], in the beginning of `memory`."""
        (bounds, sources, counts), laid_out = self._joined, memory[: len(ticks)]
        self._by_trial.clear()
        bounds = bounds[trials.start : trials.stop, ticks.start - self._ticks.start :]
        n_shares = min(workers.n_threads, len(ticks), 1 + laid_out.size // _COUNTS_PER_THREAD)

        def fill(share: int) -> None:
            start, stop = (len(ticks) * end // n_shares for end in (share, share + 1))
            laid_out[start:stop] = 0
            _lay_out(bounds[:, start : stop + 1].copy(), sources, counts, laid_out[start:stop])

        workers.map(fill, range(n_shares))
        return laid_out

    @cached_property
    def _joined(self) -> list[np.ndarray]:
        """The bounds, sources and counts of all trials, end to end."""
        lengths = self._bounds[:, -1:]
        columns = zip(*(self._by_trial[index] for index in range(len(lengths))), strict=True)
        return [self._bounds + (lengths.cumsum(axis=0) - lengths), *map(np.concatenate, columns)]
