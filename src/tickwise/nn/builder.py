"""Stacks of layers, written with a dtype beside each layer or stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from tickwise.errors import InputError
from tickwise.nn.boundary import PrecisionBoundary
from tickwise.nn.casts import torch_dtype
from tickwise.nn.network_module import NetworkModule


@dataclass(frozen=True)
class _Dense:
    out_features: int
    in_features: int | None
    bias: bool
    dtype: torch.dtype | None


@dataclass(frozen=True)
class _Stage:
    name: str
    layers: Sequence[Layer]
    dtype: torch.dtype | None


Layer = _Dense | _Stage | torch.nn.Module


def dense(
    out_features: int, *, dtype: Any = None, bias: bool = True, in_features: int | None = None
) -> Layer:
    """Describe a `torch.nn.Linear` for `sequential`. With a `dtype`, it gets a boundary of its own.

    Give `in_features` after a module that changes the width and has no `out_features`, such as `Flatten`.
    """
    given_width = None if in_features is None else _width("in_features", in_features)
    return _Dense(_width("out_features", out_features), given_width, bias, _optional_dtype(dtype))


def stage(name: str, *layers: Layer, dtype: Any = None) -> Layer:
    """Describe a named run of layers for `sequential`. With a `dtype`, one boundary surrounds them all."""
    if not isinstance(name, str) or not name.isidentifier() or hasattr(torch.nn.Sequential(), name):
        raise InputError(
            f"a stage is named {name!r:.80}; start with a name such as 'head', which must be a Python "
            "identifier that torch.nn.Sequential does not use itself"
        )
    return _Stage(name, layers, _optional_dtype(dtype))


def sequential(in_features: int, *layers: Layer, master_weights: bool = True) -> torch.nn.Sequential:
    """Build `dense` layers, stages and ready modules into a stack whose input has `in_features` values.

    Each layer or `stage` that has a dtype is wrapped in a `PrecisionBoundary`, with these `master_weights`.
    Weights are drawn before they are rounded, so one seed gives the same network under any choice of dtypes.
    """
    return _build(layers, _width("in_features", in_features), master_weights)[0]


def _build(layers: Sequence[Layer], width: int, master_weights: bool) -> tuple[torch.nn.Sequential, int]:
    stack = torch.nn.Sequential()
    module: torch.nn.Module
    for position, layer in enumerate(layers):
        name, dtype = str(position), None
        if isinstance(layer, _Dense):
            module = torch.nn.Linear(layer.in_features or width, layer.out_features, bias=layer.bias)
            width, dtype = layer.out_features, layer.dtype
        elif isinstance(layer, _Stage):
            if hasattr(stack, layer.name):
                raise InputError(f"there are two stages named {layer.name!r} side by side; rename one")
            module, width = _build(layer.layers, width, master_weights)
            name, dtype = layer.name, layer.dtype
        elif isinstance(layer, torch.nn.Module):
            module, width = layer, _width_after(layer, width)
        else:
            raise InputError(f"layer {position} is {layer!r:.80}; give dense(), stage() or a torch.nn.Module")
        if dtype is not None:
            module = PrecisionBoundary(module, dtype, master_weights=master_weights)
        stack.add_module(name, module)
    return stack, width


def _width_after(module: torch.nn.Module, width: int) -> int:
    if isinstance(module, NetworkModule):
        readout, *_ = module.network.readouts.values()
        return module.network.populations[readout.population].size
    if isinstance(module, torch.nn.Sequential | PrecisionBoundary):
        for child in module.children():
            width = _width_after(child, width)
    return getattr(module, "out_features", width)


def _width(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} is {value!r:.80}; it must be a whole number above zero")
    return int(value)


def _optional_dtype(dtype: Any) -> torch.dtype | None:
    return None if dtype is None else torch_dtype(dtype)
