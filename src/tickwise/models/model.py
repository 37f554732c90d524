"""What a ready model is: a network, what drives it, and how it is usually run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tickwise.engines.experiment import Experiment
from tickwise.errors import InputError
from tickwise.network.cell_class import CellClass, name_classes
from tickwise.network.network import Network
from tickwise.network.result import Result
from tickwise.numerics.ticks import whole_ticks
from tickwise.stimuli.base import Stimulus

MAX_NEURONS = 10_000_000


@dataclass(frozen=True, eq=False)
class Model:
    """A ready network with its inputs. For many runs, give both to a `Simulator`.

    Apart from `ping`, a model does not hold its recurrent edges. It draws them again, chunk by chunk,
    whenever they are read. Normal and log-normal values come from tables of 65,536 quantiles, so a normal
    value lies within 4.4 standard deviations of its mean.

    Attributes:
        network: Its populations of cells have the attributes `pop_name` and `ei`.
        inputs: The stimulus of each input population.
        classes: Each class of cells, with its `name`, `population`, `rows` and `excitatory`.
        duration_ms: The default of a run: 1,000, or 300 for `plastic_balanced`.
        dtype: The default of a run.
        seed: It drew the network, and is also the default of a run.
    """

    name: str
    network: Network
    inputs: Mapping[str, Stimulus]
    classes: tuple[CellClass, ...]
    duration_ms: float
    dtype: str
    seed: int

    def __post_init__(self) -> None:
        name_classes(self.network, self.classes)

    @property
    def experiment(self) -> Experiment:
        n_ticks = int(whole_ticks(self.duration_ms, self.network.dt_ms, "the duration"))
        return Experiment("simulation", n_ticks, range(1), self.inputs)

    def simulate(self, **overrides: Any) -> Result:
        """Run the model. `inputs` add to the model's; any other keyword of `simulate` replaces a default."""
        return self.experiment.simulate(self.network, **{"dtype": self.dtype, "seed": self.seed, **overrides})

    def write(self, folder: str | os.PathLike[str], *, training: Mapping[str, Any] | None = None) -> Path:
        """Call `write_sonata` with the model's inputs and defaults, and return the config's path.

        Edges take 22 bytes each, or 26 for `column`: the full microcircuit needs 6.6 GB.
        """
        # Imported here, since a model that is only simulated should not wait for HDF5 to load.
        from tickwise.bmtk.export import write_sonata

        run: dict[str, Any] = {"duration_ms": self.duration_ms, "dtype": self.dtype, "seed": int(self.seed)}
        return write_sonata(self.network, folder, inputs=self.inputs, training=training, **run)

    def rates_hz(self, result: Result, after_ms: float = 0.0) -> dict[str, float]:
        """Return each class's mean rate, over all trials, in the result's ticks from `after_ms` on."""
        dt_ms = self.network.dt_ms
        first_tick = int(whole_ticks(after_ms, dt_ms, "after_ms"))
        if not 0 <= first_tick < result.ticks.stop:
            raise InputError(f"after_ms is {after_ms}; it must be from 0 to before the end of the run")
        n_ticks = result.ticks.stop - max(first_tick, result.ticks.start)
        seconds = result.batch_size * n_ticks * dt_ms / 1000.0
        rates = {}
        for cells in self.classes:
            spikes = result.spikes[cells.population]
            in_class = (spikes.row >= cells.rows.start) & (spikes.row < cells.rows.stop)
            n_spikes = int(np.count_nonzero(in_class & (spikes.tick >= first_tick)))
            rates[cells.name] = n_spikes / len(cells.rows) / seconds
        return rates


def check_size(model: str, n_neurons: int, smallest: int) -> int:
    if not isinstance(n_neurons, int | np.integer) or not smallest <= n_neurons <= MAX_NEURONS:
        raise InputError(
            f"{model} has n_neurons {n_neurons!r}; give a whole number from {smallest} to {MAX_NEURONS:,}"
        )
    return int(n_neurons)
