"""A finished run's folder, read back as the objects that the run gave."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tickwise.errors import InputError, naming
from tickwise.network.network import Network
from tickwise.network.result import Result, Sampling, State
from tickwise.network.spikes import Spikes
from tickwise.numerics.ticks import nearest_even_ticks
from tickwise.runs.run_details import DETAILS_NAME, RunDetails, read_details
from tickwise.runs.run_json import RECORD_NAME, RunRecord, SimulationRecord, read_record
from tickwise.runs.run_record import Run
from tickwise.runs.simulation_checkpoint import (
    CHECKPOINT_NAME,
    SimulationCheckpoint,
    is_simulation_checkpoint,
)
from tickwise.runtime.resources import require_memory
from tickwise.sonata.attributes import IdIndex
from tickwise.sonata.hdf5 import open_hdf5
from tickwise.sonata.report_input import read_report
from tickwise.sonata.spike_blocks import NS_PER_MS, spike_blocks


def open_run(run: str | os.PathLike[str]) -> tuple[Path, RunRecord, RunDetails]:
    """Take a run's folder, its run.json, or a model's folder that has the run in `output`."""
    path = Path(os.path.expanduser(run))
    for candidate in (
        path / RECORD_NAME,
        path / "output" / RECORD_NAME,
        *[path] * (path.name == RECORD_NAME),
    ):
        if os.path.isfile(candidate) and (record := read_record(candidate)):
            details = read_details(candidate.with_name(DETAILS_NAME))
            sizes = {name: len(classes.node_ids) for name, classes in details.classes.items()}
            if not record.populations or not record.populations.items() <= sizes.items():
                raise InputError(f"{candidate} and its {DETAILS_NAME} are of two runs; run the config again")
            return candidate.parent, record, details
    problem = f"holds no {RECORD_NAME} of Tickwise" if os.path.exists(path) else "does not exist"
    raise InputError(f"{path} {problem}; give the output folder of a finished `tickwise run`")


def load_run(folder: str | os.PathLike[str], *, recordings: bool = True) -> Run:
    """Read a finished run's folder, which needs no model beside it.

    Each result has its spikes, its recorded digest and its final state. Its network has only the cells' ids,
    and it has no input spikes. The inferences of a run that trained have no final states.

    Args:
        folder: The output folder, its `run.json`, or a model's folder that has the run in `output`.
        recordings: Whether to read each population of each report into `result.recordings`.
    """
    folder, record, details = open_run(folder)
    network = Network(record.dt_ms)
    for name in record.populations:
        network.add_input(name, details.classes[name].node_ids)
    states = _final_states(folder / CHECKPOINT_NAME) if CHECKPOINT_NAME in record.files else {}
    seconds = {phase: spent for phase, spent in record.seconds.items() if not isinstance(spent, list)}
    results = {}
    for simulation in record.simulations:
        ticks, spikes = range(simulation.n_ticks), _spikes(folder, record, simulation, details)
        reports = list(_reports(folder, record, simulation)) if recordings else []
        samples: list[np.ndarray | None] = [values for _, values in reports]
        state = states.get(simulation.name, State(simulation.n_ticks, {}))
        result = (network, simulation.batch_size, ticks, spikes, samples, state, record.engine, seconds)
        samplings: dict[int | str, Sampling] = dict(enumerate(sampling for sampling, _ in reports))
        results[simulation.name] = Result(*result, samplings=samplings).with_digest(simulation.digest)
    files = [folder / name for name in (RECORD_NAME, *record.files)]
    return Run(results, seconds, files, recorded_digest=record.digest)


def spike_columns(
    folder: Path, record: RunRecord, simulation: SimulationRecord, details: RunDetails
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a population and [trial or tick or row, spike], a block of the spike files at a time."""
    indices = {name: IdIndex(details.classes[name].node_ids, "the run") for name in record.populations}
    for index, name in enumerate(simulation.spike_files):
        for block in spike_blocks(folder / name):
            with naming(f"{folder / name} does not fit {RECORD_NAME}"):
                # A table has a quote in front of a name that a spreadsheet would take for a formula.
                population = (
                    block.population if block.population in indices else block.population.removeprefix("'")
                )
                if population not in indices:
                    raise InputError(f"it has the population {block.population!r}; run the config again")
                row = indices[population].rows(block.node_id, "it")
                # The files of a single trial are those of its runs.
                trial = np.broadcast_to(block.trial + index * (simulation.batch_size > 1), len(row))
                tick = _ticks(block.time_ms, record)
                outside = (trial >= simulation.batch_size) | (tick < 0) | (tick >= simulation.n_ticks)
                if outside.any():
                    raise InputError(
                        f"it has a spike at {block.time_ms[outside][0]:g} ms; run the config again"
                    )
            yield population, np.array([trial, tick, row], np.int64)


def _ticks(time_ms: np.ndarray, record: RunRecord) -> np.ndarray:
    return nearest_even_ticks(time_ms, record.dt_ms) - (record.spike_time == "tick_end")


def _spikes(
    folder: Path, record: RunRecord, simulation: SimulationRecord, details: RunDetails
) -> dict[str, Spikes]:
    if not simulation.spike_files:
        raise InputError(
            f"{folder} has no spikes of {simulation.name}; set output.spikes_file, and run it again"
        )
    blocks = {name: [np.empty((3, 0), np.int32)] for name in record.populations}
    for name, columns in spike_columns(folder, record, simulation, details):
        blocks[name].append(columns.astype(np.int32))
    spikes = {}
    for name in record.populations:
        columns = np.concatenate(blocks.pop(name), axis=1)
        trial, tick, row = np.take(columns, np.lexsort(columns[::-1]), axis=1)
        spikes[name] = Spikes(trial, tick, row, np.ones(len(row), np.uint8))
    return spikes


def _reports(
    folder: Path, record: RunRecord, simulation: SimulationRecord
) -> Iterator[tuple[Sampling, np.ndarray]]:
    """Yield each population of each report, as [trial, sample, cell]."""
    for name in simulation.report_files:
        # With split_batches, the record names the first trial's file.
        others = [f".batch_{k}".join(name.rsplit(".batch_0", 1)) for k in range(1, simulation.batch_size)]
        with ExitStack() as stack:
            names = [name, *(other for other in others if other != name)]
            files = [read_report(stack.enter_context(open_hdf5(folder / part))) for part in names]
            for population, stored in files[0].items():
                trials = [
                    file[population].trials[k] for file in files for k in sorted(file[population].trials)
                ]
                what, remedy = f"the report {folder / name}", "pass recordings=False, and read it with h5py"
                require_memory(8 * len(trials) * trials[0].size, what, remedy)
                first, step = (
                    int(_ticks(stored.time_ns[:1] / NS_PER_MS, record)[0]),
                    round(stored.step_ms / record.dt_ms),
                )
                ticks = range(first, first + step * len(stored.time_ns), step)
                values = np.empty((len(trials), *trials[0].shape))
                for dataset, place in zip(trials, values, strict=True):
                    dataset.read_direct(place)
                yield (
                    Sampling(population, stored.attribute("variable"), stored.columns["node_id"], ticks),
                    values,
                )


def _final_states(path: Path) -> dict[str, State]:
    """A checkpoint that is unfinished belongs to a later run."""
    with suppress(InputError):
        if is_simulation_checkpoint(path) and (checkpoint := SimulationCheckpoint.read(path)).is_finished:
            return {name: reached.state for name, reached in checkpoint.reached.items()}
    return {}
