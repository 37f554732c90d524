"""The two passes that sort edges by [part, bucket]: one counts them, and one gives each its position.

Threads read, check and count whole pieces of edges. They take turns only to add a piece's counts to the
common table, in the pieces' order, so every edge gets the position that one thread alone would give it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tickwise.engines.cpu.layout import Layout
from tickwise.errors import InputError
from tickwise.network.pieces import PIECE_EDGES, Piece, pieces_at_once
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.runtime.loops import inlined, loop
from tickwise.runtime.resources import keep_freed_memory
from tickwise.runtime.threads import Workers

_BYTES_PER_PIECE = 64 * PIECE_EDGES


class Sorting(NamedTuple):
    """Where a projection's edges go: the part of each row of its target, and the bucket of each source.

    A row of another rank has -1, or any part of this rank.
    """

    parts: np.ndarray
    buckets: np.ndarray


@loop
def _corners(source: np.ndarray, target: np.ndarray, sorting: Sorting) -> tuple[int, int, int, int]:
    """Bound the parts and the buckets of some edges."""
    first_part, stop_part = _range_of(sorting.parts, target)
    first_bucket, stop_bucket = _range_of(sorting.buckets, source)
    # Rows of other ranks can have the part -1.
    return max(first_part, 0), stop_part, first_bucket, stop_bucket


@inlined
def _range_of(table: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    first_row, stop_row = _extent(rows)
    return _extent(table[first_row:stop_row])


@inlined
def _extent(values: np.ndarray) -> tuple[int, int]:
    least = most = values[0]
    for value in values:
        least, most = min(least, value), max(most, value)
    return least, most + 1


@loop
def _advance(
    source: np.ndarray,
    target: np.ndarray,
    sorting: Sorting,
    corner: tuple[int, int],
    table: np.ndarray,
    positions: np.ndarray | None,
) -> None:
    """Count each edge in a table that starts at `corner`. Its position is the count that it finds."""
    for edge in range(len(source)):
        part = np.uint64(sorting.parts[np.uint32(target[edge])] - corner[0])
        bucket = np.uint64(sorting.buckets[np.uint32(source[edge])] - corner[1])
        if positions is not None:
            positions[edge] = table[part, bucket]
        table[part, bucket] += 1


@dataclass(eq=False)
class LocalEdges:
    """This rank's share of a piece."""

    projection: Projection
    sorting: Sorting
    edges: CheckedEdges
    n_read: int
    # Their places in the piece, unless they are all of it, and the piece's place in the projection.
    kept: np.ndarray | None
    first_edge: int = 0
    # The part of the common table that they touch, and a table of their own for it, if that is small.
    box: tuple[slice, slice] = (slice(0, None), slice(0, None))
    table: np.ndarray | None = None

    def origins(self, first_origin: int = 0) -> np.ndarray:
        places = np.arange(self.n_read, dtype=np.int32) if self.kept is None else self.kept.astype(np.int32)
        return places + np.int32(first_origin + self.first_edge)

    def advance(self, table: np.ndarray, positions: np.ndarray | None = None) -> None:
        corner = (self.box[0].start, self.box[1].start)
        _advance(self.edges.source, self.edges.target, self.sorting, corner, table, positions)

    def count_apart(self) -> None:
        """Edges that are sorted by either end touch few entries."""
        first_part, stop_part, first, stop = _corners(self.edges.source, self.edges.target, self.sorting)
        if (stop_part - first_part) * (stop - first) <= 2 * len(self.edges):
            self.box = slice(first_part, stop_part), slice(first, stop)
            self.table = np.zeros((stop_part - first_part, stop - first), np.int64)
            self.advance(self.table)


