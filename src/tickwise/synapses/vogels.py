"""NEST's `vogels_sprekeler_synapse`: the inhibitory rule of Vogels et al. 2011, Science 334:1569."""

import math
from typing import Any

from tickwise.cells.model import require
from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import maximum, minimum, where


def _check(p: Any) -> None:
    require(p.Wmax != 0, "Wmax", p.Wmax, "not be zero")
    require_between(p, 0.0, math.inf, "Kplus")


@synapse_model(
    parameters={"tau": 20.0, "tau_minus": 20.0, "eta": 0.001, "alpha": 0.12, "Wmax": 1.0},
    pre_traces={"Kplus": "tau"},
    post_traces={"Kminus": "tau_minus"},
    weight_sign="Wmax",
    check=_check,
)
def vogels_sprekeler_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """The symmetric rule of Vogels et al. 2011, for inhibitory edges. They need a negative `Wmax`.

    Args:
        tau: The time constant of the source's trace, in ms.
        tau_minus: That of the target's trace.
        eta: The learning rate.
        alpha: Each presynaptic spike takes `alpha × eta` from the weight's magnitude.
    """
    size = minimum(abs(s.w) + p.eta * (s.Kplus if event.post else s.Kminus), abs(p.Wmax))
    if event.pre:
        size = maximum(size - p.alpha * p.eta, 0.0)
    return {"w": where(p.Wmax < 0.0, -size, size)}
