"""snnTorch's `Leaky` and `Synaptic` cells, which have no units and do not depend on dt.

The state `v` is the membrane before reset: a cell above threshold is reset in the next tick, and no gradient
passes through that decision. With `reset_delay=False`, `v` is the membrane after a reset in the spike's own
tick, which does pass a gradient. `RLeaky` and `RSynaptic` are these cells with a projection onto themselves.
"""

from typing import Any

import numpy as np

from tickwise.cells.model import PER_TICK_STALL_SHARE, CellModel, Dynamics
from tickwise.cells.surrogates import arctangent
from tickwise.numerics import ops
from tickwise.numerics.ops import Value


def leaky_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    drive, fired = i.ports[0] + (i.current + p.bias), s.v > p.threshold
    if p.reset_to_zero:
        v = p.beta * ops.where(fired, 0.0, s.v) + drive
    else:
        v = p.beta * s.v + drive - ops.where(fired, p.threshold, 0.0)
    return {"v": v}, ops.spike(v - p.threshold)


def synaptic_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    syn, fired = p.alpha * s.syn + (i.ports[0] + (i.current + p.bias)), s.v > p.threshold
    v = p.beta * s.v + syn
    # Unlike the leaky cell's, this reset to zero also drops the tick's input.
    v = ops.where(fired, 0.0, v) if p.reset_to_zero else v - ops.where(fired, p.threshold, 0.0)
    return {"v": v, "syn": syn}, ops.spike(v - p.threshold)


def leaky_step_without_delay(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    return _reset_at_once(p, s, *leaky_step(p, s, i))


def synaptic_step_without_delay(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    return _reset_at_once(p, s, *synaptic_step(p, s, i))


def _reset_at_once(p: Any, s: Any, new: dict[str, Any], spike: Value) -> tuple[dict[str, Any], Value]:
    # A cell that was still above threshold has had its reset in this tick already.
    due = ops.where(s.v > p.threshold, spike - 1.0, spike)
    return new | {"v": new["v"] - due * (new["v"] if p.reset_to_zero else p.threshold)}, spike


def _derive_leaky(p: Any, dt_ms: float) -> Dynamics:
    constants = {"beta": p.beta, "threshold": p.threshold, "bias": p.bias}
    initial, options = {"v": np.zeros_like(p.beta)}, {"reset_to_zero": p.reset_to_zero}
    step = leaky_step if p.reset_delay else leaky_step_without_delay
    return Dynamics(step, constants, initial, options, stall_share=PER_TICK_STALL_SHARE)


def _derive_synaptic(p: Any, dt_ms: float) -> Dynamics:
    constants = {"alpha": p.alpha, "beta": p.beta, "threshold": p.threshold, "bias": p.bias}
    initial = dict.fromkeys(("v", "syn"), np.zeros_like(p.beta))
    options = {"reset_to_zero": p.reset_to_zero}
    step = synaptic_step if p.reset_delay else synaptic_step_without_delay
    return Dynamics(step, constants, initial, options, stall_share=PER_TICK_STALL_SHARE)


_DEFAULTS = {"beta": 0.9, "threshold": 1.0, "bias": 0.0, "reset_to_zero": False, "reset_delay": True}
_SHARE = (0.0, 1.0)

leaky = CellModel("leaky", _DEFAULTS, _derive_leaky, arctangent(), {"beta": _SHARE})
"""snnTorch's `Leaky`. It has one port and no units, and ignores `dt_ms`.

Args:
    beta: The share of the membrane `v` that a tick keeps, from 0 to 1.
    threshold: It fires where `v` is above this.
    bias: Added to the input in every tick.
    reset_to_zero: Whether a spike clears `v`, or subtracts the threshold.
    reset_delay: Whether the reset waits for the next tick.
"""

synaptic = CellModel(
    "synaptic", {"alpha": 0.8} | _DEFAULTS, _derive_synaptic, arctangent(), {"alpha": _SHARE, "beta": _SHARE}
)
"""snnTorch's `Synaptic`: `leaky` behind a current of which a tick keeps the share `alpha`."""
