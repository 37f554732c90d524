"""The collectives over mpi4py. Importing this module starts MPI, unless that was put off.

Every collective begins with all ranks saying what they have come for. A rank that has failed says so in
the next one, so that no rank is left waiting and no message is left unmatched. MPI's blocking calls spin,
which starves ranks that share a core, so only the others are used.
"""

import math
import pickle
import platform
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from fractions import Fraction
from functools import partial
from typing import Literal, NoReturn

import numpy as np
from mpi4py import MPI

from tickwise.errors import InputError, SimulationError
from tickwise.runtime.heartbeat import Heartbeat
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.launchers import Launch
from tickwise.runtime.mpi_library import handle, mpi_function, start_mpi
from tickwise.runtime.operating_system import yield_to_others
from tickwise.runtime.ranks import LostRankError, OtherRankError, Value, World
from tickwise.runtime.resources import usable_cores
from tickwise.runtime.watchdog import DEFAULT_TIMEOUT_S, PERIODS_PER_TIMEOUT, Watchdog, given_timeout_s

_SECONDS_BEFORE_NAPS = 0.002
_NAP_SECONDS = 0.0002
# Before MPI 4, a count has 31 bits. Beats also need their turn on a slow link.
_BYTES_PER_BROADCAST = 2**26


class _Purpose(IntEnum):
    FAILURE = 0
    BARRIER = 1
    ALLGATHER = 2
    GATHER = 3
    BROADCAST = 4
    ALLREDUCE = 5


