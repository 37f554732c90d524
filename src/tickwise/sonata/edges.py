"""Edge populations, streamed from their files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from tickwise.errors import InputError
from tickwise.network.pieces import Gathered, Piece, PieceReader, Share
from tickwise.network.projection import Edges
from tickwise.numerics.ticks import MAX_DELAY_TICKS
from tickwise.runtime.ranks import world
from tickwise.runtime.reads import report_read
from tickwise.sonata import attributes, hdf5
from tickwise.sonata.attributes import Rows, TypeTable
from tickwise.sonata.nodes import Nodes
from tickwise.sonata.notes import Roundings

Converted = TypeVar("Converted")

# Short chunks let a rank skip more of a file, and keep what it or a thread holds in passing small.
_ROWS_PER_SKIP = 2**18


@dataclass(frozen=True, eq=False)
class EdgeChunk:
    """Consecutive edges of a file. `source` and `target` are rows of their populations."""

    rows: Rows
    source: np.ndarray
    target: np.ndarray


class EdgeFile:
    """One population of an edges file."""

    def __init__(self, population: h5py.Group, types: TypeTable, nodes: Mapping[str, Nodes]) -> None:
        self.path, self.name = Path(population.file.filename), hdf5.name(population)
        self.types = types
        self._used_labels: dict[str, dict[Any, int]] = {}
        self._type_numbers: dict[str, np.ndarray] = {}
        self.size = len(hdf5.column(population, "source_node_id", "integers"))
        self.source = _end(population, "source_node_id", nodes)
        self.target = _end(population, "target_node_id", nodes)
        if self.target.is_virtual:
            raise InputError(f"{self} end on {self.target.name!r}, which is virtual; they must end on cells")
        self._columns = attributes.column_names(population)
        self._numeric = {
            name
            for group in attributes.groups_of(population).values()
            for name in self._columns
            if attributes.has_column(group, name)
            and group[name].dtype.kind in "iuf"
            and f"@library/{name}" not in group
        }
        self.columns = list(dict.fromkeys([*self._columns, *types.table.headings]))
        # The datasets in `<group>/dynamics_params`.
        self.parameters = attributes.column_names(population, "dynamics_params")

    def __str__(self) -> str:
        return f"{self.path}: the edges {self.name!r}"

    def in_groups(self, name: str) -> bool:
        """Whether some edges have a column of this name, apart from the type table."""
        return name in self._columns

    def has_numbers(self, name: str) -> bool:
        """Whether a group has a column of this name that holds numbers, and no words."""
        return name in self._numeric

    def labels(self, name: str) -> list[Any]:
        """Return the distinct values of a column of text: those of the type table, and of the groups."""
        values = self.types.table.texts(name)
        return list(dict.fromkeys([*values, *self.used_labels(name)] if self.in_groups(name) else values))

    def used_labels(self, name: str) -> dict[Any, int]:
        """Read the values that some edge has, each with the row of one such edge's type."""
        if name not in self._used_labels:
            used = self._used_labels[name] = {}
            with hdf5.reading(self.path):
                for rows in self.stretches(attributes.ROWS_PER_READ):
                    values, codes = rows.labels(name)
                    for code, row in zip(*np.unique(codes, return_index=True), strict=True):
                        used.setdefault(values[code], rows.type_rows[row])
        return self._used_labels[name]

    def type_numbers(self, name: str, default: float = np.nan) -> np.ndarray:
        """Return a value per type, where NaN stands for none. A faulty one is left out if no edge has it."""
        if name not in self._type_numbers:
            try:
                self._type_numbers[name] = self.types.table.numbers_with_gaps(name)
            except InputError:
                is_used = np.zeros(len(self.types.ids), bool)
                with hdf5.reading(self.path):
                    for rows in self.stretches(attributes.ROWS_PER_READ):
                        is_used[rows.type_rows] = True
                self._type_numbers[name] = self.types.table.numbers_with_gaps(name, is_used)
        return np.nan_to_num(self._type_numbers[name], nan=default)

    def resolve(self, name: str, meaning: Callable[[Any], Converted]) -> dict[Any, Converted]:
        """Return what each value of a column of text means. A faulty one is left out if no edge has it."""
        meanings = {}
        for label in self.labels(name):
            try:
                meanings[label] = meaning(label)
            except InputError as error:
                if label in (used := self.used_labels(name)):
                    where = self if self.in_groups(name) else self.types.name(used[label])
                    raise InputError(f"{where}: {error}") from None
        return meanings

    def stretches(self, n_rows: int) -> Iterator[Rows]:
        with hdf5.open_hdf5(self.path) as file:
            for start in range(0, self.size, n_rows):
                yield self._rows(file, start, n_rows)

    def _rows(self, file: h5py.File, start: int, n_rows: int) -> Rows:
        population = hdf5.RememberingGroup(file["edges"][self.name])
        return Rows(population, self.types, self.size, start, min(start + n_rows, self.size))

    def end_rows(self, rows: Rows, end: str) -> np.ndarray:
        """Return the rows of the nodes at the edges' `source` or `target`."""
        name, nodes = f"{end}_node_id", self.source if end == "source" else self.target
        return nodes.index.rows(rows.integers(name), f"{rows.where}/{name}")

    def read(
        self, convert: Callable[[EdgeChunk], Converted], onto: np.ndarray | None = None
    ) -> Iterator[Converted]:
        """Read the edges in the file's row order. `convert` reads the columns that it needs.

        `onto` marks rows of the target. Of a chunk with no edge onto them, only the targets are read.
        """
        n_rows = attributes.ROWS_PER_READ if onto is None else min(attributes.ROWS_PER_READ, _ROWS_PER_SKIP)
        with hdf5.reading(self.path):
            for rows in self.stretches(n_rows):
                target = self.end_rows(rows, "target")
                if onto is None or onto[target].any():
                    yield convert(EdgeChunk(rows, self.end_rows(rows, "source"), target))

    def read_stretch(self, convert: Callable[[EdgeChunk], Converted], start: int, n_rows: int) -> Converted:
        with hdf5.open_hdf5(self.path) as file:
            rows = self._rows(file, start, n_rows)
            target = self.end_rows(rows, "target")
            return convert(EdgeChunk(rows, self.end_rows(rows, "source"), target))


