"""What a device must provide for a projection. Its tensors have been checked, apart from their values."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from tickwise.errors import InputError
from tickwise.numerics.exact import MAX_COUNT, MAX_WEIGHT


@dataclass(frozen=True, eq=False)
class Wiring:
    """Checked int32 edges in the caller's order, and a float64 [synapse type, basis]."""

    source: np.ndarray
    target: np.ndarray
    synapse_type: np.ndarray
    basis: np.ndarray
    n_source: int
    n_target: int


class Backend(Protocol):
    """One wiring, planned for one device. `SparseProjection` states the bits of its three results."""

    # The routes that can be forced. "auto" picks one.
    routes: ClassVar[tuple[str, ...]]

    def project(
        self, spikes: Tensor, weight: Tensor, initial: Tensor | None, out: Tensor, route: str
    ) -> None:
        """Write the result. `initial` and `out` are contiguous, and may be the same tensor."""

    def spike_gradient(self, gradient: Tensor, weight: Tensor) -> Tensor:
        """Return [batch, n_source], in the dtype of `gradient`."""

    def weight_gradient(self, gradient: Tensor, spikes: Tensor, dtype: torch.dtype) -> Tensor:
        """Return one value of `dtype` per edge, in the caller's order."""


def require_usable_weights(weights: np.ndarray) -> None:
    limit = min(MAX_WEIGHT, float(np.finfo(weights.dtype).max))
    if not -limit <= weights.min(initial=0) <= weights.max(initial=0) <= limit:
        edge = np.argmin(np.abs(weights) <= limit)
        raise InputError(
            f"edge {edge} has the {weights.dtype} weight {weights[edge]}; it must be finite and below 2^900"
        )


def checked_counts(spikes: Tensor) -> Tensor:
    """Return the counts as uint8."""
    counts = spikes.to(torch.uint8)
    if not torch.equal(counts.to(spikes.dtype), spikes):
        trial, source = (counts != spikes).nonzero()[0].tolist()
        raise InputError(
            f"spikes[{trial}, {source}] is {spikes[trial, source].item()}; a count must be a whole number "
            f"from 0 to {MAX_COUNT}, so give real-valued signals as initial"
        )
    return counts
