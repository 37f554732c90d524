"""The order in which credit adds up over edges, which fixes its bits. `docs/reference/numerics.md` states it.

A row is the edges of one source and one delay. A pair is a port of a cell with a row of the basis. Within a
row, edges go by pair, then by weight, and then as they were given. Pairs go by the population's name, the
node id, the port and the basis row's values: by nothing that depends on the order of files.
"""

import itertools
import operator
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tickwise.engines.plan.weights import edge_ranges
from tickwise.network.network import Network
from tickwise.network.pieces import PIECE_EDGES, pieces_at_once
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.numerics.dtypes import round_to
from tickwise.runtime.loops import loop
from tickwise.runtime.threads import Workers

# A table of all possible keys is used where it takes no more memory than sorting the keys would.
_POSSIBLE_KEYS_PER_EDGE = 4


def _cuts(n_edges: int) -> list[slice]:
    return [slice(start, start + PIECE_EDGES) for start in range(0, n_edges, PIECE_EDGES)]


def _ranked(keys: np.ndarray, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys, which are not negative, in order, and each edge's place among them."""
    cuts, ranks = _cuts(len(keys)), np.empty(len(keys), np.int32)
    n_possible = 1 + int(max(workers.map(lambda cut: keys[cut].max(), cuts), default=0))
    rank_of: Callable[[np.ndarray], np.ndarray]
    if n_possible <= _POSSIBLE_KEYS_PER_EDGE * len(keys):
        is_used, table = np.zeros(n_possible, bool), np.empty(n_possible, np.int32)
        workers.map(lambda cut: is_used.put(keys[cut], True), cuts)
        distinct, rank_of = np.flatnonzero(is_used), table.take
        table[distinct] = np.arange(len(distinct))
    else:
        distinct = _distinct(np.concatenate([keys[:0], *workers.map(lambda cut: _distinct(keys[cut]), cuts)]))
        rank_of = partial(_searched, distinct)
    workers.map(lambda cut: np.copyto(ranks[cut], rank_of(keys[cut])), cuts)
    return distinct.astype(np.int64, copy=False), ranks


def _searched(distinct: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Keys are found much sooner in rising order."""
    order, ranks = np.argsort(keys), np.empty(len(keys), np.int32)
    ranks[order] = distinct.searchsorted(keys[order])
    return ranks


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


@loop
def _take_places(rows: np.ndarray, first_edge: int, cursors: np.ndarray, order: np.ndarray | None) -> None:
    for edge, row in enumerate(rows):
        if order is not None:
            order[cursors[row]] = first_edge + edge
        cursors[row] += 1


def _by_row(rows: np.ndarray, n_rows: int, workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    """Return the order that sorts the edges by row, and the rows' lengths."""
    n_shares = max(1, min(workers.n_threads, len(rows) // max(2 * n_rows, PIECE_EDGES)))
    firsts = [len(rows) * share // n_shares for share in range(n_shares + 1)]
    cursors, order = np.zeros((1 + n_shares, n_rows), np.int32), np.empty(len(rows), np.int32)

    def walk(tables: np.ndarray, filled: np.ndarray | None, share: int) -> None:
        _take_places(rows[firsts[share] : firsts[share + 1]], firsts[share], tables[share], filled)

    workers.map(partial(walk, cursors[1:], None), range(n_shares))
    lengths = cursors.sum(axis=0, dtype=np.int64)
    cursors[0] = np.cumsum(lengths) - lengths
    for before, counts in itertools.pairwise(cursors):
        counts += before
    workers.map(partial(walk, cursors, order), range(n_shares))
    return order, lengths


class EdgeOrder:
    """Sorts edges by their keys. The arrays by edge are in that order."""

    def __init__(
        self, row_keys: np.ndarray, pair_keys: np.ndarray, weights: np.ndarray | None, workers: Workers
    ) -> None:
        self.row_keys, rows = _ranked(row_keys, workers)
        del row_keys
        self.order, self.row_lengths = _by_row(rows, len(self.row_keys), workers)
        del rows
        self.pair_keys, pairs = _ranked(pair_keys, workers)
        del pair_keys
        self.pair_of_edge = np.empty_like(pairs)
        first_edges = np.concatenate([[0], np.cumsum(self.row_lengths)])

        def sort_rows(bounds: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
            (first, stop), start = bounds, first_edges[bounds[0]]
            order = self.order[start : first_edges[stop]]
            row_starts = (np.arange(first, stop) * len(self.pair_keys)).repeat(self.row_lengths[first:stop])
            keys = row_starts + pairs.take(order)
            moves = np.argsort(keys)
            keys, order[:] = keys.take(moves), order.take(moves)
            self.pair_of_edge[start : first_edges[stop]] = keys - row_starts
            is_tied = np.zeros(len(keys), bool)
            is_tied[1:] = keys[1:] == keys[:-1]
            is_tied[:-1] |= is_tied[1:].copy()
            # One sort by all keys takes many times as long where ties are few.
            tied, keys = order[is_tied], keys[is_tied]
            order[is_tied] = tied[np.lexsort((tied, *([] if weights is None else [weights[tied]]), keys))]
            return start + np.flatnonzero(is_tied), keys

        first_rows = first_edges.searchsorted(np.arange(0, len(pairs), PIECE_EDGES)).tolist()
        ties = workers.map(sort_rows, itertools.pairwise([0, *first_rows[1:], len(self.row_keys)]))
        # The places of the edges that only their weights put in order, and keys that say which go together.
        self.tied, self.tie_keys = map(np.concatenate, zip(*ties, strict=True))


class OrderedEdges(EdgeOrder):
    """The edges of some projections. `origins` are their places among all of the network's."""

    def __init__(
        self,
        network: Network,
        types: Mapping[Projection, np.ndarray],
        row_keys_of: Callable[[Projection, CheckedEdges], np.ndarray],
        first_slots: Mapping[str, np.ndarray],
        port_stride: int,
        master_dtype: np.dtype,
        n_threads: int,
    ) -> None:
        """`types` has the projections, with their basis rows' ranks. An engine numbers its slots by row."""
        first_ranks, slots = _ranked_ports(network, first_slots, port_stride)
        n_types = max((int(ranks.max()) + 1 for ranks in types.values()), default=1)
        n_edges, ranges = sum(projection.n_edges for projection in types), edge_ranges(network)
        columns = [np.empty(n_edges, dtype) for dtype in (np.int64, np.int64, master_dtype, np.int32)]
        ends = itertools.accumulate((projection.n_edges for projection in types), initial=0)
        firsts = dict(zip(types, ends, strict=False))
        n_read = dict.fromkeys(types, 0)

        def take_turn(projection: Projection, edges: CheckedEdges) -> tuple[CheckedEdges, int]:
            n_read[projection] += len(edges)
            if n_read[projection] > projection.n_edges:
                projection.require_all_read(n_read[projection])
            return edges, n_read[projection] - len(edges)

        def fill(projection: Projection, turn: tuple[CheckedEdges, int]) -> None:
            (edges, start), origin = turn, ranges[projection.name].start
            ports = first_ranks[projection.target.name][edges.target] + edges.port
            values = (
                row_keys_of(projection, edges),
                ports * n_types + types[projection][edges.synapse_type],
                round_to(edges.weight, master_dtype),
                np.arange(origin + start, origin + start + len(edges)),
            )
            for column, of_piece in zip(columns, values, strict=True):
                column[firsts[projection] + start :][: len(edges)] = of_piece

        with Workers(n_threads) as workers:
            for projection in types:
                steps = partial(take_turn, projection), partial(fill, projection)
                if pieces := projection.pieces(workers.map):
                    workers.in_steps(pieces, operator.call, *steps, most_at_once=pieces_at_once(n_edges))
                else:
                    for edges in projection.chunks():
                        fill(projection, take_turn(projection, edges))
                projection.require_all_read(n_read[projection])
            super().__init__(columns.pop(0), columns.pop(0), columns.pop(0), workers)
            self.origins = np.empty_like(self.order)
            workers.map(lambda cut: columns[0].take(self.order[cut], out=self.origins[cut]), _cuts(n_edges))
        ports, self.pair_types = np.divmod(self.pair_keys, n_types)
        self.pair_slots = slots[ports]


def _ranked_ports(
    network: Network, first_slots: Mapping[str, np.ndarray], port_stride: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the rank of each cell's first port, and the slot of each rank."""
    first_ranks, slots = {}, list[np.ndarray]()
    for population in sorted(network.cell_populations, key=lambda population: population.name):
        rows = np.argsort(population.node_ids)
        n_ports = population.per_cell("n_ports")[rows]
        firsts = np.cumsum(n_ports) - n_ports
        first_ranks[population.name] = (sum(map(len, slots)) + firsts)[np.argsort(rows)]
        ports = np.arange(n_ports.sum()) - np.repeat(firsts, n_ports)
        slots.append(np.repeat(first_slots[population.name][rows], n_ports) + port_stride * ports)
    return first_ranks, np.concatenate(slots)


def phases(projection: Projection, edges: CheckedEdges, stages: Mapping[str, int]) -> np.ndarray:
    """Phase 1 + s has the edges without delay from cells of stage s, and phase 0 all others."""
    return (edges.delay_ticks == 0) * np.int64(1 + stages.get(projection.source.name, -1))
