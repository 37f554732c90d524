"""NEST's `izhikevich` (Izhikevich 2003, IEEE Trans Neural Netw 14:1569), under forward Euler.

Parameters have NEST's names and defaults. The state `v` is the membrane potential in mV, as are the weights.
"""

import math
from typing import Any

from tickwise.cells.model import CellModel, Dynamics, require
from tickwise.numerics import ops
from tickwise.numerics.ops import Value


def izhikevich_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    def slope(v: Value) -> Value:
        return 0.04 * v * v + 5.0 * v + 140.0 - s.u + i.current + p.bias

    if p.consistent_integration:
        v = s.v + (p.dt_ms * slope(s.v) + i.ports[0])
        u = s.u + p.u_rate * (p.coupling * s.v - s.u)
    else:
        # The paper's own program: two half steps, with the input as a current.
        v = s.v + 0.5 * p.dt_ms * (slope(s.v) + i.ports[0])
        v = v + 0.5 * p.dt_ms * (slope(v) + i.ports[0])
        u = s.u + p.u_rate * (p.coupling * v - s.u)
    v = ops.maximum(v, p.floor)
    spike = ops.spike(v - p.threshold, p.spike_unit, inclusive=True)
    return {"v": ops.where(spike > 0, p.reset, v), "u": ops.where(spike > 0, u + p.jump, u)}, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require(p.c < p.V_th, "c", p.c, "be below V_th")
    constants = {
        "u_rate": dt_ms * p.a,
        "coupling": p.b,
        "reset": p.c,
        "jump": p.d,
        "bias": p.I_e,
        "floor": p.V_min,
        "threshold": p.V_th,
        "spike_unit": p.V_th - p.c,
    }
    options = {"consistent_integration": p.consistent_integration, "dt_ms": dt_ms}
    return Dynamics(izhikevich_step, constants, {"v": p.V_m, "u": p.U_m}, options)


_DEFAULTS = {
    "a": 0.02,
    "b": 0.2,
    "c": -65.0,
    "d": 8.0,
    "V_m": -65.0,
    "U_m": -13.0,
    "V_th": 30.0,
    "V_min": -math.inf,
    "I_e": 0.0,
    "consistent_integration": True,
}

izhikevich = CellModel("izhikevich", _DEFAULTS, _derive)
"""NEST's Izhikevich cell, with one port, whose weights are jumps in mV.

Args:
    a: The rate of the recovery variable `u`.
    b: Its coupling to the potential.
    c: The potential after a spike.
    d: The jump of `u` at a spike.
    U_m: `u` at the start.
    consistent_integration: Forward Euler or, if false, two half steps of the potential and then one of `u`.
"""
