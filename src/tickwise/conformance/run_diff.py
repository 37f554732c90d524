"""Comparing what two runs wrote."""

import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tickwise.conformance.differences import Difference, in_order, story, verdict
from tickwise.conformance.findings import Findings, Grid, ReportStatistics
from tickwise.conformance.report_diff import compare_report_files, report_grid_ns
from tickwise.conformance.reports import ConformanceError
from tickwise.conformance.spike_diff import compare_spike_files
from tickwise.conformance.spike_files import SpikeFile
from tickwise.conformance.spike_keys import SpikeStatistics
from tickwise.conformance.weight_diff import compare_final_weights
from tickwise.errors import InputError
from tickwise.numerics.dtypes import compute_dtype
from tickwise.runs.run_files import RunFiles, find_files, paired
from tickwise.runs.run_json import RunRecord
from tickwise.sonata.spike_blocks import NS_PER_MS

SCHEMA = "tickwise.diff/v1"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class DiffResult:
    """`differences` are in order of time. `problems` lie at no one tick, such as different lengths."""

    a: str
    b: str
    dt_ms: float | None
    differences: tuple[Difference, ...]
    spikes: tuple[SpikeStatistics, ...]
    reports: tuple[ReportStatistics, ...]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not (self.differences or self.problems)

    @property
    def story(self) -> str:
        """Such as "current at tick 1, voltage at tick 2, spike at tick 301"."""
        return story(self.differences)

    @property
    def verdict(self) -> str | None:
        """What the first difference looks like: "rounding", "different model" or "unclear"."""
        return verdict(self.differences)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            **{name: getattr(self, name) for name in ("a", "b", "passed", "story", "verdict", "dt_ms")},
            "differences": [difference.to_dict() for difference in self.differences],
            "spikes": [statistics.to_dict() for statistics in self.spikes],
            "reports": [asdict(statistics) for statistics in self.reports],
            "problems": list(self.problems),
            "notes": list(self.notes),
        }

    def require_passed(self) -> None:
        if not self.passed:
            raise ConformanceError(
                f"{self.a} and {self.b} differ: {' '.join([*self.problems, self.story])}".strip()
            )


def diff(
    a: PathLike, b: PathLike, *, dt_ms: float | None = None, replay: bool = True, plot: PathLike | None = None
) -> DiffResult:
    """Find where two runs first differ.

    Args:
        a: A run's folder, or a SONATA spike file or report from any simulator.
        b: The same.
        dt_ms: For files that come without `run.json`. The default is the coarsest grid that holds all times.
        replay: Whether two runs of Tickwise are run again, to find the first state that differs.
        plot: A picture to write, of both rasters around the first spike that differs.
    """
    if dt_ms is not None and not 0 < dt_ms < math.inf:
        raise InputError(f"dt is {dt_ms} ms; it must be above zero")
    runs, found = (find_files(Path(a)), find_files(Path(b))), Findings()
    records = [run.record for run in runs if run.record]
    whole_runs = all(run.whole_run for run in runs)
    if len(records) == 2:
        _compare_records(records[0], records[1], whole_runs, found)
    grid = None
    if len({record.dt_ms for record in records}) < 2:
        grid = _compare_files(runs, records, dt_ms, found)
    if whole_runs:
        _compare_digests(runs, records, replay, found)
    elif grid and not (
        any(sum(statistics.n_spikes) for statistics in found.spikes) or any(r.n_values for r in found.reports)
    ):
        found.problems.append("Nothing was compared: the runs share no spike and no sample.")

    differences = in_order(found.differences)
    if plot is not None and grid is None:
        found.notes.append("No picture is drawn, since the runs' ticks do not match.")
    elif plot is not None:
        # Matplotlib takes long to load.
        from tickwise.conformance.rasters import save_rasters

        save_rasters(found, differences, (str(a), str(b)), Path(plot))
    problems, notes = (tuple(dict.fromkeys(texts)) for texts in (found.problems, found.notes))
    statistics = tuple(found.spikes), tuple(found.reports)
    return DiffResult(str(a), str(b), grid.dt_ms if grid else None, differences, *statistics, problems, notes)


