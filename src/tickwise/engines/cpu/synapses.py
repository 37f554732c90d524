"""All edges onto this rank's cells, sorted by part, source and delay, with their weights in grid steps.

Edges on the gather route stand behind the other edges of their part, sorted by target.

Each part has a table of where its sources' edges begin. With many parts and few edges, those tables would
outgrow the edges, so neighbouring sources then share an entry: a bucket. Within it, the edges are sorted by
a key, which has the source's lowest bits above the delay.
"""

from collections.abc import Mapping

import numpy as np

from tickwise.engines.cpu import edge_sorting
from tickwise.engines.cpu.edge_passes import EdgePasses, LocalEdges, Sorting
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.parts import Part, SumForm, padded_width
from tickwise.engines.cpu.tiles import Tiles, are_dense, gathered_tiles
from tickwise.engines.plan.bases import distinct_basis_rows
from tickwise.engines.plan.interface import Setup
from tickwise.engines.plan.weights import edge_ranges
from tickwise.errors import InputError
from tickwise.network.population import Population
from tickwise.numerics.exact import limb_count
from tickwise.numerics.ticks import MAX_DELAY_TICKS
from tickwise.runtime.threads import Workers

COLUMN_ALIGNMENT = 16
# Gathering keeps a count for every source and every tick of the longest delay.
_MAX_HISTORY_BYTES = 2**26
# Looking up a source's rows costs about as much as this many edges.
_EDGES_PER_LOOKUP = 8
_FLOAT64_BIAS = 1023
_SMALL_TABLE, _EDGES_PER_ENTRY = 2**20, 8
_MOST_SOURCE_BITS = 32 - MAX_DELAY_TICKS.bit_length()


