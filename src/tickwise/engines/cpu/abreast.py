"""Several blocks of cells as one wide vector.

A tick of a cell is mostly one chain of operations, each waiting for the last. Blocks that go abreast fill
each other's waits, which a core cannot do by looking ahead: its window holds only about two of them.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.compiler.lowering import Lowering
from tickwise.compiler.small_arguments import shortenable
from tickwise.compiler.vector import VECTOR_BYTES, Vector, joined
from tickwise.engines.cpu.constants import ConstantsForm
from tickwise.engines.cpu.layout import PlacedGroup, offset_of
from tickwise.numerics.dtypes import FLOAT64, at_least_float32
from tickwise.runtime.machine_code import has_float16, register_bytes


def blocks_abreast(program: Program) -> int:
    """Four are slower than two. Narrower machines take one block in several registers already."""
    return 2 if register_bytes() == VECTOR_BYTES and not any(node.loops for node in program.nodes) else 1


class Abreast:
    """`n_blocks` blocks of a span from `first` on. Past the span's end its last block stands in again.

    A stand-in computes and stores what that block does, so each variable must be read before it is stored.
    """

    def __init__(
        self,
        placed: PlacedGroup,
        constants: ConstantsForm,
        span: Mapping[str, Vector],
        states: Vector,
        first: Vector,
        n_blocks: int,
    ) -> None:
        self._placed, self._constants, self._span, self._states = placed, constants, span, states
        self._kernel, self.first, self.lanes = first.kernel, first, n_blocks * placed.lanes
        self.first_cell = span["first_cell"] + first * placed.lanes
        last = count_blocks(placed, span) - 1
        self.blocks = [
            first,
            *(self._kernel.where(first + n < last, first + n, last) for n in range(1, n_blocks)),
        ]
        self._varying = {block.ir: constants.block_address(span, block) for block in self.blocks}

    def is_cell(self) -> Vector:
        n_cells = self._span["n_cells"] - self.first * self._placed.lanes
        return self._kernel.constant(range(self.lanes), np.int32) < n_cells.to(np.int32)

    def load(self, address_of: Callable[[Vector], Vector], dtype: Any) -> Vector:
        return joined(
            [self._kernel.load(address_of(block), dtype, self._placed.lanes) for block in self.blocks]
        )

    def store(self, address_of: Callable[[Vector], Vector], value: Vector) -> None:
        lanes = self._placed.lanes
        for index, block in enumerate(self.blocks):
            self._kernel.store(address_of(block), value.pick(range(index * lanes, (index + 1) * lanes)))

    def state(self, name: str) -> Callable[[Vector], Vector]:
        return functools.partial(field_address, self._states, self._placed.state_block, name)

    def constant(self, name: str, shared: Mapping[str, Vector], dtype: np.dtype) -> Vector:
        if name in shared:
            return shared[name]
        offset = offset_of(self._constants.varying, name)
        return self.load(lambda block: self._varying[block.ir] + offset, dtype)

    def current(self, currents: Vector) -> Vector:
        first, lanes = self._span["first_cell"], self._placed.lanes
        given = self.load(lambda block: currents + 8 * (first + block * lanes), FLOAT64)
        return given.to(at_least_float32(self._placed.dtype))

    def lowering(self, program: Program, read: Callable[[Any, np.dtype], Vector]) -> Lowering:
        lowering = Lowering(self._kernel, self.lanes, read, has_float16())
        lowering.live_lanes, lowering.loop_bytes = self.is_cell, register_bytes()
        lowering.shortened = frozenset(node.index for node in shortenable(program))
        return lowering


def count_blocks(placed: PlacedGroup, span: Mapping[str, Vector]) -> Vector:
    return (span["n_cells"] + (placed.lanes - 1)) >> (placed.lanes.bit_length() - 1)


def field_address(records: Vector, record: np.dtype, name: str, block: Vector) -> Vector:
    return records + block * record.itemsize + offset_of(record, name)
