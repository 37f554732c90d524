"""Rows whose edges reach consecutive pairs, cut into tiles.

A tile is a row's edges into one aligned block of pairs. Its weight gradients wait until a piece of ticks is
over, and are then summed in registers over all of the piece's spikes.
"""

import itertools

import numpy as np

from tickwise.engines.cpu.backward.edges import EDGE_LANES, BackwardEdges
from tickwise.runtime.loops import loop

# `first_edge` is where the edge into the block's first pair is, or would be.
TILE = np.dtype([(name, "i4") for name in ("row", "block", "first_edge", "first_lane", "stop_lane")])
_FEWEST_EDGES_PER_TILE = 4
# Keeping a block's adjoints costs time and memory, which only many tiles repay.
_FEWEST_TILES_PER_BLOCK = 16


@loop
def _cut(rows: np.ndarray, pairs: np.ndarray, n_tiles: np.ndarray, tiles: np.ndarray) -> None:
    """Count each row's tiles and, unless `tiles` is empty, list them."""
    n_listed = 0
    for index in range(len(rows)):
        start, n_before = rows[index].first_edge, n_listed
        for edge in range(start, start + rows[index].n_edges):
            lane = pairs[edge] % EDGE_LANES
            is_first = edge == start or lane == 0 or pairs[edge] != pairs[edge - 1] + 1
            n_listed += is_first
            if len(tiles):
                tile = tiles[n_listed - 1]
                tile.stop_lane = lane + 1
                if is_first:
                    tile.row, tile.block = index, pairs[edge] // EDGE_LANES
                    tile.first_edge, tile.first_lane = edge - lane, lane
        n_tiles[index] = n_listed - n_before


class GradientTiles:
    """Takes over the weight gradients of the dense rows, and marks them. Each member keeps its own rows."""

    def __init__(self, edges: BackwardEdges, is_trained: np.ndarray, n_members: int) -> None:
        """`is_trained` is by source."""
        n_tiles = np.empty(len(edges.rows), np.int64)
        _cut(edges.rows, edges.pairs, n_tiles, np.empty(0, TILE))
        chosen = is_trained[edges.rows["source"]] & (
            n_tiles * _FEWEST_EDGES_PER_TILE <= edges.rows["n_edges"]
        )
        self.rows, tiles = edges.rows[chosen], np.empty(n_tiles[chosen].sum(), TILE)
        _cut(self.rows, edges.pairs, n_tiles, tiles)
        # From here on, a tile's `block` is a place in this list.
        self.blocks, tiles["block"] = np.unique(tiles["block"], return_inverse=True)
        if len(tiles) < _FEWEST_TILES_PER_BLOCK * len(self.blocks):
            chosen[:], self.rows, self.blocks, tiles = False, self.rows[:0], self.blocks[:0], tiles[:0]
        edges.rows["is_tiled"] = chosen

        shares = np.repeat(np.arange(len(edges.first_row) - 1), np.diff(edges.first_row))[chosen]
        members = shares // edges.shares_per_member % n_members
        order = np.argsort(members, kind="stable")
        self.rows, tiles["row"] = self.rows[order], np.argsort(order)[tiles["row"]]
        self.first_row = members[order].searchsorted(np.arange(n_members + 1))
        # Block by block, so that one block's adjoints stay in the nearest cache.
        self.tiles = tiles[np.lexsort((tiles["block"], members[order][tiles["row"]]))]
        self.first_tile = np.array(
            [0, *itertools.accumulate(np.bincount(members[order][tiles["row"]], minlength=n_members))]
        )
        self.first_block = np.linspace(0, len(self.blocks), n_members + 1).astype(np.int64)
