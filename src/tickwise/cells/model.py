"""What a neuron model is: one step function, and the constants and start state that it derives."""

from __future__ import annotations

import array
import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from tickwise.cells.model_help import text_below_assignment, with_help
from tickwise.cells.surrogates import Surrogate, triangular
from tickwise.compiler.graph import Graph, Node
from tickwise.errors import InputError
from tickwise.numerics.dtypes import FLOAT64, INT32, round_to
from tickwise.numerics.ops import RoundedArray, Value, rounding
from tickwise.runtime.float_mode import ieee_mode

# step(constants, state, inputs) -> (new state, spike). `inputs.current` is the injected current, and
# `inputs.ports` lists the tick's summed synaptic input by port, and within a port by basis.
Step = Callable[[Any, Any, Any], tuple[dict[str, Any], Value]]

CURRENT = ("current", 0)
# What a cell can need that only the reference and CPU engines have, in the words of a refusal.
SOLVER, NOISE, SPIKE_COUNTS = "the adaptive solver", "random numbers", "several spikes in one tick"

# For cells whose decays are given per tick: whoever chose them has seen how they round.
PER_TICK_STALL_SHARE = 1 / 8
_NUDGE = 2.0**-20


def flatten(entries: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each entry under its name, and the members of a list as `name[0]`, `name[1]`, ..."""
    for name, entry in entries.items():
        if isinstance(entry, list):
            yield from ((f"{name}[{index}]", member) for index, member in enumerate(entry))
        else:
            yield name, entry


def namespace(layout: Mapping[str, Any], values: Mapping[str, Value], **extra: Any) -> SimpleNamespace:
    """Undo `flatten`."""
    entries = {
        name: [values[f"{name}[{i}]"] for i in range(len(entry))] if isinstance(entry, list) else values[name]
        for name, entry in layout.items()
    }
    return SimpleNamespace(**entries, **extra)


def checked(returned: Any) -> tuple[Mapping[str, Any], Value]:
    """Take what a step function has returned."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[0], Mapping)):
        raise TypeError("it must return a dict of the new state, and the spike")
    return returned


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A model made ready for a group of cells and one dt.

    `constants` and `initial` hold one value per cell, or lists of such arrays. Integer arrays compute in
    int32. `options` are plain Python values that the step function may branch on.
    """

    step: Step
    constants: Mapping[str, Any]
    initial: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    n_ports: int = 1
    port_width: int = 1
    # Port 0 takes the positive weights, and port 1 the negative ones.
    ports_by_sign: bool = False
    port_names: Mapping[str, int] = field(default_factory=dict)
    # The membrane potential in mV is rest_mv + mv_per_unit × the state `v`.
    rest_mv: np.ndarray | float = 0.0
    mv_per_unit: np.ndarray | float = 1.0
    # An injected current of 1 is mv_per_unit × pa_per_unit pA.
    pa_per_unit: float = 1.0
    # Constants and state that keep at least this precision, whatever the compute dtype.
    min_dtypes: Mapping[str, np.dtype] = field(default_factory=dict)
    # By what share of its value a state may stop short of where it is going, before 16 bits are too few.
    stall_share: float = 1 / 64
    # State that only recordings read. It changes no other, and digests leave it out.
    observed: tuple[str, ...] = ()
    # Which of SOLVER, NOISE and SPIKE_COUNTS the step uses.
    needs: tuple[str, ...] = ()
    # What has happened to the cell if a state of this name is not finite.
    failures: Mapping[str, str] = field(default_factory=dict)
    # Above 1, the step returns a number of spikes, which never exceeds this.
    most_spikes: int = 1
    # Each spike that arrives adds 1 to its port, whatever the weight.
    counts_arrivals: bool = False
    least_weight: float = -np.inf

    @property
    def n_inputs(self) -> int:
        return self.n_ports * self.port_width

    def stalls_in(self, dtype: np.dtype) -> bool:
        """Whether a state moves so little in a tick that rounding to a 16-bit dtype would hold it still."""
        if dtype.itemsize > 2 or self.stall_share == np.inf:
            return False
        return (
            SOLVER in self.needs
            or self._slowest_change * self.stall_share < float(ml_dtypes.finfo(dtype).eps) / 2
        )

    @cached_property
    @ieee_mode()
    @np.errstate(all="ignore")
    def _slowest_change(self) -> float:
        """The least share of a nudge to a narrow state that is gone a tick later, in the first two ticks."""
        constants, state = self.rounded_constants(FLOAT64), self.rounded_initial(FLOAT64)
        silence = np.zeros(len(next(iter(state.values()), ())))
        narrow = [
            name
            for name, values in state.items()
            if values.dtype == FLOAT64 and name.partition("[")[0] not in (*self.min_dtypes, *self.observed)
        ]

        def stepped(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            new, _ = self.advance(rounding(constants), rounding(old), [quiet] * self.n_inputs, quiet)
            return {name: np.asarray(new[name], values.dtype) for name, values in old.items()}

        slowest, quiet = 1.0, silence.view(RoundedArray)
        for _ in range(2):
            after = stepped(state)
            for name in narrow:
                kept = (stepped(state | {name: state[name] - _NUDGE})[name] - after[name]) / -_NUDGE
                slowest = np.fmin.reduce(np.abs(1.0 - kept), axis=None, initial=slowest)
            state = {name: np.broadcast_to(values, silence.shape) for name, values in after.items()}
        return float(slowest)

    def structure(self, dtype: np.dtype) -> Hashable:
        """Return all that a plan depends on. Dynamics that agree in it differ only in their values."""
        # A kernel may leave out the product of a finite constant and a state that stays zero.
        constants = [
            (n, v.dtype, bool(np.isfinite(distinct(v)).all()))
            for n, v in self.rounded_constants(dtype).items()
        ]
        ports = (self.n_ports, self.port_width, self.ports_by_sign)
        code = getattr(self.step, "__code__", self.step)
        return code, repr(self.options), ports, tuple(constants), tuple(self.state_dtypes(dtype).items())

    def state_dtypes(self, dtype: np.dtype) -> dict[str, np.dtype]:
        return {name: self._held(name, values, dtype) for name, values in flatten(self.initial)}

    @property
    def float_states(self) -> list[str]:
        return [name for name, values in flatten(self.initial) if values.dtype.kind == "f"]

    def rounded_constants(self, dtype: np.dtype) -> dict[str, np.ndarray]:
        return self._rounded(self.constants, dtype)

    def rounded_initial(self, dtype: np.dtype) -> dict[str, np.ndarray]:
        return self._rounded(self.initial, dtype)

    def _rounded(self, entries: Mapping[str, Any], dtype: np.dtype) -> dict[str, np.ndarray]:
        return {
            name: np.broadcast_to(round_to(distinct(values), self._held(name, values, dtype)), values.shape)
            for name, values in flatten(entries)
        }

    def _held(self, name: str, values: np.ndarray, dtype: np.dtype) -> np.dtype:
        floor = self.min_dtypes.get(name.partition("[")[0], dtype)
        return INT32 if values.dtype.kind in "iu" else floor if floor.itemsize > dtype.itemsize else dtype

    def state_namespace(self, state: Mapping[str, Value]) -> SimpleNamespace:
        return namespace(self.initial, state)

    def advance(
        self, constants: Mapping[str, Value], state: Mapping[str, Value], ports: list[Value], current: Value
    ) -> tuple[dict[str, Value], Value]:
        """Run the step function once, on arrays or symbolic values held under their flat names."""
        returned = self.step(
            namespace(self.constants, constants, **self.options),
            self.state_namespace(state),
            SimpleNamespace(ports=ports, current=current),
        )
        new_state, spike = checked(returned)
        return dict(flatten(new_state)), spike

    def require_none(self, cells: str, who: str, remedy: str, but: tuple[str, ...] = ()) -> None:
        """Refuse a cell for something that it needs, and that `who` lacks."""
        for need in self.needs:
            if need not in but:
                raise InputError(f"{cells} need {need}, which {who} cannot do; {remedy}")

    def traced(self, graph: Graph, dtype: np.dtype) -> tuple[dict[str, Node], Node]:
        """Record one step on the inputs ("constant", name), ("state", name), ("port", index) and CURRENT."""
        constants, state = (
            {
                name: graph.input((kind, name), self._held(name, values, dtype))
                for name, values in flatten(entries)
            }
            for kind, entries in (("constant", self.constants), ("state", self.initial))
        )
        ports = [graph.input(("port", index), dtype) for index in range(self.n_inputs)]
        new_state, spike = self.advance(constants, state, ports, graph.input(CURRENT, dtype))
        if new_state.keys() != state.keys():
            found, wanted = (sorted(names.keys() - self.observed) for names in (new_state, state))
            raise TypeError(f"it returns the state {found}; it must return {wanted}")
        nodes = {name: graph.value(new_state[name], old.dtype) for name, old in state.items()}
        return nodes, graph.value(spike, getattr(spike, "dtype", dtype))


@with_help
@dataclass(frozen=True, eq=False)
class CellModel:
    """A neuron model. Call it with parameters to get a `Cell`.

    The type of a default sets what a parameter is: a bool is a flag for the whole group, a float is one
    number or one per cell, and a tuple is a list of numbers or one such list per cell. `derive` gets them
    with one value per cell, beside `n_cells`.
    """

    name: str
    defaults: Mapping[str, bool | float | tuple[float, ...]]
    derive: Callable[[Any, float], Dynamics]
    # What a PyTorch module uses, unless it is given another.
    surrogate: Surrogate = field(default_factory=triangular)
    # Closed ranges of parameters. Training keeps to them.
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Parameters that, unless they are given, take the value of another.
    follows: Mapping[str, str] = field(default_factory=dict)

    def __deepcopy__(self, _: Any) -> CellModel:
        # Models are told apart by identity.
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        for home in ("tickwise.cells", getattr(self.derive, "__module__", "")):
            if getattr(sys.modules.get(home), self.name, None) is self:
                return pkgutil.resolve_name, (f"{home}:{self.name}",)
        return CellModel, tuple(vars(self).values())

    def explanation(self) -> str | None:
        if getattr(sys.modules["tickwise.cells"], self.name, None) is self:
            return text_below_assignment(self.name, "tickwise.cells")
        return self.derive.__doc__

    def __call__(self, **parameters: Any) -> Cell:
        for name in parameters:
            if name not in self.defaults:
                known = ", ".join(self.defaults) or "none"
                hint = ". Give it to the synapse, as in stdp_synapse(tau_minus=30.0)" * name.startswith(
                    "tau_minus"
                )
                raise InputError(f"{self.name} has no parameter {name!r}; its parameters are {known}{hint}")
        # The cell is read again when it is saved or trained, and must not change with the caller's arrays.
        parameters = {name: _snapshot(value) for name, value in parameters.items()}
        following = {name: parameters[other] for name, other in self.follows.items() if other in parameters}
        return Cell(
            self,
            {**self.defaults, **following, **parameters},
            following=frozenset(self.follows.keys() - parameters),
        )


@dataclass(frozen=True, eq=False)
class Cell:
    """A model with its parameters."""

    model: CellModel
    parameters: Mapping[str, Any]
    # The parameters that were not given, and so follow another.
    following: frozenset[str] = field(default=frozenset(), kw_only=True)

    def but(self, **parameters: Any) -> Cell:
        """Return the cell that these parameters would have made, beside the others that it was given."""
        given = {name: value for name, value in self.parameters.items() if name not in self.following}
        made = self.model(**given | parameters)
        return replace(self, parameters=made.parameters, following=made.following)

    def of_rows(self, name: str, size: int, rows: np.ndarray) -> Any:
        """Check a parameter for `size` cells, and return its value for some of them."""
        self._per_cell(name, size)
        value, n_shared_axes = self.parameters[name], isinstance(self.model.defaults[name], tuple)
        return np.asarray(value)[rows] if np.ndim(value) > n_shared_axes and len(value) == size else value

    @ieee_mode()
    def dynamics(self, size: int, dt_ms: float) -> Dynamics:
        """Check the parameters for `size` cells, and derive what the step function needs."""
        try:
            parameters = {name: self._per_cell(name, size) for name in self.parameters}
            # What all cells share is derived once, and held once.
            varies = any(len(distinct(values)) > 1 for _, values in flatten(parameters) if np.ndim(values))
            parameters = (
                parameters if varies else {name: self._per_cell(name, size, 1) for name in parameters}
            )
            for name, (low, high) in self.model.bounds.items():
                values = parameters[name]
                require((values >= low) & (values <= high), name, values, f"be from {low:g} to {high:g}")
            with np.errstate(all="ignore"):
                derived = self.model.derive(
                    SimpleNamespace(**parameters, n_cells=size if varies else 1), dt_ms
                )
            spread = ("constants", "initial", "rest_mv", "mv_per_unit")
            return replace(derived, **{name: _for_all(getattr(derived, name), size) for name in spread})
        except InputError as error:
            error.args = (f"{self.model.name}: {error}",)
            raise

    def _per_cell(self, name: str, size: int, n_kept: int | None = None) -> Any:
        value, default = self.parameters[name], self.model.defaults[name]
        if isinstance(default, bool):
            if not isinstance(value, bool | np.bool_):
                raise InputError(f"{name} is {value!r}; it must be true or false")
            return bool(value)
        is_list = isinstance(default, tuple)
        try:
            numbers = np.asarray(value).astype(np.float64, casting="same_kind")
            numbers = np.broadcast_to(numbers, (size, numbers.shape[-1]) if is_list else (size,))[:n_kept]
        except RuntimeError as error:  # A tensor that has a gradient.
            raise InputError(f"{name} is no array: {error} To train it, use train_parameters") from None
        except (ValueError, TypeError, IndexError):
            form = "a list of numbers" if is_list else "a number"
            raise InputError(f"{name} is {value!r:.80}; it must be {form}, or {size} of them") from None
        # An infinite default, such as "no lower bound", may be restated.
        require(np.isfinite(numbers) | (not is_list and numbers == default), name, numbers, "be finite")
        return list(numbers.T) if is_list else numbers


def distinct(values: np.ndarray) -> np.ndarray:
    """Return one value for each cell or, if it is broadcast to all, that one."""
    return values if values.strides[0] else values[:1]


def _for_all(entry: Any, size: int) -> Any:
    """Give each array of a tree a value for every cell, and memory only for those that differ."""
    if isinstance(entry, Mapping):
        return {name: _for_all(member, size) for name, member in entry.items()}
    if isinstance(entry, list):
        return [_for_all(member, size) for member in entry]
    if not np.ndim(entry):
        return entry
    bits = entry.view(f"u{entry.itemsize}")
    return np.broadcast_to(entry[:1].copy() if (bits == bits[0]).all() else entry, size)


def _snapshot(value: Any) -> Any:
    """What is no array of numbers stays as it is, for `Cell.dynamics` to refuse by name."""
    if isinstance(value, list) and set(map(type, value)) <= {int, float}:
        return [*value]
    if isinstance(value, list | tuple):
        return [*map(_snapshot, value)] if isinstance(value, list) else (*map(_snapshot, value),)
    is_array = hasattr(value, "__array__") or isinstance(value, array.array | memoryview)
    if is_array and not isinstance(value, np.generic) and not getattr(value, "requires_grad", False):
        return np.asarray(value).copy()
    return value


class RangeError(InputError):
    """`broken` says for which values, with the cells along its last axis."""

    broken: np.ndarray


def require(holds: Any, name: str, values: Any, rule: str) -> None:
    """Refuse the first of a parameter's values for which a rule does not hold."""
    broken = ~np.asarray(holds)
    if broken.any():
        error = RangeError(f"{name} is {np.asarray(values)[broken].flat[0]}; it must {rule}")
        error.broken = np.atleast_1d(broken)
        raise error


def require_positive(parameters: Any, *names: str) -> None:
    for name in names:
        values = np.asarray(getattr(parameters, name))
        require(values > 0, name, values, "be above zero")


def require_same_length(parameters: Any, *names: str) -> None:
    lengths = [len(getattr(parameters, name)) for name in names]
    if len(set(lengths)) > 1:
        raise InputError(f"{', '.join(names)} have {lengths} entries; give them the same number")


def require_receptors(parameters: Any, *time_constants: str, others: Sequence[str] = ()) -> None:
    """Check lists that have an entry for each receptor."""
    require_same_length(parameters, *time_constants, *others)
    require_positive(parameters, *time_constants)
    if not getattr(parameters, time_constants[0]):
        raise InputError(f"{time_constants[0]} is empty; give a time constant for each receptor")


def require_refractory_time(t_ref_ms: np.ndarray, dt_ms: float) -> None:
    require((t_ref_ms >= 0) & (t_ref_ms / dt_ms < 2**30), "t_ref", t_ref_ms, "be from 0 to 2^30 ticks")