def _compare_records(a: RunRecord, b: RunRecord, whole_runs: bool, found: Findings) -> None:
    if a.dt_ms != b.dt_ms:
        found.problems.append(
            f"The runs have different dt: {a.dt_ms} ms and {b.dt_ms} ms. Their ticks cannot be compared."
        )
    populations = [
        [f"{name} of {size:,} cells" for name, size in record.populations.items()] for record in (a, b)
    ]
    found.require_same("populations", *populations)
    lengths = [" + ".join(f"{s.n_ticks:,}" for s in record.simulations) or "0" for record in (a, b)]
    if lengths[0] != lengths[1] and a.dt_ms == b.dt_ms:
        found.problems.append(
            f"The runs have different lengths: {lengths[0]} and {lengths[1]} ticks. "
            "Only the ticks that both have are compared."
        )
    batches = [" + ".join(f"{s.batch_size:,}" for s in record.simulations) or "0" for record in (a, b)]
    if batches[0] != batches[1] and whole_runs:
        found.problems.append(f"The runs have different batches: {batches[0]} and {batches[1]} trials.")
    for name in ("dtype", "seed"):
        if getattr(a, name) != getattr(b, name):
            found.notes.append(f"A has {name} {getattr(a, name)}, and B has {getattr(b, name)}.")


def _compare_files(
    runs: tuple[RunFiles, RunFiles], records: list[RunRecord], dt_ms: float | None, found: Findings
) -> Grid:
    a, b = runs
    spike_pairs, report_pairs = paired(a.spikes, b.spikes), paired(a.reports, b.reports)
    if not (spike_pairs or report_pairs or (a.whole_run and b.whole_run)):
        raise InputError(
            f"{a.path} and {b.path} have no spike file or report in common; give two files of one kind"
        )
    used = {path for _, *paths in [*spike_pairs, *report_pairs] for path in paths}
    for side, run in zip("AB", runs, strict=True):
        found.notes += [f"{side} wrote {name}, but it is no longer there." for name in run.missing]
        for name, path in (run.spikes | run.reports).items():
            if path not in used:
                lacks_spikes = name in run.spikes and a.path.is_dir() and b.path.is_dir() and len(records) < 2
                (found.problems if lacks_spikes else found.notes).append(
                    f"Only {side} has {name}, so it is not compared."
                )

    scanned = {name: (SpikeFile.scan(one), SpikeFile.scan(other)) for name, one, other in spike_pairs}
    grids_ns = [file.grid_ns for pair in scanned.values() for file in pair]
    grids_ns += [report_grid_ns(path) for _, *paths in report_pairs for path in paths]
    grid = _grid(runs, dt_ms, math.gcd(*grids_ns), found)
    for name, files in scanned.items():
        compare_spike_files(name, files, grid, records, found)
    for name, one, other in report_pairs:
        compare_report_files(name, (one, other), grid, [compute_dtype(r.dtype) for r in records], found)
    return grid


def _grid(runs: tuple[RunFiles, RunFiles], dt_ms: float | None, grid_ns: int, found: Findings) -> Grid:
    known = runs[0].record or runs[1].record
    if known:
        if dt_ms not in (None, known.dt_ms):
            raise InputError(f"dt is given as {dt_ms} ms, but run.json has {known.dt_ms} ms; leave it out")
        # Another simulator's file is read by the conventions of the config that Tickwise ran.
        a, b = (int((run.record or known).spike_time == "tick_end") for run in runs)
        return Grid(known.dt_ms, (a, b), "given" if dt_ms else "run.json")
    if dt_ms:
        return Grid(dt_ms, (0, 0), "given")
    dt_ms = grid_ns / NS_PER_MS or 1.0
    found.notes.append(
        f"The files do not state dt, so a tick is taken as {dt_ms:g} ms, the coarsest grid that holds their "
        "times. Rates are over the nodes that fire, up to the last spike."
    )
    return Grid(dt_ms, (0, 0), "times")


def _compare_digests(
    runs: tuple[RunFiles, RunFiles], records: list[RunRecord], may_replay: bool, found: Findings
) -> None:
    a, b = records
    if a.digest == b.digest or found.problems:
        return
    if a.losses is not None or b.losses is not None:
        found.problems.append(_training_problem(a.losses or [], b.losses or []))
    elif may_replay:
        # Only a replay needs the engines, which take long to load.
        from tickwise.conformance.replay import replay

        replay(records, found)
    if not (found.differences or found.problems):
        compare_final_weights(*runs, found)
    if not (found.differences or found.problems):
        found.problems.append(
            "The digests differ, so the final state or the spikes do, though no file shows it."
        )


def _training_problem(a: list[float], b: list[float]) -> str:
    for update, (one, other) in enumerate(zip(a, b, strict=False), 1):
        if one != other:
            return f"The losses first differ in update {update}: {one!r} and {other!r}."
    if len(a) != len(b):
        return f"The runs have different lengths: {len(a):,} and {len(b):,} updates."
    return "The losses agree, but the digests of the trained weights, spikes and final state do not."
