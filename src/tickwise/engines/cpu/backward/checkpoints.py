"""The states from which the backward pass recomputes its tapes."""

from dataclasses import replace

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.trial import Trial
from tickwise.engines.gradients.programs import is_tally
from tickwise.runtime.machine_code import aligned_zeros

_LINE = np.dtype((np.void, VECTOR_BYTES))


def lines_to_keep(layout: Layout) -> np.ndarray:
    """Return the cache lines of a trial's state that hold more than tallies, on which no tape depends."""
    marks = np.zeros(layout.state_bytes, np.uint8)
    for placed in layout.groups:
        for name in placed.state_block.names or ():
            placed.blocks(marks)[name] = not is_tally(name)
    return np.flatnonzero(marks.reshape(-1, VECTOR_BYTES).any(axis=1))


class Checkpoints:
    """By trial, at the start of every segment but the last, which only a second backward pass needs again."""

    def __init__(self, layout: Layout, lines: np.ndarray, n_trials: int) -> None:
        self._state_bytes, self._lines = layout.state_bytes, lines
        self._kept: list[list[Trial]] = [[] for _ in range(n_trials)]
        self._first_start: np.ndarray | None = None

    def keep(self, trial: Trial) -> None:
        lines, kept = trial.state.view(_LINE).take(self._lines).view(np.uint64), self._kept[trial.index]
        if not kept:
            # Trials mostly start alike.
            if (first := self._first_start) is None:
                self._first_start = lines
            elif np.array_equal(first, lines):
                lines = first
        kept.append(replace(trial, state=lines, played={}))

    def latest(self, index: int, segment: int) -> Trial:
        """Return a trial at the start of a segment or, for the last, of the one before."""
        kept, state = self._kept[index][: segment + 1][-1], aligned_zeros(self._state_bytes, np.uint8)
        state.view(_LINE)[self._lines] = kept.state.view(_LINE)
        return replace(kept, state=state)
