"""`SparseProjection`, and the checks of what it is given."""

from collections.abc import Callable
from numbers import Integral
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tickwise.errors import InputError
from tickwise.network.network import MAX_NODES
from tickwise.network.wiring import checked_basis
from tickwise.nn.identity import Identified, digest
from tickwise.nn.overflow import watched_view
from tickwise.nn.sparse import operators
from tickwise.nn.sparse.backends import require_usable_weights
from tickwise.nn.tensors import TORCH_DTYPES, to_array
from tickwise.numerics.binned import MAX_TERMS
from tickwise.numerics.dtypes import COMPUTE_DTYPES

MAX_EDGES = 2**31 - 1
_FLOATS = tuple(TORCH_DTYPES[dtype] for dtype in COMPUTE_DTYPES.values())


class SparseProjection(Identified):
    """The engines' synaptic sum as a module, for networks whose cells you write in PyTorch.

    It sums `count × weight × basis[synapse_type]` over each target's edges exactly, and rounds once. Each
    call passes over the weights, to see any change, so the engines are faster for a whole network. `half()`
    rounds the weights and leaves the basis: for float32 master weights, cast the spikes instead.

    It runs the operators `tickwise::project`, `project_`, `spike_gradient` and `weight_gradient`, which pass
    `torch.library.opcheck`.

    Args:
        source: An integer for each edge. Pairs may repeat.
        target: The same.
        weight: A number for each edge. It becomes the parameter `weight`, in the order given: float64 from a
            float64 tensor or array, and otherwise float32.
        n_source: The number of sources.
        n_target: The number of targets.
        basis: [synapse type, basis], kept in float64, with no gradient. The default is `[[1]]`.
        synapse_type: Each edge's row of `basis`. It is needed if there are several rows.
        route: It changes no bit, and can be set later. On a CPU, `"scatter"` suits sparse activity,
            `"gather"` dense activity in a batch, and `"auto"` chooses on each call. CUDA tensors take the
            routes of the CUDA engine.

    Examples:
        ```python
        import torch

        from tickwise.nn import SparseProjection

        projection = SparseProjection([0, 1, 1], [0, 0, 1], [0.5, 0.5, 2.0], n_source=2, n_target=2)
        projection(torch.tensor([[2.0, 2.0], [0.0, 1.0]])).sum().backward()
        assert projection.weight.grad.tolist() == [2.0, 3.0, 3.0]
        ```
    """

    _edges: Tensor
    _basis_bits: Tensor

    def __init__(
        self,
        source: ArrayLike | Tensor,
        target: ArrayLike | Tensor,
        weight: ArrayLike | Tensor,
        n_source: int,
        n_target: int,
        basis: ArrayLike | Tensor | None = None,
        synapse_type: ArrayLike | Tensor | None = None,
        *,
        route: str = "auto",
    ) -> None:
        super().__init__()
        self.n_source, self.n_target = _size("n_source", n_source), _size("n_target", n_target)
        self.route = route
        master, rows = _master_weights(weight), _basis_rows(basis)
        if synapse_type is None:
            if len(rows) > 1:
                raise InputError(
                    f"basis has {len(rows)} rows; give synapse_type, to choose one for each edge"
                )
            synapse_type = np.zeros(len(master), np.int32)
        columns = [
            _indices("source", source, len(master), self.n_source),
            _indices("target", target, len(master), self.n_target),
            _indices("synapse_type", synapse_type, len(master), len(rows)),
        ]
        self.n_basis, device = rows.shape[1], weight.device if isinstance(weight, Tensor) else None
        self.weight = torch.nn.Parameter(torch.tensor(master, device=device))
        self.register_buffer("_edges", torch.tensor(np.stack(columns), device=device), persistent=False)
        # As integers, the basis is out of reach of `half()` and its like.
        self.register_buffer(
            "_basis_bits", torch.tensor(rows.view(np.int64), device=device), persistent=False
        )

    def forward(self, spikes: Tensor, initial: Tensor | None = None, *, inplace: bool = False) -> Tensor:
        """Return [batch, n_target, n_basis], in the dtype of `spikes`.

        Args:
            spikes: [batch, n_source] whole counts from 0 to 255, as float64, float32, bfloat16 or float16.
            initial: Added after the rounding, with the result's shape and dtype. Biases and real-valued
                signals enter here.
            inplace: Whether to write the result into `initial`, and return that. Values and gradients are the
                same. Compiled with gradients, it goes through a temporary.
        """
        self._check(spikes, initial)
        weight = watched_view(self.weight, "a SparseProjection's weight")
        weight = weight.float() if weight.dtype.itemsize < 4 else weight
        arguments = (spikes, weight, self._edges, self._basis_bits, self.n_target, self.route)
        if not inplace:
            return operators.project(initial, *arguments)
        if initial is None:
            raise InputError("inplace=True writes into initial, which is None; give it, or leave inplace out")
        if initial.is_leaf and initial.requires_grad and torch.is_grad_enabled():
            raise InputError("initial is a leaf that needs a gradient; leave inplace out, or give a clone")
        return operators.project_in_place(initial, *arguments)

    def identity(self) -> dict[str, str]:
        if self._edges.is_meta:
            return {}
        basis = self._basis_bits.cpu().numpy().view(np.float64)
        return {"the wiring": digest([self._edges.cpu().numpy()]), "the basis": digest([basis])}

    def extra_repr(self) -> str:
        sizes = f"n_source={self.n_source}, n_target={self.n_target}, n_basis={self.n_basis}"
        return f"{sizes}, n_edges={len(self.weight)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to_empty` leaves garbage in buffers, and no state dict holds the wiring to put it right."""
        before = dict(self.named_buffers(recurse=False))
        if self._edges.is_meta and not fn(self._edges[:, :0]).is_meta:
            raise InputError(
                "a SparseProjection on the meta device has lost its edges; build it on a real one"
            )
        super()._apply(fn, recurse)
        for name, buffer in self.named_buffers(recurse=False):
            if buffer is not before[name] and not buffer.is_meta:
                buffer.copy_(before[name])
        return self

    def _check(self, spikes: Tensor, initial: Tensor | None) -> None:
        if not isinstance(spikes, Tensor) or spikes.dtype not in _FLOATS:
            raise InputError(
                f"spikes is {getattr(spikes, 'dtype', type(spikes))}; give the counts as a tensor of the "
                f"result's dtype: {', '.join(COMPUTE_DTYPES)}"
            )
        if spikes.ndim != 2 or spikes.shape[1] != self.n_source or spikes.shape[0] > MAX_TERMS:
            raise InputError(
                f"spikes has the shape {list(spikes.shape)}; it must be [batch below 2^28, {self.n_source}]"
            )
        if spikes.layout != torch.strided:
            raise InputError(f"spikes has the layout {spikes.layout}; give spikes.to_dense()")
        if spikes.device != self.weight.device:
            raise InputError(f"spikes is on {spikes.device} and weight on {self.weight.device}; move one")
        if self.weight.shape != self._edges.shape[1:]:
            raise InputError(f"weight is {list(self.weight.shape)}; it must be [{self._edges.shape[1]}]")
        if initial is None:
            return
        needed = ([spikes.shape[0], self.n_target, self.n_basis], spikes.dtype, spikes.device)
        given = (list(initial.shape), initial.dtype, initial.device) if isinstance(initial, Tensor) else None
        if given != needed:
            raise InputError(f"initial is {given or type(initial)}; like the result, it must be {needed}")


