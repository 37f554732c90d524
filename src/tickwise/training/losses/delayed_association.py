"""DPointNet's `DelayedAssociationLoss`, and the pools that answer a delayed cue."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import POOLED_SPIKES
from tickwise.engines.gradients.pools import PoolSlopes
from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.result import Result
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.functions import exp, log
from tickwise.stimuli.base import Context, Stimulus
from tickwise.stimuli.delayed_cue import CueTrial, only_cue
from tickwise.training.losses.base import Batch, Evaluation, Loss


@dataclass(frozen=True)
class AnswerPools:
    """The cells that answer a `DelayedCue`, and when they do.

    Args:
        a: The rows for label 0.
        b: Those for label 1. The pools may not overlap.
        cue_ms: The response window opens after this and the trial's delay, whatever the input's cue is.
        response_ms: Its length.
    """

    a: range = range(100)
    b: range = range(100, 200)
    cue_ms: float = 20.0
    response_ms: float = 50.0

    def __post_init__(self) -> None:
        pools = (self.a, self.b)
        if not all(isinstance(rows, range) and rows and rows.step == 1 and rows.start >= 0 for rows in pools):
            raise InputError(f"the pools are {self.a!r:.40} and {self.b!r:.40}; give each a range with rows")
        if max(self.a.start, self.b.start) < min(self.a.stop, self.b.stop):
            raise InputError(f"the pools {self.a} and {self.b} overlap; give each its own rows")
        require(0 <= self.cue_ms < math.inf, "cue_ms", self.cue_ms, "be finite, from 0")
        require(0 < self.response_ms < math.inf, "response_ms", self.response_ms, "be finite, above 0")

    def check(self, network: Network, population: str) -> None:
        size = network.population(population).size
        if (stop := max(self.a.stop, self.b.stop)) > size:
            raise InputError(f"a pool ends at row {stop:,}, but {population!r} has {size:,} cells; move it")

    def window(self, shown: CueTrial, dt_ms: float) -> range:
        return shown.ticks_after(self.cue_ms, self.response_ms, dt_ms)


def shown_in(inputs: Mapping[str, Stimulus], network: Network, seed: int, trials: range) -> list[CueTrial]:
    name, cue = only_cue(inputs)
    context = Context(network.population(name), network.dt_ms, seed)
    return [cue.shown(context, trial) for trial in trials]


class DelayedAssociation(Loss):
    """The cross-entropy of a `DelayedCue`'s label, with the logit (rate of b − rate of a) / `temperature_hz`.

    Rates are over the ticks that start in the response window. They divide by the whole window, even where
    the trial cuts it short. The condition needs exactly one delayed cue among its inputs. `pools` is by
    default `AnswerPools()`.
    """

    def __init__(
        self, population: str, pools: AnswerPools | None = None, temperature_hz: float = 5.0
    ) -> None:
        require(0 < temperature_hz < math.inf, "temperature_hz", temperature_hz, "be finite, above 0")
        self.population, self.pools, self.temperature_hz = population, pools or AnswerPools(), temperature_hz
        self.signals, self._last_answer = [(population, POOLED_SPIKES)], 0

    @property
    def windows(self) -> list[slice]:
        return [slice(self._last_answer, self._last_answer + 1)]

    def on_inputs(self, inputs: Mapping[str, Stimulus], dt_ms: float) -> Loss:
        twin = copy.copy(self)
        twin._last_answer = self.pools.window(CueTrial(0, max(only_cue(inputs)[1].delays_ms)), dt_ms).start
        return self if twin._last_answer == self._last_answer else twin

    def evaluate(self, batch: Batch) -> Evaluation:
        network, pools, n_trials = batch.result.network, self.pools, len(batch.trials)
        shown = shown_in(batch.inputs, network, batch.seed, batch.trials)
        is_answering = self._is_answering(batch.result, shown)
        # The logit of the wrong answer, of which the loss is the softplus.
        sign = np.array([1.0 - 2 * trial.label for trial in shown])
        wrong = sign * self._differences_hz(batch.result, is_answering) / self.temperature_hz
        small = exp(-np.abs(wrong))
        by_logit = sign * np.where(wrong > 0, 1.0, small) / (1.0 + small) / n_trials
        by_spike = np.array([-1 / len(pools.a), 1 / len(pools.b)]) * (1000 / pools.response_ms)
        slopes = is_answering.T[..., None] * (by_logit[:, None] * by_spike / self.temperature_hz)

        rows = np.concatenate([pools.a, pools.b])
        trial, is_b = np.repeat(np.arange(n_trials), len(rows)), np.arange(len(rows)) >= len(pools.a)
        members = (trial, np.tile(rows, n_trials), 2 * trial + np.tile(is_b, n_trials))
        shape = (n_trials, batch.n_ticks, network.populations[self.population].size)
        return Evaluation(
            float(binned_sum(np.maximum(wrong, 0.0) + log(1.0 + small))) / n_trials,
            by_signal=[PoolSlopes(shape, *members, np.ascontiguousarray(slopes.reshape(batch.n_ticks, -1)))],
        )

    def accuracy(self, result: Result, inputs: Mapping[str, Stimulus], trials: range, seed: int = 0) -> float:
        """Return the share of a result's trials in which the label's pool fired faster. A tie is wrong."""
        if len(trials) != result.batch_size:
            raise InputError(
                f"trials is {trials}; give the numbers of the result's {result.batch_size} trials"
            )
        shown = shown_in(inputs, result.network, seed, trials)
        differences_hz = self._differences_hz(result, self._is_answering(result, shown))
        return float(np.mean(differences_hz * [2 * trial.label - 1 for trial in shown] > 0))

    def _is_answering(self, result: Result, shown: list[CueTrial]) -> np.ndarray:
        """Return flags as [trial, tick]."""
        windows = [self.pools.window(trial, result.network.dt_ms) for trial in shown]
        ticks = np.array(result.ticks)
        return np.array([(ticks >= window.start) & (ticks < window.stop) for window in windows])

    def _differences_hz(self, result: Result, is_answering: np.ndarray) -> np.ndarray:
        self.pools.check(result.network, self.population)
        spikes, rates_hz = result.spikes[self.population], []
        counted = is_answering[spikes.trial, spikes.tick - result.ticks.start]
        for rows in (self.pools.a, self.pools.b):
            trial = spikes.trial[counted & (spikes.row >= rows.start) & (spikes.row < rows.stop)]
            counts = np.bincount(trial, minlength=result.batch_size)
            rates_hz.append(counts * (1000 / (len(rows) * self.pools.response_ms)))
        return rates_hz[1] - rates_hz[0]
