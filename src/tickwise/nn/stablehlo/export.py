"""`to_stablehlo`: run a module once, and write down each operation that depends on its input."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tickwise.errors import InputError
from tickwise.nn.casts import cast
from tickwise.nn.layer.module import CellLayer, CellState
from tickwise.nn.network_module import NetworkModule
from tickwise.nn.stablehlo.layers import write_layer
from tickwise.nn.stablehlo.networks import write_module
from tickwise.nn.stablehlo.operations import converted
from tickwise.nn.stablehlo.recorder import Recorder

# These tell nothing about a tensor's values, so the answer holds for every input of the example's type.
_QUESTIONS = frozenset(
    {
        "shape",
        "size",
        "dim",
        "ndim",
        "numel",
        "__len__",
        "stride",
        "dtype",
        "device",
        "layout",
        "requires_grad",
    }
)


def to_stablehlo(module: torch.nn.Module, example: Any) -> str:
    """Return a module's forward pass as MLIR text. It needs no compiler.

    Weights become constants, up to 1 GiB. What `docs/reference/export.md` does not list is refused, with the
    names of the layer and the operation.

    A `NetworkModule` starts from its initial state, and returns readouts but no state or recordings. It
    checks nothing as it runs: counts must be whole numbers from 0 to 255, and an overflow raises no error. A
    `CellLayer`'s state may go in and out, in the order of its variables. So a module that calls
    `layer.step(current, state)` exports as one tick of a stream.

    Args:
        module: It runs once, on the example.
        example: A tensor, or a tuple of arguments. `@main` takes tensors of those shapes and dtypes, and
            returns the module's tensors in order.
    """
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"to_stablehlo takes a torch.nn.Module; it got {module!r:.80}")
    args = tree_map_only(CellState, dict, example if isinstance(example, tuple) else (example,))
    if not tree_leaves(args) or not all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(args)):
        raise InputError(f"the example is {example!r:.80}; give a tensor, or a tuple or dict of tensors")
    recorder, random_state = Recorder(), torch.get_rng_state()
    calls = _Calls(recorder)
    with torch.inference_mode(False), torch.no_grad(), ExitStack() as hooks:
        args = tree_map(recorder.argument, args)
        for path, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(partial(calls.enter, path)))
            hooks.enter_context(layer.register_forward_hook(calls.leave, with_kwargs=True, prepend=True))
            if isinstance(layer, CellLayer):
                vars(layer)["step"] = partial(_step_by_call, layer)
                hooks.callback(vars(layer).pop, "step")
        with calls, recorder:
            returned = tree_map_only(CellState, dict, module(*args))
    if not torch.equal(random_state, torch.get_rng_state()):
        raise InputError(
            "the module draws random numbers, which an export would freeze; pass them in instead"
        )
    results = [leaf for leaf in tree_leaves(returned) if isinstance(leaf, torch.Tensor)]
    if not any(map(recorder.follows, results)):
        raise InputError(
            "the module returns no tensor that depends on the example; there is nothing to export"
        )
    return recorder.code.text([recorder.value(result) for result in results])


def _step_by_call(layer: CellLayer, current: torch.Tensor, state: Any = None) -> tuple[Any, CellState]:
    """Hooks see only calls."""
    outputs, final = layer(current[None], state, return_state=True)
    return tree_map(lambda output: output[0], outputs), final


class _Calls(TorchFunctionMode):
    """Sees a module's calls before PyTorch takes them apart, and those that it never dispatches."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def enter(self, path: str, layer: torch.nn.Module, args: Any) -> None:
        kind = type(layer).__name__
        self._recorder.layers.append(f"layer {path!r} ({kind})" if path else kind)
        # Cells are written as a whole, whatever their module does to run them.
        self._recorder.is_paused |= isinstance(layer, NetworkModule | CellLayer)

    def leave(self, layer: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        if isinstance(layer, NetworkModule | CellLayer):
            if any(map(self._recorder.follows, layer.parameters())):
                raise self._recorder.refusal(
                    "parameters that depend on the input; cells need them in advance"
                )
            write = self._write_network if isinstance(layer, NetworkModule) else self._write_cells
            write(layer, result, *args, **kwargs)
            self._recorder.is_paused = False
        self._recorder.layers.pop()

    def _write_network(self, module: Any, result: Any, *inputs: torch.Tensor, **options: Any) -> None:
        recorder = self._recorder
        if options.get("state") is not None or options.get("return_state"):
            raise recorder.refusal("a state that goes in or out; an exported run starts afresh")
        readouts = write_module(recorder.code, module, [recorder.value(tensor) for tensor in inputs])
        for tensor, value in zip(tree_leaves(result), readouts, strict=True):
            recorder.follow(tensor, value)

    def _write_cells(
        self, layer: Any, result: Any, current: torch.Tensor, state: Any = None, return_state: bool = False
    ) -> None:
        recorder = self._recorder
        start = None if state is None else {name: recorder.value(tensor) for name, tensor in state.items()}
        values, final = write_layer(recorder.code, layer, recorder.value(current), start)
        outputs, state_out = result if return_state else (result, {})
        for tensor, value in zip(tree_leaves(outputs), values, strict=True):
            recorder.follow(tensor, value)
        for name, tensor in state_out.items():
            recorder.follow(tensor, final[name])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if recorder.is_paused or not any(map(recorder.follows, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        # A property arrives as its getter.
        name = getattr(func, "__self__", func).__name__ if func.__name__ == "__get__" else func.__name__
        recorder.call = name
        if func is cast:
            with recorder.paused():
                recorder.write(converted, result := func(*args), args, {})
            return result
        result = func(*args, **kwargs)
        is_question = name in _QUESTIONS or name.startswith("is_")
        if not is_question and not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            raise recorder.refusal(f"the operation {name}, which takes values out of PyTorch")
        return result
