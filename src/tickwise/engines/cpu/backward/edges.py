"""The edges that gradients cross, by source and delay, and within such a row in the canonical order.

A pair is a slot with a synapse type. The basis is contracted once per pair, and an edge reads the result.
"""

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES, Vector
from tickwise.engines.cpu.edge_sorting import take
from tickwise.engines.cpu.layout import offset_of
from tickwise.engines.cpu.parts import equal_shares
from tickwise.engines.cpu.plan import CompiledNetwork
from tickwise.engines.gradients.interface import Request
from tickwise.engines.plan.edge_order import OrderedEdges, phases
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.numerics.dtypes import round_to
from tickwise.runtime.loops import loop

# Two rows with the same pairs pass credit together: the first has `n_twins` 2, and the second 0.
ROW = np.dtype(
    [
        *((name, "i4") for name in ("first_edge", "n_edges", "delay_ticks", "source")),
        *((name, "i2") for name in ("n_twins", "is_tiled")),
    ]
)
PAIR = np.dtype([("type", "i4"), ("place", "i4")])
# Weight gradients are updated this many edges at a time. Unused edges stand around each share of the rows,
# so that its vectors do not reach into another's.
EDGE_LANES = 8
_GAP_EDGES = 2 * EDGE_LANES
# Adjoints are fetched so many edges before they are needed: earlier, if they are too many for the caches.
EDGES_AHEAD, EDGES_FAR_AHEAD, _CACHED_BYTES = 48, 112, 2**25
# Rows either pass credit back, or only add to weight gradients.
WITH_CREDIT, WEIGHTS_ONLY, N_KINDS = 0, 1, 2
_EDGES_PER_ROW_OVERHEAD = 8
# Rows go by delay within bands of sources, since neighbours with one delay tend to share their pairs.
# A band is short, so that it has few classes of sources, and their pairs stay in the cache between delays.
_SOURCES_PER_BAND = 64
# A member's rows are cut into several shares where each is still worth a claim, so that others can help out.
_EDGES_PER_SHARE, _MOST_SHARES_PER_MEMBER = 2**14, 64


def load_record(address: Vector, record: np.dtype) -> dict[str, Vector]:
    """Load a record of integers in a kernel."""
    load = address.kernel.load
    return {
        name: load(address + offset_of(record, name), record[name]).to(np.int64)
        for name in record.names or ()
    }


@loop
def _pair_twins(rows: np.ndarray, pairs: np.ndarray) -> None:
    for index in range(1, len(rows)):
        first, second = rows[index - 1], rows[index]
        # Rows of two shares have a gap between them.
        if first.n_twins == 1 and first.n_edges == second.n_edges == second.first_edge - first.first_edge:
            n_same = 0
            while (
                n_same < first.n_edges
                and pairs[first.first_edge + n_same] == pairs[second.first_edge + n_same]
            ):
                n_same += 1
            if n_same == first.n_edges:
                first.n_twins, second.n_twins = 2, 0


