"""DPointNet's `GroupedRateCDFTarget`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import Tally, WindowMs
from tickwise.errors import InputError, naming
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.functions import exp, log
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count
from tickwise.training.losses.selection import window_length_ms


class RateGroup(NamedTuple):
    """A group of cells in a `RateCDF`: `RateGroup(rows, target_cdf, weight=1.0)`.

    Attributes:
        rows: The cells.
        target_cdf: The share of them that should lie below each point of the grid.
        weight: The factor on their term.
    """

    rows: ArrayLike
    target_cdf: ArrayLike
    weight: float = 1.0


class RateCDF(Loss):
    """`cost` × the weighted mean squared errors of the groups' cumulative distributions of ln(1 + Hz).

    Rates are over the batch. At x of `grid`, a cell counts as sigmoid((x − ln(1 + rate)) / bandwidth). Cells
    in no `RateGroup` are free. `window` and `window_ms` are those of a `Tally`.
    """

    def __init__(
        self,
        population: str,
        groups: Sequence[RateGroup],
        grid: ArrayLike,
        bandwidth: float,
        cost: float = 1.0,
        *,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
    ) -> None:
        self.tallies = [Tally(population, spike_count, window, window_ms)]
        self.grid, self.bandwidth, self.cost = np.array(grid, np.float64).ravel(), bandwidth, cost
        require(np.isfinite(self.grid), "a point of the grid", self.grid, "be finite")
        require(0 < bandwidth < math.inf, "the bandwidth", bandwidth, "be finite, above 0")
        self.groups = [(np.array(rows), np.array(cdf, np.float64), weight) for rows, cdf, weight in groups]
        if not (self.groups and self.grid.size):
            raise InputError("give one or more groups, and one or more points as the grid")
        for index, (rows, target, weight) in enumerate(self.groups):
            with naming(f"group {index}"):
                if not rows.size:
                    raise InputError("it has no cell; remove it")
                if target.shape != self.grid.shape:
                    raise InputError(f"target_cdf has {target.size} values; give the grid's {self.grid.size}")
                require((target >= 0) & (target <= 1), "a value of target_cdf", target, "be from 0 to 1")
                if (np.diff(target[self.grid.argsort(kind="stable")]) < 0).any():
                    raise InputError(
                        f"target_cdf is {target.tolist()!r:.60}, which falls as the rate rises; give the "
                        "share of cells below each point of the grid"
                    )
                require(0 <= weight < math.inf, "weight", weight, "be finite, from 0")

    def evaluate(self, batch: Batch) -> Evaluation:
        [counts], [tally] = batch.tallies, self.tallies
        seconds = len(counts) * window_length_ms(tally.window, batch) / 1000
        shifted_hz, terms, by_count = 1.0 + counts.sum(axis=0) / seconds, [], np.zeros(counts.shape[1])
        for chosen, target, weight in self.groups:
            rows = np.unique(batch.result.network.cell_rows(tally.population, chosen, "a group of rates"))
            above = (self.grid[:, None] - log(shifted_hz[rows])) / self.bandwidth
            small = exp(-np.abs(above))
            below = np.where(above > 0, 1.0, small) / (1.0 + small)
            error, factor = binned_sum(below, axis=1) / len(rows) - target, self.cost * weight / len(target)
            terms.append(factor * math.fsum(error * error))
            by_above = binned_sum(error[:, None] * (small / ((1.0 + small) * (1.0 + small))), axis=0)
            by_count[rows] -= (
                by_above * (2 * factor / (len(rows) * self.bandwidth * seconds)) / shifted_hz[rows]
            )
        return Evaluation(math.fsum(terms), [by_count])
