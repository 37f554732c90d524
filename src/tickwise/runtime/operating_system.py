"""All that differs between Linux, macOS and Windows. No other module asks which of them it runs on.

`cgroups` reads files that only Linux has, and finds no limit where they are missing.
"""

from __future__ import annotations

import mmap
import os
import re
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, cast

if TYPE_CHECKING:
    from llvmlite import ir

if sys.platform == "win32":
    import _winapi
    import msvcrt

    # Ctrl-Break. Windows sends no signal before it ends a process.
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
    HANGUP_SIGNAL = KILL_SIGNAL = None
    # The C function that offers this thread's core to others. It takes nothing, and returns an int.
    YIELD_FUNCTION = "SwitchToThread"
else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
    HANGUP_SIGNAL, KILL_SIGNAL = signal.SIGHUP, signal.SIGKILL
    YIELD_FUNCTION = "sched_yield"

# Arguments of Windows' CreateFile that Python does not name.
_MAY_DELETE, _SHARE_READ_WRITE_DELETE, _OPEN_ALWAYS, _NORMAL_FILE = 0x10000, 0b111, 4, 0x80
_SHARING_VIOLATION = 32
# On Windows, a virus scanner or an indexer may hold a new file for a moment.
_WAITS_FOR_A_FILE_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0)
_SEEKING = threading.Lock()
# Names that stand for devices in every folder of Windows, with any suffix.
DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')


def signal_this_process(number: int) -> None:
    if sys.platform == "win32":
        # `os.kill` would end the process, whatever the signal.
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


def after_fork(in_child: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def usable_cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    if sys.platform == "win32":
        import psutil

        return set(psutil.Process().cpu_affinity())
    return set(range(os.cpu_count() or 1))


def yield_to_others() -> None:
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


def emit_microseconds(builder: ir.IRBuilder) -> ir.Value:
    """Emit a reading of the monotonic clock."""
    from llvmlite import ir

    word, int32 = ir.IntType(64), ir.IntType(32)
    with builder.goto_entry_block():
        reading = builder.alloca(word, size=2)
    places = [builder.gep(reading, [int32(index)]) for index in (0, 1)]

    def call(name: str, *arguments: ir.Value) -> None:
        if name not in builder.module.globals:
            ir.Function(builder.module, ir.FunctionType(int32, [each.type for each in arguments]), name)
        builder.call(builder.module.globals[name], arguments)

    if sys.platform == "win32":
        call("QueryPerformanceCounter", places[0])
        call("QueryPerformanceFrequency", places[1])
        count, per_second = map(builder.load, places)
        seconds, rest = builder.udiv(count, per_second), builder.urem(count, per_second)
    else:
        call("clock_gettime", int32(time.CLOCK_MONOTONIC), reading)
        (seconds, rest), per_second = map(builder.load, places), word(10**9)
    million = word(10**6)
    return builder.add(builder.mul(seconds, million), builder.udiv(builder.mul(rest, million), per_second))


def private_pages(n_bytes: int) -> mmap.mmap:
    """Return zeros that take memory as they are written, and that a forked child does not share."""
    if sys.platform == "win32":
        return mmap.mmap(-1, n_bytes)
    else:
        return mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE)


def command_line(words: Sequence[str]) -> str:
    """Quote a command for this system's shell."""
    import shlex
    import subprocess

    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def relative_name(path: Path, folder: Path) -> str:
    """Name a file from a folder as every system reads it, with slashes. On another drive, name it whole."""
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:
        return Path(os.path.abspath(path)).as_posix()


def as_compared(path: Path) -> Path:
    """Return a path that equals every other spelling of it. Windows' paths ignore case by themselves."""
    return Path(str(path).casefold()) if sys.platform == "darwin" else path


