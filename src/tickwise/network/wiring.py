"""Projections made from matrices, rules and initialisers. Their arguments are checked here."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tickwise.errors import InputError, naming
from tickwise.network.initialisers import Initialiser
from tickwise.network.population import Population
from tickwise.network.projection import Edges, GivenEdges, Projection, checked_delay_ticks
from tickwise.network.rules import Pairs, Rule
from tickwise.network.selection import Where
from tickwise.network.snapshots import real_numbers
from tickwise.numerics.dtypes import compute_dtype
from tickwise.numerics.exact import BASIS_RANGE
from tickwise.numerics.random import RandomSequence
from tickwise.numerics.ticks import MAX_DELAY_TICKS, nearest_ticks
from tickwise.runtime.resources import require_memory

MAX_BASES = 16
_CHUNK_EDGES = 2**20

# Takes a seed, and returns weights.
Draw = Callable[[int], np.ndarray]
# One row of the basis, one for each edge, or a function of the edges' source and target rows.
SynapseTypes = ArrayLike | Callable[[np.ndarray, np.ndarray], ArrayLike]


@dataclass(frozen=True, eq=False)
class Ends:
    """A projection that is yet to get its edges."""

    name: str
    source: Population
    target: Population
    dt_ms: float
    seed: int
    source_where: Where | None = None
    target_where: Where | None = None

    @property
    def is_whole(self) -> bool:
        return self.source_where is None and self.target_where is None

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that may be sources, and those that may be targets."""
        sources = self.source.chosen_rows(None, self.source_where, "source_where")
        targets = self.target.chosen_rows(None, self.target_where, "target_where")
        return sources.astype(np.int32), targets.astype(np.int32)

    def projection(
        self,
        read: Callable[[], Iterable[Edges]],
        n_edges: int,
        basis: ArrayLike | None,
        same_tick: bool,
        sign: ArrayLike | None,
        dtype: DTypeLike | None,
    ) -> Projection:
        with self.named_in_errors():
            options = (same_tick, None if dtype is None else compute_dtype(dtype), _signs(self, sign))
        rows = checked_basis(self.name, basis)
        return Projection(
            self.name, self.source, self.target, n_edges, read, rows, *options, dt_ms=self.dt_ms
        )

    def named_in_errors(self) -> AbstractContextManager[None]:
        return naming(f"projection {self.name!r}")


def dense(
    ends: Ends,
    weight: ArrayLike | Initialiser,
    delay_ms: ArrayLike | Initialiser | None,
    port: int | str,
    sign: ArrayLike | None,
    self_connections: bool,
    dtype: DTypeLike | None,
    as_list: bool = False,
) -> Projection:
    """`as_list` leaves the diagonal's edges out, where they would not stay at 0."""
    with ends.named_in_errors():
        sources, targets = ends.rows()
        shape = (len(sources), len(targets))
        require_memory(8 * shape[0] * shape[1], f"a matrix of shape {shape}", "use connect_sparse")
        _check_self_connections(ends, self_connections)
        draw = _drawing(ends, weight, shape, sources[:, None], shape[0], sign)
        weights = draw(ends.seed) if draw else _given_weights(weight, shape)
        if not self_connections:
            diagonal = np.intersect1d(sources, targets, return_indices=True)[1:]
            if np.ndim(weight) and weights[diagonal].any():  # type: ignore[arg-type]
                raise InputError("its diagonal is not 0; clear it, or allow self_connections")
            weights[diagonal] = 0
            draw = partial(_cleared, draw, diagonal) if draw else None
        delays = _delay_ticks(ends, delay_ms, shape)
        read = partial(dense_edges, weights, delays, _port(ends, port))
    if as_list or not ends.is_whole:
        # Only a matrix over two whole populations is dense to the engines. This is a list of edges.
        kept = self_connections | (sources[:, None] != targets)
        source, target = np.nonzero(kept)
        pairs, delay_ms = (
            Pairs(sources[source], targets[target]),
            (delays[kept] if delays.ndim else delays) * ends.dt_ms,
        )
        whole = replace(ends, source_where=None, target_where=None)
        listed = sparse(whole, pairs, weights[kept], delay_ms, port, sign, self_connections, dtype)
        return replace(listed, draw_weights=partial(_chosen, draw, kept) if draw else None)
    projection = ends.projection(read, weights.size, None, not delays.all(), sign, dtype)
    return replace(projection, dense=True, self_connections=self_connections, draw_weights=draw).check()


