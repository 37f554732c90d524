"""What a learning rule sees of an edge and its target. It records a graph, all in float64."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import flatten, namespace
from tickwise.compiler.adjoint import adjoints
from tickwise.compiler.graph import Graph, Node
from tickwise.engines.gradients.interface import POOLED_SPIKES, SPIKES, Request
from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.population import Population
from tickwise.numerics import ops
from tickwise.numerics.dtypes import FLOAT64
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.ops import Value
from tickwise.stimuli.base import Stimulus

# The first part of an input's key. The second is a name, or an index into a list of `RuleEdge` or `Request`.
TRACE, ARRIVAL, WEIGHT, STAGE, GIVEN = "state", "arrival", "weight", "stage", "given"
CELL, CONSTANT, TALLY, WINDOW, SIGNAL = "cell", "constant", "tally", "window", "signal"

# Turns one trial's values of all cells, [tick, cell], into others.
Mixer = Callable[[np.ndarray], ArrayLike]


@dataclass(frozen=True, eq=False)
class RuleTrial:
    """One trial, for `RuleEdge.given`.

    Attributes:
        number: Its number in the run.
        ticks: Its ticks.
        inputs: The condition's stimuli.
        seed: The run's.
    """

    number: int
    ticks: range
    inputs: Mapping[str, Stimulus]
    seed: int


class Arrival(NamedTuple):
    """The count of arriving spikes, times a column of the basis, or a stage's value when they were sent."""

    basis: int | None = None
    stage: int | None = None