class EdgePasses:
    def __init__(self, layout: Layout, sortings: Mapping[Projection, Sorting], workers: Workers) -> None:
        self._layout, self._sortings, self._workers = layout, sortings, workers
        keep_freed_memory(_BYTES_PER_PIECE)

    def count(self, counts: np.ndarray, survey: Callable[[LocalEdges], None]) -> None:
        """Add the edges to `counts`, and show each piece to `survey`, on any thread."""

        def add(local: LocalEdges) -> None:
            if local.table is None:
                local.advance(counts)
            else:
                counts[local.box] += local.table

        self._run(add, lambda local, _: survey(local), with_origins=False)

    def place(
        self,
        starts: np.ndarray,
        stops: np.ndarray,
        put: Callable[[LocalEdges, np.ndarray], None],
        with_origins: bool,
    ) -> None:
        """Give each piece to `put`, on any thread, with positions between those of its parts and buckets."""
        cursors, stop = starts.copy(), stops[-1, -1] if stops.size else 0
        fault = InputError("a projection gave other edges on its second reading; it must repeat them exactly")

        def positions_from(local: LocalEdges, table: np.ndarray) -> np.ndarray:
            local.advance(table, positions := np.empty(len(local.edges), np.int64))
            return positions

        def reserve(local: LocalEdges) -> np.ndarray | None:
            if local.table is None:
                return positions_from(local, cursors)
            cursors[local.box] += local.table
            np.subtract(cursors[local.box], local.table, out=local.table)
            return None

        def fill(local: LocalEdges, found: np.ndarray) -> None:
            positions = found if local.table is None else positions_from(local, local.table)
            if positions.max() >= stop:
                raise fault
            put(local, positions)

        self._run(reserve, fill, with_origins)
        if not all(self._workers.map(lambda pair: np.array_equal(*pair), zip(cursors, stops, strict=True))):
            raise fault

    def _run(
        self,
        in_turn: Callable[[LocalEdges], Any],
        afterwards: Callable[[LocalEdges, Any], None],
        with_origins: bool,
    ) -> None:
        n_read, n_edges = dict.fromkeys(self._sortings, 0), sum(p.n_edges for p in self._sortings)
        at_once = min(pieces_at_once(n_edges), self._workers.n_threads, -(-n_edges // PIECE_EDGES))

        def take_turn(local: LocalEdges) -> tuple[LocalEdges, Any]:
            local.first_edge = n_read[local.projection]
            n_read[local.projection] += local.n_read
            return local, len(local.edges) and in_turn(local)

        def finish(turn: tuple[LocalEdges, Any]) -> None:
            if len(turn[0].edges):
                afterwards(*turn)

        for batch, in_pieces in self._batches(with_origins):
            read = partial(self._read, is_shared=min(at_once, len(batch)) > 1)
            self._workers.in_steps(batch, read, take_turn, finish, most_at_once=at_once)
            for projection in in_pieces:
                projection.require_all_read(n_read[projection])

    def _read(self, item: tuple[Projection, Piece], is_shared: bool) -> LocalEdges:
        projection, layout, edges = item[0], self._layout, item[1]()
        local = LocalEdges(projection, self._sortings[projection], edges, len(edges), None)
        if layout.ranks.size > 1:
            is_kept = layout.are_local(layout.sources[projection.target.name])[edges.target]
            if not is_kept.all():
                local.kept = np.flatnonzero(is_kept)
                local.edges = edges.select(local.kept)
        if is_shared and len(local.edges):
            local.count_apart()
        return local

    def _batches(self, with_origins: bool) -> Iterator[tuple[list[Any], list[Projection]]]:
        """Yield pieces that may be read at once, and the projections that they complete.

        Any other reader may fill the same arrays anew, so each of its chunks is a batch.
        """
        layout, batch, in_pieces = self._layout, [], []
        for projection in self._sortings:
            # To know its edges' places among all, a rank must read the others' too.
            may_skip = layout.ranks.size > 1 and not with_origins
            pieces = None if may_skip else projection.pieces(self._workers.map)
            if pieces is not None:
                batch += [(projection, piece) for piece in pieces]
                in_pieces.append(projection)
                continue
            yield batch, in_pieces
            batch, in_pieces = [], []
            for edges in layout.local_edges(projection) if may_skip else projection.chunks():
                cuts = (slice(start, start + PIECE_EDGES) for start in range(0, len(edges), PIECE_EDGES))
                yield [(projection, partial(edges.select, cut)) for cut in cuts], []
        yield batch, in_pieces
