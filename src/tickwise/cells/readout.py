"""A leaky integrator, whose state `v` serves as a network's output.

With `threshold=1`, the mean of `v` over time is snnlab's `MeanVoltage` readout.
"""

import math
from typing import Any

import numpy as np

from tickwise.cells.model import CellModel, Dynamics, require, require_positive
from tickwise.cells.surrogates import fast_sigmoid
from tickwise.numerics import ops
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.ops import Value


def readout_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    drive = p.input_gain * (i.ports[0] + (i.current + p.bias))
    if not p.fires:
        return {"v": p.kept * s.v + drive}, 0.0
    # `v` is the value before the reset. The subtraction passes the spike's gradient on.
    v = p.kept * (s.v - p.threshold * s.spiked) + drive
    spike = ops.spike(v - p.threshold, inclusive=True)
    return {"v": v, "spiked": spike}, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "tau_ms")
    fires = np.isfinite(p.threshold)
    require(fires == fires[0], "threshold", p.threshold, "be finite for all cells or for none")
    constants = {
        "kept": exp(-dt_ms / p.tau_ms),
        "input_gain": -expm1(-dt_ms / p.tau_ms) / dt_ms,
        "bias": p.bias,
    } | ({"threshold": p.threshold} if fires[0] else {})
    initial = dict.fromkeys(("v", "spiked") if fires[0] else ("v",), np.zeros_like(p.tau_ms))
    return Dynamics(readout_step, constants, initial, {"fires": bool(fires[0])})


leaky_readout = CellModel(
    "leaky_readout",
    {"tau_ms": 2.0, "bias": 0.0, "threshold": math.inf},
    _derive,
    fast_sigmoid(gain=5.0, width=0.2),
)
"""A leaky integrator, whose state `v` serves as an output. It fires only if it is given a `threshold`."""
