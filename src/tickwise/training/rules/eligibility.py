"""Rules that multiply an edge's eligibility trace by a learning signal of its target, after e-prop.

Bellec et al. 2020, Nat Commun 11:3625. The traces are those of DPointNet's development line, for GLIF3 cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.population import Population
from tickwise.numerics import ops
from tickwise.numerics.ops import Value
from tickwise.runtime.loops import loop
from tickwise.training.rules.base import LearningRule
from tickwise.training.rules.edge import RuleEdge


@dataclass(eq=False, kw_only=True)
class EProp(LearningRule):
    """e-prop, for `glif3` and `glif3_nest`: an edge's eligibility trace times its target's learning signal.

    The signal is the loss's direct derivative by the target's voltage, through its spike too.

    Args:
        surrogate_dampening: The height of the spike's triangular slope, by default that of the surrogate.
        learning_signal_clip: Limits the signal's magnitude.
    """

    surrogate_dampening: float | None = None
    learning_signal_clip: float | None = None

    def term(self, edge: RuleEdge) -> Value:
        return self.clipped(self.learning_signal(edge, self.slope(edge))) * self.eligibility(edge)

    def learning_signal(self, edge: RuleEdge, slope: Value) -> Value:
        return slope * edge.loss_by("spikes") + edge.loss_by("v")

    def eligibility(self, edge: RuleEdge) -> Value:
        """Return the voltage's derivative by the weight, without the reset and the after-spike currents."""
        p, currents = edge.constants, []
        for count, kept, rise_gain, gain in zip(edge.bases, p.psc_kept, p.rise_gain, p.psc_gain, strict=True):
            rise = edge.decayed(rise_gain * count, kept)
            currents.append(edge.decayed(gain * edge.previous(rise), kept))
        return edge.decayed(p.drive_gain * edge.previous(sum(currents)), p.v_gradient_kept * p.v_kept)

    def slope(self, edge: RuleEdge) -> Value:
        """It is 0 in the ticks that the legacy dynamics would count as refractory, whichever the cell has."""
        if not hasattr(edge.constants, "v_gradient_kept"):
            raise InputError("its traces are those of glif3 and glif3_nest; use those cells, or another rule")
        gain = self.surrogate_dampening
        gain = np.asarray(edge.surrogate(np.zeros(1))).item() if gain is None else gain
        spiked = edge.previous(edge.spike, "spiked" if hasattr(edge.state, "spiked") else 0.0)
        refractory = edge.recur(
            lambda old: ops.maximum(old + edge.constants.refractory_ticks * spiked - 1.0, 0.0), "refractory"
        )
        return ops.where(refractory > 0.0, 0.0, gain * ops.maximum(1.0 - abs(edge.state.v - 1.0), 0.0))

    def clipped(self, signal: Value) -> Value:
        limit = self.learning_signal_clip
        return signal if limit is None else ops.minimum(ops.maximum(signal, -limit), limit)

    def check(self) -> None:
        super().check()
        self._require_positive("learning_signal_clip")
        self._require((self.surrogate_dampening or 0) >= 0, "surrogate_dampening", "0 or more")


@dataclass(eq=False, kw_only=True)
class ThreeFactor(EProp):
    """`EProp` with a factor on each part of its signal.

    Args:
        signal: `"spike"` or `"voltage"` keeps that part alone.
    """

    signal: Literal["combined", "spike", "voltage"] = "combined"
    spike_signal_scale: float = 1.0
    voltage_signal_scale: float = 1.0

    def learning_signal(self, edge: RuleEdge, slope: Value) -> Value:
        by_spike = self.spike_signal_scale * slope * edge.loss_by("spikes")
        by_voltage = self.voltage_signal_scale * edge.loss_by("v")
        return {"combined": by_spike + by_voltage, "spike": by_spike, "voltage": by_voltage}[self.signal]


@dataclass(eq=False, kw_only=True)
class ModulatedEligibility(ThreeFactor):
    """`ThreeFactor` in which each cell gets the mean signal of its channel.

    Args:
        n_channels: A cell's channel is its row modulo this.
        cell_types: By population, a type for each row. The rank of the type, by first appearance, then stands
            for the row.
    """

    n_channels: int = 1
    cell_types: Mapping[str, ArrayLike] | None = None

    def learning_signal(self, edge: RuleEdge, slope: Value) -> Value:
        rank = np.arange(edge.population.size)
        if self.cell_types is not None:
            rank = type_ranks(self.cell_types, edge.population)
        channel = rank % min(self.n_channels, len(rank))
        return edge.across_cells(
            super().learning_signal(edge, slope),
            lambda signal: (sums_by_group(signal, channel) / np.bincount(channel)).take(channel, axis=1),
        )

    def check(self) -> None:
        super().check()
        self._require_positive("n_channels")


def type_ranks(cell_types: Mapping[str, ArrayLike], population: Population) -> np.ndarray:
    """Number each cell's type by its first appearance."""
    types = np.asarray(cell_types.get(population.name, ()) if isinstance(cell_types, Mapping) else ())
    if types.shape != (population.size,):
        raise InputError(f"cell_types must map {population.name!r} to a type for each of its cells")
    _, first, place = np.unique(types, return_index=True, return_inverse=True)
    return first.argsort().argsort()[place]


def sums_by_group(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Turn [tick, cell] into [tick, group]. Cells add in the order of their rows, which fixes the bits."""
    sums = np.zeros((len(values), group.max() + 1))
    _add_by_group(values, group, sums)
    return sums


@loop
def _add_by_group(values: np.ndarray, group: np.ndarray, sums: np.ndarray) -> None:
    for tick in range(len(values)):
        for cell in range(len(group)):
            sums[tick, group[cell]] += values[tick, cell]
