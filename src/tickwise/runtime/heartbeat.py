"""Each rank tells all others, at intervals, that it is alive and can reach them.

The beats come from a thread in compiled code. One in Python would fall silent whenever a healthy rank's
work kept the interpreter lock, as a library or a user's function may do for minutes.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tickwise.runtime.loops import address_of, call_kernel, inlined, loop
from tickwise.runtime.mpi_library import function_address, handle, mpi_function

if TYPE_CHECKING:
    from mpi4py import MPI

# A beat is one of these, or the rank that its sender has found silent.
_ALL_WELL, _FAREWELL = -1, -2
# A peer's row: the two requests, their buffers, and what has come. MPI's flag and status take the rest.
_RANK, _SEND, _RECEIVE, _SENT, _RECEIVED, _LAST_BEAT, _N_BEATS, _IS_BROKEN, _IS_DONE, _STATUS = range(10)
_N_WORDS = 24


class _Calls(NamedTuple):
    """Functions by their addresses, with what they take.

    A synchronous send ends when it is received, so beats do not pile up for a silent peer.
    """

    issend: int = 0
    irecv: int = 0
    test: int = 0
    communicator: int = 0
    byte_type: int = 0
    acquire_timed: int = 0
    lock: int = 0
    period_us: int = 0


def load_loop() -> None:
    """Compile ahead, so that the time for it is not taken for silence."""
    _beat(np.zeros((0, _N_WORDS), np.int64), np.zeros(1, np.int64), _Calls())


class Heartbeat:
    """Making one and `stop` are collectives, on a communicator that has no other use."""

    def __init__(self, communicator: MPI.Comm, period_s: float, wait: Callable[[MPI.Request], None]) -> None:
        from mpi4py import MPI

        self._communicator, self._wait = communicator, wait
        self.peers = [rank for rank in range(communicator.size) if rank != communicator.rank]
        self._rows = np.zeros((len(self.peers), _N_WORDS), np.int64)
        self._rows[:, _RANK], self._rows[:, _LAST_BEAT] = self.peers, _ALL_WELL
        self._rows[:, _SEND] = handle(MPI.REQUEST_NULL)
        self._news = np.array([_ALL_WELL], np.int64)

        # To open a connection takes many calls of MPI, for which the thread would take as many periods.
        greetings = [communicator.Issend((self._news, MPI.BYTE), peer) for peer in self.peers]
        for request in [*map(self._receive, self._rows), *greetings]:
            wait(request)
        wait(communicator.Ibarrier())

        # The thread sleeps on one of CPython's plain locks, which any OS has and `stop` can open at once.
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        self._lock = ctypes.c_void_p(lock := allocate())
        ctypes.pythonapi.PyThread_acquire_lock(self._lock, 0)
        issend, irecv, test = map(mpi_function, ("MPI_Issend", "MPI_Irecv", "MPI_Test"))
        sleep = function_address(ctypes.pythonapi.PyThread_acquire_lock_timed), lock, int(period_s * 1e6)
        calls = _Calls(issend, irecv, test, handle(communicator), handle(MPI.BYTE), *sleep)
        arguments = (self._rows, self._news, calls)
        self._thread = threading.Thread(target=_beat, args=arguments, name="tickwise heartbeat", daemon=True)
        self._thread.start()

    def heard(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each peer's number of beats so far, and its last one."""
        return self._rows[:, _N_BEATS].copy(), self._rows[:, _LAST_BEAT].copy()

    def tell(self, silent_rank: int) -> None:
        self._news[0] = silent_rank

    def stop(self) -> None:
        """Beat until all ranks have come here. Then leave no message unmatched, as MPI's end requires."""
        from mpi4py import MPI

        self._wait(self._communicator.Ibarrier())
        ctypes.pythonapi.PyThread_release_lock(self._lock)
        self._thread.join()
        ctypes.pythonapi.PyThread_free_lock(self._lock)
        self._news[0] = _FAREWELL
        sends = [self._communicator.Isend((self._news, MPI.BYTE), peer) for peer in self.peers]
        for row in self._rows:
            send, receive = map(MPI.Request.fromhandle, row[[_SEND, _RECEIVE]].view(np.uint64).tolist())
            sends.append(send)
            self._wait(receive)
            while row[_RECEIVED] != _FAREWELL:
                self._wait(self._receive(row))
        for send in sends:
            self._wait(send)
        self._communicator.Free()

    def _receive(self, row: np.ndarray) -> MPI.Request:
        from mpi4py import MPI

        return self._communicator.Irecv((row[_RECEIVED : _RECEIVED + 1], MPI.BYTE), row[_RANK])


@loop
def _beat(rows: np.ndarray, news: np.ndarray, calls: _Calls) -> None:
    for peer in range(len(rows)):
        _post(rows[peer], calls, calls.irecv, _RECEIVED, _RECEIVE)
    while len(rows) > 0 and not np.int32(call_kernel(calls.acquire_timed, (calls.lock, calls.period_us, 0))):
        for peer in range(len(rows)):
            row = rows[peer]
            if row[_LAST_BEAT] != _FAREWELL and _is_done(row, calls, _RECEIVE):
                row[_LAST_BEAT] = row[_RECEIVED]
                row[_N_BEATS] += 1
                if row[_LAST_BEAT] != _FAREWELL:
                    _post(row, calls, calls.irecv, _RECEIVED, _RECEIVE)
            if _is_done(row, calls, _SEND):
                row[_SENT] = news[0]
                _post(row, calls, calls.issend, _SENT, _SEND)


@inlined
def _post(row: np.ndarray, calls: _Calls, function: int, buffer: int, request: int) -> None:
    words = address_of(row)
    message = (words + 8 * buffer, 8, calls.byte_type, row[_RANK], 0, calls.communicator, words + 8 * request)
    row[_IS_BROKEN] = np.int32(call_kernel(function, message))


@inlined
def _is_done(row: np.ndarray, calls: _Calls, request: int) -> bool:
    """A peer whose request has failed is left alone, and so falls silent."""
    if row[_IS_BROKEN]:
        return False
    row[_IS_DONE], words = 0, address_of(row)
    error = np.int32(
        call_kernel(calls.test, (words + 8 * request, words + 8 * _IS_DONE, words + 8 * _STATUS))
    )
    # An error that leaves the request open may be about any other peer.
    row[_IS_BROKEN] = error * row[_IS_DONE]
    return row[_IS_DONE] != 0 and error == 0
