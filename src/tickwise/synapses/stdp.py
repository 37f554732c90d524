"""NEST's `stdp_synapse`: the pair rule of Gütig et al. 2003, J Neurosci 23:3697."""

import math
from typing import Any

from tickwise.cells.model import require
from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import power, where


def _check(p: Any) -> None:
    require(p.Wmax != 0, "Wmax", p.Wmax, "not be zero")
    require_between(p, 0.0, math.inf, "mu_plus", "mu_minus", "Kplus")


@synapse_model(
    parameters={
        "tau_plus": 20.0,
        "tau_minus": 20.0,
        "lambda_": 0.01,
        "alpha": 1.0,
        "mu_plus": 1.0,
        "mu_minus": 1.0,
        "Wmax": 100.0,
    },
    pre_traces={"Kplus": "tau_plus"},
    post_traces={"Kminus": "tau_minus"},
    weight_sign="Wmax",
    check=_check,
)
def stdp_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """The pair rule of Gütig et al. 2003, with weights between 0 and `Wmax`.

    Args:
        tau_plus: The time constant of the source's trace, `Kplus`, in ms.
        tau_minus: That of the target's trace. NEST gives it to the cell.
        lambda_: The learning rate.
        alpha: Depression's rate, as a multiple of that.
        mu_plus: The exponent by which potentiation depends on the weight: 0 is additive, 1 multiplicative.
        mu_minus: The same for depression.
        Wmax: The bound. Negative weights need a negative one.
    """
    share = s.w / p.Wmax
    if event.post:
        share = share + p.lambda_ * power(1.0 - share, p.mu_plus) * s.Kplus
        # A weight that started beyond Wmax has no fractional power, and comes back to Wmax too.
        return {"w": where(share < 1.0, share * p.Wmax, p.Wmax)}
    share = share - p.alpha * p.lambda_ * power(share, p.mu_minus) * s.Kminus
    return {"w": where(share > 0.0, share * p.Wmax, 0.0)}