class MpiWorld(World):
    def __init__(self, launched: Launch, arrive_together: bool) -> None:
        self.watchdog = Watchdog(launched.rank, platform.node(), _abort)
        if arrive_together:
            self.watchdog.start()
            start_mpi()
        if launched.size not in (None, MPI.COMM_WORLD.size) or launched.rank >= MPI.COMM_WORLD.size:
            self.watchdog.stop()
            raise InputError(
                f"a launcher started {launched}, but MPI sees {MPI.COMM_WORLD.size}; use the "
                "launcher of the MPI library that mpi4py loads, or give srun its --mpi option"
            )
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self.watchdog.rank = self.rank
        self._heartbeat: Heartbeat | None = None
        self._failures: dict[int, str] = {}
        self._losses: list[LostRankError] = []

    def connect(self, code: str) -> None:
        """Meet the other ranks, which must have the same `code`, and begin to watch them."""
        # A communicator of its own keeps these messages apart from a script's.
        self.communicator = self._duplicate(MPI.COMM_WORLD)
        self.communicator.Set_errhandler(MPI.ERRORS_RETURN)
        self.watchdog.start()

        machine, cores = MPI.Get_processor_name(), usable_cores()
        self.hosts, allowed = zip(*self.allgather((machine, cores)), strict=True)
        neighbours = [rank for rank, host in enumerate(self.hosts) if host == machine]
        self.local_rank, self.local_size = neighbours.index(self.rank), len(neighbours)
        n_users = Counter(core for rank in neighbours for core in allowed[rank])
        self.n_cores = max(1, int(sum(Fraction(1, n_users[core]) for core in cores)))

        first, *others = self.allgather(code)
        if unlike := [rank for rank, other in enumerate(others, 1) if other != first]:
            raise InputError(
                f"{self.name_of(unlike[0])} has another version of Tickwise than {self.name_of(0)}; "
                "install the same one on all hosts"
            )
        self._watch()

    def disconnect(self) -> None:
        """Wait for all ranks, and end the watch."""
        with self._collective():
            if self._heartbeat:
                self._heartbeat.stop()
            self.watchdog.stop()
            self._heed_alarm()

    def barrier(self) -> None:
        with self._collective():
            self._meet(_Purpose.BARRIER, 0)

    def allgather(self, value: Value) -> list[Value]:
        message = _packed(value)
        with self._collective():
            return self._allgather(message, self._meet(_Purpose.ALLGATHER, len(message)))

    def gather(self, value: Value) -> list[Value]:
        message = _packed(value)
        with self._collective():
            sizes = self._meet(_Purpose.GATHER, len(message))
            received = np.empty(sum(sizes) if self.is_root else 0, np.uint8)
            self._wait(self.communicator.Igatherv(message, (received, sizes) if self.is_root else None))
        return _unpacked(received, sizes) if self.is_root else []

    def broadcast(self, value: Value) -> Value:
        message = _packed(value if self.is_root else None)
        with self._collective():
            size = self._meet(_Purpose.BROADCAST, len(message))[0]
            received = message if self.is_root else np.empty(size, np.uint8)
            for start in range(0, size, _BYTES_PER_BROADCAST):
                self._wait(self.communicator.Ibcast(received[start : start + _BYTES_PER_BROADCAST]))
        return value if self.is_root else _unpacked(received, [size])[0]

    def allreduce(self, values: np.ndarray, operation: Literal["sum", "max"]) -> None:
        with self._collective():
            if len(set(self._meet(_Purpose.ALLREDUCE, values.nbytes))) > 1:
                raise _out_of_step()
            self._wait(self.communicator.Iallreduce(MPI.IN_PLACE, values, getattr(MPI, operation.upper())))

    def native_allgather(self) -> tuple[int, int, int, int, int]:
        functions = mpi_function("MPI_Iallgather"), mpi_function("MPI_Test")
        return *functions, handle(self.communicator), handle(MPI.BYTE), self.watchdog.alarm.ctypes.data

    def fail(self, summary: str) -> dict[int, str]:
        """Tell the others that this rank cannot go on, unless they know. Return why each failed rank did."""
        if not self._failures:
            with self._collective():
                self._share_failures(self._roll_call(_Purpose.FAILURE, 0)[0], summary)
        return self._failures

    def _duplicate(self, communicator: MPI.Intracomm) -> MPI.Intracomm:
        with self._collective():
            duplicate, duplicating = communicator.Idup()
            self._wait(duplicating, may_nap=True)
        return duplicate

    def _watch(self) -> None:
        # A launcher may pass the variable to only some hosts.
        given, levels = zip(*self.allgather((given_timeout_s(), MPI.Query_thread())), strict=True)
        timeout_s = max(filter(None, given), default=DEFAULT_TIMEOUT_S)
        if timeout_s < math.inf and min(levels) == MPI.THREAD_MULTIPLE:
            communicator = self._duplicate(self.communicator)
            wait = partial(self._wait, may_nap=True)
            with self._collective():
                self._heartbeat = Heartbeat(communicator, timeout_s / PERIODS_PER_TIMEOUT, wait)
            self.watchdog.follow(self._heartbeat, self.hosts, timeout_s)
            return
        self.watchdog.stop()
        if timeout_s < math.inf and self.is_root:
            print(
                "Note: MPI was started without MPI_THREAD_MULTIPLE, so a lost rank leaves the others "
                "waiting. Leave mpi4py's thread level at its default, or load an MPI that has it.",
                file=sys.stderr,
            )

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
        self._wait(self.communicator.Iallgather(sent, everyone), may_nap=True)
        return everyone.T.tolist()

    def _share_failures(self, purposes: list[int], summary: str) -> None:
        message = _packed(summary)
        summaries = self._allgather(message, self._roll_call(_Purpose.FAILURE, len(message))[1])
        self._failures = {
            r: summaries[r] for r, purpose in enumerate(purposes) if purpose == _Purpose.FAILURE
        }

    def _allgather(self, message: np.ndarray, sizes: list[int]) -> list:
        received = np.empty(sum(sizes), np.uint8)
        self._wait(self.communicator.Iallgatherv(message, (received, sizes)))
        return _unpacked(received, sizes)

    @contextmanager
    def _collective(self) -> Iterator[None]:
        with uninterrupted():
            try:
                self._heed_alarm()
                yield
            except MPI.Exception as error:
                self._lose(str(error))

    def _wait(self, request: MPI.Request, may_nap: bool = False) -> None:
        """A transfer moves only while its ranks ask about it, so only the wait for a late rank may nap."""
        nap_after = time.monotonic() + _SECONDS_BEFORE_NAPS
        while not request.Test():
            self._heed_alarm()
            if may_nap and time.monotonic() > nap_after:
                time.sleep(_NAP_SECONDS)
            else:
                yield_to_others()

    def _heed_alarm(self) -> None:
        if code := int(self.watchdog.alarm[0]):
            self._lose(MPI.Get_error_string(code) if code > 0 else "")

    def _lose(self, mpi_error: str) -> NoReturn:
        error = LostRankError(self.watchdog.verdict(mpi_error))
        # Its traceback keeps the buffers of unfinished transfers, to which a peer that comes back may write.
        self._losses.append(error)
        raise error from None


def _abort() -> None:
    if MPI.Is_initialized():
        MPI.COMM_WORLD.Abort(1)


def _packed(value: object) -> np.ndarray:
    return np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)


def _unpacked(received: np.ndarray, sizes: list[int]) -> list:
    # These bytes come from the other ranks of this run, never from a file.
    return [pickle.loads(message.data) for message in np.split(received, np.cumsum(sizes)[:-1])]


def _out_of_step() -> SimulationError:
    return SimulationError("the ranks are not doing the same work; give all the same files and arguments")
