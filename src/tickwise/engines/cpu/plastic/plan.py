"""All plastic projections of a network, planned for its parts."""

from collections.abc import Mapping, Sequence

import numpy as np

from tickwise.engines.cpu.layout import Layout
from tickwise.engines.cpu.parts import Part
from tickwise.engines.cpu.plastic.bundle import Kernels
from tickwise.engines.cpu.plastic.edges import SortedPlasticEdges
from tickwise.engines.cpu.plastic.ring import Slots, arrival_kernel
from tickwise.engines.plan.synapse_states import Arrays, PackedEdges, edge_shapes
from tickwise.engines.plan.unread import Unread, packed_form
from tickwise.engines.plan.weights import edge_ranges
from tickwise.network.result import State
from tickwise.numerics.fixed_point import N_LIMBS
from tickwise.runtime.machine_code import kernel_address
from tickwise.runtime.resources import require_memory
from tickwise.runtime.threads import Workers


class PlasticPlan:
    def __init__(self, layout: Layout, parts: list[Part], workers: Workers) -> None:
        network, self.layout, self.parts = layout.network, layout, parts
        self.projections = {
            p.name: SortedPlasticEdges(p, layout, parts, workers) for p in network.plastic_projections
        }
        self.shortest_delay = min(edges.shortest_delay for edges in self.projections.values())
        # For each population that plastic edges reach, and each part with its cells: their longest delay.
        self.reach_ticks: dict[str, int] = {}
        self.ring_ticks: dict[int, int] = {}
        for edges in self.projections.values():
            name = edges.projection.target.name
            self.reach_ticks[name] = max(self.reach_ticks.get(name, 0), edges.longest_delay)
            for bundle in edges.bundles:
                self.ring_ticks[bundle.part] = max(self.ring_ticks.get(bundle.part, 0), edges.longest_delay)
        ring_bytes = sum(
            8 * N_LIMBS * n_ticks * parts[index].n_slots for index, n_ticks in self.ring_ticks.items()
        )
        require_memory(ring_bytes, "what plastic edges have in flight", "shorten their longest delay")
        self.slots = {index: Slots(layout, parts[index]) for index in self.ring_ticks}
        self.arrival_kernels = {
            index: kernel_address(arrival_kernel(parts[index].dtype)) for index in self.ring_ticks
        }
        self.cells = np.zeros((layout.n_cells, 2), np.int32)
        # The inputs whose spikes an edge or a transmitter needs.
        heard = {edges.projection.source.name for edges in self.projections.values()}
        self.transmitters: dict[str, int] = {}
        releases = [np.zeros((0, layout.n_sources), np.int32)]
        for name, edges in self.projections.items():
            target = edges.projection.target
            for bundle in edges.bundles:
                ports = target.per_cell("n_ports")[bundle.rows]
                self.cells[layout.sources[target.name][bundle.rows]] = np.stack([bundle.slots, ports], axis=1)
            if transmitter := edges.synapse.transmitter:
                heard.add(transmitter.population)
                self.transmitters[name] = len(self.transmitters)
                sources = layout.sources[transmitter.population][np.asarray(transmitter.rows)]
                releases.append(np.bincount(sources, minlength=layout.n_sources)[None].astype(np.int32))
        self.releases = np.concatenate(releases)
        self.inputs = {name for name in heard if network.populations[name].is_input}

    def set_weights(self, weights: np.ndarray) -> None:
        ranges = edge_ranges(self.layout.network)
        for name, edges in self.projections.items():
            edges.weights = edges.sorted(weights[ranges[name]].astype(np.float64, copy=False))

    def kernels(self, learning: bool) -> dict[str, Kernels]:
        return {
            name: Kernels.of(edges.form(learning or not edges.synapse.model.learns))
            for name, edges in self.projections.items()
        }

    def start_variables(self, state: State, trial: int, team: Workers) -> dict[str, Arrays]:
        """Return copies in our order of edges, by projection and variable."""
        packed = packed_form(state.synapses.edges) if state.synapses else None

        def start(name: str, variable: str) -> np.ndarray:
            edges = self.projections[name]
            if packed and packed.by is self.projections:
                return edges.copied(packed.trials[trial][name][variable], team)
            if state.synapses:
                return edges.sorted(state.synapses.edges[name][variable][trial])
            return edges.copied(edges.start_values(variable), team)

        return {
            name: {variable: start(name, variable) for variable in edges.synapse.model.variables}
            for name, edges in self.projections.items()
        }

    def final_variables(self, trials: Sequence[Mapping[str, Arrays]]) -> Mapping[str, Arrays]:
        """Take over the variables of a batch. On one rank, they are put in order only if somebody looks."""
        projections, ranks = self.projections, self.layout.ranks

        def read() -> dict[str, Arrays]:
            by_name: dict[str, Arrays] = {name: {} for name in projections}
            for name, edges in projections.items():
                for variable in edges.synapse.model.variables:
                    by_name[name][variable] = values = np.zeros((len(trials), edges.projection.n_edges))
                    for trial, of_trial in zip(trials, values, strict=True):
                        edges.unsort(trial[name][variable], of_trial)
                    ranks.allreduce(values.view(np.int64), "sum")
            return by_name

        packed = PackedEdges(projections, edge_shapes(self.layout.network, len(trials)), list(trials))
        return read() if ranks.size > 1 else Unread(projections, read, packed)
