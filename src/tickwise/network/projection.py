"""Edges between two populations, read lazily in chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, InitVar, dataclass, fields
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError, naming
from tickwise.network.pieces import PIECE_EDGES, Piece, PieceReader, Share
from tickwise.network.population import Population
from tickwise.network.snapshots import real_numbers, snapshot_fields
from tickwise.numerics.dtypes import at_least_float32, round_to
from tickwise.numerics.exact import MAX_WEIGHT
from tickwise.numerics.ticks import MAX_DELAY_TICKS, whole_ticks
from tickwise.synapses.model import Synapse


@dataclass(frozen=True, eq=False)
class Edges:
    """A chunk of edges for `Network.connect`. Each field has one value per edge, or one for all.

    Args:
        source: Rows of the source population. Pairs may repeat.
        target: Rows of the target population.
        weight: In the target model's unit.
        delay_ticks: A spike of tick `t` arrives in tick `t + delay_ticks`. The default is one tick.
        port: The receptor, from 0. Cells that choose the port by the sign of the weight take only 0.
        synapse_type: A row of the projection's `basis`.
        delay_ms: A multiple of `dt_ms`, in place of `delay_ticks`.
        copy: If false, the arrays are not copied, and must never change.
    """

    source: ArrayLike
    target: ArrayLike
    weight: ArrayLike
    delay_ticks: ArrayLike | None = None
    port: ArrayLike = 0
    synapse_type: ArrayLike = 0
    _: KW_ONLY
    delay_ms: ArrayLike | None = None
    copy: InitVar[bool] = True

    def __post_init__(self, copy: bool) -> None:
        if self.delay_ms is None:
            object.__setattr__(self, "delay_ticks", 1 if self.delay_ticks is None else self.delay_ticks)
        elif self.delay_ticks is not None:
            raise InputError("Edges has both delay_ms and delay_ticks; give one of them")
        if copy:
            snapshot_fields(self, *vars(self))


@dataclass(frozen=True, eq=False)
class CheckedEdges:
    """Edges as engines get them: in range, with int32 indices, and with the port that really receives."""

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    delay_ticks: np.ndarray
    port: np.ndarray
    synapse_type: np.ndarray

    def __len__(self) -> int:
        return len(self.source)

    def select(self, which: np.ndarray | slice) -> CheckedEdges:
        return CheckedEdges(*(getattr(self, name)[which] for name in _COLUMNS))


_COLUMNS = [field.name for field in fields(CheckedEdges)]


class GivenEdges(PieceReader):
    """Edges that are in memory. Their projection has checked them whole, and so knows their shapes fit."""

    def __init__(self, edges: Edges, n_edges: int) -> None:
        self._edges, self._n_edges = edges, n_edges

    def __call__(self) -> list[Edges]:
        return [self._edges]

    def pieces(self, share: Share) -> list[Piece]:
        return [partial(self._piece, start) for start in range(0, self._n_edges, PIECE_EDGES)]

    def _piece(self, start: int) -> Edges:
        columns = {
            name: np.asarray(column)[start : start + PIECE_EDGES] if np.size(column) > 1 else column
            for name, column in vars(self._edges).items()
        }
        return Edges(**columns, copy=False)


@dataclass(frozen=True, eq=False)
class Projection:
    """Edges from one population to another. A spike adds `count × weight × basis[synapse_type]` to a port.

    `read` gives the same `n_edges` edges on every call, so that an engine's plan is the only full copy.
    """

    name: str
    source: Population
    target: Population
    n_edges: int
    read: Callable[[], Iterable[Edges | CheckedEdges]]
    basis: np.ndarray
    # Whether edges from cells may have no delay, so that the target steps after the source in each tick.
    same_tick: bool = False
    # The weights are rounded to it. The port's sum is not.
    dtype: np.dtype | None = None
    # Dale's law, by source row: 1 for weights from 0 up, -1 for weights from 0 down, and 0 for any.
    sign: np.ndarray | None = None
    # Whether there is one edge for each pair, in [source, target] order.
    dense: bool = False
    # If not, a dense projection holds its diagonal at 0.
    self_connections: bool = True
    _: KW_ONLY
    dt_ms: float
    # The model that makes its edges plastic. Their weights are then those that a run starts from.
    synapse: Synapse | None = None
    # If an initialiser gave the weights: those that it gives for a seed.
    draw_weights: Callable[[int], np.ndarray] | None = None

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.source.size, self.target.size) if self.dense else (self.n_edges,)

    def rounded(self, weights: np.ndarray) -> np.ndarray:
        """Round weights to the projection's dtype, if it has one, and return them in float32 or wider."""
        if self.dtype is None:
            return weights
        narrow = round_to(weights, self.dtype).astype(at_least_float32(self.dtype), copy=False)
        self._require(np.isfinite(narrow), "weight", weights, f"be finite in {self.dtype.name}")
        return narrow

    def chunks(self) -> Iterator[CheckedEdges]:
        """Read and check the edges."""
        n_read = 0
        for chunk in map(self._checked, self.read()):
            n_read += len(chunk)
            if n_read > self.n_edges:
                break
            self.require_synapse_signs(chunk.weight, n_read - len(chunk))
            yield chunk
        self.require_all_read(n_read)

    def pieces(self, share: Share) -> list[Piece] | None:
        """Return functions that read and check the edges on any thread, if the reader allows that."""
        pieces = self.read.pieces(share) if isinstance(self.read, PieceReader) else None
        return None if pieces is None else [partial(self._checked_piece, piece) for piece in pieces]

    def _checked_piece(self, piece: Piece) -> CheckedEdges:
        edges = self._checked(piece())
        try:
            self.require_synapse_signs(edges.weight)
        except InputError:
            # Only a reading in order knows the edge's number.
            self.check()
            raise
        return edges

    def require_all_read(self, n_read: int) -> None:
        if n_read != self.n_edges:
            raise InputError(f"projection {self.name!r}: n_edges is {self.n_edges}, but {n_read} were read")

    def chunks_onto(self, is_wanted: np.ndarray) -> Iterator[CheckedEdges]:
        """Read and check the edges onto some rows of the target. A `read` with an `onto` skips the rest."""
        chunks: Iterable[CheckedEdges]
        if onto := getattr(self.read, "onto", None):
            chunks = map(self._checked, onto(is_wanted))
        else:
            chunks = self.chunks() if is_wanted.any() else ()
        for chunk in chunks:
            kept = is_wanted[chunk.target]
            if kept.any():
                yield chunk if kept.all() else chunk.select(np.flatnonzero(kept))

    def require_synapse_signs(self, weights: np.ndarray, first_edge: int = 0) -> None:
        if self.synapse:
            with naming(f"projection {self.name!r}"):
                self.synapse.require_signs(weights, first_edge)

    def check(self) -> Projection:
        """Read the edges once, so that a fault shows now and not when a run starts."""
        for _ in self.chunks():
            pass
        return self

    def all_edges(self) -> CheckedEdges:
        """Read the edges into one chunk."""
        nothing = CheckedEdges(*(np.empty(0, "f4" if name == "weight" else "i4") for name in _COLUMNS))
        chunks = [nothing, *self.chunks()]
        return CheckedEdges(*(np.concatenate([getattr(c, name) for c in chunks]) for name in _COLUMNS))

    def all_weights(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *(edges.weight.astype(np.float64) for edges in self.chunks())])

    def given_ports(self, edges: CheckedEdges) -> np.ndarray:
        """Return the ports as `Edges` has them: 0 where the cell chooses by the sign of the weight."""
        return np.where(self.target.per_cell("ports_by_sign")[edges.target], 0, edges.port)

    def sides(self, edges: CheckedEdges) -> np.ndarray | None:
        """Return 1 or -1 where Dale's law, or a port that its sign chose, fixes a weight's side of zero."""
        by_sign = self.target.per_cell("ports_by_sign")
        # A plastic edge takes its port anew for each spike.
        if self.synapse or not by_sign.any():
            return None if self.sign is None else self.sign[edges.source]
        by_law = 0 if self.sign is None else self.sign[edges.source]
        return np.where(by_sign[edges.target], 1 - 2 * edges.port, by_law).astype(np.int8)

    @property
    def restricts_weights(self) -> bool:
        """Whether some of its targets take only certain weights."""
        dynamics = [group.dynamics for group in self.target.groups]
        return any(cells.counts_arrivals or cells.least_weight > -np.inf for cells in dynamics)

    def as_targets_take(self, weight: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Refuse negative conductances, and give the weight 1 to edges onto cells that only count spikes."""
        if not self.restricts_weights:
            return weight
        allowed = weight >= self.target.per_cell("least_weight")[target]
        self._require(
            allowed, "weight", weight, "not be negative, since its target takes it as a conductance"
        )
        # A plastic weight goes on learning there. The engines count its spikes themselves.
        return (
            weight if self.synapse else np.where(self.target.per_cell("counts_arrivals")[target], 1, weight)
        )

    def _checked(self, edges: Edges | CheckedEdges) -> CheckedEdges:
        if isinstance(edges, CheckedEdges):
            return edges
        n_ports, port_width, ports_by_sign = map(
            self.target.per_cell, ("n_ports", "port_width", "ports_by_sign")
        )
        may_be_instant = (self.source.is_input or self.same_tick) and not self.synapse
        shortest_delay, given = 0 if may_be_instant else 1, vars(edges)
        if edges.delay_ms is not None:
            with naming(f"projection {self.name!r}"):
                given = given | {"delay_ticks": checked_delay_ticks(edges.delay_ms, self.dt_ms)}
                if self.synapse and not given["delay_ticks"].all():
                    raise InputError("a plastic edge has delay_ms 0; give it a delay of one tick or more")
                if shortest_delay and not given["delay_ticks"].all():
                    raise InputError("an edge from a cell has delay_ms 0; give it a delay, or set same_tick")
        columns = [np.atleast_1d(given[name]) for name in _COLUMNS]
        lengths = {len(column) for column in columns} - {1}
        if len(lengths) > 1 or any(column.ndim > 1 for column in columns):
            shapes = {name: column.shape for name, column in zip(_COLUMNS, columns, strict=True)}
            raise InputError(f"projection {self.name!r}: give one value per edge or one for all: {shapes}")
        source, target, weight, delay_ticks, port, synapse_type = np.broadcast_arrays(*columns)

        weight = np.ascontiguousarray(weight, np.float32 if weight.dtype == np.float32 else np.float64)
        limit = min(MAX_WEIGHT, float(np.finfo(weight.dtype).max))
        if not -limit <= weight.min(initial=0) <= weight.max(initial=0) <= limit:
            self._require(np.abs(weight) <= limit, "weight", weight, "be finite and below 2^900")
        weight = self.rounded(weight)
        source = self._indices(source, "source", 0, self.source.size)
        if self.sign is not None:
            self._require(weight * self.sign[source] >= 0, "weight", weight, "have the sign of its source")
        target = self._indices(target, "target", 0, self.target.size)
        weight = self.as_targets_take(weight, target)
        most_ports, widths_fit, any_by_sign, all_by_sign = self._target_ports
        port = self._indices(port, "port", 0, most_ports)
        width = self.basis.shape[1]
        if not widths_fit:
            self._require(port_width[target] == width, "target", target, f"have ports of {width} bases")
        if columns[_COLUMNS.index("port")].any():
            choices = np.where(ports_by_sign, 1, n_ports)[target]
            self._require(port < choices, "port", port, "be one that its target has")
        if any_by_sign:
            # A weight of 0 from an inhibitory source must be free to become negative in training.
            inhibits = weight < 0 if self.sign is None else (weight < 0) | (self.sign[source] < 0)
            port = port + (inhibits if all_by_sign else inhibits & ports_by_sign[target])
        return CheckedEdges(
            source,
            target,
            weight,
            self._indices(delay_ticks, "delay_ticks", shortest_delay, MAX_DELAY_TICKS + 1),
            port,
            self._indices(synapse_type, "synapse_type", 0, len(self.basis)),
        )

    @cached_property
    def _target_ports(self) -> tuple[int, bool, bool, bool]:
        """The most ports of a cell, whether all fit the basis, and whether any and all go by sign."""
        per_cell = self.target.per_cell
        by_sign, widths_fit = per_cell("ports_by_sign"), (per_cell("port_width") == self.basis.shape[1]).all()
        return int(per_cell("n_ports").max()), bool(widths_fit), bool(by_sign.any()), bool(by_sign.all())

    def _indices(self, values: np.ndarray, field: str, start: int, stop: int) -> np.ndarray:
        if values.size and values.dtype.kind not in "iu":
            raise InputError(f"projection {self.name!r}: {field} is {values.dtype}; it must be an integer")
        # One value for all edges is checked once.
        distinct = values if values.strides[0] else values[:1]
        if values.size and (distinct.min() < start or distinct.max() >= stop):
            self._require((values >= start) & (values < stop), field, values, f"be {start} to {stop - 1}")
        return np.require(values, np.int32, ["C", "W"])

    def _require(self, holds: np.ndarray, field: str, values: np.ndarray, rule: str) -> None:
        if not holds.all():
            value = values[np.argmin(holds)]
            raise InputError(f"projection {self.name!r}: an edge has {field} {value}; it must {rule}")


def checked_delay_ticks(delay_ms: ArrayLike, dt_ms: float) -> np.ndarray:
    given = real_numbers(delay_ms, "delay_ms")
    ticks = np.asarray(whole_ticks(given, dt_ms, "a delay"))
    wrong = (ticks < 0) | (ticks > MAX_DELAY_TICKS)
    if wrong.any():
        raise InputError(f"a delay is {given[wrong][0]} ms; it must be from 0 to {MAX_DELAY_TICKS:,} ticks")
    return ticks.astype(np.int32)
