"""How far each narrower dtype drifts from float64, population by population."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tickwise.conformance.shortening import Shortening
from tickwise.conformance.spike_keys import first_spike_difference, spike_statistics
from tickwise.conformance.subjects import Opened, Source, Subject
from tickwise.conformance.traces import Trace, record_trace, spike_keys
from tickwise.errors import InputError, SimulationError
from tickwise.network.network import Network
from tickwise.network.recording import Recording
from tickwise.network.result import Result
from tickwise.network.variants import with_dtype
from tickwise.numerics.dtypes import COMPUTE_DTYPES

SCHEMA = "tickwise.dtype-survey/v1"

# Voltages are compared on a sample of each population, and of a long run's ticks.
MAX_CELLS, MAX_SAMPLES = 128, 2500
_LENGTH_SCALE = 10


@dataclass(frozen=True)
class Drift:
    """One population of a run in `dtype`, against float64. `error` says why there are no figures.

    `voltage_error_mv` is the largest before any population's spikes part, which is rounding alone.
    `voltage_rms_error_mv` is over the whole run.
    """

    subject: str
    population: str
    dtype: str
    first_spike_tick: int | None = None
    same_tick_share: float | None = None
    count_error: float | None = None
    rate_hz: float | None = None
    float64_rate_hz: float | None = None
    voltage_error_mv: float | None = None
    voltage_rms_error_mv: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class DtypeSurvey:
    """What `survey_dtypes` returns.

    Attributes:
        rows: One for each `population` and `dtype`, against float64: `first_spike_tick`, at which spikes
            part, `same_tick_share`, `count_error`, `rate_hz` and `float64_rate_hz`. `voltage_error_mv` is the
            largest before any spikes part, which is rounding alone, and `voltage_rms_error_mv` is over the
            whole run. `error` says why there are no figures.
    """

    model: str
    rows: tuple[Drift, ...]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether the figures mean something. Drift itself is no failure."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        texts = {"problems": list(self.problems), "notes": list(self.notes)}
        return {"schema": SCHEMA, "model": self.model, "rows": [asdict(row) for row in self.rows], **texts}


def survey_dtypes(
    model: Source,
    duration_ms: float | None = None,
    *,
    engine: str = "auto",
    threads: int | None = None,
    full: bool = False,
    **options: Any,
) -> DtypeSurvey:
    """Run a model in every dtype, in this process. The arguments are those of `check`."""
    if "dtype" in options:
        raise InputError("a survey runs every dtype; leave dtype out")
    opened = Opened.of(model)
    shortening = Shortening.of(duration_ms, options, full, _LENGTH_SCALE)
    notes = [
        f"{population.name} keeps its own dtype, {population.dtype}, in every run."
        for population in opened.network.cell_populations
        if population.dtype is not None
    ]
    rows, problems = [], []
    # Everything runs here, so a config need not be read again.
    for whole in Opened(opened.here, opened.here).subjects(duration_ms, options):
        runs = _Runs(engine, threads)
        subject, exact = shortening.first_run(
            whole, opened.network, partial(runs.run, dtype="float64"), notes
        )
        if not exact.n_spikes:
            problems.append(f"Nothing spiked in the {subject.n_ticks:,} ticks of {subject.name}.")
        for dtype in [name for name in COMPUTE_DTYPES if name != "float64"]:
            try:
                rows += runs.drifts(subject, opened.network, exact, dtype)
            except SimulationError as error:
                rows += [Drift(subject.name, name, dtype, error=str(error)) for name in exact.spikes]
    rows.sort(key=lambda row: (row.subject, row.population))
    return DtypeSurvey(opened.name, tuple(rows), tuple(problems), tuple(notes))


class _Runs:
    def __init__(self, engine: str, threads: int | None) -> None:
        self._speed = {"engine": engine, "threads": threads}
        # By dtype and population, [trial, sample, cell].
        self._voltages_mv: dict[str, dict[str, np.ndarray]] = {}

    def run(self, subject: Subject, dtype: str) -> Trace:
        if isinstance(subject.source, Network):
            # Its populations can be given a dtype, so show what that would do, even where they stall.
            subject = replace(subject, source=with_dtype(subject.source, COMPUTE_DTYPES[dtype]))
        network, simulate = subject.open()
        watch = partial(self._watching, simulate, _voltage_recordings(network, subject.n_ticks), dtype)
        return record_trace(network, watch, subject.trials, subject.n_ticks, every_tick=False)

    def _watching(
        self, simulate: Callable[..., Result], sampled: list[Recording], dtype: str, **options: Any
    ) -> Result:
        result = simulate(**options | self._speed | {"recordings": sampled, "dtype": dtype})
        pairs = zip(sampled, result.recordings, strict=True)
        self._voltages_mv[dtype] = {asked.population: kept for asked, kept in pairs if kept is not None}
        return result

    def drifts(self, subject: Subject, network: Network, exact: Trace, dtype: str) -> list[Drift]:
        trace = self.run(subject, dtype)
        keys = {name: spike_keys(exact, trace, name) for name in exact.spikes}
        firsts = {name: first.tick for name in keys if (first := first_spike_difference(name, *keys[name]))}
        n_agreeing_samples = min(firsts.values(), default=subject.n_ticks) // _interval(subject.n_ticks)
        rows = []
        for name, own_keys in keys.items():
            duration_ms, size = subject.n_ticks * network.dt_ms, network.populations[name].size
            spikes = spike_statistics(name, *own_keys, duration_ms, size)
            largest_mv = rms_mv = None
            if name in self._voltages_mv[dtype]:
                errors = np.abs(self._voltages_mv[dtype][name] - self._voltages_mv["float64"][name])
                largest_mv = float(errors[:, :n_agreeing_samples].max()) if n_agreeing_samples else None
                rms_mv = math.sqrt(np.mean(errors * errors))
            figures = spikes.same_tick_share, spikes.count_error, spikes.rates_hz[1], spikes.rates_hz[0]
            rows.append(Drift(subject.name, name, dtype, firsts.get(name), *figures, largest_mv, rms_mv))
        return rows


def _interval(n_ticks: int) -> int:
    return math.ceil(n_ticks / MAX_SAMPLES)


def _voltage_recordings(network: Network, n_ticks: int) -> list[Recording]:
    recordings = []
    for population in network.cell_populations:
        if with_voltage := [group.rows for group in population.groups if "v" in group.dynamics.initial]:
            rows = np.sort(np.concatenate(with_voltage))
            sample = rows[:: math.ceil(len(rows) / MAX_CELLS)]
            recordings.append(Recording(population.name, rows=sample, every_ticks=_interval(n_ticks)))
    return recordings
