"""NEST's two models of short-term depression and facilitation. Neither changes the weight.

`tsodyks_synapse` is that of Tsodyks et al. 2000, J Neurosci 20:RC50, with recovered (`x`), active (`y`) and
inactive resources. `tsodyks2_synapse` has only `x`. In both, a spike uses the share `u` of `x`.
"""

import math
from typing import Any

from tickwise.cells.model import require, require_positive
from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import exp, where

_PARAMETERS = {"U": 0.5, "tau_rec": 800.0, "tau_fac": 0.0}


def _check_two_pools(p: Any) -> None:
    require_positive(p, "tau_rec")
    require_between(p, 0.0, math.inf, "tau_fac")
    require_between(p, 0.0, 1.0, "U", "u", "x")


def _check_three_pools(p: Any) -> None:
    _check_two_pools(p)
    require_positive(p, "tau_psc")
    require(p.tau_psc != p.tau_rec, "tau_psc", p.tau_psc + 0 * p.tau_rec, "differ from tau_rec")
    require_between(p, 0.0, 1.0, "y")
    require(p.x + p.y <= 1.0, "x + y", p.x + p.y, "be at most 1")


def recovery(p: Any, elapsed_ms: Value) -> tuple[Value, Value, Value]:
    """Return the shares of the active resources that stay so, and of the inactive and active that recover."""
    still_active = exp(-elapsed_ms / p.tau_psc)
    recovered = 1.0 - exp(-elapsed_ms / p.tau_rec)
    through_both = (p.tau_psc * (1.0 - still_active) - p.tau_rec * recovered) / (p.tau_psc - p.tau_rec)
    return still_active, recovered, through_both


def facilitation_left(p: Any, elapsed_ms: Value) -> Value:
    facilitates = p.tau_fac > 0.0
    return where(facilitates, exp(-elapsed_ms / where(facilitates, p.tau_fac, 1.0)), 0.0)


@synapse_model(
    parameters=_PARAMETERS | {"tau_psc": 3.0}, state={"x": 1.0, "y": 0.0, "u": 0.0}, check=_check_three_pools
)
def tsodyks_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """Short-term depression and facilitation. A spike sends `w u x`, and the weight stays as it is.

    Gradients pass through it, but its parameters cannot be trained.

    Args:
        U: Each spike raises `u` by `U (1 − u)`.
        tau_rec: The time in which resources recover, in ms.
        tau_fac: The time in which facilitation fades. With 0 there is none.
        tau_psc: The time for which resources stay active. It must differ from `tau_rec`.
        x: The recovered resources at the start.
        y: The active ones.
        u: The share of `x` that a spike uses, at the start.
    """
    if event.post:
        return {}
    still_active, recovered, through_both = recovery(p, event.elapsed_ms)
    x = s.x + (1.0 - s.x - s.y) * recovered + s.y * through_both
    u = s.u * facilitation_left(p, event.elapsed_ms)
    u = u + p.U * (1.0 - u)
    return {"x": x - u * x, "y": s.y * still_active + u * x, "u": u, "efficacy": u * x}


@synapse_model(parameters=_PARAMETERS, state={"x": 1.0, "u": 0.5}, check=_check_two_pools)
def tsodyks2_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """`tsodyks_synapse` without the active state. As in NEST, the first spike uses `u`, whatever `U` is."""
    if event.post:
        return {}
    x = 1.0 - (1.0 - s.x * (1.0 - s.u)) * exp(-event.elapsed_ms / p.tau_rec)
    u = p.U + s.u * (1.0 - p.U) * facilitation_left(p, event.elapsed_ms)
    x, u = where(event.first, s.x, x), where(event.first, s.u, u)
    return {"x": x, "u": u, "efficacy": u * x}
