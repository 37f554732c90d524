"""Where paths through a function meet, each name gets one value of a type that holds all that arrive."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from tickwise.compiler.loops.arrays import ir_type
from tickwise.compiler.loops.numbers import NUMBER, common_dtype, convert, dtype_of
from tickwise.compiler.vector import Kernel, Vector


class Path(NamedTuple):
    """A block that has no branch at its end yet, and the values of the names there."""

    block: ir.Block
    names: dict[str, Any]


class _Number:
    """In a value's type, the place of a number. Tuples stay tuples, and all else stands for itself."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Number) and self.dtype == other.dtype


class _Mismatch(Exception):
    pass


def _like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple.__new__(type(model), items)


def _common_type(values: Sequence[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, NUMBER) for value in values):
        return _Number(common_dtype(*map(dtype_of, values)))
    if any(type(value) is not type(first) for value in values):
        raise _Mismatch
    if isinstance(first, tuple) and all(len(value) == len(first) for value in values):
        return _like(first, map(_common_type, zip(*values, strict=True)))
    if isinstance(first, tuple) or any(value != first for value in values):
        raise _Mismatch
    return first


def common_types(paths: Sequence[Path], names: Iterable[str]) -> dict[str, Any]:
    """Leave out the names that a path lacks, or whose values no one type holds."""
    types = {}
    for name in names:
        try:
            types[name] = _common_type([path.names[name] for path in paths])
        except (KeyError, _Mismatch):
            continue
    return types


class Meeting:
    """A block with a phi for each number in the names of `types`."""

    def __init__(self, kernel: Kernel, types: dict[str, Any]) -> None:
        self._kernel, self.block = kernel, kernel.builder.append_basic_block()
        kernel.builder.position_at_end(self.block)
        self.values = {name: self._phis(kind) for name, kind in types.items()}

    def _phis(self, kind: Any) -> Any:
        if isinstance(kind, _Number):
            return Vector(
                self._kernel, self._kernel.builder.phi(ir_type(self._kernel, kind.dtype)), kind.dtype
            )
        return _like(kind, map(self._phis, kind)) if isinstance(kind, tuple) else kind

    def enter_from(self, path: Path) -> None:
        builder = self._kernel.builder
        builder.position_at_end(path.block)
        for name, phis in self.values.items():
            self._bring(phis, path.names[name], path.block)
        builder.branch(self.block)
        builder.position_at_end(self.block)

    def _bring(self, phis: Any, value: Any, block: ir.Block) -> None:
        if isinstance(phis, Vector):
            phis.ir.add_incoming(convert(self._kernel, value, phis.dtype).ir, block)
        elif isinstance(phis, tuple):
            for pair in zip(phis, value, strict=True):
                self._bring(*pair, block)


def meet(kernel: Kernel, paths: Sequence[Path]) -> dict[str, Any]:
    """Go on where all paths have met, and return the names' values there."""
    first, *others = paths
    if not others:
        kernel.builder.position_at_end(first.block)
        return dict(first.names)
    same = {
        name: value
        for name, value in first.names.items()
        if all(name in path.names and path.names[name] is value for path in others)
    }
    meeting = Meeting(kernel, common_types(paths, [name for name in first.names if name not in same]))
    for path in paths:
        meeting.enter_from(path)
    return same | meeting.values
