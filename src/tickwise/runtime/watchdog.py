"""Finds the ranks whose beats have stopped, and ends the run, which MPI would leave waiting for ever.

The verdict sets an alarm that ends every wait for other ranks. Rank 0 then saves, tidies and reports. The
others leave it time for that, even if it is the silent one, since to end the run may kill it.
"""

import atexit
import faulthandler
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

from tickwise.errors import InputError
from tickwise.runtime.heartbeat import Heartbeat
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.ranks import rank_name

TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_S = "TICKWISE_RANK_TIMEOUT_S", 60.0
# Silence is counted in periods and not by the clock, so that a job which is suspended as a whole goes on.
PERIODS_PER_TIMEOUT = 30
_LONGEST_TIMEOUT_S = 10**6
# Rank 0 has the timeout or this to save, whichever is longer. To start and connect takes a multiple of that,
# since a rank cannot beat while it is still importing.
_LEAST_PATIENCE_S, _PATIENCES_TO_CONNECT = 10.0, 3
# In this time a launcher passes on one rank's report and ends the others.
_TURN_S = 2.0
_MOST_NAMED = 4
_RESUME = "then --resume (in Python resume=True) goes on from the last checkpoint"


def given_timeout_s() -> float | None:
    if not (text := os.environ.get(TIMEOUT_VARIABLE)):
        return None
    with suppress(ValueError):
        if (seconds := float(text)) >= 1:
            return seconds if seconds <= _LONGEST_TIMEOUT_S else math.inf
    raise InputError(f"{TIMEOUT_VARIABLE} is {text!r}; give seconds from 1 up, or inf to wait for ever")


class Watchdog:
    """`abort` asks the launcher to end all ranks."""

    def __init__(self, rank: int, host: str, abort: Callable[[], None]) -> None:
        # -1 after the verdict. Compiled code may have put an error code of MPI there.
        self.alarm = np.zeros(1, np.int64)
        self.rank, self._host, self._abort = rank, host, abort
        self._timeout_s = given_timeout_s() or DEFAULT_TIMEOUT_S
        self._heartbeat: Heartbeat | None = None
        self._hosts: Sequence[str] = ()
        self._message, self._sentencing = "", threading.Lock()
        self._is_over, self._is_judged = threading.Event(), threading.Event()
        self._judge = threading.Thread(target=self._watch, name="tickwise watchdog", daemon=True)

    def start(self) -> None:
        """From now on, the ranks have a limited time to connect."""
        if self._judge.ident is None:
            self._judge.start()

    def follow(self, heartbeat: Heartbeat, hosts: Sequence[str], timeout_s: float) -> None:
        self._hosts, self._timeout_s = hosts, timeout_s
        self._heartbeat = heartbeat

    def stop(self) -> None:
        self._is_over.set()

    def verdict(self, mpi_error: str) -> str:
        """Say why the run must end. An error of MPI names no rank, so it waits to see who falls silent."""
        if not (self._heartbeat and self._is_judged.wait(1.5 * self._timeout_s)):
            cause = mpi_error.strip().rpartition("\n")[2]
            self._sentence(f"MPI failed for {self._name} ({cause}); check the hosts and links, {_RESUME}")
        self._is_judged.wait()
        return self._message

    def end_run(self) -> NoReturn:
        """After the verdict, once this rank has tidied. A program on rank 0 still closes its own files."""
        if self.rank == 0:
            atexit.register(self._leave)
            raise SystemExit(f"Error: {self._message}")
        with uninterrupted():
            while True:
                time.sleep(_TURN_S)

    @property
    def _name(self) -> str:
        return f"rank {self.rank} on {self._host}"

    @property
    def _patience_s(self) -> float:
        return max(self._timeout_s, _LEAST_PATIENCE_S)

    def _watch(self) -> None:
        waited_s, limit_s = 0.0, _PATIENCES_TO_CONNECT * self._patience_s
        while self._heartbeat is None:
            if self._is_over.wait(0.05):
                return
            if (waited_s := waited_s + 0.05) > limit_s:
                self._sentence(
                    f"{self._name} could not connect to all other ranks in {limit_s:g} s; check "
                    "that the hosts reach each other, on the interface that MPI uses and through any firewall"
                )
                return
        self._listen(self._heartbeat)

    def _listen(self, heartbeat: Heartbeat) -> None:
        peers = np.array(heartbeat.peers)
        n_before, n_quiet = np.zeros_like(peers), np.zeros_like(peers)
        while not self._is_over.wait(self._timeout_s / PERIODS_PER_TIMEOUT):
            n_beats, last_beats = heartbeat.heard()
            n_before, n_quiet = n_beats, np.where(n_beats == n_before, n_quiet + 1, 0)
            if n_quiet.max() < PERIODS_PER_TIMEOUT and last_beats.max() < 0:
                continue
            # Ranks that were lost together reach the limit some periods apart.
            listener, silent = self.rank, peers[n_quiet > PERIODS_PER_TIMEOUT // 2].tolist()
            if silent:
                heartbeat.tell(silent[0])
            else:
                listener, silent = int(peers[last_beats.argmax()]), [int(last_beats.max())]
            is_first = set(range(self.rank)) <= set(silent)
            self._sentence(self._describe(listener, silent), is_first)
            return

    def _describe(self, listener: int, silent: list[int]) -> str:
        names = ", ".join(rank_name(rank, self._hosts) for rank in silent[:_MOST_NAMED])
        names += f" and {len(silent) - _MOST_NAMED} more" if len(silent) > _MOST_NAMED else ""
        return (
            f"{rank_name(listener, self._hosts)} has heard nothing for {self._timeout_s:g} s from {names}, "
            f"so the run has ended; look for a killed or stopped process, a hung host or a cut link, "
            f"{_RESUME}"
        )

    def _sentence(self, message: str, is_first: bool = False) -> None:
        """`is_first` says that no lower rank is there to report."""
        with self._sentencing:
            if self._message:
                return
            self._message, self.alarm[0] = message, -1
        # Before the first beat there is nothing to save.
        seconds = self._patience_s if self._heartbeat else _TURN_S
        seconds += _TURN_S * (0 if self.rank == 0 else 1 if is_first else 2)
        # This timer needs neither the interpreter lock nor MPI, of which a stuck thread may hold either.
        self._void = os.open(os.devnull, os.O_WRONLY)
        faulthandler.dump_traceback_later(seconds + 2 * _TURN_S, file=self._void, exit=True)
        self._last_resort = threading.Timer(seconds, self._report_and_leave)
        self._last_resort.daemon = True
        self._last_resort.start()
        self._is_judged.set()

    def _report_and_leave(self) -> None:
        # The command has silenced `sys.stderr` on all ranks but the first.
        with suppress(OSError):
            os.write(2, f"Error: {self._message}\n".encode())
        self._leave()

    def _leave(self) -> NoReturn:
        """MPI's usual end would wait for the lost rank."""
        self._last_resort.cancel()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # A launcher drops the output that it has not passed on yet. MPI's own words would add nothing.
        time.sleep(_TURN_S / 4)
        os.dup2(self._void, 2)
        self._abort()
        # MPICH's call returns, and counts on a launcher that may be behind the cut link.
        time.sleep(_TURN_S)
        os._exit(1)
