"""NEST's `mat2_psc_exp`: a threshold that adapts on two time scales, over a membrane that is never reset.

After Kobayashi et al. 2009, Front Comput Neurosci 3:9. Parameters have NEST's names, units and defaults.
The state `v` is in mV above rest.
"""

from typing import Any

import numpy as np

from tickwise.cells import channels
from tickwise.cells.model import CellModel, Dynamics, require_positive, require_refractory_time
from tickwise.numerics import ops, ticks
from tickwise.numerics.functions import expm1
from tickwise.numerics.ops import Value


def mat2_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    drive = p.leak * s.v + p.mv_per_pa * (i.current + p.bias_pa)
    v = s.v + channels.weighted_sum(drive, p.current_effect, s.psc)
    theta = channels.decayed(s.theta, p.theta_decay)
    excess = v - (p.threshold + theta[0] + theta[1])
    spike = ops.where(s.refractory == 0, ops.spike(excess, p.spike_unit, inclusive=True), 0.0)
    return {
        "v": v,
        "refractory": ops.where(spike > 0, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
        "theta": [part + jump * spike for part, jump in zip(theta, p.theta_jump, strict=True)],
        "psc": [
            kept + new for kept, new in zip(channels.decayed(s.psc, p.channel_decay), i.ports, strict=True)
        ],
    }, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "C_m", "tau_m", "tau_syn_ex", "tau_syn_in", "tau_1", "tau_2")
    require_refractory_time(p.t_ref, dt_ms)
    constants = {
        **channels.membrane_constants(p.tau_m, p.C_m, dt_ms),
        **channels.channel_constants([p.tau_syn_ex, p.tau_syn_in], p.tau_m, p.C_m, dt_ms),
        "bias_pa": p.I_e,
        "threshold": p.omega - p.E_L,
        "spike_unit": np.maximum(np.abs(p.omega - p.E_L), 1.0),
        "theta_decay": [expm1(-dt_ms / p.tau_1), expm1(-dt_ms / p.tau_2)],
        "theta_jump": [p.alpha_1, p.alpha_2],
        "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms),
    }
    initial = {
        "v": p.V_m - p.E_L,
        "refractory": np.zeros(p.n_cells, int),
        "theta": [p.V_th_alpha_1, p.V_th_alpha_2],
        "psc": [np.zeros(p.n_cells)] * 2,
    }
    return Dynamics(mat2_step, constants, initial, n_ports=2, ports_by_sign=True, rest_mv=p.E_L)


_DEFAULTS = {
    "C_m": 100.0,
    "tau_m": 5.0,
    "E_L": -70.0,
    "V_m": -70.0,
    "omega": -51.0,
    "t_ref": 2.0,
    "I_e": 0.0,
    "tau_syn_ex": 1.0,
    "tau_syn_in": 3.0,
    "tau_1": 10.0,
    "tau_2": 200.0,
    "alpha_1": 37.0,
    "alpha_2": 2.0,
    "V_th_alpha_1": 0.0,
    "V_th_alpha_2": 0.0,
}

mat2_psc_exp = CellModel("mat2_psc_exp", _DEFAULTS, _derive)
"""The membrane of `iaf_psc_exp`, never reset, under a threshold that adapts on two time scales.

Args:
    omega: The threshold at rest.
    tau_1: The time constant of the threshold's first part. `tau_2` is that of the second, and so on.
    alpha_1: Its jump at a spike.
    V_th_alpha_1: Its value at the start.
"""
