"""Where cells, their state and their ports lie in memory.

Cells are numbered group by group, in blocks of one vector. A block's state is contiguous, one vector per
variable. A slot is one port of one cell. Spike sources are the cells, followed by the inputs.
All ranks have the same layout. Each advances its own blocks, and holds only the edges onto those.
"""

import copy
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tickwise.compiler.graph import Node, Program
from tickwise.compiler.vector import VECTOR_BYTES
from tickwise.engines.cpu.tape import tape_dtype
from tickwise.engines.plan.tracing import of_kind
from tickwise.network.network import Network
from tickwise.network.population import CellGroup, Population
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.numerics.dtypes import at_least_float32
from tickwise.runtime.ranks import World


def block_dtype(nodes: Mapping[str, Node], lanes: int) -> np.dtype:
    """Return a record with one vector for each node, widest first, padded to whole cache lines."""
    fields = [(name, at_least_float32(node.dtype), (lanes,)) for name, node in nodes.items()]
    packed = np.dtype(sorted(fields, key=lambda field: -field[1].itemsize))
    names = list(packed.names or ())
    itemsize = -(-packed.itemsize // VECTOR_BYTES) * VECTOR_BYTES
    return np.dtype({"names": names, "formats": [packed[name] for name in names], "itemsize": itemsize})


def offset_of(record: np.dtype, name: str) -> int:
    return dict(record.fields or {})[name][1]


@dataclass(frozen=True, eq=False)
class PlacedGroup:
    population: Population
    # The group's place in its population.
    index: int
    program: Program
    dtype: np.dtype
    stage: int
    lanes: int
    first_cell: int
    first_slot: int
    state_offset: int
    tape_offset: int

    @property
    def group(self) -> CellGroup:
        return self.population.groups[self.index]

    @cached_property
    def size(self) -> int:
        return len(self.group.rows)

    @cached_property
    def n_blocks(self) -> int:
        return -(-self.size // self.lanes)

    @property
    def slots_per_block(self) -> int:
        return self.lanes * self.group.dynamics.n_ports

    @property
    def form(self) -> Hashable:
        """All that a kernel's code takes from a group."""
        dynamics = self.group.dynamics
        sizes = (self.lanes, dynamics.n_ports, dynamics.port_width, dynamics.most_spikes)
        return self.program.signature, self.dtype, *sizes

    @cached_property
    def state_block(self) -> np.dtype:
        return block_dtype(of_kind(self.program.outputs, "state"), self.lanes)

    @cached_property
    def tape_block(self) -> np.dtype:
        return tape_dtype(of_kind(self.program.outputs, "tape"), self.lanes)

    def blocks(self, state: np.ndarray) -> np.ndarray:
        """View this group's part of a trial's state bytes."""
        return np.ndarray(self.n_blocks, self.state_block, state, self.state_offset)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Some blocks of a group, with the program that advances them. It leaves out what stays zero."""

    blocks: range
    program: Program
    idle_ports: frozenset[int] = frozenset()


class Layout:
    def __init__(self, network: Network, dtype: np.dtype, programs: Mapping[CellGroup, Program]) -> None:
        self.network, self.dtype, self._stages = network, dtype, network.stages
        self.n_stages = max(self._stages.values()) + 1
        held = [at_least_float32(population.dtype_under(dtype)) for population in network.cell_populations]
        self.lanes = VECTOR_BYTES // min(kind.itemsize for kind in held)
        self.groups: list[PlacedGroup] = []
        # For each row of a population: its number as a source, and the slot of its first port.
        self.sources: dict[str, np.ndarray] = {}
        self.slots: dict[str, np.ndarray] = {}
        self.n_cells = self.n_slots = self.state_bytes = self.tape_bytes = 0
        for population in network.cell_populations:
            self._place(population, programs)
        self.stretches = {placed: [Stretch(range(placed.n_blocks), placed.program)] for placed in self.groups}
        self.ranks, self.rank_of_block = World(), np.zeros(self.n_cells // self.lanes, int)
        self.n_sources = self.n_cells
        for name, population in network.populations.items():
            if population.is_input:
                self.sources[name] = np.arange(self.n_sources, self.n_sources + population.size, dtype="i4")
                self.n_sources += population.size
        self.first_rows = np.cumsum([0, *(population.size for population in network.populations.values())])
        self.population_of_source = np.zeros(self.n_sources, np.int32)
        self.row_of_source = np.zeros(self.n_sources, np.int32)
        for index, name in enumerate(network.populations):
            self.population_of_source[self.sources[name]] = index
            self.row_of_source[self.sources[name]] = np.arange(len(self.sources[name]))

    def _place(self, population: Population, programs: Mapping[CellGroup, Program]) -> None:
        cells, slots = [], []
        shared = (population.dtype_under(self.dtype), self._stages[population.name], self.lanes)
        for index, group in enumerate(population.groups):
            offsets = (self.n_cells, self.n_slots, self.state_bytes, self.tape_bytes)
            placed = PlacedGroup(population, index, programs[group], *shared, *offsets)
            block, lane = np.divmod(np.arange(placed.size), self.lanes)
            cells.append(self.n_cells + np.arange(placed.size))
            slots.append(self.n_slots + block * placed.slots_per_block + lane)
            self.groups.append(placed)
            self.n_cells += placed.n_blocks * self.lanes
            self.n_slots += placed.n_blocks * placed.slots_per_block
            self.state_bytes += placed.n_blocks * placed.state_block.itemsize
            self.tape_bytes += placed.n_blocks * placed.tape_block.itemsize
        self.sources[population.name] = population.by_row(cells).astype(np.int32)
        self.slots[population.name] = population.by_row(slots)

    @cached_property
    def most_spikes_of_block(self) -> np.ndarray:
        """How many spikes each block of cells can send in one tick."""
        most = [self.lanes * placed.group.dynamics.most_spikes for placed in self.groups]
        return np.repeat(most, [placed.n_blocks for placed in self.groups])

    def without_edges(self) -> "Layout":
        bare = copy.copy(self)
        bare.network = copy.copy(self.network)
        bare.network.projections = {}
        return bare

    def are_local(self, cells: np.ndarray) -> np.ndarray:
        return self.rank_of_block[cells // self.lanes] == self.ranks.rank

    def local_edges(self, projection: Projection) -> Iterator[CheckedEdges]:
        if self.ranks.size == 1:
            return projection.chunks()
        return projection.chunks_onto(self.are_local(self.sources[projection.target.name]))

    def by_cell(self, per_row: Mapping[str, np.ndarray], dtype: type) -> np.ndarray:
        """Arrange one value per row of each population by cell number. The others get zero."""
        values: np.ndarray = np.zeros(self.n_cells, dtype)
        for name, by_row in per_row.items():
            values[self.sources[name]] = by_row
        return values
