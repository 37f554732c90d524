"""The kernel that takes a span of cells one tick back, made from the adjoint of the cell's program."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.compiler.lowering import Lowering, flushed
from tickwise.compiler.vector import VECTOR_BYTES, Kernel, Vector, transposed
from tickwise.engines.cpu.backward.edges import PAIR
from tickwise.engines.cpu.constants import CONSTANT_ARGUMENTS, ConstantsForm
from tickwise.engines.cpu.layout import PlacedGroup, block_dtype, offset_of
from tickwise.engines.cpu.tape import BITS
from tickwise.engines.gradients.programs import ARRIVAL, CREDIT, is_tally
from tickwise.engines.plan.tracing import CURRENT, of_kind
from tickwise.numerics.dtypes import FLOAT32
from tickwise.runtime.machine_code import has_float16

_SIZES = ("first_cell", "n_cells", "tape_offset", "trial_bytes", "stream_bytes")
_ADDRESSES = ("carried", "first_pair", "slot_pairs", "adjoints", "basis", *CONSTANT_ARGUMENTS)
# The edges' work drives the cells' adjoints out of the cache in every tick, so they are fetched early.
_CELLS_AHEAD = 3


def stream_keys(adjoint: Program) -> list[Any]:
    """Return the inputs and outputs that are arrays of [tick, cell, lane], `stream_bytes` to a tick."""
    keys = [*adjoint.inputs, *adjoint.outputs]
    return [key for key in keys if key[0] in ("seed", ARRIVAL) or key == CURRENT]


def adjoint_arguments(adjoint: Program) -> list[Any]:
    return [*_SIZES, *_ADDRESSES, *stream_keys(adjoint)]


def carried_record(adjoint: Program, lanes: int) -> np.dtype:
    """A tally's cotangent never changes, so it is held as float32 where it is only read as that."""
    carried = of_kind(adjoint.outputs, "carried")
    for name in filter(is_tally, carried):
        readers = [node for node in adjoint.nodes if any(arg is carried[name] for arg in node.args)]
        if {(node.op, node.dtype) for node in readers} == {("cast", FLOAT32)}:
            carried[name] = readers[0]
    return block_dtype(carried, lanes)


def adjoint_kernel(
    placed: PlacedGroup,
    adjoint: Program,
    constants: ConstantsForm,
    lanes: int,
    dtype: np.dtype,
    n_bases: int,
    past_caches: bool,
) -> str:
    """Return a kernel of (adjoint arguments, ticks since the pass began, the tick's tape, its credit).

    It takes and clears the credit, and writes the adjoint of every pair of its cells. Where those go
    `past_caches`, their old values are not read in first.
    """
    kernel, vector_bytes = Kernel(4), lanes * dtype.itemsize
    arguments, elapsed, tapes, credits = kernel.arguments
    span = kernel.load_words(arguments, adjoint_arguments(adjoint))
    shared, record = constants.load_shared(span), carried_record(adjoint, lanes)
    write = kernel.store_past_caches if past_caches else kernel.store

    with kernel.loop(0, (span["n_cells"] + (placed.lanes - 1)) >> (placed.lanes.bit_length() - 1)) as block:
        tape = tapes + span["tape_offset"] + block * placed.tape_block.itemsize
        by_cell = _transposed_tape(placed, tape, span["trial_bytes"], lanes)
        varying, n_left = constants.block_address(span, block), span["n_cells"] - block * placed.lanes
        with kernel.loop(0, kernel.where(n_left < placed.lanes, n_left, placed.lanes)) as place:
            cell = block * placed.lanes + place
            carried, credit = (
                span["carried"] + cell * record.itemsize,
                credits + (span["first_cell"] + cell) * vector_bytes,
            )
            for address, n_bytes in ((carried, record.itemsize), (credit, vector_bytes)):
                for offset in range(0, n_bytes, VECTOR_BYTES):
                    kernel.prefetch(address + _CELLS_AHEAD * n_bytes + offset)
            in_stream = elapsed * span["stream_bytes"] + cell * vector_bytes

            def read(key: Any, held: np.dtype) -> Vector:
                match key:
                    case "carried", name:
                        return kernel.load(carried + offset_of(record, name), record[name].base, lanes).to(
                            held
                        )
                    case "tape", name if placed.tape_block[name].base == BITS:
                        words = kernel.load(by_cell[name], np.uint32, lanes)
                        is_set = words & (kernel.constant(1, np.uint32) << place.to(np.uint32)) != 0
                        return kernel.where(is_set, kernel.constant(1, held), 0)
                    case "tape", name:
                        return kernel.load(by_cell[name] + place * (lanes * held.itemsize), held, lanes)
                    case "constant", name if name in shared:
                        return shared[name]
                    case "constant", name:
                        return kernel.load(
                            varying + offset_of(constants.varying, name) + place * held.itemsize, held
                        )
                return kernel.load(credit if key == CREDIT else span[key] + in_stream, held, lanes)

            emitted = Lowering(kernel, lanes, read, has_float16()).emit(adjoint.outputs.values())
            values = dict(zip(adjoint.outputs, emitted, strict=True))
            kernel.store(credit, kernel.constant(0, dtype, lanes))
            for name, node in of_kind(adjoint.outputs, "carried").items():
                if node.payload != ("carried", name):
                    kernel.store(
                        carried + offset_of(record, name), flushed(values["carried", name], node.dtype)
                    )
            for key in (key for key in stream_keys(adjoint) if key in values):
                kernel.store(span[key] + in_stream, values[key])
            width = placed.group.dynamics.port_width
            for port in range(placed.group.dynamics.n_ports):
                slot = block * placed.slots_per_block + port * placed.lanes + place
                _write_pairs(
                    span,
                    slot,
                    [values["port", port * width + basis] for basis in range(width)],
                    n_bases,
                    write,
                )
    if past_caches:
        kernel.fence()
    return kernel.finish()


