"""A group's step and its adjoint, for one request.

The step gains the outputs ("tape", name): the fewest values from which the adjoint can be computed. The
adjoint's inputs are those, ("constant", name), ("carried", name), ("seed", signal) and CREDIT. Its outputs
are ("carried", name), ("port", index) and, if it is wanted, CURRENT. Carried are the adjoints of the state,
and the running gradients of constants. Where Tsodyks edges leave the cells, SHORT_TERM_CREDIT is an input
too. Where they arrive, each port's adjoint comes once more as (ARRIVAL, index).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickwise.cells.model import NOISE
from tickwise.compiler.adjoint import adjoints, depending_on, substituted
from tickwise.compiler.graph import Graph, Node, Program, ancestors, trace
from tickwise.engines.gradients.interface import POOLED_SPIKES, SPIKES, Request
from tickwise.engines.plan.needs import require_no_needs
from tickwise.engines.plan.tracing import CURRENT, SPIKE, of_kind, trace_step
from tickwise.network.network import Network
from tickwise.network.population import CellGroup, Population
from tickwise.numerics import ops
from tickwise.numerics.dtypes import BOOL, FLOAT32, FLOAT64, at_least_float32, is_float

CREDIT, SHORT_TERM_CREDIT, ARRIVAL = ("credit", 0), ("seed", "short-term credit"), "arrival"
_TALLY = "loss term "


def tally_name(index: int) -> str:
    return f"{_TALLY}{index}"


def is_tally(name: str) -> bool:
    return name.startswith(_TALLY)


def constant_sum_name(constant: str) -> str:
    return f"gradient of {constant}"


def credit_dtype(network: Network, dtype: np.dtype) -> np.dtype:
    """Return the dtype in which gradients cross edges."""
    return FLOAT64 if any(p.dtype_under(dtype) == FLOAT64 for p in network.cell_populations) else FLOAT32


@dataclass(frozen=True, eq=False)
class StepPrograms:
    forward: Program
    adjoint: Program


def derive_programs(network: Network, dtype: np.dtype, request: Request) -> dict[CellGroup, StepPrograms]:
    require_no_needs(
        network, "a backward pass", "train cells that take one fixed step in a tick", but=(NOISE,)
    )
    programs, edge_dtype = {}, credit_dtype(network, dtype)
    for population in network.cell_populations:
        terms = {
            tally_name(i): t.term for i, t in enumerate(request.tallies) if t.population == population.name
        }
        for group in population.groups:
            step = trace_step(group, population.dtype_under(dtype), terms)
            adjoint = _Adjoint(step, network, population, group, request, edge_dtype)
            programs[group] = split_at_tape(step, trace(adjoint.outputs, "the surrogate"))
    return programs


class _Adjoint:
    """Builds the adjoint in the step's own graph."""

    def __init__(
        self,
        step: Program,
        network: Network,
        population: Population,
        group: CellGroup,
        request: Request,
        edge_dtype: np.dtype,
    ) -> None:
        self._step, self._group, self._request, self._edge_dtype = step, group, request, edge_dtype
        self._name, self._graph = population.name, step.outputs[SPIKE].graph
        self._is_source = any(p.source.name == population.name for p in network.plastic_projections)
        self._is_target = any(p.target.name == population.name for p in network.plastic_projections)
        self._surrogate = request.surrogate_of(population.name, group)

    def outputs(self, _: Graph) -> dict[Any, Node]:
        # Start from the tallies, and add the states that a gradient reaches until there are no more.
        tallies = {tally_name(index) for index in range(len(self._request.tallies))}
        wanted = self._group.dynamics.float_states if self._request.state else []
        carried = tallies & of_kind(self._step.outputs, "state").keys() | set(wanted)
        while True:
            states, others = self._pull_back(carried)
            if states.keys() <= carried:
                break
            carried |= states.keys()
        # Then keep those that lead to something wanted.
        kept: dict[Any, Node] = dict(others)
        for name in wanted:
            zero = self._graph.value(0.0, at_least_float32(self._step.outputs["state", name].dtype))
            kept["carried", name] = states.get(name, zero)
        while missing := [key for key in Program(kept).inputs if key[0] == "carried" and key not in kept]:
            kept |= {key: states[key[1]] for key in missing}
        return kept

    def _pull_back(self, carried: set[str]) -> tuple[dict[str, Node], dict[Any, Node]]:
        """Return the adjoints of the old state by name, and the other outputs by key."""
        graph, request, inputs, outputs = self._graph, self._request, self._step.inputs, self._step.outputs
        credit = graph.input(CREDIT, self._edge_dtype)
        if self._is_source:
            credit = credit + graph.input(SHORT_TERM_CREDIT, self._edge_dtype)
        seeds = [(outputs[SPIKE], credit * float(request.spike_gradient_scale))]
        for name, node in of_kind(outputs, "state").items():
            if name in carried:
                seeds.append((node, graph.input(("carried", name), at_least_float32(node.dtype))))
        for population, signal in request.signals:
            if population == self._name:
                node = outputs[SPIKE if signal in (SPIKES, POOLED_SPIKES) else ("state", signal)]
                seeds.append((node, graph.input(("seed", signal), self._edge_dtype)))

        constants = [("constant", name) for population, name in request.constants if population == self._name]
        dense = [("port", index) for index in range(self._group.dynamics.n_inputs)]
        dense += [CURRENT] if self._name in request.currents else []
        old_state = {name: node for name, node in of_kind(inputs, "state").items() if is_float(node.dtype)}
        wanted = [*old_state.values(), *(inputs[key] for key in constants + dense if key in inputs)]
        by_index = adjoints(seeds, wanted, self._surrogate)
        found = {key: by_index[node.index] for key, node in inputs.items() if node.index in by_index}

        zero = graph.value(0.0, self._edge_dtype)
        others: dict[Any, Node] = {key: ops.cast(found.get(key, zero), self._edge_dtype) for key in dense}
        if self._is_target:
            others |= {(ARRIVAL, port): node for port, node in of_kind(others, "port").items()}
        for key in constants:
            total = ("carried", constant_sum_name(key[1]))
            others[total] = graph.input(total, FLOAT64) + ops.cast(found.get(key, zero), FLOAT64)
        return of_kind(found, "state"), others


