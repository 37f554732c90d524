"""What to train, on which inputs, against which losses."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Literal

import numpy as np

from tickwise.cells.surrogates import Surrogate
from tickwise.engines.experiment import Experiment
from tickwise.engines.plan.states import StartState
from tickwise.errors import InputError, naming
from tickwise.network.snapshots import one_time_ticks
from tickwise.stimuli.base import Stimulus
from tickwise.training.clipping import Clipping
from tickwise.training.losses.base import Loss
from tickwise.training.losses.selection import window_ticks
from tickwise.training.optimizers import Adam, Optimizer
from tickwise.training.rules.base import LearningRule
from tickwise.training.schedules import Schedule

# Updates number their trials from 0. Validation takes its own from here, the same in every epoch.
FIRST_VALIDATION_TRIAL = 2**31
MAX_UPDATES = 10**7


@dataclass(eq=False)
class Condition:
    """A batch of trials, with the losses that judge it.

    Args:
        name: Its key in a `Record`.
        inputs: A stimulus for each input population.
        losses: Each `Loss` by a name. The condition's loss is their sum.
        n_ticks: The length of a trial.
        batch_size: The number of trials in a step.
        start_state: A function that makes the trials' `State`, as a config's `initial_state` does. The
            default is the cells' start state.
        duration_ms: In place of `n_ticks`.
    """

    name: str
    inputs: Mapping[str, Stimulus]
    losses: dict[str, Loss]
    n_ticks: int = 0
    batch_size: int = 1
    start_state: StartState | None = None
    _: KW_ONLY
    duration_ms: float | None = None

    def on_grid(self, dt_ms: float) -> "Condition":
        """Return itself or, if it or a loss has times in ms, a copy that has them in ticks."""
        n_ticks, losses = self.n_ticks, dict(self.losses)
        with naming(f"the condition {self.name!r}"):
            if (self.duration_ms is None) == (not self.n_ticks):
                raise InputError("give it either duration_ms or n_ticks, for whole numbers of ticks from 1")
            if self.duration_ms is not None:
                n_ticks = one_time_ticks(self.duration_ms, dt_ms, "duration_ms")
            for name, loss in self.losses.items():
                with naming(f"the loss {name!r}"):
                    if isinstance(loss, Loss):
                        losses[name] = loss.on_grid(dt_ms).on_inputs(self.inputs, dt_ms)
        if self.duration_ms is None and all(losses[name] is loss for name, loss in self.losses.items()):
            return self
        return replace(self, losses=losses, n_ticks=n_ticks, duration_ms=None)

    @property
    def experiment(self) -> Experiment:
        """Its first trials, without the losses."""
        return Experiment(self.name, self.n_ticks, range(self.batch_size), self.inputs, (), self.start_state)


@dataclass(eq=False)
class Training:
    """What to train, and how. A run has at most 10,000,000 updates and 2^31 trials.

    Args:
        conditions: A step runs each of them once.
        trained: The names of the projections whose weights change.
        n_epochs: `train` validates after each.
        steps_per_epoch: The number of steps in one.
        approach: With `"series"`, a step has an update for each condition. `"parallel"` and
            `"series_accumulate"` have one, on the sum of their gradients. `"single"` takes one condition.
        optimizer: `Adam` by default, `ExponentiatedAdam` or `SGD`.
        learning_rate: A number, or a function of the number of updates done, such as `WarmupCosine`. Adam
            moves a weight by about this much, so the default suits weights of about 1 or below. For weights
            of many pA, use `ExponentiatedAdam` at about 0.02.
        clipping: A limit on the gradients.
        keep_signs: Whether weights keep the sign that they start with. Edges onto cells that choose the port
            by the sign need that, unless their projection has a `sign`, which always holds.
        keep_best: Whether the `Trainer` holds the weights of the epoch with the lowest validation loss.
        renew_start_states: Whether each epoch makes its start states anew.
        surrogate: Replaces the cell models' slopes of a spike: one of `tickwise.cells.surrogates` for all, or
            some by population.
        spike_gradient_scale: The share of the gradient that passes from a cell's edges to its spike. `"auto"`
            is 1 unless gradients then explode, which is measured before the first update. Each try plans the
            network anew, so give later runs of a large model `trainer.spike_gradient_scale`.
        recompute_every_ticks: The backward pass keeps the state at this interval, and recomputes the tape
            between. None keeps the whole tape. `"auto"` does where that is small, and otherwise takes 25 or,
            where memory matters, the interval that needs least. A GPU goes by its free memory. No choice
            changes a bit.
        learning_rule: A local rule, such as `EProp`, in place of backpropagation.
    """

    conditions: list[Condition]
    trained: Sequence[str]
    n_epochs: int = 1
    steps_per_epoch: int = 1
    approach: Literal["single", "parallel", "series", "series_accumulate"] = "parallel"
    optimizer: Optimizer = field(default_factory=Adam)
    learning_rate: float | Schedule = 0.001
    clipping: Clipping | None = None
    keep_signs: bool = True
    keep_best: bool = False
    renew_start_states: bool = True
    surrogate: Surrogate | Mapping[str, Surrogate] | None = None
    spike_gradient_scale: float | Literal["auto"] = "auto"
    recompute_every_ticks: int | Literal["auto"] | None = "auto"
    learning_rule: LearningRule | None = None

    @property
    def updates_per_step(self) -> int:
        return len(self.conditions) if self.approach == "series" else 1

    @property
    def updates_per_epoch(self) -> int:
        return self.steps_per_epoch * self.updates_per_step

    @property
    def n_updates(self) -> int:
        return self.n_epochs * self.updates_per_epoch

    @property
    def n_trials(self) -> int:
        return (
            self.n_epochs * self.steps_per_epoch * sum(condition.batch_size for condition in self.conditions)
        )

    def trials(self, step: int, first: int = 0) -> dict[Condition, range]:
        """Return each condition's trials in a step, which counts from 0 across the epochs."""
        trials, start = {}, first + step * sum(condition.batch_size for condition in self.conditions)
        for condition in self.conditions:
            trials[condition] = range(start, start + condition.batch_size)
            start += condition.batch_size
        return trials

    def on_grid(self, dt_ms: float) -> "Training":
        """Return itself or, if it has times in ms, a copy that has them in ticks."""
        self._check_types()
        conditions = [condition.on_grid(dt_ms) for condition in self.conditions]
        return self if conditions == list(self.conditions) else replace(self, conditions=conditions)

    def check(self) -> None:
        self._check_types()
        approaches, names = ("single", "parallel", "series", "series_accumulate"), self.condition_names
        counts: list[object] = [self.n_epochs, self.steps_per_epoch]
        counts += [
            count for condition in self.conditions for count in (condition.n_ticks, condition.batch_size)
        ]
        counts += [] if self.recompute_every_ticks in (None, "auto") else [self.recompute_every_ticks]
        if not all(isinstance(count, int | np.integer) and count > 0 for count in counts):
            raise InputError("epochs, steps, ticks, batch sizes and intervals must be whole numbers from 1")
        if self.approach not in approaches:
            raise InputError(f"the approach is {self.approach!r}; use one of {', '.join(approaches)}")
        if self.approach == "single" and len(names) > 1:
            raise InputError(
                f"the approach 'single' takes one condition, not {len(names)}; "
                f"use one of {', '.join(approaches[1:])}"
            )
        if not 0 < len(set(names)) == len(names):
            raise InputError(f"the conditions are named {names}; give one or more, with distinct names")
        for condition in self.conditions:
            are_losses = all(isinstance(loss, Loss) for loss in condition.losses.values())
            if not (are_losses and (condition.losses or self.learning_rule)):
                raise InputError(f"the condition {condition.name!r} needs one or more losses, each a Loss")
            _check_windows(condition)
        if not 0 < len(set(self.trained)) == len(self.trained):
            raise InputError(f"the trained projections are {self.trained}; name one or more, each once")
        if self.learning_rule:
            with naming(f"the learning rule {type(self.learning_rule).__name__}"):
                self.learning_rule.check()
        if self.n_trials > FIRST_VALIDATION_TRIAL or self.n_updates > MAX_UPDATES:
            raise InputError(
                f"training has {self.n_updates:,} updates and {self.n_trials:,} trials; "
                f"at most {MAX_UPDATES:,} and {FIRST_VALIDATION_TRIAL:,} fit, so use fewer epochs"
            )

    def _check_types(self) -> None:
        def require(holds: bool, name: str, value: object, rule: str) -> None:
            if not holds:
                raise InputError(f"{name} is {value!r:.60}; it must be {rule}")

        listed = isinstance(self.conditions, Sequence) and all(
            isinstance(c, Condition) for c in self.conditions
        )
        require(listed, "conditions", self.conditions, "a list of Condition objects")
        for condition in self.conditions:
            require(
                isinstance(condition.losses, Mapping),
                "losses",
                condition.losses,
                "a dict of losses by their names",
            )
            require(
                isinstance(condition.inputs, Mapping),
                "inputs",
                condition.inputs,
                "a dict of stimuli by population",
            )
        require(not isinstance(self.trained, str), "trained", self.trained, "a list of projections' names")
        optimizers = "Adam(), ExponentiatedAdam() or SGD()"
        require(isinstance(self.optimizer, Optimizer), "optimizer", self.optimizer, optimizers)
        require(isinstance(self.clipping, Clipping | None), "clipping", self.clipping, "a Clipping, or None")
        rule = self.learning_rule
        require(
            isinstance(rule, LearningRule | None), "learning_rule", rule, "a rule such as EProp(), or None"
        )
        rate = self.learning_rate
        require(isinstance(rate, Real) or callable(rate), "learning_rate", rate, "a number or a schedule")
        scale = self.spike_gradient_scale
        require(
            isinstance(scale, Real) or scale == "auto", "spike_gradient_scale", scale, 'a number or "auto"'
        )
        for name in ("keep_signs", "keep_best", "renew_start_states"):
            flag = getattr(self, name)
            require(flag in (True, False), name, flag, "True or False")

    @property
    def condition_names(self) -> list[str]:
        return [condition.name for condition in self.conditions]


def _check_windows(condition: Condition) -> None:
    for name, loss in condition.losses.items():
        try:
            for window in loss.windows:
                window_ticks(window, condition.n_ticks)
        except InputError as error:
            raise InputError(f"the loss {name!r} of the condition {condition.name!r}: {error}") from None
