"""The backward pass of as many trials as one vector holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tickwise.engines.cpu.backward import tick_loop
from tickwise.engines.cpu.backward.cell_kernel import adjoint_arguments, carried_record, stream_keys
from tickwise.engines.cpu.backward.edge_kernel import EDGE_ARGUMENTS
from tickwise.engines.cpu.backward.edges import EDGE_LANES, ROW
from tickwise.engines.cpu.backward.plan import BackwardPlan
from tickwise.engines.cpu.backward.tile_kernels import (
    PIECE_TICKS,
    SPAN_WORDS,
    SPIKE,
    TILE_ARGUMENTS,
    history_entries,
)
from tickwise.engines.cpu.layout import PlacedGroup
from tickwise.engines.cpu.parts import Span
from tickwise.engines.gradients.interface import POOLED_SPIKES
from tickwise.engines.gradients.pools import Memberships, PoolSlopes
from tickwise.engines.gradients.programs import ARRIVAL, SHORT_TERM_CREDIT, constant_sum_name, tally_name
from tickwise.engines.gradients.short_term.sweep import ShortTermSweep
from tickwise.engines.plan.tracing import CURRENT, of_kind
from tickwise.network.result import StateGradient
from tickwise.numerics import binned
from tickwise.runtime.machine_code import aligned_empty, aligned_zeros, kernel_address
from tickwise.runtime.threads import Workers, new_barrier

_POOLED = ("seed", POOLED_SPIKES)


class SharedMemory:
    """What all sweeps of a pass use in turn: the weight gradients' sums, the pairs' adjoints and counts."""

    def __init__(self, plan: BackwardPlan, lanes: int, n_ticks: int) -> None:
        self._plan, self.lanes, n_edges = plan, lanes, len(plan.edges.origins)
        self.levels = np.zeros(n_edges, np.uint8)
        self.limbs = aligned_zeros((binned.binned_limb_count(plan.dtype), n_edges), np.int64)
        self.adjoints = aligned_zeros((len(plan.edges.slot_pairs) + EDGE_LANES, lanes), plan.dtype)
        longest = plan.edges.longest_delay + min(PIECE_TICKS, n_ticks)
        self.counts = aligned_empty((longest, plan.layout.n_sources, lanes), np.uint8)
        tiles, n_rows = plan.tiles, len(plan.tiles.rows)
        self._tile_arrays = {
            "rows": tiles.rows,
            "tiles": tiles.tiles,
            "blocks": tiles.blocks,
            "adjoints": self.adjoints,
            "history": aligned_zeros((len(tiles.blocks), history_entries(lanes), EDGE_LANES), plan.dtype),
            "spans": np.empty((n_rows, SPAN_WORDS), np.int64),
            "spikes": np.empty((n_rows, history_entries(lanes)), SPIKE),
            "levels": self.levels,
            "limbs": self.limbs,
        }
        given = {name: array.ctypes.data for name, array in self._tile_arrays.items()}
        given |= {"n_sources": plan.layout.n_sources, "n_edges": n_edges}
        self.tile_arguments = np.array([given[name] for name in TILE_ARGUMENTS])

    def weight_gradients(self, workers: Workers) -> np.ndarray:
        """Return them for all edges. Only those from a source with trained edges are filled in."""
        totals = np.zeros(self._plan.layout.network.n_edges)
        arrays = (self.levels, self.limbs, binned.STEPS, self._plan.edges.origins, totals)
        workers.map(
            lambda share: tick_loop.total_sums(share.start, share.stop, *arrays), self._plan.edge_shares
        )
        return totals


class Sweep:
    def __init__(
        self,
        plan: BackwardPlan,
        shared: SharedMemory,
        trials: range,
        tape: np.ndarray,
        n_ticks: int,
        by_signal: Sequence[Any],
    ) -> None:
        """`tape` is [trial, tick, byte], with room for whole vectors of trials."""
        self._plan, self._shared, self.trials, self._tape = plan, shared, trials, tape
        layout, edges, lanes = plan.layout, plan.edges, shared.lanes
        self._carried = {
            p: aligned_zeros(p.size, carried_record(plan.adjoints[p], lanes)) for p in layout.groups
        }
        self._streams = {
            placed: {
                key: aligned_zeros(
                    (PIECE_TICKS if _is_short(key) else n_ticks, placed.size, lanes), plan.dtype
                )
                for key in stream_keys(adjoint)
            }
            for placed, adjoint in plan.adjoints.items()
        }
        self.short_term: ShortTermSweep | None = None
        self._pools: dict[PlacedGroup, tuple[Memberships, np.ndarray]] = {}
        for (population, signal), seed in zip(plan.request.signals, by_signal, strict=True):
            for placed in self._groups(population):
                stream = self._streams[placed].get(("seed", signal))
                if stream is not None and signal == POOLED_SPIKES:
                    self._pools[placed] = self._memberships(seed, placed), seed.slopes
                elif stream is not None:
                    of_trials = seed[trials.start : trials.stop]
                    stream[..., : len(trials)] = np.moveaxis(of_trials.take(placed.group.rows, axis=2), 0, 2)

        n_credited_inputs = layout.n_sources - layout.n_cells if plan.request.inputs else 0
        self._credit = aligned_zeros((edges.longest_delay + 1, layout.n_sources, lanes), plan.dtype)
        self._input_credit = np.zeros((n_ticks, n_credited_inputs, lanes), plan.dtype)
        sizes = (layout.n_sources, len(self._credit), len(edges.origins))
        arrays = (edges.pairs, edges.weights, shared.adjoints, self._credit, shared.levels, shared.limbs)
        given = dict(zip(EDGE_ARGUMENTS, [*sizes, *(array.ctypes.data for array in arrays)], strict=True))
        self._arguments = [np.array(list(given.values())), *map(self._span_arguments, plan.spans)]
        self._short_streams = [
            (arguments, place, int(arguments[place]), self._streams[span.placed][key].strides[0])
            for span, arguments in zip(plan.spans, self._arguments[1:], strict=True)
            for place, key in enumerate(adjoint_arguments(plan.adjoints[span.placed]))
            if _is_short(key)
        ]
        kernels = [plan.cell_kernel(span.placed, lanes) for span in plan.spans]
        self._work = tick_loop.Work(
            np.array(
                [
                    (k, arguments.ctypes.data)
                    for k, arguments in zip(kernels, self._arguments[1:], strict=True)
                ]
            ),
            plan.first_span,
            layout.n_stages,
            plan.edge_kernels(lanes),
            self._arguments[0].ctypes.data,
            edges.rows.ctypes.data + ROW.itemsize * edges.first_row,
            edges.shares_per_member,
            new_barrier(plan.n_members)[:-1],
            kernel_address(tick_loop.claim_kernel()),
            _as_words(self._credit),
            _as_words(self._input_credit),
            *plan.tile_kernels(lanes),
            shared.tile_arguments.ctypes.data,
            plan.tiles.first_block,
            plan.tiles.first_row,
            plan.tiles.first_tile,
        )

    def seed_tally(self, index: int, seed: np.ndarray | None) -> None:
        """Set the derivative by a tally, [trial, cell], for the ticks to come. None stands for zero."""
        for placed in self._groups(self._plan.request.tallies[index].population):
            carried = self._carried[placed]
            if tally_name(index) in (carried.dtype.names or ()):
                cotangent = (
                    0 if seed is None else seed[self.trials.start : self.trials.stop, placed.group.rows].T
                )
                # One beyond float32 becomes infinite, and is reported as an overflow.
                with np.errstate(all="ignore"):
                    carried[tally_name(index)][:, : len(self.trials)] = cotangent

    def seed_state(self, seed: StateGradient) -> None:
        trials, n_ticks = slice(self.trials.start, self.trials.stop), len(self._input_credit)
        for placed, carried in self._carried.items():
            for name, values in seed.cells[placed.population.name][placed.index].items():
                carried[name][:, : len(self.trials)] = values[trials].T
        for name, values in seed.in_flight.items():
            self._credit[self._in_flight(name, values, n_ticks)] = np.moveaxis(values[trials], 0, 2)

    def start_gradient(self, like: StateGradient) -> StateGradient:
        cells: dict[str, list[dict[str, np.ndarray]]] = {name: [] for name in like.cells}
        for placed, carried in self._carried.items():
            variables = {
                name: carried[name][:, : len(self.trials)].T for name in placed.group.dynamics.float_states
            }
            cells[placed.population.name].append(variables)
        in_flight = {
            name: self._credit[self._in_flight(name, values, 0)] for name, values in like.in_flight.items()
        }
        by_trial = {name: np.moveaxis(values, 2, 0) for name, values in in_flight.items()}
        return StateGradient(cells, by_trial, self.short_term.start_gradient() if self.short_term else {})

    def _in_flight(self, population: str, like: np.ndarray, elapsed: int) -> tuple[Any, ...]:
        """Index the credit of a population's spikes in the ticks before one, as [tick, row, trial]."""
        places = np.arange(elapsed - like.shape[1], elapsed) % len(self._credit)
        return places[:, None], self._plan.layout.sources[population], slice(len(self.trials))

    def go_back(self, elapsed: range, tape_tick: int, counts: np.ndarray, workers: Workers) -> None:
        """Take some ticks back. `counts` end with them, and their tape begins at `tape_tick`."""
        tape, own_counts = self._tape[self.trials.start, tape_tick:], counts[len(counts) - len(elapsed) :]
        places = (tape.ctypes.data, self._plan.layout.tape_bytes, own_counts.ctypes.data, counts.strides[0])
        self._prepare_short_streams(elapsed)
        piece = tick_loop.Piece(elapsed.start, elapsed.stop, *places)
        if workers.are_crowded:
            tick_loop.run_ticks_back(self._work, piece, 0, new_barrier(1))
        else:
            workers.together(tick_loop.run_ticks_back.partial(self._work, piece))

    @contextmanager
    def through_short_term(self, ticks: range, elapsed: range) -> Iterator[None]:
        """Take the credit from Tsodyks edges before `go_back`, and hand them the ports' adjoints after."""
        if not self.short_term:
            yield
            return
        credit, lanes = self.short_term.credit(ticks), slice(len(self.trials))
        # A credit beyond float32 becomes infinite, and is reported as an overflow.
        with np.errstate(all="ignore"):
            credit = {name: values.astype(self._plan.dtype) for name, values in credit.items()}
        for placed, streams in self._streams.items():
            if (stream := streams.get(SHORT_TERM_CREDIT)) is not None:
                stream[: len(ticks), :, lanes] = credit[placed.population.name][:, placed.group.rows]
        yield
        for placed, streams in self._streams.items():
            for port, stream in of_kind(streams, ARRIVAL).items():
                adjoints = stream[: len(ticks), :, lanes]
                self.short_term.take(placed.population, placed.group, int(port), ticks, adjoints)
        for name in credit.keys() & self._plan.request.inputs:
            self.input_gradient(name)[:, elapsed.start : elapsed.stop] += np.moveaxis(credit[name], 2, 0)

    def constant_gradient(self, population: str, constant: str) -> np.ndarray:
        sums = [self._carried[placed][constant_sum_name(constant)].T for placed in self._groups(population)]
        return self._by_row(population, sums)

    def current_gradient(self, population: str) -> np.ndarray:
        streams = [self._streams[placed][CURRENT] for placed in self._groups(population)]
        return self._by_row(population, [np.moveaxis(stream, 2, 0) for stream in streams])

    def input_gradient(self, population: str) -> np.ndarray:
        sources = self._plan.layout.sources[population] - self._plan.layout.n_cells
        return np.moveaxis(self._input_credit[:, sources[0] : sources[-1] + 1, : len(self.trials)], 2, 0)

    def _memberships(self, seed: PoolSlopes, placed: PlacedGroup) -> Memberships:
        cell_of_row = np.full(placed.population.size, -1)
        cell_of_row[placed.group.rows] = np.arange(placed.size)
        cell, lane = cell_of_row[seed.row], seed.trial - self.trials.start
        is_here = (cell >= 0) & (lane >= 0) & (lane < len(self.trials))
        return Memberships.of(seed.pool[is_here], (cell * self._shared.lanes + lane)[is_here])

    def _prepare_short_streams(self, elapsed: range) -> None:
        """Fill those of pooled seeds, and point the kernels so that each begins with this piece."""
        for placed, (memberships, slopes) in self._pools.items():
            memberships.spread(
                slopes[elapsed.start : elapsed.stop], self._streams[placed][_POOLED][: len(elapsed)]
            )
        for arguments, place, address, tick_bytes in self._short_streams:
            arguments[place] = address - elapsed.start * tick_bytes

    def _groups(self, population: str) -> list[PlacedGroup]:
        return [placed for placed in self._plan.layout.groups if placed.population.name == population]

    def _by_row(self, population: str, by_lane: list[np.ndarray]) -> np.ndarray:
        return self._plan.layout.network.populations[population].by_row(
            [lanes[: len(self.trials)] for lanes in by_lane]
        )

    def _span_arguments(self, span: Span) -> np.ndarray:
        plan, placed = self._plan, span.placed
        first = span.first_cell - placed.first_cell
        arrays = {
            "carried": self._carried[placed][first:],
            "first_pair": plan.edges.first_pair[span.first_slot :],
            "slot_pairs": plan.edges.slot_pairs,
            "adjoints": self._shared.adjoints,
            "basis": plan.edges.basis,
            **{key: stream[:, first:] for key, stream in self._streams[placed].items()},
        }
        arguments = {
            "first_cell": span.first_cell,
            "n_cells": span.n_cells,
            "tape_offset": placed.tape_offset + span.blocks.start * placed.tape_block.itemsize,
            "trial_bytes": self._tape.strides[0],
            "stream_bytes": placed.size * self._shared.lanes * plan.dtype.itemsize,
            **plan.constants[placed].arguments(span.blocks.start),
            **{name: array.ctypes.data for name, array in arrays.items()},
        }
        return np.array([arguments[name] for name in adjoint_arguments(plan.adjoints[placed])])


def _is_short(key: Any) -> bool:
    """Whether a stream holds only one piece of ticks."""
    return key in (_POOLED, SHORT_TERM_CREDIT) or key[0] == ARRIVAL


def _as_words(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), array[0].size).view(np.uint32)
