"""NEST's adaptive exponential integrate-and-fire cells (Brette and Gerstner 2005, J Neurophysiol 94:3637).

Parameters have NEST's names, units and defaults. The state `v` is the membrane potential in mV. They compute
in float64, since the upswing of a spike takes steps that are shorter than float32 can add to the time.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tickwise.cells import solved_channels as channels
from tickwise.cells.model import (
    CellModel,
    Dynamics,
    require,
    require_positive,
    require_receptors,
    require_refractory_time,
)
from tickwise.cells.solver import integrated, with_solver
from tickwise.cells.spike_counts import COUNT, counted, with_spike_counts
from tickwise.numerics import ops, ticks
from tickwise.numerics.dtypes import FLOAT64
from tickwise.numerics.functions import shallow_exp
from tickwise.numerics.ops import Value

MOST_SPIKES = 16
# Leaves a factor of 1e20 between the exponential at the peak and the largest float64.
_LARGEST_EXPONENT = 663.0


def aeif_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    drive_pa = p.bias_pa + ops.cast(i.current, FLOAT64)

    def derivatives(y: Any) -> dict[str, Any]:
        free = y.refractory == 0
        v = ops.where(free, ops.minimum(y.v, p.ceiling), p.reset)
        linear = channels.membrane_slope(p, y, v, drive_pa - y.w, p.per_pf)
        upswing = p.upswing_mv_per_ms * shallow_exp((v - p.threshold) * p.per_mv)
        return channels.slopes(p, y) | {
            "v": ops.where(free, linear + upswing, 0.0),
            "w": (p.coupling_ns * (v - p.rest) - y.w) * p.w_rate,
        }

    def after_step(y: Any) -> dict[str, Any]:
        fires = (y.refractory == 0) & (y.v >= p.peak)
        return {
            "v": ops.where(fires, p.reset, y.v),
            "w": ops.where(fires, y.w + p.jump_pa, y.w),
            "refractory": ops.where(fires, p.refractory_ticks, y.refractory),
            COUNT: ops.where(fires, y.spike_count + 1.0, y.spike_count),
        }

    s = integrated(s, derivatives, p.dt_ms, p.tolerance, relative=True, after_step=after_step)
    count, spike = counted(s.spike_count, MOST_SPIKES)
    new = channels.fed(p, s, [ops.cast(port, FLOAT64) for port in i.ports])
    return new | count | {"refractory": ops.maximum(s.refractory - 1, 0)}, spike


def _derive(p: Any, dt_ms: float, synapses: dict[str, Any], start: dict[str, Any], **ports: Any) -> Dynamics:
    require_positive(p, "C_m", "tau_w", "gsl_error_tol")
    for name in ("g_L", "Delta_T"):
        require(getattr(p, name) >= 0, name, getattr(p, name), "not be negative")
    require_refractory_time(p.t_ref, dt_ms)
    require(p.V_reset < p.V_peak, "V_reset", p.V_reset, "be below V_peak")
    require(p.V_peak >= p.V_th, "V_peak", p.V_peak, "not be below V_th")
    per_mv = np.where(p.Delta_T > 0, 1 / p.Delta_T, 0.0)
    rule = f"be 0, or above (V_peak - V_th)/{_LARGEST_EXPONENT:g}, or the exponential overflows"
    require((p.V_peak - p.V_th) * per_mv < _LARGEST_EXPONENT, "Delta_T", p.Delta_T, rule)
    refractory_ticks = ticks.refractory_ticks(p.t_ref, dt_ms)
    constants = synapses | {
        "per_pf": 1 / p.C_m,
        "leak_ns": p.g_L,
        "rest": p.E_L,
        "bias_pa": p.I_e + p.g_L * p.E_L,
        "threshold": p.V_th,
        "per_mv": per_mv,
        "upswing_mv_per_ms": p.g_L * p.Delta_T / p.C_m,
        "ceiling": p.V_peak,
        "peak": np.where(p.Delta_T > 0, p.V_peak, p.V_th),
        "reset": p.V_reset,
        "coupling_ns": p.a,
        "jump_pa": p.b,
        "w_rate": 1 / p.tau_w,
        "tolerance": p.gsl_error_tol,
        # The rest of the spike's own tick counts as one more.
        "refractory_ticks": refractory_ticks + (refractory_ticks > 0),
    }
    initial = {"v": p.V_m, "w": p.w, "refractory": np.zeros(p.n_cells, int)} | start
    dynamics = Dynamics(aeif_step, constants, initial, n_ports=len(start["syn"]), **ports)
    dynamics = with_solver(with_spike_counts(dynamics, p.n_cells, MOST_SPIKES), p.n_cells, dt_ms)
    return replace(dynamics, min_dtypes=dict.fromkeys([*constants, *dynamics.initial], FLOAT64))


def _derive_by_sign(variable: str, is_alpha: bool, p: Any, dt_ms: float) -> Dynamics:
    synapses = channels.by_sign(p, is_alpha) | {"reversal": [p.E_ex, p.E_in] if variable == "g" else []}
    start = {
        "syn": [getattr(p, f"{variable}_{kind}") for kind in ("ex", "in")],
        "rise": [getattr(p, f"d{variable}_{kind}") for kind in ("ex", "in") if is_alpha],
    }
    return _derive(p, dt_ms, synapses, start, ports_by_sign=True)


def _derive_receptors(rise: str, decay: str, p: Any, dt_ms: float) -> Dynamics:
    require_receptors(p, *dict.fromkeys((rise, decay)), others=["E_rev"])
    synapses = channels.beta(getattr(p, rise), getattr(p, decay)) | {"reversal": p.E_rev}
    return _derive(p, dt_ms, synapses, channels.at_rest(synapses), least_weight=0.0)


_DEFAULTS: dict[str, Any] = {
    "C_m": 281.0,
    "g_L": 30.0,
    "E_L": -70.6,
    "V_m": -70.6,
    "V_reset": -60.0,
    "V_th": -50.4,
    "V_peak": 0.0,
    "Delta_T": 2.0,
    "t_ref": 0.0,
    "I_e": 0.0,
    "a": 4.0,
    "b": 80.5,
    "tau_w": 144.0,
    "w": 0.0,
    "gsl_error_tol": 1e-6,
}


def _by_sign(name: str, variable: str, is_alpha: bool) -> CellModel:
    """`variable` is NEST's name for a channel's value, whose start is a parameter."""
    starts = {f"{d}{variable}_{kind}": 0.0 for d in ("", "d")[: 1 + is_alpha] for kind in ("ex", "in")}
    reversals = {"E_ex": 0.0, "E_in": -85.0} if variable == "g" else {}
    defaults = _DEFAULTS | {"tau_syn_ex": 0.2, "tau_syn_in": 2.0} | reversals | starts
    return CellModel(name, defaults, partial(_derive_by_sign, variable, is_alpha))


aeif_cond_alpha = _by_sign("aeif_cond_alpha", "g", is_alpha=True)
"""NEST's adaptive exponential cell, with the synapses and the other parameters of `iaf_cond_alpha`.