def _end(population: h5py.Group, name: str, nodes: Mapping[str, Nodes]) -> Nodes:
    dataset = hdf5.column(population, name, "integers")
    if "node_population" not in dataset.attrs:
        raise InputError(f"{hdf5.where(dataset)} has no attribute node_population; SONATA requires it")
    wanted = hdf5.as_text(dataset.attrs["node_population"])
    if wanted not in nodes:
        raise InputError(
            f"{hdf5.where(dataset)} names population {wanted!r}, but the nodes files hold "
            f"{', '.join(nodes)}; list its file under networks.nodes"
        )
    return nodes[wanted]


class EdgeReader(PieceReader):
    """The `read` of a projection. `convert` applies a simulator's rules, and tallies what it moves."""

    def __init__(self, file: EdgeFile, convert: Callable[[EdgeChunk, Roundings], Edges]) -> None:
        self._file, self._convert = file, convert
        self._tally: Roundings | None = None

    def __call__(self) -> Iterator[Edges]:
        return self._read(None, counting=self._tally is None)

    def onto(self, is_wanted: np.ndarray) -> Iterator[Edges]:
        """Read at least the edges onto some rows. The root reads all of them once, for its notes."""
        if self._tally is None and world().is_root:
            return self._read(np.ones_like(is_wanted), counting=True)
        return self._read(is_wanted, counting=False) if is_wanted.any() else iter(())

    def pieces(self, share: Share) -> list[Piece]:
        report_read(self._file.path)
        n_rows, counting = min(attributes.ROWS_PER_READ, _ROWS_PER_SKIP), self._tally is None
        starts = range(0, self._file.size, n_rows)
        tallies = Gathered(len(starts), self._take_tallies)

        def read(index: int) -> Edges:
            tally = Roundings(counting=counting)
            edges = self._file.read_stretch(lambda chunk: self._convert(chunk, tally), starts[index], n_rows)
            tallies.add(index, tally)
            return edges

        return [partial(read, index) for index in range(len(starts))]

    def _take_tallies(self, tallies: list[Roundings]) -> None:
        self._tally = self._tally or Roundings.joined(tallies)

    def _read(self, onto: np.ndarray | None, counting: bool) -> Iterator[Edges]:
        tally = Roundings(counting=counting)
        yield from self._file.read(lambda chunk: self._convert(chunk, tally), onto)
        if counting:
            self._tally = self._tally or tally

    def notes(self) -> list[str]:
        """Say what was moved. This reads the edges, unless an engine has done so."""
        if self._tally is None:
            for _ in self():
                pass
        return self._tally.notes(self._file.name) if self._tally else []


def require_delays(rows: Rows, delay_ms: np.ndarray, delay_ticks: np.ndarray, dt_ms: float) -> None:
    """Refuse delays that round to less than one tick, or to more than the engines hold."""
    if delay_ticks.min() < 1 or delay_ticks.max() > MAX_DELAY_TICKS:
        row = int(((delay_ticks < 1) | (delay_ticks > MAX_DELAY_TICKS)).argmax())
        fault = "below one tick" if delay_ticks[row] < 1 else f"above {MAX_DELAY_TICKS:,} ticks"
        raise InputError(
            f"{rows.name(row)} of edge type {rows.types.ids[rows.type_rows[row]]}, has a delay of "
            f"{delay_ms[row]:g} ms, {fault} of dt = {dt_ms} ms; change the delay or dt"
        )
