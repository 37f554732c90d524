"""NEST's `hh_psc_alpha`: the squid axon of Hodgkin and Huxley 1952, J Physiol 117:500, with alpha currents.

Parameters have NEST's names, units and defaults. The state `v` is the membrane potential in mV.
"""

import math
from typing import Any

import numpy as np

from tickwise.cells import solved_channels as channels
from tickwise.cells.model import CellModel, Dynamics, require, require_positive, require_refractory_time
from tickwise.cells.solver import integrated, with_solver
from tickwise.numerics import ops, ticks
from tickwise.numerics.functions import polynomial, shallow_exp
from tickwise.numerics.ops import Value

# x/(1 - exp(-x)) - x/2, in powers of x².
_RAMP_SERIES = (1.0, 1 / 12, -1 / 720, 1 / 30240, -1 / 1209600)


def _ramp(x: Value, exp_of_minus_x: Value) -> Value:
    """Return x/(1 - exp(-x)), which is 0/0 at 0."""
    return ops.where(abs(x) < 0.1, 0.5 * x + polynomial(x * x, _RAMP_SERIES), x / (1.0 - exp_of_minus_x))


def _rates(v: Value) -> dict[str, tuple[Value, Value]]:
    """Return how fast each gate opens and closes, in 1/ms. Five of the six exponentials are powers of one."""
    over_80 = shallow_exp((v + 65.0) * (-1 / 80))
    over_20 = (over_80 * over_80) * (over_80 * over_80)
    over_10 = over_20 * over_20
    return {
        "m": (
            _ramp((v + 40.0) * 0.1, over_10 * 12.182493960703473),
            4.0 * shallow_exp((v + 65.0) * (-1 / 18)),
        ),
        "h": (0.07 * over_20, 1.0 / (1.0 + over_10 * 20.085536923187668)),
        "n": (0.1 * _ramp((v + 55.0) * 0.1, over_10 * math.e), 0.125 * over_80),
    }


def hh_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    drive_pa = p.bias_pa + i.current

    def derivatives(y: Any) -> dict[str, Any]:
        sodium_pa = p.sodium_ns * (y.m * y.m) * (y.m * y.h) * (p.sodium_mv - y.v)
        potassium_pa = p.potassium_ns * ((y.n * y.n) * (y.n * y.n)) * (p.potassium_mv - y.v)
        others_pa = p.leak_ns * (p.rest - y.v) + (y.syn[0] + y.syn[1] + drive_pa)
        gates = {
            name: opening * (1.0 - getattr(y, name)) - closing * getattr(y, name)
            for name, (opening, closing) in _rates(y.v).items()
        }
        return {"v": p.per_pf * (sodium_pa + potassium_pa + others_pa)} | gates | channels.slopes(p, y)

    new = integrated(s, derivatives, p.dt_ms)
    # A spike is the first tick past the peak.
    spike = ops.where((s.refractory == 0) & (new.v < s.v), ops.spike(new.v, inclusive=True), 0.0)
    refractory = ops.where(spike > 0, p.refractory_ticks, ops.maximum(s.refractory - 1, 0))
    return channels.fed(p, new, i.ports) | {"refractory": refractory}, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "C_m")
    for name in ("g_Na", "g_K", "g_L"):
        require(getattr(p, name) >= 0, name, getattr(p, name), "not be negative")
    require_refractory_time(p.t_ref, dt_ms)
    constants = channels.by_sign(p, is_alpha=True, negates=False) | {
        "per_pf": 1 / p.C_m,
        "sodium_ns": p.g_Na,
        "sodium_mv": p.E_Na,
        "potassium_ns": p.g_K,
        "potassium_mv": p.E_K,
        "leak_ns": p.g_L,
        "rest": p.E_L,
        "bias_pa": p.I_e,
        "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms),
    }
    initial = {"v": p.V_m, "m": p.Act_m, "h": p.Inact_h, "n": p.Act_n, "refractory": np.zeros(p.n_cells, int)}
    dynamics = Dynamics(
        hh_step, constants, initial | channels.at_rest(constants), n_ports=2, ports_by_sign=True
    )
    return with_solver(dynamics, p.n_cells, dt_ms)


# The gates at rest, at -65 mV.
_GATES = {"Act_m": 0.05293248525724958, "Inact_h": 0.5961207535084603, "Act_n": 0.3176769140606974}
_DEFAULTS = {
    "C_m": 100.0,
    "g_Na": 12000.0,
    "g_K": 3600.0,
    "g_L": 30.0,
    "E_Na": 50.0,
    "E_K": -77.0,
    "E_L": -54.402,
    "V_m": -65.0,
    "t_ref": 2.0,
    "I_e": 0.0,
    "tau_syn_ex": 0.2,
    "tau_syn_in": 2.0,
}

hh_psc_alpha = CellModel(
    "hh_psc_alpha", _DEFAULTS | _GATES, _derive, bounds=dict.fromkeys(_GATES, (0.0, 1.0))
)
"""NEST's Hodgkin-Huxley cell, with the synapses of `iaf_psc_alpha`.

It needs the adaptive solver, and so has no gradient.

Args:
    t_ref: It only suspends the test for a spike. There is no reset.
    Act_m: The gate `m` at the start. The defaults of all three are at rest for -65 mV, whatever `V_m` is.
    Inact_h: The same for `h`.
    Act_n: The same for `n`.
"""