def why_unwritable(path: Path) -> str | None:
    """Return what would keep a finished file from taking this name, and the remedy."""
    if sys.platform == "win32":
        whole = Path(os.path.abspath(path))
        # In a whole path, `aux.h5` has become a device, and `v:m.h5` a file on another drive.
        is_misread = whole.drive.startswith("\\\\.\\") or (path.drive and not path.root)
        names = path.parts[1:] if path.anchor else path.parts
        if is_misread or any(_FORBIDDEN.search(name) or DEVICE_NAME.fullmatch(name) for name in names):
            return 'has a name that Windows does not allow; avoid <>:"|?* and devices such as aux and con'
        if not os.path.exists(whole.anchor):
            return "is on a drive that does not exist; choose another"
        for seconds in (0, *_WAITS_FOR_A_FILE_SECONDS):
            time.sleep(seconds)
            try:
                opening = (_MAY_DELETE, _SHARE_READ_WRITE_DELETE, 0, _winapi.OPEN_EXISTING, _NORMAL_FILE, 0)
                _winapi.CloseHandle(_winapi.CreateFile(str(whole), *opening))
                return None
            except OSError as error:
                if error.winerror != _SHARING_VIOLATION:
                    return None
        return "is open in a program, so Windows cannot replace it; close it there"
    else:
        return None


def open_movable(path: Path, mode: Literal["rb", "wb"], buffering: int = -1) -> BinaryIO:
    """Open a file that may be renamed, replaced or removed while it is open, as Windows usually forbids."""
    return cast(BinaryIO, open(path, mode, buffering, opener=movable_descriptor))


def movable_descriptor(path: str | Path, flags: int) -> int:
    """The opener behind `open_movable`."""
    if sys.platform == "win32":
        access = _winapi.GENERIC_READ | (_winapi.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0)
        creation = _OPEN_ALWAYS if flags & os.O_CREAT else _winapi.OPEN_EXISTING
        handle = _winapi.CreateFile(
            os.fspath(path), access, _SHARE_READ_WRITE_DELETE, 0, creation, _NORMAL_FILE, 0
        )
        descriptor = msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
        if flags & os.O_TRUNC:
            os.ftruncate(descriptor, 0)
        return descriptor
    else:
        return os.open(path, flags, 0o666)


def read_at(file: BinaryIO, n_bytes: int, offset: int) -> bytes:
    """Read from a place in a file, while other threads or forked children read from theirs."""
    if sys.platform == "win32":
        with _SEEKING:
            file.seek(offset)
            return file.read(n_bytes)
    else:
        return os.pread(file.fileno(), n_bytes, offset)


def replace_file(source: Path, target: Path) -> Path:
    """Rename a file, over any that has the name. Either may be open through `open_movable`."""
    if source == target:
        return target
    for seconds in _WAITS_FOR_A_FILE_SECONDS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return source.replace(target)
        with suppress(PermissionError, FileNotFoundError):
            return _replace_open_file(source, target)
        time.sleep(seconds)
    return source.replace(target)


def _replace_open_file(source: Path, target: Path) -> Path:
    """Windows renames nothing over an open file, but lets that file step aside."""
    if not target.is_file():
        raise PermissionError
    aside = target.rename(target.with_name(f".unfinished-{uuid.uuid4().hex[:12]}"))
    try:
        source.rename(target)
    except OSError:
        aside.rename(target)
        raise
    with suppress(OSError):
        aside.unlink()
    return target


def try_lock(file: BinaryIO) -> bool | None:
    """Lock a file until it is closed or its process ends. False means that another has it.

    None means that the file system has no locks, as on some clusters.
    """
    # Imported late, since a run that only reads the kernel cache should not wait for it.
    from filelock import lock_descriptor

    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError:
        return None


def is_removed(file: BinaryIO) -> bool:
    """Whether a file has lost its name since `open` gave it, which Windows does not let happen."""
    return sys.platform != "win32" and os.fstat(file.fileno()).st_nlink == 0


def remove_and_close(path: Path, file: BinaryIO) -> None:
    """Give up a lock's file, so that nobody is left holding one that others cannot find."""
    if sys.platform == "win32":
        file.close()
        # Whoever has opened it since now holds it, and will remove it.
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
    else:
        path.unlink(missing_ok=True)
        file.close()
