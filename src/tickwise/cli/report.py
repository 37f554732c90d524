"""`tickwise report`, and what the demos add to a run for their report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tickwise.errors import printable

if TYPE_CHECKING:
    from tickwise.runs.job import Job


def report(
    run: Annotated[
        Path,
        typer.Argument(help="A finished run's output folder, its run.json, or the folder above output/."),
    ],
    output: Annotated[
        Path | None, typer.Option(help="The file to write. The default is RUN/report.html.")
    ] = None,
    from_ms: Annotated[float | None, typer.Option(help="Show spikes and voltages from this time on.")] = None,
    to_ms: Annotated[float | None, typer.Option(help="Show them up to this time.")] = None,
    group_by: Annotated[
        str | None,
        typer.Option(metavar="ATTRIBUTE", help="Group the cells by a node attribute, such as layer."),
    ] = None,
) -> None:
    """Write one self-contained HTML page about a simulation or a training run."""
    from tickwise.report import write_report

    written = write_report(run, output, from_ms=from_ms, to_ms=to_ms, group_by=group_by)
    print(f"Wrote {printable(written)}")


def with_voltages(job: "Job") -> "Job":
    """Record a cell of each class into voltages.h5. It changes no result."""
    import numpy as np

    from tickwise.network.recording import MEMBRANE_POTENTIAL
    from tickwise.runs.node_classes import node_classes
    from tickwise.sonata.reports import Report

    names = [population.name for population in job.network.cell_populations]
    rows = {name: np.unique(node_classes(job.nodes[name]).of_row, return_index=True)[1] for name in names}
    for simulation in job.simulations:
        samples = range(simulation.n_ticks)
        simulation.outputs.reports.append(
            Report(Path("voltages.h5"), MEMBRANE_POTENTIAL, "mV", rows, 1, samples)
        )
    return job
