"""An inference's result under DPointNet's names."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tickwise.network.result import Result
from tickwise.runs.recognition import has_our_layout
from tickwise.runs.result_writer import with_trial
from tickwise.runtime.files import first_bytes, replacing
from tickwise.runtime.launchers import launch
from tickwise.sonata.spike_output import CSV_HEADER, SpikeOutput

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class InferenceResult:
    """An inference's result, under DPointNet's names.

    Attributes:
        result: Tickwise's own, with the digest and the final state.
    """

    result: Result
    stamp_offset_ticks: int

    @property
    def spikes(self) -> "InferenceSpikes":
        """DPointNet's view of the spikes.

        It has `mean_firing_rate()`, `to_dataframe()`, `to_spikes_table()`, `to_sonata(path)`, `to_csv(path)`
        and `raster(batch_nums, show=True)`.
        """
        return InferenceSpikes(self.result, self.stamp_offset_ticks)

    @property
    def batch_size(self) -> int:
        return self.result.batch_size

    @property
    def seq_len(self) -> int:
        return self.result.state.tick

    @property
    def dt(self) -> float:
        return self.result.network.dt_ms


@dataclass(frozen=True, eq=False)
class InferenceSpikes:
    _result: Result
    _stamp_offset_ticks: int

    def mean_firing_rate(self) -> float:
        """Return the mean over cells and trials, in Hz."""
        result = self._result
        cell_ms = result.batch_size * result.network.n_cells * result.state.tick * result.network.dt_ms
        return 1000.0 * result.n_spikes / cell_ms

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        table = self._output(None).table()
        columns = {
            "batch_num": table.trial,
            "node_ids": table.node_id,
            "timestamps": table.time_ms,
            "population": np.array(table.populations, object)[table.population],
        }
        return pd.DataFrame(columns).sort_values("batch_num", kind="stable", ignore_index=True)

    def to_spikes_table(self) -> np.ndarray:
        """Return 0 or 1 as [trial, tick, cell], with the cells in the order of their files."""
        result, tables = self._result, []
        for population in result.network.cell_populations:
            spikes = result.spikes[population.name]
            tables.append(np.zeros((result.batch_size, result.state.tick, population.size), np.float32))
            tables[-1][spikes.trial, spikes.tick, spikes.row] = 1.0
        return np.concatenate(tables, axis=2)

    def to_sonata(self, file_path: str | os.PathLike[str], split_batches: bool = False) -> None:
        self._write(Path(file_path), split_batches, SpikeOutput.write_hdf5, has_our_layout)

    def to_csv(self, file_path: str | os.PathLike[str], split_batches: bool = False) -> None:
        self._write(
            Path(file_path),
            split_batches,
            SpikeOutput.write_csv,
            lambda path: first_bytes(path).startswith(CSV_HEADER),
        )

    def raster(
        self, batch_nums: int | Iterable[int] | None = None, max_rows: int = 5, show: bool = True
    ) -> Any:
        """Return a Matplotlib figure with a panel for each trial."""
        import matplotlib.pyplot as plt

        trials = range(self._result.batch_size) if batch_nums is None else np.ravel(batch_nums).tolist()  # type: ignore[arg-type]
        n_rows = min(len(trials), max_rows)
        figure, panels = plt.subplots(
            n_rows, -(-len(trials) // n_rows), sharex=True, sharey=True, squeeze=False
        )
        for trial, panel in zip(trials, panels.T.flat, strict=False):
            table = self._output(trial).table()
            panel.plot(table.time_ms, table.node_id, ".", markersize=2)
            panel.set_title(f"Trial {trial}")
        figure.supxlabel("Time, ms")
        figure.supylabel("Node id")
        if show:
            plt.show()
        return figure

    def _output(self, trial: int | None) -> SpikeOutput:
        return SpikeOutput(self._result, trial, self._stamp_offset_ticks)

    def _write(
        self,
        path: Path,
        split: bool,
        write: Callable[[SpikeOutput, Path], None],
        is_ours: Callable[[Path], bool],
    ) -> None:
        trials: Iterable[int | None] = (
            range(self._result.batch_size) if split and self._result.batch_size > 1 else [None]
        )
        for trial in trials if launch().rank == 0 else ():
            with replacing(with_trial(path, trial), "a spike file", is_ours) as temporary:
                write(self._output(trial), temporary)
