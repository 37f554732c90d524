"""The neurons of the Neuromorphic Intermediate Representation under forward Euler, as one cell.

With `alpha` 0 it has no synapse, with `beta` 1 no leak, and with an infinite `threshold` no spikes. As in
snnTorch's cells, `v` is the membrane before reset.
"""

import math
from typing import Any

import numpy as np

from tickwise.cells.model import PER_TICK_STALL_SHARE, CellModel, Dynamics
from tickwise.cells.surrogates import arctangent
from tickwise.numerics import ops
from tickwise.numerics.ops import Value


def step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    syn = p.alpha * s.syn + (i.ports[0] + (i.current + p.bias))
    v = p.beta * ops.where(s.v > p.threshold, p.v_reset, s.v) + (syn + p.leak_drive)
    return {"v": v, "syn": syn}, ops.spike(v - p.threshold)


def _derive(p: Any, dt_ms: float) -> Dynamics:
    constants = {name: getattr(p, name) for name in ("alpha", "beta", "bias", "threshold", "v_reset")}
    constants["leak_drive"] = (1.0 - p.beta) * p.v_leak
    initial = dict.fromkeys(("v", "syn"), np.zeros_like(p.beta))
    return Dynamics(step, constants, initial, stall_share=PER_TICK_STALL_SHARE)


nir_neuron = CellModel(
    "nir_neuron",
    {"alpha": 0.0, "beta": 0.9, "bias": 0.0, "threshold": math.inf, "v_reset": 0.0, "v_leak": 0.0},
    _derive,
    arctangent(),
    {"alpha": (0.0, 1.0), "beta": (0.0, 1.0)},
)
"""The cell into which `read_nir` turns nodes that reset to `v_reset`, or do not spike.

It is `synaptic` with a reset to `v_reset` and a leak toward `v_leak`. By default it never fires.
"""
