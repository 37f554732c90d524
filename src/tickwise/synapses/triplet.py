"""NEST's `stdp_triplet_synapse`: the rule of Pfister and Gerstner 2006, J Neurosci 26:9673."""

import math
from typing import Any

from tickwise.cells.model import require
from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import maximum, minimum, where


def _check(p: Any) -> None:
    require(p.Wmax != 0, "Wmax", p.Wmax, "not be zero")
    require_between(p, 0.0, math.inf, "Kplus", "Kplus_triplet")


@synapse_model(
    parameters={
        "tau_plus": 16.8,
        "tau_plus_triplet": 101.0,
        "tau_minus": 20.0,
        "tau_minus_triplet": 110.0,
        "Aplus": 5e-10,
        "Aplus_triplet": 6.2e-3,
        "Aminus": 7e-3,
        "Aminus_triplet": 2.3e-4,
        "Wmax": 100.0,
    },
    pre_traces={"Kplus": "tau_plus", "Kplus_triplet": "tau_plus_triplet"},
    post_traces={"Kminus": "tau_minus", "Kminus_triplet": "tau_minus_triplet"},
    weight_sign="Wmax",
    check=_check,
)
def stdp_triplet_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """The triplet rule of Pfister and Gerstner 2006: `stdp_synapse`'s traces, and a slower one at each end.

    Args:
        Aplus: The potentiation by a pair.
        Aplus_triplet: What the target's slow trace adds to that.
        Aminus: The depression by a pair.
        Aminus_triplet: What the source's slow trace adds to that.
    """
    if event.post:
        size = minimum(abs(s.w) + s.Kplus * (p.Aplus + p.Aplus_triplet * s.Kminus_triplet), abs(p.Wmax))
    else:
        size = maximum(abs(s.w) - s.Kminus * (p.Aminus + p.Aminus_triplet * s.Kplus_triplet), 0.0)
    return {"w": where(p.Wmax < 0.0, -size, size)}
