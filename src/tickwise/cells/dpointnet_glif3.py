"""DPointNet's GLIF3 cell, with the dynamics of BMTK 1.2.0.

The state `v` is normalised: 0 at rest and 1 at threshold. So a weight, and an injected current, is in
pA per mV of the distance from rest to threshold. The one port has a component for each of `tau_basis`.
"""

import math
from typing import Any

import numpy as np

from tickwise.cells.model import (
    CellModel,
    Dynamics,
    require,
    require_positive,
    require_refractory_time,
    require_same_length,
)
from tickwise.errors import InputError
from tickwise.numerics import ops, ticks
from tickwise.numerics.dtypes import FLOAT32
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.ops import Value


def glif3_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    # The last tick's spike resets the cell now.
    reset = ops.stop_gradient(s.spiked) if p.detach_reset else s.spiked
    onset = ops.stop_gradient(s.spiked) if p.detach_asc_reset else s.spiked
    drive = sum([ops.cast(current, s.v.dtype) for current in s.psc + s.asc], ops.cast(i.current, s.v.dtype))
    v = p.v_kept * ops.scale_gradient(s.v, p.v_gradient_kept) + p.drive_gain * drive - reset
    refractory = ops.maximum(ops.where(reset > 0, s.refractory + p.refractory_ticks, s.refractory) - 1, 0)
    if p.hard_reset:
        v = ops.where(refractory > 0, 0.0, v)
    spike = ops.where(refractory > 0, 0.0, ops.spike(v - 1.0))
    bases = range(len(s.psc))
    return {
        "v": v,
        "refractory": refractory,
        "spiked": spike,
        "asc": [kept * a + jump * onset for a, kept, jump in zip(s.asc, p.asc_kept, p.asc_jump, strict=True)],
        "rise": [p.psc_kept[b] * s.rise[b] + p.rise_gain[b] * i.ports[b] for b in bases],
        "psc": [p.psc_kept[b] * s.psc[b] + p.psc_gain[b] * s.rise[b] for b in bases],
    }, spike


def derive_glif3(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "C_m", "g", "tau_basis", "asc_decay")
    require_same_length(p, "asc_decay", "asc_amps")
    require_refractory_time(p.t_ref, dt_ms)
    require(p.V_th > p.E_L, "V_th", p.V_th, "be above E_L")
    if not p.tau_basis:
        raise InputError("tau_basis is empty; give one time constant for each basis")
    span_mv = p.V_th - p.E_L
    constants = {
        "v_kept": exp(-dt_ms * p.g / p.C_m),
        "v_gradient_kept": p.voltage_gradient_kept,
        "drive_gain": -expm1(-dt_ms * p.g / p.C_m) / p.g,
        "refractory_ticks": np.maximum(ticks.covering_ticks(p.t_ref, dt_ms), 1),
        "asc_kept": [exp(-dt_ms * rate) for rate in p.asc_decay],
        "asc_jump": [amplitude / span_mv for amplitude in p.asc_amps],
        "psc_kept": [exp(-dt_ms / tau) for tau in p.tau_basis],
        "psc_gain": [dt_ms * exp(-dt_ms / tau) for tau in p.tau_basis],
        "rise_gain": [p.input_gain * math.e / tau for tau in p.tau_basis],
    }
    zero = np.zeros_like(span_mv)
    initial = {
        "v": p.v_init,
        "refractory": zero.astype(int),
        "spiked": zero,
        "asc": [zero] * len(p.asc_decay),
        "rise": [zero] * len(p.tau_basis),
        "psc": [zero] * len(p.tau_basis),
    }
    membrane = ("v", "spiked", "asc", "v_kept", "v_gradient_kept", "drive_gain", "asc_kept", "asc_jump")
    return Dynamics(
        glif3_step,
        constants,
        initial,
        {name: getattr(p, name) for name in ("hard_reset", "detach_reset", "detach_asc_reset")},
        port_width=len(p.tau_basis),
        rest_mv=p.E_L,
        mv_per_unit=span_mv,
        min_dtypes=dict.fromkeys(membrane, FLOAT32) if p.float32_voltage else {},
        # At the 1 ms that DPointNet steps by, its 16-bit results are the ones to agree with.
        stall_share=math.inf if dt_ms >= 1.0 else Dynamics.stall_share,
    )


glif3 = CellModel(
    "glif3",
    {
        "g": 9.43,
        "C_m": 58.72,
        "E_L": -78.85,
        "V_th": -51.68,
        "t_ref": 3.75,
        "asc_decay": (0.003, 0.1),
        "asc_amps": (-9.18, -198.94),
        "tau_basis": (2.0,),
        "v_init": 0.0,
        "input_gain": 1.0,
        "voltage_gradient_kept": 1.0,
        "hard_reset": False,
        "detach_reset": True,
        "detach_asc_reset": True,
        "float32_voltage": False,
    },
    derive_glif3,
)
"""DPointNet's cell. Its `v` is 0 at rest and 1 at threshold, so a weight is pA divided by `V_th − E_L`.

The other parameters are those of `glif_psc`.

Args:
    tau_basis: The time constant of each basis. With several, a projection needs a `basis` of that width.
    v_init: `v` at the start.
    input_gain: A factor on all synaptic input.
    voltage_gradient_kept: The share of the gradient that passes from `v` to the previous `v`.
    hard_reset: Whether `v` is held at 0 while refractory. Otherwise a spike subtracts 1.
    detach_reset: Whether the reset passes no gradient to the spike.
    detach_asc_reset: The same for the jump of the after-spike currents.
    float32_voltage: Whether `v`, `spiked` and `asc` stay in float32 under a 16-bit dtype.
"""
