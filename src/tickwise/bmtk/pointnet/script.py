"""`PointNetwork` and `PointSimulator`, as PointNet's run scripts call them."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tickwise.bmtk.functions import WEIGHT_FUNCTIONS, Function
from tickwise.bmtk.plugins import require_no_plugin
from tickwise.bmtk.pointnet.loading import PointNet
from tickwise.bmtk.script_config import Config
from tickwise.bmtk.script_output import show_notes, show_summary
from tickwise.engines.simulation import SimulatorAsBuilt
from tickwise.engines.simulator import Simulator
from tickwise.errors import InputError
from tickwise.runs.run_record import Run
from tickwise.runtime.interrupts import stop_signals_as_interrupt
from tickwise.runtime.mpi_block import mpi_ranks
from tickwise.runtime.ranks import world
from tickwise.runtime.reads import recording_reads
from tickwise.runtime.resources import thread_count
from tickwise.sonata import config as sections

ConfigSource = Mapping[str, Any] | str | os.PathLike[str]


class PointNetwork:
    """The circuit of a config. It is read when a simulator is built on it."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def from_config(cls, conf: ConfigSource) -> "PointNetwork":
        """Name the circuit of a `Config`, a dict or a path."""
        return cls(Config.load(conf))

    def add_weight_function(self, fnc: Function, name: str | None = None, **options: Any) -> None:
        """PointNet's method has no effect, so it is taken only where PointNet would have stopped."""
        name = name or fnc.__name__
        present = WEIGHT_FUNCTIONS.find(name)
        if present is not fnc and (present or name in WEIGHT_FUNCTIONS.built_in):
            raise InputError(
                f"in PointNet, the method add_weight_function does not replace {name}; remove the call, or "
                "to replace it, call the function of that name in pyfunction_cache"
            )
        WEIGHT_FUNCTIONS.add(fnc, name)


class PointSimulator:
    """Runs a config and writes its outputs. Under `mpirun` or `srun`, the ranks share each run.

    Attributes:
        last_run: What the latest call of `run` gave. Its result holds the spikes of all calls so far.
    """

    def __init__(self, config: Config, graph: PointNetwork, n_thread: int | None = None) -> None:
        require_no_plugin()
        started = time.perf_counter()
        self._config, self._graph, self._threads = config, graph, n_thread
        self._as_built = self._merged().files.content
        with mpi_ranks(), recording_reads() as self._read:
            self._model = PointNet(self._merged())
        self._functions = self._model.input_weight_functions()
        durations_ms = self._model.durations_ms
        self.tstop: float | list[float] = durations_ms if len(durations_ms) > 1 else durations_ms[0]
        self.last_run: Run | None = None
        self._simulator: Simulator | None = None
        self._done_ms: list[float] = []
        self._written = self._stamps()
        self._shown: set[str] = set()
        self._load_seconds = time.perf_counter() - started

    @classmethod
    def from_config(
        cls, configure: ConfigSource, graph: PointNetwork, n_thread: int | None = None
    ) -> "PointSimulator":
        """Read and check the model, and call its weight functions.

        An edit of the config, or a new weight function, after this is refused. `n_thread` is cut to the cores
        that are there.
        """
        return cls(Config.load(configure), graph, n_thread)

    @property
    def dt(self) -> float:
        return self._model.options.dt

    @property
    def tstart(self) -> float:
        return 0.0

    def run(self, tstop: float | Sequence[float] | None = None, **options: Any) -> None:
        """Simulate for `tstop` ms more, write the outputs, and print the notes.

        The files hold all calls so far, to the bits of one long run, so each call writes them again. The
        keywords are those of `Job.run`, such as `resume`.
        """
        if self._merged().files.content != self._as_built:
            raise InputError(
                "the config was edited after PointSimulator.from_config, where that has no effect; edit it "
                "before, or give run() its tstop"
            )
        # PointNet calls these only now, and would take the new ones.
        if self.last_run is None and self._model.input_weight_functions() != self._functions:
            raise InputError(
                "a weight function was registered after PointSimulator.from_config, which calls them; "
                "register it before"
            )
        tstop = self.tstop if tstop is None else tstop
        durations_ms = [*self._done_ms, *np.ravel(tstop).tolist()]
        with mpi_ranks() as ranks, stop_signals_as_interrupt():
            started = time.perf_counter()
            with recording_reads() as read:
                job = self._model.job(durations_ms, planned_ms=np.ravel(self.tstop).tolist())
            job.input_files |= read | self._read | self._config.input_files | self._graph.config.input_files
            job.load_seconds = self._load_seconds + time.perf_counter() - started
            # Scripts ask for the threads of their cluster, and ours change no result.
            threads = min(thread_count(self._threads), thread_count(None))
            # A plan belongs to the ranks of one block, and to the options that it was made with.
            is_planned = ranks.size == 1 and options.keys().isdisjoint(
                ("dtype", "engine", "threads", "route")
            )
            if is_planned and self._simulator is None:
                self._simulator = SimulatorAsBuilt(job.network, dtype=job.dtype, threads=threads)
            given: dict[str, Any] = {
                "threads": threads,
                "simulator": self._simulator if is_planned else None,
            }
            # If another simulator has written there since, the earlier stretch is simulated again.
            given["resume"] = self.last_run is not None and ranks.broadcast(self._stamps() == self._written)
            self.last_run = job.run(**given | options)
            self._written = self._stamps()
            self._done_ms, self._load_seconds = durations_ms, 0.0
            show_notes(job, self._shown)
            show_summary(self.last_run)

    def _stamps(self) -> list[tuple[int, int]]:
        """What tells the last run's files from others in their place."""
        paths = self.last_run.files if self.last_run and world().is_root else ()
        return [(status.st_ino, status.st_mtime_ns) for status in map(os.stat, filter(os.path.isfile, paths))]

    def _merged(self) -> sections.ConfigKeys:
        return self._config.checked(circuit_of=self._graph.config)
