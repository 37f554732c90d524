"""Leaky cells that adapt, as machine learning has them: without units, and with decays per tick.

`alif` is that of Bellec and others 2020, Nat Commun 11:3625, whose threshold rises with each spike. `adlif`
is that of Bittar and Garner 2022, Front Neurosci 16:865897, with a current that follows voltage and spikes.
In both, `v` is the membrane before reset, and gradients pass through the reset.
"""

from typing import Any

import numpy as np

from tickwise.cells.model import PER_TICK_STALL_SHARE, CellModel, Dynamics, Step
from tickwise.cells.surrogates import arctangent
from tickwise.numerics import ops
from tickwise.numerics.ops import Value


def alif_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    adaptation = p.rho * s.adaptation + s.spiked
    v = p.beta * s.v + (i.ports[0] + (i.current + p.bias)) - p.threshold * s.spiked
    spike = ops.spike(v - (p.threshold + p.b * adaptation))
    return {"v": v, "adaptation": adaptation, "spiked": spike}, spike


def adlif_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    adaptation = p.rho * s.adaptation + p.a * s.v + p.b * s.spiked
    drive = i.ports[0] + (i.current + p.bias)
    v = p.beta * (s.v - p.threshold * s.spiked) + (1.0 - p.beta) * (drive - adaptation)
    spike = ops.spike(v - p.threshold)
    return {"v": v, "adaptation": adaptation, "spiked": spike}, spike


def _derive_alif(p: Any, dt_ms: float) -> Dynamics:
    return _dynamics(alif_step, p)


def _derive_adlif(p: Any, dt_ms: float) -> Dynamics:
    return _dynamics(adlif_step, p)


def _dynamics(step: Step, p: Any) -> Dynamics:
    constants = {name: values for name, values in vars(p).items() if name != "n_cells"}
    initial = dict.fromkeys(("v", "adaptation", "spiked"), np.zeros_like(p.beta))
    return Dynamics(step, constants, initial, stall_share=PER_TICK_STALL_SHARE)


_DEFAULTS = {"beta": 0.9, "rho": 0.95, "threshold": 1.0, "bias": 0.0}
_BOUNDS = {"beta": (0.0, 1.0), "rho": (0.0, 1.0)}

alif = CellModel("alif", _DEFAULTS | {"b": 0.2}, _derive_alif, arctangent(), _BOUNDS)
"""`leaky` with a threshold that each spike raises by `b`. A tick keeps the share `rho` of the rise."""

adlif = CellModel(
    "adlif", _DEFAULTS | {"a": 0.0, "b": 1.0}, _derive_adlif, arctangent(), _BOUNDS | {"a": (-1.0, 1.0)}
)
"""A leaky cell with an adaptation current, without units. `beta`, `threshold` and `bias` are `leaky`'s.

Args:
    rho: The share of the adaptation that a tick keeps.
    a: Its coupling to `v`, from -1 to 1. The cell grows without bound once `-a` exceeds `1 - rho`.
    b: Its jump at a spike.
"""
