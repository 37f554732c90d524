"""`RNN`, as DPointNet's run scripts call it."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tickwise.bmtk.dpointnet.loading import load_job
from tickwise.bmtk.dpointnet.results import InferenceResult
from tickwise.bmtk.dpointnet.state_arrays import STATE_NAMES, state_from_arrays
from tickwise.bmtk.dpointnet.states import by_component, only_cells
from tickwise.bmtk.plugins import require_no_plugin
from tickwise.bmtk.script_config import Config
from tickwise.bmtk.script_output import show_notes, show_summary
from tickwise.errors import InputError
from tickwise.network.result import State
from tickwise.network.variants import with_weights
from tickwise.numerics.ticks import to_ms
from tickwise.runs.job import Job
from tickwise.runs.run_record import Run
from tickwise.runtime.mpi_block import mpi_ranks
from tickwise.runtime.reads import recording_reads
from tickwise.stimuli import SpikeCounts


class RNN:
    """Trains and runs a config. Under `mpirun` or `srun`, the ranks share the work.

    Attributes:
        job (Job): The loaded config.
        last_run: What the latest call of `run` or `train` gave.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.dt = job, job.network.dt_ms
        self.last_run: Run | None = None
        self._is_trained = False
        self._n_calls: Counter[str] = Counter()
        self._shown: set[str] = set()

    @classmethod
    def from_config(cls, config: Mapping[str, Any] | str | os.PathLike[str], **options: Any) -> "RNN":
        """Load a `Config`, a dict or a path. Keywords are refused, since DPointNet ignores them."""
        require_no_plugin()
        for name in options:
            raise InputError(f"DPointNet ignores the keyword {name} of RNN.from_config; set it in the config")
        started, config = time.perf_counter(), Config.load(config)
        with mpi_ranks(), recording_reads() as read:
            job = load_job(config.checked())
        job.input_files |= read | config.input_files
        job.load_seconds = time.perf_counter() - started
        return cls(job)

    def build(self) -> None:
        """Kernels are compiled when they are first needed."""

    def cleanup(self) -> None:
        """Nothing stays open."""

    def run(self, **options: Any) -> InferenceResult | dict[str, InferenceResult] | None:
        """Train, if the config does, and run and save each inference. The keywords are those of `Job.run`.

        Returns:
            The inference's result, a dict of several, or None if there is none.
        """
        run = self._run(self.job, options)
        self._n_calls.update(run.results.keys())
        results = {name: self._wrapped(result) for name, result in run.results.items()}
        return results if len(results) > 1 else next(iter(results.values()), None)

    def train(self, **options: Any) -> None:
        """Only train, which an `RNN` does once. The keywords are those of `Job.run`."""
        if self.job.training is None:
            raise InputError(f"{self.job.config_path} has no training section; add one")
        self._run(replace(self.job, simulations=[]), options)

    def run_inference(
        self, spikes: Any = None, initial_state: Sequence[Any] | None = None, inference: str | None = None
    ) -> InferenceResult:
        """Run on the present weights, and save nothing. As in DPointNet, each call takes new trials.

        `spikes` is [trial, tick, node], with the input populations side by side, or a dict by population.
        """
        job, names = self.job, [simulation.name for simulation in self.job.simulations]
        if inference is None and len(names) > 1:
            raise InputError(f"the config has several inferences; give inference one of {', '.join(names)}")
        simulation = job.simulation(inference)
        n_trials = job.simulations[-1].trials.stop - job.simulations[0].trials.start
        options: dict[str, Any] = {
            "first_trial": simulation.trials.start + n_trials * self._n_calls[simulation.name]
        }
        if spikes is not None:
            counts = self._by_population(spikes)
            batch_size, n_ticks = next(iter(counts.values())).shape[:2]
            # Trial k plays entry k modulo their number.
            rolled = {
                name: np.roll(values, options["first_trial"], axis=0) for name, values in counts.items()
            }
            options["inputs"] = {name: SpikeCounts(values) for name, values in rolled.items()}
            options |= {"batch_size": batch_size, "duration_ms": float(to_ms(n_ticks, self.dt))}
        if initial_state is not None:
            options["state"] = self._state(initial_state)
        with mpi_ranks():
            result = job.simulate(simulation.name, **options)
            show_notes(job, self._shown)
        self._n_calls[simulation.name] += 1
        return self._wrapped(result)

    def _run(self, job: Job, options: dict[str, Any]) -> Run:
        if self._is_trained:
            raise InputError(
                "this RNN has been trained; call run_inference, or raise n_epochs and resume a new one"
            )
        with mpi_ranks():
            run = self.last_run = job.run(**options)
            show_notes(job, self._shown)
            show_summary(run)
        if run.training:
            self.job = replace(self.job, network=with_weights(job.network, run.training.weights))
            self._is_trained = True
        return run

    def _wrapped(self, result: Any) -> InferenceResult:
        return InferenceResult(result, self.job.stamp_offset_ticks)

    def _by_population(self, spikes: Any) -> dict[str, np.ndarray]:
        sizes = {name: len(nodes) for name, nodes in self.job.nodes.items() if nodes.is_virtual}
        arrays = [
            np.asarray(values) for values in (spikes.values() if isinstance(spikes, Mapping) else [spikes])
        ]
        if not arrays or any(array.ndim != 3 or array.shape[:2] != arrays[0].shape[:2] for array in arrays):
            raise InputError(
                f"spikes has the shapes {[array.shape for array in arrays]}; give [trial, tick, node]"
            )
        if isinstance(spikes, Mapping):
            return dict(zip(spikes, arrays, strict=True))
        if arrays[0].shape[2] != sum(sizes.values()):
            raise InputError(
                f"spikes has {arrays[0].shape[2]} nodes; give those of all input populations, {sizes}, side "
                "by side, or a dict with some of them"
            )
        return dict(
            zip(sizes, np.split(arrays[0], np.cumsum(list(sizes.values()))[:-1], axis=2), strict=True)
        )

    def _state(self, given: Sequence[Any]) -> State:
        if len(given) != len(STATE_NAMES):
            raise InputError(f"initial_state has {len(given)} arrays; give {', '.join(STATE_NAMES)}")
        flat = {
            name: np.atleast_2d(np.asarray(values, np.float64))
            for name, values in zip(STATE_NAMES, given, strict=True)
        }
        arrays = by_component(flat, only_cells("initial_state", self.job.network), "initial_state")
        return state_from_arrays(self.job.network, arrays, self.job.dtype, "initial_state")


def cleanup_tensorflow() -> None:
    """There is no TensorFlow to clean up, or to set up."""


enable_gpu_memory_growth = cleanup_tensorflow
"""It does nothing, like `cleanup_tensorflow`."""


def register_loss_module(*arguments: Any, **options: Any) -> None:
    """Refuse a loss class for TensorFlow. Write a `Loss`, and add it to `rnn.job.training`."""
    raise InputError(
        "a loss class for TensorFlow cannot run here; write it as a tickwise.training.Loss, and add it to a "
        "condition of rnn.job.training"
    )


add_loss_module = register_loss_module
"""The same as `register_loss_module`."""