def _transposed_tape(placed: PlacedGroup, tape: Vector, trial_bytes: Vector, lanes: int) -> dict[str, Vector]:
    """Turn a block's tape from [trial, cell] to [cell, trial], and return where each value now lies."""
    kernel, places = tape.kernel, {}
    for name in placed.tape_block.names or ():
        held = placed.tape_block[name].base
        if held == BITS:
            places[name] = _words_by_trial(
                placed, tape + offset_of(placed.tape_block, name), trial_bytes, lanes
            )
            continue
        places[name] = kernel.scratch(placed.lanes * lanes * held.itemsize)
        # Square tiles keep the shuffles in registers.
        tile = min(lanes, placed.lanes)
        with kernel.loop(0, lanes, tile) as first_trial:
            start = tape + offset_of(placed.tape_block, name) + first_trial * trial_bytes
            for trial in range(tile):
                kernel.prefetch(start + trial * trial_bytes + placed.tape_block.itemsize + VECTOR_BYTES)
            rows = [kernel.load(start + trial * trial_bytes, held, placed.lanes) for trial in range(tile)]
            for cell, column in enumerate(transposed(rows)):
                kernel.store(places[name] + (cell * lanes + first_trial) * held.itemsize, column)
    return places


def _words_by_trial(placed: PlacedGroup, bits: Vector, trial_bytes: Vector, lanes: int) -> Vector:
    """Copy the bits of each trial's block into a word of 32, and return where those lie."""
    kernel, words = bits.kernel, bits.kernel.scratch(4 * lanes)
    with kernel.loop(0, lanes) as trial:
        of_block = kernel.load(bits + trial * trial_bytes, f"u{placed.lanes // 8}")
        kernel.store(words + 4 * trial, of_block.to(np.uint32))
    return words


def _write_pairs(
    span: Mapping[Any, Vector],
    slot: Vector,
    by_basis: list[Vector],
    n_bases: int,
    write: Callable[[Vector, Vector], None],
) -> None:
    kernel, dtype, lanes = slot.kernel, by_basis[0].dtype, by_basis[0].lanes or 1
    start, stop = (kernel.load(span["first_pair"] + 8 * (slot + offset), np.int64) for offset in (0, 1))
    with kernel.loop(start, stop) as index:
        synapse_type, place = (
            kernel.load(span["slot_pairs"] + index * PAIR.itemsize + offset_of(PAIR, name), np.uint32).to(
                np.int64
            )
            for name in PAIR.names or ()
        )
        row = span["basis"] + synapse_type * (n_bases * dtype.itemsize)
        terms = [
            kernel.load(row + basis * dtype.itemsize, dtype) * adjoint
            for basis, adjoint in enumerate(by_basis)
        ]
        write(span["adjoints"] + place * (lanes * dtype.itemsize), sum(terms[1:], terms[0]))
