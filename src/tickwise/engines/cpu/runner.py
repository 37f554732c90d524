"""Advances trials chunk by chunk: makes the inputs, runs the tick loop, and hands on what it gave."""

import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import nullcontext
from typing import Any

import numpy as np

from tickwise.engines.cpu import tick_loop
from tickwise.engines.cpu.inputs import Input, as_events
from tickwise.engines.cpu.plan import MAX_CHUNK_TICKS, CompiledNetwork
from tickwise.engines.cpu.plastic.run import PlasticRun
from tickwise.engines.cpu.sampler import Sampler
from tickwise.engines.cpu.spike_lists import by_population, in_flight
from tickwise.engines.cpu.trial import Trial
from tickwise.engines.plan.interface import Task, first_non_finite, non_finite_error
from tickwise.engines.plan.tracing import of_kind
from tickwise.errors import SimulationError
from tickwise.runtime.interrupts import uninterrupted
from tickwise.runtime.threads import Workers, new_barrier

# A chunk is short enough for progress and Ctrl-C to feel prompt, and for its buffers to stay in cache.
_CELL_TICKS_PER_CHUNK = 2**25
_BYTES_PER_CHUNK = 2**23
# A larger team gets longer chunks, since its members are woken one by one for each.
_MEMBERS_PER_CHUNK = 16
# So many input counts are made in the time that it takes to wake a thread, and to call a stimulus on it.
_DRAWS_PER_THREAD, _DRAWS_PER_CALL = 2**14, 2**12


