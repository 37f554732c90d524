"""NEST's `stdp_pl_synapse_hom`: the power law of Morrison et al. 2007, Neural Comput 19:1437."""

import math
from typing import Any

from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import maximum, power


def _check(p: Any) -> None:
    require_between(p, 0.0, math.inf, "mu", "Kplus")


@synapse_model(
    parameters={"tau_plus": 20.0, "tau_minus": 20.0, "lambda_": 0.1, "alpha": 1.0, "mu": 0.4},
    pre_traces={"Kplus": "tau_plus"},
    post_traces={"Kminus": "tau_minus"},
    weight_sign=1,
    check=_check,
)
def stdp_pl_synapse_hom(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """The rule of Morrison et al. 2007, whose potentiation grows as the weight to the power `mu`.

    The other parameters are those of `stdp_synapse`.
    """
    if event.post:
        return {"w": s.w + p.lambda_ * power(s.w, p.mu) * s.Kplus}
    return {"w": maximum(s.w - p.lambda_ * p.alpha * s.w * s.Kminus, 0.0)}
