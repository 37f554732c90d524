"""JSON files, tables of text and arrays, with errors that name the file."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tickwise.errors import InputError
from tickwise.runtime.reads import report_read

MAX_JSON_BYTES = 2**26
MAX_JSON_DEPTH = 64
MAX_TITLE_LINES = 20
MAX_UNPACKED_BYTES = 2**28
# In any letter case. pandas, with which BMTK reads its tables, also takes R's NA, but not Na.
MISSING = ("", "NULL", "NONE", "NAN", "N/A", "#N/A", "<NA>")

# None stands for runs of white space, which is what SONATA specifies.
_SEPARATORS = ("\t", ";", ",", None)
# JSON can spell these, but no path can hold them.
_NO_CHARACTER = re.compile(r"[\0\ud800-\udfff]")
_NO_BYTE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
_LINES_PER_BLOCK = 2**14
_TEXT = np.dtypes.StringDType()


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    report_read(path)
    try:
        if path.suffix == ".gz":
            _check_unpacked_size(path)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked: {error}; copy it again") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _check_unpacked_size(path: Path) -> None:
    # The size in the trailer counts only the last member, modulo 4 GiB. Seeking keeps nothing in memory.
    with gzip.open(path) as file:
        file.seek(MAX_UNPACKED_BYTES)
        if file.read(1):
            raise InputError(
                f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, the limit for a .gz file; "
                "unpack it with gunzip, and give that file"
            )


def read_npy(path: Path) -> np.ndarray:
    """Read an array of numbers."""
    report_read(path)
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, MemoryError) as error:
        raise InputError(f"{path} cannot be read as .npy: {error}; check the path and the file") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}; it must hold numbers")
    return array


def read_json(path: Path, *, raw_names: bool = False) -> dict[str, Any]:
    """Read a file that holds one JSON object. `raw_names` allows the escapes of paths that are not UTF-8."""
    with _open_text(path) as file:
        text = file.read(MAX_JSON_BYTES + 1)
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MiB, the limit for a JSON file")
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
        _check_values(content, MAX_JSON_DEPTH, _NO_BYTE if raw_names else _NO_CHARACTER)
    except RecursionError:
        raise InputError(f"{path} is nested deeper than {MAX_JSON_DEPTH} levels, the limit") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds {content!r:.40}; it must hold a JSON object, in braces")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} stands twice in one object; remove or rename one")
    return content


def _check_values(value: Any, levels_left: int, refused: re.Pattern[str]) -> None:
    if isinstance(value, str) and refused.search(value):
        raise ValueError(f"{value!a:.60} holds an escape that stands for no character; remove it")
    if isinstance(value, dict | list):
        if not levels_left:
            raise RecursionError
        members = [*value, *value.values()] if isinstance(value, dict) else value
        # A list may hold a number for each of a million cells.
        for member in () if set(map(type, members)) <= {int, float} else members:
            _check_values(member, levels_left - 1, refused)


def holds_flag(value: Any) -> bool:
    """Whether a JSON value is true or false, or a list with one of those."""
    return any(isinstance(member, bool) for member in (value if isinstance(value, list) else [value]))


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text under their names in lower case. `headings` are the names as they are written."""

    path: Path
    columns: dict[str, np.ndarray]
    headings: Sequence[str] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def select(self, rows: np.ndarray) -> "Table":
        return replace(self, columns={name: cells[rows] for name, cells in self.columns.items()})

    def has_value(self, name: str) -> np.ndarray:
        if name.lower() not in self.columns:
            return np.zeros(len(self), bool)
        cells = self.columns[name.lower()]
        upper = np.strings.upper(cells)
        return np.logical_and.reduce([cells != "NA", *(upper != word for word in MISSING)])

    def texts(self, name: str) -> list[str | None]:
        """Return a column, with None for missing values. An absent column has only those."""
        cells = self.columns.get(name.lower(), np.zeros(len(self), _TEXT)).tolist()
        return [cell if given else None for cell, given in zip(cells, self.has_value(name), strict=True)]

    def numbers(self, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        cells = self.columns[name.lower()][rows]
        try:
            values = cells.astype(np.float64)
        except ValueError:
            values = np.array([as_number(cell) for cell in cells.tolist()], np.float64)
        self._require(np.isfinite(values), name, cells, "a finite number, written with a decimal point")
        return values

    def numbers_with_gaps(self, name: str, wanted: np.ndarray | bool = True) -> np.ndarray:
        """Return NaN where a value is missing or not `wanted`. An absent column has only those."""
        values, given = np.full(len(self), np.nan), self.has_value(name) & wanted
        if given.any():
            values[given] = self.numbers(name, given)
        return values

    def ids(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        whole = (values == np.floor(values)) & (values >= 0) & (values < 2**53)
        self._require(whole, name, self.columns[name], "a whole number from 0 to 2^53 - 1")
        return values.astype(np.int64)

    def _require(self, holds: np.ndarray, name: str, cells: np.ndarray, form: str) -> None:
        if not holds.all():
            raise InputError(f"{self.path}: column {name} holds {cells[holds.argmin()]!r:.60}; give {form}")


def as_number(text: Any) -> float | None:
    try:
        return float(text)
    except (ValueError, TypeError, OverflowError):
        return None


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Read a table. Its header is the first line that has the required names, and shows the separator."""
    first, *blocks = table_blocks(path, required)
    columns = {
        name: np.concatenate([block.columns[name] for block in (first, *blocks)]) for name in first.columns
    }
    return replace(first, columns=columns)


def table_blocks(path: Path, required: Sequence[str]) -> Iterator[Table]:
    """Read a table a few rows at a time. The first block has the columns and no rows."""
    with _open_text(path) as file:
        header, separator, n_lines_read = _find_header(path, file, [name.lower() for name in required])
        headings = _fields(header, separator)
        names = {index: name.lower() for index, name in enumerate(headings) if name}
        yield Table(path, {name: np.empty(0, _TEXT) for name in names.values()}, list(filter(None, headings)))
        while lines := list(islice(file, _LINES_PER_BLOCK)):
            if "\0" in "".join(lines):
                raise InputError(f"{path} holds zero bytes, so it is damaged or not text; copy it again")
            cells = _cells(lines, header, separator)
            if cells is None:
                cells = _line_by_line(path, lines, header, separator, n_lines_read)
            yield Table(path, {name: cells[:, index] for index, name in names.items()})
            n_lines_read += len(lines)


def _cells(lines: list[str], header: str, separator: str | None) -> np.ndarray | None:
    """Return [row, column], or None if the rows do not all fit the header in one way.

    pandas writes a missing value, and the name of its index, as nothing beside a single space. Where the
    rows fit when read like that, they are. Otherwise a run of spaces is one separator.
    """
    width = len(_fields(header, separator))
    single = [] if separator else _fields(header, " ")
    named = [index for index, name in enumerate(single) if name]
    if len(named) == width and all(single[1:]):
        block = _split(lines, " ")
        if block is not None and block.shape[1] == len(single):
            return block[:, named]
        if len(single) > width and len(lines) > 1:
            # With an index, a row with a gap has as many words as one without an index and a gap.
            return None
    block = _split(lines, separator)
    return None if block is None or (block.size and block.shape[1] != width) else block.reshape(-1, width)


def _line_by_line(
    path: Path, lines: list[str], header: str, separator: str | None, offset: int
) -> np.ndarray:
    rows = []
    for number, line in enumerate(lines, offset + 1):
        row = _cells([line], header, separator)
        if row is None or line.count('"') % 2:
            n_values, width = len(_fields(line, separator)), len(_fields(header, separator))
            if line.count('"') % 2:
                raise InputError(f"{path}: a quotation mark in line {number} is never closed; close it")
            raise InputError(
                f"{path}: line {number} has {n_values} values for {width} columns; write NULL for a missing "
                "value, and put quotes around one that holds the separator"
            )
        rows.append(row)
    return np.concatenate(rows)


def _fields(line: str, separator: str | None) -> list[str]:
    cells = _split([line], separator)
    return [] if cells is None else cells.ravel().tolist()


def _split(lines: list[str], separator: str | None) -> np.ndarray | None:
    """Return [row, column] without the empty rows, or None if the rows differ in length."""
    text = np.array(lines, _TEXT)
    filled = text[np.strings.strip(text, ' \t\r\n"' + (separator or "")) != ""].tolist()
    if not filled:
        return np.empty((0, 0), _TEXT)
    try:
        cells = np.loadtxt(filled, object, comments=None, delimiter=separator, quotechar='"', ndmin=2)
    except ValueError:
        return None
    return np.strings.strip(cells.astype(_TEXT))


def _find_header(path: Path, file: TextIO, required: list[str]) -> tuple[str, str | None, int]:
    for number, line in enumerate(islice(file, MAX_TITLE_LINES + 1), 1):
        for separator in _SEPARATORS:
            names = [name.lower() for name in _fields(line, separator)]
            if set(required) <= set(names):
                repeated = [name for name, count in Counter(names).items() if name and count > 1]
                if repeated:
                    raise InputError(f"{path} has two columns named {repeated[0]!r}; remove or rename one")
                if separator is None and any(mark in line for mark in ",;"):
                    raise InputError(f"{path}: line {number} mixes spaces with , or ;. Use one separator")
                return line, separator, number
    raise InputError(f"{path} has no header line that names {' and '.join(required)}; add one at its top")
