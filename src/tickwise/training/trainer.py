"""A training run in progress, one update at a time."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tickwise.engines.differentiable import simulator_for_training
from tickwise.engines.tasks import bind_stimuli
from tickwise.errors import InputError, SimulationError
from tickwise.network.network import Network
from tickwise.network.result import Result, State
from tickwise.network.variants import with_weights
from tickwise.numerics.dtypes import compute_dtype
from tickwise.numerics.random import check_seed
from tickwise.runtime.agreement import require_agreement
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.ranks import world
from tickwise.runtime.resources import require_memory, thread_count
from tickwise.runtime.threads import Workers
from tickwise.stimuli.base import Stimulus
from tickwise.training.checkpoint import Carried, Checkpoint, read_checkpoint, write_checkpoint
from tickwise.training.damping import calm_scale, has_loop
from tickwise.training.descent import Descent, on_host, require_movable
from tickwise.training.history import History, Record
from tickwise.training.identity import (
    LOSSES,
    identity,
    notes_on_changes,
    require_same_run,
    scale_to_keep,
    settings,
)
from tickwise.training.memory import training_bytes
from tickwise.training.objective import Objective, Outcome
from tickwise.training.plan import FIRST_VALIDATION_TRIAL, Condition, Training
from tickwise.training.rejudging import Candidate, rejudged
from tickwise.training.weights import initial_weights, weights_digest

# A long run that has had no gradient by this update does not wait for its end to say so.
_MOST_UPDATES_WITHOUT_GRADIENT = 100


class Trainer:
    """A training run in progress. It holds the master weights; the network itself keeps its own.

    `engine`, `threads` and `route` are those of `simulate`, and never change a bit. Nor do the ranks of
    `mpi_ranks`, which share each batch's trials. All of them must make the same calls, but for `save`.

    Args:
        network: What to train.
        training: How to train it.
        dtype: That of the cells. Master weights are float32, or float64 in a float64 run.
        seed: That of stimuli and noise.

    Attributes:
        gradients: The last update's float64 gradients before clipping, by projection, until the next starts.
        history (History): Its `updates` and `validations` list each `Record` so far.
        best_weights: With `keep_best`, those of the best epoch.
        spike_gradient_scale (float | None): The one in use. If it is to be measured, None until the first
            update.

    Examples:
        ```python
        from tickwise import Network, cells, training
        from tickwise.stimuli import Poisson

        network = Network(dt_ms=1.0)
        network.add_input("in", 50)
        network.add_population("cells", 10, cells.leaky())
        network.connect_dense("in", "cells", 0.1)

        losses = {"rate": training.TargetFiringRate("cells", rate_hz=50.0)}
        rest = training.Condition("rest", {"in": Poisson(50.0)}, losses, duration_ms=100, batch_size=2)
        trainer = training.Trainer(network, training.Training([rest], ["in_to_cells"], n_epochs=30))
        training.train(trainer, [training.Checkpoints("run.safetensors")])
        assert trainer.history.validations[-1].total < trainer.history.validations[0].total
        ```
    """

    def __init__(
        self,
        network: Network,
        training: Training,
        *,
        dtype: DTypeLike = "float32",
        seed: int = 0,
        engine: str = "auto",
        threads: int | None = None,
        route: str = "auto",
    ) -> None:
        training = training.on_grid(network.dt_ms)
        training.check()
        self.network, self.training, self.seed = network, training, check_seed(seed)
        self.dtype, self._ranks = compute_dtype(dtype), world()
        for condition in training.conditions:
            bind_stimuli(network, condition.inputs, seed)
        require_memory(
            self._ranks.local_size * training_bytes(network, training, self.dtype),
            f"training {network.n_cells:,} cells and {network.n_edges:,} edges",
            "use a smaller batch, or recompute at intervals near 2.5 times the square root of the ticks",
        )
        self._simulator = simulator_for_training(network, self.dtype, engine, route, threads=threads)
        self.engine, self._threads, self._n_threads = self._simulator.engine, threads, thread_count(threads)
        given = training.spike_gradient_scale
        # The one in use. Where "auto" takes a measurement, it is None until the first update.
        self._is_measured = given == "auto" and has_loop(network) and not training.learning_rule
        self.spike_gradient_scale = float(given) if given != "auto" else None if self._is_measured else 1.0
        self._build(self.spike_gradient_scale)
        self._descent = Descent(self._simulator.held_network, training, self.weights)
        require_movable(self._simulator.held_network, training)
        self.history = History()
        self.gradients: Mapping[str, np.ndarray] = {}
        self.best_weights: Mapping[str, np.ndarray] = {}
        self.compile_seconds = 0.0
        # False once an update has failed halfway, after which nothing may be saved.
        self.is_whole = True
        self._carried, self._had_gradient = Carried(), False
        self._best_carried: Carried | None = None
        if self._ranks.size > 1:
            facts = self._identity | settings(network, training) | {"number of epochs": training.n_epochs}
            require_agreement(self._ranks, facts, "give all the same files and options")

    @property
    def n_updates(self) -> int:
        """The number of updates done."""
        return len(self.history.updates)

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """Read-only views of every projection's master weights, in the order of its edges."""
        return self._model.weights

    @property
    def optimizer_state(self) -> Mapping[str, Mapping[str, np.ndarray]]:
        """The optimizer's slots, by projection and name. On the CPU, updates change them in place."""
        return self._descent.slots

    def digest(self) -> str:
        """Hash the trained weights with the node ids of their edges, in whatever order those come."""
        return weights_digest(
            self._simulator.held_network, {name: self.weights[name] for name in self.training.trained}
        )

    def trained_network(self) -> Network:
        """Return the network with a copy of the present weights."""
        return with_weights(self.network, {name: values.copy() for name, values in self.weights.items()})

    @ieee_mode()
    def update(self) -> Record:
        """Run the next update. If a loss or gradient is not finite, it raises and changes nothing."""
        self._require_whole()
        started, compiled, training = time.perf_counter(), self.compile_seconds, self.training
        number, (step, turn) = self.n_updates + 1, divmod(self.n_updates, training.updates_per_step)
        trials, rate = training.trials(step), self._descent.learning_rate(number)
        self.gradients, gradients, outcomes = {}, dict[str, np.ndarray](), {}
        with _naming(f"update {number}"), Workers(self._n_threads) as workers:
            # Every update of an epoch starts from the states that its first trials gave.
            renews = training.renew_start_states and self.n_updates % training.updates_per_epoch == 0
            states = self._states_for(trials, kept={} if renews else self._carried.start_states)
            if self.spike_gradient_scale is None:
                self._measure_scale(states)
            carried = Carried(self._carried.memories, states)
            for condition in training.conditions[turn :: training.updates_per_step]:
                outcome = outcomes[condition.name] = self._run(condition, trials, carried, validating=False)
                for name in training.trained:
                    gradient = outcome.gradients.pop(name)
                    if name in gradients:
                        gradient += gradients[name]
                    gradients[name] = gradient
            self._descent.check(gradients, workers)
            had_gradient = self._had_gradient or not all(
                self._descent.is_zero(g, workers) for g in gradients.values()
            )
            if not had_gradient and number >= _MOST_UPDATES_WITHOUT_GRADIENT:
                raise self._no_gradient(number)
            step_size = training.optimizer.step_size(rate, number)
            memories = self._objective.memories_after(carried.memories, outcomes)
            with uninterrupted():
                self.is_whole = False
                self._model.set_weights(self._descent.apply(self.weights, gradients, step_size, workers))
                self._carried, self._had_gradient = Carried(memories, states), had_gradient
                self.gradients = on_host(gradients)
                seconds = time.perf_counter() - started - (self.compile_seconds - compiled)
                epoch, step = divmod(step, training.steps_per_epoch)
                self.history.updates.append(_record(epoch + 1, step + 1, outcomes, rate, seconds))
                self.is_whole = True
        return self.history.updates[-1]

    @ieee_mode()
    def validate(self) -> Record:
        """Return the epoch's losses on trials that no update uses. An epoch's are computed once."""
        self._require_whole()
        validations = self.history.validations
        epoch, rest = divmod(self.n_updates, self.training.updates_per_epoch)
        if rest or not epoch:
            raise InputError(f"validation comes at the end of an epoch, not after {self.n_updates} updates")
        if not (validations and validations[-1].epoch == epoch):
            record = self._validation(epoch, self._carried)
            with uninterrupted():
                validations.append(record)
                if self.history.best_epoch == epoch:
                    self._keep_as_best(self.weights, self._carried)
        return self.history.contenders[-1]

    def require_gradient(self) -> None:
        """Raise if there have been updates, and every gradient in them was 0. Call it after your own loop."""
        if self.n_updates and not self._had_gradient:
            raise self._no_gradient(self.n_updates)

    @ieee_mode()
    def simulate(self, condition: Condition, trials: range) -> Result:
        """Run some trials of a condition on the present weights, each from a start state of its own."""
        condition = condition.on_grid(self.network.dt_ms)
        start = condition.start_state
        state = start(trials, self.seed, self.dtype, partial(self._warm_up, trials)) if start else None
        batch: dict[str, Any] = {"batch_size": len(trials), "first_trial": trials.start, "seed": self.seed}
        if self.network.readouts or self.network.recordings:
            # The plan for training computes only what the losses read.
            duration_ms = condition.n_ticks * self.network.dt_ms
            return self._simulator.run(
                duration_ms, inputs=condition.inputs, state=state, weights=self.weights, **batch
            )
        forward = self._objective.forward(
            condition.n_ticks, inputs=condition.inputs, state=state, taped=False, **batch
        )
        return forward.result

    @contextmanager
    def holding(self, weights: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Take other weights, such as `best_weights`, for the length of a `with` block."""
        present = {name: self.weights[name].copy() for name in weights}
        self._model.set_weights(weights)
        try:
            yield
        finally:
            self._model.set_weights(present)

    def save(self, path: str | os.PathLike[str], run_name: str | None = None) -> None:
        """Write a checkpoint, which replaces an earlier one at `path` only when it is complete.

        `run_name` says whose it is, such as a config's file name; `checkpoint_progress` reads it back.
        Only the root rank writes, and it waits for no other, so it can still save when one has failed.
        """
        self._require_whole()
        if not self._ranks.is_root:
            return
        checkpoint = Checkpoint(
            self._identity,
            settings(self.network, self.training),
            self.history,
            self.weights,
            self.optimizer_state,
            self.best_weights,
            self._carried,
            self._best_carried,
            run_name,
            int(self.training.n_updates),
            self.spike_gradient_scale,
            self._had_gradient,
        )
        write_checkpoint(Path(path), checkpoint)

    @ieee_mode()
    def restore(self, path: str | os.PathLike[str]) -> list[str]:
        """Go on from a checkpoint. Return a note for each setting that differs from its run's."""
        # Other hosts may not see the folder, or may have an older copy of it.
        saved = self._ranks.broadcast(read_checkpoint(Path(path)) if self._ranks.is_root else None)
        assert saved
        training = self.training
        require_same_run(saved, self._identity, path)
        with uninterrupted():
            self.is_whole = False
            if self._is_measured:
                self._take_scale(scale_to_keep(saved))
            self._model.set_weights(saved.weights)
            self._descent.slots = {name: dict(saved.slots[name]) for name in training.trained}
            self.history, self.best_weights, self.gradients = saved.history, saved.best_weights, {}
            self._had_gradient = self._had_gradient_in(saved)
        if not training.renew_start_states:
            self._remake_start_states(saved)
        self._carried, self._best_carried = saved.carried, saved.best_carried
        notes = notes_on_changes(saved, self.network, training)
        notes += self._rejudge(saved, settings(self.network, training)[LOSSES] != saved.settings[LOSSES])
        self.is_whole = True
        return notes

    def _build(self, spike_gradient_scale: float | None) -> None:
        """Start from the network's own weights. Planning waits for the first pass."""
        scale = 1.0 if spike_gradient_scale is None else spike_gradient_scale
        self._objective = Objective(self._simulator, self.training, scale, self.seed, threads=self._threads)
        self._model = self._objective.model

    def _rebuild(self, scale: float | None) -> None:
        weights = self.weights
        self._build(scale)
        self._model.set_weights(weights)

    def _take_scale(self, scale: float | None) -> None:
        if scale not in (None, self._model.request.spike_gradient_scale):
            self._rebuild(scale)
        self.spike_gradient_scale = scale

    def _measure_scale(self, states: Mapping[str, State]) -> None:
        started = time.perf_counter()
        if states:
            # Free the warm-up's plan, since the measurement makes others as large.
            self._rebuild(None)
        moved = {name: self.weights[name] for name in self.training.trained} if self.n_updates else {}
        self._take_scale(
            calm_scale(self._simulator, self.training, moved, states, self.seed, self._n_threads)
        )
        self.compile_seconds += time.perf_counter() - started

    def _had_gradient_in(self, saved: Checkpoint) -> bool:
        if saved.had_gradient is not None:
            return saved.had_gradient
        initial = initial_weights(self._simulator.held_network, saved.weights)
        return not all(np.array_equal(initial[name], values) for name, values in saved.weights.items())

    def _remake_start_states(self, saved: Checkpoint) -> None:
        """No later epoch will make them, so a changed `start_state` would never count."""
        with self.holding(initial_weights(self._simulator.held_network, saved.weights)):
            states = self._states_for(self.training.trials(0), kept={})
        saved.carried = replace(saved.carried, start_states=states)
        saved.best_carried = saved.best_carried and replace(saved.best_carried, start_states=states)

    def _rejudge(self, saved: Checkpoint, losses_differ: bool) -> list[str]:
        def validate(candidate: Candidate) -> Record:
            with self.holding(candidate.weights):
                return self._validation(candidate.epoch, candidate.carried)

        judged = rejudged(saved, self.training.updates_per_epoch, losses_differ, validate)
        if judged is None:
            return []
        self.history = saved.history.under_new_losses([record for _, record in judged])
        for candidate, record in judged:
            if record is self.history.best:
                self._keep_as_best(candidate.weights, candidate.carried)
        epochs = "".join(f"epoch {candidate.epoch}, " for candidate, _ in judged)
        return [
            "The losses or their inputs differ from those of the checkpoint's run, so the best epoch is "
            f"judged anew, among {epochs}{'and ' * bool(judged)}those to come."
        ]

    def _keep_as_best(self, weights: Mapping[str, np.ndarray], carried: Carried) -> None:
        if self.training.keep_best:
            self.best_weights = {name: weights[name].copy() for name in self.training.trained}
            self._best_carried = carried

    def _validation(self, epoch: int, carried: Carried) -> Record:
        started, trials = time.perf_counter(), self.training.trials(0, FIRST_VALIDATION_TRIAL)
        with _naming(f"the validation after update {epoch * self.training.updates_per_epoch}"):
            outcomes = {condition.name: self._run(condition, trials, carried, True) for condition in trials}
        return _record(epoch, 0, outcomes, 0.0, time.perf_counter() - started)

    def _run(
        self, condition: Condition, trials: Mapping[Condition, range], carried: Carried, validating: bool
    ) -> Outcome:
        state = carried.start_states.get(condition.name) if condition.start_state else None
        outcome = self._objective.run(condition, trials[condition], state, carried.memories, validating)
        self.compile_seconds += outcome.compile_seconds
        return outcome

    def _states_for(
        self, trials: Mapping[Condition, range], kept: Mapping[str, State]
    ) -> Mapping[str, State]:
        return {
            condition.name: kept.get(condition.name)
            or condition.start_state(batch, self.seed, self.dtype, partial(self._warm_up, batch))
            for condition, batch in trials.items()
            if condition.start_state
        }

    def _warm_up(self, trials: range, n_ticks: int, inputs: Mapping[str, Stimulus]) -> State:
        batch: dict[str, Any] = {"batch_size": len(trials), "first_trial": trials.start, "seed": self.seed}
        forward = self._objective.forward(n_ticks, inputs=inputs, taped=False, **batch)
        self.compile_seconds += self._objective.compile_seconds_of(forward)
        return forward.result.state

    def _require_whole(self) -> None:
        if not self.is_whole:
            raise SimulationError("an update failed halfway; restore a checkpoint, or make a new trainer")

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return identity(self._simulator.held_network, self.training, self.dtype, self.seed)

    def _no_gradient(self, n_updates: int) -> SimulationError:
        if self.training.learning_rule:
            return SimulationError(
                f"the learning rule gave 0 for every edge in all {n_updates:,} updates, so nothing was "
                "trained; check that the sources and the targets fire, and the rule's options"
            )
        return SimulationError(
            f"every gradient of {', '.join(map(repr, self.training.trained))} was 0 in all {n_updates:,} "
            "updates, so nothing was trained. An edge gets one only if its source fires, its target comes "
            "within the surrogate's width of threshold, and a loss that is not yet met depends on that "
            "target; check the inputs and the losses, start from stronger weights, or widen the surrogate"
        )


def _record(epoch: int, step: int, outcomes: Mapping[str, Outcome], rate: float, seconds: float) -> Record:
    losses = {name: outcome.losses for name, outcome in outcomes.items()}
    return Record(
        epoch, step, losses, {name: outcome.rate_hz for name, outcome in outcomes.items()}, rate, seconds
    )


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except SimulationError as error:
        raise type(error)(f"training stopped in {place}: {error}") from None
