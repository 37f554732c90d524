"""Cells cut into parts. A part has its own edges and sums, small enough to stay in one core's cache."""

from dataclasses import dataclass, field

import numpy as np

from tickwise.engines.cpu.layout import Layout, PlacedGroup, Stretch
from tickwise.errors import InputError
from tickwise.numerics.exact import limb_count
from tickwise.runtime.ranks import World

# An edge names its slot in 16 bits.
_MAX_SLOTS = 2**16
MAX_SUM_BYTES = 2**19

# Rough costs, which only guide the sharing of work.
_NS_PER_OPERATION = 0.3
_NS_PER_EVENT = 1.5
_EVENTS_PER_PLASTIC_EVENT = 15
TYPICAL_SPIKES_PER_MS = 0.005
_NS_PER_MEETING = 400


@dataclass(frozen=True, eq=False)
class Span:
    """Some blocks of one stretch of a group."""

    placed: PlacedGroup
    stretch: Stretch
    blocks: range

    @property
    def first_cell(self) -> int:
        return self.placed.first_cell + self.blocks.start * self.placed.lanes

    @property
    def n_cells(self) -> int:
        return min(
            len(self.blocks) * self.placed.lanes, self.placed.size - self.blocks.start * self.placed.lanes
        )

    @property
    def first_slot(self) -> int:
        return self.placed.first_slot + self.blocks.start * self.placed.slots_per_block


@dataclass(eq=False)
class Part:
    """Consecutive spans of one stage, dtype and width of port, all run by one member of the team."""

    member: int
    stage: int
    port_width: int
    dtype: np.dtype
    spans: list[Span] = field(default_factory=list)

    @property
    def first_slot(self) -> int:
        return self.spans[0].first_slot

    @property
    def n_slots(self) -> int:
        return sum(len(span.blocks) * span.placed.slots_per_block for span in self.spans)

    @property
    def slot_bytes(self) -> int:
        """The most that a slot takes, whatever the weights."""
        return slot_bytes(self.port_width, self.dtype)

    @property
    def cells(self) -> range:
        return range(self.spans[0].first_cell, self.spans[-1].first_cell + self.spans[-1].n_cells)


def padded_width(port_width: int) -> int:
    return 1 << (port_width - 1).bit_length()


def slot_bytes(port_width: int, dtype: np.dtype) -> int:
    """A slot holds float64 sums, [limb, basis]."""
    return 8 * limb_count(dtype) * padded_width(port_width)


@dataclass(frozen=True)
class SumForm:
    """How a part's sums are held. In general they count grid steps, and each term is snapped as it comes.

    Weights that are `on_grid` need no snapping and no second limb, and so they stay in their own unit.
    """

    port_width: int
    dtype: np.dtype
    on_grid: bool

    @property
    def n_limbs(self) -> int:
        return 1 if self.on_grid else limb_count(self.dtype)

    @property
    def slot_bytes(self) -> int:
        return 8 * self.n_limbs * padded_width(self.port_width)


def block_costs_ns(layout: Layout) -> np.ndarray:
    """Estimate what each block costs per tick."""
    network, costs = layout.network, []
    for placed in layout.groups:
        incoming = sum(
            p.n_edges * (_EVENTS_PER_PLASTIC_EVENT if p.synapse else 1)
            for p in network.projections.values()
            if p.target is placed.population
        )
        events = incoming / placed.population.size * placed.lanes * TYPICAL_SPIKES_PER_MS * network.dt_ms
        for stretch in layout.stretches[placed]:
            cost = _NS_PER_OPERATION * len(stretch.program.nodes) + _NS_PER_EVENT * events
            costs.append(np.full(len(stretch.blocks), cost))
    return np.concatenate(costs)


def worthwhile_team_size(layout: Layout, n_threads: int) -> int:
    """Return how many threads still do more work in a tick than it costs them to meet."""
    local_ns = block_costs_ns(layout).sum() / layout.ranks.size
    return int(np.clip(local_ns // (_NS_PER_MEETING * layout.n_stages), 1, n_threads))


def team_speed_up(layout: Layout, n_members: int) -> float:
    """Estimate a team's speed beside one thread's. Larger teams lose more in each tick."""
    local_ns = block_costs_ns(layout).sum()
    return local_ns / (local_ns / n_members + _NS_PER_MEETING * layout.n_stages * np.log2(n_members))


def equal_shares(costs: np.ndarray, n_members: int) -> np.ndarray:
    """Return the member for each of a row of tasks, rising, so that all have about the same to do."""
    return ((np.cumsum(costs) - costs / 2) * n_members / costs.sum()).astype(int)


def schedule(parts: list[Part], n_members: int, n_stages: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the parts' indices by member and stage, and where those of each such pair begin."""
    turns = np.array([part.member * n_stages + part.stage for part in parts])
    return np.argsort(turns, kind="stable"), np.sort(turns).searchsorted(np.arange(n_members * n_stages + 1))


def share_among(layout: Layout, ranks: World) -> None:
    """Give each rank an equal share of each stage's cost. A rank can be left without a block."""
    layout.ranks, layout.rank_of_block = (
        ranks,
        _shares_by_stage(layout, ranks.size, layout.rank_of_block == 0),
    )


def _shares_by_stage(layout: Layout, n_shares: int, is_shared: np.ndarray) -> np.ndarray:
    costs = block_costs_ns(layout)
    stages = np.repeat(
        [placed.stage for placed in layout.groups], [placed.n_blocks for placed in layout.groups]
    )
    shares = np.zeros(len(costs), int)
    for stage in range(layout.n_stages):
        chosen = is_shared & (stages == stage)
        shares[chosen] = equal_shares(costs[chosen], n_shares)
    return shares


def cut_into_parts(layout: Layout, n_members: int) -> list[Part]:
    """Share this rank's blocks among the members in the same way. A member can be left without a part."""
    # Other ranks' blocks go to members that do not exist, so that the numbers still rise within a group.
    rank_offsets = layout.rank_of_block - layout.ranks.rank
    member_of_block = _shares_by_stage(layout, n_members, rank_offsets == 0) + n_members * rank_offsets
    parts: list[Part] = []
    for placed in layout.groups:
        width = placed.group.dynamics.port_width
        if placed.slots_per_block > _MAX_SLOTS:
            raise InputError(
                f"cells of {placed.population.name!r} have {placed.group.dynamics.n_ports:,} ports; "
                f"at most {_MAX_SLOTS // placed.lanes:,} are supported"
            )
        capacity = max(
            min(_MAX_SLOTS, MAX_SUM_BYTES // slot_bytes(width, placed.dtype)), placed.slots_per_block
        )
        members = member_of_block[placed.first_cell // placed.lanes :][: placed.n_blocks]
        block = 0
        while block < placed.n_blocks:
            member = int(members[block])
            kind = (member, placed.stage, width, placed.dtype)
            fits = (
                parts and (parts[-1].member, parts[-1].stage, parts[-1].port_width, parts[-1].dtype) == kind
            )
            if not fits or parts[-1].n_slots + placed.slots_per_block > capacity:
                parts.append(Part(*kind))
            room = (capacity - parts[-1].n_slots) // placed.slots_per_block
            stretch = next(found for found in layout.stretches[placed] if block in found.blocks)
            stop = min(block + room, stretch.blocks.stop, int(members.searchsorted(member, "right")))
            parts[-1].spans.append(Span(placed, stretch, range(block, stop)))
            block = stop
    return [part for part in parts if 0 <= part.member < n_members]
