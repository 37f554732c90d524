"""Keeping two runs out of one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tickwise.errors import InputError
from tickwise.runtime.operating_system import is_removed, remove_and_close, try_lock

LOCK_NAME = ".tickwise.lock"


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Make a folder, and refuse it to others until the block ends or this process does.

    The lock is the system's, so a file that a killed run leaves behind stops nobody.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / LOCK_NAME
    with path.open("ab") as file:
        # Runs must work where there are no locks too. The last holder may have removed this file since it
        # was opened, and then its lock guards nothing.
        if (is_held := try_lock(file)) is False or (is_held and is_removed(file)):
            raise InputError(
                f"another run is writing to {folder}; wait until it ends, or choose another output folder"
            )
        try:
            yield
        finally:
            remove_and_close(path, file)
