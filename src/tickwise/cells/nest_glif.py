"""NEST's generalised leaky integrate-and-fire cells, levels 1 to 5 (Teeter et al. 2018, Nat Commun 9:709).

Parameters have NEST's names, units and defaults. The state `v` is in mV above rest.
"""

from typing import Any

import numpy as np

from tickwise.cells import channels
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
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.ops import Value

LEVEL_FLAGS = ("spike_dependent_threshold", "after_spike_currents", "adapting_threshold")
LEVELS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (False, True, False),
    4: (True, True, False),
    5: (True, True, True),
}


def glif_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    free = s.refractory == 0
    drive_pa = channels.weighted_sum(i.current, p.asc_mean, s.asc)
    v = s.v + channels.alpha_effect(p.leak * s.v + p.mv_per_pa * drive_pa, p, s)
    new, spike = fire(p, s, free, v, drive_pa)
    return new | channels.advance_alpha(p, s, i.ports * p.channels_per_port), spike


def fire(p: Any, s: Any, free: Value, v: Value, drive_pa: Value) -> tuple[dict[str, Any], Value]:
    """Move the threshold, test the integrated voltage `v`, and reset. Return all state but the channels'."""
    threshold, reset = p.threshold, p.reset
    if p.spike_dependent_threshold:
        theta_spike = s.theta_spike + p.theta_spike_decay * s.theta_spike
        threshold = threshold + theta_spike
        reset = p.reset_fraction * s.v + p.reset_add
    if p.adapting_threshold:
        # The threshold follows the voltage that the drive alone would give. Synapses do not enter.
        resting = drive_pa * p.resistance
        pulled = p.theta_pull * (s.v - resting)
        relaxing = s.theta_voltage - p.theta_gain * resting
        theta_voltage = s.theta_voltage + (pulled + p.theta_voltage_decay * relaxing)
        threshold = threshold + theta_voltage

    spike = ops.where(free, ops.spike(v - threshold, p.spike_unit), 0.0)
    fired = spike > 0

    def settle(after_spike: Value, integrated: Value, frozen: Value) -> Value:
        return ops.where(fired, after_spike, ops.where(free, integrated, frozen))

    currents = zip(p.asc_jump, p.asc_kept, channels.decayed(s.asc, p.asc_decay), s.asc, strict=True)
    new = {
        "v": settle(reset, v, s.v),
        "refractory": ops.where(fired, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
        "asc": [settle(jump + kept * asc, asc, old) for jump, kept, asc, old in currents],
    }
    if p.spike_dependent_threshold:
        raised = theta_spike * p.theta_spike_kept + p.theta_spike_jump
        new["theta_spike"] = settle(raised, theta_spike, s.theta_spike)
    if p.adapting_threshold:
        new["theta_voltage"] = ops.where(free, theta_voltage, s.theta_voltage)
    return new, spike


def _after_spike_constants(p: Any, dt_ms: float) -> dict[str, Any]:
    rates, jumps, shares = [], [], []
    if p.after_spike_currents:
        require_same_length(p, "asc_decay", "asc_amps", "asc_r")
        require_positive(p, "asc_decay")
        rates, jumps, shares = p.asc_decay, p.asc_amps, p.asc_r
    return {
        "asc_decay": [expm1(-rate * dt_ms) for rate in rates],
        "asc_mean": [-expm1(-rate * dt_ms) / (rate * dt_ms) for rate in rates],
        "asc_jump": jumps,
        "asc_kept": [share * exp(-rate * p.t_ref) for share, rate in zip(shares, rates, strict=True)],
    }


def _threshold_constants(p: Any, dt_ms: float) -> dict[str, Any]:
    constants: dict[str, Any] = {}
    if p.spike_dependent_threshold:
        require_positive(p, "th_spike_decay")
        constants |= {
            "theta_spike_decay": expm1(-p.th_spike_decay * dt_ms),
            "theta_spike_kept": exp(-p.th_spike_decay * p.t_ref),
            "theta_spike_jump": p.th_spike_add,
            "reset_fraction": p.voltage_reset_fraction,
            "reset_add": p.voltage_reset_add,
        }
    if p.adapting_threshold:
        require_positive(p, "th_voltage_decay")
        rate = p.th_voltage_decay
        # The pull has the form of a synapse that decays at `rate` into a unit capacitance.
        pull = channels.channel_constants([1 / rate], p.C_m / p.g, np.ones_like(rate), dt_ms)
        constants |= {
            "resistance": 1 / p.g,
            "theta_pull": p.th_voltage_index * pull["current_effect"][0],
            "theta_gain": p.th_voltage_index / rate,
            "theta_voltage_decay": expm1(-rate * dt_ms),
        }
    return constants


def membrane(p: Any, dt_ms: float) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the constants, the start state and the flags that `fire` needs."""
    flags = {name: getattr(p, name) for name in LEVEL_FLAGS}
    if tuple(flags.values()) not in LEVELS.values():
        raise InputError(f"{flags} is none of the five levels; adapting_threshold needs the other two flags")
    require_positive(p, "C_m", "g")
    require_refractory_time(p.t_ref, dt_ms)
    require(p.V_reset < p.V_th, "V_reset", p.V_reset, "be below V_th")
    constants = {
        **_after_spike_constants(p, dt_ms),
        **_threshold_constants(p, dt_ms),
        "threshold": p.V_th - p.E_L,
        "spike_unit": p.V_th - p.V_reset,
        "reset": p.V_reset - p.E_L,
        "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms),
    }
    zero = np.zeros_like(p.V_m)
    initial = {
        "v": p.V_m - p.E_L,
        "refractory": zero.astype(int),
        # As in NEST, asc_init is accepted and the currents start at zero all the same.
        "asc": [zero] * len(constants["asc_decay"]),
    }
    if p.spike_dependent_threshold:
        initial["theta_spike"] = zero
    if p.adapting_threshold:
        initial["theta_voltage"] = zero
    return constants, initial, flags


def _derive(p: Any, dt_ms: float, tau_syn_ms: list[np.ndarray], gains: list[Any], n_ports: int) -> Dynamics:
    if n_ports == 0:
        raise InputError("the list of synaptic time constants is empty; give one for each receptor")
    constants, initial, flags = membrane(p, dt_ms)
    constants = {
        **channels.membrane_constants(p.C_m / p.g, p.C_m, dt_ms),
        **channels.channel_constants(tau_syn_ms, p.C_m / p.g, p.C_m, dt_ms),
        **constants,
    }
    constants["rise_per_pa"] = [a * b for a, b in zip(constants["rise_per_pa"], gains, strict=True)]
    initial |= {name: [np.zeros_like(p.V_m)] * len(tau_syn_ms) for name in ("psc", "rise")}
    options = flags | {"channels_per_port": len(tau_syn_ms) // n_ports}
    return Dynamics(glif_step, constants, initial, options, n_ports=n_ports, rest_mv=p.E_L)


def _derive_single(p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "tau_syn")
    return _derive(p, dt_ms, p.tau_syn, [1.0] * len(p.tau_syn), len(p.tau_syn))


def _derive_double(p: Any, dt_ms: float) -> Dynamics:
    require_same_length(p, "tau_syn_fast", "tau_syn_slow", "amp_slow")
    require_positive(p, "tau_syn_fast", "tau_syn_slow")
    n_ports = len(p.amp_slow)
    return _derive(p, dt_ms, p.tau_syn_fast + p.tau_syn_slow, [1.0] * n_ports + p.amp_slow, n_ports)


DEFAULTS: dict[str, Any] = {
    "g": 9.43,
    "C_m": 58.72,
    "E_L": -78.85,
    "V_m": -78.85,
    "V_reset": -78.85,
    "V_th": -51.68,
    "t_ref": 3.75,
    "asc_init": (0.0, 0.0),
    "asc_decay": (0.003, 0.1),
    "asc_amps": (-9.18, -198.94),
    "asc_r": (1.0, 1.0),
    "th_spike_add": 0.37,
    "th_spike_decay": 0.009,
    "voltage_reset_fraction": 0.2,
    "voltage_reset_add": 18.51,
    "th_voltage_index": 0.005,
    "th_voltage_decay": 0.09,
} | dict.fromkeys(LEVEL_FLAGS, False)

glif_psc = CellModel("glif_psc", DEFAULTS | {"tau_syn": (2.0,)}, _derive_single)
"""NEST's generalised leaky cell, levels 1 to 5, with alpha currents. A weight is the peak in pA.

Three flags pick the level, and any other combination is an error. The other parameters are those of
`iaf_psc_alpha`.

Args:
    g: The leak's conductance.
    asc_init: As in NEST, it has no effect: the after-spike currents start at 0.
    asc_decay: The rate of each after-spike current, in 1/ms.
    asc_amps: Its jump at a spike.
    asc_r: The share of it that a spike keeps.
    th_spike_add: The threshold's jump at a spike.
    th_spike_decay: The rate at which that fades, in 1/ms.
    voltage_reset_fraction: At levels 2, 4 and 5, the share of the potential above rest that a spike keeps.
    voltage_reset_add: What is added to that.
    th_voltage_index: The rate at which the potential raises the threshold, in 1/ms.
    th_voltage_decay: The rate at which that fades.
    spike_dependent_threshold: True at levels 2, 4 and 5.
    after_spike_currents: True at levels 3, 4 and 5.
    adapting_threshold: True at level 5.
    tau_syn: The time constant of each port. Ports count from 0, and NEST's `receptor_type` from 1.
"""

glif_psc_double_alpha = CellModel(
    "glif_psc_double_alpha",
    DEFAULTS | {"tau_syn_fast": (2.0,), "tau_syn_slow": (6.0,), "amp_slow": (0.3,)},
    _derive_double,
)
"""`glif_psc` with a fast and a slow alpha current at each port. The slow one gets `amp_slow` × the weight."""
