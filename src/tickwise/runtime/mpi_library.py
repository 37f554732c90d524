"""MPI as compiled code takes it: functions and objects as integers."""

import ctypes
from typing import Any


def mpi_function(name: str) -> int:
    from mpi4py import MPI

    # Symbols are also looked up in the MPI library that mpi4py's own module has loaded.
    return function_address(ctypes.CDLL(MPI.__file__)[name])


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def handle(entity: Any) -> int:
    """Return the value that stands for a communicator, a datatype or a request in C."""
    return ctypes.c_int64(entity.handle).value
