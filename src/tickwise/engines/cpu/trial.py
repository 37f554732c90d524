"""One trial's state in the form that the kernels use, and the way to and from a `State`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tickwise.engines.cpu.inputs import as_events
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.parts import Part
from tickwise.engines.cpu.plastic.trial import PlasticTrial
from tickwise.engines.cpu.spike_lists import by_population, spikes_of_batch
from tickwise.engines.cpu.synapses import COLUMN_ALIGNMENT, Synapses
from tickwise.engines.plan.states import Packed
from tickwise.engines.plan.unread import Unread, packed_form
from tickwise.network.result import Spikes, State
from tickwise.runtime.machine_code import aligned_empty, aligned_zeros


@dataclass(eq=False)
class Trial:
    """`in_flight` has rows of (tick, source, count). Gathered inputs are in `history`, [tick, column]."""

    index: int
    tick: int
    state: np.ndarray
    in_flight: np.ndarray
    history: np.ndarray
    # The input populations named here have their events collected.
    played: dict[str, list[np.ndarray]] = field(default_factory=dict)
    plastic: PlasticTrial | None = None


class Packing:
    """How a plan packs a state. It refers to no edges, so a state does not keep its plan in memory."""

    def __init__(self, layout: Layout, synapses: Synapses) -> None:
        self._layout, self._columns = layout.without_edges(), synapses.columns
        self._longest_delay = synapses.longest_delay
        self._history_shape = (synapses.history_ticks, synapses.n_columns)

    def common_cells(self, state: State) -> np.ndarray | None:
        """Pack the cells once if they are broadcast over the trials, as those of tick 0 are."""
        if packed_form(state.cells):
            return None
        arrays = [values for groups in state.cells.values() for group in groups for values in group.values()]
        is_common = all(len(values) > 1 and not values.strides[0] for values in arrays)
        return self._packed_cells(state, 0) if is_common else None

    def trial(self, state: State, index: int, common_cells: np.ndarray | None = None) -> Trial:
        cells, flying = packed_form(state.cells), packed_form(state.in_flight)
        packed = cells.trials[index] if cells and cells.by is self else common_cells
        memory = self._packed_cells(state, index) if packed is None else _aligned_copy(packed)
        is_packed = flying and flying.by is self and flying.tick == state.tick
        spikes = flying.trials[index] if is_packed else self._packed_spikes(state, index)
        return Trial(index, state.tick, memory, *spikes)

    def state(self, trials: list[Trial]) -> State:
        """Take over the trials of a batch. They are unpacked only if somebody looks."""
        network, tick = self._layout.network, trials[0].tick
        cells, flying = [trial.state for trial in trials], [(t.in_flight, t.history) for t in trials]
        form = (self, network.populations, self._layout.dtype, tick)

        def read_spikes() -> dict[str, Spikes]:
            return spikes_of_batch(
                [by_population(self._layout, self._listed(tick, *pair)) for pair in flying]
            )

        names = [population.name for population in network.cell_populations]
        return State(
            tick,
            Unread(names, lambda: self._unpacked_cells(cells), Packed(*form, cells)),
            Unread(network.populations, read_spikes, Packed(*form, flying)),
        )

    def spikes_in_flight(self, trial: Trial) -> np.ndarray:
        """Return rows of (tick, source, count), whatever route each source takes."""
        return self._listed(trial.tick, trial.in_flight, trial.history)

    def _listed(self, tick: int, in_flight: np.ndarray, history: np.ndarray) -> np.ndarray:
        events = [in_flight]
        for name, column in self._columns.items():
            sources, n_ticks = self._layout.sources[name], self._longest_delay[name]
            n_columns = len(sources) + -len(sources) % COLUMN_ALIGNMENT
            counts = history[len(history) - n_ticks :, column : column + n_columns]
            events.append(as_events(counts, tick - n_ticks, int(sources[0])))
        return np.concatenate(events)

    def _packed_cells(self, state: State, index: int) -> np.ndarray:
        packed = aligned_zeros(self._layout.state_bytes, np.uint8)
        for placed in self._layout.groups:
            blocks, (n_full, n_rest) = placed.blocks(packed), divmod(placed.size, placed.lanes)
            for name, values in state.cells[placed.population.name][placed.index].items():
                cells, vectors = values[index], blocks[name]
                vectors[:n_full] = cells[: placed.size - n_rest].reshape(n_full, placed.lanes)
                vectors[n_full:, :n_rest] = cells[placed.size - n_rest :]
        return packed

    def _packed_spikes(self, state: State, index: int) -> tuple[np.ndarray, np.ndarray]:
        events, history = [np.zeros((0, 3), np.int32)], np.zeros(self._history_shape, np.uint8)
        for name, spikes in state.in_flight.items():
            needed = (spikes.trial == index) & (spikes.tick >= state.tick - self._longest_delay[name])
            tick, row, count = spikes.tick[needed], spikes.row[needed], spikes.count[needed]
            if name in self._columns:
                history[tick - state.tick, self._columns[name] + row] = count
            else:
                events.append(
                    np.stack([tick, self._layout.sources[name][row], count], axis=1).astype(np.int32)
                )
        return np.concatenate(events), history

    def _unpacked_cells(self, trials: list[np.ndarray]) -> Mapping[str, list[dict[str, np.ndarray]]]:
        cells: dict[str, list[dict[str, np.ndarray]]] = {}
        for placed in self._layout.groups:
            shape = (len(trials), placed.n_blocks, placed.lanes)
            dtypes = placed.group.dynamics.state_dtypes(placed.dtype)
            variables = {name: np.empty(shape, dtype) for name, dtype in dtypes.items()}
            for index, packed in enumerate(trials):
                blocks = placed.blocks(packed)
                for name, values in variables.items():
                    values[index] = blocks[name]
            flat = {
                name: values.reshape(len(trials), -1)[:, : placed.size] for name, values in variables.items()
            }
            cells.setdefault(placed.population.name, []).append(flat)
        return cells


def take_other_ranks_cells(layout: Layout, parts: list[Part], trial: Trial) -> None:
    """Fill in the state of the blocks that other ranks have advanced."""
    advanced = []
    for span in (span for part in parts for span in part.spans):
        block_bytes = span.placed.state_block.itemsize
        start = span.placed.state_offset + span.blocks.start * block_bytes
        advanced.append((start, trial.state[start:][: len(span.blocks) * block_bytes]))
    for pieces in layout.ranks.allgather(advanced):
        for start, piece in pieces:
            trial.state[start : start + len(piece)] = piece


def _aligned_copy(state: np.ndarray) -> np.ndarray:
    copy = aligned_empty(len(state), np.uint8)
    copy[:] = state
    return copy
