"""The loop over epochs, with its callbacks."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from tickwise.runtime.files import require_replaceable
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.ranks import world
from tickwise.training.checkpoint import is_checkpoint
from tickwise.training.history import Record
from tickwise.training.trainer import Trainer

# Checkpoints take at most about this share of a run's time.
_SAVING_SHARE = 0.03


class Callback:
    """Hears of a run's progress, in `train` or `Job.run`. Override what you need."""

    def on_start(self, trainer: Trainer) -> None:
        """Called before the first update that is left."""

    def on_update(self, trainer: Trainer, record: Record) -> None:
        """Called after each update."""

    def on_epoch_end(self, trainer: Trainer, validation: Record) -> bool | None:
        """Return True to stop. A run that resumes at the end of an epoch calls this for it again."""

    def on_end(self, trainer: Trainer) -> None:
        """Called when the loop ends, even by an error or Ctrl-C."""


class Checkpoints(Callback):
    """A `Callback` that calls `Trainer.save` with `path` and `run_name`.

    It saves after every update that keeps saving below 3% of the time, and when the loop ends, however that
    comes.
    """

    def __init__(self, path: str | os.PathLike[str], run_name: str | None = None) -> None:
        self.path, self.run_name = Path(path), run_name
        self._saved, self._next_time = (0, 0), 0.0

    def on_start(self, trainer: Trainer) -> None:
        if world().is_root:
            require_replaceable(self.path, "a checkpoint", is_checkpoint)
        self._saved = _position(trainer)

    def on_update(self, trainer: Trainer, record: Record) -> None:
        if time.monotonic() >= self._next_time:
            self._save_if_new(trainer)

    def on_end(self, trainer: Trainer) -> None:
        if trainer.is_whole:
            self._save_if_new(trainer)

    def save(self, trainer: Trainer) -> None:
        trainer.save(self.path, self.run_name)

    def _save_if_new(self, trainer: Trainer) -> None:
        if _position(trainer) != self._saved and world().is_root:
            started = time.monotonic()
            with uninterrupted():
                self.save(trainer)
                self._saved = _position(trainer)
            self._next_time = started + (time.monotonic() - started) / _SAVING_SHARE


def _position(trainer: Trainer) -> tuple[int, int]:
    return trainer.n_updates, len(trainer.history.validations)


def train(trainer: Trainer, callbacks: Sequence[Callback] = ()) -> None:
    """Run the updates that are left, and validate after each epoch. No gradient at all is an error."""
    for callback in callbacks:
        callback.on_start(trainer)
    try:
        while not _stops_here(trainer, callbacks):
            record = trainer.update()
            for callback in callbacks:
                callback.on_update(trainer, record)
        trainer.require_gradient()
    finally:
        with uninterrupted():
            for callback in callbacks:
                callback.on_end(trainer)


def _stops_here(trainer: Trainer, callbacks: Sequence[Callback]) -> bool:
    stops = [trainer.n_updates >= trainer.training.n_updates]
    if trainer.n_updates and trainer.n_updates % trainer.training.updates_per_epoch == 0:
        validation = trainer.validate()
        stops += [bool(callback.on_epoch_end(trainer, validation)) for callback in callbacks]
        # A callback that looks at the clock may answer differently on each rank.
        stops = world().allgather(any(stops))
    return any(stops)
