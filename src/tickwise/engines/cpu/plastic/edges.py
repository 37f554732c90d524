"""The edges of a plastic projection, sorted into bundles, with the values that never change in a run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tickwise.engines.cpu import edge_sorting
from tickwise.engines.cpu.edge_passes import EdgePasses, LocalEdges, Sorting
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.parts import Part
from tickwise.engines.cpu.plastic.columns import LANES
from tickwise.engines.cpu.plastic.form import DECAY_TICKS, Held, PlasticForm
from tickwise.engines.plan.synapse_states import synapse_of
from tickwise.network.projection import Projection
from tickwise.numerics.ticks import MAX_DELAY_TICKS
from tickwise.runtime.resources import require_memory
from tickwise.runtime.threads import Workers
from tickwise.synapses.model import DECAYED, DT_MS, PARAMETER, POST, PRE, SINCE, STATE, TRACE, WEIGHT


@dataclass(frozen=True, eq=False)
class PlasticBundle:
    """The edges onto one part. A part that has cells of the target has one, even if it is empty."""

    part: int
    # Its stretch of the projection's arrays by edge, and where in it the edges of each source begin.
    edges: slice
    first_edges: np.ndarray
    # The target's rows in the part, and the slot of each one's first port.
    rows: np.ndarray
    slots: np.ndarray
    # For each of the part's slots that a port of those has: its cell's place in `rows`.
    cell_of_slot: np.ndarray


class SortedPlasticEdges:
    def __init__(self, projection: Projection, layout: Layout, parts: list[Part], workers: Workers) -> None:
        self.projection, self.synapse, self._layout = projection, synapse_of(projection), layout
        cells = layout.sources[projection.target.name]
        self._is_local = layout.are_local(cells)
        part_of_row = np.searchsorted([part.cells.start for part in parts], cells, "right") - 1
        indices, self._bundle_of_row = np.unique(
            np.where(self._is_local, part_of_row, len(parts)), return_inverse=True
        )
        indices = indices[indices < len(parts)]
        n_pairs = len(indices) * projection.source.size
        require_memory(48 * n_pairs, f"the traces of projection {projection.name!r}", "use fewer threads")
        self._bundle_of_row[~self._is_local] = -1
        sorting = Sorting(self._bundle_of_row, np.arange(projection.source.size, dtype=np.int32))
        passes = EdgePasses(layout, {projection: sorting}, workers)
        counts, shared_weight = self._survey(passes, len(indices))
        # A vector may reach beyond a bundle's last edge, and must not touch another thread's.
        starts = np.cumsum([0, *(counts.sum(axis=1) + LANES)])
        self.bundles = [
            self._bundle(place, int(index), parts[index], int(starts[place]), counts[place])
            for place, index in enumerate(indices)
        ]
        self.size = int(starts[-1])
        self.slots, self.origins = np.zeros(self.size, np.uint16), np.zeros(self.size, np.int32)
        same_delay, delay_dtype = (
            self.shortest_delay >= self.longest_delay,
            np.min_scalar_type(self.longest_delay),
        )
        self.delays = np.array(self.longest_delay) if same_delay else np.zeros(self.size, delay_dtype)
        self.weights = np.zeros(self.size) if shared_weight is None else np.array(shared_weight)
        self._place(passes, starts[:-1, None] + np.cumsum(counts, axis=1) - counts, counts)
        # What a kernel reads, by its key: one number, one per edge or source, or one table per bundle.
        self.values: dict[Any, Any] = {DT_MS: np.array(projection.dt_ms)}
        for name, values in self.synapse.parameters.items():
            side = self.synapse.model.side_of(name)
            if values.ndim and side == POST:
                self.values[PARAMETER, name] = [values[each.rows][each.cell_of_slot] for each in self.bundles]
            else:
                self.values[PARAMETER, name] = (
                    np.ascontiguousarray(values).reshape(values.shape) if side else self.sorted(values)
                )
        for side, traces in self.synapse.model.traces.items():
            for name in (name for name, tau in traces.items() if not self.synapse.parameters[tau].ndim):
                given = self.values | {(TRACE, name): 1.0, (SINCE, side): np.arange(float(DECAY_TICKS))}
                self.values[DECAYED, name] = self.synapse.model.decayed(side, name, given.__getitem__)

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """Bring values from the order of the projection's edges into ours. One for all stays as it is."""
        if not values.ndim:
            return values
        return values[self.origins] if len(values) else np.zeros(self.size)

    def unsort(self, values: np.ndarray, into: np.ndarray) -> None:
        for bundle in self.bundles:
            edge_sorting.put(values[bundle.edges], self.origins[bundle.edges], into)

    def start_values(self, variable: str) -> np.ndarray:
        return self.weights if variable == WEIGHT else self.values[PARAMETER, variable]

    def copied(self, values: np.ndarray, team: Workers) -> np.ndarray:
        """Return a value for each edge. Most of the time goes to touching new pages, which threads share."""
        copy, values = np.zeros(self.size), np.broadcast_to(values, self.size)
        team.map(lambda bundle: np.copyto(copy[bundle.edges], values[bundle.edges]), self.bundles)
        return copy

    def form(self, learning: bool) -> PlasticForm:
        model, held = self.synapse.model, {DT_MS: Held.SHARED}
        held[STATE, WEIGHT] = Held.BY_EDGE if model.learns or self.weights.ndim else Held.SHARED
        held |= {(STATE, name): Held.BY_EDGE for name in model.state}
        for name in model.parameters:
            values, side = self.synapse.parameters[name], model.side_of(name)
            if values.ndim:
                held[PARAMETER, name] = {PRE: Held.BY_SOURCE, POST: Held.BY_SLOT, None: Held.BY_EDGE}[side]
            else:
                # The compiler then drops what these make needless, such as a power with the exponent 1.
                held[PARAMETER, name] = {"0.0": Held.ZERO, "1.0": Held.ONE}.get(str(values), Held.SHARED)
        held |= {key: Held.BY_TICKS for key in self.values if key[0] == DECAYED}
        delays = self.delays.dtype if self.delays.ndim else None
        counts = bool(self.projection.target.per_cell("counts_arrivals").any())
        lanes, by_sign = self._layout.lanes, self.projection.target.per_cell("ports_by_sign")
        shift = lanes if by_sign.all() else None if by_sign.any() else 0
        return PlasticForm(model, learning, tuple(held.items()), delays, lanes, shift, counts)

    def _survey(self, passes: EdgePasses, n_bundles: int) -> tuple[np.ndarray, float | None]:
        """Count the edges by [bundle, source], and find the delays. Return the weight, if all have one."""
        counts = np.zeros((n_bundles, self.projection.source.size), np.int64)
        delays, weights = [(-MAX_DELAY_TICKS, 1)], set[str]()

        def survey(local: LocalEdges) -> None:
            ticks, weight = local.edges.delay_ticks, local.edges.weight
            delays.append((-int(ticks.min()), int(ticks.max())))
            bits = weight.view(f"i{weight.itemsize}")
            weights.update([float(weight[place]).hex() for place in (bits.argmin(), bits.argmax())])

        passes.count(counts, survey)
        self._layout.ranks.allreduce(extremes := np.max(delays, axis=0), "max")
        self.shortest_delay, self.longest_delay = -int(extremes[0]), int(extremes[1])
        return counts, float.fromhex(weights.pop()) if len(weights) == 1 else None

    def _bundle(self, place: int, index: int, part: Part, start: int, counts: np.ndarray) -> PlasticBundle:
        target, rows = self.projection.target, np.flatnonzero(self._bundle_of_row == place)
        slots, n_ports = (
            self._layout.slots[target.name][rows] - part.first_slot,
            target.per_cell("n_ports")[rows],
        )
        cell_of_slot = np.zeros(part.n_slots, np.int32)
        for port in range(n_ports.max()):
            cell_of_slot[slots[n_ports > port] + port * self._layout.lanes] = np.flatnonzero(n_ports > port)
        first_edges = np.concatenate([[0], np.cumsum(counts)])
        return PlasticBundle(
            index, slice(start, start + int(first_edges[-1])), first_edges, rows, slots, cell_of_slot
        )

    def _place(self, passes: EdgePasses, starts: np.ndarray, counts: np.ndarray) -> None:
        projection = self.projection
        first_slots = np.zeros(projection.target.size, np.int32)
        for bundle in self.bundles:
            first_slots[bundle.rows] = bundle.slots
        by_sign = projection.target.per_cell("ports_by_sign").all()

        def put(local: LocalEdges, positions: np.ndarray) -> None:
            edges, slots = local.edges, first_slots.take(local.edges.target)
            # Where the sign chooses the port, it is the sign of what is sent.
            if not by_sign:
                slots += self._layout.lanes * projection.given_ports(edges)
            edge_sorting.put(slots, positions, self.slots)
            edge_sorting.put(local.origins(), positions, self.origins)
            if self.delays.ndim:
                edge_sorting.put(edges.delay_ticks, positions, self.delays)
            if self.weights.ndim:
                edge_sorting.put(edges.weight, positions, self.weights)

        passes.place(starts, starts + counts, put, with_origins=True)
