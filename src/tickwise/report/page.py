"""The report of a run, as one HTML file that needs nothing else."""

import os
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2

from tickwise.errors import InputError
from tickwise.numerics import ticks
from tickwise.report.parts import Picture, ReportSection, counted, number
from tickwise.report.saved_run import SavedRun
from tickwise.report.simulation_sections import simulation_sections
from tickwise.report.training_plots import plot_timings, points_stride
from tickwise.report.training_sections import training_sections
from tickwise.report.weight_sections import plastic_weights
from tickwise.runs.recognition import REPORT_NAME, is_report_page
from tickwise.runs.run_json import RunRecord
from tickwise.runtime.files import replacing
from tickwise.runtime.operating_system import command_line

MAX_SIMULATIONS, MAX_NOTES = 4, 200


def write_report(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    from_ms: float | None = None,
    to_ms: float | None = None,
    group_by: str | None = None,
) -> Path:
    """Write a run's report, as one HTML page that loads nothing else, and return its path.

    Args:
        run: A run's output folder, its `run.json`, or a model's folder that has the run in `output`.
        path: By default `report.html` in that folder. It replaces an earlier report, and no other file.
        from_ms: Spikes and voltages are shown from this time of each trial, a multiple of `dt_ms`.
        to_ms: The same for their end.
        group_by: A node attribute with up to 256 values, or `"population"`, to group cells by in place of
            their classes.
    """
    saved = SavedRun.open(run).viewed(from_ms, to_ms, group_by)
    target = Path(path) if path else (Path(run) if Path(run).is_dir() else saved.folder) / REPORT_NAME
    target = target / REPORT_NAME if target.is_dir() else target
    try:
        with replacing(target, "a report", is_report_page) as temporary:
            temporary.write_text(_page(saved), encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error}; choose another place") from None
    return target


def _page(run: SavedRun) -> str:
    record, history = run.record, run.details.history
    sections = list(training_sections(run, history)) if history else []
    for simulation in record.simulations[:MAX_SIMULATIONS]:
        suffix = f": {simulation.name}" if len(record.simulations) > 1 else ""
        sections += [
            replace(section, title=section.title + suffix) for section in simulation_sections(run, simulation)
        ]
    if run.details.weights and not history:
        sections.append(plastic_weights(run))
    if len(record.simulations) > MAX_SIMULATIONS:
        rest = ", ".join(simulation.name for simulation in record.simulations[MAX_SIMULATIONS:])
        sections.append(
            ReportSection(
                "Other inferences", [f"Only the first {MAX_SIMULATIONS} are drawn, and not {rest}."]
            )
        )
    if not record.simulations:
        sections.append(
            ReportSection("Spikes", ["The run only trained. To see spikes, add an inference to its config."])
        )
    config = record.config
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=config.parent.name if config.stem == "config" else f"{config.parent.name}/{config.stem}",
        record=record,
        figures=_figures(run),
        command=repeating_command(record),
        sections=[*sections, _timings(record)],
        max_notes=MAX_NOTES,
    )


def repeating_command(record: RunRecord) -> str:
    options = ["--seed", str(record.seed), "--dtype", record.dtype, "--output", f"repeat-{record.digest[:8]}"]
    plugins = [word for plugin in record.plugins or () for word in ("--plugin", str(plugin.path))]
    return command_line(["tickwise", "run", str(record.config), *plugins, *options])


def _figures(run: SavedRun) -> dict[str, str]:
    record, history = run.record, run.details.history
    n_cells = sum(record.populations.values())
    figures = {"cells": f"{n_cells:,}", "edges": f"{run.details.n_edges:,}"}
    if history:
        figures["updates"] = f"{len(history.updates):,}"
        totals = [validation.total for validation in history.validations]
        figures |= {"last validation loss": number(totals[-1])} if totals else {}
    if run.from_ms or run.to_ms:
        end = "the end" if run.to_ms is None else f"{run.to_ms:,.12g} ms"
        figures["shown in the sections"] = f"{run.from_ms or 0:,.12g} ms to {end}"
    if record.simulations:
        total_ms = float(
            ticks.to_ms(
                sum(simulation.n_ticks * simulation.batch_size for simulation in record.simulations),
                record.dt_ms,
            )
        )
        n_trials = sum(simulation.batch_size for simulation in record.simulations)
        figures[f"simulated, in {counted(n_trials, 'trial')}"] = f"{total_ms / 1000:,g} s"
        figures["spikes"] = f"{record.n_spikes:,}"
        figures["mean rate" + " of the whole run" * bool(run.from_ms or run.to_ms)] = (
            f"{number(1000 * record.n_spikes / n_cells / total_ms)} Hz"
        )
    return figures


def _timings(record: RunRecord) -> ReportSection:
    phases = {name: seconds for name, seconds in record.seconds.items() if not isinstance(seconds, list)}
    updates = next((seconds for seconds in record.seconds.values() if isinstance(seconds, list)), [])
    ranks = f" on each of {record.ranks:,} ranks" * (record.ranks > 1)
    caption = (
        f"{number(sum(phases.values()))} s in all, on the {record.engine} engine with "
        f"{counted(record.threads, 'thread')}{ranks}. Compiling includes reading and sorting the edges, and "
        "“other” is writing files and any warm-up."
    )
    if record.training and record.training.resumed_after:
        caption += (
            f" Training resumed after update {record.training.resumed_after:,}; the bars leave those out."
        )
    if (stride := points_stride(len(updates))) > 1:
        caption += f" Each dot is the mean of {stride:,} updates."
    return ReportSection("Timings", [Picture.of(plot_timings(phases, updates), caption)])
