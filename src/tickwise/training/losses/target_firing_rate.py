"""DPointNet's `TargetFiringRate`."""

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import Tally
from tickwise.errors import InputError
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.ops import Value
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count


class TargetFiringRate(Loss):
    """`cost` × the mean over trials and cells of (rate − target)², in Hz².

    Args:
        population: The cells.
        rate_hz: One target, or one for each row.
    """

    def __init__(self, population: str, rate_hz: ArrayLike, cost: float = 1.0) -> None:
        require(0 < cost < np.inf, "cost", cost, "be finite, above 0")
        self.cost = cost
        self.tallies = [Tally(population, spike_count)]
        self.rate_hz = np.array(rate_hz, np.float64)
        require(
            (self.rate_hz >= 0) & (self.rate_hz < np.inf), "a target rate", self.rate_hz, "be finite, from 0"
        )

    def evaluate(self, batch: Batch) -> Evaluation:
        [counts] = batch.tallies
        divisor = counts.size / self.cost
        errors = rate_errors(counts, self.rate_hz, self.checked_seconds(batch), divisor)
        return Evaluation(float(binned_sum(errors["square"])) / divisor, [errors["slope"]])

    def checked_seconds(self, batch: Batch) -> float:
        """Return the length of a trial, if the targets fit the batch."""
        [counts] = batch.tallies
        if self.rate_hz.shape not in ((), counts.shape[1:]):
            raise InputError(
                f"the target rates have the shape {self.rate_hz.shape}; "
                f"give one rate, or one for each of the {counts.shape[1]:,} cells"
            )
        return batch.n_ticks * batch.result.network.dt_ms / 1000.0


def rate_errors(counts: Value, target_hz: Value, seconds: Value, n_terms: Value) -> dict[str, Value]:
    """Return each term, and the mean's derivative by its count."""
    error_hz = counts / seconds - target_hz
    return {"square": error_hz * error_hz, "slope": error_hz * (2.0 / (seconds * n_terms))}
