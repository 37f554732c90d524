"""A loaded config that can be run into its output folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tickwise.engines.simulator import Simulator
from tickwise.errors import InputError, SimulationError
from tickwise.numerics.dtypes import compute_dtype
from tickwise.numerics.random import check_seed
from tickwise.runs.keeper import DEFAULT_EVERY_S, Start
from tickwise.runs.loaded_config import LoadedConfig
from tickwise.runs.run_record import Run
from tickwise.runs.runner import Runner
from tickwise.runs.stage import OutputStage
from tickwise.runtime.interrupts import tidying_before_a_stop
from tickwise.runtime.ranks import world
from tickwise.runtime.resources import thread_count

if TYPE_CHECKING:
    from tickwise.training import Callback


# Keys of a config that change no simulation.
NOT_SETTINGS = ("*.output", ".config_path", ".config_dir")


class Job(LoadedConfig):
    """A loaded config, as `tickwise.load` returns it.

    Attributes:
        network (Network): Its edges stay in their files, and are read in chunks when they are needed.
        training (Training | None): The config's training, which you may change before `run` or `trainer`.
    """

    def run(
        self,
        output: str | os.PathLike[str] | None = None,
        *,
        engine: str = "auto",
        threads: int | None = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
        route: str = "auto",
        progress: Callable[[float], None] | None = None,
        resume: bool = False,
        restart: bool = False,
        callbacks: Sequence[Callback] = (),
        checkpoint_every_s: float = DEFAULT_EVERY_S,
        simulator: Simulator | None = None,
    ) -> Run:
        """Train, simulate, and write the config's outputs and `run.json`.

        Earlier outputs stay as they are unless the whole run succeeds, and only files of earlier runs are
        replaced. `engine`, `threads` and `route` are those of `simulate`.

        Args:
            output: A folder in place of the config's.
            dtype: In place of the config's.
            seed: In place of the config's.
            progress: Called with the share of the simulations that is done.
            resume: Go on from the checkpoint, if there is one. An unfinished run needs this or `restart`.
            restart: Begin anew, and move the checkpoint aside.
            callbacks: Each `Callback` hears of the training.
            checkpoint_every_s: The seconds between a simulation's checkpoints.
            simulator: One of this network. It spares the planning, and replaces the four options that it has.
        """
        if resume and restart:
            raise InputError("--resume goes on from a checkpoint, and --restart begins anew; give only one")
        if callbacks and self.training is None:
            raise InputError(f"{self.config_path} has no training section for callbacks to follow; add one")
        if not (isinstance(checkpoint_every_s, Real) and checkpoint_every_s > 0):
            raise InputError(f"--checkpoint-every-s is {checkpoint_every_s!r}; it must be above 0")
        if simulator and self.training:
            raise InputError(f"{self.config_path} trains, which changes the weights; leave out the simulator")
        self._require_same_on_all_ranks()
        dtype = simulator.dtype if simulator else dtype
        options: dict[str, Any] = {
            "engine": engine,
            "threads": thread_count(threads),
            "route": route,
            "dtype": self.dtype if dtype is None else compute_dtype(dtype),
            "seed": self.seed if seed is None else check_seed(seed),
        }
        start, self._run_notes = Start(resume, restart, checkpoint_every_s), []
        if self.training and checkpoint_every_s != DEFAULT_EVERY_S:
            self._run_notes.append(
                "Training saves after every update that time allows, whatever --checkpoint-every-s is."
            )
        main = self.training_files.outputs if self.training_files else self.simulations[0].outputs
        stage = OutputStage(
            main,
            None if output is None else Path(os.path.expanduser(output)),
            self.config_path,
            self.input_files,
        )
        runner = Runner(self, stage, options, start, self._run_notes, progress, callbacks, simulator)
        try:
            with tidying_before_a_stop(ends_process=world().size == 1), stage:
                return runner.run()
        except OSError as error:
            failure = SimulationError(
                f"the outputs cannot be written: {error}; make room, or choose another output folder"
            )
            failure.__notes__ = getattr(error, "__notes__", [])
            raise failure from None
