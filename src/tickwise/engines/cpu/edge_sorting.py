"""The loops over all edges that build a plan."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tickwise.engines.plan.interface import require_port_capacity
from tickwise.numerics.exact import step_exponents
from tickwise.runtime.loops import loop
from tickwise.runtime.threads import Workers

ROW = np.dtype([("first_edge", "i8"), ("n_edges", "i4"), ("key", "u4")])
RADIX = 256
_EDGES_PER_THREAD = 2**17


class Columns(NamedTuple):
    """What a piece of edges puts in the plan. What the plan does not keep is None."""

    source: np.ndarray
    target: np.ndarray
    delay_ticks: np.ndarray
    port: np.ndarray
    synapse_type: np.ndarray
    weight: np.ndarray | None
    origins: np.ndarray | None


class Codes(NamedTuple):
    """How a projection's rows, ports, delays and synapse types become slots, keys and types."""

    slot_of_row: np.ndarray
    slots_per_port: int
    key_of_row: np.ndarray
    key_per_tick: int
    types: np.ndarray | None


@loop
def put_edges(
    given: Columns, codes: Codes, positions: np.ndarray, edges: np.ndarray, notes: np.ndarray
) -> None:
    for index in range(len(positions)):
        source, target = np.uint32(given.source[index]), np.uint32(given.target[index])
        edge, note = edges[np.uint64(positions[index])], notes[np.uint64(positions[index])]
        edge.slot = codes.slot_of_row[target] + codes.slots_per_port * given.port[index]
        note.key = codes.key_of_row[source] + codes.key_per_tick * given.delay_ticks[index]
        if given.weight is not None:
            edge.weight = given.weight[index]
        if codes.types is not None:
            edge.type = codes.types[given.synapse_type[index]]
        if given.origins is not None:
            note.origin = given.origins[index]