def sparse(
    ends: Ends,
    rule: Rule,
    weight: ArrayLike | Initialiser,
    delay_ms: ArrayLike | Initialiser | None,
    port: int | str,
    sign: ArrayLike | None,
    self_connections: bool,
    dtype: DTypeLike | None,
    basis: ArrayLike | None = None,
    synapse_type: SynapseTypes | None = None,
) -> Projection:
    n_types = len(checked_basis(ends.name, basis))
    with ends.named_in_errors():
        if synapse_type is None and n_types > 1:
            raise InputError(f"its basis has {n_types} rows; say with synapse_type which one each edge takes")
        if isinstance(rule, Pairs) and not ends.is_whole:
            raise InputError("Pairs names its rows itself; leave out source_where and target_where")
        if not isinstance(rule, Rule):
            raise InputError(f"its rule is {rule!r:.60}; use one from tickwise.network, such as InDegree(10)")
        _check_self_connections(ends, self_connections)
        draws = RandomSequence(ends.seed, f"{ends.name}/pairs")
        sources, targets = ends.rows()
        source, target = rule.pairs(sources, targets, self_connections, draws)
        draw = _drawing(ends, weight, source.shape, source, len(source) / len(targets), sign)
        weights = draw(ends.seed) if draw else _given_weights(weight, source.shape)
        delays = _delay_ticks(ends, delay_ms, source.shape)
        if callable(synapse_type):
            synapse_type = synapse_type(source.astype(np.int64), target.astype(np.int64))
        types = _numbers("synapse_type", 0 if synapse_type is None else synapse_type, source.shape)
        types = types.astype(np.int32 if types.dtype == bool else types.dtype)
        edges = Edges(source, target, weights, delays, _port(ends, port), types, copy=False)
    read = GivenEdges(edges, len(source))
    projection = ends.projection(read, len(source), basis, not delays.all(), sign, dtype)
    return replace(projection, draw_weights=draw).check()


