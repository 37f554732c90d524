"""Writes down each ATen operation that depends on a module's input, as PyTorch dispatches it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tickwise.compiler.stablehlo.lowering import fenced, rounded
from tickwise.compiler.stablehlo.text import Function, Tensor
from tickwise.errors import InputError
from tickwise.nn.stablehlo.decompositions import decompositions
from tickwise.nn.stablehlo.operations import OPERATIONS, Unsupported, dtype_of
from tickwise.nn.tensors import to_array

# These only move values, so what they do to a tensor of positions tells where each comes from.
_MOVES = ("index", "_unsafe_index", "index_select", "gather", "flip", "repeat")
_CHANGED = "a tensor that was changed in place through another view; change a clone"


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.code = Function()
        # For errors: the layers that are running, and the call that their code has made.
        self.layers: list[str] = []
        self.call = ""
        self.is_paused = False
        # By storage and id: the tensor, held so that both stay in use, and its value or why it has none.
        self._followed: dict[int, dict[int, tuple[torch.Tensor, Tensor | str]]] = defaultdict(dict)

    def argument(self, example: torch.Tensor) -> torch.Tensor:
        copy = example.detach().clone()
        self.follow(copy, self.code.argument(tuple(copy.shape), self._array(copy).dtype))
        return copy

    def follows(self, leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor) and _storage(leaf) in self._followed

    def follow(self, tensor: torch.Tensor, value: Tensor | str) -> None:
        self._followed[_storage(tensor)][id(tensor)] = (tensor, value)

    def value(self, tensor: torch.Tensor) -> Tensor:
        """Return what stands for a tensor. One that does not depend on the input is a constant."""
        if not self.follows(tensor):
            return self.code.constant(self._array(tensor))
        if isinstance(value := self._held(tensor), str):
            raise self.refusal(value)
        return value

    def write(self, rule: Any, result: Any, args: Any, kwargs: Any) -> bool:
        """Follow the results of an operation by its rule, unless that declines."""
        arguments, options = tree_map_only(torch.Tensor, self.value, (args, kwargs))
        try:
            written = rule(self.code, result, *arguments, **options)
        except Unsupported as reason:
            raise self.refusal(f"{self.call} {reason}") from None
        except TypeError:
            raise self.refusal(f"{self.call} with the options {', '.join(kwargs)}; leave them out") from None
        if written is NotImplemented:
            return False
        tensors, values = tree_leaves(result), tree_leaves(written)
        for tensor, value in zip(tensors, values, strict=False):
            # XLA computes 16-bit values in float32, and would skip their rounding where it can.
            self.follow(tensor, fenced(self.code, value) if value.dtype.itemsize == 2 else value)
        for indices in tensors[len(values) :]:
            self.follow(indices, f"the indices that {self.call} returns")
        return True

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def refusal(self, what: str) -> InputError:
        layer = self.layers[-1] if self.layers else "the module"
        return InputError(f"{layer} cannot be exported to StableHLO: it uses {what}")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if self.is_paused or not any(map(self.follows, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if "batch_norm" in name and _moves_statistics(func, args):
            raise self.refusal(f"{self.call} in training mode, which module.eval() ends")
        if func._schema.is_mutable:
            return self._in_place(func, name, args, kwargs)
        if func.namespace == "prims":
            # Some decompositions end in PyTorch's primitives, each of which has a form in ATen.
            with self:
                return func.impl_aten(*args, **kwargs)
        result = func(*args, **kwargs)
        if func.is_view and isinstance(reason := self._held(args[0]), str):
            for view in tree_leaves(result):
                self.follow(view, reason)
            return result
        if name == "as_strided" and _is_reshaped(args[0], result):
            name = "view"
        if (
            func.namespace == "aten"
            and name in OPERATIONS
            and self.write(OPERATIONS[name], result, args, kwargs)
        ):
            return result
        if name in _MOVES and not any(map(self.follows, tree_leaves(args[1:]))):
            positions = func(torch.arange(args[0].numel()).view(args[0].shape), *args[1:], **kwargs)
            row = self.code.reshape(self.value(args[0]), (1, args[0].numel()))
            taken = self.code.take_columns(row, positions.flatten().numpy())
            self.follow(result, self.code.reshape(taken, tuple(result.shape)))
            return result
        with self:
            parts = decompositions().get(func, func.decompose)(*args, **kwargs)
        if parts is NotImplemented:
            raise self._unknown(name)
        # The module goes on with PyTorch's result, whose layout and aliases it may count on.
        for tensor, part in zip(tree_leaves(result), tree_leaves(parts), strict=True):
            if self.follows(part):
                self.follow(tensor, self._held(part))
        return result

    def _in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise self.refusal(f"{self.call} with random numbers, which for dropout module.eval() ends")
        target, plain = args[0], getattr(torch.ops.aten, name.removesuffix("_"), None)
        if not name.endswith("_") or plain is None or not self.follows(target):
            raise self._unknown(name)
        with self:
            new = plain(*args, **kwargs)
        value, result = rounded(self.code, self.value(new), dtype_of(target)), func(*args, **kwargs)
        if torch.Tag.inplace_view not in func.tags:
            for view, _ in list(self._followed[_storage(target)].values()):
                self.follow(view, _CHANGED)
        self.follow(target, value)
        return result

    def _held(self, tensor: torch.Tensor) -> Tensor | str:
        unseen = (tensor, "a tensor that was made from the memory of another; use that one")
        return self._followed[_storage(tensor)].get(id(tensor), unseen)[1]

    def _unknown(self, name: str) -> InputError:
        through = "" if name.strip("_") == self.call.strip("_") else f", which needs ATen's {name}"
        return self.refusal(f"the operation {self.call}{through}; docs/reference/export.md has the list")

    def _array(self, tensor: torch.Tensor) -> Any:
        if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_meta:
            raise self.refusal(f"a {tensor.layout} {tensor.dtype} tensor on {tensor.device}")
        return to_array(tensor)


def _storage(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else 0


def _is_reshaped(x: torch.Tensor, view: torch.Tensor) -> bool:
    same_span = (x.storage_offset(), x.numel()) == (view.storage_offset(), view.numel())
    return same_span and x.is_contiguous() and view.is_contiguous()


def _moves_statistics(func: Any, args: Any) -> bool:
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False))
    return bool(given.get("training")) and given.get("running_mean") is not None
