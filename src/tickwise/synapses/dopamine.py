"""NEST's `stdp_dopamine_synapse`: Izhikevich 2007, Cereb Cortex 17:2443, as Potjans et al. 2010 integrate it.

Pairs of spikes move the eligibility `c`. The weight follows dw/dt = c (n - b), where `n` is the dopamine.
"""

import math
from typing import Any

from tickwise.cells.model import require, require_positive
from tickwise.numerics.ops import Value
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.model import require_between
from tickwise.synapses.ops import exp, expm1, maximum, minimum


def _check(p: Any) -> None:
    require_positive(p, "tau_c", "tau_n")
    require_between(p, 0.0, math.inf, "Kplus")
    require(p.Wmin <= p.Wmax, "Wmin", p.Wmin + 0 * p.Wmax, "not be above Wmax")


@synapse_model(
    parameters={
        "A_plus": 1.0,
        "A_minus": 1.5,
        "tau_plus": 20.0,
        "tau_minus": 20.0,
        "tau_c": 1000.0,
        "tau_n": 200.0,
        "b": 0.0,
        "Wmin": 0.0,
        "Wmax": 200.0,
    },
    state={"c": 0.0, "n": 0.0},
    pre_traces={"Kplus": "tau_plus"},
    post_traces={"Kminus": "tau_minus"},
    every_tick=True,
    check=_check,
)
def stdp_dopamine_synapse(p: Any, s: Any, event: Any) -> dict[str, Value]:
    """Pairs of spikes move an eligibility `c`, and the weight follows dw/dt = c (n − b).

    It touches every edge in every tick, where the other models do so only at spikes.

    Args:
        A_plus: What a postsynaptic spike adds to `c`, times the source's trace.
        A_minus: What a presynaptic spike takes from it, times the target's trace.
        tau_c: The time constant of `c`, in ms.
        tau_n: That of the dopamine `n`.
        b: The dopamine's baseline.
        volume_transmitter: A `VolumeTransmitter`. Each of its spikes adds `1 / tau_n` to `n`.
    """
    if event.post:
        return {"c": s.c + p.A_plus * s.Kplus}
    if event.pre:
        return {"c": s.c - p.A_minus * s.Kminus}
    rate = 1.0 / p.tau_c + 1.0 / p.tau_n
    change = s.c * (p.b * p.tau_c * expm1(-p.dt_ms / p.tau_c) - s.n * (expm1(-p.dt_ms * rate) / rate))
    return {
        "w": minimum(maximum(s.w + change, p.Wmin), p.Wmax),
        "c": s.c * exp(-p.dt_ms / p.tau_c),
        "n": s.n * exp(-p.dt_ms / p.tau_n) + event.released / p.tau_n,
    }
