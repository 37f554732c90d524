"""What the backward pass keeps from one update to the next: edges, constants and kernels."""

import itertools
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.engines.cpu.backward.cell_kernel import adjoint_kernel
from tickwise.engines.cpu.backward.checkpoints import lines_to_keep
from tickwise.engines.cpu.backward.edge_kernel import edge_kernel
from tickwise.engines.cpu.backward.edges import EDGES_AHEAD, EDGES_FAR_AHEAD, BackwardEdges
from tickwise.engines.cpu.backward.tile_kernels import history_kernel, tile_kernel
from tickwise.engines.cpu.backward.tiles import GradientTiles
from tickwise.engines.cpu.constants import Constants, uniform_names
from tickwise.engines.cpu.layout import PlacedGroup
from tickwise.engines.cpu.parts import cut_into_parts, schedule
from tickwise.engines.cpu.plan import CompiledNetwork
from tickwise.engines.gradients.interface import Request
from tickwise.engines.gradients.short_term.edges import ShortTermEdges
from tickwise.runtime.machine_code import aligned_zeros, kernel_address, kernel_by_key

# Two cache lines of float32 per edge use the memory best.
MOST_LANES = 32
# A tape up to this size is kept from one pass to the next.
_MOST_SPARE_BYTES = 2**28


def lane_count(batch_size: int) -> int:
    return min(1 << (batch_size - 1).bit_length(), MOST_LANES)


class BackwardPlan:
    def __init__(
        self,
        compiled: CompiledNetwork,
        adjoints: Mapping[PlacedGroup, Program],
        request: Request,
        dtypes: tuple[np.dtype, np.dtype],
        n_members: int,
        short_term: ShortTermEdges | None,
    ) -> None:
        """`dtypes` are that of the master weights, and that in which gradients cross edges."""
        self.layout, self.adjoints, self.request = compiled.layout, adjoints, request
        self.dtype, self.n_members, self.short_term = dtypes[1], n_members, short_term
        self.edges = BackwardEdges(compiled, request, *dtypes, n_members)
        populations = self.layout.network.populations
        # By source.
        self.is_trained = np.isin(list(populations), list(self.edges.trained_sources))[
            self.layout.population_of_source
        ]
        self.tiles = GradientTiles(self.edges, self.is_trained, n_members)
        bounds = np.linspace(0, len(self.edges.origins), n_members + 1).astype(int).tolist()
        self.edge_shares = [slice(*pair) for pair in itertools.pairwise(bounds)]
        parts = cut_into_parts(self.layout, n_members)
        order, first_part = schedule(parts, n_members, self.layout.n_stages)
        self.spans = [span for index in order for span in parts[index].spans]
        self.first_span = np.cumsum([0, *(len(parts[index].spans) for index in order)])[first_part]
        self.checkpoint_lines, self._spare_tapes = lines_to_keep(self.layout), deque[np.ndarray](maxlen=1)
        self.constants: dict[PlacedGroup, Constants] = {}
        for placed in self.layout.groups:
            self.set_constants(placed, placed.group.dynamics.rounded_constants(placed.dtype))

    def lend_tape(self, n_bytes: int, borrower: object) -> np.ndarray:
        """The memory comes back when the borrower is gone. Fresh pages cost about as much as filling them."""
        if n_bytes > _MOST_SPARE_BYTES:
            return aligned_zeros(n_bytes, np.uint8)
        tape = None
        with suppress(IndexError):
            tape = self._spare_tapes.pop()
        if tape is None or len(tape) < n_bytes:
            tape = aligned_zeros(n_bytes, np.uint8)
        weakref.finalize(borrower, self._spare_tapes.append, tape)
        return tape

    def set_constants(self, placed: PlacedGroup, values: Mapping[str, np.ndarray]) -> None:
        self.constants[placed] = Constants(placed, self.adjoints[placed], values, uniform_names(values))

    def cell_kernel(self, placed: PlacedGroup, lanes: int) -> int:
        pairs = (self.edges.basis.shape[1], self.edges.outgrow_caches(lanes))
        form = (self.constants[placed].form, lanes, self.dtype, *pairs)
        return kernel_by_key(
            (placed.form, self.adjoints[placed].signature, *form),
            lambda: adjoint_kernel(placed, self.adjoints[placed], *form),
        )

    def edge_kernels(self, lanes: int) -> np.ndarray:
        """Return a kernel for each kind of row."""
        kinds = (
            (True, EDGES_FAR_AHEAD if self.edges.outgrow_caches(lanes) else EDGES_AHEAD),
            (False, EDGES_AHEAD),
        )
        return np.array([kernel_address(edge_kernel(lanes, self.dtype, *kind)) for kind in kinds])

    def tile_kernels(self, lanes: int) -> tuple[int, int]:
        if not len(self.tiles.rows):
            return 0, 0
        return kernel_address(history_kernel(lanes, self.dtype)), kernel_address(
            tile_kernel(lanes, self.dtype)
        )
