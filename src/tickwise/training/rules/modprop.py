"""ModProp: e-prop with modulatory signals between cell types (Liu et al. 2022, NeurIPS 35)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tickwise.numerics.ops import Value
from tickwise.training.rules.edge import RuleEdge
from tickwise.training.rules.eligibility import EProp, sums_by_group, type_ranks

MAX_TAPS = 1000


@dataclass(eq=False, kw_only=True)
class ModProp(EProp):
    """`EProp` in which a cell also hears each type's signal of later ticks, through the types' mean weights.

    Args:
        cell_types: By population, a type for each row. The means are those of the untrained weights.
        filter_taps: How many ticks ahead it hears, up to 1,000.
        mean_activity: A factor on each tap after the first.
    """

    cell_types: Mapping[str, ArrayLike]
    filter_taps: int = 3
    mean_activity: float = 1.0

    def learning_signal(self, edge: RuleEdge, slope: Value) -> Value:
        types = type_ranks(self.cell_types, edge.population)
        filters = [mean := _mean_weights(edge, types)]
        while len(filters) < self.filter_taps:
            filters.append(self.mean_activity * _product(filters[-1], mean))
        heard = edge.across_cells(slope * edge.loss_by("spikes"), partial(_filtered, filters, types))
        return super().learning_signal(edge, slope) + slope * heard

    def check(self) -> None:
        super().check()
        self._require(1 <= self.filter_taps <= MAX_TAPS, "filter_taps", f"from 1 to {MAX_TAPS:,}")


def _mean_weights(edge: RuleEdge, types: np.ndarray) -> np.ndarray:
    """Return [target type, source type], with exact sums."""
    sizes, name = np.bincount(types), edge.population.name
    recurrent = [p for p in edge.network.projections.values() if p.source.name == p.target.name == name]
    chunks = [chunk for projection in recurrent for chunk in projection.chunks()]
    pair = np.concatenate(
        [np.empty(0, int), *(types[c.target] * len(sizes) + types[c.source] for c in chunks)]
    )
    weights = np.concatenate([np.empty(0), *(chunk.weight for chunk in chunks)])[pair.argsort()]
    parts = np.split(weights, np.bincount(pair, minlength=len(sizes) ** 2).cumsum()[:-1])
    return np.reshape(list(map(math.fsum, parts)), (len(sizes), -1)) / np.outer(sizes, sizes)


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product in a fixed order, which BLAS does not have."""
    total = np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        total += column[:, None] * row
    return total


def _filtered(filters: list[np.ndarray], types: np.ndarray, signal: np.ndarray) -> np.ndarray:
    by_type = sums_by_group(signal, types)
    heard = np.zeros(by_type.shape)
    for lag, weights in enumerate(filters, 1):
        heard[:-lag] += _product(by_type[lag:], weights)
    return heard.take(types, axis=1)
