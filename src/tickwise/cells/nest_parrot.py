"""NEST's `parrot_neuron`, which repeats each spike that reaches port 0, and ignores port 1."""

from typing import Any

from tickwise.cells.model import CellModel, Dynamics
from tickwise.cells.spike_counts import counted, with_spike_counts
from tickwise.numerics.exact import MAX_COUNT
from tickwise.numerics.ops import Value


def parrot_step(p: Any, s: Any, i: Any) -> tuple[dict[str, Any], Value]:
    return counted(i.ports[0], MAX_COUNT)


def _derive(p: Any, dt_ms: float) -> Dynamics:
    ports = {"repeated": 0, "ignored": 1}
    dynamics = Dynamics(parrot_step, {}, {}, n_ports=2, port_names=ports, counts_arrivals=True)
    return with_spike_counts(dynamics, p.n_cells, MAX_COUNT)


parrot_neuron = CellModel("parrot_neuron", {}, _derive)
"""Fires as often in a tick as spikes reach its port `"repeated"`, up to 255, whatever their weights.

Its second port, `"ignored"`, does nothing. It has no gradient.
"""
