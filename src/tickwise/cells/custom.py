"""A user's own cell model, made from one step function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from tickwise.cells import noise, solver
from tickwise.cells.model import PER_TICK_STALL_SHARE, CellModel, Dynamics, Step, checked, flatten
from tickwise.cells.surrogates import Surrogate, fast_sigmoid
from tickwise.compiler.graph import Graph, Node, Program, trace
from tickwise.compiler.values import ZERO_OR_ONE, possible_values
from tickwise.errors import InputError
from tickwise.numerics.dtypes import FLOAT32, is_float

_RESERVED = ("dt_ms", "n_cells", "spikes", solver.STEP, noise.KEY, noise.TICK)
_SPIKE = ("spike", "")

# Takes `p`, `s` and `i`, and returns a value for some of the states.
OfCell = Callable[[Any, Any, Any], Mapping[str, Any]]


def cell_model(
    *,
    parameters: Mapping[str, Any] | None = None,
    state: Mapping[str, float | str],
    ports: Sequence[str] = ("input",),
    ports_by_sign: bool = False,
    surrogate: Surrogate | None = None,
    derivatives: OfCell | None = None,
    after_step: OfCell | None = None,
    tolerance: float = 1e-3,
    relative_tolerance: bool = False,
) -> Callable[[Step], CellModel]:
    """Turn `step(p, s, i) -> (new state, spike)` into a model that every engine runs and differentiates.

    `p` holds the parameters and `dt_ms`, and `s` the state. `i` has the injected `current`, and the list
    `ports`, with the tick's summed weights for each. The function returns a dict of every state, and a spike
    that is 0 or 1. A state named `v` is also `V_m`. `add_population` traces it, and reports the line at
    fault. `docs/how-to/own-cell.md` has examples.

    Args:
        parameters: The defaults. A number may later be one for each cell, a list stays a list, and a `bool`
            is a flag for all cells.
        state: The start values: a float, the name of a parameter, or an `int` for an int32 counter. So write
            `0.0` for a voltage.
        ports: The names of the synaptic inputs.
        ports_by_sign: With two ports: the first sums the positive weights, and the second the negative ones.
        surrogate: The slope of a spike, unless training is given another. The default is `fast_sigmoid()`.
        derivatives: `derivatives(p, s, i)` returns the slopes per ms of some states. The adaptive solver
            integrates those over the tick, before the step sees them. The step then returns only the states
            that it changes, and the cell has no gradient.
        after_step: `after_step(p, s, i)` returns new values for some states after each of the solver's steps,
            for a reset that cannot wait. Note it in a state, from which the step makes its spike.
        tolerance: The error that one of the solver's steps may make in a state, in its unit.
        relative_tolerance: Whether that is multiplied by 1 + |step × slope|, as for NEST's AdEx cells.
    """
    defaults = {name: _default(name, value) for name, value in (parameters or {}).items()}
    for name in [*defaults, *state]:
        if not (isinstance(name, str) and name.isidentifier()) or name in _RESERVED:
            raise InputError(f"{name!r} cannot name a parameter or a state; use another Python identifier")
    for name, start in state.items():
        value = defaults.get(start) if isinstance(start, str) else start
        if isinstance(value, bool) or not isinstance(value, Real):
            raise InputError(f"the state {name!r} starts at {start!r:.60}; give a number, or a parameter")
    if not state or isinstance(ports, str) or not ports or len(set(ports)) < len(ports):
        raise InputError(
            f"a cell has the state {state} and the ports {ports!r}; it needs a state, and a list of "
            "distinct names for its ports"
        )
    if ports_by_sign and len(ports) != 2:
        raise InputError(f"a cell has ports_by_sign and the ports {ports!r}; name two ports")
    if not (isinstance(tolerance, Real) and 0 < tolerance < np.inf):
        raise InputError(f"tolerance is {tolerance!r:.60}; it must be a number above zero")
    if after_step and not derivatives:
        raise InputError("a cell has after_step, which follows the solver's steps; give its derivatives too")
    flags = [name for name, default in defaults.items() if isinstance(default, bool)]

    starts, port_names = dict(state), {name: index for index, name in enumerate(ports)}

    def decorate(step: Step) -> CellModel:
        # For each form that has been checked: whether the function reads `dt_ms`.
        reads_dt: dict[str, bool] = {}
        draws: dict[str, bool] = {}

        def solved_step(p: Any, s: Any, i: Any) -> Any:
            assert derivatives
            with noise.drawing_from(None):
                s = solver.integrated(
                    s,
                    lambda y: derivatives(p, y, i),
                    p.dt_ms,
                    float(tolerance),
                    relative=relative_tolerance,
                    after_step=(lambda y: after_step(p, y, i)) if after_step else None,
                )
            new, spike = checked(step(p, s, i))
            # The states that the step leaves out stay as the solver left them.
            return vars(s) | dict(new), spike

        def derive(p: Any, dt_ms: float) -> Dynamics:
            dynamics = Dynamics(
                solved_step if derivatives else step,
                {name: getattr(p, name) for name in defaults if name not in flags},
                {
                    name: getattr(p, start) if isinstance(start, str) else np.full(p.n_cells, start)
                    for name, start in starts.items()
                },
                {name: getattr(p, name) for name in flags} | {"dt_ms": dt_ms},
                n_ports=len(port_names),
                ports_by_sign=ports_by_sign,
                port_names={} if ports_by_sign else port_names,
            )
            if derivatives:
                dynamics = solver.with_solver(dynamics, p.n_cells, dt_ms)
            binary = _binary_inputs(dynamics)
            form = repr([dynamics.options, [name for name, _ in flatten(dynamics.constants)], sorted(binary)])
            noisy = noise.with_noise(dynamics, p.n_cells)
            if form not in draws:
                draws[form] = _calls_for_noise(noisy)
            dynamics = noisy if draws[form] else dynamics
            if form not in reads_dt:
                program = _checked_program(dynamics)
                _require_single_spikes(program, binary)
                finer = replace(dynamics, options={**dynamics.options, "dt_ms": dt_ms / 2})
                reads_dt[form] = _traced(finer).signature != program.signature
            return dynamics if reads_dt[form] else replace(dynamics, stall_share=PER_TICK_STALL_SHARE)

        # A pickle names the model in the module of its function.
        derive.__module__ = step.__module__
        derive.__doc__ = step.__doc__
        return CellModel(step.__name__, defaults, derive, surrogate or fast_sigmoid())

    return decorate


def _default(name: str, value: Any) -> bool | float | tuple[float, ...]:
    if isinstance(value, bool):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, list | tuple) and all(isinstance(member, Real) for member in value):
        return tuple(map(float, value))
    raise InputError(f"the parameter {name!r} is {value!r:.60}; give a number, a list of numbers or a flag")


def _traced(dynamics: Dynamics) -> Program:
    def step(graph: Graph) -> dict[Any, Node]:
        state, spike = dynamics.traced(graph, FLOAT32)
        if not is_float(spike.dtype):
            raise TypeError(f"its spike is {spike.dtype.name}; make it with spike(v - threshold)")
        return {**{("state", name): node for name, node in state.items()}, _SPIKE: spike}

    try:
        return trace(step, "its function")
    except InputError as error:
        raise InputError(
            f"{error}. A cell function may use + - * /, abs, comparisons, & | ~ and tickwise.cells.ops"
        ) from None


def _calls_for_noise(noisy: Dynamics) -> bool:
    graph = _traced(noisy).outputs[_SPIKE].graph
    return any(node.op == "keyed_uniform" for node in graph.nodes.values())


def _checked_program(dynamics: Dynamics) -> Program:
    """The reference engine runs the function on arrays, and would accept what no other engine can."""
    program = _traced(dynamics)
    if program.signature != _traced(dynamics).signature:
        raise InputError(
            "its function computes something else on each call; draw random numbers with ops.normal() or "
            "ops.uniform(), and change nothing outside the function"
        )
    return program


def _binary_inputs(dynamics: Dynamics) -> set[tuple[str, str]]:
    """Return the constants that are 0 or 1 in all cells, and the states that start so."""
    return {
        (kind, name)
        for kind, entries in (("constant", dynamics.constants), ("state", dynamics.initial))
        for name, values in flatten(entries)
        if ((values == 0) | (values == 1)).all()
    }


def _require_single_spikes(program: Program, binary: set[tuple[str, str]]) -> None:
    """A cell sends one spike in a tick or none, so any other value would be miscounted."""
    while True:
        values = possible_values(program, binary)
        others = {key for key, found in values.items() if found is None or not found <= ZERO_OR_ONE}
        if binary.isdisjoint(others):
            break
        binary = binary - others
    if _SPIKE in others:
        example = f"{max(found - ZERO_OR_ONE):g}" if (found := values[_SPIKE]) else "any number"
        raise InputError(
            f"its spike can be {example}; it must be 0 or 1. Return ops.spike(...), or "
            "ops.where(condition, spike, 0.0) to hold it back, and put a factor into the weights"
        )
