"""Ctrl-C, SIGTERM and SIGHUP: stopping tidily, and stretches that they must not cut in two.

On Windows, Ctrl-Break takes the place of SIGHUP.
"""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

from tickwise.runtime.operating_system import HANGUP_SIGNAL, STOP_SIGNALS, signal_this_process

# After an exception from inside these, HDF5 cannot close its file, or unfinished files stay.
_FRAGILE_MODULES = ("h5py", "tickwise.sonata.hdf5_output", "tickwise.runtime.files")
_RETRY_SECONDS = 0.002


class Stopped(KeyboardInterrupt):
    """SIGTERM or SIGHUP: unlike Ctrl-C, nobody chose to give up the work."""


def interrupt_on_stop_signals() -> dict:
    """Let a scheduler's SIGTERM and a lost terminal's SIGHUP act as Ctrl-C. Return the earlier handlers.

    Under `nohup`, SIGHUP stays ignored.
    """
    numbers = [n for n in STOP_SIGNALS if n != HANGUP_SIGNAL or signal.getsignal(n) is not signal.SIG_IGN]
    return {number: signal.signal(number, _interrupt) for number in numbers}


def _interrupt(number: int, frame: FrameType | None) -> None:
    if frame and _is_fragile(frame):
        _send_again(number)
    elif number == signal.SIGINT:
        raise KeyboardInterrupt
    # These signals often come in pairs, from a shell and a launcher. The second must not cut the save short.
    elif not isinstance(sys.exception(), KeyboardInterrupt):
        raise Stopped(number)


def _is_fragile(top: FrameType) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(top)]
    # An exception between a block and its `__exit__` would skip the tidying.
    return modules[0] == "contextlib" or any(name.startswith(_FRAGILE_MODULES) for name in modules)


def _send_again(number: int) -> None:
    def send() -> None:
        time.sleep(_RETRY_SECONDS)
        signal_this_process(number)

    # `threading` takes locks, which the interrupted code may hold.
    _thread.start_new_thread(send, ())


def _on_unraisable(usual: Callable[[Any], object], unraisable: Any) -> None:
    """Python drops an exception that is raised in a finalizer or in a callback from C, and goes on."""
    if isinstance(stop := unraisable.exc_value, KeyboardInterrupt):
        _send_again(stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT)
    else:
        usual(unraisable)


@contextmanager
def stop_signals_as_interrupt() -> Iterator[None]:
    """Within the block, SIGTERM and SIGHUP save a checkpoint and remove unfinished files, as Ctrl-C does."""
    before = interrupt_on_stop_signals() if threading.current_thread() is threading.main_thread() else {}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def tidying_before_a_stop(ends_process: bool) -> Iterator[None]:
    """Let no signal be lost in the block, and let it save and tidy before SIGTERM or SIGHUP end the process.

    A program's own handlers stay. Unless `ends_process`, the caller gets `Stopped`, and must end it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    defaults: dict[int, Any] = dict.fromkeys(STOP_SIGNALS, signal.SIG_DFL)
    defaults[signal.SIGINT] = signal.default_int_handler
    taken = {number: default for number, default in defaults.items() if signal.getsignal(number) is default}
    usual_hook, sys.unraisablehook = sys.unraisablehook, partial(_on_unraisable, sys.unraisablehook)
    try:
        for number in taken:
            signal.signal(number, _interrupt)
        yield
    except Stopped as stop:
        if ends_process and stop.args and stop.args[0] in taken:
            # The signal loses what is buffered. After SIGHUP the terminal may be gone.
            with suppress(OSError):
                print("".join(f"{note}\n" for note in getattr(stop, "__notes__", ())), end="", flush=True)
            signal.signal(stop.args[0], signal.SIG_DFL)
            signal.raise_signal(stop.args[0])
        raise
    finally:
        sys.unraisablehook = usual_hook
        for number, default in taken.items():
            signal.signal(number, default)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold SIGINT, SIGTERM and SIGHUP back until the block is over. Only the main thread gets them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    numbers = [number for number in (signal.SIGINT, *STOP_SIGNALS) if callable(signal.getsignal(number))]
    handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
