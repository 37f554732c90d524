"""What each spike sent over some edges, as the table that PointNet's `weight_recorder` writes."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tickwise.network.edge_recording import SentRecording
from tickwise.network.network import Network
from tickwise.numerics.ticks import to_ms
from tickwise.runtime.operating_system import open_movable

_HEADER = (
    b"source_node_id source_population target_node_id target_population time_ms weights receptors ports\n"
)
_ROWS_PER_WRITE = 2**16


@dataclass(frozen=True, eq=False)
class SentReport:
    """For each projection, a function gives the receptor of each edge, and its row in its file."""

    file_name: Path
    projections: Mapping[str, Callable[[], tuple[np.ndarray, np.ndarray]]]


class SentTable:
    """Rows go by time, projection and edge. They wait for `flush`, since projections deliver in turn."""

    def __init__(self, report: SentReport, network: Network, path: Path) -> None:
        self._names, self._dt_ms = list(report.projections), network.dt_ms
        # For each edge of all projections: the text before the time, and that behind the weight.
        self._ends: list[str] = []
        self._places: list[str] = []
        self._first_edges: list[int] = []
        for name, receptors_and_rows in report.projections.items():
            projection = network.projections[name]
            source, target, edges = projection.source, projection.target, projection.all_edges()
            pairs = zip(
                source.node_ids[edges.source].tolist(), target.node_ids[edges.target].tolist(), strict=True
            )
            self._first_edges.append(len(self._ends))
            self._ends += [
                f"{one} {_field(source.name)} {other} {_field(target.name)}" for one, other in pairs
            ]
            self._places += [
                f"{receptor} {row}" for receptor, row in np.transpose(receptors_and_rows()).tolist()
            ]
        self._file, self._waiting = open_movable(path, "wb"), list[tuple[np.ndarray, ...]]()
        self.clear()

    def recordings(self) -> list[SentRecording]:
        firsts = zip(self._names, self._first_edges, strict=True)
        return [SentRecording(name, partial(self._take, first)) for name, first in firsts]

    def flush(self) -> None:
        if self._waiting:
            ticks, edges, amounts = map(np.concatenate, zip(*self._waiting, strict=True))
            order, self._waiting = np.lexsort((edges, ticks)), []
            for start in range(0, len(order), _ROWS_PER_WRITE):
                rows = order[start : start + _ROWS_PER_WRITE]
                columns = (edges[rows], to_ms(ticks[rows].astype(np.int64) + 1, self._dt_ms), amounts[rows])
                lines = (
                    f"{self._ends[edge]} {time_ms!r} {amount!r} {self._places[edge]}\n"
                    for edge, time_ms, amount in zip(*(column.tolist() for column in columns), strict=True)
                )
                self._write("".join(lines).encode())
        self._file.flush()

    @property
    def checksums(self) -> list[int]:
        """The length of what has been written, and its CRC-32."""
        return [self._file.tell(), self._checksum]

    def copy_from(self, path: Path, n_bytes: int) -> None:
        """Start with the beginning of an earlier table."""
        self.clear()
        with path.open("rb") as earlier:
            earlier.seek(len(_HEADER))
            while data := earlier.read(min(2**24, n_bytes - self._file.tell())):
                self._write(data)

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._checksum = 0
        self._write(_HEADER)

    def close(self) -> None:
        self._file.close()

    def _take(
        self, first_edge: int, _: int, ticks: np.ndarray, edges: np.ndarray, amounts: np.ndarray
    ) -> None:
        self._waiting.append((ticks, edges + np.int64(first_edge), amounts))

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._checksum = zlib.crc32(data, self._checksum)


def _field(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if set(name) & set(' "\n') else name
