"""A leaky cell that fires once for each whole threshold in its membrane, and subtracts them at once."""

import math
from typing import Any

import numpy as np

from tickwise.cells.model import (
    PER_TICK_STALL_SHARE,
    SPIKE_COUNTS,
    CellModel,
    Dynamics,
    require,
    require_positive,
)
from tickwise.cells.surrogates import arctangent
from tickwise.numerics import ops
from tickwise.numerics.dtypes import FLOAT64
from tickwise.numerics.exact import MAX_COUNT
from tickwise.numerics.ops import Value

# A float64 of this size has no fraction, so adding it rounds to a whole number.
_ROUNDER = 2.0**52


def step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    v = p.beta * s.v + (i.ports[0] + (i.current + p.bias))
    # The nearest threshold gives the slope, and those below it have been passed for certain.
    ratio = ops.cast(ops.stop_gradient(v / p.threshold), FLOAT64)
    in_range = ops.where(ratio > 1.0, ops.minimum(ratio, p.max_spikes), 1.0)
    nearest = ops.cast((in_range + _ROUNDER) - _ROUNDER, v.dtype)
    count = (nearest - 1.0) + ops.spike(v - nearest * p.threshold, inclusive=True)
    return {"v": ops.maximum(v - count * p.threshold, p.v_min)}, count


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "threshold")
    most = p.max_spikes[0]
    fits = (p.max_spikes == most) & np.isin(p.max_spikes, range(1, MAX_COUNT + 1))
    require(fits, "max_spikes", p.max_spikes, f"be one whole number from 1 to {MAX_COUNT}")
    return Dynamics(
        step,
        {"beta": p.beta, "threshold": p.threshold, "bias": p.bias, "v_min": p.v_min},
        {"v": np.zeros_like(p.beta)},
        {"max_spikes": float(most)},
        stall_share=PER_TICK_STALL_SHARE,
        needs=(SPIKE_COUNTS,),
        most_spikes=int(most),
    )


_DEFAULTS = {"beta": 0.9, "threshold": 1.0, "bias": 0.0, "v_min": -math.inf, "max_spikes": float(MAX_COUNT)}

leaky_multispike = CellModel("leaky_multispike", _DEFAULTS, _derive, arctangent(), {"beta": (0.0, 1.0)})
"""`leaky`, firing once for each whole threshold in its membrane, and subtracting them all.

It trains in a `CellLayer`. In a network it has no gradient.

Args:
    v_min: A floor under the membrane, after the reset.
    max_spikes: The most spikes in one tick.
"""
