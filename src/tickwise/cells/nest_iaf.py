"""NEST's leaky integrate-and-fire cells with alpha, exponential and delta synapses.

Parameters have NEST's names, units and defaults. The state `v` is in mV above rest.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from tickwise.cells import channels
from tickwise.cells.model import (
    CellModel,
    Dynamics,
    require,
    require_positive,
    require_receptors,
    require_refractory_time,
)
from tickwise.numerics import ops, ticks
from tickwise.numerics.functions import exp
from tickwise.numerics.ops import Value


def _leak_and_drive(p: Any, s: Any, i: Any) -> Value:
    return p.leak * s.v + p.mv_per_pa * (i.current + p.bias_pa)


def _fire(p: Any, s: Any, integrated: Value) -> tuple[dict[str, Any], Value]:
    """Hold a refractory cell, then test the threshold and reset."""
    v = ops.where(s.refractory == 0, integrated, s.v)
    spike = ops.spike(v - p.threshold, p.spike_unit, inclusive=True)
    fired = spike > 0
    return {
        "v": ops.where(fired, p.reset, v),
        "refractory": ops.where(fired, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
    }, spike


def alpha_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    v = s.v + channels.alpha_effect(_leak_and_drive(p, s, i), p, s)
    membrane, spike = _fire(p, s, ops.maximum(v, p.floor))
    return membrane | channels.advance_alpha(p, s, i.ports), spike


def exp_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    v = s.v + channels.weighted_sum(_leak_and_drive(p, s, i), p.current_effect, s.psc)
    membrane, spike = _fire(p, s, v)
    psc = [kept + new for kept, new in zip(channels.decayed(s.psc, p.channel_decay), i.ports, strict=True)]
    return membrane | {"psc": psc}, spike


def delta_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    v = s.v + (_leak_and_drive(p, s, i) + i.ports[0])
    stored = {}
    if p.refractory_input:
        # Input to a refractory cell waits, decayed to the moment at which the cell is free again.
        discount = exp(ops.cast(s.refractory, p.log_decay.dtype) * p.log_decay)
        stored["waiting"] = ops.where(s.refractory == 0, 0.0, s.waiting + i.ports[0] * discount)
        v = v + s.waiting
    membrane, spike = _fire(p, s, ops.maximum(v, p.floor))
    return membrane | stored, spike


def _membrane(p: Any, dt_ms: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the constants and the start state that all three cells share."""
    require_positive(p, "C_m", "tau_m")
    require_refractory_time(p.t_ref, dt_ms)
    require(p.V_reset < p.V_th, "V_reset", p.V_reset, "be below V_th")
    constants = channels.membrane_constants(p.tau_m, p.C_m, dt_ms) | {
        "bias_pa": p.I_e,
        "threshold": p.V_th - p.E_L,
        "spike_unit": p.V_th - p.V_reset,
        "reset": p.V_reset - p.E_L,
        "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms),
    }
    return constants, {"v": p.V_m - p.E_L, "refractory": np.zeros(len(p.V_m), int)}


def _two_channels(p: Any, dt_ms: float) -> dict[str, Any]:
    require_positive(p, "tau_syn_ex", "tau_syn_in")
    return channels.channel_constants([p.tau_syn_ex, p.tau_syn_in], p.tau_m, p.C_m, dt_ms)


def _derive_alpha(p: Any, dt_ms: float) -> Dynamics:
    constants, initial = _membrane(p, dt_ms)
    constants |= _two_channels(p, dt_ms) | {"floor": p.V_min - p.E_L}
    initial |= {name: [np.zeros_like(p.V_m)] * 2 for name in ("psc", "rise")}
    return Dynamics(alpha_step, constants, initial, n_ports=2, ports_by_sign=True, rest_mv=p.E_L)


