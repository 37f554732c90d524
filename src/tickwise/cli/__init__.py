"""The `tickwise` command. Each command imports what it needs when it runs, so that start-up is quick."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from tickwise.cli.check import check
from tickwise.cli.demo import demo
from tickwise.cli.diff import diff
from tickwise.cli.inspect import inspect
from tickwise.cli.potential import potential
from tickwise.cli.ranks import leave_launch
from tickwise.cli.report import report
from tickwise.cli.run import run
from tickwise.cli.terminal import show_error
from tickwise.cli.v1 import build_v1
from tickwise.errors import TickwiseError

_OBJECTS_PER_COLLECTION = 50_000

app = typer.Typer(
    help="Fast spiking network simulation, with the same bits however the work is split.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(run)
app.command()(report)
app.command()(check)
app.command()(diff)
app.command()(inspect)
app.command()(potential)
app.command()(build_v1)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tickwise {version('tickwise')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    leave_launch(context.invoked_subcommand)


def main() -> None:
    # Imports make many objects that live to the end. Searching them for cycles, at the start and
    # again at the exit, took a fifth of a short run.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tickwise")
    except TickwiseError as error:
        show_error(str(error))
        sys.exit(1)
    except OSError as error:
        # Such as a folder on the way to a file that may not be entered. The system's message names the path.
        show_error(str(error))
        sys.exit(1)
    except MemoryError as error:
        show_error(f"out of memory ({error}); use a smaller network or batch, or a machine with more memory")
        sys.exit(1)
