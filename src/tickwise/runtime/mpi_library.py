"""MPI's C interface, for what must run without the interpreter lock."""

import ctypes
from typing import Any

from tickwise.errors import InputError


def put_off_start() -> None:
    """Keep the import of mpi4py from starting MPI, during which no other thread could run."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True


def start_mpi() -> None:
    """Do what `put_off_start` has left undone."""
    import mpi4py
    from mpi4py import MPI

    if not MPI.Is_initialized():
        level = getattr(MPI, f"THREAD_{mpi4py.rc.thread_level.upper()}")
        ctypes.CDLL(MPI.__file__).MPI_Init_thread(None, None, level, ctypes.byref(ctypes.c_int()))
        for communicator in (MPI.COMM_SELF, MPI.COMM_WORLD):
            communicator.Set_errhandler(MPI.ERRORS_RETURN)


def mpi_function(name: str) -> int:
    from mpi4py import MPI

    # Symbols are also looked up in the MPI library that mpi4py's own module has loaded.
    try:
        return function_address(ctypes.CDLL(MPI.__file__)[name])
    except AttributeError:
        raise InputError(
            f"{name} cannot be reached through mpi4py, as on Windows; use threads in one process, or WSL"
        ) from None


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def handle(entity: Any) -> int:
    """Return the value that stands for a communicator, a datatype or a request in C."""
    return ctypes.c_int64(entity.handle).value
