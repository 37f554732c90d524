"""How nodes and edges get their attributes: from their HDF5 group, or else from their row of a type table."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tickwise.errors import InputError
from tickwise.sonata import hdf5
from tickwise.sonata.text_files import MISSING, Table, read_table

ROWS_PER_READ = 2**21


class IdIndex:
    """Finds the rows of ids, which may be unsorted and have gaps. `owner` lists them, for errors."""

    def __init__(self, ids: np.ndarray, owner: str) -> None:
        self._owner = owner
        self._order = np.argsort(ids).astype(np.int32)
        self._sorted = ids[self._order]
        repeated = self._sorted[1:][self._sorted[1:] == self._sorted[:-1]]
        if repeated.size:
            raise InputError(f"{owner} lists id {repeated[0]} twice; ids must be distinct")
        self._largest = int(ids.max(initial=-1))
        self._ids_are_rows = np.array_equal(ids, np.arange(len(ids)))
        self._row_of_id = None
        if not self._ids_are_rows and self._largest < 8 * len(ids) + 2**16:
            self._row_of_id = np.full(self._largest + 1, -1, np.int32)
            self._row_of_id[ids] = np.arange(len(ids))

    def rows(self, ids: np.ndarray, user: str) -> np.ndarray:
        """Return int32 rows. `user` says in an error who named an unknown id."""
        if not ids.size:
            return np.empty(0, np.int32)
        if ids.min() < 0 or ids.max() > self._largest:
            raise self._unknown(ids[(ids < 0) | (ids > self._largest)][0], user)
        if self._ids_are_rows:
            return ids.astype(np.int32)
        ids = ids.astype(np.int64)
        if self._row_of_id is not None:
            rows = self._row_of_id[ids]
        else:
            place = self._sorted.searchsorted(ids)
            rows = np.where(self._sorted[place] == ids, self._order[place], -1)
        if rows.min() < 0:
            raise self._unknown(ids[rows.argmin()], user)
        return rows

    def has(self, ids: np.ndarray) -> np.ndarray:
        return np.isin(ids, self._sorted)

    def _unknown(self, unknown_id: int, user: str) -> InputError:
        return InputError(f"{user} names id {unknown_id}, which {self._owner} does not have; correct the id")


class TypeTable:
    """The node types or edge types of one population. `kind` is "node" or "edge"."""

    def __init__(self, path: Path | None, kind: str, population: h5py.Group) -> None:
        self.kind, self.is_given = kind, path is not None
        if path is None:
            # All rows are then of one type, which says nothing about them.
            self.table = Table(Path(population.file.filename), {"": np.zeros(1, str)})
            self.ids = np.zeros(1, np.int64)
            return
        self.table = _of_population(read_table(path, [f"{kind}_type_id"]), kind, hdf5.name(population))
        self.ids = self.table.ids(f"{kind}_type_id")
        self.index = IdIndex(self.ids, str(path))

    def name(self, row: int) -> str:
        which = f"{self.kind} type {self.ids[row]}" if self.is_given else f"a group of {self.kind}s"
        return f"{self.table.path}: {which}"

    def no_number(self, name: str, row: int) -> InputError:
        if name not in self.table.columns:
            return InputError(f"{self.name(row)} has no {name}; add the column")
        return InputError(
            f"{self.table.path}: column {name} holds {self.table.columns[name][row]!r}, so {self.kind} type "
            f"{self.ids[row]} has no {name}; give a number"
        )


def _of_population(table: Table, kind: str, name: str) -> Table:
    """Where ids repeat, a column `population` says whose they are. Elsewhere it may be a mere label."""
    ids = table.ids(f"{kind}_type_id")
    if "population" not in table.columns or len(np.unique(ids)) == len(ids):
        return table
    is_named = table.columns["population"] == name
    is_kept = is_named | (~table.has_value("population") & ~np.isin(ids, ids[is_named]))
    if not is_kept.any():
        raise InputError(f"{table.path} has no row whose population is {name!r}; add its types")
    return table.select(is_kept)


@dataclass(frozen=True, eq=False)
class Rows:
    """A stretch of the rows of a node or edge population in an open file."""

    population: h5py.Group
    types: TypeTable
    size: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @cached_property
    def where(self) -> str:
        return hdf5.where(self.population)

    def integers(self, name: str) -> np.ndarray:
        return hdf5.column(self.population, name, "integers", self.size)[self.start : self.stop]

    @cached_property
    def type_rows(self) -> np.ndarray:
        if not self.types.is_given:
            return np.zeros(len(self), np.int32)
        name = f"{self.types.kind}_type_id"
        return self.types.index.rows(self.integers(name), f"{self.where}/{name}")

    def has(self, name: str) -> bool:
        """Whether any group has the column."""
        return any(has_column(group, name) for group in groups_of(self.population).values())

    def in_groups(self, name: str, holds: str) -> list[tuple[h5py.Group, slice | np.ndarray, np.ndarray]]:
        """Return each group that has the column, its rows within this stretch, and their values."""
        return [
            (group, rows, values_at(hdf5.column(group, name, holds), index))
            for group, rows, index in (self.groups if self.has(name) else [])
            if has_column(group, name)
        ]

    def numbers(self, name: str, per_type: np.ndarray, required: np.ndarray | bool = True) -> np.ndarray:
        """Return a finite number per row, or NaN for a row that has none and is not `required`.

        A column that serves all rows keeps its dtype.
        """
        parts = [(rows, stored) for _, rows, stored in self.in_groups(name, "numbers")]
        if len(parts) == 1 and len(parts[0][1]) == len(self):
            values = parts[0][1].astype(parts[0][1].dtype.newbyteorder("="), copy=False)
        else:
            values = per_type[self.type_rows]
            for rows, stored in parts:
                values[rows] = stored
        if np.isfinite(values).all():
            return values
        for rows, stored in parts:
            if not np.isfinite(stored).all():
                row = np.arange(len(self))[rows][np.isfinite(stored).argmin()]
                raise InputError(f"{self.name(row)} has {name} {values[row]}; it must be finite")
        if (missing := np.isnan(values) & required).any():
            raise self.types.no_number(name, self.type_rows[missing.argmax()])
        return values

    def labels(self, name: str) -> tuple[list[Any], np.ndarray]:
        """Return values, None among them where there is none, and the position of each row's value."""
        values: list[Any] = self.types.table.texts(name)
        parts = self.in_groups(name, "numbers or text")
        codes = self.type_rows.astype(np.int64) if parts else self.type_rows
        for group, rows, stored in parts:
            distinct, place = np.unique(stored, return_inverse=True)
            codes[rows] = len(values) + place
            values += decoded(group, name, distinct)
        return values, codes

    def name(self, row: int) -> str:
        return f"{hdf5.where(self.population)}, row {self.start + row},"

    @cached_property
    def groups(self) -> list[tuple[h5py.Group, slice | np.ndarray, np.ndarray]]:
        """Each group with its rows within this stretch, and their positions in its columns."""
        prefix, groups = f"{self.types.kind}_group", groups_of(self.population)
        if f"{prefix}_id" not in self.population and list(groups) == [0]:
            return [(groups[0], slice(None), np.arange(self.start, self.stop))]
        group_ids, index = self.integers(f"{prefix}_id"), self.integers(f"{prefix}_index").astype(np.int64)
        uniform = len(self) and group_ids.min() == group_ids.max()
        used = group_ids[:1].tolist() if uniform else np.unique(group_ids).tolist()
        absent = [group_id for group_id in used if group_id not in groups]
        if absent:
            raise InputError(
                f"{hdf5.where(self.population)} lacks group {absent[0]}, which {prefix}_id names"
            )
        choices = [slice(None) if uniform else np.flatnonzero(group_ids == group_id) for group_id in used]
        return [(groups[group_id], rows, index[rows]) for group_id, rows in zip(used, choices, strict=True)]


