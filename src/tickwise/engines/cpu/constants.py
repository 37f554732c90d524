"""A group's constants as a kernel reads them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tickwise.cells.model import distinct
from tickwise.compiler.graph import Program
from tickwise.compiler.steady import Values, values_of
from tickwise.compiler.vector import Vector
from tickwise.engines.cpu.layout import PlacedGroup, block_dtype, offset_of
from tickwise.engines.plan.tracing import of_kind
from tickwise.runtime.machine_code import aligned_zeros

CONSTANT_ARGUMENTS = ("shared", "varying", "varying_offsets")


@dataclass(frozen=True)
class ConstantsForm:
    """The two records, which are all that a kernel's code depends on."""

    shared: np.dtype
    varying: np.dtype

    def load_shared(self, span: Mapping[str, Vector]) -> dict[str, Vector]:
        load, names = span["shared"].kernel.load, self.shared.names or ()
        return {
            name: load(span["shared"] + offset_of(self.shared, name), self.shared[name].base)
            for name in names
        }

    def block_address(self, span: Mapping[str, Vector], block: Vector) -> Vector:
        return span["varying"] + block.kernel.load(span["varying_offsets"] + 8 * block, np.int64)


def constants_form(placed: PlacedGroup, program: Program, shared: Collection[str]) -> ConstantsForm:
    nodes = of_kind(program.inputs, "constant")
    return ConstantsForm(
        block_dtype({name: node for name, node in nodes.items() if name in shared}, 1),
        block_dtype({name: node for name, node in nodes.items() if name not in shared}, placed.lanes),
    )


class Constants:
    """The `shared` constants are held once, and so are blocks of the others that repeat, to stay in cache."""

    def __init__(
        self, placed: PlacedGroup, program: Program, values: Mapping[str, np.ndarray], shared: Collection[str]
    ) -> None:
        self.form = constants_form(placed, program, shared)
        self._arrays = values
        self._shared = np.zeros(1, self.form.shared)
        for name in self.form.shared.names or ():
            self._shared[name] = values[name][0]
        blocks = np.zeros(placed.n_blocks, self.form.varying)
        for name in self.form.varying.names or ():
            padded = np.pad(values[name], (0, -placed.size % placed.lanes), "edge")
            blocks[name] = padded.reshape(placed.n_blocks, placed.lanes)
        places: dict[bytes, int] = {}
        place_of_block = np.array([places.setdefault(block.tobytes(), len(places)) for block in blocks])
        self._varying = aligned_zeros(len(places), blocks.dtype)
        self._varying[place_of_block] = blocks
        self._varying_offsets = place_of_block * blocks.dtype.itemsize

    @cached_property
    def values(self) -> dict[tuple[str, str], Values]:
        """By their keys among a program's inputs."""
        return {("constant", name): values_of(distinct(array)) for name, array in self._arrays.items()}

    def arguments(self, first_block: int) -> dict[str, int]:
        """Return the addresses that a kernel needs for the blocks from `first_block` on."""
        arrays = (self._shared, self._varying, self._varying_offsets[first_block:])
        return {name: array.ctypes.data for name, array in zip(CONSTANT_ARGUMENTS, arrays, strict=True)}


def uniform_names(values: Mapping[str, np.ndarray]) -> set[str]:
    """Return the constants that have the same bits in all cells."""
    bits = {name: distinct(array).view(f"u{array.itemsize}") for name, array in values.items()}
    return {name for name, words in bits.items() if (words == words[0]).all()}
