"""The commands under `mpirun` or `srun`. All ranks share `run`; each task runs any other by itself."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from tickwise.errors import InputError
from tickwise.runtime.interrupts import interrupt_on_stop_signals
from tickwise.runtime.launchers import forget_launch

_SHARED_COMMANDS = ("run",)


def leave_launch(command: str | None) -> None:
    """The tasks of a launcher may have different arguments, so each does its own and has its own status."""
    if command not in _SHARED_COMMANDS:
        forget_launch()


@contextmanager
def on_all_ranks() -> Iterator[None]:
    """Share the block among the ranks, of which only the first prints."""
    from tickwise.runtime.mpi_block import sharing_ranks

    with sharing_ranks(arrive_together=True) as ranks, ExitStack() as silence:
        if not ranks.is_root:
            void = silence.enter_context(open(os.devnull, "w", encoding="utf-8", errors="ignore"))
            silence.enter_context(redirect_stdout(void))
            silence.enter_context(redirect_stderr(void))
        if ranks.size > 1:
            # A rank that simply died would leave the others to be killed, with no word of why.
            interrupt_on_stop_signals()
            if any(arguments != sys.argv[1:] for arguments in ranks.allgather(sys.argv[1:])):
                raise InputError(
                    "the ranks were given different arguments, but they share one run; "
                    "start separate runs with one task each"
                )
        yield
