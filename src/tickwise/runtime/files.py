"""Writing files so that a reader sees the old content or the whole new one."""

import mmap
import os
import platform
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tickwise.errors import InputError
from tickwise.runtime.operating_system import open_movable, replace_file, try_lock, why_unwritable

# Files of this name are left by `replace_file`, and by earlier versions with the suffix of the final one.
_UNFINISHED = re.compile(r"\.unfinished-[0-9a-f]{12}(\.[^.]*)?")
_LOCK_PREFIX = "held-on-"
_MAX_SAFETENSORS_HEADER_BYTES = 10**8


class Staging(ExitStack):
    """Files under temporary names, until `commit`. Whatever is left at the end of the block is removed.

    They lie in a hidden folder beside their final place. Its lock tells others that its writer is alive.
    """

    def __init__(self) -> None:
        super().__init__()
        # By final path.
        self.temporaries: dict[Path, Path] = {}
        self._folders: dict[Path, Path] = {}

    def add(self, final: Path) -> Path:
        """Return the path to write to, which has the same suffix. Missing folders are made."""
        if final.parent not in self._folders:
            self._folders[final.parent] = self.enter_context(_unfinished_folder(final.parent))
        temporary = self._folders[final.parent] / f"{len(self.temporaries)}{final.suffix}"
        return self.temporaries.setdefault(final, temporary)

    def commit(self) -> None:
        """Give the files their names. The one that was added first comes last."""
        for temporary in self.temporaries.values():
            # safetensors makes a file that only its owner can read, whatever the umask allows.
            usual_mode = temporary.parent.stat().st_mode & 0o666
            if temporary.stat().st_mode & 0o666 != usual_mode:
                temporary.chmod(usual_mode)
            # Without this, a power cut could leave the new name on content that never reached the disk.
            flush_to_disk(temporary)
        for final, temporary in reversed(self.temporaries.items()):
            replace_file(temporary, final)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def _unfinished_folder(parent: Path) -> Iterator[Path]:
    folder = parent / f".unfinished-{uuid.uuid4().hex[:12]}"
    parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
        with open_movable(folder / "new", "wb") as lock:
            try_lock(lock)
            # It gets its name once it is held, so nobody finds it free in between.
            (folder / "new").rename(folder / f"{_LOCK_PREFIX}{platform.node()}")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(folder: Path, *, is_locked: bool = False) -> None:
    """Remove the unfinished files of writers that were killed.

    Locks may not reach other machines. What those left goes only if the caller holds the folder's own lock.
    """
    for path in folder.glob(".unfinished-*"):
        with suppress(OSError):
            if not _UNFINISHED.fullmatch(path.name) or path.is_symlink():
                continue
            if path.is_file():
                path.unlink()
            elif _is_abandoned(path, is_locked):
                shutil.rmtree(path)


def _is_abandoned(folder: Path, is_locked: bool) -> bool:
    lock = next(folder.glob(f"{_LOCK_PREFIX}*"), None)
    if lock is None:
        # Its writer was killed while it made or removed the folder, or is doing so just now.
        return is_locked
    if not (is_locked or lock.name == f"{_LOCK_PREFIX}{platform.node()}"):
        return False
    with lock.open("rb+") as file:
        is_free = try_lock(file)
    return is_locked if is_free is None else is_free


@contextmanager
def atomic_path(final_path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `final_path` when the block ends without an error.

    It does not look at what it replaces. For a path that a user chose, take `replacing`.
    """
    with Staging() as staging:
        yield staging.add(Path(final_path))
        staging.commit()


@contextmanager
def replacing(path: str | os.PathLike[str], kind: str, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """As `atomic_path`, but an earlier file must be `kind`, such as "a report", by the test `is_ours`."""
    require_replaceable(Path(path), kind, is_ours)
    remove_leftovers(Path(path).parent)
    with atomic_path(path) as temporary:
        yield temporary


def require_replaceable(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    require_writable(path)
    if not (is_vacant(path) or (path.is_file() and is_ours(path))):
        raise InputError(f"{path} exists, and is not {kind} of Tickwise; move it, or choose another name")


def require_writable(path: Path) -> None:
    """Find now what Windows would refuse only once the work is done."""
    if fault := why_unwritable(path):
        raise InputError(f"the output {path} {fault}")


def is_vacant(path: Path) -> bool:
    """Whether writing here loses nothing. An empty file is what `mktemp` and its like hand out."""
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def file_version(path: Path) -> tuple[int, int]:
    """Return what changes when a file is written: its size and its time."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def first_bytes(path: Path, n_bytes: int = 512) -> bytes:
    with path.open("rb") as file:
        return file.read(n_bytes)


def holds(path: Path, mark: bytes) -> bool:
    """Whether a mark stands anywhere in a file."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(mark) >= 0


def has_safetensors_format(path: Path, name: str) -> bool:
    """Whether a file's metadata has this `format`. It works on a file whose arrays are damaged."""
    n_bytes = int.from_bytes(first_bytes(path, 8), "little")
    mark = f'"format":"{name}"'.encode()
    return n_bytes <= _MAX_SAFETENSORS_HEADER_BYTES and mark in first_bytes(path, 8 + n_bytes)