@loop
def sort_by_key(
    bounds: np.ndarray,
    edges: np.ndarray,
    notes: np.ndarray,
    spare_edges: np.ndarray,
    spare_notes: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Sort each bucket's edges by the keys in their notes, stably."""
    for bucket in range(len(bounds) - 1):
        places = range(np.uint64(bounds[bucket]), np.uint64(bounds[bucket + 1]))
        is_sorted, largest = True, np.uint32(0)
        for edge in places:
            is_sorted &= notes[edge].key >= largest
            largest = max(largest, notes[edge].key)
        shift = 0
        while not is_sorted and largest >> shift:
            used = bins[: min(RADIX, (largest >> shift) + 1)]
            used[:] = 0
            for edge in places:
                used[np.uint8(notes[edge].key >> shift)] += 1
            n_before = 0
            for index, count in enumerate(used):
                used[index], n_before = n_before, n_before + count
            for edge in places:
                digit = np.uint8(notes[edge].key >> shift)
                place = np.uint64(used[digit])
                spare_edges[place], spare_notes[place], used[digit] = edges[edge], notes[edge], place + 1
            for edge in places:
                index = edge - places.start
                edges[edge], notes[edge] = spare_edges[index], spare_notes[index]
            shift += 8


@loop
def count_rows(bounds: np.ndarray, notes: np.ndarray, first_row: np.ndarray) -> int:
    """A row is a run of edges with one source and one delay. Note each bucket's first."""
    n_rows = 0
    for bucket in range(len(bounds) - 1):
        first_row[bucket], of_bucket = n_rows, notes[bounds[bucket] : bounds[bucket + 1]]
        n_rows += len(of_bucket) > 0
        for edge in range(1, len(of_bucket)):
            n_rows += of_bucket[edge].key != of_bucket[edge - 1].key
    first_row[len(bounds) - 1] = n_rows
    return n_rows


@loop
def list_rows(bounds: np.ndarray, notes: np.ndarray, rows: np.ndarray) -> None:
    """Every edge writes its row, since a branch at the ends of short rows would be hard to predict."""
    last = -1
    for bucket in range(len(bounds) - 1):
        key, n_edges = -1, 0
        for edge in range(np.uint64(bounds[bucket]), np.uint64(bounds[bucket + 1])):
            goes_on, key = notes[edge].key == key, notes[edge].key
            last, n_edges = last + 1 - goes_on, (n_edges & -goes_on) + 1
            row = rows[np.uint64(last)]
            row.first_edge, row.n_edges, row.key = edge + 1 - n_edges, n_edges, key


@loop
def take(values: np.ndarray, origins: np.ndarray, taken: np.ndarray) -> None:
    for edge in range(len(origins)):
        taken[edge] = values[origins[edge]]


@loop
def put(values: np.ndarray, places: np.ndarray, destination: np.ndarray) -> None:
    for edge in range(len(places)):
        destination[places[edge]] = values[edge]


def in_pieces(function: Callable[[slice], Any], n_edges: int, workers: Workers | None) -> list[Any]:
    """Call a function on stretches of some edges: one for each thread that has enough to do."""
    n_pieces = min(workers.n_threads, n_edges // _EDGES_PER_THREAD) if workers else 1
    if not workers or n_pieces < 2:
        return [function(slice(None))]
    return workers.map(
        function, [slice(n_edges * i // n_pieces, n_edges * (i + 1) // n_pieces) for i in range(n_pieces)]
    )


def scale_to_grids(
    slots: np.ndarray,
    types: np.ndarray,
    weights: np.ndarray,
    basis: np.ndarray,
    n_slots: int,
    workers: Workers | None = None,
) -> tuple[np.ndarray, bool]:
    """Choose each slot's grid, and put the weights in its steps.

    Return the steps' exponents, and whether all weights are whole steps.
    """
    largest_basis = np.abs(basis).max(axis=1)

    def terms(piece: slice) -> tuple[np.ndarray, ...]:
        return slots[piece], types[piece], weights[piece], largest_basis

    def survey(piece: slice) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros(n_slots), np.zeros(n_slots, np.int64)
        _survey_terms(*terms(piece), *found)
        return found

    largest_terms, counts = zip(*in_pieces(survey, len(slots), workers), strict=True)
    require_port_capacity(n_nonzero := reduce(np.add, counts))
    exponents = step_exponents(reduce(np.maximum, largest_terms), n_nonzero)
    factors = np.ldexp(1.0, -exponents)
    n_fractions = in_pieces(lambda piece: _scale_weights(*terms(piece), factors, False), len(slots), workers)
    return exponents, not any(n_fractions)


def snap_to_grids(slots: np.ndarray, types: np.ndarray, weights: np.ndarray, exponents: np.ndarray) -> None:
    """Round weights to whole steps, and give them their unit back. They only lose bits, so they still fit."""
    _scale_weights(slots, types, weights, np.ones(1), np.ldexp(1.0, exponents), True)


@loop
def _survey_terms(
    slots: np.ndarray,
    types: np.ndarray,
    weights: np.ndarray,
    largest_basis: np.ndarray,
    largest_term: np.ndarray,
    n_nonzero: np.ndarray,
) -> None:
    for edge in range(len(slots)):
        term = abs(np.float64(weights[edge])) * largest_basis[types[edge]]
        largest_term[slots[edge]] = max(largest_term[slots[edge]], term)
        n_nonzero[slots[edge]] += term > 0


@loop
def _scale_weights(
    slots: np.ndarray,
    types: np.ndarray,
    weights: np.ndarray,
    largest_basis: np.ndarray,
    factors: np.ndarray,
    snaps: bool,
) -> int:
    """Return how many are not whole afterwards."""
    n_fractions = 0
    for edge in range(len(slots)):
        weight = np.rint(weights[edge]) if snaps else weights[edge]
        # No grid bounds the weight of an edge whose basis row is zero, so it could overflow.
        weights[edge] = weight * factors[slots[edge]] if largest_basis[types[edge]] > 0 else 0
        n_fractions += weights[edge] != np.rint(weights[edge])
    return n_fractions
