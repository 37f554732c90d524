"""NEST's leaky integrate-and-fire cells with conductances.

Parameters have NEST's names, units and defaults. The state `v` is the membrane potential in mV.
"""

from functools import partial
from typing import Any

import numpy as np

from tickwise.cells import solved_channels as channels
from tickwise.cells.model import CellModel, Dynamics, require, require_positive, require_refractory_time
from tickwise.cells.solver import integrated, with_solver
from tickwise.numerics import ops, ticks
from tickwise.numerics.ops import Value


def iaf_cond_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    free, drive_pa = s.refractory == 0, p.bias_pa + i.current
    per_pf = ops.where(free, p.per_pf, 0.0)

    def derivatives(y: Any) -> dict[str, Any]:
        v = ops.minimum(y.v, p.threshold)
        return {"v": channels.membrane_slope(p, y, v, drive_pa, per_pf)} | channels.slopes(p, y)

    s = integrated(s, derivatives, p.dt_ms)
    spike = ops.where(free, ops.spike(s.v - p.threshold, inclusive=True), 0.0)
    return channels.fed(p, s, i.ports) | {
        "v": ops.where(spike > 0, p.reset, s.v),
        "refractory": ops.where(spike > 0, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
    }, spike


def _derive(is_alpha: bool, p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "C_m")
    require(p.g_L >= 0, "g_L", p.g_L, "not be negative")
    require_refractory_time(p.t_ref, dt_ms)
    require(p.V_reset < p.V_th, "V_reset", p.V_reset, "be below V_th")
    constants = channels.by_sign(p, is_alpha) | {
        "reversal": [p.E_ex, p.E_in],
        "per_pf": 1 / p.C_m,
        "leak_ns": p.g_L,
        "bias_pa": p.I_e + p.g_L * p.E_L,
        "threshold": p.V_th,
        "reset": p.V_reset,
        "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms),
    }
    initial = {
        "v": p.V_m,
        "refractory": np.zeros(p.n_cells, int),
        "syn": [p.g_ex, p.g_in],
        "rise": [p.dg_ex, p.dg_in] if is_alpha else [],
    }
    dynamics = Dynamics(iaf_cond_step, constants, initial, n_ports=2, ports_by_sign=True)
    return with_solver(dynamics, p.n_cells, dt_ms)


_DEFAULTS = {
    "C_m": 250.0,
    "g_L": 16.6667,
    "E_L": -70.0,
    "V_m": -70.0,
    "V_reset": -60.0,
    "V_th": -55.0,
    "t_ref": 2.0,
    "I_e": 0.0,
    "E_ex": 0.0,
    "E_in": -85.0,
    "tau_syn_ex": 0.2,
    "tau_syn_in": 2.0,
    "g_ex": 0.0,
    "g_in": 0.0,
}

iaf_cond_exp = CellModel("iaf_cond_exp", _DEFAULTS, partial(_derive, False))
"""NEST's leaky cell with exponential conductances. A weight is in nS, and its sign picks the port.

It needs the adaptive solver, and so has no gradient. The other parameters are those of `iaf_psc_alpha`.

Args:
    g_L: The leak's conductance.
    E_ex: The reversal potential of positive weights.
    E_in: That of negative weights.
    g_ex: The excitatory conductance at the start.
    g_in: The inhibitory one.
"""

iaf_cond_alpha = CellModel("iaf_cond_alpha", _DEFAULTS | {"dg_ex": 0.0, "dg_in": 0.0}, partial(_derive, True))
"""`iaf_cond_exp` with alpha conductances. `dg_ex` and `dg_in` are their `rise` at the start."""