It needs the adaptive solver, has no gradient, and always computes in float64.

Args:
    V_th: Where the exponential sets in.
    V_peak: The potential at which it fires.
    Delta_T: The exponential's slope factor. With 0 there is none, and the cell fires at `V_th`.
    t_ref: With 0, it may fire up to 16 times in a tick.
    a: The adaptation's coupling to the potential, in nS.
    b: Its jump at a spike, in pA.
    tau_w: Its time constant.
    w: Its value at the start.
    gsl_error_tol: The solver's tolerance.
"""

aeif_cond_exp = _by_sign("aeif_cond_exp", "g", is_alpha=False)
"""`aeif_cond_alpha` with exponential conductances."""

aeif_psc_alpha = _by_sign("aeif_psc_alpha", "I_syn", is_alpha=True)
"""`aeif_cond_alpha` with alpha currents. Those named `I_syn` and `dI_syn` are their start values."""

aeif_psc_exp = _by_sign("aeif_psc_exp", "I_syn", is_alpha=False)
"""`aeif_cond_alpha` with exponential currents, which start at `I_syn_ex` and `I_syn_in`."""

aeif_cond_alpha_multisynapse = CellModel(
    "aeif_cond_alpha_multisynapse",
    _DEFAULTS | {"tau_syn": (2.0,), "E_rev": (0.0,)},
    partial(_derive_receptors, "tau_syn", "tau_syn"),
)
"""`aeif_cond_alpha` with a port for each entry of `tau_syn` and `E_rev`. No weight may be negative."""

aeif_cond_beta_multisynapse = CellModel(
    "aeif_cond_beta_multisynapse",
    _DEFAULTS | {"tau_rise": (2.0,), "tau_decay": (20.0,), "E_rev": (0.0,)},
    partial(_derive_receptors, "tau_rise", "tau_decay"),
)
"""`aeif_cond_alpha_multisynapse` with conductances that have a `tau_rise` and a `tau_decay`."""
