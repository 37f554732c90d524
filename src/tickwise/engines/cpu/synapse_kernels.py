"""The routes by which edges add their terms to a part's sums. All add the same exact values."""

import functools

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES, Kernel, Vector, joined
from tickwise.engines.cpu.layout import offset_of
from tickwise.engines.cpu.parts import SumForm, padded_width
from tickwise.numerics.dtypes import FLOAT64
from tickwise.numerics.exact import split_into_limbs

# A row that is due: its first edge, the edge after its last, and the source's count.
DUE_WORDS = 3
_ROWS_AHEAD, _ALIKE_ROWS = 2, 4
_LINES_AHEAD = 4
# Scattering waits for its edges. It fetches a row's first lines early, and the rest along an earlier row.
_HEAD_LINES, _HEAD_ROWS_AHEAD, _REST_ROWS_AHEAD = 3, 8, 3
# Edges with a synapse type are bound by the number of instructions, so their loop takes several at a time.
# Their rows are long and uneven, and an earlier row is often too short to fetch all of one.
_UNROLLED_EDGES, _TYPED_HEAD_LINES, _TYPED_LINES_AHEAD = 4, 8, 12
# So many entries must be readable behind the last that is due.
SPARE_ROWS = max(_ROWS_AHEAD, _ALIKE_ROWS, _HEAD_ROWS_AHEAD)


class _Terms:
    """Adds one edge's `count × weight × basis` to its slot."""

    def __init__(self, edge: np.dtype, n_bases: int, form: SumForm) -> None:
        self._edge, self._n_bases, self._form = edge, n_bases, form
        self._width, self._slot_bytes = padded_width(form.port_width), form.slot_bytes

    def add(self, edge: Vector, count: Vector, basis: Vector, sums: Vector) -> None:
        kernel = edge.kernel

        def field(name: str) -> Vector:
            if name != "weight" and "type" in (self._edge.names or ()):
                # Loads are scarcer than shifts, so the slot and the type come in one word.
                return (kernel.load(edge, np.uint32) >> 8 * offset_of(self._edge, name)) & 0xFFFF
            return kernel.load(edge + offset_of(self._edge, name), self._edge[name])

        term = field("weight").to(FLOAT64).spread(self._width)
        if "type" in (self._edge.names or ()):
            term = term * kernel.load(
                basis + field("type").to(np.int64) * (8 * self._n_bases), FLOAT64, self._width
            )
        limbs = term if self._form.on_grid else joined(split_into_limbs(term, self._form.n_limbs))
        slot = sums + field("slot").to(np.int64) * self._slot_bytes
        kernel.store(slot, limbs.exact_fma(count, kernel.load(slot, FLOAT64, limbs.lanes)))


@functools.cache
def scatter_kernel(edge: np.dtype, n_bases: int, form: SumForm) -> str:
    """Return a kernel of (edges, basis, sums, due rows, their number), which walks each row that is due."""
    terms, kernel = _Terms(edge, n_bases, form), Kernel(5)
    edges, basis, sums, due, n_due = kernel.arguments
    row_bytes, is_typed = 8 * DUE_WORDS, "type" in (edge.names or ())
    head_lines = _TYPED_HEAD_LINES if is_typed else _HEAD_LINES

    def first_edge(row: Vector) -> Vector:
        return edges + edge.itemsize * kernel.load(row, np.int64)

    def fetch_head(row: Vector) -> None:
        for line in range(head_lines):
            kernel.prefetch(first_edge(row) + line * VECTOR_BYTES)

    for index in range(_HEAD_ROWS_AHEAD):
        fetch_head(kernel.where(n_due > index, due + index * row_bytes, due))
    with kernel.loop(due, due + row_bytes * n_due, row_bytes) as row:
        fetch_head(row + _HEAD_ROWS_AHEAD * row_bytes)
        start, stop = first_edge(row), edges + edge.itemsize * kernel.load(row + 8, np.int64)
        count = kernel.load(row + 16, np.int64).to(FLOAT64)
        ahead = first_edge(row + _REST_ROWS_AHEAD * row_bytes) + head_lines * VECTOR_BYTES - start
        rest = start
        if is_typed:
            n_edges = kernel.load(row + 8, np.int64) - kernel.load(row, np.int64)
            rest = start + edge.itemsize * (n_edges & -_UNROLLED_EDGES)
            with kernel.loop(start, rest, _UNROLLED_EDGES * edge.itemsize) as first:
                kernel.prefetch(first + ahead)
                kernel.prefetch(first + _TYPED_LINES_AHEAD * VECTOR_BYTES)
                for index in range(_UNROLLED_EDGES):
                    terms.add(first + index * edge.itemsize, count, basis, sums)
        with kernel.loop(rest, stop, edge.itemsize) as edge_address:
            kernel.prefetch(edge_address + ahead)
            terms.add(edge_address, count, basis, sums)
    return kernel.finish()


