"""One run of a job: training, then each simulation, into the files of a stage."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickwise.engines.plan.unread import read_whole
from tickwise.engines.simulation import SimulatorAsBuilt
from tickwise.engines.simulator import Simulator
from tickwise.network.network import Network
from tickwise.network.result import Result, digest_of
from tickwise.network.variants import with_weights
from tickwise.numerics.ticks import to_ms
from tickwise.runs.final_weights import FinalWeights
from tickwise.runs.keeper import Keeper, Start
from tickwise.runs.pieces import simulate_in_pieces
from tickwise.runs.result_writer import ResultWriter
from tickwise.runs.run_details import DETAILS_NAME, write_details
from tickwise.runs.run_record import Run, TrainingResult, describe_run, write_log
from tickwise.runs.stage import OutputStage
from tickwise.runtime.files import file_version
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.ranks import world
from tickwise.runtime.resources import thread_count
from tickwise.runtime.threads import Workers

if TYPE_CHECKING:
    from tickwise.runs.loaded_config import LoadedConfig
    from tickwise.training import Callback


@dataclass(frozen=True, eq=False)
class Runner:
    """`options` are the engine, threads, route, dtype and seed. What the user should know goes to `notes`."""

    job: LoadedConfig
    stage: OutputStage
    options: Mapping[str, Any]
    start: Start
    notes: list[str]
    progress: Callable[[float], None] | None
    callbacks: Sequence[Callback]
    simulator: Simulator | None

    def run(self) -> Run:
        job, stage, started = self.job, self.stage, time.perf_counter()
        training_folder = self._training_folder()
        stage.open(training_folder)
        log_paths, details_path = self._add_logs(), stage.add(stage.main, Path(DETAILS_NAME))
        # Training has its own checkpoint, and the inferences after it are short.
        keeper = None if job.training else Keeper(stage, job.simulations, self._identity(), self.start)
        writers = [
            ResultWriter(stage, s.outputs, len(s.trials), job.stamp_offset_ticks) for s in job.simulations
        ]
        final_weights = FinalWeights(stage, stage.main, job.plastic_edges)
        if keeper:
            keeper.begin(self.notes)
        self.notes.extend(stage.plan_removals())
        trained, training_paths = self._train(training_folder) if training_folder else (None, [])
        network = with_weights(job.network, trained.weights) if trained else job.network
        with keeper.saving_on_failure(network.dt_ms) if keeper else nullcontext():
            results = self._simulate(network, writers, keeper)
            if world().is_root:
                if synapses := next((result.state.synapses for result in results.values()), None):
                    final_weights.write(synapses)
                write_details(details_path, job, trained, synapses)
            seconds = self._seconds(results, trained, time.perf_counter() - started)
            run = Run(results, seconds, [*stage.files, *training_paths], trained)
            if world().is_root:
                record = describe_run(job, run, self.options, [writer.files for writer in writers])
                for log_path in log_paths:
                    write_log(log_path, record)
                with uninterrupted(), keeper.finishing() if keeper else nullcontext():
                    stage.commit(record)
        return replace(run, results=keeper.shared(results)) if keeper else run

    def _add_logs(self) -> list[Path]:
        stage = self.stage
        logs = {
            (stage.redirect or outputs.folder) / outputs.log_file: (outputs, outputs.log_file)
            for outputs in (stage.main, *(simulation.outputs for simulation in self.job.simulations))
            if outputs.log_file
        }
        return [stage.add(*log) for log in logs.values()]

    def _identity(self) -> dict[str, str]:
        """Return what must be the same for a simulation to go on from a checkpoint."""
        job = self.job
        paths = filter(Path.is_file, job.input_files - job.config_files if world().is_root else ())
        with Workers(thread_count(self.options["threads"])) as workers:
            digests = sorted(
                workers.map(lambda path: _file_digest(path, job.input_versions.get(path)), paths)
            )
        return {
            "config": job.settings,
            "network": f"{job.network.n_cells} cells, {job.network.n_edges} edges",
            "input files or plugins": hashlib.sha256(b"".join(digests)).hexdigest(),
            "weights or spikes from functions": digest_of(job.function_results),
            "seed": str(self.options["seed"]),
            "dtype": self.options["dtype"].name,
        }

    def _training_folder(self) -> Path | None:
        if self.job.training_files is None:
            return None
        from tickwise.runs.training_folder import choose_folder

        new_trainer = partial(self.job.trainer, **self.options)
        return choose_folder(self.job.training_files, self.stage, new_trainer, self.notes)

    def _train(self, folder: Path) -> tuple[TrainingResult, list[Path]]:
        """Return what training gave, and the files that it wrote."""
        from tickwise.runs.training_folder import CHECKPOINT_NAME, check_start
        from tickwise.runs.training_run import run_training
        from tickwise.runs.training_writer import TrainingWriter

        job, resume = self.job, self.start.resume
        assert job.training
        assert job.training_files
        job.checkpoint_path = path = folder / CHECKPOINT_NAME
        if world().is_root:
            check_start(path, self.stage, job.training.n_updates, resume=resume, restart=self.start.restart)
        writer = TrainingWriter(job.training_files, folder, self.stage, job.training, resume)
        trained = run_training(job.trainer(**self.options), writer, resume, self.callbacks, self.notes)
        return trained, writer.files

    def _simulate(
        self, network: Network, writers: Sequence[ResultWriter], keeper: Keeper | None
    ) -> dict[str, Result]:
        planned, results = dict(self.options), {}
        seed = planned.pop("seed")
        simulator = self.simulator or SimulatorAsBuilt(network, **planned)
        for index, (simulation, writer) in enumerate(zip(self.job.simulations, writers, strict=True)):
            shown = self.progress and partial(_show_part, self.progress, index, len(writers))
            with writer:
                writer.open_reports(self.job.network, planned["dtype"])
                if keeper:
                    result = simulate_in_pieces(simulator, simulation, seed, writer, keeper, shown)
                else:
                    given = {"seed": seed, "recordings": writer.recordings(0), "progress": shown}
                    duration_ms = float(to_ms(simulation.n_ticks, network.dt_ms))
                    result = simulator.run(duration_ms, **simulation.options(simulator, given))
                results[simulation.name] = replace(result, network=network, state=read_whole(result.state))
                writer.write_spikes(results[simulation.name])
        return results

    def _seconds(
        self, results: Mapping[str, Result], trained: TrainingResult | None, total_seconds: float
    ) -> dict[str, float]:
        seconds = {"compile": 0.0, "simulate": 0.0}
        for part in filter(None, [*results.values(), trained]):
            seconds |= {phase: seconds.get(phase, 0.0) + spent for phase, spent in part.seconds.items()}
        return {"load": self.job.load_seconds, **seconds, "other": total_seconds - sum(seconds.values())}


def _file_digest(path: Path, loaded_version: tuple[int, int] | None) -> bytes:
    if loaded_version not in (None, file_version(path)):
        # The job holds what the file had earlier, so a job that is loaded now must not go on from it.
        return str(loaded_version).encode()
    with path.open("rb") as file:
        # The name counts too, since two files may have traded their contents.
        return hashlib.file_digest(file, "sha256").digest() + os.fsencode(path.name)


def _show_part(progress: Callable[[float], None], index: int, n_parts: int, share: float) -> None:
    progress((index + share) / n_parts)
