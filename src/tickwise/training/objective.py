"""The losses of all conditions on one differentiable network."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickwise.engines.cuda.outcome import UnreadSpikes
from tickwise.engines.differentiable import DifferentiableNetwork
from tickwise.engines.gradients.interface import Request, Tally
from tickwise.engines.passes import ForwardPass
from tickwise.engines.shared_trials import SharedTrials
from tickwise.engines.simulator import Simulator
from tickwise.errors import InputError, SimulationError
from tickwise.network.result import Result, State
from tickwise.runtime.agreement import require_agreement
from tickwise.runtime.ranks import world
from tickwise.training.cuda.losses import evaluated
from tickwise.training.learner import Learner
from tickwise.training.losses.base import Batch, Evaluation
from tickwise.training.memory import requested_interval
from tickwise.training.plan import Condition, Training

# What the losses of one condition remember, by their names.
Memories = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Outcome:
    """One condition's batch. In validation there are no gradients."""

    losses: dict[str, float]
    rate_hz: float
    gradients: dict[str, np.ndarray]
    # By the condition whose loss remembers it.
    memories: Mapping[str, Memories]
    compile_seconds: float


class Objective:
    """One plan serves all conditions, so it computes whatever any of their losses reads.

    `forward` runs a batch. With several ranks each runs a share of it, and evaluates the losses on the whole.
    """

    def __init__(
        self,
        simulator: Simulator,
        training: Training,
        spike_gradient_scale: float,
        seed: int,
        threads: int | None,
    ) -> None:
        losses = [loss for condition in training.conditions for loss in condition.losses.values()]
        self._tallies = {_identity(tally): tally for loss in losses for tally in loss.tallies}
        self._signals = list(dict.fromkeys(signal for loss in losses for signal in loss.signals))
        self._conditions = training.conditions
        self.ranks, self._is_planned, rule = world(), False, training.learning_rule
        request = Request(
            list(self._tallies.values()),
            self._signals,
            training.trained,
            surrogate=training.surrogate,
            spike_gradient_scale=spike_gradient_scale,
            recompute_every_ticks=requested_interval(simulator, training),
            unrounded=self.ranks.size > 1,
        )
        self.model = DifferentiableNetwork(simulator, request, on_device=simulator.engine == "cuda")
        shared, self._seed = SharedTrials(self.model, self.ranks, threads), seed
        self.forward: Callable[..., ForwardPass] = (shared if request.unrounded else self.model).forward
        self._learner = rule and Learner(self.model, simulator.held_network, training, seed, threads)

    def run(
        self,
        condition: Condition,
        trials: range,
        state: State | None,
        memories: Mapping[str, Memories],
        validating: bool,
    ) -> Outcome:
        learner = None if validating else self._learner
        recordings = learner.recordings_for(condition.n_ticks, len(trials)) if learner else []
        forward = self.forward(
            condition.n_ticks,
            inputs=condition.inputs,
            batch_size=len(trials),
            first_trial=trials.start,
            seed=self._seed,
            state=state,
            taped=not (validating or learner),
            **({"recordings": recordings} if recordings else {}),
        )
        tallies = dict(zip(self._tallies, forward.tallies, strict=True))
        signals = dict(zip(self._signals, forward.signals, strict=True))

        def evaluation_of(owner: Condition, name: str) -> Evaluation:
            loss = owner.losses[name]
            batch = Batch(
                [tallies[_identity(tally)] for tally in loss.tallies],
                [signals[signal] for signal in loss.signals],
                forward.result,
                self.model.weights,
                memories.get(owner.name, {}).get(name, {}),
                condition.inputs,
                trials,
                self._seed,
                condition.n_ticks,
                validating,
            )
            with np.errstate(all="ignore"):
                return evaluated(loss, batch)

        evaluations: dict[str, Evaluation] = {}
        for name in condition.losses:
            evaluations[name] = evaluation_of(condition, name)
            if not math.isfinite(evaluations[name].value):
                raise SimulationError(
                    f"the loss {name!r} of {condition.name!r} is {evaluations[name].value}; "
                    "check its options, or lower the learning rate"
                )
        require_agreement(
            self.ranks,
            {
                f"loss {name!r} of {condition.name!r}": float(found.value)
                for name, found in evaluations.items()
            },
            "give it the same options, parameters and random seeds on all",
        )

        for name, evaluation in evaluations.items():
            self._check_weight_terms(name, evaluation)
        gradients = {}
        if learner:
            gradients = learner.gradients(
                forward, condition, trials, state, self._seeds(condition, evaluations)
            )
        elif not validating:
            gradients = forward.backward(*self._seeds(condition, evaluations)).weights
        for evaluation in () if learner and not learner.follows_loss else evaluations.values():
            for name in gradients.keys() & evaluation.by_weights.keys():
                gradients[name] += evaluation.by_weights[name]
        left = {condition.name: {name: evaluation.memory for name, evaluation in evaluations.items()}}
        for other in self._conditions:
            for name, loss in other.losses.items():
                if loss.remembers_all_conditions and other.name != condition.name and not validating:
                    left.setdefault(other.name, {})[name] = evaluation_of(other, name).memory
        network = self.model.network
        cell_seconds = network.n_cells * len(trials) * condition.n_ticks * network.dt_ms / 1000.0
        return Outcome(
            {name: float(evaluation.value) for name, evaluation in evaluations.items()},
            _n_spikes(forward.result) / cell_seconds,
            gradients,
            left,
            self.compile_seconds_of(forward),
        )

    def memories_after(
        self, earlier: Mapping[str, Memories], outcomes: Mapping[str, Outcome]
    ) -> dict[str, Memories]:
        """Return what an update's conditions leave, by condition."""
        n_ticks = {c.name: c.batch_size * c.n_ticks for c in self._conditions if c.name in outcomes}
        memories = {**earlier, **{name: done.memories[name] for name, done in outcomes.items()}}
        shares = [(n_ticks[name] / sum(n_ticks.values()), done.memories) for name, done in outcomes.items()]
        for owner in self._conditions:
            for name in (name for name, loss in owner.losses.items() if loss.remembers_all_conditions):
                parts = [(share, left[owner.name][name]) for share, left in shares]
                mean: dict[str, Any] = {
                    key: sum(share * part[key] for share, part in parts) for key in parts[0][1]
                }
                memories[owner.name] = {**memories.get(owner.name, {}), name: mean}
        return memories

    def compile_seconds_of(self, forward: ForwardPass) -> float:
        """Only the first pass plans and compiles. What later ones take to start is part of their work."""
        seconds, self._is_planned = 0.0 if self._is_planned else forward.result.seconds["compile"], True
        return seconds

    def _check_weight_terms(self, loss: str, evaluation: Evaluation) -> None:
        projections = self.model.network.projections
        for name, derivative in evaluation.by_weights.items():
            shape = getattr(derivative, "shape", None) or np.shape(derivative)
            if name not in projections or shape not in ((), (projections[name].n_edges,)):
                sizes = ", ".join(f"{p.name} ({p.n_edges:,})" for p in projections.values())
                raise InputError(
                    f"the loss {loss!r} gives derivatives of the shape {shape} by the weights of {name!r}; "
                    f"give one for each edge of a projection: {sizes}"
                )

    def _seeds(self, condition: Condition, evaluations: Mapping[str, Evaluation]) -> list[list[Any]]:
        """Return the derivatives of the condition's loss by every tally, and by every signal."""
        by_tally: dict[Hashable, Any] = dict.fromkeys(self._tallies, 0.0)
        by_signal: dict[Hashable, Any] = dict.fromkeys(self._signals, 0.0)
        for name, loss in condition.losses.items():
            _add(by_tally, list(map(_identity, loss.tallies)), evaluations[name].by_tally, name)
            _add(by_signal, list(loss.signals), evaluations[name].by_signal, name)
        return [list(by_tally.values()), list(by_signal.values())]


def _n_spikes(result: Result) -> int:
    spikes = result.spikes
    return spikes.count() if isinstance(spikes, UnreadSpikes) else sum(map(len, spikes.values()))


def _identity(tally: Tally) -> Hashable:
    return tally.population, tally.term, tally.window.start or 0, tally.window.stop, tally.window.step


def _add(sums: dict[Hashable, Any], keys: list[Any], derivatives: Iterable[Any], loss: str) -> None:
    derivatives = list(derivatives)
    if len(derivatives) != len(keys):
        raise InputError(f"the loss {loss!r} must give one derivative for each of its tallies and signals")
    for key, derivative in zip(keys, derivatives, strict=True):
        sums[key] = sums[key] + (derivative if hasattr(derivative, "shape") else np.asarray(derivative))
