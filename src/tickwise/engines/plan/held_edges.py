"""A network whose edges are read once, and then come from memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tickwise.network.network import Network
from tickwise.network.pieces import PIECE_EDGES, Gathered, Piece, PieceReader, Share
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.network.variants import detached

# A held edge takes 7 to 20 bytes. The edges of a larger network are read twice: to count, and to place them.
MOST_HELD_EDGES = 2**24


def can_hold(network: Network) -> bool:
    """A plastic edge counts twice, since it leaves less room."""
    return network.n_edges + sum(p.n_edges for p in network.plastic_projections) <= MOST_HELD_EDGES


def holding_edges(network: Network) -> Network:
    held = detached(network)
    for name, projection in network.projections.items():
        # A matrix is in memory already, and takes less there than its edges would.
        # Plastic edges take enough as it is.
        if not (projection.dense or projection.synapse or isinstance(projection.read, _HeldEdges)):
            held.projections[name] = replace(projection, read=_HeldEdges(projection))
    return held


def release_edges(network: Network) -> None:
    """Free what is held. A later reading goes to the edges' origin again."""
    for projection in network.projections.values():
        if isinstance(projection.read, _HeldEdges):
            projection.read.chunks = None


class _HeldEdges(PieceReader):
    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self.chunks: list[dict[str, np.ndarray]] | None = None

    def __call__(self) -> Iterator[CheckedEdges]:
        return self._first_reading() if self.chunks is None else map(_expanded, self.chunks)

    def pieces(self, share: Share) -> list[Piece] | None:
        if self.chunks is not None:
            return [
                partial(_expanded, chunk, slice(start, start + PIECE_EDGES))
                for chunk in self.chunks
                for start in range(0, len(chunk["weight"]), PIECE_EDGES)
            ]
        if (pieces := self._projection.pieces(share)) is None:
            return None
        held = Gathered(len(pieces), self._hold)

        def read(index: int) -> CheckedEdges:
            edges = pieces[index]()
            held.add(index, _held(edges) if len(edges) else None)
            return edges

        return [partial(read, index) for index in range(len(pieces))]

    def _first_reading(self) -> Iterator[CheckedEdges]:
        chunks = []
        for edges in filter(len, self._projection.chunks()):
            chunks.append(_held(edges))
            yield edges
        self._hold(chunks)

    def _hold(self, chunks: list[Any]) -> None:
        self.chunks = list(filter(None, chunks))


def _held(edges: CheckedEdges) -> dict[str, np.ndarray]:
    # A reader may fill the same arrays anew for each chunk.
    indices = {name: _narrowed(column) for name, column in vars(edges).items() if name != "weight"}
    return indices | {"weight": edges.weight.copy()}


def _narrowed(indices: np.ndarray) -> np.ndarray:
    largest = indices.max()
    distinct = indices[:1] if indices[0] == largest and indices.min() == largest else indices
    return distinct.astype(np.min_scalar_type(largest))


def _expanded(columns: dict[str, np.ndarray], cut: slice = slice(None)) -> CheckedEdges:
    weight = columns["weight"][cut]
    indices = {
        name: np.full(len(weight), held[cut] if len(held) > 1 else held, np.int32)
        for name, held in columns.items()
        if name != "weight"
    }
    return CheckedEdges(weight=weight, **indices)
