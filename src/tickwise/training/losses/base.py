"""What a loss reads, and what it gives back."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tickwise.engines.gradients.interface import Tally
from tickwise.engines.gradients.pools import PoolSlopes
from tickwise.network.result import Result
from tickwise.numerics.ops import Value
from tickwise.stimuli.base import Stimulus


@dataclass(frozen=True, eq=False)
class Batch:
    """One condition's trials, as one `Loss` sees them.

    Attributes:
        tallies: float64 [trial, cell], for each that it asked for.
        signals: [trial, tick, cell], for each that it asked for: float64, or uint8 spikes.
        result: The trials' spikes.
        weights: The master weights of every projection.
        memory: What this loss left at the last update, and nothing before the first.
        inputs: The condition's stimuli.
        trials: The trials' numbers. With `seed`, they give a loss its random draws.
        seed: The run's.
        n_ticks: The length of a trial.
        validating: If true, derivatives and memory are not used.
    """

    tallies: list[np.ndarray]
    signals: list[np.ndarray]
    result: Result
    weights: Mapping[str, np.ndarray]
    memory: Mapping[str, np.ndarray]
    inputs: Mapping[str, Stimulus]
    trials: range
    seed: int
    n_ticks: int
    validating: bool


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A loss's value, and its derivatives, which may be broadcast.

    Args:
        value: The loss.
        by_tally: One for each of its tallies.
        by_signal: One for each of its signals.
        by_weights: By projection, for a loss on the weights themselves.
        memory: Kept for the next update's `Batch`, and in checkpoints.
    """

    value: float
    by_tally: Sequence[ArrayLike] = ()
    by_signal: Sequence[ArrayLike | PoolSlopes] = ()
    by_weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    memory: Mapping[str, np.ndarray] = field(default_factory=dict)


class Loss:
    """The base of a condition's losses. It keeps no state of its own, so that a checkpoint holds everything.

    A subclass lists what it reads, and overrides `evaluate`. It keeps the same bits on every machine only if
    its own arithmetic does. `TorchLoss` takes a PyTorch function instead.
    `docs/reference/training.md` has an example.

    Attributes:
        tallies: Each `Tally` that it reads. Those with the same population, term function and window are
            computed once for all losses.
        signals: Pairs of a population and `"spikes"` or a state. Each costs an array of [trial, tick, cell].
        remembers_all_conditions (bool): If set, it also sees the other conditions' batches, and remembers the
            mean over an update's ticks.
    """

    tallies: Sequence[Tally] = ()
    signals: Sequence[tuple[str, str]] = ()
    # If set, it also sees the other conditions' batches, and remembers the mean over an update's ticks.
    remembers_all_conditions = False

    @property
    def windows(self) -> list[slice]:
        """The ticks of a trial that it reads."""
        return [tally.window for tally in self.tallies]

    def on_grid(self, dt_ms: float) -> "Loss":
        """Return itself or, if it has windows in ms, a copy that has them in ticks."""
        if all(tally.window_ms is None for tally in self.tallies):
            return self
        twin = copy.copy(self)
        vars(twin)["tallies"] = [tally.on_grid(dt_ms) for tally in self.tallies]
        return twin

    def on_inputs(self, inputs: Mapping[str, Stimulus], dt_ms: float) -> "Loss":
        """Return itself or, if its windows follow from a condition's inputs, a copy that knows them."""
        return self

    def evaluate(self, batch: Batch) -> Evaluation:
        """Return the loss of a batch, with its derivatives."""
        raise NotImplementedError


def spike_count(state: object, spike: Value) -> Value:
    """The term of a tally that counts each cell's spikes."""
    return spike
