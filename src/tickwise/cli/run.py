"""`tickwise run`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwise.cli.ranks import on_all_ranks
from tickwise.cli.terminal import progress_bar, show_notes
from tickwise.errors import printable
from tickwise.runtime.interrupts import stop_signals_as_interrupt

if TYPE_CHECKING:
    from tickwise.runs.job import Job
    from tickwise.runs.run_record import Run

ConfigArgument = Annotated[Path, typer.Argument(help="A PointNet or DPointNet config file.")]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", help="A Python file to run first, which registers the model's functions. May be repeated."
    ),
]


def run(
    config: ConfigArgument,
    plugins: PluginOption = None,
    output: Annotated[
        Path | None, typer.Option(help="Write every file here, not to the config's output folder.")
    ] = None,
    engine: Annotated[str, typer.Option(help="auto, cpu, cuda or reference.")] = "auto",
    threads: Annotated[
        int | None, typer.Option(help="1 to 1,024. The default is every core, or a rank's share of them.")
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            help="float64, float32, bfloat16 or float16, in place of the config's. Without either, PointNet "
            "has float64, and DPointNet its version's."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The seed of random inputs and states, in place of the config's or 0.")
    ] = None,
    route: Annotated[
        str,
        typer.Option(help="How spikes are delivered: auto, scatter, gather, dense, or one of the GPU's."),
    ] = "auto",
    duration_ms: Annotated[
        float | None, typer.Option(help="In place of run.tstop, or of an inference's length.")
    ] = None,
    checkpoint_every_s: Annotated[
        float, typer.Option(help="The seconds between a simulation's checkpoints.")
    ] = 600.0,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Go on from the checkpoint if there is one, or extend a finished run."),
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Begin anew over an unfinished run. Its checkpoint is kept.")
    ] = False,
) -> None:
    """Simulate or train a SONATA config. Engine, threads and route never change a result."""
    with _lasting_objects():
        from tickwise.bmtk.loading import load

    speed = {"engine": engine, "threads": threads, "route": route}
    with on_all_ranks():
        run_and_show(
            load(config, plugins or (), duration_ms=duration_ms),
            output,
            dtype=dtype,
            seed=seed,
            resume=resume,
            restart=restart,
            checkpoint_every_s=checkpoint_every_s,
            **speed,
        )


@stop_signals_as_interrupt()
def run_and_show(job: "Job", output: Path | None, **options: Any) -> "Run":
    """Run a job with its notes, a progress bar and a summary. `options` are those of `Job.run`."""
    from tickwise.runtime.ranks import world

    network = job.network
    size = f"{job.simulator} config: {network.n_cells:,} cells, {network.n_edges:,} edges"
    print(printable(f"{size}. {job.version_note}" if job.version_note else size), flush=True)
    if (n_ranks := world().size) > 1:
        # A launcher that finds a rank killed ends the others before they can say this.
        remedy = "If one is killed, --resume goes on from the last checkpoint"
        print(f"{n_ranks} ranks share the run. {remedy}", flush=True)
    shown = {job.version_note}

    def show_new_notes() -> None:
        notes = [note for note in (job.notes if world().is_root else ()) if note not in shown]
        shown.update(notes)
        show_notes(notes)

    # Once the work starts, the engine has read the edges, so their notes cost no pass of their own.
    if job.training_files:
        from tickwise.cli.training import following

        with following(job, job.training_files, show_new_notes) as display:
            finished = job.run(output, callbacks=[display], **options)
    else:
        with _saying_what_was_saved(), progress_bar(on_start=show_new_notes) as progress:
            finished = job.run(output, progress=progress, **options)
    show_new_notes()
    phases = [phase for phase in ("load", "compile", "train", "simulate") if phase in finished.seconds]
    seconds = ", ".join(f"{phase} {finished.seconds[phase]:.2f} s" for phase in phases)
    print(f"{finished.n_spikes:,} spikes ({seconds})")
    print(f"Digest {finished.digest}")
    print(f"Wrote {len(finished.files)} files in {printable(finished.files[0].parent)}")
    if (trained := finished.training) and trained.weights_folder:
        print(f"The trained weights are in {printable(trained.weights_folder)}")
        if trained.inference_weights_folder != trained.weights_folder:
            print(
                f"Those are the best, from epoch {trained.history.best_epoch}. The latest, which an "
                f"inference runs on, are in {printable(trained.inference_weights_folder)}"
            )
    return finished


@contextmanager
def _lasting_objects() -> Iterator[None]:
    """What imports make lives to the end, so no search for cycles need look at it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _saying_what_was_saved() -> Iterator[None]:
    try:
        yield
    except BaseException as stop:
        # After SIGHUP the terminal may be gone.
        with suppress(OSError):
            for line in getattr(stop, "__notes__", ()):
                print(printable(line), flush=True)
        raise
