"""Running a model in many ways, each in a fresh process, and requiring the same bits from all."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tickwise.conformance import processes, variants
from tickwise.conformance.comparisons import CheckResult, Comparison
from tickwise.conformance.differences import story, verdict
from tickwise.conformance.processes import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, WorkerError
from tickwise.conformance.shortening import Shortening
from tickwise.conformance.subjects import Opened, Source, Subject
from tickwise.conformance.traces import Moments, Trace, first_differences
from tickwise.conformance.updates import (
    TrainingSubject,
    UpdateTrace,
    first_update_differences,
    training_subject,
    update_story,
)
from tickwise.conformance.variants import Pairs, Variant
from tickwise.engines.choice import check_engine_options, engine_name
from tickwise.errors import InputError
from tickwise.training import Training


def check(
    model: Source,
    duration_ms: float | None = None,
    *,
    training: Training | None = None,
    engine: str = "auto",
    threads: int | None = None,
    only: Collection[str] | None = None,
    full: bool = False,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> CheckResult:
    """Run a model in many ways, each in a fresh process, and compare their bits. It writes no outputs.

    Your own cells, edge functions and stimuli reach those processes by cloudpickle, through a pipe, also from
    a script or a notebook. So they cannot hold an open file, a lock or a generator.

    Args:
        model: A config's path, a `Job`, a ready model or a `Network`.
        duration_ms: The length of a trial. By default it is the model's, shortened for the reference engine.
        training: A `Training` to check too.
        engine: That of the baseline.
        threads: Those of the baseline.
        only: Some of the kinds `repeat`, `reference`, `threads`, `routes`, `devices`, `ranks`, `batch`,
            `recording`, `checkpoint` and `recomputation`.
        full: Whether to shorten nothing. A length or a batch size that you give is never shortened.
        timeout_s: The seconds for each process.
        progress: Called with what is about to run.
        **options: `inputs`, `clamps`, `batch_size`, `first_trial`, `seed` and `dtype`, as for `simulate`.
    """
    known = variants.SIMULATION_KINDS | variants.TRAINING_KINDS
    kinds = list(known) if only is None else [only] if isinstance(only, str) else list(only)
    for kind in set(kinds) - known.keys():
        raise InputError(f"there is no kind of comparison {kind!r}; use one of {', '.join(known)}")
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise InputError(
            f"the timeout is {timeout_s} s; it must be above 0, and at most {MAX_TIMEOUT_S:,.0f}"
        )
    opened = Opened.of(model, training)
    check_engine_options(opened.network, threads, "auto")
    engine = engine_name(engine, opened.network, training=bool(opened.training))
    base = Variant(engine, threads, "auto", range(1))
    checker = _Checker(opened, base, kinds, timeout_s, progress or (lambda _: None))
    shortening = Shortening.of(duration_ms, options, full)
    for subject in list(opened.subjects(duration_ms, options)):
        checker.check_simulation(subject, shortening)
    if opened.training:
        trained = training_subject(opened, opened.training, duration_ms, options, shortening, checker.notes)
        checker.check_training(trained)
    return checker.result()


@dataclass(eq=False)
class _Checker:
    opened: Opened
    base: Variant
    kinds: list[str]
    timeout_s: float
    progress: Callable[[str], None]
    runs: dict[str, dict[str, int]] = field(default_factory=dict)
    comparisons: list[Comparison] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def check_simulation(self, whole: Subject, shortening: Shortening) -> None:
        def first_run(short: Subject) -> Trace:
            self.progress(f"{short.name}: baseline, {short.n_ticks:,} ticks")
            return self._launch(partial(short.trace, replace(self.base, trials=short.trials), short.n_ticks))

        if not variants.SIMULATION_KINDS.keys() & self.kinds:
            return
        try:
            subject, baseline = shortening.first_run(whole, self.opened.network, first_run, self.notes)
        except WorkerError as error:
            self.problems.append(f"The baseline of {whole.name} did not run: {error}.")
            return
        name, n_ticks = subject.name, subject.n_ticks
        self.runs[name] = {"ticks": n_ticks, "trials": len(subject.trials), "spikes": baseline.n_spikes}
        if not baseline.n_spikes:
            self._report_silence(f"the {n_ticks:,} ticks of {name}")
        elif silent := [population for population, (tick, *_) in baseline.spikes.items() if not len(tick)]:
            self.notes.append(
                f"No cell of {', '.join(silent)} spiked in {name}, so no edge from there was tried."
            )

        def run(variant: Variant, n_ticks: int = n_ticks, wanted: Moments | None = None) -> Trace:
            return self._launch(partial(subject.trace, variant, n_ticks, wanted), variant.n_ranks)

        def compare(pair: list[Variant], a: Trace, b: Trace) -> tuple[Any, ...]:
            differences = first_differences(a, b, lambda *again: (run(pair[0], *again), run(pair[1], *again)))
            return differences, story(differences), verdict(differences)

        base = replace(self.base, trials=subject.trials)
        self._compare_all(name, variants.SIMULATION_KINDS, base, baseline, run, compare)

    def check_training(self, subject: TrainingSubject) -> None:
        def compare(pair: list[Variant], a: UpdateTrace, b: UpdateTrace) -> tuple[Any, ...]:
            differences = first_update_differences(subject, self.opened.network, self._launch, pair, a, b)
            return differences, update_story(differences), differences[0].looks_like if differences else None

        if not variants.TRAINING_KINDS.keys() & self.kinds:
            return
        n_ticks, n_trials = map(max, zip(*subject.sizes, strict=True))
        base = replace(self.base, trials=range(n_trials))
        run = partial(subject.trace, launch=self._launch, n_updates=subject.n_updates)
        self.progress(f"training: baseline, {subject.n_updates:,} updates")
        try:
            baseline = run(base)
        except WorkerError as error:
            self.problems.append(f"The baseline of training did not run: {error}.")
            return
        self.runs["training"] = {"ticks": n_ticks, "trials": n_trials, "updates": subject.n_updates}
        if not baseline.spiked:
            self._report_silence("training")
        elif not baseline.has_gradient:
            self.problems.append("Every gradient is zero, so agreement proves little. Check the losses.")
        self._compare_all("training", variants.TRAINING_KINDS, base, baseline, run, compare)

    def result(self) -> CheckResult:
        if not (self.comparisons or self.problems):
            self.problems.append(f"Nothing was compared: none of the kinds {self.kinds} applies here.")
        if "devices" in self.kinds:
            obstacles = self._obstacles().items()
            self.notes += [
                f"The {engine} engine was not compared: {why}." for engine, why in obstacles if why
            ]
        if "ranks" in self.kinds and (why := variants.obstacle_to_ranks()):
            self.notes.append(f"MPI ranks were not compared: {why}.")
        lists = tuple(self.comparisons), tuple(self.problems), tuple(self.notes)
        return CheckResult(self.opened.name, self.base.engine, self.runs, *lists)

    def _obstacles(self) -> dict[str, str | None]:
        return variants.other_devices(self.base.engine, self.opened.network, bool(self.opened.training))

    def _compare_all(
        self,
        subject: str,
        kinds: Mapping[str, Callable[[Variant], Pairs]],
        base: Variant,
        baseline: Any,
        run: Callable[[Variant], Any],
        compare: Callable[..., tuple[Any, ...]],
    ) -> None:
        planned = [
            (kind, *pair) for kind, pairs in kinds.items() if kind in self.kinds for pair in pairs(base)
        ]
        if "devices" in self.kinds:
            obstacles = self._obstacles()
            planned = [plan for plan in planned if plan[0] != "devices" or not obstacles[plan[-1].engine]]
        traces, references = {base: baseline}, {reference for _, _, reference, _ in planned}
        for kind, name, *pair in planned:
            self.progress(f"{subject}: {name}")
            try:
                of_pair = {variant: traces.get(variant) or run(variant) for variant in pair}
                traces |= {variant: trace for variant, trace in of_pair.items() if variant in references}
                self.comparisons.append(Comparison(subject, kind, name, *compare(pair, *of_pair.values())))
            except WorkerError as error:
                self.comparisons.append(Comparison(subject, kind, name, error=str(error)))

    def _report_silence(self, where: str) -> None:
        remedy = "Drive the network, or lengthen the run."
        self.problems.append(f"Nothing spiked in {where}, so agreement proves little. {remedy}")

    def _launch(self, work: Callable[[], Any], n_ranks: int = 1) -> Any:
        if n_ranks > 1:
            return processes.on_fresh_ranks(work, n_ranks, self.timeout_s)
        return processes.in_fresh_process(work, self.timeout_s)