def _array(name: str, values: ArrayLike | Tensor) -> np.ndarray:
    try:
        return to_array(values) if isinstance(values, Tensor) else np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is {values!r:.60}; it must be an array of numbers") from None


def _size(name: str, size: int) -> int:
    if isinstance(size, bool) or not isinstance(size, Integral) or not 0 < size <= MAX_NODES:
        raise InputError(f"{name} is {size!r}; it must be a whole number from 1 to 2^30")
    return int(size)


def _master_weights(weight: ArrayLike | Tensor) -> np.ndarray:
    values = _array("weight", weight)
    if values.ndim != 1 or len(values) > MAX_EDGES or not np.can_cast(values.dtype, np.float64):
        raise InputError(
            f"weight is {values.dtype}{list(values.shape)}; give one number for each of under 2^31 edges"
        )
    wide = hasattr(weight, "dtype") and values.dtype == np.float64
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, np.float64 if wide else np.float32)
    require_usable_weights(values)
    return values


def _basis_rows(basis: ArrayLike | Tensor | None) -> np.ndarray:
    if isinstance(basis, Tensor) and basis.requires_grad:
        raise InputError("basis needs a gradient, but a projection gives it none; pass basis.detach()")
    rows = checked_basis("SparseProjection", None if basis is None else _array("basis", basis))
    return np.ascontiguousarray(rows)


def _indices(name: str, given: ArrayLike | Tensor, n_edges: int, stop: int) -> np.ndarray:
    values = _array(name, given)
    if values.shape != (n_edges,) or (n_edges and values.dtype.kind not in "iu"):
        raise InputError(
            f"{name} is {values.dtype}{list(values.shape)}; give an integer for each of the {n_edges} weights"
        )
    if n_edges and not 0 <= values.min() <= values.max() < stop:
        edge = np.argmax((values < 0) | (values >= stop))
        raise InputError(f"edge {edge} has the {name} {values[edge]}; it must be from 0 to {stop - 1}")
    return values.astype(np.int32)
