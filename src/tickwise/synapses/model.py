"""What a synapse model is: one function of an event, state on each edge, and traces of the two ends."""

from __future__ import annotations

import keyword
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require, require_positive
from tickwise.cells.model_help import with_help
from tickwise.compiler.graph import Graph, Node, Program, trace
from tickwise.errors import InputError, naming
from tickwise.numerics.dtypes import FLOAT64
from tickwise.numerics.functions import exp
from tickwise.numerics.ops import Value

# rule(parameters, state, event) -> the state that changes.
Rule = Callable[[Any, Any, Any], Mapping[str, Value] | None]
# Gives the value of a key: (PARAMETER | STATE | TRACE, name), (SINCE, PRE | POST), or one of the three below.
Reader = Callable[[tuple[str, str]], Value]

PRE, POST, TICK = "pre", "post", "tick"
WEIGHT, EFFICACY, SENT = "w", "efficacy", "sent"
TRANSMITTER = "volume_transmitter"
# A trace is given as it was just after its node's last spike, and SINCE counts the ticks from then.
PARAMETER, STATE, TRACE, SINCE = "parameter", "state", "trace", "since"
# A trace as it is at the event, for an engine that has a quicker way to the bits of `decayed`.
DECAYED = "decayed"
DT_MS, HAS_FIRED, RELEASED = (PARAMETER, "dt_ms"), ("event", "has_fired"), ("event", "released")


@dataclass(frozen=True, eq=False)
class VolumeTransmitter:
    """The nodes whose spikes release a neuromodulator: all of a population, its `rows`, or those `where`.

    It reaches all edges of a projection after `delay_ms`, by default one tick.
    """

    population: str
    rows: ArrayLike | None = None
    _: KW_ONLY
    where: Any = None
    delay_ms: float | None = None


@with_help
@dataclass(frozen=True, eq=False)
class SynapseModel:
    """A synapse model, made by `synapse_model`. Call it with parameters to get a `Synapse`."""

    name: str
    rule: Rule
    parameters: Mapping[str, float]
    state: Mapping[str, float]
    # For PRE and POST: each trace with the parameter that is its time constant.
    traces: Mapping[str, Mapping[str, str]]
    every_tick: bool
    # A parameter, or a number, whose sign all weights must have.
    weight_sign: str | int | None
    check: Callable[[Any], None] | None

    def __deepcopy__(self, _: Any) -> SynapseModel:
        # Models are told apart by identity.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_built_in:
            return pkgutil.resolve_name, (f"tickwise.synapses:{self.name}",)
        return SynapseModel, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def explanation(self) -> str | None:
        return self.rule.__doc__

    def __call__(self, **given: Any) -> Synapse:
        """Any state, and any presynaptic trace, can be given a start value. `lambda` is `lambda_`."""
        transmitter = given.pop(TRANSMITTER, None) if self.needs_transmitter else None
        values: dict[str, Any] = dict(self.defaults)
        for name, value in given.items():
            known = name + "_" * keyword.iskeyword(name)
            if known not in values:
                names = ", ".join([*values, *[TRANSMITTER] * self.needs_transmitter])
                raise InputError(f"{self.name} has no parameter {name!r}; its parameters are {names}")
            values[known] = np.array(value) if hasattr(value, "__array__") else value
        synapse = Synapse(self, values, transmitter)
        is_plain = all(isinstance(value, Real) for value in given.values())
        return synapse.checked(1, 1, 1) if is_plain else synapse

    @property
    def is_built_in(self) -> bool:
        return getattr(sys.modules["tickwise.synapses"], self.name, None) is self

    @property
    def defaults(self) -> dict[str, float]:
        return {**self.parameters, **self.state, **dict.fromkeys(self.traces[PRE], 0.0)}

    @property
    def events(self) -> tuple[str, ...]:
        return (PRE, POST, TICK) if self.every_tick else (PRE, POST)

    @cached_property
    def learns(self) -> bool:
        """Whether some rule changes the weight."""
        return any(WEIGHT in self.program(event).outputs for event in self.events)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """What an edge carries from tick to tick."""
        return (*[WEIGHT] * self.learns, *self.state)

    @cached_property
    def listens(self) -> bool:
        """Whether its target's spikes matter to an edge."""
        return bool(self.traces[POST] or self.program(POST).outputs)

    @cached_property
    def needs_transmitter(self) -> bool:
        return self.every_tick and RELEASED in self.program(TICK).inputs

    def side_of(self, parameter: str) -> str | None:
        """Return PRE or POST for what belongs to a trace, and so to a node. All else belongs to an edge."""
        if parameter in self.traces[PRE]:
            return PRE
        return next((side for side, traces in self.traces.items() if parameter in traces.values()), None)

    def decayed(self, side: str, name: str, read: Reader) -> Value:
        rate = -read(DT_MS) / read((PARAMETER, self.traces[side][name]))
        return read((TRACE, name)) * exp(read((SINCE, side)) * rate)

    def decay_program(self, side: str, name: str) -> Program:
        return self._traced(lambda read: {name: self.decayed(side, name, read)})

    def react(
        self,
        event: str,
        read: Reader,
        learning: bool = True,
        guard: Callable[[Value], Value] = lambda x: x,
        given: Collection[str] = (),
    ) -> dict[str, Value]:
        """Run the function on arrays or symbolic values. Return the new state and, for PRE, what is SENT.

        The function gets each value through `guard`. The traces that are `given` are read as DECAYED.
        """
        state = {name: read((STATE, name)) for name in (WEIGHT, *self.state)}
        if event == TICK:
            facts = {"released": read(RELEASED)}
        else:
            state |= {
                n: read((DECAYED, n)) if n in given else self.decayed(side, n, read)
                for side, traces in self.traces.items()
                for n in traces
            }
            facts = {"elapsed_ms": read((SINCE, PRE)) * read(DT_MS), "first": read(HAS_FIRED) == 0.0}
        parameters = {name: read((PARAMETER, name)) for name in (*self.parameters, "dt_ms")}
        p, s, told = (
            {name: guard(value) for name, value in each.items()} for each in (parameters, state, facts)
        )
        kinds = {kind: kind == event for kind in (PRE, POST, TICK)}
        returned = self.rule(SimpleNamespace(**p), SimpleNamespace(**s), SimpleNamespace(**told, **kinds))
        allowed = [WEIGHT, *self.state, *[EFFICACY] * (event == PRE)]
        if not (returned is None or (isinstance(returned, Mapping) and set(returned) <= set(allowed))):
            found = list(returned) if isinstance(returned, Mapping) else type(returned).__name__
            raise TypeError(
                f"for event.{event} it returns {found}; it must return a dict of some of {allowed}"
            )
        changes = {name: value for name, value in (returned or {}).items() if learning or name != WEIGHT}
        if event == PRE:
            weight = changes.get(WEIGHT, state[WEIGHT])
            changes[SENT] = weight * changes.pop(EFFICACY) if EFFICACY in changes else weight
        return changes

    def program(self, event: str, learning: bool = True, given: Collection[str] = ()) -> Program:
        return self._traced(lambda read: self.react(event, read, learning, given=given))

    def spike_program(self, side: str) -> Program:
        """Return a node's traces just after a spike."""
        return self._traced(lambda read: self.after_spike(side, read))

    def _traced(self, function: Callable[[Reader], Mapping[str, Value]]) -> Program:
        def record(graph: Graph) -> dict[str, Node]:
            values = function(lambda key: graph.input(key, FLOAT64))
            return {name: graph.value(value, FLOAT64) for name, value in values.items()}

        return trace(record, f"the synapse model {self.name}")

    def after_spike(self, side: str, read: Reader) -> dict[str, Value]:
        return {name: self.decayed(side, name, read) + 1.0 for name in self.traces[side]}