class Synapses:
    def __init__(
        self,
        layout: Layout,
        parts: list[Part],
        setup: Setup,
        mean_counts: Mapping[str, float],
        workers: Workers,
        with_weights: bool,
    ) -> None:
        """Unless it is made `with_weights`, those are left to `set_weights`."""
        self._layout, self.parts, route, master_dtype = layout, parts, setup.route, setup.master_dtype
        self._projections = [p for p in layout.network.projections.values() if not p.synapse]
        self._ranges = edge_ranges(layout.network)
        width = padded_width(max(placed.group.dynamics.port_width for placed in layout.groups))
        self.basis, self.types = distinct_basis_rows(self._projections, width)
        first_cells = [part.cells.start for part in parts]
        self._part_of_row = {
            n: np.searchsorted(first_cells, layout.sources[n], "right") - 1 for n in layout.slots
        }
        self.longest_delay = dict.fromkeys(layout.network.populations, 0)
        self._shortest_delay = dict.fromkeys(layout.network.populations, MAX_DELAY_TICKS)
        self.shortest_cell_delay = MAX_DELAY_TICKS

        self.source_mask, self.bucket_of_source = _buckets(layout, len(parts))
        # Each gathered population's first column in a tick's row of counts.
        self.columns: dict[str, int] = {}
        counts, weight_dtype = self._survey(workers)
        by_bucket = counts.sum(axis=0)
        self.has_edges = (by_bucket > 0)[self.bucket_of_source]
        self._agree_on_delays()
        self.delay_bits = max(self.longest_delay.values()).bit_length()
        self.n_columns = self.history_ticks = 0
        for name in layout.network.populations:
            if layout.network.populations[name].is_input:
                self._choose_route(name, route, mean_counts.get(name, 0.0), counts, by_bucket)
        typed = [("type", "u2")] if self.basis.tolist() != [[1.0]] else []
        self.edges = np.empty(
            by_bucket.sum(), [("slot", "u2"), *typed, ("weight", master_dtype or weight_dtype)]
        )
        # bounds[part] are the first edges of its buckets, then of its gathered edges, then their end.
        self.bounds = _bounds(counts, workers)
        del counts
        notes = self._place(workers, with_weights, with_origins=master_dtype is not None)
        self.places = workers.map(lambda index: self._sort(index, notes), range(len(parts)))
        self._list_rows(notes, workers)
        self.bounds = self.bounds[:, [0, -2, -1]]
        self.tiles = workers.map(lambda index: self._tiles(index, route), range(len(parts)))
        self.gathered_tiles = workers.map(self._gathered_tiles, range(len(parts)))
        self.scales = np.empty(layout.n_slots, np.uint16)
        self._origins = np.empty(0, np.int32) if master_dtype is None else notes["origin"].copy()
        self.forms = [self.possible_forms(part)[0] for part in parts]
        if with_weights:
            workers.map(self._scale_to_grid, range(len(parts)))

    def set_weights(self, weights: np.ndarray, workers: Workers) -> None:
        """Take the weights of all edges, projection after projection, and choose the grids anew."""

        def reweigh(index: int, helpers: Workers | None = None) -> None:
            of_part = slice(self.bounds[index, 0], self.bounds[index, -1])
            origins, taken = self._origins[of_part], self.edges["weight"][of_part]
            edge_sorting.in_pieces(
                lambda piece: edge_sorting.take(weights, origins[piece], taken[piece]), len(taken), helpers
            )
            self._scale_to_grid(index, helpers)

        # Where threads take whole trials, there can be far fewer parts than threads.
        if 2 * len(self.parts) <= workers.n_threads:
            for index in range(len(self.parts)):
                reweigh(index, workers)
        else:
            workers.map(reweigh, range(len(self.parts)))

    def possible_forms(self, part: Part) -> list[SumForm]:
        """The weights choose among these. Terms with a basis, and plastic edges, always count in steps."""
        if "type" in (self.edges.dtype.names or ()) or self._layout.network.plastic_projections:
            choices = [False]
        else:
            choices = [True] if limb_count(part.dtype) == 1 else [False, True]
        return [SumForm(part.port_width, part.dtype, on_grid) for on_grid in choices]

    def step_exponents(self, slots: slice) -> np.ndarray:
        return self.scales[slots].astype(int) - _FLOAT64_BIAS

    def load_loops(self) -> None:
        edges = np.zeros(2, self.edges.dtype)
        edge_sorting.take(edges["weight"].copy(), np.zeros(2, np.int32), edges["weight"])

    def _survey(self, workers: Workers) -> tuple[np.ndarray, type]:
        """Count edges by [part, bucket], with a last column for gathered ones. Find the weight dtype."""
        counts = np.zeros((len(self.parts), self.bucket_of_source[-1] + 2), np.int64)
        delays: list[tuple[Population, int, int]] = []
        dtypes: list[type] = [np.float32]

        def survey(local: LocalEdges) -> None:
            ticks, weight = local.edges.delay_ticks, local.edges.weight
            delays.append((local.projection.source, int(ticks.min()), int(ticks.max())))
            with np.errstate(all="ignore"):
                if weight.dtype != dtypes[-1] != np.float64 and (weight.astype("f4") != weight).any():
                    dtypes.append(np.float64)

        self._passes(workers).count(counts, survey)
        for source, shortest, longest in delays:
            self.longest_delay[source.name] = max(self.longest_delay[source.name], longest)
            self._shortest_delay[source.name] = min(self._shortest_delay[source.name], shortest)
            if not source.is_input:
                self.shortest_cell_delay = min(self.shortest_cell_delay, shortest)
        return counts, dtypes[-1]

    def _passes(self, workers: Workers) -> EdgePasses:
        buckets = {name: self._buckets_of(name) for name in self._layout.sources}
        buckets |= {name: np.full_like(buckets[name], self.bucket_of_source[-1] + 1) for name in self.columns}
        sortings = {
            p: Sorting(self._part_of_row[p.target.name], buckets[p.source.name]) for p in self._projections
        }
        return EdgePasses(self._layout, sortings, workers)

    def _buckets_of(self, population: str) -> np.ndarray:
        sources = self._layout.sources[population]
        return self.bucket_of_source[sources] if self.source_mask else sources

    def _agree_on_delays(self) -> None:
        extremes = np.array([-self.shortest_cell_delay, *self.longest_delay.values()])
        self._layout.ranks.allreduce(extremes, "max")
        self.shortest_cell_delay = -int(extremes[0])
        self.longest_delay = dict(zip(self.longest_delay, extremes[1:].tolist(), strict=True))

    def _choose_route(
        self, name: str, route: str, mean_count: float, counts: np.ndarray, by_bucket: np.ndarray
    ) -> None:
        sources = self._layout.sources[name]
        buckets = slice(self.bucket_of_source[sources[0]], self.bucket_of_source[sources[-1]] + 1)
        n_edges = by_bucket[buckets].sum()
        scatter_cost = min(mean_count, 1.0) * (n_edges + _EDGES_PER_LOOKUP * len(sources) * len(self.parts))
        history_ticks = max(self.history_ticks, self.longest_delay[name])
        n_columns = self.n_columns + -(-len(sources) // COLUMN_ALIGNMENT) * COLUMN_ALIGNMENT
        wanted = route == "gather" or (route == "auto" and n_edges < scatter_cost)
        if wanted and n_edges and history_ticks * n_columns <= _MAX_HISTORY_BYTES:
            self.columns[name] = self.n_columns
            self.n_columns, self.history_ticks = n_columns, history_ticks
            counts[:, -1] += counts[:, buckets].sum(axis=1)
            counts[:, buckets] = 0

    def _place(self, workers: Workers, with_weights: bool, with_origins: bool) -> np.ndarray:
        """Fill in the edges. Return notes on each: its key (if gathered, its place) and its origin."""
        layout, is_typed = self._layout, "type" in (self.edges.dtype.names or ())
        notes = np.empty(len(self.edges), [("key", "u4"), *[("origin", "i4")] * with_origins])
        # Rows of other ranks can have the part -1.
        first_slots = np.array([*(part.first_slot for part in self.parts), 0])
        slots = {name: layout.slots[name] - first_slots[parts] for name, parts in self._part_of_row.items()}
        keys = {name: self._keys(name) for name in layout.sources}

        def put(local: LocalEdges, positions: np.ndarray) -> None:
            projection, edges = local.projection, local.edges
            columns = edge_sorting.Columns(
                *(edges.source, edges.target, edges.delay_ticks, edges.port, edges.synapse_type),
                edges.weight if with_weights else None,
                local.origins(self._ranges[projection.name].start) if with_origins else None,
            )
            codes = edge_sorting.Codes(
                slots[projection.target.name],
                layout.lanes,
                *keys[projection.source.name],
                self.types[projection] if is_typed else None,
            )
            edge_sorting.put_edges(columns, codes, positions, self.edges, notes)

        self._passes(workers).place(self.bounds[:, :-1], self.bounds[:, 1:], put, with_origins)
        return notes

    def _keys(self, population: str) -> tuple[np.ndarray, int]:
        """Return the key of each row's edges without delay, and what a tick of delay adds."""
        sources = self._layout.sources[population]
        if population in self.columns:
            return self.columns[population] + np.arange(len(sources)), -self.n_columns
        return (sources.astype(np.int64) & self.source_mask) << self.delay_bits, 1

    def _sort(self, index: int, notes: np.ndarray) -> np.ndarray:
        """Sort a part's edges, and return the places of its gathered ones."""
        # Where each bucket has one key, a first run need not wait for the sort to be compiled.
        if self.source_mask or any(self._shortest_delay[n] < d for n, d in self.longest_delay.items()):
            bounds = self.bounds[index, :-1]
            longest = int(np.diff(bounds).max())
            spare = np.empty(longest, self.edges.dtype), np.empty(longest, notes.dtype)
            edge_sorting.sort_by_key(bounds, self.edges, notes, *spare, np.empty(edge_sorting.RADIX, int))
        gathered = slice(*self.bounds[index, -2:])
        order = np.argsort(self.edges["slot"][gathered], kind="stable")
        self.edges[gathered], notes[gathered] = self.edges[gathered].take(order), notes[gathered].take(order)
        return notes["key"][gathered].astype(np.int32)

    def _list_rows(self, notes: np.ndarray, workers: Workers) -> None:
        self.first_row = np.empty((len(self.parts), self.bounds.shape[1] - 1), np.int32)

        def count_part(index: int) -> int:
            return edge_sorting.count_rows(self.bounds[index, :-1], notes, self.first_row[index])

        def list_part(index: int) -> None:
            edge_sorting.list_rows(self.bounds[index, :-1], notes, self.rows[ends[index] : ends[index + 1]])
            self.first_row[index] += int(ends[index])

        ends = np.cumsum([0, *workers.map(count_part, range(len(self.parts)))])
        if ends[-1] >= 2**31:
            raise InputError(
                f"the network has {ends[-1]:,} pairs of source and delay; at most 2^31 are supported"
            )
        self.rows = np.empty(ends[-1], edge_sorting.ROW)
        workers.map(list_part, range(len(self.parts)))

    def _tiles(self, index: int, route: str) -> Tiles | None:
        rows, lanes = self.rows[self.first_row[index, 0] : self.first_row[index, -1]], self._layout.lanes
        if "type" in (self.edges.dtype.names or ()) or not len(rows):
            return None
        if route == "dense" or (route == "auto" and are_dense(rows, self.edges, lanes)):
            return Tiles(rows, self.edges, slice(*self.bounds[index, [0, -2]].tolist()), lanes)
        return None

    def _gathered_tiles(self, index: int) -> Tiles | None:
        """Where there are tiles, they take the edges' role in `places` too."""
        of_part = slice(*self.bounds[index, -2:].tolist())
        if "type" in (self.edges.dtype.names or ()):
            return None
        found = gathered_tiles(self.edges, of_part, self.places[index], self._layout.lanes)
        tiles, self.places[index] = found or (None, self.places[index])
        return tiles

    def _scale_to_grid(self, index: int, helpers: Workers | None = None) -> None:
        part = self.parts[index]
        edges = self.edges[self.bounds[index, 0] : self.bounds[index, -1]]
        typed = "type" in (edges.dtype.names or ())
        types = edges["type"] if typed else np.ndarray(len(edges), np.uint16, np.zeros(1), strides=(0,))
        exponents, are_whole = edge_sorting.scale_to_grids(
            edges["slot"], types, edges["weight"], self.basis, part.n_slots, helpers
        )
        self.scales[part.first_slot :][: part.n_slots] = exponents + _FLOAT64_BIAS
        form = self.forms[index] = self.possible_forms(part)[-1 if are_whole else 0]
        if form.on_grid:
            edge_sorting.snap_to_grids(edges["slot"], types, edges["weight"], exponents)
        for tiles in filter(None, (self.tiles[index], self.gathered_tiles[index])):
            tiles.take_weights(snapped=form.n_limbs == 1 and not form.on_grid)


def _bounds(counts: np.ndarray, workers: Workers) -> np.ndarray:
    """Return the running sum of all counts, with each part's start before its own."""
    bounds, parts = np.empty((len(counts), counts.shape[1] + 1), np.int64), range(len(counts))
    bounds[:, 0] = np.cumsum([0, *workers.map(np.sum, counts)])[:-1]

    def add_up(part: int) -> None:
        np.cumsum(counts[part], out=bounds[part, 1:])
        bounds[part, 1:] += bounds[part, 0]

    workers.map(add_up, parts)
    return bounds


def _buckets(layout: Layout, n_parts: int) -> tuple[int, np.ndarray]:
    """Return the mask of the bits that tell a bucket's sources apart, and each source's bucket."""
    room = max(_SMALL_TABLE, layout.network.n_edges // layout.ranks.size // _EDGES_PER_ENTRY)
    n_bits = min((n_parts * layout.n_sources // room).bit_length(), _MOST_SOURCE_BITS)
    buckets = np.arange(layout.n_sources, dtype=np.int32) >> n_bits
    if n_bits:
        # An input may take another route than its neighbours, so it starts a new bucket.
        firsts = [rows[0] for rows in layout.sources.values() if rows[0] >= layout.n_cells]
        buckets += np.searchsorted(firsts, np.arange(layout.n_sources), "right").astype(np.int32)
    return (1 << n_bits) - 1, buckets