class BackwardEdges:
    """Rows are ordered by (phase, kind, share). Each member has `shares_per_member` consecutive shares."""

    def __init__(
        self,
        compiled: CompiledNetwork,
        request: Request,
        master_dtype: np.dtype,
        edge_dtype: np.dtype,
        n_members: int,
    ) -> None:
        self._layout, layout, synapses = compiled.layout, compiled.layout, compiled.synapses
        network, self._stages = layout.network, layout.network.stages
        self.trained_sources = {network.projections[name].source.name for name in request.weights}
        self._credited = {population.name for population in network.cell_populations} | set(request.inputs)
        needed = self._credited | self.trained_sources
        types = {p: ranks for p, ranks in synapses.types.items() if p.source.name in needed}
        self.longest_delay = max(synapses.longest_delay[name] for name in needed)
        self._n_bands = layout.n_sources // _SOURCES_PER_BAND + 1
        self.basis = round_to(synapses.basis, edge_dtype)

        edges = OrderedEdges(
            network, types, self._row_keys, layout.slots, layout.lanes, master_dtype, n_members
        )
        place_of_pair = self._list_pairs(edges.pair_slots, edges.pair_types)
        fitting = len(edges.origins) // (_EDGES_PER_SHARE * n_members * layout.n_stages)
        self.shares_per_member = min(max(fitting, 1), _MOST_SHARES_PER_MEMBER) if n_members > 1 else 1
        share_of_row = self._list_rows(edges.row_keys, edges.row_lengths, n_members * self.shares_per_member)

        n_places = len(edges.origins) + _GAP_EDGES * len(self.first_row) + EDGES_FAR_AHEAD + EDGE_LANES
        used = np.arange(len(edges.origins)) + _GAP_EDGES * np.repeat(share_of_row + 1, self.rows["n_edges"])
        self.pairs, self.origins = np.zeros(n_places, np.int32), np.full(n_places, -1, np.int32)
        self.pairs[used], self.origins[used] = place_of_pair[edges.pair_of_edge], edges.origins
        self.weights = np.zeros(n_places, edge_dtype)
        _pair_twins(self.rows, self.pairs)

    def outgrow_caches(self, lanes: int) -> bool:
        """Whether the pairs' adjoints come from main memory. Narrow ones share their cache lines."""
        vector_bytes = lanes * self.weights.itemsize
        return vector_bytes >= VECTOR_BYTES and len(self.slot_pairs) * vector_bytes > _CACHED_BYTES

    def set_weights(self, weights: np.ndarray, places: slice) -> None:
        if len(weights):
            take(weights, self.origins[places], self.weights[places])

    def _row_keys(self, projection: Projection, edges: CheckedEdges) -> np.ndarray:
        source = projection.source.name
        kind = phases(projection, edges, self._stages) * N_KINDS
        kind += WITH_CREDIT if source in self._credited else WEIGHTS_ONLY
        bands, in_band = np.divmod(self._layout.sources[source][edges.source], _SOURCES_PER_BAND)
        delays = (kind * self._n_bands + bands) * (self.longest_delay + 1) + edges.delay_ticks
        return delays * _SOURCES_PER_BAND + in_band

    def _list_pairs(self, slots: np.ndarray, types: np.ndarray) -> np.ndarray:
        """List each slot's pairs. They are stored type by type, so that one class of sources reads few."""
        places = np.empty(len(slots), np.int32)
        places[np.lexsort((slots, types))] = np.arange(len(slots))
        by_slot = np.argsort(slots, kind="stable")
        self.slot_pairs = np.rec.fromarrays([types[by_slot], places[by_slot]], dtype=PAIR)
        self.first_pair = slots[by_slot].searchsorted(np.arange(self._layout.n_slots + 1))
        return places

    def _list_rows(self, row_keys: np.ndarray, n_edges: np.ndarray, n_shares: int) -> np.ndarray:
        rest, in_band = np.divmod(row_keys, _SOURCES_PER_BAND)
        rest, delay_ticks = np.divmod(rest, self.longest_delay + 1)
        kinds, bands = np.divmod(rest, self._n_bands)
        shares = kinds * n_shares
        for kind in np.unique(kinds):
            shares[kinds == kind] += equal_shares(n_edges[kinds == kind] + _EDGES_PER_ROW_OVERHEAD, n_shares)
        self.rows = np.zeros(len(row_keys), ROW)
        self.rows["first_edge"] = np.cumsum(n_edges) - n_edges + _GAP_EDGES * (shares + 1)
        self.rows["n_edges"], self.rows["n_twins"] = n_edges, 1
        self.rows["delay_ticks"], self.rows["source"] = delay_ticks, bands * _SOURCES_PER_BAND + in_band
        self.first_row = shares.searchsorted(np.arange(self._layout.n_stages * N_KINDS * n_shares + 1))
        return shares
