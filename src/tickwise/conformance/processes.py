"""Calling a function in a fresh Python process, or in fresh MPI ranks.

The function and its result travel pickled, through the child's own pipes. Launchers pass on only a little
input, so ranks get a private temporary folder in their place. cloudpickle also carries functions that cannot
be imported, such as a cell that is defined in a notebook.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from tickwise.errors import InputError, SimulationError, TickwiseError
from tickwise.runtime.launchers import launcher_command
from tickwise.runtime.mpi_block import mpi_ranks
from tickwise.runtime.operating_system import KILL_SIGNAL

DEFAULT_TIMEOUT_S = 900.0
MAX_TIMEOUT_S = 1e6

# Open MPI starts more ranks than there are cores only when it is told to: up to version 4, and from 5 on.
_OVERSUBSCRIBING = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

Value = TypeVar("Value")


class WorkerError(SimulationError):
    """A fresh process gave no result."""


def in_fresh_process(work: Callable[[], Value], timeout_s: float = DEFAULT_TIMEOUT_S) -> Value:
    done = _run([], "serve", [], _packed(work), timeout_s)
    return _unpacked(done, b"" if done.returncode else done.stdout)


def on_fresh_ranks(work: Callable[[], Value], n_ranks: int, timeout_s: float = DEFAULT_TIMEOUT_S) -> Value:
    """Call the function on every rank, and return what it gives on the root."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "request").write_bytes(_packed(work))
        done = _run(launcher_command(n_ranks), "serve_as_rank", [folder], b"", timeout_s)
        answer = Path(folder) / "answer"
        return _unpacked(done, answer.read_bytes() if answer.exists() and not done.returncode else b"")


def _packed(work: Callable[[], Any]) -> bytes:
    try:
        return cloudpickle.dumps(work)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(
            f"the model cannot be sent to another process: {error}; "
            "let its cell functions, edges and stimuli hold no open file, lock or generator"
        ) from None


def _run(
    launcher: list[str], server: str, arguments: list[str], request: bytes, timeout_s: float
) -> subprocess.CompletedProcess[bytes]:
    # With this process's path, and without the working folder, the child imports the same code.
    environment = (
        _OVERSUBSCRIBING | os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    )
    command = [
        *launcher,
        sys.executable,
        "-P",
        "-c",
        f"from {__name__} import {server}; {server}()",
        *arguments,
    ]
    try:
        return subprocess.run(command, input=request, capture_output=True, env=environment, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise WorkerError(
            f"its process gave no answer in {timeout_s:g} s and was stopped; if it was only slow, "
            "shorten the run or raise the timeout"
        ) from None


def _unpacked(done: subprocess.CompletedProcess[bytes], answer: bytes) -> Any:
    if not answer:
        last_lines = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        raise WorkerError(": ".join([f"its process {_ending(done.returncode)}", *last_lines]))
    failure, value = pickle.loads(answer)
    if failure:
        raise WorkerError(failure)
    return value


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with status {status} and no result"
    hint = ", as happens when memory runs out" if -status == KILL_SIGNAL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def serve() -> None:
    """Be the fresh process."""
    with os.fdopen(os.dup(1), "wb") as answers:
        # What the user's code prints must not mix with the answer.
        os.dup2(2, 1)
        try:
            answer = None, pickle.load(sys.stdin.buffer)()
        except TickwiseError as error:
            answer = str(error), None  # type: ignore[assignment]
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)


def serve_as_rank() -> None:
    """Be one of the fresh ranks. The others may be on machines that do not see the folder."""
    folder = Path(sys.argv[1])
    try:
        with mpi_ranks() as ranks:
            request = ranks.broadcast((folder / "request").read_bytes() if ranks.is_root else b"")
            value = pickle.loads(request)()
            if ranks.is_root:
                (folder / "answer").write_bytes(pickle.dumps((None, value), pickle.HIGHEST_PROTOCOL))
    except TickwiseError as error:
        sys.exit(str(error))
