"""DPointNet's `SynchronizationLoss`."""

import copy
import math

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import POOLED_SPIKES, WindowMs, window_on_grid
from tickwise.engines.gradients.pools import PoolSlopes
from tickwise.errors import InputError
from tickwise.network.result import Spikes
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.functions import cos, exp, log
from tickwise.numerics.random import random_words
from tickwise.numerics.ticks import nearest_even_ticks
from tickwise.training.losses.base import Batch, Evaluation, Loss
from tickwise.training.losses.selection import window_ticks

N_WIDTHS, MAX_POOLS = 20, 2**14

_POOL_MEAN, _POOL_DEVIATION, _SMALLEST_POOL = 70, 30, 15
_LOWEST_MEAN_COUNT = 1e-7


def bin_widths_ms(duration_ms: float) -> np.ndarray:
    """Return the first few of 20 widths from 1 to 1,000 ms: those that fit the window more than twice."""
    exact = exp(np.arange(N_WIDTHS) * (log(1000.0) / (N_WIDTHS - 1)))
    return np.rint(exact)[(exact < duration_ms / 2) & (np.rint(exact) < duration_ms // 2)]


def fano_factors(counts: np.ndarray, width_ticks: int) -> tuple[np.ndarray, np.ndarray]:
    """For whole [tick, pool], return variance / mean over the bins, and its derivative by each bin."""
    n_bins = len(counts) // width_ticks
    binned = counts[: n_bins * width_ticks].reshape(n_bins, width_ticks, -1).sum(axis=1)
    total, squares = binned.sum(axis=0), (binned * binned).sum(axis=0)
    mean = np.maximum(total / n_bins, _LOWEST_MEAN_COUNT)
    fano = (squares * float(n_bins) - total * (total * 1.0)) / (n_bins * n_bins * mean)
    return fano, (2 * (binned - total / n_bins) - fano) / (n_bins * mean)


class Synchrony(Loss):
    """`cost` × the mean squared error of the Fano factor of pooled spikes, over several bin widths.

    `window` and `window_ms` are those of a `Tally`.

    Args:
        rows: The cells to pool.
        recorded_fano: The targets, for 20 widths from 1 to 1,000 ms in equal ratios. The widths that fit the
            window more than twice count.
        n_pools: Each holds about 70 cells in one trial.
        seed: With the run's seed and the batch's trials, it draws the pools.
    """

    def __init__(
        self,
        population: str,
        rows: ArrayLike,
        recorded_fano: ArrayLike,
        cost: float = 10.0,
        *,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
        n_pools: int = 50,
        seed: int = 42,
    ) -> None:
        self.signals = [(population, POOLED_SPIKES)]
        self.rows, self.recorded_fano = np.unique(rows), np.ravel(recorded_fano).astype(np.float64)
        require(len(self.rows) > 0, "the number of cells to pool", 0, "be above 0")
        require(n_pools in range(1, MAX_POOLS + 1), "the number of pools", n_pools, f"be 1 to {MAX_POOLS}")
        self.cost, self.window, self.n_pools, self.seed = cost, window, n_pools, seed
        self.window_ms = window_ms

    def on_grid(self, dt_ms: float) -> "Synchrony":
        if self.window_ms is None:
            return self
        twin = copy.copy(self)
        twin.window, twin.window_ms = window_on_grid(self.window, self.window_ms, dt_ms), None
        return twin

    @property
    def windows(self) -> list[slice]:
        return [self.window]

    def targets(self, n_ticks: int, dt_ms: float) -> list[tuple[int, float]]:
        """Return each bin width in ticks, with its recorded Fano factor."""
        duration_ms = round(len(window_ticks(self.window, n_ticks)) * dt_ms, 9)
        widths = np.maximum(nearest_even_ticks(bin_widths_ms(duration_ms), dt_ms), 1)
        recorded = self.recorded_fano[: len(widths)]
        if not 0 < len(widths) == np.isfinite(recorded).sum():
            raise InputError(
                f"a window of {duration_ms:g} ms has {len(widths)} bin widths, and the recorded Fano factors "
                f"are {recorded}; use 4 ms or more, and give a factor for each width"
            )
        return list(zip(widths.tolist(), recorded.tolist(), strict=True))

    def evaluate(self, batch: Batch) -> Evaluation:
        network, [(name, _)] = batch.result.network, self.signals
        shape = (len(batch.trials), batch.n_ticks, network.populations[name].size)
        members, ticks = self.draw_pools(batch), window_ticks(self.window, batch.n_ticks)
        counts = _pooled_counts(batch.result.spikes[name], members, shape, batch.result.state.tick)
        targets, terms = self.targets(batch.n_ticks, network.dt_ms), []
        slopes = np.zeros(counts.shape)
        for width, recorded in targets:
            fano, by_bin = fano_factors(counts[ticks.start : ticks.stop], width)
            error = float(binned_sum(fano)) / self.n_pools - recorded
            terms.append(self.cost * error * error / len(targets))
            by_bin *= 2 * self.cost * error / (len(targets) * self.n_pools)
            slopes[ticks.start :][: width * len(by_bin)].reshape(len(by_bin), width, -1)[:] += by_bin[:, None]
        return Evaluation(math.fsum(terms), by_signal=[PoolSlopes(shape, *members, slopes)])

    def draw_pools(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the trial, row and pool of every member. Pools are dealt from shuffled decks of cells."""
        network, [(name, _)] = batch.result.network, self.signals
        rows = network.cell_rows(name, self.rows, "a synchrony loss")
        node_ids = network.populations[name].node_ids
        rows, key = rows[np.argsort(node_ids[rows])], (batch.seed, f"pools/{name}/{self.seed}")
        words = random_words(key[0], f"{key[1]}/sizes", batch.trials.start, np.arange(self.n_pools), range(3))
        uniform = (words + 0.5) / 2**32
        normal = np.sqrt(-2 * log(uniform[0])) * cos(math.tau * uniform[1])
        sizes = np.maximum((_POOL_MEAN + _POOL_DEVIATION * normal).astype(np.int64), _SMALLEST_POOL)
        sizes = np.minimum(sizes, len(rows))
        firsts, next_card = [], 0
        for size in sizes.tolist():
            if next_card % len(rows) + size > len(rows):
                next_card += -next_card % len(rows)
            firsts.append(next_card)
            next_card += size
        luck = random_words(*key, batch.trials.start, node_ids[rows], range(-(-next_card // len(rows))))
        cards = (
            np.sort(luck.astype(np.uint64) << 32 | np.arange(len(rows), dtype=np.uint64)).ravel() & 2**32 - 1
        )
        pool = np.repeat(np.arange(self.n_pools), sizes)
        trial = (uniform[2] * len(batch.trials)).astype(np.int64)
        return trial[pool], rows[cards[_runs(np.array(firsts), sizes)]], pool


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join the ranges of consecutive numbers with these starts and lengths."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _pooled_counts(
    spikes: Spikes, members: tuple[np.ndarray, ...], shape: tuple[int, int, int], end_tick: int
) -> np.ndarray:
    """Return [tick, pool]."""
    (trial, row, pool), (n_trials, n_ticks, n_cells) = members, shape
    place, fired = trial * n_cells + row, spikes.trial.astype(np.int64) * n_cells + spikes.row
    n_memberships = np.bincount(place, minlength=n_trials * n_cells)
    first = np.cumsum(n_memberships) - n_memberships
    pools = pool[np.argsort(place)][_runs(first[fired], n_memberships[fired])]
    ticks = np.repeat(spikes.tick.astype(np.int64) - (end_tick - n_ticks), n_memberships[fired])
    n_pools = int(pool[-1]) + 1
    return np.bincount(ticks * n_pools + pools, minlength=n_ticks * n_pools).reshape(n_ticks, n_pools)
