"""The compiled loop over ticks, last first. Members share the cells, meet, share the rows, and meet."""

import functools
from typing import NamedTuple

import numpy as np

from tickwise.compiler.vector import Kernel
from tickwise.engines.cpu.backward.edges import N_KINDS
from tickwise.numerics.binned import LIMB_RATIO
from tickwise.runtime.loops import address_of, call_kernel, inlined, loop
from tickwise.runtime.threads import meet

# A member that is done with its rows helps so many of its neighbours. To ask all would take too long.
_MOST_HELPED = 3


class Work(NamedTuple):
    """`spans` are (kernel, arguments) by member and stage. `row_addresses` are by phase, kind and share."""

    spans: np.ndarray
    first_span: np.ndarray
    n_stages: int
    edge_kernels: np.ndarray
    edge_arguments: int
    row_addresses: np.ndarray
    shares_per_member: int
    # Each member has a row, whose first word counts its shares that somebody has claimed in this phase.
    claims: np.ndarray
    claim_kernel: int
    # 32-bit words: a ring of [tick, word], of which each tick's last go to `input_credit`.
    credit: np.ndarray
    input_credit: np.ndarray
    # The kernels are 0 where there are no tiles. Each member has a first block, row and tile.
    history_kernel: int
    tile_kernel: int
    tile_arguments: int
    first_block: np.ndarray
    first_tiled_row: np.ndarray
    first_tile: np.ndarray


class Piece(NamedTuple):
    """Ticks counted from the start of the pass, with the tape and the counts of the first."""

    start: int
    stop: int
    tape: int
    tape_bytes: int
    counts: int
    count_bytes: int


@functools.cache
def claim_kernel() -> str:
    """Return a kernel that adds 1 to the word at an address, atomically, and returns what was there."""
    kernel = Kernel(1)
    (address,), one = kernel.arguments, kernel.constant(1, np.int64)
    word = kernel.builder.inttoptr(address.ir, one.ir.type.as_pointer())
    return kernel.finish(one.like(kernel.builder.atomic_rmw("add", word, one.ir, "monotonic")))


@loop
def run_ticks_back(work: Work, piece: Piece, member: int, barrier: np.ndarray) -> None:
    """With a barrier for one, this thread does the shares of all members."""
    n_members = len(work.first_tile) - 1
    members = range(member, member + 1 if len(barrier) > 2 else n_members)
    for tick in range(piece.stop - 1, piece.start - 1, -1):
        place = tick % len(work.credit)
        tape = piece.tape + (tick - piece.start) * piece.tape_bytes
        counts = piece.counts + (tick - piece.start) * piece.count_bytes
        for stage in range(work.n_stages - 1, -1, -1):
            for owner in members:
                work.claims[owner, 0] = 0
                turn, credit = owner * work.n_stages + stage, address_of(work.credit[place])
                for span in range(work.first_span[turn], work.first_span[turn + 1]):
                    call_kernel(work.spans[span, 0], (work.spans[span, 1], tick, tape, credit))
            if not meet(barrier, member, 0):
                return
            # Phase s completes the credit of stage s - 1, and phase 0 that of the tick before.
            for owner in members:
                if stage == 0 and work.history_kernel:
                    blocks, elapsed = work.first_block[owner:], tick - piece.start
                    call_kernel(work.history_kernel, (work.tile_arguments, blocks[0], blocks[1], elapsed))
                _cross_edges(work, owner, stage, place, counts)
            if not meet(barrier, member, 0):
                return
        if member == 0:
            _move_end(work.credit[place], work.input_credit[tick])
    for owner in members:
        if work.tile_kernel:
            rows, tiles = work.first_tiled_row[owner:], work.first_tile[owner:]
            bounds = (rows[0], rows[1], tiles[0], tiles[1])
            call_kernel(
                work.tile_kernel, (work.tile_arguments, *bounds, piece.counts, piece.stop - piece.start)
            )


@inlined
def _cross_edges(work: Work, member: int, phase: int, place: int, counts: int) -> None:
    """Take a member's shares, and then those that its neighbours have not come to. Any thread adds alike."""
    n_members, n_each = len(work.claims), work.shares_per_member
    for offset in range(min(n_members, 1 + _MOST_HELPED) if n_each > 1 else 1):
        owner = (member + offset) % n_members
        claimed = call_kernel(work.claim_kernel, (address_of(work.claims[owner]),))
        while claimed < n_each:
            for kind in range(N_KINDS):
                rows = work.row_addresses[((phase * N_KINDS + kind) * n_members + owner) * n_each + claimed :]
                call_kernel(work.edge_kernels[kind], (work.edge_arguments, rows[0], rows[1], place, counts))
            claimed = call_kernel(work.claim_kernel, (address_of(work.claims[owner]),))


@inlined
def _move_end(words: np.ndarray, moved: np.ndarray) -> None:
    end = words[len(words) - len(moved) :]
    for index in range(len(moved)):
        moved[index], end[index] = end[index], 0


@loop
def total_sums(
    start: int,
    stop: int,
    levels: np.ndarray,
    limbs: np.ndarray,
    steps: np.ndarray,
    origins: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Do what `BinnedSums.total` does, and put each total back where its edge came from."""
    for edge in range(start, stop):
        if origins[edge] >= 0:
            total = 0.0
            for limb in range(len(limbs) - 1, -1, -1):
                total = total * LIMB_RATIO + limbs[limb, edge]
            totals[origins[edge]] = total * steps[levels[edge]]
