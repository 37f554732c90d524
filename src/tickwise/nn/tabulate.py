"""DeePMD-kit's tabulated embedding as PyTorch operators, with a complete double backward.

Importing this registers `torch.ops.tickwise.tabulate_fusion_se_a` and `tabulate_fusion_se_atten`. Like those
in `torch.ops.deepmd`, they return a list of one tensor. The functions here return the tensor itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tickwise.errors import InputError
from tickwise.potential.table.cpu import CpuOperator
from tickwise.potential.table.cuda import CudaOperator
from tickwise.potential.table.operands import SlotArrays, TabulatedOperator, checked_operands
from tickwise.potential.table.reference import check_sorted
from tickwise.runtime.cuda.device import DeviceArray
from tickwise.runtime.cuda.tensors import borrowed, device_of
from tickwise.runtime.float_mode import ieee_mode


def tabulate_fusion_se_a(
    table: Tensor,
    table_info: Tensor,
    em_x: Tensor,
    em: Tensor,
    last_layer_size: int,
    *,
    validate_sorted: bool = False,
) -> Tensor:
    """`tickwise.potential.tabulate_fusion_se_a` on tensors, with a complete double backward.

    The table gets no gradient, and a third derivative is refused: use `torch.autograd.functional.vhp`, since
    `hvp` takes one. CPU tensors use PyTorch's thread count.

    After `import tickwise.nn.tabulate`, this and its gated form are also in `torch.ops.tickwise`. There they
    return a list of one tensor, as `torch.ops.deepmd` does.
    """
    return tabulate_fusion_se_atten(
        table, table_info, em_x, em, None, last_layer_size, validate_sorted=validate_sorted
    )


def tabulate_fusion_se_atten(
    table: Tensor,
    table_info: Tensor,
    em_x: Tensor,
    em: Tensor,
    two_embed: Tensor | None,
    last_layer_size: int,
    is_sorted: bool = True,
    *,
    tail: str = "sentinel",
    validate_sorted: bool = False,
) -> Tensor:
    """The same for `tickwise.potential.tabulate_fusion_se_atten`."""
    inputs = [em_x, em] if two_embed is None else [em_x, em, two_embed]
    for name, tensor in zip(("table", "em_x", "em", "two_embed"), (table, *inputs), strict=False):
        if tensor.dtype not in (torch.float64, torch.float32):
            raise InputError(f"{name} is {tensor.dtype}; the operator takes float64 or float32")
        if tensor.device != table.device:
            raise InputError(
                f"{name} is on {tensor.device}, but table is on {table.device}; move them to one device"
            )
    (out,) = _tabulate(table, table_info, inputs, None, [], last_layer_size, is_sorted, tail)
    if validate_sorted and is_sorted:
        check_sorted(SlotArrays(em_x.reshape(em.shape[:2]).numpy(force=True), em.numpy(force=True)))
    return out


@torch.library.custom_op("tickwise::_tabulate", mutates_args=())
def _tabulate(
    table: Tensor,
    table_info: Tensor,
    inputs: Sequence[Tensor],
    dy: Tensor | None,
    along: Sequence[Tensor],
    n_channels: int,
    is_sorted: bool,
    tail: str,
) -> list[Tensor]:
    """Return the result or, given `dy`, the gradients. Given `along`, return how those change along it."""
    arguments = (table, table_info, inputs, dy, along, n_channels, is_sorted, tail)
    if not _runs_on_gpu(table):
        results = _run(
            CpuOperator(torch.get_num_threads()), lambda tensor: tensor.numpy(force=True), *arguments
        )
        return [torch.from_numpy(result) for result in results]
    with device_of(table) as device:

        def on_device(tensor: Tensor) -> DeviceArray:
            return borrowed(device, tensor.contiguous())

        engine = CudaOperator(
            device, lambda shape, _: on_device(table.new_empty(shape)), lambda array: array.owner
        )
        return _run(engine, on_device, *arguments)


def _runs_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _run(
    engine: TabulatedOperator,
    as_array: Callable[[Tensor], Any],
    table: Tensor,
    table_info: Tensor,
    inputs: Sequence[Tensor],
    dy: Tensor | None,
    along: Sequence[Tensor],
    *settings: Any,
) -> list[Any]:
    with ieee_mode(), np.errstate(all="ignore"):
        arrays = SlotArrays(*map(as_array, inputs))
        operands = checked_operands(as_array(table), table_info.numpy(force=True), arrays, *settings)
        direction = operands.checked_direction(*SlotArrays(*map(as_array, along))) if along else None
        if dy is None:
            return [engine.tangent(operands, direction) if direction else engine.forward(operands)]
        checked_dy = operands.checked_dy(as_array(dy))
        results = (
            engine.curvature(operands, checked_dy, direction)
            if direction
            else engine.gradient(operands, checked_dy)
        )
    return [
        result.reshape(given.shape) for given, result in zip(inputs, results.named("").values(), strict=True)
    ]


@_tabulate.register_fake
def _shapes(
    table: Tensor,
    _: Tensor,
    inputs: Sequence[Tensor],
    dy: Tensor | None,
    along: Sequence[Tensor],
    n_channels: int,
    *__: Any,
) -> list[Tensor]:
    shapes = [(inputs[1].shape[0], 4, n_channels)] if dy is None else [given.shape for given in inputs]
    return [table.new_empty(shape) for shape in shapes]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    table, table_info, tensors, dy, along, *ctx.settings = inputs
    ctx.is_second_order = bool(along)
    ctx.save_for_backward(table, table_info, dy, *tensors)


def _backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    if ctx.is_second_order:
        raise InputError(
            "the tabulated operator has no third derivative; for Hessian-vector products use vhp, not hvp"
        )
    table, table_info, dy, *inputs = ctx.saved_tensors
    fixed, by_dy = (table, table_info, inputs), None
    if dy is None:
        by_inputs = _tabulate(*fixed, cotangents[0], [], *ctx.settings)
    else:
        if len(inputs) == 3 and ctx.settings[1:] == [True, "copied"]:
            cotangents = [*cotangents[:2], _averaged_over_tail(cotangents[2], *inputs[:2])]
        by_inputs = _tabulate(*fixed, dy, cotangents, *ctx.settings)
        by_dy = _tabulate(*fixed, None, cotangents, *ctx.settings)[0] if ctx.needs_input_grad[3] else None
    return None, None, by_inputs, by_dy, [], None, None, None


def _averaged_over_tail(by_gate: Tensor, em_x: Tensor, em: Tensor) -> Tensor:
    """Each copy along the tail has a cotangent of its own, and the kernels read only the first."""
    if not by_gate.numel():
        return by_gate
    x, slots = em_x.reshape(em.shape[:2]), by_gate.reshape(*em.shape[:2], -1)
    in_tail = ((x == x[:, -1:]) & (em[..., 1:] == 0).all(-1)).cumsum(1)[..., None] > 0
    # Python's sum fixes the order.
    mean = sum(slots.where(in_tail, 0).unbind(1)) / in_tail.sum(1).clamp(min=1)
    return mean[:, None].where(in_tail, slots).reshape(by_gate.shape)


_tabulate.register_autograd(_backward, setup_context=_save)


def _register(function: Callable[..., Tensor], parameters: str) -> None:
    name = f"tickwise::{function.__name__}"
    torch.library.define(
        name, f"(Tensor table, Tensor table_info, Tensor em_x, Tensor em, {parameters}) -> Tensor[]"
    )
    torch.library.impl(
        name, "CompositeImplicitAutograd", lambda *args, **options: [function(*args, **options)]
    )


_register(tabulate_fusion_se_a, "int last_layer_size")
_register(
    tabulate_fusion_se_atten,
    "Tensor two_embed, int last_layer_size, bool is_sorted=True, *, str tail='sentinel'",
)
