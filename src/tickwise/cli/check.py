"""`tickwise check`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwise.cli.findings import (
    JsonOption,
    figure,
    finish,
    share,
    show_differences,
    show_problems,
    show_verdict,
    sizes,
)
from tickwise.cli.run import ConfigArgument, PluginOption
from tickwise.cli.terminal import show_notes, show_table
from tickwise.errors import InputError, printable

if TYPE_CHECKING:
    from tickwise.conformance.comparisons import CheckResult
    from tickwise.conformance.survey import DtypeSurvey
    from tickwise.conformance.updates import UpdateDifference


def check(
    config: ConfigArgument,
    plugins: PluginOption = None,
    as_json: JsonOption = False,
    dtypes: Annotated[
        bool, typer.Option("--dtypes", help="Show instead how far each dtype drifts from float64.")
    ] = False,
    duration: Annotated[
        float | None, typer.Option(help="The ms of a trial. By default a long run is shortened.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Run the config's whole length and batch.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="A kind of comparison: repeat, reference, threads, routes, devices, ranks, batch, "
            "recording, checkpoint or recomputation. May be repeated."
        ),
    ] = None,
    engine: Annotated[str, typer.Option(help="The engine to check.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="The baseline's. The default is every core.")] = None,
    dtype: Annotated[str | None, typer.Option(help="In place of the config's.")] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the config's.")] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for each process. The default is 900.")
    ] = None,
) -> None:
    """Require the same bits across processes, engines, threads, routes and batches. Exits with 1 if not."""
    from tickwise import conformance
    from tickwise.bmtk.loading import ConfigWithPlugins

    source = ConfigWithPlugins(config, plugins or ())
    given = {"dtype": dtype, "seed": seed, "only": only or None, "timeout_s": timeout}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options |= {"engine": engine, "threads": threads, "full": full}
    if dtypes:
        if only or timeout is not None:
            raise InputError("--only and --timeout do not go with --dtypes; leave them out")
        survey = conformance.survey_dtypes(source, duration, **options)
        finish(survey, _show_survey, as_json)
    finish(conformance.check(source, duration, progress=_show_step, **options), _show_check, as_json)


def _show_step(step: str) -> None:
    print(f"Running {printable(step)}", file=sys.stderr, flush=True)


def _show_check(result: "CheckResult") -> None:
    print(f"Checked {printable(result.model)} on the {result.engine} engine")
    for subject, counts in result.runs.items():
        print(f"{printable(subject)}: {', '.join(f'{unit} {count:,}' for unit, count in counts.items())}")
    show_notes(result.notes)
    rows = [
        (one.subject, one.kind, one.name, "same bits" if one.passed else f"FAILED: {one.error or one.story}")
        for one in result.comparisons
    ]
    if rows:
        show_table(("Run", "Kind", "Compared with the baseline", "Result"), rows)
    for comparison in result.comparisons:
        if comparison.differences:
            print(f"\n{printable(comparison.subject)}, {comparison.name} (B) against its baseline (A):")
            show: Any = _show_updates if hasattr(comparison.differences[0], "update") else show_differences
            show(comparison.differences)
            show_verdict(comparison.verdict)
    print()
    show_problems(result.problems)
    n_passed = sum(comparison.passed for comparison in result.comparisons)
    outcome = "Passed" if result.passed else "Failed"
    print(f"{outcome}: {n_passed} of {len(rows)} comparisons gave the same bits.")


def _show_updates(differences: Sequence["UpdateDifference"]) -> None:
    header = ("Variable", "Of", "Update", "Edge", "Source", "Target", "Edges", "A", "B", "Ulps")
    rows = []
    for difference in differences:
        place = (
            figure(number, "d")
            for number in (difference.update, difference.edge, difference.source_id, difference.target_id)
        )
        rows.append((difference.variable, difference.owner, *place, *sizes(difference)))
    show_table(header, rows, right=header[2:])


def _show_survey(survey: "DtypeSurvey") -> None:
    print(f"Drift from float64 in {printable(survey.model)}")
    show_notes(survey.notes)
    show_problems(survey.problems)
    several = len({row.subject for row in survey.rows}) > 1
    header = (
        "Population",
        "Dtype",
        "Parts at",
        "Same tick",
        "Count error",
        "Hz",
        "Hz f64",
        "mV before",
        "mV RMS",
    )
    rows = [
        (
            f"{row.subject}: {row.population}" if several else row.population,
            row.dtype,
            figure(row.first_spike_tick, "d"),
            share(row.same_tick_share),
            figure(row.count_error, ".2g"),
            *(figure(rate, ".4g") for rate in (row.rate_hz, row.float64_rate_hz)),
            *(figure(error, ".2g") for error in (row.voltage_error_mv, row.voltage_rms_error_mv)),
        )
        for row in survey.rows
    ]
    show_table(header, rows, right=header[2:])
    print("\nParts at: the first tick with another spike. mV before: the largest error up to then.")
    show_notes(dict.fromkeys(f"{row.dtype} stopped: {row.error}." for row in survey.rows if row.error))