@dataclass(frozen=True, eq=False)
class Synapse:
    """A model with its parameters and start values. Once `checked`, they are float64 arrays."""

    model: SynapseModel
    parameters: Mapping[str, Any]
    transmitter: VolumeTransmitter | None = None

    def checked(self, n_edges: int, n_sources: int, n_targets: int) -> Synapse:
        """Each value has no axes if all share it. Otherwise it has one entry per edge, source or target."""
        counts = {None: (n_edges, "edge"), PRE: (n_sources, "source"), POST: (n_targets, "target")}
        model = self.model
        with naming(model.name):
            values = {n: _numbers(n, v, *counts[model.side_of(n)]) for n, v in self.parameters.items()}
            p = SimpleNamespace(**values)
            require_positive(p, *model.traces[PRE].values(), *model.traces[POST].values())
            if model.check:
                model.check(p)
        return replace(self, parameters=values)

    def require_signs(self, weights: np.ndarray, first_edge: int = 0) -> None:
        """Check the weights of consecutive edges."""
        if (sign := self.model.weight_sign) is None:
            return
        bound = self.parameters[sign] if isinstance(sign, str) else np.array(sign)
        bound = bound[first_edge : first_edge + len(weights)] if bound.ndim else bound
        wrong = weights * np.sign(bound) < 0
        if wrong.any():
            edge = int(wrong.argmax())
            rule = (
                f"{sign} is {np.broadcast_to(bound, wrong.shape)[edge]:g}; give the two the same sign"
                if isinstance(sign, str)
                else f"the model takes only weights from 0 {'up' if sign > 0 else 'down'}; use another"
            )
            raise InputError(
                f"{self.model.name}: edge {first_edge + edge} has the weight {weights[edge]:g}, but {rule}"
            )


def _numbers(name: str, value: Any, count: int, owner: str) -> np.ndarray:
    try:
        numbers = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (ValueError, TypeError, RuntimeError):
        numbers = None
    if numbers is None or numbers.shape not in ((), (count,)):
        raise InputError(f"{name} is {value!r:.60}; it must be a number, or one for each {owner}: {count:,}")
    require(np.isfinite(numbers), name, numbers, "be finite")
    return np.array(numbers[0]) if numbers.ndim and count and (numbers == numbers[0]).all() else numbers


def require_between(p: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        values = getattr(p, name)
        rule = f"be from {low:g} to {high:g}" if high < np.inf else f"be {low:g} or more"
        require((values >= low) & (values <= high), name, values, rule)
