"""Readers whose edges threads can read at once. A user's reader is only ever read in order, by one thread."""

from collections.abc import Callable, Iterable
from typing import Any

# Long enough for NumPy's calls to cost little, and short enough to stay in a core's cache.
PIECE_EDGES = 2**17

# Returns `Edges` or `CheckedEdges`, in arrays that no other piece writes to.
Piece = Callable[[], Any]
# Like `map`, on threads.
Share = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def pieces_at_once(n_edges: int) -> int:
    """A piece takes megabytes while it is worked on. This keeps them a small share of a large plan."""
    return max(8, n_edges // (64 * PIECE_EDGES))


class PieceReader:
    """The `read` of a projection."""

    def __call__(self) -> Iterable[Any]:
        return (piece() for piece in self.pieces(map) or ())

    def pieces(self, share: Share) -> list[Piece] | None:
        """Return the same edges as a call does, or None if it cannot. `share` takes work that comes first."""
        raise NotImplementedError


class Gathered:
    """Collects one outcome from each piece, and hands them all on, in order, once it has the last."""

    def __init__(self, n_pieces: int, take_all: Callable[[list[Any]], None]) -> None:
        self._outcomes: dict[int, Any] = {}
        self._n_pieces, self._take_all = n_pieces, take_all

    def add(self, index: int, outcome: Any) -> None:
        self._outcomes[index] = outcome
        if len(self._outcomes) == self._n_pieces:
            self._take_all([self._outcomes[place] for place in range(self._n_pieces)])
