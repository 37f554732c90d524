"""DPointNet's `SpikeRateDistributionTarget`."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import Tally, WindowMs
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.random import random_words
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count
from tickwise.training.losses.selection import regions, require_rows, window_length_ms

# In spikes per ms, like the loss itself. Larger errors count linearly.
_HUBER_WIDTH = 0.002


class RateDistribution(Loss):
    """A quantile Huber loss between each cell type's sorted rates and a sample of its recorded ones.

    Cells with equal rates are ranked at random, from the run's seed and trials. `window` and `window_ms` are
    those of a `Tally`.

    Args:
        population: The cells.
        cell_types: A name for each row.
        recorded_hz: The recorded rates of each type. A type without any is refused.
        cost: A factor on the loss.
        core: A flag for each row: whether it counts. By default all do.
        annulus_weight: The same loss on the other cells is added, times this.
        seed: It draws the sample.
    """

    def __init__(
        self,
        population: str,
        cell_types: ArrayLike,
        recorded_hz: Mapping[str, ArrayLike],
        cost: float = 0.5,
        *,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
        core: ArrayLike | None = None,
        annulus_weight: float = 0.0,
        seed: int = 42,
    ) -> None:
        self.tallies = [Tally(population, spike_count, window, window_ms)]
        self.cell_types, self.cost = np.array(cell_types, str), cost
        self.recorded_hz = {
            name: np.ravel(rates_hz) * 1.0 for name, rates_hz in recorded_hz.items() if np.size(rates_hz)
        }
        for name, rates_hz in self.recorded_hz.items():
            require((rates_hz >= 0) & (rates_hz < 1e6), f"a rate of {name!r}", rates_hz, "be 0 to 1e6 Hz")
        self.regions = regions(cell_types, self.recorded_hz, core, annulus_weight)
        self._targets = [
            {
                name: _sample(self.recorded_hz[name], len(rows), seed) / 1000
                for name, rows in region.rows.items()
            }
            for region in self.regions
        ]

    def evaluate(self, batch: Batch) -> Evaluation:
        [counts], [tally] = batch.tallies, self.tallies
        require_rows(batch, tally.population, len(self.cell_types))
        node_ids = batch.result.network.populations[tally.population].node_ids
        [luck] = random_words(batch.seed, f"ties/{tally.population}", batch.trials.start, node_ids, range(1))
        total_ms = len(counts) * window_length_ms(tally.window, batch)
        # Counts are whole, so their sum is exact in any order.
        value, by_rate = self.of_rates(counts.sum(axis=0) / total_ms, luck)
        return Evaluation(value, [by_rate / total_ms])

    def of_rates(self, per_ms: np.ndarray, luck: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its derivative. Cells with equal rates are ranked by `luck`."""
        terms, by_rate = np.zeros((2, len(per_ms)))
        for region, targets in zip(self.regions, self._targets, strict=True):
            for name, rows in region.rows.items():
                ranked = rows[np.lexsort((luck[rows], per_ms[rows]))]
                error = per_ms[ranked] - targets[name]
                factor = np.abs(np.arange(1, len(rows) + 1) / len(rows) - (error <= 0))
                factor *= self.cost * region.weight / region.size
                slope = np.clip(error / _HUBER_WIDTH, -1, 1)
                terms[ranked] = factor * slope * (error - slope * (_HUBER_WIDTH / 2))
                by_rate[ranked] = factor * slope
        return float(binned_sum(terms)), by_rate


def _sample(recorded: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Draw from the quantile curve of the recordings and one silent unit, as DPointNet does, and sort."""
    curve = np.sort(np.append(recorded, 0.0))
    # NumPy has frozen this generator, and its uniform draws are made of whole numbers.
    place = np.sort(np.random.RandomState(seed).random_sample(count)) * (len(curve) - 1)
    below = np.minimum(place.astype(np.int64), len(curve) - 2)
    return curve[below] + (place - below) * (curve[below + 1] - curve[below])
