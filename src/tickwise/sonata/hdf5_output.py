"""Writing HDF5 files so that a full disk is an ordinary `OSError`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tickwise.runtime.operating_system import movable_descriptor


class _Disk(io.FileIO):
    """Keeps a failed write from HDF5, which afterwards cannot close its file, and may crash the process."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        with self._keeping_failure():
            while left and not self.failure:
                left = left[super().write(left) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_failure():
            return super().truncate(size)
        return 0

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A copy, since the traceback would keep hold of HDF5's buffer.
            self.failure = self.failure or OSError(*error.args)


class OutputFile(h5py.File):
    def __init__(self, disk: _Disk) -> None:
        super().__init__(disk, "w")
        self._disk = disk

    def flush(self) -> None:
        """Make what has been written survive a kill."""
        super().flush()
        self.require_written()

    def require_written(self) -> None:
        """Raise the error of a write that failed. Long jobs call this as they go, to stop early."""
        if self._disk.failure:
            raise self._disk.failure


@contextmanager
def new_hdf5(path: Path) -> Iterator[OutputFile]:
    with _Disk(path, "w+", opener=movable_descriptor) as disk:
        try:
            with OutputFile(disk) as file:
                yield file
        finally:
            # Any other error is then only HDF5 missing what it wrote.
            if disk.failure:
                raise disk.failure


@contextmanager
def create_hdf5(path: Path) -> Iterator[OutputFile]:
    """Start a file with SONATA's marks."""
    with new_hdf5(path) as file:
        file.attrs["magic"] = np.uint32(0x0A7A)
        file.attrs["version"] = np.array([0, 1], np.uint32)
        yield file
