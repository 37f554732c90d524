"""Counting the times that were moved onto the grid, so that the user hears of them."""

from dataclasses import dataclass, field

import numpy as np

from tickwise.numerics.ticks import count_moved


@dataclass
class Roundings:
    """Moves by their kind, such as "delays were rounded". A tally that is not `counting` costs nothing."""

    counting: bool = True
    _moves: dict[str, tuple[int, float]] = field(default_factory=dict)

    def add(self, kind: str, time_ms: np.ndarray, ticks: np.ndarray, dt_ms: float) -> None:
        if self.counting:
            self._add(kind, *count_moved(time_ms, ticks, dt_ms))

    def _add(self, kind: str, count: int, largest_ms: float) -> None:
        count_before, largest_before_ms = self._moves.get(kind, (0, 0.0))
        self._moves[kind] = (count_before + count, max(largest_before_ms, largest_ms))

    @staticmethod
    def joined(tallies: "list[Roundings]") -> "Roundings":
        total = Roundings()
        for tally in tallies:
            for kind, moves in tally._moves.items():
                total._add(kind, *moves)
        return total

    def count(self, kind: str, applies: np.ndarray) -> None:
        """Count something that is no move, such as a default."""
        if self.counting:
            self._add(kind, int(applies.sum()), 0.0)

    def notes(self, subject: str) -> list[str]:
        return [
            f"{subject}: {count:,} {kind}" + (f", by at most {largest_ms:.3g} ms." if largest_ms else ".")
            for kind, (count, largest_ms) in self._moves.items()
            if count
        ]
