"""A network compiled for a team of a given size: kernels, edges, and the tables that the tick loop reads."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tickwise.engines.cpu import lean, tick_loop
from tickwise.engines.cpu.cell_kernel import SPAN_ARGUMENTS, cell_kernel_address
from tickwise.engines.cpu.constants import Constants, constants_form, uniform_names
from tickwise.engines.cpu.exchange import Exchange, new_exchange
from tickwise.engines.cpu.layout import Layout, PlacedGroup
from tickwise.engines.cpu.parts import SumForm, schedule
from tickwise.engines.cpu.plastic.plan import PlasticPlan
from tickwise.engines.cpu.plastic.trial import Sizes
from tickwise.engines.cpu.synapse_kernels import (
    DUE_WORDS,
    SPARE_ROWS,
    dense_kernel,
    gather_kernel,
    gather_tiles_kernel,
    scatter_kernel,
)
from tickwise.engines.cpu.synapses import Synapses
from tickwise.engines.cpu.trial import Packing
from tickwise.runtime.machine_code import aligned_zeros, kernel_address, mostly_untouched
from tickwise.runtime.threads import Workers

MAX_CHUNK_TICKS = 2**16
_LOG_SPIKES = 2**20
# Keeps what one member writes off the cache lines of the next.
_PADDING_WORDS = 16


class CompiledNetwork:
    def __init__(self, layout: Layout, synapses: Synapses, team_size: int, workers: Workers) -> None:
        self.layout, self.synapses, self.parts, self.team_size = layout, synapses, synapses.parts, team_size
        self.packing = Packing(layout, synapses)
        # What one run leaves for the next: each input's table, and the memory of teams that have finished.
        self.input_tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._spare_scratch: list[tuple[int, tick_loop.Scratch]] = []
        self._scratch_lock = threading.Lock()
        # For each source, how long after a spike an edge on the scatter route may still need it.
        self.reach_ticks = np.array(list(synapses.longest_delay.values()))[layout.population_of_source]

        self._spans = [(index, span) for index, part in enumerate(self.parts) for span in part.spans]
        self._arguments = np.zeros((len(self._spans), len(SPAN_ARGUMENTS)), np.int64)
        self._first_spans = np.cumsum([0, *(len(part.spans) for part in self.parts)])
        most_spikes = int(layout.most_spikes_of_block.sum())
        fitting_ticks = _LOG_SPIKES * layout.ranks.size // most_spikes
        self.plastic = (
            PlasticPlan(layout, self.parts, workers) if layout.network.plastic_projections else None
        )
        if self.plastic:
            fitting_ticks = min(fitting_ticks, self.plastic.shortest_delay)
        epoch_ticks = max(1, min(synapses.shortest_cell_delay, fitting_ticks))
        self.tables = tick_loop.LoopPlan(
            np.zeros(len(self.parts), tick_loop.PART),
            np.zeros(len(self._spans), tick_loop.SPAN),
            *schedule(self.parts, team_size, layout.n_stages),
            layout.n_stages,
            synapses.bucket_of_source,
            synapses.source_mask,
            synapses.delay_bits,
            synapses.first_row,
            synapses.rows,
            synapses.basis.ctypes.data,
            epoch_ticks,
            epoch_ticks * most_spikes,
        )
        # For one thread that does the whole team's work.
        order, first_turn = schedule([replace(part, member=0) for part in self.parts], 1, layout.n_stages)
        self.tables_alone = self.tables._replace(schedule=order, first_turn=first_turn)
        self._constants: dict[PlacedGroup, Constants] = {}
        # The constants that all cells of a group must share for its first kernels to serve.
        self._shared_at_first: dict[PlacedGroup, tuple[str, ...]] = {}
        self._spans_of: dict[PlacedGroup, list[int]] = {placed: [] for placed in layout.groups}
        for index, (_, span) in enumerate(self._spans):
            self._spans_of[span.placed].append(index)
        # The forms of the parts' sums, for which the tables are filled in.
        self._forms, self._has_lean_kernels = list(synapses.forms), False
        for placed in layout.groups:
            self.set_constants(placed, placed.group.dynamics.rounded_constants(placed.dtype))
        self._fill_parts()

    def prepare_for_other_values(self) -> None:
        """Compile now what other weights and constants can need: for those, kernels that share none."""
        self.synapses.load_loops()
        for placed, held in self._constants.items():
            self._shared_at_first[placed] = held.form.shared.names or ()
        for index, part in enumerate(self.parts):
            for form in self.synapses.possible_forms(part):
                self._part_row(index, form)
                for placed, stretch in ((span.placed, span.stretch) for span in part.spans):
                    for constants in (
                        self._constants[placed].form,
                        constants_form(placed, placed.program, ()),
                    ):
                        cell_kernel_address(placed, stretch, constants, form)

    def add_lean_kernels(self) -> None:
        if not self._has_lean_kernels:
            self._has_lean_kernels = True
            self._fill_parts()
            self._fill_spans()

    def set_weights(self, weights: np.ndarray, workers: Workers) -> None:
        self.synapses.set_weights(weights, workers)
        if self._forms != self.synapses.forms:
            # Should this be interrupted, no forms equal these.
            self._forms = []
            self._fill_parts()
            self._fill_spans()
            self._forms = list(self.synapses.forms)
        elif self._has_lean_kernels:
            self._fill_spans()
        if self.plastic:
            self.plastic.set_weights(weights)

    def set_constants(self, placed: PlacedGroup, values: Mapping[str, np.ndarray]) -> None:
        shared = uniform_names(values)
        if (at_first := self._shared_at_first.get(placed)) is not None:
            shared = set(at_first) if shared.issuperset(at_first) else set()
        self._constants[placed] = Constants(placed, placed.program, values, shared)
        for index in self._spans_of[placed]:
            self._fill_span(index)

    @contextmanager
    def scratch(self, n_events: int) -> Iterator[tick_loop.Scratch]:
        """Lend a team its memory. After an error the sums in it may not be zero, so it is not used again."""
        with self._scratch_lock:
            most_events, scratch = self._spare_scratch.pop() if self._spare_scratch else (-1, None)
        if scratch is None or n_events > most_events:
            most_events = 2 * n_events + 2**16
            scratch = self._new_scratch(most_events)
        yield scratch
        self._spare_scratch.append((most_events, scratch))

    def _new_scratch(self, n_events: int) -> tick_loop.Scratch:
        """Return the memory in which one team runs chunks of up to `n_events`. Most is never touched."""
        team_size, n_parts = self.team_size, len(self.parts)
        sum_bytes = max((part.n_slots * part.slot_bytes for part in self.parts), default=0)
        n_spikes = _LOG_SPIKES + self.tables.most_spikes_per_epoch
        # A spike waits in a part's calendar only if the part has a row for it.
        most_rows = int((self.tables.first_row[:, -1] - self.tables.first_row[:, 0]).max(initial=0))
        per_row = max(placed.group.dynamics.most_spikes for placed in self.layout.groups)
        per_epoch = min(self.tables.most_spikes_per_epoch, self.tables.epoch_ticks * most_rows * per_row)
        n_waiting = _LOG_SPIKES + per_epoch + n_events
        return tick_loop.Scratch(
            aligned_zeros((team_size, sum_bytes), np.uint8),
            np.zeros((team_size, tick_loop.MOST_DUE_ROWS + SPARE_ROWS + _PADDING_WORDS, DUE_WORDS), np.int64),
            mostly_untouched((team_size, n_spikes, 2), np.int32),
            np.zeros((team_size, team_size + _PADDING_WORDS), np.int64),
            np.zeros(team_size, tick_loop.OUTCOME),
            mostly_untouched((n_parts, MAX_CHUNK_TICKS + _PADDING_WORDS), np.int32),
            mostly_untouched((n_parts, n_waiting), tick_loop.PENDING),
            np.zeros((n_parts, _PADDING_WORDS), np.int64),
            aligned_zeros(self.layout.n_cells, np.float64),
            np.zeros(len(self._spans), np.int64),
        )

    def plastic_sizes(self) -> Sizes:
        per_epoch = self.tables.most_spikes_per_epoch
        return Sizes(
            self.team_size, self.tables.epoch_ticks, per_epoch, _LOG_SPIKES + per_epoch, self.synapses.scales
        )

    def new_exchange(self) -> Exchange | None:
        layout, ranks = self.layout, self.layout.ranks
        if ranks.size == 1:
            return None
        most = self.tables.epoch_ticks * int(
            np.bincount(layout.rank_of_block, layout.most_spikes_of_block).max()
        )
        n_spikes = _LOG_SPIKES + self.tables.most_spikes_per_epoch
        return new_exchange(ranks.native_allgather(), ranks.rank, ranks.size, most, n_spikes)

    def _fill_span(self, index: int) -> None:
        part, span = self._spans[index]
        placed, constants, form = span.placed, self._constants[span.placed], self.synapses.forms[part]
        arguments = constants.arguments(span.blocks.start) | {
            "first_cell": span.first_cell,
            "n_cells": span.n_cells,
            "scales": self.synapses.scales[span.first_slot :].ctypes.data,
        }
        self._arguments[index] = [arguments[name] for name in SPAN_ARGUMENTS]
        lean_words = lean.NO_LEAN_WORDS
        if self._has_lean_kernels:
            lean_words = lean.lean_words(span, constants, form, self.synapses, self._is_quiet(part))
        self.tables.spans[index] = (
            cell_kernel_address(placed, span.stretch, constants.form, form),
            self._arguments[index].ctypes.data,
            span.first_cell,
            placed.state_offset + span.blocks.start * placed.state_block.itemsize,
            (span.first_slot - self.parts[part].first_slot) * form.slot_bytes,
            placed.tape_offset + span.blocks.start * placed.tape_block.itemsize,
            *lean_words,
        )

    def _is_quiet(self, part: int) -> bool:
        return self._has_lean_kernels and lean.is_mostly_quiet(self.synapses, part, self.layout.network.dt_ms)

    def _fill_spans(self) -> None:
        for index in range(len(self._spans)):
            self._fill_span(index)

    def _fill_parts(self) -> None:
        for index, form in enumerate(self.synapses.forms):
            self.tables.parts[index] = self._part_row(index, form)

    def _part_row(self, index: int, form: SumForm) -> tuple[int, ...]:
        part, synapses = self.parts[index], self.synapses
        terms = (synapses.edges.dtype, synapses.basis.shape[1], form)
        places, tiles = synapses.places[index], synapses.tiles[index]
        if tiles:
            scatter = dense_kernel(tiles.weights.dtype, self.layout.lanes, form, tiles.rows_are_alike)
            tables = (tiles.weights, tiles.first_slots)
        else:
            scatter, tables = scatter_kernel(*terms), (synapses.edges, synapses.basis)
        if tiles := synapses.gathered_tiles[index]:
            gather = gather_tiles_kernel(tiles.weights.dtype, self.layout.lanes, form)
            gathered = tiles.weights
        else:
            gather, gathered = gather_kernel(*terms), synapses.edges[synapses.bounds[index, -2] :]
        return (
            *self._first_spans[index : index + 2],
            part.cells.start,
            part.cells.stop,
            kernel_address(scatter),
            *(table.ctypes.data for table in tables),
            kernel_address(gather) if len(places) else 0,
            gathered.ctypes.data,
            places.ctypes.data,
            len(places),
            self._is_quiet(index),
        )
