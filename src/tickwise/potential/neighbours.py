"""Each atom's neighbours, nearest first, dealt into the model's slots."""

from typing import NamedTuple

import numpy as np

from tickwise.errors import InputError
from tickwise.potential.images import LAYERS_PER_CUTOFF, Images
from tickwise.potential.model.definition import PotentialModel
from tickwise.runtime.loops import inlined, loop

MAX_NEIGHBOURS = 16_384
COINCIDENT_WITHIN = 1e-6

_SHELLS_PER_NEIGHBOUR = 4


class Neighbours(NamedTuple):
    # [centre, slot]: the atom in the slot, or -1 for padding.
    atoms: np.ndarray
    # [centre, slot, 3]: from the centre to the neighbour.
    offsets: np.ndarray
    # [block, centre]: how many neighbours got a slot, and how many lie within the cutoff.
    n_kept: np.ndarray
    n_found: np.ndarray


class _SearchScratch(NamedTuple):
    """For one centre at a time. The loops index with unsigned numbers, which never count from the end."""

    # By neighbour as found, its squared distance and its image; and the neighbours by distance.
    squares: np.ndarray
    found: np.ndarray
    order: np.ndarray
    shell_starts: np.ndarray
    # Of the nine runs of images, the keys at their two ends, and where those lie.
    end_keys: np.ndarray
    ends: np.ndarray


def find_neighbours(
    model: PotentialModel, images: Images, types: np.ndarray, centres: np.ndarray
) -> Neighbours:
    slots, counts = (len(centres), model.n_slots), (len(model.blocks), len(centres))
    result = Neighbours(
        np.full(slots, -1), np.empty((*slots, 3)), np.zeros(counts, np.int64), np.zeros(counts, np.int64)
    )
    starts = np.array([0, *(block.stop for block in model.blocks)])
    # The graph backend fills each block on its own. The others first keep as many as there are slots.
    n_considered = MAX_NEIGHBOURS if model.is_graph else model.n_slots
    room = MAX_NEIGHBOURS + 1
    sizes = (room, room, _SHELLS_PER_NEIGHBOUR * room, 18, 18)
    scratch = _SearchScratch(np.empty(room), *(np.empty(size, np.int64) for size in sizes))
    atom, other = _fill(images, types, centres, model.switch.cutoff, starts, n_considered, scratch, result)
    if other >= 0:
        raise InputError(
            f"atoms {min(atom, other)} and {max(atom, other)} coincide, directly or across the periodic "
            "boundary; remove one or move them apart"
        )
    if atom >= 0:
        raise InputError(
            f"atom {atom} has more than {MAX_NEIGHBOURS:,} neighbours; check that positions and cell are in Å"
        )
    return result


@inlined
def _gather(images: Images, place: int, cutoff: float, scratch: _SearchScratch) -> int:
    """List the images within the cutoff, with their squared distances. Return how many; -1 for too many."""
    positions, keys, count = images.positions, images.keys, 0
    x, y, z = positions[place, 0], positions[place, 1], positions[place, 2]
    # The ends of the nine runs are bisected side by side and without branches, since each search is a chain.
    squares, found, wanted, ends = scratch.squares, scratch.found, scratch.end_keys, scratch.ends
    for run in range(9):
        middle = (
            keys[place] + (run // 3 - 1) * images.column_steps[0] + (run % 3 - 1) * images.column_steps[1]
        )
        wanted[2 * run], wanted[2 * run + 1] = middle - LAYERS_PER_CUTOFF, middle + LAYERS_PER_CUTOFF + 1
        ends[2 * run] = ends[2 * run + 1] = 0
    n_left = len(keys)
    while n_left:
        half = max(n_left >> 1, 1)
        for end in range(18):
            ends[end] += half & -np.int64(keys[np.uint64(ends[end] + half - 1)] < wanted[end])
        n_left -= half
    for run in range(9):
        for image in range(ends[2 * run], ends[2 * run + 1]):
            position = positions[np.uint64(image)]
            dx, dy, dz = position[0] - x, position[1] - y, position[2] - z
            square = dx * dx + dy * dy + dz * dz
            squares[np.uint64(count)], found[np.uint64(count)] = square, image
            count += (square <= cutoff * cutoff) & (image != place)
            if count > MAX_NEIGHBOURS:
                return -1
    return count


@inlined
def _sort(squares: np.ndarray, count: int, cutoff: float, order: np.ndarray, starts: np.ndarray) -> None:
    """Sort stably: into shells, of which few hold two neighbours, and then by insertion."""
    n_shells = _SHELLS_PER_NEIGHBOUR * count
    scale = (n_shells - 1) / (cutoff * cutoff)
    starts[: n_shells + 1] = 0
    for i in range(count):
        starts[np.uint64(int(squares[i] * scale) + 1)] += 1
    total = 0
    for shell in range(n_shells):
        total += starts[shell]
        starts[shell] = total
    for i in range(count):
        its_shell = np.uint64(int(squares[i] * scale))
        order[np.uint64(starts[its_shell])] = i
        starts[its_shell] += 1
    for i in range(1, count):
        moved, rank = np.uint64(order[i]), i
        while rank > 0 and squares[np.uint64(order[np.uint64(rank - 1)])] > squares[moved]:
            order[np.uint64(rank)] = order[np.uint64(rank - 1)]
            rank -= 1
        order[np.uint64(rank)] = moved


@loop
def _fill(
    images: Images,
    types: np.ndarray,
    centres: np.ndarray,
    cutoff: float,
    starts: np.ndarray,
    n_considered: int,
    scratch: _SearchScratch,
    result: Neighbours,
) -> tuple[int, int]:
    """Return two atoms that coincide, one that is too crowded and -1, or -1 twice."""
    squares, found, order = scratch.squares, scratch.found, scratch.order
    for row, centre in enumerate(centres):
        place = images.places[centre]
        count = _gather(images, place, cutoff, scratch)
        if count < 0:
            return centre, -1
        _sort(squares, count, cutoff, order, scratch.shell_starts)
        if count and squares[order[0]] < COINCIDENT_WITHIN * COINCIDENT_WITHIN:
            return centre, images.atoms[found[order[0]]]
        atoms, offsets, n_found = result.atoms[row], result.offsets[row], result.n_found[:, row]
        x, y, z = images.positions[place, 0], images.positions[place, 1], images.positions[place, 2]
        for rank in range(count):
            image = np.uint64(found[np.uint64(order[rank])])
            atom = images.atoms[image]
            block = np.uint64(types[np.uint64(atom)] if len(starts) > 2 else 0)
            slot = np.uint64(starts[block] + n_found[block])
            n_found[block] += 1
            if rank < n_considered and np.int64(slot) < starts[1:][block]:
                result.n_kept[block, row] = n_found[block]
                atoms[slot], position = atom, images.positions[image]
                offsets[slot, 0], offsets[slot, 1] = position[0] - x, position[1] - y
                offsets[slot, 2] = position[2] - z
    return -1, -1
