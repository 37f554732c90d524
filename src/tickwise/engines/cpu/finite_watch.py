"""Noticing, at one operation for each stored vector, that a cell's state is no longer finite."""

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.compiler.vector import Kernel, Variable, Vector
from tickwise.engines.cpu.layout import PlacedGroup, offset_of
from tickwise.engines.plan.tracing import of_kind
from tickwise.numerics.dtypes import is_float
from tickwise.runtime.machine_code import register_bytes


class FiniteWatch:
    """Keeps the maximum of the magnitudes' 32-bit words. Read as floats, it has the largest exponent."""

    def __init__(self, kernel: Kernel, placed: PlacedGroup, program: Program) -> None:
        self._kernel, self._placed, self._n_words = kernel, placed, register_bytes() // 4
        self._names: dict[np.dtype, list[str]] = {}
        for name, node in of_kind(program.outputs, "state").items():
            if is_float(node.dtype):
                self._names.setdefault(placed.state_block[name].base, []).append(name)
        self._maxima = {held: Variable(kernel.constant(0, np.int32, self._n_words)) for held in self._names}

    def add(self, values: Vector) -> None:
        words, maximum = abs(values).view(np.int32), self._maxima[values.dtype]
        for first in range(0, words.lanes or 1, self._n_words):
            piece = words.pick(range(first, first + self._n_words))
            maximum.set(self._kernel.larger(maximum.get(), piece))

    def has_failed(self, states: Vector, n_blocks: Vector, n_cells: Vector) -> Vector:
        """The lanes that pad the last block may hold anything, so a suspicion needs a look at the cells."""
        kernel, record, lanes = self._kernel, self._placed.state_block, self._placed.lanes
        failures = Variable(kernel.constant(0, np.int64))
        for held, maximum in self._maxima.items():
            suspects = (~(maximum.get().view(held) < np.inf)).lane_bits()
            with kernel.when(suspects != 0, likely=False), kernel.loop(0, n_blocks) as block:
                is_cell = kernel.constant(range(lanes), np.int32) < (n_cells - block * lanes).to(np.int32)
                for name in self._names[held]:
                    values = kernel.load(
                        states + block * record.itemsize + offset_of(record, name), held, lanes
                    )
                    failures.set(failures.get() | (is_cell & ~(abs(values) < np.inf)).lane_bits())
        return failures.get() != 0