def split_at_tape(step: Program, adjoint: Program) -> StepPrograms:
    def depending_on_kinds(*kinds: str) -> set[int]:
        sources = {node.index for key, node in adjoint.inputs.items() if key[0] in kinds}
        return depending_on(adjoint.nodes, sources)

    backward = depending_on_kinds("carried", "seed", CREDIT[0])
    forward = depending_on_kinds("state", "port", CURRENT[0]) - backward
    # Either the slopes themselves, or the states from which they follow.
    slopes = {
        arg.index: arg for n in adjoint.nodes if n.index in backward for arg in n.args if arg.index in forward
    }
    new_state = {node.index for node in step.outputs.values()}
    behind = ancestors(slopes.values(), stop_at=new_state)
    states = [n for n in behind if n.index in forward and (n.index in new_state or n.op == "input")]

    def least_of(state: Node) -> Node:
        """Of a state that is only compared with a constant, as a refractory counter is, keep the answer."""
        readers = [n for n in behind if n.index not in new_state and any(arg is state for arg in n.args)]
        if state.index in slopes or len(readers) != 1 or readers[0].dtype != BOOL:
            return state
        return state if any(a is not state and a.index in forward for a in readers[0].args) else readers[0]

    taped = min(list(slopes.values()), list(map(least_of, states)), key=len)

    def reader(name: str, node: Node) -> Callable[[Graph], Node]:
        if node.dtype == BOOL:
            return lambda graph: graph.input(("tape", name), FLOAT32) > 0.0
        return lambda graph: graph.input(("tape", name), node.dtype)

    tape = {("tape", str(i)): ops.cast(n, FLOAT32) if n.dtype == BOOL else n for i, n in enumerate(taped)}
    readers = {node.index: reader(str(index), node) for index, node in enumerate(taped)}
    return StepPrograms(Program({**step.outputs, **tape}), substituted(adjoint, readers))