class RuleEdge:
    """What `LearningRule.term` sees: an edge and its target in one tick, in float64.

    Attributes:
        count (Value): The number of spikes that arrive.
        bases (list[Value]): `count` times the edge's row of the projection's basis.
        weight (Value): The edge's weight.
        spike (Value): The target's spike.
        state (SimpleNamespace): The target's state after the tick, such as `state.v`.
        constants (SimpleNamespace): The target's constants.
        dt_ms (float): The length of a tick.
        population (Population): The target's population.
        network (Network): The whole network.
    """

    def __init__(self, graph: Graph, network: Network, population: Population, request: Request) -> None:
        self._graph, self._request = graph, request
        self.network, self.population, self.dt_ms = network, population, network.dt_ms
        # Each trace's next value, by its key, and its start: a number, or the name of a state of the cell.
        self.traces: dict[Any, Node] = {}
        self.starts: dict[Any, float | str] = {}
        self.stages: list[tuple[Node, Mixer | None]] = []
        self.givens: list[Callable[[RuleTrial], ArrayLike]] = []
        self.arrivals: list[Arrival] = []
        self.follows_loss = False

        self.count, self.weight, self.spike = (
            self._arrival(),
            self._input(WEIGHT, 0),
            self._input(CELL, SPIKES),
        )
        self.bases = [self._arrival(basis) for basis in range(int(population.per_cell("port_width").max()))]
        self._layout = _shared([group.dynamics.initial for group in population.groups])
        self._variables = {name: self._input(CELL, name) for name, _ in flatten(self._layout)}
        self.state = namespace(self._layout, self._variables)
        constants = _shared([group.dynamics.constants for group in population.groups])
        self.constants = namespace(constants, {n: self._input(CONSTANT, n) for n, _ in flatten(constants)})

    @property
    def surrogate(self) -> Callable[[Value], Value]:
        """The slope that backpropagation would give a spike, by the distance from threshold."""
        return self._request.surrogate_of(self.population.name, self.population.groups[0])

    def recur(self, update: Callable[[Value], Value], start: float | str = 0.0) -> Value:
        """Return x[t] = update(x[t − 1]). Before the trial it is `start`: a number, or a state's name."""
        key = self._new_trace(start)
        self.traces[key] = self._value(update(self._input(*key)))
        return self.traces[key]

    def previous(self, value: Value, start: float | str = 0.0) -> Value:
        """Return the value of the tick before."""
        key = self._new_trace(start)
        self.traces[key] = self._value(value)
        return self._input(*key)

    def decayed(self, value: Value, kept: Value) -> Value:
        """Return x[t] = kept × x[t − 1] + value[t]."""
        return self.recur(lambda old: kept * old + value)

    def trace(self, value: Value, tau_ms: float) -> Value:
        """Return x[t] = exp(−dt / tau_ms) × x[t − 1] + value[t], which starts each trial at 0."""
        return self.decayed(value, float(exp(np.array(-self.dt_ms / _positive(tau_ms)))))

    def running_mean(self, value: Value, tau_ms: float) -> Value:
        """Return (1 − exp(−dt / tau_ms)) times the trace."""
        return -float(expm1(np.array(-self.dt_ms / _positive(tau_ms)))) * self.trace(value, tau_ms)

    def loss_by(self, variable: str) -> Value:
        """Return the loss's direct derivative by this tick's "spikes", or by a state such as "v"."""
        nodes, request = {SPIKES: self.spike, **self._variables}, self._request
        if variable not in nodes:
            raise InputError(f"{self.population.name!r} has no {variable!r}; use one of {', '.join(nodes)}")
        self.follows_loss, node = True, nodes[variable]
        parts = list(adjoints(self._tally_seeds, [node], self.surrogate).values())
        for index, (population, signal) in enumerate(request.signals):
            if (population, SPIKES if signal == POOLED_SPIKES else signal) == (
                self.population.name,
                variable,
            ):
                parts.append(self._input(SIGNAL, index))
        return sum(parts[1:], parts[0]) if parts else self._value(0.0)

    def given(self, values: Callable[[RuleTrial], ArrayLike]) -> Value:
        """Return what a function gives for each trial: anything that broadcasts to [tick, cell]."""
        self.givens.append(values)
        return self._input(GIVEN, len(self.givens) - 1)

    def across_cells(self, value: Value, mixer: Mixer) -> Value:
        """Return this cell's part of what `mixer` makes of a value of all cells and ticks of the trial."""
        self.stages.append((self._value(value), mixer))
        return self._input(STAGE, len(self.stages) - 1)

    def count_times(self, value: Value) -> Value:
        """Return `count` times what a value of the target was when those spikes were sent, in this trial."""
        self.stages.append((self._value(value), None))
        return self._arrival(stage=len(self.stages) - 1)

    @cached_property
    def _tally_seeds(self) -> list[tuple[Node, Node]]:
        before = {name: self.previous(node, name) for name, node in self._variables.items()}
        state = SimpleNamespace(**{"before_tick": namespace(self._layout, before), **vars(self.state)})
        return [
            (
                self._value(tally.term(state, self.spike)),
                self._input(TALLY, index) * self._input(WINDOW, index),
            )
            for index, tally in enumerate(self._request.tallies)
            if tally.population == self.population.name
        ]

    def _new_trace(self, start: float | str) -> tuple[str, int]:
        if isinstance(start, str) and start not in self._variables:
            raise InputError(
                f"a trace starts from {start!r}; give a number, or one of {list(self._variables)}"
            )
        key = (TRACE, len(self.starts))
        self.starts[key] = start
        return key

    def _arrival(self, basis: int | None = None, stage: int | None = None) -> Node:
        self.arrivals.append(Arrival(basis, stage))
        return self._input(ARRIVAL, len(self.arrivals) - 1)

    def _input(self, kind: str, name: Any) -> Node:
        return self._graph.input((kind, name), FLOAT64)

    def _value(self, value: Value) -> Node:
        return ops.cast(value, FLOAT64) if isinstance(value, Node) else self._graph.value(value, FLOAT64)


def _positive(tau_ms: float) -> float:
    if not tau_ms > 0:
        raise InputError(f"a trace has the time constant {tau_ms} ms; it must be above 0")
    return tau_ms


def _shared(layouts: list[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the entries that all groups of a population have, lists among them if they are equally long."""
    forms = [{name: isinstance(e, list) and [len(e)] for name, e in layout.items()} for layout in layouts]
    return {
        name: entry for name, entry in layouts[0].items() if all(f.get(name) == forms[0][name] for f in forms)
    }
