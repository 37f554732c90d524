"""Opening HDF5 files and finding their parts, with errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tickwise.errors import InputError
from tickwise.runtime.reads import report_read


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file to read. Damage may only show at a later read, so the whole block is covered."""
    report_read(path)
    if not os.path.isfile(path):
        raise InputError(f"{path} does not exist, or is not a file; check the path")
    with reading(path), h5py.File(path, "r") as file:
        yield file


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in what HDF5 raises inside the block."""
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as HDF5: {error}; if it is truncated or damaged, copy or build it again"
        ) from None


class RememberingGroup(h5py.Group):
    """A group that is only read. h5py takes longer to find a member than to read a short one."""

    def __init__(self, group: h5py.Group) -> None:
        super().__init__(group.id)
        self._members: dict[Any, Any] = {}
        self._has: dict[Any, bool] = {}

    def __contains__(self, name: Any) -> bool:
        if name not in self._has:
            self._has[name] = super().__contains__(name)
        return self._has[name]

    def __getitem__(self, name: Any) -> Any:
        if name not in self._members:
            member = super().__getitem__(name)
            self._members[name] = RememberingGroup(member) if isinstance(member, h5py.Group) else member
        return self._members[name]


def where(node: Any) -> str:
    return f"{node.file.filename}: {node.name}"


def name(node: Any) -> str:
    return node.name.rpartition("/")[2]


def subgroups(group: h5py.Group, name: str) -> dict[str, h5py.Group]:
    """Return the groups inside `name`, which must exist."""
    if name not in group or not isinstance(group[name], h5py.Group):
        raise InputError(f"{group.file.filename} has no group /{name}; give a SONATA {name} file here")
    members = {key: group[name][key] for key in group[name]}
    # h5py gives a name that is not UTF-8 as bytes.
    for key in members:
        if isinstance(key, bytes):
            raise InputError(f"{where(group[name])} holds the name {key!r}, which is not UTF-8; rename it")
    return {key: member for key, member in members.items() if isinstance(member, h5py.Group)}


def column(group: h5py.Group, name: str, holds: str, length: int | None = None) -> h5py.Dataset:
    """Return a one-dimensional dataset, unread."""
    dataset = group[name] if name in group else None  # noqa: SIM401 (`get` would hide damage)
    if not isinstance(dataset, h5py.Dataset):
        raise InputError(f"{where(group)} has no dataset {name!r}; SONATA requires it")
    kind = dataset.dtype.kind
    fits = kind in "iuf" or (holds == "numbers or text" and (kind == "b" or holds_text(dataset)))
    if dataset.ndim != 1 or (not fits and dataset.size):
        raise InputError(f"{where(dataset)} is {dataset.dtype}{dataset.shape}; it must be a list of {holds}")
    if length not in (None, len(dataset)):
        raise InputError(f"{where(dataset)} has {len(dataset):,} entries; it must have {length:,}")
    return _WholeNumbers(dataset.id) if holds == "integers" and kind == "f" else dataset


def holds_text(dataset: h5py.Dataset) -> bool:
    """Lists of any length and references are objects to NumPy too, as texts are."""
    return h5py.check_string_dtype(dataset.dtype) is not None


def texts(group: h5py.Group, name: str) -> list[str]:
    """Return the entries of a remark that a file may have, whether it is one text or several."""
    dataset = group.get(name)
    return list(map(as_text, np.ravel(dataset[()]))) if isinstance(dataset, h5py.Dataset) else []


class _WholeNumbers(h5py.Dataset):
    """Ids and indices that were saved as floats, as pandas and MATLAB tend to."""

    def __getitem__(self, selection: Any) -> np.ndarray:
        values = super().__getitem__(selection)
        # From there on, two ids may have been rounded to one value.
        limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        whole = (np.abs(values) < limit) & (values == np.floor(values))
        if not whole.all():
            raise InputError(
                f"{where(self)} holds {values[~whole].flat[0]}; it must hold whole numbers, which as "
                f"{values.dtype} must be below {limit:,.0f}"
            )
        return values.astype(np.int64)


def as_text(value: Any) -> str:
    """Return a string attribute or entry, which writers store in several ways."""
    value = np.asarray(value).ravel()[0] if np.size(value) == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
