"""Node populations: their ids, and their attributes on request."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import h5py
import numpy as np

from tickwise.errors import InputError
from tickwise.network.attributes import NODE_ID, Attributes, Labels
from tickwise.runtime.resources import require_memory
from tickwise.sonata import hdf5
from tickwise.sonata.attributes import IdIndex, Rows, TypeTable, column_names, groups_of
from tickwise.sonata.text_files import as_number

# Ids, attributes and the parameters of a cell model, all in float64.
_BYTES_PER_NODE = 512
_IS_VIRTUAL = {
    "virtual": True,
    "filter": True,
    "point_neuron": False,
    "point_process": False,
    "point_soma": False,
}
_OPEN_ROWS: ContextVar[Mapping["Nodes", Rows]] = ContextVar("open_rows", default=MappingProxyType({}))


class Nodes:
    """One population of a nodes file, in the file's row order."""

    def __init__(self, path: Path, name: str, types: TypeTable) -> None:
        self.path, self.name, self.types = path, name, types
        with self.open() as rows:
            if not len(rows):
                raise InputError(f"{self} has no nodes; remove it, or name the others under population")
            remedy = "use a smaller network, or a machine with more memory"
            require_memory(_BYTES_PER_NODE * len(rows), f"{self}, with {len(rows):,} nodes,", remedy)
            self.type_rows = rows.type_rows
            self.columns = list(dict.fromkeys([*column_names(rows.population), *types.table.headings]))
            groups = groups_of(rows.population).values()
            self._tables = {name for g in groups for name in g if getattr(g.get(name), "ndim", 1) != 1}
            ids = rows.integers("node_id") if "node_id" in rows.population else np.arange(len(rows))
        self.ids = ids.astype(np.int64)
        if self.ids.min(initial=0) < 0:
            raise InputError(f"{self} has node id {ids[self.ids.argmin()]}; ids must be 0 to 2^63 - 1")
        self.index = IdIndex(self.ids, f"population {name!r} of {path}")

    def __str__(self) -> str:
        return f"{self.path}: population {self.name!r}"

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def is_virtual(self) -> bool:
        """Whether its nodes are spike sources."""
        kinds = self.used_values("model_type")
        for kind in kinds:
            if str(kind).lower() not in _IS_VIRTUAL:
                raise InputError(
                    f"{self} has model_type {kind!r}, which is not supported; "
                    f"use one of {', '.join(_IS_VIRTUAL)} in {self.types.table.path}"
                )
        virtual = {_IS_VIRTUAL[kind.lower()] for kind in kinds}
        if len(virtual) > 1:
            raise InputError(f"{self} mixes virtual nodes and cells; give each a population of its own")
        return True in virtual

    def attribute(self, name: str) -> tuple[list[Any], np.ndarray]:
        """Return values, None among them where there is none, and the position of each node's value."""
        with self.open() as rows:
            return rows.labels(name)

    def attributes(self) -> Attributes:
        """Return the columns that hold one value for each node, unread."""
        attributes = Attributes(self.name, len(self))
        for name in self.columns:
            if name != NODE_ID and name not in self._tables:
                attributes.defer(name, partial(self._labels, name))
        return attributes

    def columns_beyond(self, n_values: int) -> set[str]:
        """Return columns of numbers whose first entries alone hold more values, as positions do."""
        with self.open() as rows:
            return {
                name
                for group in groups_of(rows.population).values()
                for name, column in group.items()
                if name not in self._tables
                and isinstance(column, h5py.Dataset)
                and column.dtype.kind == "f"
                and len(np.unique(column[: 2 * n_values])) > n_values
            }

    def _labels(self, name: str) -> Labels:
        with self.open() as rows:
            parts = rows.in_groups(name, "numbers or text")
            if len(parts) == 1 and f"@library/{name}" not in parts[0][0]:
                stored = parts[0][2]
                if len(stored) == len(self) and stored.dtype.kind in "biuf":
                    return Labels.of(stored.astype(stored.dtype.newbyteorder("=")))
            values, codes = rows.labels(name)
        used, of_row = np.unique(codes, return_inverse=True)
        # A type table holds numbers as text. The text of a group is text.
        of_types = [values[code] for code in used[used < len(self.types.ids)].tolist()]
        of_groups = [values[code] for code in used[used >= len(self.types.ids)].tolist()]
        if str in set(map(type, of_groups)) or None in map(_in_table, filter(None, of_types)):
            texts = ["" if value is None else str(value) for value in of_types + of_groups]
            return Labels.of(np.array(texts, object), of_row)
        numbers = [*(value and _in_table(value) for value in of_types), *of_groups]
        return Labels.of(np.array(numbers, np.float64 if None in numbers else None), of_row)

    def used_values(self, name: str) -> list[Any]:
        """Return the distinct values that some node has, None among them if one has none."""
        values, codes = self.attribute(name)
        return list(dict.fromkeys(values[code] for code in np.unique(codes)))

    def cell_overrides(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        """Return the parameters that single cells set, each as pairs of rows and values."""
        overrides: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        with self.open() as rows:
            if not any(_parameter_datasets(group) for group in groups_of(rows.population).values()):
                return overrides
            for group, members, index in rows.groups:
                for name, dataset in _parameter_datasets(group).items():
                    usable = isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "biuf"
                    if not (
                        usable and dataset.ndim in (1, 2) and 0 <= index.min() <= index.max() < len(dataset)
                    ):
                        raise InputError(f"{hdf5.where(dataset)} must hold a number or a row for each cell")
                    overrides.setdefault(name, []).append((np.arange(len(self))[members], dataset[()][index]))
        return overrides

    @contextmanager
    def open(self) -> Iterator[Rows]:
        """Blocks inside this one share its file, on this thread."""
        if (rows := _OPEN_ROWS.get().get(self)) is not None:
            with hdf5.reading(self.path):
                yield rows
            return
        with hdf5.open_hdf5(self.path) as file:
            population = hdf5.RememberingGroup(file["nodes"][self.name])
            counted = "node_type_id" if self.types.is_given or "node_id" not in population else "node_id"
            size = len(hdf5.column(population, counted, "integers"))
            rows = Rows(population, self.types, size, 0, size)
            token = _OPEN_ROWS.set({**_OPEN_ROWS.get(), self: rows})
            try:
                yield rows
            finally:
                _OPEN_ROWS.reset(token)


def _in_table(text: str) -> bool | int | float | None:
    """Return the flag or the number that a text stands for, as pandas reads it."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return None if "_" in text else as_number(text)


def _parameter_datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    parameters = group.get("dynamics_params")
    return dict(parameters) if isinstance(parameters, h5py.Group) else {}
