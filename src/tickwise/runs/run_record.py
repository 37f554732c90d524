"""What a finished run leaves: a record for Python, `run.json`, and the log."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tickwise.errors import InputError
from tickwise.network.result import Result, digest_of
from tickwise.runs.run_json import FORMAT_VERSION, PluginRecord, RunRecord, SimulationRecord, TrainingRecord
from tickwise.runtime.operating_system import relative_name
from tickwise.runtime.ranks import world

if TYPE_CHECKING:
    from tickwise.runs.loaded_config import LoadedConfig
    from tickwise.training.history import History


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """`weights` are every projection's after the last update. `digest` is that of the `trained` ones."""

    weights: Mapping[str, np.ndarray]
    history: History
    digest: str
    trained: list[str]
    # The number of updates that came from a checkpoint.
    resumed_after: int
    checkpoint: Path
    # As SONATA: what `epoch_store_weights` asks for, the best epoch's, and `weights`. Each may be the same.
    weights_folder: Path | None
    best_weights_folder: Path | None
    inference_weights_folder: Path | None
    engine: str
    seconds: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Run:
    """What `Job.run` and `load_run` return.

    Attributes:
        results: A `Result` for each simulation or inference, by name.
        seconds: The duration of each phase.
        files: The outputs, beginning with `run.json`.
        training: If it trained: the last `weights`, the `history`, and the path of the `checkpoint`.
        recorded_digest: That of `run.json`, for a run that was read from its folder.
    """

    results: Mapping[str, Result]
    seconds: Mapping[str, float]
    files: list[Path]
    training: TrainingResult | None = None
    recorded_digest: str | None = None

    @property
    def result(self) -> Result:
        """The first of the results."""
        if not self.results:
            raise InputError("this run only trained; add an inference section to its config for a result")
        return next(iter(self.results.values()))

    @property
    def digest(self) -> str:
        """The result's digest or, of several results and of trained weights, the digest of theirs."""
        if self.recorded_digest:
            return self.recorded_digest
        digests = [part.digest for part in [*self.results.values(), self.training] if part]
        if len(digests) == 1:
            return digests[0]
        return digest_of(np.frombuffer(bytes.fromhex(digest), np.uint8) for digest in digests)

    @property
    def n_spikes(self) -> int:
        return sum(result.n_spikes for result in self.results.values())


def describe_run(
    job: LoadedConfig, run: Run, options: Mapping[str, Any], result_files: Sequence[Mapping[str, list[Path]]]
) -> RunRecord:
    """Return the content of run.json. `result_files` are those of each simulation, by kind."""
    folder = run.files[0].parent
    simulations = [
        SimulationRecord(
            name=simulation.name,
            n_ticks=simulation.n_ticks,
            batch_size=len(simulation.trials),
            first_trial=simulation.trials.start,
            digest=run.results[simulation.name].digest,
            **{kind: [relative_name(path, folder) for path in paths] for kind, paths in files.items()},
        )
        for simulation, files in zip(job.simulations, result_files, strict=True)
    ]
    libraries = {name: version(name) for name in ("tickwise", "numpy", "llvmlite", "h5py")}
    first = (
        job.training.conditions[0].on_grid(job.network.dt_ms)
        if job.training and not simulations
        else simulations[0]
    )
    record = RunRecord(
        format_version=FORMAT_VERSION,
        versions=libraries | {"python": platform.python_version()},
        config=job.config_path,
        simulator=job.simulator,
        seed=options["seed"],
        dtype=options["dtype"].name,
        engine=(run.training or run.result).engine,
        ranks=world().size,
        threads=options["threads"],
        route=options["route"],
        dt_ms=job.network.dt_ms,
        populations={population.name: population.size for population in job.network.cell_populations},
        n_ticks=first.n_ticks,
        batch_size=first.batch_size,
        spike_time="tick_end" if job.stamp_offset_ticks else "tick_start",
        n_spikes=run.n_spikes,
        digest=run.digest,
        seconds=dict(run.seconds),
        simulations=simulations,
        files=[relative_name(path, folder) for path in run.files[1:]],
        notes=job.notes,
    )
    if job.plugins:
        record.plugins = [
            PluginRecord(name=path.name, path=path, sha256=sha) for path, sha in job.plugins.items()
        ]
    if run.training:
        record.seconds["updates"] = [update.seconds for update in run.training.history.updates]
        record.losses = [update.total for update in run.training.history.updates]
        record.training = _describe_training(run.training, folder)
    return record


def _describe_training(trained: TrainingResult, folder: Path) -> TrainingRecord:
    def named(path: Path | None) -> str | None:
        return relative_name(path, folder) if path else None

    return TrainingRecord(
        trained=trained.trained,
        weights_digest=trained.digest,
        n_updates=len(trained.history.updates),
        resumed_after=trained.resumed_after,
        validation_losses=[record.total for record in trained.history.validations],
        best_epoch=trained.history.best_epoch,
        checkpoint=relative_name(trained.checkpoint, folder),
        weights_folder=named(trained.weights_folder),
        best_weights_folder=named(trained.best_weights_folder),
        inference_weights_folder=named(trained.inference_weights_folder),
    )


def write_log(path: Path, record: RunRecord) -> None:
    phases = {phase: seconds for phase, seconds in record.seconds.items() if phase != "updates"}
    timings = ", ".join(f"{phase} {seconds:.3f} s" for phase, seconds in phases.items())
    lines = [
        f"Tickwise {record.versions['tickwise']} ran {record.config}",
        f"{record.simulator} conventions, {record.dtype}, seed {record.seed}, engine {record.engine}",
        *(f"Note: {note}" for note in record.notes),
        *(f"Update {n}: loss {loss:.6g}" for n, loss in enumerate(record.losses or [], 1)),
        f"{record.n_spikes:,} spikes; {timings}",
        f"Digest {record.digest}",
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