def dense_edges(weights: np.ndarray, delay_ticks: np.ndarray, port: int) -> Iterator[Edges]:
    """Yield a matrix row by row, so that each source's targets are consecutive."""
    n_sources, n_targets = weights.shape
    step = max(1, _CHUNK_EDGES // n_targets)
    for start in range(0, n_sources, step):
        rows = np.arange(start, min(start + step, n_sources), dtype=np.int32)
        targets = np.tile(np.arange(n_targets, dtype=np.int32), len(rows))
        delays = delay_ticks[rows].ravel() if delay_ticks.ndim else delay_ticks
        yield Edges(
            rows.repeat(n_targets), targets, weights[start : start + step].ravel(), delays, port, copy=False
        )


def _check_self_connections(ends: Ends, allowed: bool) -> None:
    if not isinstance(allowed, bool):
        raise InputError(f"self_connections is {allowed!r}; it must be True or False")
    if not allowed and ends.source is not ends.target:
        raise InputError("self_connections has no meaning between two populations; leave it out")


def _numbers(what: str, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = real_numbers(given, what)
    if values.shape not in ((), shape):
        axes = "[source, target]" if len(shape) == 2 else "one per edge"
        raise InputError(f"{what} has shape {values.shape}; it must be one number, or {axes}: {shape}")
    return values


def _given_weights(weight: Any, shape: tuple[int, ...]) -> np.ndarray:
    given = _numbers("weight", weight, shape)
    return np.full(shape, given, np.float32 if given.dtype == np.float32 else np.float64)


def _drawing(
    ends: Ends,
    weight: ArrayLike | Initialiser,
    shape: tuple[int, ...],
    source: np.ndarray,
    fan_in: float,
    sign: ArrayLike | None,
) -> Draw | None:
    if not isinstance(weight, Initialiser):
        return None
    signs = _signs(ends, sign)
    return partial(_drawn, ends.name, weight, shape, fan_in, None if signs is None else signs[source])


def _drawn(
    name: str, weight: Initialiser, shape: tuple[int, ...], fan_in: float, signs: np.ndarray | None, seed: int
) -> np.ndarray:
    drawn = weight.weights(math.prod(shape), fan_in, RandomSequence(seed, f"{name}/weights")).reshape(shape)
    return drawn if signs is None else np.where(signs * drawn < 0, -drawn, drawn)


def _cleared(draw: Draw, places: tuple[np.ndarray, ...], seed: int) -> np.ndarray:
    weights = draw(seed)
    weights[places] = 0
    return weights


def _chosen(draw: Draw, kept: np.ndarray, seed: int) -> np.ndarray:
    return draw(seed)[kept]


def _signs(ends: Ends, sign: ArrayLike | None) -> np.ndarray | None:
    if sign is None:
        return None
    signs = np.asarray(sign)
    fits = signs.shape in ((), (ends.source.size,)) and signs.dtype.kind in "iuf"
    if not (fits and np.isin(signs, (-1, 0, 1)).all()):
        raise InputError(
            f"sign is {sign!r:.60}; it must be 1, -1 or 0, or one of them for each of the "
            f"{ends.source.size} sources"
        )
    return np.full(ends.source.size, signs, np.int8)


def _delay_ticks(ends: Ends, delay_ms: ArrayLike | Initialiser | None, shape: tuple[int, ...]) -> np.ndarray:
    if delay_ms is None:
        return np.array(int(ends.source is ends.target))
    if not isinstance(delay_ms, Initialiser):
        return checked_delay_ticks(_numbers("delay_ms", delay_ms, shape), ends.dt_ms)
    if getattr(delay_ms, "low", getattr(delay_ms, "mean", 0)) < 0:
        raise InputError(f"delay_ms is {delay_ms!r}; a delay cannot be negative")
    drawn_ms = delay_ms.numbers(
        math.prod(shape), "delay_ms", RandomSequence(ends.seed, f"{ends.name}/delays")
    )
    # Whether the populations step in one tick, or form a cycle, must not depend on the luck of a draw.
    ticks = np.maximum(nearest_ticks(drawn_ms, ends.dt_ms), 1)
    if ticks.max(initial=0) > MAX_DELAY_TICKS:
        raise InputError(
            f"{delay_ms!r} drew a delay of {drawn_ms.max():g} ms; at most {MAX_DELAY_TICKS:,} ticks fit"
        )
    return ticks.astype(np.int32).reshape(shape)


def _port(ends: Ends, port: int | str) -> int:
    if isinstance(port, int | np.integer):
        return int(port)
    tables = [group.dynamics.port_names for group in ends.target.groups]
    shared = {name: n for name, n in tables[0].items() if all(table.get(name) == n for table in tables)}
    if not isinstance(port, str) or port not in shared:
        choices = "".join(f"{name!r} or " for name in shared)
        raise InputError(f"{ends.target.name!r} has no port {port!r}; give {choices}a number from 0")
    return shared[port]


def checked_basis(projection: str, basis: ArrayLike | None) -> np.ndarray:
    rows = np.ones((1, 1)) if basis is None else np.array(basis, np.float64)
    if rows.ndim != 2 or not rows.size or rows.shape[1] > MAX_BASES:
        raise InputError(
            f"projection {projection!r}: basis has shape {rows.shape}; "
            f"it must be [synapse type, basis], with at most {MAX_BASES} bases"
        )
    largest = np.abs(rows).max(axis=1)
    usable = (largest == 0) | ((largest >= BASIS_RANGE[0]) & (largest <= BASIS_RANGE[1]))
    if not usable.all():
        row = np.argmin(usable)
        raise InputError(
            f"projection {projection!r}: basis row {row} is {rows[row]}; its largest magnitude must be "
            "0 or from 2^-40 to 2^40, so move its scale into the weights"
        )
    return rows
