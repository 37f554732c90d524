"""A simulation's spikes on disk, appended as it goes.

A record is three little-endian int32: tick, trial and cell, where cells count through the populations in the
order of their names. Records are sorted by those three, so the file does not depend on where a run paused.
The checkpoint beside it has the version, the counts and the checksum.
"""

import weakref
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tickwise.network.network import Network
from tickwise.network.spikes import PopulationSpikes, Spikes, StoredSpikes
from tickwise.runtime.operating_system import open_movable, read_at
from tickwise.runtime.resources import require_memory

RECORDS_PER_READ = 2**19
_FIELD = np.dtype("<i4")
_RECORD_BYTES = 3 * _FIELD.itemsize
# A population's columns, while they are joined and sorted.
_BYTES_PER_LOADED_SPIKE = 40


def _cell_ranges(network: Network) -> dict[str, range]:
    ranges, start = {}, 0
    for population in sorted(network.cell_populations, key=lambda population: population.name):
        ranges[population.name] = range(start, start + population.size)
        start += population.size
    return ranges


class SpikeLog:
    """The writing end."""

    def __init__(self, path: Path, network: Network) -> None:
        self._cells, self._file = _cell_ranges(network), open_movable(path, "wb")
        self.counts, self.checksum = dict.fromkeys(self._cells, 0), 0

    def append(self, spikes: Mapping[str, Spikes]) -> None:
        """Add the spikes of the next stretch of ticks."""
        parts = [
            np.stack(
                [spikes[name].tick, spikes[name].trial, spikes[name].row + cells.start], axis=1, dtype=_FIELD
            )
            for name, cells in self._cells.items()
        ]
        records = np.concatenate(parts)
        self._write(records[np.lexsort((records[:, 1], records[:, 0]))].tobytes())
        self.counts = {name: count + len(spikes[name]) for name, count in self.counts.items()}

    def copy_from(self, path: Path, counts: Mapping[str, int]) -> None:
        """Start with the first records of another log."""
        self.clear()
        self.counts, n_bytes = dict(counts), _RECORD_BYTES * sum(counts.values())
        with path.open("rb") as earlier:
            for start in range(0, n_bytes, _RECORD_BYTES * RECORDS_PER_READ):
                self._write(earlier.read(min(_RECORD_BYTES * RECORDS_PER_READ, n_bytes - start)))

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.counts, self.checksum = dict.fromkeys(self._cells, 0), 0

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.checksum = zlib.crc32(data, self.checksum)


class LoggedSpikes(StoredSpikes):
    """The reading end. It keeps the file open, so a later run that replaces it changes nothing here."""

    def __init__(self, path: Path, network: Network, counts: Mapping[str, int]) -> None:
        self.counts = {population.name: counts[population.name] for population in network.cell_populations}
        self._network, self._file = network, open_movable(path, "rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._loaded: dict[str, Spikes] = {}

    def __getitem__(self, name: str) -> Spikes:
        if name not in self._loaded:
            what, remedy = (
                f"holding the {self.counts[name]:,} spikes of {name!r}",
                "read result.spike_pieces()",
            )
            require_memory(_BYTES_PER_LOADED_SPIKE * self.counts[name], what, remedy)
            records = np.concatenate([self._of(name, records) for records in self._stretches()])
            self._loaded[name] = self._spikes(name, records)
        return self._loaded[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def pieces(self) -> Iterator[Mapping[str, Spikes]]:
        return (_LogPiece(self, records) for records in self._stretches())

    def _stretches(self) -> Iterator[np.ndarray]:
        """Yield the records of whole ticks, at least once."""
        n_records, waiting = sum(self.counts.values()), np.empty((0, 3), _FIELD)
        for start in range(0, n_records, RECORDS_PER_READ):
            n_bytes = _RECORD_BYTES * min(RECORDS_PER_READ, n_records - start)
            read = np.frombuffer(read_at(self._file, n_bytes, _RECORD_BYTES * start), _FIELD)
            records = np.concatenate([waiting, read.reshape(-1, 3)])
            is_last = start + RECORDS_PER_READ >= n_records
            end = 0 if is_last else int((records[:, 0] == records[-1, 0]).argmax())
            if end:
                yield records[:end]
            waiting = records[end:]
        yield waiting

    def _of(self, name: str, records: np.ndarray) -> np.ndarray:
        cells = _cell_ranges(self._network)[name]
        return (
            records
            if len(self) == 1
            else records[(records[:, 2] >= cells.start) & (records[:, 2] < cells.stop)]
        )

    def _spikes(self, name: str, records: np.ndarray) -> Spikes:
        if records[:, 1].any():
            records = records[np.argsort(records[:, 1], kind="stable")]
        tick, trial, cell = records.T.astype(np.int32, order="C")
        spikes = Spikes(
            trial, tick, cell - _cell_ranges(self._network)[name].start, np.ones(len(tick), np.uint8)
        )
        return PopulationSpikes.of(spikes, self._network.populations[name], self._network.dt_ms)


class _LogPiece(Mapping[str, Spikes]):
    """A digest reads one population at a time, so none is picked out before it is asked for."""

    def __init__(self, log: LoggedSpikes, records: np.ndarray) -> None:
        self._log, self._records = log, records

    def __getitem__(self, name: str) -> Spikes:
        return self._log._spikes(name, self._log._of(name, self._records))

    def __iter__(self) -> Iterator[str]:
        return iter(self._log)

    def __len__(self) -> int:
        return len(self._log)
