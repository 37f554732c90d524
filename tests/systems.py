"""Marks for tests of what only some operating systems have."""

import signal
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"

# Tests that name these in their parameters are skipped on Windows, but must still be collected.
SIGHUP, SIGKILL = (getattr(signal, name, name) for name in ("SIGHUP", "SIGKILL"))

on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="tests a rule of Windows")


def needs_posix(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


needs_signals = needs_posix("SIGHUP or SIGKILL, and sends no signal to another process")
needs_links = needs_posix("symbolic links for ordinary users")