def _derive_exp(p: Any, dt_ms: float) -> Dynamics:
    require(p.delta == 0, "delta", p.delta, "be 0: the stochastic threshold is not supported")
    constants, initial = _membrane(p, dt_ms)
    constants |= _two_channels(p, dt_ms)
    initial |= {"psc": [np.zeros_like(p.V_m)] * 2}
    return Dynamics(exp_step, constants, initial, n_ports=2, ports_by_sign=True, rest_mv=p.E_L)


def _derive_delta(p: Any, dt_ms: float) -> Dynamics:
    constants, initial = _membrane(p, dt_ms)
    constants |= {"floor": p.V_min - p.E_L, "log_decay": -dt_ms / p.tau_m}
    if p.refractory_input:
        initial["waiting"] = np.zeros_like(p.V_m)
    return Dynamics(delta_step, constants, initial, {"refractory_input": p.refractory_input}, rest_mv=p.E_L)


def _derive_multisynapse(is_alpha: bool, p: Any, dt_ms: float) -> Dynamics:
    require_receptors(p, "tau_syn")
    constants, initial = _membrane(p, dt_ms)
    constants |= channels.channel_constants(p.tau_syn, p.tau_m, p.C_m, dt_ms)
    initial["psc"] = [np.zeros_like(p.V_m)] * len(p.tau_syn)
    if is_alpha:
        constants["floor"], initial["rise"] = p.V_min - p.E_L, initial["psc"]
    step = alpha_step if is_alpha else exp_step
    return Dynamics(step, constants, initial, n_ports=len(p.tau_syn), rest_mv=p.E_L)


_DEFAULTS: dict[str, Any] = {
    "C_m": 250.0,
    "tau_m": 10.0,
    "E_L": -70.0,
    "V_m": -70.0,
    "V_reset": -70.0,
    "V_th": -55.0,
    "t_ref": 2.0,
    "I_e": 0.0,
}
_SYNAPSES = {"tau_syn_ex": 2.0, "tau_syn_in": 2.0}

iaf_psc_alpha = CellModel("iaf_psc_alpha", _DEFAULTS | _SYNAPSES | {"V_min": -math.inf}, _derive_alpha)
"""NEST's leaky cell with alpha currents. A weight is the peak in pA, and its sign picks the port.

Args:
    C_m: The capacitance.
    tau_m: The membrane's time constant.
    E_L: The resting potential.
    V_m: The potential at the start.
    V_reset: The potential after a spike.
    V_th: The threshold.
    t_ref: The refractory time, which is rounded up to ticks.
    I_e: A constant current.
    tau_syn_ex: The time constant of positive weights.
    tau_syn_in: That of negative weights.
    V_min: A floor under the potential.
"""

iaf_psc_exp = CellModel("iaf_psc_exp", _DEFAULTS | _SYNAPSES | {"delta": 0.0}, _derive_exp)
"""`iaf_psc_alpha` with exponential currents. `delta` must be 0: there is no stochastic threshold."""

iaf_psc_delta = CellModel(
    "iaf_psc_delta", _DEFAULTS | {"V_min": -math.inf, "refractory_input": False}, _derive_delta
)
"""The membrane of `iaf_psc_alpha` with one port, whose weights are jumps in mV.

Args:
    refractory_input: Whether input to a refractory cell is kept for its first free tick, or dropped.
"""

iaf_psc_alpha_multisynapse = CellModel(
    "iaf_psc_alpha_multisynapse",
    _DEFAULTS | {"tau_syn": (2.0,), "V_min": -math.inf},
    partial(_derive_multisynapse, True),
)
"""`iaf_psc_alpha` with a port for each entry of `tau_syn`, whatever the weight's sign."""

iaf_psc_exp_multisynapse = CellModel(
    "iaf_psc_exp_multisynapse", _DEFAULTS | {"tau_syn": (2.0,)}, partial(_derive_multisynapse, False)
)
"""`iaf_psc_exp` with a port for each entry of `tau_syn`, whatever the weight's sign."""
