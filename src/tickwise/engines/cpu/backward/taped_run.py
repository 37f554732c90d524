"""A forward pass that leaves checkpoints, and the backward pass that recomputes tapes from them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES
from tickwise.engines.cpu.backward.checkpoints import Checkpoints
from tickwise.engines.cpu.backward.plan import BackwardPlan, lane_count
from tickwise.engines.cpu.backward.sweep import SharedMemory, Sweep
from tickwise.engines.cpu.backward.tile_kernels import PIECE_TICKS
from tickwise.engines.cpu.backward.trained_spikes import TrainedSpikes
from tickwise.engines.cpu.plan import CompiledNetwork
from tickwise.engines.cpu.runner import TrialRunner
from tickwise.engines.cpu.trial import Trial
from tickwise.engines.gradients.interface import EdgeSums, Gradients
from tickwise.engines.gradients.programs import tally_name
from tickwise.engines.gradients.short_term.sweep import ShortTermSweep, weight_sums
from tickwise.engines.plan.interface import Task
from tickwise.engines.plan.states import joined_trials
from tickwise.engines.plan.weights import edge_ranges
from tickwise.network.result import Spikes, StateGradient
from tickwise.runtime.resources import require_memory
from tickwise.runtime.threads import Workers

_RECOMPUTE = "recompute at intervals near 2.5 times the square root of the ticks"


class TapedRun:
    """The pass is cut into segments. One at a time has its tape, and the others have checkpoints."""

    def __init__(
        self, compiled: CompiledNetwork, plan: BackwardPlan, task: Task, n_threads: int, taped: bool
    ) -> None:
        self._compiled, self._plan, self._task, self._n_threads = compiled, plan, task, n_threads
        layout, ticks, batch_size = compiled.layout, task.ticks, len(task.trials)
        # Checkpoints would copy the state of every plastic edge, which is more than the tape that they save.
        self._segments = plan.request.segments(task, layout.network.n_cells, taped and not plan.short_term)
        every = len(self._segments[0])
        self._windows = plan.request.windows(ticks)
        self._window_ends = {end for window in self._windows for end in (window.start, window.stop)}
        populations = layout.network.populations
        self.tallies = [np.zeros((batch_size, populations[t.population].size)) for t in plan.request.tallies]
        self._checkpoints = Checkpoints(layout, plan.checkpoint_lines, batch_size)
        self._spikes = TrainedSpikes(plan.is_trained, self._with_earlier(ticks), batch_size)
        self._lanes, self._taped_segment = lane_count(batch_size), self._segments[-1] if taped else None
        if taped:
            n_lanes = -(-batch_size // self._lanes) * self._lanes
            # An odd number of cache lines to a trial spreads the trials over the cache's sets.
            trial_bytes = every * layout.tape_bytes | VECTOR_BYTES
            checkpoint_bytes = (len(self._segments) - 1) * len(plan.checkpoint_lines) * VECTOR_BYTES
            require_memory(
                n_lanes * trial_bytes + batch_size * (checkpoint_bytes + layout.state_bytes),
                f"the backward pass over {batch_size:,} trials of {len(ticks):,} ticks",
                f"use a smaller batch, or {'shorter trials' if plan.short_term else _RECOMPUTE}",
            )
            memory = plan.lend_tape(n_lanes * trial_bytes, self)
            shape, strides = (n_lanes, every, layout.tape_bytes), (trial_bytes, layout.tape_bytes, 1)
            self._tape = np.lib.stride_tricks.as_strided(memory, shape, strides)

    def advance(self, runner: TrialRunner, trial: Trial) -> np.ndarray:
        """Take a trial through the whole pass, and return its spikes."""
        spikes = []
        if self._taped_segment:
            trial.played = {name: [] for name in self._plan.edges.trained_sources}
            earlier = self._compiled.packing.spikes_in_flight(trial)
        for segment in self._segments:
            if self._taped_segment not in (None, segment):
                self._checkpoints.keep(trial)
            tape = self._tape[trial.index] if segment == self._taped_segment else None
            for piece in self._pieces(segment, len(segment)):
                self._visit_tallies(trial, piece.start)
                spikes.append(
                    runner.advance(
                        trial, piece.stop, None if tape is None else tape[piece.start - segment.start :]
                    )
                )
        self._visit_tallies(trial, trial.tick)
        events = np.concatenate(spikes)
        if self._taped_segment:
            self._spikes.keep(trial.index, earlier, [events, *itertools.chain(*trial.played.values())])
        return events

    def backward(
        self,
        spikes: Mapping[str, Spikes],
        by_tally: Sequence[np.ndarray],
        by_signal: Sequence[np.ndarray],
        by_state: StateGradient | None,
    ) -> Gradients:
        plan, task, request = self._plan, self._task, self._plan.request
        shared, batch = SharedMemory(plan, self._lanes, len(task.ticks)), range(len(task.trials))
        sweeps = [
            Sweep(plan, shared, batch[start : start + self._lanes], self._tape, len(task.ticks), by_signal)
            for start in batch[:: self._lanes]
        ]
        if by_state:
            for sweep in sweeps:
                sweep.seed_state(by_state)
        piece_ticks = min(PIECE_TICKS, plan.short_term.shortest_delay) if plan.short_term else PIECE_TICKS
        with Workers(self._n_threads) as workers, Workers(plan.n_members) as team:
            if edges := plan.short_term:
                for sweep in sweeps:
                    sweep.short_term = ShortTermSweep(edges, task, sweep.trials, spikes, by_state, team)
            runner = TrialRunner(
                self._compiled, replace(task, probes=[], on_progress=lambda _: None), workers
            )
            for index, segment in reversed(list(enumerate(self._segments))):
                if segment != self._taped_segment:
                    self._recompute(runner, index)
                for piece, sweep in itertools.product(reversed(self._pieces(segment, piece_ticks)), sweeps):
                    for tally, window in enumerate(self._windows):
                        if window and piece.stop in (window.start, window.stop):
                            sweep.seed_tally(tally, by_tally[tally] if piece.stop == window.stop else None)
                    elapsed = range(piece.start - task.ticks.start, piece.stop - task.ticks.start)
                    counts = self._spikes.lay_out(
                        sweep.trials, self._with_earlier(piece), shared.counts, team
                    )
                    with sweep.through_short_term(piece, elapsed):
                        sweep.go_back(elapsed, piece.start - segment.start, counts, team)
            totals = np.zeros(0) if request.unrounded else shared.weight_gradients(team)
        ranges = edge_ranges(plan.layout.network)
        sums = EdgeSums(shared.levels, shared.limbs, plan.edges.origins, plan.layout.network.n_edges)
        if plan.short_term:
            binned = weight_sums([sweep.short_term for sweep in sweeps if sweep.short_term], plan.dtype)
            if request.unrounded:
                sums = sums.beside(binned, plan.short_term.origins)
            else:
                totals[plan.short_term.origins] = binned.total()
        return Gradients(
            {name: totals[ranges[name]] for name in request.rounded_weights},
            {
                key: np.concatenate([sweep.constant_gradient(*key) for sweep in sweeps])
                for key in request.constants
            },
            {
                name: np.concatenate([sweep.current_gradient(name) for sweep in sweeps])
                for name in request.currents
            },
            {
                name: np.concatenate([sweep.input_gradient(name) for sweep in sweeps])
                for name in request.inputs
            },
            sums if request.unrounded else None,
            by_state and joined_trials([sweep.start_gradient(by_state) for sweep in sweeps]),
        )

    def _pieces(self, segment: range, longest: int) -> list[range]:
        """Cut a segment where a tally's window begins or ends."""
        cuts = {*segment[::longest], *(end for end in self._window_ends if end in segment), segment.stop}
        return list(itertools.starmap(range, itertools.pairwise(sorted(cuts))))

    def _visit_tallies(self, trial: Trial, tick: int) -> None:
        """Clear the tallies whose window begins with this tick, and read those whose window is just over."""
        for index, window in enumerate(self._windows):
            for placed in self._compiled.layout.groups:
                if window and ("state", tally_name(index)) in placed.program.outputs:
                    if tick == window.start:
                        placed.blocks(trial.state)[tally_name(index)] = 0
                    elif tick == window.stop:
                        sums = placed.blocks(trial.state)[tally_name(index)].ravel()[: placed.size]
                        self.tallies[index][trial.index, placed.group.rows] = sums

    def _with_earlier(self, ticks: range) -> range:
        """Add the ticks before, whose spikes arrive in these."""
        return range(ticks.start - self._plan.edges.longest_delay, ticks.stop)

    def _recompute(self, runner: TrialRunner, index: int) -> None:
        self._taped_segment, segment = None, self._segments[index]

        def tape(trial_index: int) -> None:
            trial = self._checkpoints.latest(trial_index, index)
            if trial.tick < segment.start:
                runner.advance(trial, segment.start)
            runner.advance(trial, segment.stop, self._tape[trial_index])

        runner.for_each(tape, range(len(self._task.trials)))
        self._taped_segment = segment
