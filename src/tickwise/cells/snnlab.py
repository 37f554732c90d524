"""LIF, adaptive-threshold LIF and AdEx cells, current- or conductance-based, with snnlab's dynamics.

Units are ms, mV, nF, µS and nA. Each entry of `tau_syn_ms` is a port with an exponential synapse. The
membrane takes an exponential Euler step. AdEx is from Brette and Gerstner 2005, J Neurophysiol 94:3637.
"""

from functools import partial
from typing import Any

import numpy as np

from tickwise.cells.channels import weighted_sum
from tickwise.cells.model import CellModel, Dynamics, require, require_positive, require_same_length
from tickwise.cells.surrogates import fast_sigmoid
from tickwise.errors import InputError
from tickwise.numerics import ops, ticks
from tickwise.numerics.functions import exp, expm1, log
from tickwise.numerics.ops import Value

# Half the logarithm of the dtype's largest number, which keeps AdEx's upswing and its gradient finite.
_UPSWING_LOG_CAP = {"float64": 354.891356446692, "float16": 5.5449}
_UPSWING_LOG_CAP_8_BIT_EXPONENT = 44.361419526034176


def step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    syn = [old * kept + new for old, kept, new in zip(s.syn, p.syn_kept, i.ports, strict=True)]
    # The membrane relaxes toward drive / conductance, and covers the share `moved` of the way in a tick.
    drive = weighted_sum(p.resting_drive_na + i.current, p.syn_drive, syn)
    if p.kind == "adex":
        drive = drive - s.adaptation
    if p.conductance_based:
        conductance = sum(syn, p.leak_us)
        moved, resistance = -expm1(conductance * p.exponent_per_us), 1.0 / conductance
    else:
        moved, resistance = p.moved, p.resistance
    change = (drive * resistance - s.v) * moved
    if p.kind == "adex":
        cap = _UPSWING_LOG_CAP.get(s.v.dtype.name, _UPSWING_LOG_CAP_8_BIT_EXPONENT)
        upswing = exp(ops.minimum((s.v - p.onset_mv) / p.delta_t_mv + p.log_upswing_mv, cap))
        change = change + (
            moved * resistance * p.resting_na_per_mv * upswing if p.conductance_based else upswing
        )
    v = s.v + ops.scale_gradient(change, p.gradient_share)

    threshold = p.threshold_mv + s.adaptation if p.kind == "alif" else p.threshold_mv
    active = s.refractory == 0
    spike = ops.where(active, ops.spike(v - threshold, inclusive=True), 0.0)
    state = {
        "v": ops.where(active & (spike == 0), v, p.reset_mv),
        "refractory": ops.where(spike > 0, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
        "syn": syn,
    }
    if p.kind != "lif":
        kept = p.adaptation_kept * s.adaptation
        if p.kind == "adex":
            kept = kept + p.adaptation_per_mv * (s.v - p.resting_mv)
        state["adaptation"] = kept + p.adaptation_per_spike * spike
    return state, spike


def _derive(kind: str, conductance_based: bool, p: Any, dt_ms: float) -> Dynamics:
    require_positive(p, "tau_mem_ms", "capacitance_nf", "tau_syn_ms", "voltage_grad_dampen")
    require_same_length(p, "tau_syn_ms", "reversal_mv" if conductance_based else "port_signs")
    if not p.tau_syn_ms:
        raise InputError("tau_syn_ms is empty; give one time constant for each port")
    refractory_ticks = ticks.whole_ticks(p.refractory_ms, dt_ms, "refractory_ms")
    fits = (refractory_ticks >= 0) & (refractory_ticks < 2**30)
    require(fits, "refractory_ms", p.refractory_ms, "be from 0 to 2^30 ticks")
    leak_us = p.capacitance_nf / p.tau_mem_ms
    constants = {
        "syn_kept": [exp(-dt_ms / tau) for tau in p.tau_syn_ms],
        "resting_drive_na": leak_us * p.resting_mv + p.bias_na,
        "gradient_share": 1.0 / p.voltage_grad_dampen,
        "threshold_mv": p.threshold_mv,
        "reset_mv": p.reset_mv,
        "refractory_ticks": refractory_ticks,
    }
    if conductance_based:
        constants |= {
            "syn_drive": p.reversal_mv,
            "leak_us": leak_us,
            "exponent_per_us": -dt_ms / p.capacitance_nf,
        }
        excites = [bool((reversal > p.threshold_mv).all()) for reversal in p.reversal_mv]
    else:
        require(np.abs(p.port_signs) == 1, "port_signs", p.port_signs, "be 1 or -1")
        constants |= {
            "syn_drive": p.port_signs,
            "moved": -expm1(-dt_ms / p.tau_mem_ms),
            "resistance": 1.0 / leak_us,
        }
        excites = [bool((sign > 0).all()) for sign in p.port_signs]
    zero = np.zeros_like(leak_us)
    initial = {"v": p.initial_voltage_mv, "refractory": zero.astype(int), "syn": [zero] * len(excites)}
    if kind != "lif":
        constants |= _adaptation_constants(kind, p, leak_us, dt_ms)
        initial["adaptation"] = p.initial_adaptation_mv if kind == "alif" else p.initial_adaptation_na
    firing = "spike_mv" if kind == "adex" else "threshold_mv"
    require(p.reset_mv < constants["threshold_mv"], "reset_mv", p.reset_mv, f"be below {firing}")
    names = {"excitatory": True, "inhibitory": False}
    return Dynamics(
        step,
        constants,
        initial,
        {"kind": kind, "conductance_based": conductance_based},
        n_ports=len(excites),
        port_names={
            name: excites.index(is_exciting) for name, is_exciting in names.items() if is_exciting in excites
        },
        pa_per_unit=1000.0,
        # The voltage counts from 0 mV, and so is about four times the way from rest to threshold.
        stall_share=Dynamics.stall_share / 4,
    )


def _adaptation_constants(kind: str, p: Any, leak_us: np.ndarray, dt_ms: float) -> dict[str, np.ndarray]:
    require_positive(p, "tau_adaptation_ms")
    kept = {"adaptation_kept": exp(-dt_ms / p.tau_adaptation_ms)}
    if kind == "alif":
        return kept | {"adaptation_per_spike": p.adaptation_increment_mv}
    require_positive(p, "delta_t_mv")
    moved = -expm1(-dt_ms / p.tau_mem_ms)
    return kept | {
        "adaptation_per_spike": p.b_na,
        "adaptation_per_mv": -expm1(-dt_ms / p.tau_adaptation_ms) * p.a_us,
        "resting_mv": p.resting_mv,
        "onset_mv": p.threshold_mv,
        "threshold_mv": p.spike_mv,
        "delta_t_mv": p.delta_t_mv,
        # The upswing of one tick at its onset, and the current that moves a resting cell by 1 mV in a tick.
        "log_upswing_mv": log(moved * p.delta_t_mv),
        "resting_na_per_mv": leak_us / moved,
    }


_MEMBRANE = {
    "tau_mem_ms": 20.0,
    "capacitance_nf": 1.0,
    "resting_mv": -65.0,
    "reset_mv": -65.0,
    "threshold_mv": -50.0,
    "initial_voltage_mv": -65.0,
    "refractory_ms": 0.0,
    "bias_na": 0.0,
    "voltage_grad_dampen": 1.0,
}
_CURRENTS = {"tau_syn_ms": (5.0, 5.0), "port_signs": (1.0, -1.0)}
_CONDUCTANCES = {"tau_syn_ms": (2.0, 9.0), "reversal_mv": (0.0, -80.0)}
_ADAPTATION = {
    "lif": {},
    "alif": {"tau_adaptation_ms": 200.0, "adaptation_increment_mv": 1.0, "initial_adaptation_mv": 0.0},
    "adex": {
        "tau_adaptation_ms": 200.0,
        "delta_t_mv": 2.0,
        "spike_mv": -30.0,
        "a_us": 0.002,
        "b_na": 0.05,
        "initial_adaptation_na": 0.0,
    },
}


def _model(name: str, **own_defaults: float) -> CellModel:
    conductance_based, kind = name.startswith("coba"), name.partition("_")[2]
    synapses = _CONDUCTANCES if conductance_based else _CURRENTS
    return CellModel(
        name,
        {**_MEMBRANE, **synapses, **_ADAPTATION[kind], **own_defaults},
        partial(_derive, kind, conductance_based),
        fast_sigmoid(),
        follows={"initial_voltage_mv": "resting_mv"},
    )


cuba_lif = _model("cuba_lif")
"""snnlab's leaky cell with exponential currents. Weights, and a current from PyTorch, are in nA.

Args:
    initial_voltage_mv: Unless it is given, it is `resting_mv`.
    refractory_ms: A multiple of `dt_ms`.
    voltage_grad_dampen: It divides the gradient of a tick's change in voltage, and changes no simulation.
    tau_syn_ms: The time constant of each port. The first port that excites is also named `"excitatory"`, and
        the first that does not `"inhibitory"`.
    port_signs: Whether each port adds its current or subtracts it.
"""

cuba_alif = _model("cuba_alif")
"""`cuba_lif` with a threshold that rises by `adaptation_increment_mv` at each spike, and falls back."""

cuba_adex = _model("cuba_adex")
"""`cuba_lif` with an exponential term and an adaptation current.

Args:
    threshold_mv: Where the exponential sets in.
    delta_t_mv: Its slope factor.
    spike_mv: The potential at which the cell fires.
    a_us: The adaptation's coupling to the potential.
    b_na: Its jump at a spike.
"""

coba_lif = _model("coba_lif", refractory_ms=3.0, voltage_grad_dampen=80.0)
"""`cuba_lif` with conductances. Weights are in µS, and each port has its `reversal_mv`."""

coba_alif = _model("coba_alif")
"""`cuba_alif` with the conductances of `coba_lif`."""

coba_adex = _model("coba_adex")
"""`cuba_adex` with the conductances of `coba_lif`."""
