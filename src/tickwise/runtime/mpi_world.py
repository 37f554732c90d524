"""The collectives over mpi4py. Importing this module starts MPI.

Every collective begins with all ranks saying what they have come for. A rank that has failed says so in
the next one, so that no rank is left waiting and no message is left unmatched. MPI's blocking calls spin,
which starves ranks that share a core, so only the others are used.
"""

import ctypes
import pickle
import time
from collections import Counter
from enum import IntEnum
from fractions import Fraction
from typing import Literal

import numpy as np
from mpi4py import MPI

from tickwise.errors import InputError, SimulationError
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.launchers import Launch
from tickwise.runtime.operating_system import yield_to_others
from tickwise.runtime.ranks import OtherRankError, Value, World
from tickwise.runtime.resources import usable_cores

_SECONDS_BEFORE_NAPS = 0.002
_NAP_SECONDS = 0.0002


class _Purpose(IntEnum):
    FAILURE = 0
    BARRIER = 1
    ALLGATHER = 2
    GATHER = 3
    BROADCAST = 4
    ALLREDUCE = 5


class MpiWorld(World):
    def __init__(self, launched: Launch) -> None:
        if launched.size not in (None, MPI.COMM_WORLD.size) or launched.rank >= MPI.COMM_WORLD.size:
            raise InputError(
                f"a launcher started {launched}, but MPI sees {MPI.COMM_WORLD.size}; use the "
                "launcher of the MPI library that mpi4py loads, or give srun its --mpi option"
            )
        # A communicator of its own keeps these messages apart from a script's.
        self.communicator, duplicating = MPI.COMM_WORLD.Idup()
        _wait(duplicating, may_nap=True)
        # Compiled code does not look at what MPI returns.
        self.communicator.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        self.rank, self.size = self.communicator.rank, self.communicator.size
        self._failures: dict[int, str] = {}

        machine, cores = MPI.Get_processor_name(), usable_cores()
        neighbours = {
            r: allowed for r, (at, allowed) in enumerate(self.allgather((machine, cores))) if at == machine
        }
        self.local_rank, self.local_size = list(neighbours).index(self.rank), len(neighbours)
        n_users = Counter(core for allowed in neighbours.values() for core in allowed)
        self.n_cores = max(1, int(sum(Fraction(1, n_users[core]) for core in cores)))

    def barrier(self) -> None:
        with uninterrupted():
            self._meet(_Purpose.BARRIER, 0)

    def allgather(self, value: Value) -> list[Value]:
        message = _packed(value)
        with uninterrupted():
            return self._allgather(message, self._meet(_Purpose.ALLGATHER, len(message)))

    def gather(self, value: Value) -> list[Value]:
        message = _packed(value)
        with uninterrupted():
            sizes = self._meet(_Purpose.GATHER, len(message))
            received = np.empty(sum(sizes) if self.is_root else 0, np.uint8)
            _wait(self.communicator.Igatherv(message, (received, sizes) if self.is_root else None))
        return _unpacked(received, sizes) if self.is_root else []

    def broadcast(self, value: Value) -> Value:
        message = _packed(value if self.is_root else None)
        with uninterrupted():
            size = self._meet(_Purpose.BROADCAST, len(message))[0]
            received = message if self.is_root else np.empty(size, np.uint8)
            _wait(self.communicator.Ibcast(received))
        return value if self.is_root else _unpacked(received, [size])[0]

    def allreduce(self, values: np.ndarray, operation: Literal["sum", "max"]) -> None:
        with uninterrupted():
            if len(set(self._meet(_Purpose.ALLREDUCE, values.nbytes))) > 1:
                raise _out_of_step()
            _wait(self.communicator.Iallreduce(MPI.IN_PLACE, values, getattr(MPI, operation.upper())))

    def native_allgather(self) -> tuple[int, int, int, int]:
        # Symbols are also looked up in the MPI library that mpi4py's own module has loaded.
        library = ctypes.CDLL(MPI.__file__)
        iallgather, test = (
            ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in ("MPI_Iallgather", "MPI_Test")
        )
        handles = (ctypes.c_int64(entity.handle).value for entity in (self.communicator, MPI.BYTE))
        return iallgather, test, next(handles), next(handles)

    def fail(self, summary: str) -> dict[int, str]:
        """Tell the others that this rank cannot go on, unless they know. Return why each failed rank did."""
        if not self._failures:
            with uninterrupted():
                self._share_failures(self._roll_call(_Purpose.FAILURE, 0)[0], summary)
        return self._failures

    def _meet(self, purpose: _Purpose, size: int) -> list[int]:
        """Wait for all ranks, and return the size that each has brought."""
        if not self._failures:
            purposes, sizes = self._roll_call(purpose, size)
            if set(purposes) == {purpose}:
                return sizes
            if _Purpose.FAILURE not in purposes:
                raise _out_of_step()
            self._share_failures(purposes, "")
        rank = min(self._failures)
        raise OtherRankError(f"rank {rank} of {self.size} has failed: {self._failures[rank]}")

    def _roll_call(self, purpose: _Purpose, size: int) -> list[list[int]]:
        sent, everyone = np.array([purpose, size], np.int64), np.empty((self.size, 2), np.int64)
        _wait(self.communicator.Iallgather(sent, everyone), may_nap=True)
        return everyone.T.tolist()

    def _share_failures(self, purposes: list[int], summary: str) -> None:
        message = _packed(summary)
        summaries = self._allgather(message, self._roll_call(_Purpose.FAILURE, len(message))[1])
        self._failures = {
            r: summaries[r] for r, purpose in enumerate(purposes) if purpose == _Purpose.FAILURE
        }

    def _allgather(self, message: np.ndarray, sizes: list[int]) -> list:
        received = np.empty(sum(sizes), np.uint8)
        _wait(self.communicator.Iallgatherv(message, (received, sizes)))
        return _unpacked(received, sizes)


def _wait(request: MPI.Request, may_nap: bool = False) -> None:
    """A transfer moves only while its ranks ask about it, so only the wait for a late rank may nap."""
    nap_after = time.monotonic() + _SECONDS_BEFORE_NAPS
    while not request.Test():
        if may_nap and time.monotonic() > nap_after:
            time.sleep(_NAP_SECONDS)
        else:
            yield_to_others()


def _packed(value: object) -> np.ndarray:
    return np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)


def _unpacked(received: np.ndarray, sizes: list[int]) -> list:
    # These bytes come from the other ranks of this run, never from a file.
    return [pickle.loads(message.data) for message in np.split(received, np.cumsum(sizes)[:-1])]


def _out_of_step() -> SimulationError:
    return SimulationError("the ranks are not doing the same work; give all the same files and arguments")
