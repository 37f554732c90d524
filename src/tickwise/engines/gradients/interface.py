"""What a caller may ask of a backward pass, and what every engine gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, Protocol

import numpy as np

from tickwise.cells.surrogates import Surrogate
from tickwise.engines.plan.interface import Task
from tickwise.errors import InputError
from tickwise.network.population import CellGroup
from tickwise.network.recording import SPIKES as SPIKES
from tickwise.network.result import Spikes, State, StateGradient
from tickwise.numerics.binned import BinnedSums
from tickwise.numerics.ops import Value
from tickwise.numerics.ticks import whole_ticks

# The spikes, for a loss that reads them from the result, and gives its derivative as `PoolSlopes`.
POOLED_SPIKES = "pooled spikes"

WindowMs = tuple[float | None, float | None]

_TAPE_BYTES, _TAPE_BYTES_PER_CELL, _SHORTEST_TAPE_TICKS = 2**28, 16, 25


@dataclass(frozen=True, eq=False)
class Tally:
    """A float64 sum over ticks, for each trial and cell, that a `Loss` reads.

    Args:
        population: The cells.
        term: `term(state, spike)`, which is traced like a cell. It sees the state after the tick, in float32
            or wider, and the old one as `state.before_tick`.
        window: The ticks that count, from the start of the pass. `slice(50, -10)` trims both ends.
        window_ms: The same as `(start, stop)` in ms. None is the trial's own end, and a negative time counts
            back from the last.
    """

    population: str
    term: Callable[[Any, Value], Value]
    window: slice = field(default_factory=lambda: slice(None))
    window_ms: WindowMs | None = None

    def on_grid(self, dt_ms: float) -> "Tally":
        """Return it with its window in ticks, as engines need it."""
        if self.window_ms is None:
            return self
        return replace(self, window=window_on_grid(self.window, self.window_ms, dt_ms), window_ms=None)


def window_on_grid(window: slice, window_ms: WindowMs, dt_ms: float) -> slice:
    if window != slice(None):
        raise InputError("it has both window and window_ms; give one of them")
    is_pair = isinstance(window_ms, tuple | list) and len(window_ms) == 2
    if not (is_pair and all(isinstance(end, Real | None) for end in window_ms)):
        raise InputError(f"window_ms is {window_ms!r:.60}; give (start, stop), where None is the trial's own")
    return slice(
        *(end if end is None else int(whole_ticks(end, dt_ms, "an end of window_ms")) for end in window_ms)
    )


@dataclass(frozen=True, eq=False)
class Request:
    """What a loss depends on, and which of its gradients are wanted."""

    tallies: Sequence[Tally] = ()
    # (population, SPIKES or a state variable), each as [trial, tick, cell]. Tallies need far less memory.
    signals: Sequence[tuple[str, str]] = ()

    # Projections, by name.
    weights: Sequence[str] = ()
    # (population, a constant of its cells).
    constants: Sequence[tuple[str, str]] = ()
    # Populations of cells, for their injected current, and of inputs, for their counts.
    currents: Sequence[str] = ()
    inputs: Sequence[str] = ()
    # Whether gradients come from the final state, and pass into the start state.
    state: bool = False

    # In place of the cell models' own: one for all, or some by population.
    surrogate: Surrogate | Mapping[str, Surrogate] | None = None
    # The share of the credit from a cell's edges that reaches its spike.
    spike_gradient_scale: float = 1.0
    # None keeps the whole tape, and "auto" as much as fits `_TAPE_BYTES`, or a share of a GPU's free memory.
    # No choice changes a bit.
    recompute_every_ticks: int | Literal["auto"] | None = 25
    # Whether the weight gradients come as `Gradients.sums`, to be merged with those of other trials.
    unrounded: bool = False

    @property
    def rounded_weights(self) -> Sequence[str]:
        return () if self.unrounded else self.weights

    def surrogate_of(self, population: str, group: CellGroup) -> Surrogate:
        given = self.surrogate.get(population) if isinstance(self.surrogate, Mapping) else self.surrogate
        return given or group.cell.model.surrogate

    def segments(self, task: Task, n_cells: int, taped: bool) -> list[range]:
        """Cut a pass into the stretches of which one at a time has its tape."""
        every = self.recompute_every_ticks if taped else None
        if every == "auto":
            every = max(
                _TAPE_BYTES // (_TAPE_BYTES_PER_CELL * len(task.trials) * n_cells), _SHORTEST_TAPE_TICKS
            )
        length = every or len(task.ticks)
        return [task.ticks[start : start + length] for start in range(0, len(task.ticks), length)]

    def windows(self, ticks: range) -> list[range]:
        return [ticks[tally.window] for tally in self.tallies]


@dataclass(frozen=True, eq=False)
class EdgeSums:
    """Binned sums of weight gradients, in an engine's own order."""

    # uint8 [place], and int64 [limb, place].
    levels: np.ndarray
    limbs: np.ndarray
    # int32: the edge in each place, among the `n_edges` of all projections, or -1 for none.
    origins: np.ndarray
    n_edges: int

    def beside(self, others: BinnedSums, origins: np.ndarray) -> "EdgeSums":
        """Add the sums of edges that have no place here yet."""
        levels, limbs = np.append(self.levels, others.level.astype(np.uint8)), (self.limbs, others.limbs)
        return EdgeSums(levels, np.concatenate(limbs, axis=1), np.append(self.origins, origins), self.n_edges)


@dataclass(frozen=True, eq=False)
class Gradients:
    """The gradients that a request names."""

    # float64, in the order of the projection's edges.
    weights: dict[str, np.ndarray]
    # float64 [trial, cell]. Sum them with `binned_sum`.
    constants: dict[tuple[str, str], np.ndarray]
    # [trial, tick, row].
    currents: dict[str, np.ndarray]
    inputs: dict[str, np.ndarray]
    # In place of `weights`, if the request is for `unrounded` sums.
    sums: EdgeSums | None = None
    state: StateGradient | None = None


# Takes the loss's derivatives by each tally, by each signal and, if it is requested, by the final state.
Backward = Callable[[Sequence[np.ndarray], Sequence[Any], StateGradient | None], Gradients]


class GradientEngine(Protocol):
    """A network made ready for one request. Unlike an `Engine`, it must be given weights before it runs."""

    # By population, of the edges from it.
    longest_delay: Mapping[str, int]

    def set_weights(self, weights: np.ndarray) -> None: ...

    def set_constants(self, group: CellGroup, constants: Mapping[str, np.ndarray]) -> None: ...

    def forward(self, task: Task, taped: bool) -> tuple[Mapping[str, Spikes], State, list[Any], Backward]:
        """Return the spikes, the final state, the tallies and, for use if `taped`, the backward pass."""