def groups_of(population: h5py.Group) -> dict[int, h5py.Group]:
    members = {int(name): population[name] for name in population if name.isascii() and name.isdigit()}
    return {group_id: member for group_id, member in members.items() if isinstance(member, h5py.Group)}


def has_column(group: h5py.Group, name: str) -> bool:
    return name in group and isinstance(group[name], h5py.Dataset)


def column_names(population: h5py.Group, inside: str = "") -> list[str]:
    """Return the columns of all groups, or of their subgroups of that name."""
    groups = [group.get(inside) if inside else group for group in groups_of(population).values()]
    groups = [group for group in groups if isinstance(group, h5py.Group)]
    return list(dict.fromkeys(name for group in groups for name in group if has_column(group, name)))


def decoded(group: h5py.Group, name: str, stored: np.ndarray) -> list[Any]:
    """Return the numbers or texts that entries of a column stand for, and None where one is missing."""
    if f"@library/{name}" in group and stored.dtype.kind in "iuf":
        library = hdf5.column(group, f"@library/{name}", "numbers or text")[()]
        if not np.isin(stored, np.arange(len(library))).all():
            raise InputError(f"{hdf5.where(group)}/{name} points outside its @library; build the file again")
        stored = library[stored.astype(np.int64)]
    if stored.dtype.kind in "biuf":
        return stored.tolist()
    return [None if text.upper() in MISSING else text for text in map(hdf5.as_text, stored)]


def values_at(dataset: h5py.Dataset, index: np.ndarray) -> np.ndarray:
    """Return dataset[index] through reads of bounded size, since HDF5 picks single entries slowly."""
    first, last = int(index.min()), int(index.max())
    if first < 0 or last >= len(dataset):
        raise InputError(
            f"{hdf5.where(dataset)} has {len(dataset):,} entries, but the group index names entry "
            f"{first if first < 0 else last}; build the file again"
        )
    if last - first < ROWS_PER_READ:
        stretch = dataset[first : last + 1]
        in_stored_order = len(stretch) == len(index) and (index[1:] > index[:-1]).all()
        return stretch if in_stored_order else stretch[index - first]
    values = np.empty((len(index), *dataset.shape[1:]), dataset.dtype)
    block = index // ROWS_PER_READ
    order = np.argsort(block, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
        values[rows] = values_at(dataset, index[rows])
    return values
