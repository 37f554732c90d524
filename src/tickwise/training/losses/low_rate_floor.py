"""DPointNet's `LowRateFloor`."""

from copy import deepcopy

import numpy as np
from numpy.typing import ArrayLike

from tickwise.engines.gradients.interface import Tally, WindowMs
from tickwise.numerics.binned import binned_sum
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count
from tickwise.training.losses.selection import window_length_ms


class LowRateFloor(Loss):
    """`cost` × the mean over cells of max(0, floor − rate)², in Hz². Rates are over the batch.

    `rows` are by default all. `window` and `window_ms` are those of a `Tally`.
    """

    def __init__(
        self,
        population: str,
        floor_hz: float = 0.1,
        cost: float = 1.0,
        *,
        rows: ArrayLike | None = None,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
    ) -> None:
        self.tallies = [Tally(population, spike_count, window, window_ms)]
        self.floor_hz, self.cost, self.rows = floor_hz, cost, deepcopy(rows)

    def evaluate(self, batch: Batch) -> Evaluation:
        [counts], [tally] = batch.tallies, self.tallies
        rows = np.unique(batch.result.network.cell_rows(tally.population, self.rows, "a rate floor"))
        seconds, deficit_hz = (
            len(counts) * window_length_ms(tally.window, batch) / 1000,
            np.zeros(counts.shape[1]),
        )
        deficit_hz[rows] = np.maximum(self.floor_hz - counts.sum(axis=0)[rows] / seconds, 0)
        factor = self.cost / max(len(rows), 1)
        value = factor * float(binned_sum(deficit_hz * deficit_hz))
        return Evaluation(value, [deficit_hz * (-2 * factor / seconds)])
