"""Rules that read spikes alone, and so work on any cell. Both act on the signed weight."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tickwise.numerics.ops import Value
from tickwise.training.rules.base import LearningRule
from tickwise.training.rules.edge import RuleEdge


@dataclass(eq=False, kw_only=True)
class PairSTDP(LearningRule):
    """Pair STDP on any cell model. It acts on the signed weight, so potentiation weakens an inhibitory edge.

    Every pair of an arriving spike and one of the target counts, and one within a tick does so both ways.

    Args:
        weight_dependence: `"multiplicative"` divides by 1 + |weight|.
    """

    a_plus: float = 1.0
    a_minus: float = 1.0
    tau_pre_ms: float = 20.0
    tau_post_ms: float = 20.0
    weight_dependence: Literal["additive", "multiplicative"] = "additive"

    def term(self, edge: RuleEdge) -> Value:
        pre, post = edge.trace(edge.count, self.tau_pre_ms), edge.trace(edge.spike, self.tau_post_ms)
        return self.a_minus * edge.count * post - self.a_plus * pre * edge.spike

    def scaled(self, gradient: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return gradient / (1.0 + abs(weight)) if self.weight_dependence == "multiplicative" else gradient

    def check(self) -> None:
        super().check()
        self._require_positive("tau_pre_ms", "tau_post_ms")


@dataclass(eq=False, kw_only=True)
class LocalRateHomeostasis(LearningRule):
    """The error of the target's running rate, on any cell model.

    Args:
        update: Whether the error is multiplied by the source's trace, or by the weight.
    """

    target_rate_hz: float
    tau_rate_ms: float = 100.0
    tau_pre_ms: float = 20.0
    update: Literal["pre_trace_times_post_rate_error", "multiplicative_post_rate_scaling"] = (
        "pre_trace_times_post_rate_error"
    )

    def term(self, edge: RuleEdge) -> Value:
        error = edge.running_mean(edge.spike, self.tau_rate_ms) - self.target_rate_hz * edge.dt_ms / 1000
        return error if self._scales else edge.trace(edge.count, self.tau_pre_ms) * error

    def scaled(self, gradient: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return gradient * weight if self._scales else gradient

    def check(self) -> None:
        super().check()
        self._require_positive("tau_rate_ms", "tau_pre_ms")
        self._require(self.target_rate_hz >= 0, "target_rate_hz", "0 or more")

    @property
    def _scales(self) -> bool:
        return self.update == "multiplicative_post_rate_scaling"
