"""Each rank tells all others, at intervals, that it is alive and can reach them.

The beats come from a thread in compiled code. One in Python would fall silent whenever a healthy rank's
work kept the interpreter lock, as a library or a user's function may do for minutes.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from tickwise.runtime.loops import address_of, call_kernel, inlined, loop
from tickwise.runtime.mpi_library import function_address, handle, mpi_function

if TYPE_CHECKING:
    from mpi4py import MPI

# A beat is one of these, or the rank that its sender has found silent.
ALL_WELL, _FAREWELL = -1, -2
# A peer's row: the two requests, their buffers, and what has come. MPI's flag and status take the rest.
_SEND, _RECEIVE, _SENT, _RECEIVED, _LAST_BEAT, _N_BEATS, _IS_BROKEN, _IS_DONE, _STATUS = range(9)
_N_WORDS = 24


def load_loop() -> None:
    """Compile ahead, so that the time for it is not taken for silence."""
    _beat(np.zeros((0, _N_WORDS), np.int64), np.zeros(1, np.int64), 0, 0, 0, 0, 0)


class Heartbeat:
    """Making one and `stop` are collectives, on a communicator that has no other use."""

    def __init__(self, communicator: MPI.Comm, period_s: float, wait: Callable[[MPI.Request], None]) -> None:
        self._communicator, self._wait = communicator, wait
        self.peers = [rank for rank in range(communicator.size) if rank != communicator.rank]
        self._rows = np.zeros((len(self.peers), _N_WORDS), np.int64)
        self._news = np.array([ALL_WELL], np.int64)
        self._rows[:, [_SENT, _LAST_BEAT]] = ALL_WELL
        self._requests: list[tuple[MPI.Prequest, MPI.Prequest]] = []
        for peer, row in zip(self.peers, self._rows, strict=True):
            # A synchronous send ends when it is received, so beats do not pile up for a silent peer.
            send = cast("MPI.Prequest", communicator.Ssend_init(row[_SENT : _SENT + 1], peer))
            receive = communicator.Recv_init(row[_RECEIVED : _RECEIVED + 1], peer)
            row[_SEND], row[_RECEIVE] = handle(send), handle(receive)
            self._requests.append((send, receive))

        # The thread sleeps on one of CPython's plain locks, which any OS has and `stop` can open at once.
        self._lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
        ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(self._lock), 0)
        calls = (mpi_function("MPI_Start"), mpi_function("MPI_Test"))
        sleep = function_address(ctypes.pythonapi.PyThread_acquire_lock_timed)
        arguments = (self._rows, self._news, *calls, sleep, self._lock, int(period_s * 1e6))
        # To open a connection takes many calls of MPI, for which the thread would take as many periods.
        for send, receive in self._requests:
            receive.Start()
            send.Start()
        for send, receive in self._requests:
            wait(send)
            wait(receive)
            receive.Start()
        wait(communicator.Ibarrier())
        self._thread = threading.Thread(target=_beat, args=arguments, name="tickwise heartbeat", daemon=True)
        self._thread.start()

    def heard(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each peer's number of beats so far, and its last one."""
        return self._rows[:, _N_BEATS].copy(), self._rows[:, _LAST_BEAT].copy()

    def tell(self, silent_rank: int) -> None:
        self._news[0] = silent_rank

    def stop(self) -> None:
        """Beat until all ranks have come here. Then leave no message unmatched, as MPI's end requires."""
        self._wait(self._communicator.Ibarrier())
        ctypes.pythonapi.PyThread_release_lock(ctypes.c_void_p(self._lock))
        self._thread.join()
        ctypes.pythonapi.PyThread_free_lock(ctypes.c_void_p(self._lock))
        farewell = np.array([_FAREWELL], np.int64)
        farewells = [self._communicator.Isend(farewell, peer) for peer in self.peers]
        for (_, receive), row in zip(self._requests, self._rows, strict=True):
            self._wait(receive)
            while row[_RECEIVED] != _FAREWELL:
                receive.Start()
                self._wait(receive)
        for request in (*farewells, *(send for send, _ in self._requests)):
            self._wait(request)
        for send, receive in self._requests:
            send.Free()
            receive.Free()
        self._communicator.Free()


@loop
def _beat(
    rows: np.ndarray, news: np.ndarray, start: int, test: int, acquire: int, lock: int, period_us: int
) -> None:
    while len(rows) > 0 and not np.int32(call_kernel(acquire, (lock, period_us, 0))):
        for peer in range(len(rows)):
            row = rows[peer]
            if row[_LAST_BEAT] != _FAREWELL and _is_done(row, test, address_of(row) + 8 * _RECEIVE):
                row[_LAST_BEAT] = row[_RECEIVED]
                row[_N_BEATS] += 1
                if row[_LAST_BEAT] != _FAREWELL:
                    row[_IS_BROKEN] = np.int32(call_kernel(start, (address_of(row) + 8 * _RECEIVE,)))
            if _is_done(row, test, address_of(row) + 8 * _SEND) and row[_LAST_BEAT] != _FAREWELL:
                row[_SENT] = news[0]
                row[_IS_BROKEN] = np.int32(call_kernel(start, (address_of(row) + 8 * _SEND,)))


@inlined
def _is_done(row: np.ndarray, test: int, request: int) -> bool:
    """After an error of MPI a peer is left alone, and so falls silent."""
    if not row[_IS_BROKEN]:
        places = (request, address_of(row) + 8 * _IS_DONE, address_of(row) + 8 * _STATUS)
        row[_IS_BROKEN] = np.int32(call_kernel(test, places))
    return row[_IS_DONE] != 0 and row[_IS_BROKEN] == 0
