"""Slopes that stand in for the derivative of a spike.

Each is a function of x, the distance above threshold, and is `gain` at x = 0. x is in mV for snnlab's cells,
and has no unit for snnTorch's. It is a share of reset to threshold for the `iaf` cells, and of rest to
threshold for `glif3`. Any function of x that is written with `tickwise.cells.ops` serves too.
"""

import math
from collections.abc import Callable
from functools import partial

from tickwise.errors import InputError
from tickwise.numerics import ops
from tickwise.numerics.functions import exp
from tickwise.numerics.ops import Value

Surrogate = Callable[[Value], Value]


def triangular(gain: float = 1.0, width: float = 1.0) -> Surrogate:
    """gain·max(0, 1 − |x|/width), the default of NEST's and DPointNet's cells."""
    return _scaled(gain, width, _triangle)


def gaussian(gain: float = 1.0, width: float = 0.5) -> Surrogate:
    """gain·exp(−(x/width)²)"""
    return _scaled(gain, width, _bell)


def fast_sigmoid(gain: float = 1.0, width: float = 1.0) -> Surrogate:
    """gain/(1 + |x|/width)², the default of snnlab's cells and of your own.

    snnlab's slope `k` is the gain `k` and the width `1/k`. `leaky_readout` has `k` = 5.
    """
    return _scaled(gain, width, _inverse_square)


def arctangent(gain: float = 1.0, width: float = 1 / math.pi) -> Surrogate:
    """gain/(1 + (x/width)²), which is snnTorch's default.

    It is that of `leaky`, `synaptic`, `alif`, `adlif`, `leaky_multispike` and `nir_neuron`.
    """
    return _scaled(gain, width, _lorentzian)


def _scaled(gain: float, width: float, shape: Surrogate) -> Surrogate:
    if not (0 <= gain < math.inf and 0 < width < math.inf):
        raise InputError(
            f"a surrogate has gain {gain} and width {width}; give a gain from 0, and a width above 0"
        )
    # Unlike a lambda, this can be sent to another process.
    return partial(_slope, float(gain), 1.0 / float(width), shape)


def _slope(gain: float, per_width: float, shape: Surrogate, x: Value) -> Value:
    return gain * shape(x * per_width)


def _triangle(x: Value) -> Value:
    return ops.maximum(1.0 - abs(x), 0.0)


def _bell(x: Value) -> Value:
    return exp(-(x * x))


def _inverse_square(x: Value) -> Value:
    return 1.0 / ((1.0 + abs(x)) * (1.0 + abs(x)))


def _lorentzian(x: Value) -> Value:
    return 1.0 / (1.0 + x * x)
