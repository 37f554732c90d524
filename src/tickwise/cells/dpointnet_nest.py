"""DPointNet's GLIF3 cell under `dynamics_mode="nest"`: NEST's order of steps, in the units of `glif3`."""

from types import SimpleNamespace
from typing import Any

from tickwise.cells import channels
from tickwise.cells.dpointnet_glif3 import derive_glif3, glif3
from tickwise.cells.model import CellModel, Dynamics, require, require_same_length
from tickwise.numerics import ops, ticks
from tickwise.numerics.dtypes import FLOAT32
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.ops import Value


def _backward_as(value: Value, stand_in: Value) -> Value:
    """Return `value`, with the gradient of `stand_in`."""
    return ops.with_slope(value, stand_in, 1.0)


def glif3_nest_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    active = s.refractory <= 0
    drive = channels.weighted_sum(ops.cast(i.current, s.v.dtype), p.asc_mean, s.asc)
    v = p.v_kept * ops.scale_gradient(s.v, p.v_gradient_kept) + p.drive_gain * drive
    synaptic = [ops.cast(value, s.v.dtype) for value in s.psc + s.rise]
    v = channels.weighted_sum(v, p.psc_effect + p.rise_effect, synaptic)
    spike = ops.where(active, ops.spike(v - 1.0), 0.0)
    fired = spike > 0

    reset = ops.stop_gradient(spike) if p.detach_reset else spike
    new_v = v - reset * (1.0 - p.v_reset)
    if p.hard_reset:
        clamped = ops.where(active & ~fired, v, p.v_reset)
        exact = clamped + reset * ops.stop_gradient(p.v_reset - v)
        new_v = _backward_as(clamped, new_v if p.soft_reset_gradient else exact)

    asc = []
    for old, kept, jump, carried in zip(s.asc, p.asc_kept, p.asc_jump, p.asc_carried, strict=True):
        before = ops.where(active, kept * old, old)
        after = jump + carried * before
        new = ops.where(fired, after, before)
        by_spike = spike * ops.stop_gradient(after - before)
        asc.append(new if p.detach_asc_reset else _backward_as(new, new + by_spike))

    bases = range(len(s.psc))
    return {
        "v": new_v,
        "refractory": ops.where(fired, p.refractory_ticks, ops.maximum(s.refractory - 1, 0)),
        "asc": asc,
        "rise": [p.psc_kept[b] * s.rise[b] + p.rise_gain[b] * i.ports[b] for b in bases],
        "psc": [p.psc_kept[b] * s.psc[b] + p.psc_gain[b] * s.rise[b] for b in bases],
    }, spike


def _derive(p: Any, dt_ms: float) -> Dynamics:
    require_same_length(p, "asc_decay", "asc_r", "asc_init")
    require(p.V_reset < p.V_th, "V_reset", p.V_reset, "be below V_th")
    shared = derive_glif3(SimpleNamespace(**vars(p), v_init=(p.V_m - p.E_L) / (p.V_th - p.E_L)), dt_ms)
    span_mv = shared.mv_per_unit
    effects = channels.channel_constants(p.tau_basis, p.C_m / p.g, p.C_m, dt_ms)
    added = {
        "v_reset": (p.V_reset - p.E_L) / span_mv,
        "asc_mean": [-expm1(-dt_ms * rate) / (dt_ms * rate) for rate in p.asc_decay],
        "asc_carried": [share * exp(-k * p.t_ref) for share, k in zip(p.asc_r, p.asc_decay, strict=True)],
        "psc_effect": effects["current_effect"],
        "rise_effect": [effect * dt_ms for effect in effects["rise_effect"]],
    }
    initial = {name: value for name, value in shared.initial.items() if name != "spiked"}
    flags = ("hard_reset", "soft_reset_gradient", "detach_reset", "detach_asc_reset")
    return Dynamics(
        glif3_nest_step,
        {**shared.constants, **added, "refractory_ticks": ticks.refractory_ticks(p.t_ref, dt_ms)},
        initial | {"asc": [current / span_mv for current in p.asc_init]},
        {name: getattr(p, name) for name in flags},
        port_width=shared.port_width,
        rest_mv=p.E_L,
        mv_per_unit=span_mv,
        min_dtypes={**shared.min_dtypes, **dict.fromkeys(added if p.float32_voltage else (), FLOAT32)},
        stall_share=shared.stall_share,
    )


glif3_nest = CellModel(
    "glif3_nest",
    {
        **{name: value for name, value in glif3.defaults.items() if name != "v_init"},
        "V_m": -78.85,
        "V_reset": -78.85,
        "asc_init": (0.0, 0.0),
        "asc_r": (1.0, 1.0),
        "hard_reset": True,
        "soft_reset_gradient": True,
        "detach_asc_reset": False,
    },
    _derive,
)
"""DPointNet's cell under `dynamics_mode="nest"`: `glif_psc` at level 3, in the units of `glif3`.

Args:
    hard_reset: Whether the potential is held at `V_reset` while refractory. Otherwise a spike subtracts
        `V_th − V_reset`.
    asc_init: The after-spike currents at the start, in pA.
    soft_reset_gradient: Whether gradients pass through a hard reset as if it subtracted.
"""
