"""Spikes as engines give them, in the user's terms, and on disk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tickwise.network.population import Population
from tickwise.numerics.ticks import to_ms

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Spikes:
    """Spikes of one population, sorted by trial (within the batch), tick and row."""

    trial: np.ndarray
    tick: np.ndarray
    row: np.ndarray
    count: np.ndarray

    def __len__(self) -> int:
        return len(self.tick)

    def select(self, which: np.ndarray | slice) -> "Spikes":
        return Spikes(self.trial[which], self.tick[which], self.row[which], self.count[which])

    def of_trial(self, trial: int) -> "Spikes":
        """Return those of one trial of the batch."""
        return self.select(slice(*self.trial.searchsorted([trial, trial + 1])))


class PopulationSpikes(Spikes):
    """The spikes of one population, as arrays that are sorted by trial, tick and row. `len` counts them.

    Attributes:
        trial (np.ndarray): The trial, within the batch.
        tick (np.ndarray): Tick `t` carries the state from `t·dt` to `(t + 1)·dt`.
        row (np.ndarray): The node's position in its population.
        count (np.ndarray): How often an input fired in that tick. A cell that fires twice is listed twice.
    """

    # Outside `vars`, which holds the four columns alone.
    __slots__ = ("_dt_ms", "_ids", "_name")
    _dt_ms: float
    _ids: np.ndarray
    _name: str

    @classmethod
    def of(cls, spikes: Spikes, population: Population, dt_ms: float) -> "PopulationSpikes":
        named = cls(**vars(spikes))
        named._dt_ms, named._ids, named._name = dt_ms, population.node_ids, population.name
        return named

    @property
    def times_ms(self) -> np.ndarray:
        """A spike's time is the end of its tick."""
        return to_ms(self.tick + np.int64(1), self._dt_ms)

    @property
    def node_ids(self) -> np.ndarray:
        """The id of each spike's node."""
        return self._ids[self.row]

    def select(self, which: np.ndarray | slice) -> "PopulationSpikes":
        part = PopulationSpikes(**vars(super().select(which)))
        part._dt_ms, part._ids, part._name = self._dt_ms, self._ids, self._name
        return part

    def to_dataframe(self) -> "pd.DataFrame":
        """Return `trial`, `time_ms`, `node_id` and `population`, with a row for every single spike."""
        import pandas as pd

        columns = {"trial": self.trial, "time_ms": self.times_ms, "node_id": self.node_ids}
        frame = pd.DataFrame({name: np.repeat(values, self.count) for name, values in columns.items()})
        return frame.assign(population=self._name)


class StoredSpikes(Mapping[str, Spikes]):
    """The spikes of each population, left in a file until they are asked for."""

    counts: Mapping[str, int]

    def pieces(self) -> Iterator[Mapping[str, Spikes]]:
        """Yield those of one stretch of ticks after another."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        return iter(self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __contains__(self, name: object) -> bool:
        return name in self.counts
