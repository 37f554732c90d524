"""The order in which credit adds up over edges, which fixes its bits. `docs/reference/numerics.md` states it.

A row is the edges of one source and one delay. A pair is a port of a cell with a row of the basis. Within a
row, edges go by pair, then by weight, and then as they were given. Pairs go by the population's name, the
node id, the port and the basis row's values: by nothing that depends on the order of files.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from tickwise.engines.plan.weights import edge_ranges
from tickwise.network.network import Network
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.numerics.dtypes import round_to


class EdgeOrder:
    """Sorts edges by their keys. The arrays by edge are in that order."""

    def __init__(self, row_keys: np.ndarray, pair_keys: np.ndarray, weights: np.ndarray | None) -> None:
        row_of_edge, self.row_keys = pd.factorize(row_keys, sort=True)
        pair_of_edge, self.pair_keys = pd.factorize(pair_keys, sort=True)
        self.row_lengths = np.bincount(row_of_edge, minlength=len(self.row_keys))
        keys = row_of_edge * len(self.pair_keys) + pair_of_edge
        del row_of_edge
        self.order = np.argsort(keys)
        keys = keys[self.order]
        is_tied = np.zeros(len(keys), bool)
        is_tied[1:] = keys[1:] == keys[:-1]
        is_tied[:-1] |= is_tied[1:].copy()
        # The places of the edges that only their weights put in order, and keys that say which go together.
        self.tied, self.tie_keys = np.flatnonzero(is_tied), keys[is_tied]
        # One sort by all keys takes many times as long where ties are few.
        tied = self.order[self.tied]
        self.order[self.tied] = tied[
            np.lexsort((tied, *([] if weights is None else [weights[tied]]), self.tie_keys))
        ]
        self.pair_of_edge = pair_of_edge[self.order]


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
    ) -> None:
        """`types` has the projections, with their basis rows' ranks. An engine numbers its slots by row."""
        first_ranks, slots = _ranked_ports(network, first_slots, port_stride)
        n_types = max((int(ranks.max()) + 1 for ranks in types.values()), default=1)
        n_edges, n_read, ranges = sum(projection.n_edges for projection in types), 0, edge_ranges(network)
        columns = [np.empty(n_edges, dtype) for dtype in (np.int64, np.int64, master_dtype, np.int32)]
        for projection, ranks in types.items():
            origin = ranges[projection.name].start
            for edges in projection.chunks():
                ports = first_ranks[projection.target.name][edges.target] + edges.port
                values = (
                    row_keys_of(projection, edges),
                    ports * n_types + ranks[edges.synapse_type],
                    round_to(edges.weight, master_dtype),
                    np.arange(origin, origin + len(edges)),
                )
                for column, of_chunk in zip(columns, values, strict=True):
                    column[n_read : n_read + len(edges)] = of_chunk
                n_read, origin = n_read + len(edges), origin + len(edges)
        super().__init__(columns.pop(0), columns.pop(0), columns.pop(0))
        self.origins = columns[0][self.order]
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