@functools.cache
def dense_kernel(weight_dtype: np.dtype, lanes: int, form: SumForm, rows_are_alike: bool) -> str:
    """Like the scatter kernel, with the tiles' weights and first slots in place of edges and basis.

    With one limb, the weights are snapped already. Rows that reach the same slots are added several at once.
    """
    kernel, tile_bytes, row_bytes = Kernel(5), lanes * weight_dtype.itemsize, 8 * DUE_WORDS
    weights, first_slots, sums, due, n_due = kernel.arguments

    def add(first: Vector, stop: Vector, n_rows: int) -> None:
        with kernel.loop(first, stop, n_rows * row_bytes) as group:
            rows = [
                _due_row(group + n * row_bytes, weights, tile_bytes, max(n_rows, _ROWS_AHEAD))
                for n in range(n_rows)
            ]
            start, end, _ = rows[0]
            with kernel.loop(start, end) as tile:
                slots = sums + kernel.load(first_slots + 2 * tile, np.uint16).to(np.int64) * form.slot_bytes
                total = kernel.load(slots, FLOAT64, lanes * form.n_limbs)
                for own_start, _, count in rows:
                    tile_weights = kernel.load(
                        weights + (own_start - start + tile) * tile_bytes, weight_dtype, lanes
                    )
                    total = _by_slot(_tile_limbs(tile_weights, form.n_limbs)).exact_fma(count, total)
                kernel.store(slots, total)

    rest = due + row_bytes * (n_due & -_ALIKE_ROWS) if rows_are_alike else due
    if rows_are_alike:
        add(due, rest, _ALIKE_ROWS)
    add(rest, due + row_bytes * n_due, 1)
    return kernel.finish()


def _tile_limbs(weights: Vector, n_limbs: int) -> list[Vector]:
    terms = weights.to(FLOAT64)
    return [terms] if n_limbs == 1 else split_into_limbs(terms, n_limbs)


def _by_slot(limbs: list[Vector]) -> Vector:
    lanes = limbs[0].lanes or 1
    return joined(limbs).pick([limb * lanes + lane for lane in range(lanes) for limb in range(len(limbs))])


def _due_row(row: Vector, items: Vector, item_bytes: int, n_ahead: int) -> list[Vector]:
    """Return its start, stop and count, and prefetch the beginning of a later one."""
    kernel = row.kernel
    coming = items + item_bytes * kernel.load(row + 8 * DUE_WORDS * n_ahead, np.int64)
    for line in range(_LINES_AHEAD):
        kernel.prefetch(coming + line * VECTOR_BYTES)
    start, stop, count = (kernel.load(row + 8 * word, np.int64) for word in range(DUE_WORDS))
    return [start, stop, count.to(FLOAT64)]


@functools.cache
def gather_kernel(edge: np.dtype, n_bases: int, form: SumForm) -> str:
    """Return a kernel of (edges, basis, sums, places, their number, this tick's row of counts).

    It walks all edges, target by target. Each finds its count at its place, relative to the row.
    """
    terms, kernel = _Terms(edge, n_bases, form), Kernel(6)
    edges, basis, sums, places, n_edges, counts = kernel.arguments
    with kernel.loop(0, n_edges) as index:
        count = kernel.load(counts + kernel.load(places + 4 * index, np.int32).to(np.int64), np.uint8)
        terms.add(edges + edge.itemsize * index, count.to(FLOAT64), basis, sums)
    return kernel.finish()


@functools.cache
def gather_tiles_kernel(weight_dtype: np.dtype, lanes: int, form: SumForm) -> str:
    """Like the gather kernel, with tiles for edges, and each one's (first slot, first place) for places."""
    kernel, tile_bytes = Kernel(6), lanes * weight_dtype.itemsize
    weights, _, sums, firsts, n_tiles, counts = kernel.arguments
    with kernel.loop(0, n_tiles) as tile:
        slot, place = (kernel.load(firsts + 8 * tile + offset, np.int32).to(np.int64) for offset in (0, 4))
        count = kernel.load(counts + place, np.uint8, lanes).to(np.int32).to(FLOAT64)
        limbs = _tile_limbs(kernel.load(weights + tile * tile_bytes, weight_dtype, lanes), form.n_limbs)
        terms, slots = _by_slot([limb * count for limb in limbs]), sums + slot * form.slot_bytes
        kernel.store(slots, terms + kernel.load(slots, FLOAT64, terms.lanes))
    return kernel.finish()
