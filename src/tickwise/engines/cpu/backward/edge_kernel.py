"""The kernel that passes one tick's gradients across rows of edges."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES, Kernel, Variable, Vector, joined
from tickwise.engines.cpu.backward.binned_vectors import BinnedVector, exponents, prefetch_sums, snapped_bits
from tickwise.engines.cpu.backward.edges import EDGE_LANES, ROW, load_record
from tickwise.numerics.dtypes import FLOAT64

# Sizes, and addresses. `credit` is a ring of [tick, source, lane]; `limbs` is [limb, edge].
EDGE_ARGUMENTS = (
    "n_sources",
    "ring_ticks",
    "n_edges",
    "pairs",
    "weights",
    "adjoints",
    "credit",
    "levels",
    "limbs",
)
_UNROLLED_EDGES = 4
# Pairs and weights are fetched this many edges early, and credit and counts this many rows.
_STREAM_EDGES_AHEAD, _ROWS_AHEAD = 512, 4
# The magic bits lie above twice this and a tick's steps below it, so a mask parts them once they are summed.
_OFFSET = 2**50

Record = Mapping[str, Vector]


@functools.cache
def edge_kernel(lanes: int, dtype: np.dtype, with_credit: bool, edges_ahead: int) -> str:
    """Return a kernel of (edge arguments, first row, end of rows, the tick's place in the ring, its counts).

    Counts are [tick, source, lane], and zero for sources whose weights are not trained.
    Adjoints are fetched `edges_ahead` edges before they are needed.
    """
    kernel = Kernel(5)
    arguments, first_row, stop_row, ring_place, counts = kernel.arguments
    crossing = _Crossing(kernel.load_words(arguments, EDGE_ARGUMENTS), ring_place, counts, lanes, dtype)
    with kernel.loop(first_row, stop_row, ROW.itemsize) as address:
        row = load_record(address, ROW)
        fired = crossing.fired(row)
        if with_credit:
            later = address + _ROWS_AHEAD * ROW.itemsize
            crossing.prefetch_row(load_record(kernel.where(later < stop_row, later, address), ROW))
            with kernel.when(row["n_twins"] == 1), kernel.either(fired.lane_bits() != 0) as branches:
                for has_fired, branch in zip((True, False), branches, strict=True):
                    with branch:
                        crossing.add_credit([row], edges_ahead, has_fired)
            with kernel.when(row["n_twins"] == 2):
                crossing.add_credit([row, load_record(address + ROW.itemsize, ROW)], 0, False)
        with kernel.when(fired.lane_bits() != 0):
            crossing.add_weight_gradients(row, fired, 0 if with_credit else edges_ahead)
    return kernel.finish()


class _Crossing:
    """Writes the parts of the kernel."""

    def __init__(
        self, given: Record, ring_place: Vector, counts: Vector, lanes: int, dtype: np.dtype
    ) -> None:
        self._kernel, self._given, self._ring_place, self._counts = counts.kernel, given, ring_place, counts
        self._lanes, self._dtype, self._vector_bytes = lanes, dtype, lanes * dtype.itemsize
        self._sums = (given["levels"], given["limbs"], given["n_edges"])

    def fired(self, row: Record) -> Vector:
        """Return the lanes in which a row adds to weight gradients here."""
        return (self._kernel.load(self._counts_of(row), np.uint8, self._lanes) != 0) & (row["is_tiled"] == 0)

    def prefetch_row(self, row: Record) -> None:
        self._kernel.prefetch(self._counts_of(row))
        self._prefetch_vector(self._credit_of(row))

    def add_credit(self, rows: Sequence[Record], edges_ahead: int, will_need_sums: bool) -> None:
        """Handle rows with the same pairs. A trial has one sum, edge after edge: the order fixes the bits."""
        kernel, dtype, start, n_edges = self._kernel, self._dtype, rows[0]["first_edge"], rows[0]["n_edges"]
        totals = [Variable(kernel.load(self._credit_of(row), dtype, self._lanes)) for row in rows]

        def add(edge: Vector) -> None:
            if edges_ahead:
                self._prefetch_vector(self._adjoints_of(edge + edges_ahead))
            adjoints = kernel.load(self._adjoints_of(edge), dtype, self._lanes)
            for row, total in zip(rows, totals, strict=True):
                weights = self._given["weights"] + dtype.itemsize * (row["first_edge"] - start)
                total.set(total.get() + kernel.load(weights + dtype.itemsize * edge, dtype) * adjoints)

        unrolled_stop = start + (n_edges & -_UNROLLED_EDGES)
        with kernel.loop(start, unrolled_stop, _UNROLLED_EDGES) as first:
            if edges_ahead:
                kernel.prefetch(self._given["pairs"] + 4 * (first + _STREAM_EDGES_AHEAD))
                kernel.prefetch(self._given["weights"] + dtype.itemsize * (first + _STREAM_EDGES_AHEAD))
            if will_need_sums:
                prefetch_sums(*self._sums, first + _UNROLLED_EDGES, dtype)
            for index in range(_UNROLLED_EDGES):
                add(first + index)
        with kernel.loop(unrolled_stop, start + n_edges) as edge:
            add(edge)
        for row, total in zip(rows, totals, strict=True):
            kernel.store(self._credit_of(row), total.get())

    def add_weight_gradients(self, row: Record, fired: Vector, edges_ahead: int) -> None:
        """A vector of sums takes all lanes' terms in registers. If a level must rise, it does so again."""
        kernel, stop = self._kernel, row["first_edge"] + row["n_edges"]
        with kernel.loop(row["first_edge"], stop, EDGE_LANES) as edge:
            if edges_ahead:
                for index in range(EDGE_LANES):
                    self._prefetch_vector(self._adjoints_of(edge + edges_ahead + index))
                prefetch_sums(*self._sums, edge + edges_ahead, self._dtype)
            in_row = kernel.constant(range(EDGE_LANES), np.int64) < stop - edge
            sums = BinnedVector(*self._sums, edge, self._dtype)
            steps, exponent = self._snapped_terms(row, fired, edge, sums)
            exponent = kernel.where(in_row, exponent, 0)
            with kernel.when(sums.is_too_low_for(exponent).lane_bits() != 0, likely=False):
                sums.raise_for(exponent)
                for first, again in zip(steps, self._snapped_terms(row, fired, edge, sums)[0], strict=True):
                    first.set(again.get())
            sums.add_and_store([kernel.where(in_row, step.get(), 0) for step in steps])

    def _snapped_terms(
        self, row: Record, fired: Vector, edge: Vector, sums: BinnedVector
    ) -> tuple[list[Variable], Vector]:
        """Return the steps that a vector of edges adds to each limb, and its terms' largest exponents."""
        kernel, dtype, magic_bits = self._kernel, self._dtype, sums.magic_bits()
        largest = Variable(kernel.constant(0, np.int64, EDGE_LANES))
        totals = [Variable(kernel.constant(_OFFSET, np.int64, EDGE_LANES)) for _ in magic_bits]
        adjoints = [self._adjoints_of(edge + index) for index in range(EDGE_LANES)]
        with kernel.each_lane(fired) as lane:
            count = kernel.load(self._counts_of(row) + lane, np.uint8).to(FLOAT64)
            values = joined([kernel.load(address + lane * dtype.itemsize, dtype, 1) for address in adjoints])
            largest.set(kernel.larger(largest.get(), exponents(values.to(FLOAT64) * count)))
            for total, word in zip(totals, snapped_bits(values, count, magic_bits), strict=True):
                total.set(total.get() + word)
        return [Variable((total.get() & (2 * _OFFSET - 1)) - _OFFSET) for total in totals], largest.get()

    def _adjoints_of(self, edge: Vector) -> Vector:
        pair = self._kernel.load(self._given["pairs"] + 4 * edge, np.uint32).to(np.int64)
        return self._given["adjoints"] + pair * self._vector_bytes

    def _counts_of(self, row: Record) -> Vector:
        return self._counts + (row["source"] - row["delay_ticks"] * self._given["n_sources"]) * self._lanes

    def _credit_of(self, row: Record) -> Vector:
        place = self._ring_place - row["delay_ticks"]
        place = place + self._kernel.where(place < 0, self._given["ring_ticks"], 0)
        return self._given["credit"] + (place * self._given["n_sources"] + row["source"]) * self._vector_bytes

    def _prefetch_vector(self, address: Vector) -> None:
        for offset in range(0, self._vector_bytes - VECTOR_BYTES + 1, VECTOR_BYTES):
            self._kernel.prefetch(address + offset)