class TrialRunner:
    """Runs the trials of one task: each on one thread or, where the plan is for a team, each on all."""

    def __init__(self, compiled: CompiledNetwork, task: Task, workers: Workers) -> None:
        self._compiled, self._task, self._workers = compiled, task, workers
        layout, synapses = compiled.layout, compiled.synapses
        self._inputs = {
            name: Input(stimulus, context, int(layout.sources[name][0]), compiled.input_tables)
            for name, (stimulus, context) in task.stimuli.items()
        }
        self._ranks, self._exchange = layout.ranks, compiled.new_exchange()
        self.plastic = (
            PlasticRun(compiled.plastic, compiled.plastic_sizes(), task, workers)
            if compiled.plastic
            else None
        )
        self._plastic_inputs = compiled.plastic.inputs if compiled.plastic else set()
        for name, source in self._inputs.items() if self._exchange else ():
            if name in self._plastic_inputs:
                continue
            # The last ticks' inputs are part of the final state, which every rank gets whole.
            source.restrict(
                synapses.has_edges[layout.sources[name]], task.ticks.stop - synapses.longest_delay[name]
            )
        self._sampler = Sampler(compiled, task.probes)
        self._clamp_columns = layout.by_cell(task.currents.columns, np.int64)
        self._n_drawn = sum(source.n_columns for source in self._inputs.values() if not source.has_events)
        bytes_per_tick = 1 + max(self._n_drawn, synapses.n_columns) + self._sampler.bytes_per_tick
        cell_ticks = _CELL_TICKS_PER_CHUNK * self._ranks.size
        fitting = min(cell_ticks // layout.n_cells, int(_BYTES_PER_CHUNK / bytes_per_tick))
        fitting *= max(1, compiled.team_size // _MEMBERS_PER_CHUNK)
        self._chunk_ticks = min(*self._ranks.allgather(max(fitting, 4)), MAX_CHUNK_TICKS)

    def load_loops(self) -> None:
        """Run a chunk of no ticks, so that compiling is over before the first real one."""
        trial = self._compiled.packing.trial(self._task.state, 0)
        by_population(self._compiled.layout, as_events(np.zeros((0, 0), np.uint8), 0, 0))
        self._run_chunk(trial, range(trial.tick, trial.tick), None)

    def for_each(self, function: Callable[[Any], Any], trials: Iterable[Any]) -> list[Any]:
        """Call a function that advances a trial, on as many trials at once as the plan allows."""
        if self._compiled.team_size > 1:
            return [function(trial) for trial in trials]
        return self._workers.map(function, trials)

    def advance(self, trial: Trial, stop: int, tape: np.ndarray | None = None) -> np.ndarray:
        """Advance to the tick `stop`, filling `tape`, [tick, byte]. Return the cells' (tick, source, 1)."""
        start, spikes = trial.tick, []
        while trial.tick < stop:
            if self._workers.stopping.is_set():
                raise CancelledError
            ticks = self._task.currents.manageable(
                range(trial.tick, min(trial.tick + self._chunk_ticks, stop))
            )
            if self.plastic:
                ticks = self.plastic.sampler.up_to_a_sample(ticks)
            spikes.append(self._run_chunk(trial, ticks, None if tape is None else tape[trial.tick - start :]))
            self._task.on_progress(trial.tick - ticks.start)
        return np.concatenate(spikes)

    def _run_chunk(self, trial: Trial, ticks: range, tape: np.ndarray | None) -> np.ndarray:
        compiled, n_history = self._compiled, len(trial.history)
        counts, made = self._make_inputs(trial, ticks)
        scattered = [listed for name, listed in made if name not in compiled.synapses.columns]
        events = np.concatenate([trial.in_flight, *scattered])
        first_row = counts.ctypes.data + trial.history.size
        tape_place = (0, 0) if tape is None else (tape.ctypes.data, tape.strides[0])
        state = trial.state.ctypes.data
        chunk = tick_loop.Chunk(
            ticks.start, ticks.stop, state, events, first_row, counts.shape[1], *tape_place
        )
        sampling = self._sampler.sampling(trial.state, ticks)
        clamps = tick_loop.Clamps(*self._task.currents.during(ticks, trial.index), self._clamp_columns)
        plastic = self.plastic and self.plastic.idle_tables
        if trial.plastic:
            plastic = trial.plastic.begin_chunk(
                ticks, [each for name, each in made if name in self._plastic_inputs]
            )
        with compiled.scratch(len(events)) as scratch:
            outcomes = self._run_ticks((scratch, chunk, clamps, sampling, self._exchange, plastic))
            if trial.plastic:
                trial.plastic.require_finite()
            self._require_finite(trial, outcomes, ticks)
            done = range(ticks.start, int(outcomes["reached_tick"][0]))
            logs = [log[:n] for log, n in zip(scratch.log, outcomes["n_spikes"], strict=False)]
            logs += [self._exchange.log[: outcomes["n_received"][0]]] if self._exchange else []
            spikes = np.ones((sum(map(len, logs)), 3), np.int32)
            spikes[:, :2] = np.concatenate(logs)
        trial.in_flight = np.concatenate(
            [in_flight(listed, done.stop, compiled.reach_ticks) for listed in (events, spikes)]
        )
        for name, listed in made:
            if name in trial.played:
                trial.played[name].append(listed if done == ticks else listed[listed[:, 0] < done.stop])
        trial.tick, trial.history = done.stop, counts[len(done) : len(done) + n_history].copy()
        self._sampler.deliver(sampling, trial.index, done)
        if trial.plastic:
            trial.plastic.end_chunk(done)
        return spikes

    def _run_ticks(self, arguments: tuple[Any, ...]) -> np.ndarray:
        """Return the outcome of each member that took part."""
        compiled, outcomes = self._compiled, arguments[0].outcomes
        # A rank that has come this far must not leave the others waiting inside the loop.
        # Nor may Ctrl-C be lost in a call back from a kernel.
        with uninterrupted() if self._exchange or self._task.sent_probes else nullcontext():
            self._ranks.barrier()
            if compiled.team_size > 1 and not self._workers.are_crowded:
                self._workers.together(tick_loop.run_ticks.partial(compiled.tables, *arguments))
                return outcomes
            tick_loop.run_ticks(compiled.tables_alone, *arguments, 0, new_barrier(1))
            return outcomes[:1]

    def _require_finite(self, trial: Trial, outcomes: np.ndarray, ticks: range) -> None:
        """Raise the earliest failure, on all ranks alike."""
        tick, cell = divmod(int(outcomes["failure"].min()), 2**32)
        earliest = (tick, self._failure(trial, cell, tick) if tick < ticks.stop else None)
        _, failure = min(self._ranks.allgather(earliest), key=lambda pair: pair[0])
        if failure:
            raise failure

    def _make_inputs(self, trial: Trial, ticks: range) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
        """Return the counts of gathered inputs behind their history, and the events that are needed."""
        columns, number = self._compiled.synapses.columns, self._task.trials[trial.index]
        counts = np.zeros((len(trial.history) + len(ticks), trial.history.shape[1]), np.uint8)
        counts[: len(trial.history)] = trial.history

        def make(share: range) -> list[tuple[str, np.ndarray]]:
            rows, events = counts[len(trial.history) + share.start - ticks.start :][: len(share)], []
            for name, source in self._inputs.items():
                if name in columns:
                    filled = rows[:, columns[name] : columns[name] + source.n_columns]
                    source.fill(number, share, filled)
                    if name in trial.played or name in self._plastic_inputs:
                        events.append((name, source.listed(filled, share.start)))
                else:
                    events.append((name, source.events(number, share)))
            return events

        # Starting the shares is serial. That time plus one share's is least at this root.
        per_share = _DRAWS_PER_THREAD + _DRAWS_PER_CALL * len(self._inputs)
        n_shares = min(self._compiled.team_size, math.isqrt(len(ticks) * self._n_drawn // per_share))
        if n_shares > 1:
            bounds = [ticks.start + len(ticks) * share // n_shares for share in range(n_shares + 1)]
            shares = [range(*pair) for pair in itertools.pairwise(bounds)]
            made = list(itertools.chain(*self._workers.map(make, filter(len, shares))))
        else:
            made = make(ticks)
        return counts, made

    def _failure(self, trial: Trial, first_cell: int, tick: int) -> SimulationError:
        """Name the first cell from there on that is not finite. It stopped in the tick that made it so."""
        layout = self._compiled.layout
        placed = next(placed for placed in reversed(layout.groups) if placed.first_cell <= first_cell)
        blocks, cells = placed.blocks(trial.state), slice(first_cell - placed.first_cell, placed.size)
        names = of_kind(placed.program.outputs, "state")
        found = first_non_finite({name: blocks[name].ravel()[cells] for name in names})
        assert found, "a kernel reported a state that is not finite, but there is none"
        row = layout.row_of_source[first_cell + found[0]]
        return non_finite_error(placed.population, row, found[1], tick, self._task.trials[trial.index])
