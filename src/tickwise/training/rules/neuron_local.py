"""A three-factor rule whose signal is the target's own error. It needs no loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from tickwise.errors import InputError
from tickwise.numerics.ops import Value
from tickwise.numerics.ticks import first_tick_from
from tickwise.stimuli.base import Stimulus
from tickwise.stimuli.delayed_cue import cues_among
from tickwise.training.losses.delayed_association import AnswerPools, shown_in
from tickwise.training.rules.edge import RuleEdge, RuleTrial
from tickwise.training.rules.eligibility import EProp


@dataclass(eq=False, kw_only=True)
class NeuronLocalThreeFactor(EProp):
    """`EProp` whose signal is the target's own error, so that it needs no loss.

    In the response window of a `DelayedCue`, the label's pool aims high and the other low. Without a cue
    among the inputs, all cells aim high all the time.

    Args:
        pools: The default is `AnswerPools()`.
        population: Of several, the one that has the pools.
        target_scope: `"target_pool_only"` leaves the low pool alone.
        modulator: The error is that of the running rate, or of the voltage from threshold plus an offset.
        tau_rate_ms: The time constant of that rate.
        target_rate_hz: The rate to aim at where there is no cue.
        cue_memory_mode: `"postsynaptic_gate"` multiplies the signal by floor + gain × the cue's memory.
            `"synaptic_eligibility"` adds a trace of the spikes that were sent during the cue.
        cue_memory_signal: What is remembered of the cue: the slope of the target's spike, or the spike.
    """

    pools: AnswerPools = field(default_factory=AnswerPools)
    population: str | None = None
    target_scope: Literal["all_readout", "target_pool_only"] = "all_readout"
    modulator: Literal["postsynaptic_rate_error", "postsynaptic_voltage_error"] = "postsynaptic_rate_error"
    tau_rate_ms: float = 20.0
    target_rate_hz: float | None = None
    high_target_rate_hz: float = 20.0
    low_target_rate_hz: float = 0.0
    high_target_voltage_offset: float = 0.0
    low_target_voltage_offset: float = -1.0
    cue_memory_mode: Literal["postsynaptic_gate", "synaptic_eligibility"] = "postsynaptic_gate"
    cue_memory_signal: Literal["surrogate", "spike"] = "surrogate"
    cue_memory_tau_ms: float = 50.0
    cue_memory_floor: float = 1.0
    cue_memory_gain: float = 0.0

    def term(self, edge: RuleEdge) -> Value:
        slope, eligibility = self.slope(edge), self.eligibility(edge)
        target = edge.given(partial(self._targets, edge))
        if self.modulator == "postsynaptic_rate_error":
            error = slope * (edge.running_mean(edge.spike, self.tau_rate_ms) - target * (edge.dt_ms / 1000))
        else:
            error = edge.state.v - 1.0 - target
        signal = error * edge.given(partial(self._is_taught, edge))

        cue_end = first_tick_from(self.pools.cue_ms, edge.dt_ms)
        cued = edge.given(lambda trial: np.c_[trial.ticks] < cue_end)
        cued = cued * (slope if self.cue_memory_signal == "surrogate" else edge.spike)
        floor, gain, tau_ms = self.cue_memory_floor, self.cue_memory_gain, self.cue_memory_tau_ms
        if self.cue_memory_mode == "postsynaptic_gate":
            return self.clipped(signal * (floor + gain * edge.running_mean(cued, tau_ms))) * eligibility
        return self.clipped(signal) * (
            floor * eligibility + gain * edge.trace(edge.count_times(cued), tau_ms)
        )

    def check(self) -> None:
        super().check()
        self._require(isinstance(self.pools, AnswerPools), "pools", "an AnswerPools")
        self._require_positive("tau_rate_ms", "cue_memory_tau_ms")
        rates = ("target_rate_hz", "high_target_rate_hz", "low_target_rate_hz")
        for name in (*rates, "cue_memory_floor", "cue_memory_gain"):
            self._require((getattr(self, name) or 0) >= 0, name, "0 or more")

    def has_labels(self, inputs: Mapping[str, Stimulus]) -> bool:
        """Refuse inputs that leave it without a target."""
        cues = cues_among(inputs)
        if not cues and self.modulator == "postsynaptic_rate_error" and self.target_rate_hz is None:
            raise InputError(
                "no input is a delayed cue, so there are no labels; add one, or give target_rate_hz"
            )
        return bool(cues)

    def _targets(self, edge: RuleEdge, trial: RuleTrial) -> np.ndarray | float:
        by_rate = self.modulator == "postsynaptic_rate_error"
        high = self.high_target_rate_hz if by_rate else self.high_target_voltage_offset
        if self.has_labels(trial.inputs):
            targets = np.full(
                edge.population.size,
                self.low_target_rate_hz if by_rate else self.low_target_voltage_offset,
                float,
            )
            targets[self._answer(edge, trial)[0]] = high
            return targets
        return (self.target_rate_hz or 0.0) if by_rate else high

    def _is_taught(self, edge: RuleEdge, trial: RuleTrial) -> np.ndarray | float:
        if not cues_among(trial.inputs):
            return 1.0
        high, low, window = self._answer(edge, trial)
        is_taught, ticks = np.zeros(edge.population.size, np.uint8), np.c_[trial.ticks]
        is_taught[high], is_taught[low] = 1, self.target_scope == "all_readout"
        return is_taught * ((ticks >= window.start) & (ticks < window.stop))

    def _answer(self, edge: RuleEdge, trial: RuleTrial) -> tuple[slice, slice, range]:
        """Return the rows of the high pool and of the low one, and the ticks of the response."""
        names = [population.name for population in edge.network.cell_populations]
        if self.population not in names and (self.population or len(names) > 1):
            raise InputError(f"population is {self.population!r}; name that of the pools: {', '.join(names)}")
        self.pools.check(edge.network, holder := self.population or names[0])
        [shown] = shown_in(trial.inputs, edge.network, trial.seed, range(trial.number, trial.number + 1))
        a, b = (
            slice(rows.start, rows.stop) if holder == edge.population.name else slice(0)
            for rows in (self.pools.a, self.pools.b)
        )
        return (b if shown.label else a), (a if shown.label else b), self.pools.window(shown, edge.dt_ms)
