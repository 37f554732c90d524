"""The one place where a PyTorch model changes dtype."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves, tree_map_only

from tickwise.errors import InputError
from tickwise.nn.casts import cast, dtype_name, torch_dtype
from tickwise.nn.cell_parameters import CellParameters
from tickwise.nn.overflow import watched, watched_view


class PrecisionBoundary(torch.nn.Module):
    """Runs a module in another dtype: casts floating-point arguments in, and results back out.

    Arguments are cast inside tuples, lists and dicts too. Results take the dtype of the first floating-point
    argument, or PyTorch's default if there is none. Neither `torch.autocast` nor a later `model.float()`
    changes the dtype inside, and an inner boundary keeps its own dtype and weights.

    Buffers keep their values, and what the module changes in its rounded copy of a buffer or a weight is
    kept. Trained cell parameters, and the running statistics of batch and instance norms, stay in float32 or
    wider. A parameter that is shared with a layer outside is converted for both, if it is converted. Lazy
    layers get their master weights from one extra call in `eval()`, before the first.

    `state_dict` gives `module.weight` for `weight`. `load_state_dict` takes either, so trained layers can be
    wrapped. The casts show in `torch.export` traces and in `to_stablehlo`, and neighbouring ones are not
    merged.

    Args:
        module: Any module. It becomes `.module`.
        dtype: float64, float32, bfloat16 or float16, as a name or as PyTorch's or NumPy's type.
        master_weights: Whether parameters keep their dtype, or take the boundary's if that is wider, and are
            rounded in every call. Otherwise they are converted in place, which is for inference: on float16
            weights, Adam gives NaN.
    """

    def __init__(self, module: torch.nn.Module, dtype: Any, *, master_weights: bool = True) -> None:
        super().__init__()
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"a precision boundary wraps a torch.nn.Module; it got {module!r:.80}")
        self.module, self.dtype, self.master_weights = module, torch_dtype(dtype), master_weights
        for layer, parameter in self._floats(torch.nn.Module.named_parameters).values():
            wide_enough = torch.promote_types(parameter.dtype, self.dtype)
            narrow = self._dtype_in(layer) if is_lazy(parameter) else self._rounding_in(layer)
            _convert(parameter, wide_enough if master_weights else narrow)
        for _, buffer in self._floats(torch.nn.Module.named_buffers).values():
            _convert(buffer, torch.promote_types(buffer.dtype, self.dtype))
        self._buffers_to_round()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        outer_dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.get_default_dtype())
        with _without_autocast(tensors[0].device.type if tensors else "cpu"):
            self._size_lazy_layers(args, kwargs)
            args, kwargs = _cast_floats((args, kwargs), self.dtype, "an argument")
            result = self._call_rounded(args, kwargs)
        return result if outer_dtype == self.dtype else _cast_floats(result, outer_dtype, "a result")

    def extra_repr(self) -> str:
        return f"dtype={dtype_name(self.dtype)}" + ("" if self.master_weights else ", master_weights=False")

    def _call_rounded(self, args: Any, kwargs: Any) -> Any:
        held = self._floats(torch.nn.Module.named_parameters)
        copies = {}
        for name, (layer, parameter) in held.items():
            if not is_lazy(parameter):
                rounded = _watched_cast(parameter, self._rounding_in(layer), f"the parameter {name!r}")
                if (rounded := cast(rounded, self._dtype_in(layer))) is not parameter:
                    copies[name] = rounded
        buffers = self._buffers_to_round()
        copies |= {name: cast(buffer, self._dtype_in(layer)) for name, (layer, buffer) in buffers.items()}
        if not copies:
            return self.module(*args, **kwargs)
        # The call leaves in `after` whatever the module has assigned to its buffers.
        after = dict(copies)
        result = torch.func.functional_call(self.module, after, args, kwargs, tie_weights=False)
        for name, (layer, buffer) in buffers.items():
            if after[name] is copies[name]:
                _take_changes(buffer, copies[name], copies[name].dtype)
            else:
                setattr(layer, name.rpartition(".")[2], after[name])
        if not torch.compiler.is_compiling():
            # A module may hold its weights to limits, as a NetworkModule does.
            for name, (layer, parameter) in held.items():
                if name in copies and parameter.dtype != self._rounding_in(layer):
                    _take_changes(parameter.detach(), copies[name], self._rounding_in(layer))
        return result

    def _rounding_in(self, layer: torch.nn.Module) -> torch.dtype:
        """In 16 bits, a cell's slow decay would round to 1."""
        return self._dtype_in(layer) if isinstance(layer, CellParameters) else self.dtype

    def _dtype_in(self, layer: torch.nn.Module) -> torch.dtype:
        """Running statistics would stall in 16 bits. PyTorch takes them, and their weights, in float32."""
        keeps_statistics = isinstance(layer, _NormBase) and layer.track_running_stats
        is_wide = keeps_statistics or isinstance(layer, CellParameters)
        return torch.promote_types(self.dtype, torch.float32) if is_wide else self.dtype

    def _floats(self, named: Callable[..., Any]) -> dict[str, tuple[torch.nn.Module, torch.Tensor]]:
        return {
            name: (layer, tensor)
            for layer, prefix in _region(self.module).items()
            for name, tensor in named(layer, prefix, recurse=False, remove_duplicate=False)
            if tensor.is_floating_point()
        }

    def _buffers_to_round(self) -> dict[str, tuple[torch.nn.Module, torch.Tensor]]:
        """An empty buffer has nothing to lose, and tells a module its dtype, so it is converted here."""
        buffers = self._floats(torch.nn.Module.named_buffers)
        for layer, buffer in buffers.values():
            if not is_lazy(buffer) and not buffer.numel():
                _convert(buffer, self._dtype_in(layer))
        return {name: held for name, held in buffers.items() if held[1].dtype != self._dtype_in(held[0])}

    def _size_lazy_layers(self, args: Any, kwargs: Any) -> None:
        """Weights must exist to be rounded. In `eval()`, the call that makes them moves no statistics."""
        parameters = self._floats(torch.nn.Module.named_parameters).values()
        lazy = [parameter for _, parameter in parameters if is_lazy(parameter)]
        if not (lazy and self.master_weights):
            return
        modes = {layer: layer.training for layer in self.module.modules()}
        try:
            with torch.no_grad():
                args, kwargs = _cast_floats((args, kwargs), lazy[0].dtype, "an argument")
                self.module.eval()(*args, **kwargs)
        finally:
            for layer, training in modes.items():
                layer.training = training

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Take the keys of the bare module too."""
        bare = self.module.state_dict(keep_vars=True)
        for key in [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]:
            # The module may have a member named `module` itself.
            is_bare = not key.startswith("module.") or (
                key in bare and key.removeprefix("module.") not in bare
            )
            if is_bare and f"{prefix}module.{key}" not in state_dict:
                state_dict[f"{prefix}module.{key}"] = state_dict.pop(prefix + key)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _convert(tensor: torch.Tensor, dtype: torch.dtype) -> None:
    if tensor.dtype != dtype:
        tensor.data = cast(tensor.data, dtype)
        if tensor.grad is not None:
            tensor.grad = cast(tensor.grad, dtype)


@torch.no_grad()
def _take_changes(kept: torch.Tensor, copy: torch.Tensor, rounding: torch.dtype) -> None:
    """What a module has left alone in its rounded copy keeps all its digits."""
    same = copy == cast(kept, rounding)
    if torch.compiler.is_compiling() or not (kept.is_meta or same._is_all_true()):
        kept.copy_(torch.where(same, kept, cast(copy, kept.dtype)))


def _region(module: torch.nn.Module, path: str = "") -> dict[torch.nn.Module, str]:
    """Return a module and those inside it, up to the next boundaries. One that is used twice has one path."""
    if isinstance(module, PrecisionBoundary):
        return {}
    paths = {module: path}
    for name, child in module.named_children():
        paths |= _region(child, f"{path}.{name}" if path else name)
    return paths


def _cast_floats(tree: Any, dtype: torch.dtype, what: str) -> Any:
    # A tensor that is passed twice stays one tensor: attention layers test for that.
    floats = {id(t): t for t in tree_leaves(tree) if isinstance(t, torch.Tensor) and t.is_floating_point()}
    changed = {
        key: _watched_cast(tensor, dtype, what) for key, tensor in floats.items() if tensor.dtype != dtype
    }
    return tree_map_only(torch.Tensor, lambda t: changed.get(id(t), t), tree) if changed else tree


def _watched_cast(tensor: torch.Tensor, dtype: torch.dtype, what: str) -> torch.Tensor:
    """Check the gradient on whichever side of the cast is float16."""
    what = f"{what} of a precision boundary"
    if tensor.dtype in (torch.float16, dtype):
        return cast(watched_view(tensor, what), dtype)
    return watched(cast(tensor, dtype), what)


def _without_autocast(device_type: str) -> Any:
    active = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if active else nullcontext()
