"""The CPU engine behind the engines' interface."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.engines.cpu import idle_ports, lean
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.parts import cut_into_parts, share_among, team_speed_up, worthwhile_team_size
from tickwise.engines.cpu.plan import CompiledNetwork
from tickwise.engines.cpu.runner import TrialRunner
from tickwise.engines.cpu.spike_lists import by_population, spikes_of_batch
from tickwise.engines.cpu.synapses import Synapses
from tickwise.engines.cpu.trial import Trial, take_other_ranks_cells
from tickwise.engines.plan.held_edges import can_hold
from tickwise.engines.plan.interface import Setup, Task
from tickwise.network.population import CellGroup
from tickwise.network.result import Spikes, State
from tickwise.runtime.resources import thread_count
from tickwise.runtime.threads import Workers

# From so many on, trials that leave some threads idle may still end sooner than a team of all would.
_MANY_TRIALS = 8


class CpuEngine:
    def __init__(self, setup: Setup, task: Task, programs: Mapping[CellGroup, Program] | None = None) -> None:
        """With `programs`, those of a backward pass, the weights are left to `set_weights`."""
        self._setup, is_plain = setup, programs is None
        self._is_plain = is_plain
        layout = Layout(setup.network, setup.dtype, programs or setup.programs())
        if setup.ranks.size > 1:
            share_among(layout, setup.ranks)
        self._has_searched = is_plain and idle_ports.is_worth_a_search(layout, task)
        if self._has_searched:
            idle_ports.shorten_programs(layout, task)
        self._placed = {placed.group: placed for placed in layout.groups}
        n_threads = thread_count(setup.threads)
        self._useful_threads = n_threads if setup.threads else worthwhile_team_size(layout, n_threads)
        self._team_speed_up = team_speed_up(layout, self._useful_threads)
        # To plan again would read the edges again. A team serves any batch, and has much to share here.
        self._keeps_its_team = is_plain and setup.master_dtype is not None and not can_hold(setup.network)
        team_size = self._team_size(task)
        self.n_threads = team_size if team_size > 1 or setup.ranks.size > 1 else n_threads
        with Workers(self.n_threads) as workers:
            synapses = Synapses(
                layout, cut_into_parts(layout, team_size), setup, task.mean_counts(), workers, is_plain
            )
            self.compiled = CompiledNetwork(layout, synapses, team_size, workers)
            if is_plain and setup.master_dtype is not None:
                self.compiled.prepare_for_other_values()
            self._tune_for(task)
            TrialRunner(self.compiled, task, workers).load_loops()
        setup.ranks.barrier()

    def suits(self, task: Task) -> bool:
        layout = self.compiled.layout
        is_short_enough = (
            idle_ports.stay_idle(layout, task)
            if self._has_searched
            else not idle_ports.is_worth_a_search(layout, task)
        )
        return all(
            layout.ranks.allgather(is_short_enough and self._team_size(task) == self.compiled.team_size)
        )

    def set_weights(self, weights: np.ndarray) -> None:
        with Workers(self.n_threads) as workers:
            self.compiled.set_weights(weights, workers)

    def set_constants(self, group: CellGroup, constants: Mapping[str, np.ndarray]) -> None:
        self.compiled.set_constants(self._placed[group], constants)

    def _tune_for(self, task: Task) -> None:
        if self._is_plain and lean.is_worth_compiling(self.compiled.layout, task):
            self.compiled.add_lean_kernels()

    def _team_size(self, task: Task) -> int:
        """Threads take whole trials where there are enough. Ranks trade the spikes of one trial at a time."""
        n_trials = len(task.trials)
        most_at_once = self._team_speed_up if n_trials >= _MANY_TRIALS else self._useful_threads
        shares_cells = most_at_once > n_trials or self._setup.ranks.size > 1
        return self._useful_threads if shares_cells or self._keeps_its_team else 1

    def run(
        self, task: Task, advance: Callable[[TrialRunner, Trial], np.ndarray] | None = None
    ) -> tuple[dict[str, Spikes], State]:
        """`advance` may take each trial to the task's end in its own way, and return its spikes."""
        compiled = self.compiled
        self._tune_for(task)
        with Workers(self.n_threads) as workers:
            runner, common = TrialRunner(compiled, task, workers), compiled.packing.common_cells(task.state)

            def run_trial(index: int) -> tuple[Trial, dict[str, np.ndarray]]:
                trial = compiled.packing.trial(task.state, index, common)
                trial.plastic = runner.plastic.start(index) if runner.plastic else None
                events = advance(runner, trial) if advance else runner.advance(trial, task.ticks.stop)
                if runner.plastic and trial.plastic:
                    runner.plastic.finish(index, trial.plastic)
                    trial.plastic = None
                if compiled.layout.ranks.size > 1:
                    take_other_ranks_cells(compiled.layout, compiled.parts, trial)
                spikes = by_population(compiled.layout, events)
                return trial, {name: spikes[name] for name in task.state.cells}

            trials, spikes = map(list, zip(*runner.for_each(run_trial, range(len(task.trials))), strict=True))
        state = compiled.packing.state(trials)
        return spikes_of_batch(spikes), replace(
            state, synapses=runner.plastic.state()
        ) if runner.plastic else state
