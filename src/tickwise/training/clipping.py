"""Limits on gradients."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.numerics.binned import BinnedSums
from tickwise.runtime.threads import Workers
from tickwise.training.elementwise import pieces

_KINDS = ("value", "norm", "global_norm")


@dataclass(frozen=True)
class Clipping:
    """A limit on the gradients of a `Training`.

    Args:
        kind: `"value"` limits each gradient, `"norm"` the L2 norm over the edges from each population, and
            `"global_norm"` that over all edges.
        limit: Above zero.
    """

    kind: Literal["value", "norm", "global_norm"]
    limit: float

    def __post_init__(self) -> None:
        if self.kind not in _KINDS or not 0 < self.limit < math.inf:
            raise InputError(f"{self} needs a limit above zero, and one of the kinds {', '.join(_KINDS)}")

    def factors(
        self, network: Network, gradients: Mapping[str, np.ndarray], norm: Callable[[list[np.ndarray]], float]
    ) -> dict[str, float]:
        """Return what to multiply each projection's gradients by, to meet a limit on a norm."""
        if self.kind == "value":
            return dict.fromkeys(gradients, 1.0)
        # By source and not by projection, so that regrouping edges into other files changes nothing.
        group_of = {name: self.kind == "norm" and network.projections[name].source for name in gradients}
        norms = {
            group: norm([gradients[name] for name in gradients if group_of[name] == group])
            for group in set(group_of.values())
        }
        return {name: self.limit / max(norms[group], self.limit) for name, group in group_of.items()}


def l2_norm(arrays: Sequence[np.ndarray], workers: Workers) -> float:
    """Return a norm whose bits do not depend on the order of the values, nor on how they are split."""

    def squares(values: np.ndarray) -> BinnedSums:
        sums = BinnedSums(())
        sums.add(values * values)
        return sums

    total = BinnedSums(())
    for sums in workers.map(squares, [array[piece] for array in arrays for piece in pieces(len(array))]):
        total.merge(sums)
    return math.sqrt(total.total())
