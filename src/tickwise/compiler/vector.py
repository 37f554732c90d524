"""A small language for writing vector kernels, which records LLVM IR.

Every operation is one IEEE or integer instruction on all lanes, without fast-math flags, so that LLVM may
neither reorder nor contract it. A kernel takes and returns 64-bit integers; addresses are integers too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from tickwise.numerics.dtypes import BOOL

INT64 = np.dtype(np.int64)
# One cache line, and the widest register. Narrower machines split each operation.
VECTOR_BYTES = 64
ENTRY_NAME = "tickwise_kernel"

_FLOAT_TYPES = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
# llvmlite fills a table when it first writes a string. A second thread would read that half full.
str(ir.MetaDataString(ir.Module(), "x"))


def _type(dtype: np.dtype, lanes: int | None) -> ir.Type:
    if dtype.kind == "f":
        element = _FLOAT_TYPES[dtype.itemsize]
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def _arithmetic(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[..., Vector]:
    def method(self: Vector, other: Any) -> Vector:
        left, right = self.kernel.alike(self, other)[:: -1 if reflected else 1]
        emit = getattr(self.kernel.builder, on_floats if self.dtype.kind == "f" else on_integers)
        return left.like(emit(left.ir, right.ir))

    return method


def _comparison(sign: str) -> Callable[..., Any]:
    def method(self: Vector, other: Any) -> Vector:
        left, right = self.kernel.alike(self, other)
        floats = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        name = {"f": floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Vector(self.kernel, getattr(self.kernel.builder, name)(sign, left.ir, right.ir), BOOL)

    return method


class Vector:
    """A value in a kernel: a vector or, where `lanes` is None, a scalar that spreads to what it meets."""

    __array_ufunc__ = None

    def __init__(self, kernel: Kernel, value: ir.Value, dtype: np.dtype) -> None:
        self.kernel, self.ir, self.dtype = kernel, value, dtype
        self.lanes: int | None = getattr(value.type, "count", None)

    def like(self, value: ir.Value) -> Vector:
        return Vector(self.kernel, value, self.dtype)

    def to(self, dtype: DTypeLike) -> Vector:
        """Convert the value."""
        dtype = np.dtype(dtype)
        wider = dtype.itemsize > self.dtype.itemsize or self.dtype == BOOL
        signed = self.dtype.kind == "i"
        if self.dtype.kind == "f":
            name = ("fpext" if wider else "fptrunc") if dtype.kind == "f" else "fptosi"
        elif dtype.kind == "f":
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        return Vector(
            self.kernel, getattr(self.kernel.builder, name)(self.ir, _type(dtype, self.lanes)), dtype
        )

    def view(self, dtype: DTypeLike) -> Vector:
        """Read the same bits as another dtype. A vector's number of lanes changes to fit."""
        dtype = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // dtype.itemsize
        return Vector(self.kernel, self.kernel.builder.bitcast(self.ir, _type(dtype, lanes)), dtype)

    def spread(self, lanes: int | None) -> Vector:
        if self.lanes is not None or lanes is None:
            return self
        empty = ir.Constant(_type(self.dtype, 1), ir.Undefined)
        return self.like(self.kernel.builder.insert_element(empty, self.ir, INDEX(0))).pick([0] * lanes)

    def pick(self, indices: Sequence[int], following: Vector | None = None) -> Vector:
        """Choose lanes from this vector and, behind its end, from `following`."""
        mask = ir.Constant(ir.VectorType(INDEX, len(indices)), [INDEX(int(index)) for index in indices])
        second = self if following is None else following
        return self.like(self.kernel.builder.shuffle_vector(self.ir, second.ir, mask))

    def lane_bits(self) -> Vector:
        """Pack truth values into an int64, lane 0 lowest."""
        builder = self.kernel.builder
        packed = builder.bitcast(self.ir, ir.IntType(self.lanes))
        return Vector(self.kernel, builder.zext(packed, _type(INT64, None)), INT64)

    def lowest_bit(self) -> Vector:
        """Return the number of the lowest bit that is set. There must be one."""
        return self.intrinsic("cttz", ir.IntType(1)(1))

    def intrinsic(self, name: str, *flags: ir.Value) -> Vector:
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        suffix = element if self.lanes is None else f"v{self.lanes}{element}"
        return self.like(self.kernel.call(f"llvm.{name}.{suffix}", self.ir.type, self.ir, *flags))

    def fma(self, factor: Any, addend: Any) -> Vector:
        """Return `self × factor + addend`, rounded once, even on a CPU that has no such instruction."""
        first, *others = self.kernel.alike(self, factor, addend)
        return first.intrinsic("fma", *(other.ir for other in others))

    def exact_fma(self, factor: Any, addend: Any) -> Vector:
        """Like `fma`, for a product that needs no rounding, so that each CPU may take its faster way."""
        first, *others = self.kernel.alike(self, factor, addend)
        return first.intrinsic("fmuladd", *(other.ir for other in others))

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else self.kernel.where(self < 0, -self, self)

    def __neg__(self) -> Vector:
        return self.like(self.kernel.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype == BOOL else -1)

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", reflected=True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", reflected=True)
    __truediv__, __mod__ = _arithmetic("fdiv", ""), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))


INDEX = ir.IntType(32)


def joined(vectors: Sequence[Vector]) -> Vector:
    """Put a power-of-two number of equal vectors end to end."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return first.pick(range(2 * (first.lanes or 1)), second)


def unzipped(vectors: Sequence[Vector]) -> list[Vector]:
    """Deal the lanes of n vectors, n a power of two, out to n vectors in turn."""
    vectors, lanes = list(vectors), vectors[0].lanes or 1
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [a.pick(range(odd, 2 * lanes, 2), b) for odd in (0, 1) for a, b in pairs]
    return vectors


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Return the columns of a matrix that has a power-of-two number of rows, and no fewer columns."""
    n_rows, n_columns = len(rows), rows[0].lanes or 1
    return unzipped(
        [row.pick(range(start, start + n_rows)) for row in rows for start in range(0, n_columns, n_rows)]
    )


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, initial: Vector) -> None:
        self._initial, builder = initial, initial.kernel.builder
        with builder.goto_entry_block():
            self._cell = builder.alloca(initial.ir.type)
        self.set(initial)

    def get(self) -> Vector:
        return self._initial.like(self._initial.kernel.builder.load(self._cell))

    def set(self, value: Vector | int) -> None:
        kernel = self._initial.kernel
        kernel.builder.store(kernel.alike(self._initial, value)[1].ir, self._cell)


class Kernel:
    """One function under construction."""

    def __init__(self, n_arguments: int) -> None:
        self._module = ir.Module()
        word = _type(INT64, None)
        function = ir.Function(self._module, ir.FunctionType(word, [word] * n_arguments), ENTRY_NAME)
        entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.arguments = [Vector(self, argument, INT64) for argument in function.args]

    def finish(self, result: Vector | int = 0) -> str:
        """Return the IR."""
        self.builder.ret(self.alike(self.constant(0, INT64), result)[1].ir)
        return str(self._module)

    def constant(self, number: Any, dtype: DTypeLike, lanes: int | None = None) -> Vector:
        """Return a number, or a vector from a list of numbers."""
        dtype = np.dtype(dtype)
        element, plain = _type(dtype, None), float if dtype.kind == "f" else int
        if isinstance(number, Sequence):
            value = ir.Constant(_type(dtype, len(number)), [element(plain(each)) for each in number])
            return Vector(self, value, dtype)
        return Vector(self, element(plain(number)), dtype).spread(lanes)

    def alike(self, *values: Any) -> list[Vector]:
        """Give numbers the dtype, and scalars the lanes, of the other values."""
        vectors = [value for value in values if isinstance(value, Vector)]
        (dtype,) = {vector.dtype for vector in vectors}
        lanes = next((vector.lanes for vector in vectors if vector.lanes), None)
        return [(v if isinstance(v, Vector) else self.constant(v, dtype)).spread(lanes) for v in values]

    def where(self, condition: Vector, if_true: Any, if_false: Any) -> Vector:
        first, second = (value.spread(condition.lanes) for value in self.alike(if_true, if_false))
        return first.like(self.builder.select(condition.ir, first.ir, second.ir))

    def larger(self, first: Vector, second: Vector) -> Vector:
        return self.where(first < second, second, first)

    def load(self, address: Vector, dtype: DTypeLike, lanes: int | None = None) -> Vector:
        dtype = np.dtype(dtype)
        pointer = self.builder.inttoptr(address.ir, _type(dtype, lanes).as_pointer())
        return Vector(self, self.builder.load(pointer, align=1), dtype)

    def load_words(self, address: Vector, keys: Sequence[Any]) -> dict[Any, Vector]:
        """Load consecutive 64-bit integers."""
        return {key: self.load(address + 8 * index, INT64) for index, key in enumerate(keys)}

    def store(self, address: Vector, value: Vector) -> None:
        self.builder.store(value.ir, self.builder.inttoptr(address.ir, value.ir.type.as_pointer()), align=1)

    def store_past_caches(self, address: Vector, value: Vector) -> None:
        """Write whole, aligned cache lines. Other threads see them for certain only after a `fence`."""
        pointer = self.builder.inttoptr(address.ir, value.ir.type.as_pointer())
        store = self.builder.store(value.ir, pointer, align=VECTOR_BYTES)
        store.set_metadata("nontemporal", self._module.add_metadata([INDEX(1)]))

    def fence(self) -> None:
        self.builder.fence("seq_cst")

    def prefetch(self, address: Vector) -> None:
        pointer = self.builder.inttoptr(address.ir, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, INDEX(0), INDEX(3), INDEX(1))

    def scratch(self, n_bytes: int) -> Vector:
        """Return the address of aligned memory on the stack."""
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(ir.ArrayType(ir.IntType(8), n_bytes))
            memory.align = VECTOR_BYTES
        return Vector(self, self.builder.ptrtoint(memory, _type(INT64, None)), INT64)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        if name not in self._module.globals:
            ir.Function(self._module, ir.FunctionType(result, [arg.type for arg in args]), name)
        return self.builder.call(self._module.globals[name], args)

    def call_address(self, address: Vector) -> None:
        """Call a function that takes nothing and returns a word."""
        function_type = ir.FunctionType(_type(INT64, None), [])
        self.builder.call(self.builder.inttoptr(address.ir, function_type.as_pointer()), [])

    def when(self, condition: Vector, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.ir, likely)

    def either(self, condition: Vector, likely: bool | None = None) -> Any:
        """Give two contexts: for when the condition holds, and for when it does not."""
        return self.builder.if_else(condition.ir, likely)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Vector]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Vector | int, stop: Vector | int, step: Vector | int = 1) -> Iterator[Vector]:
        counter = Variable(self.constant(0, INT64) + start)
        with self.repeat_while(lambda: counter.get() < stop):
            current = counter.get()
            yield current
            counter.set(current + step)

    def in_vectors(
        self, start: Vector, stop: Vector, lanes: int, emit: Callable[[Vector, int], None]
    ) -> None:
        """Loop over whole vectors and then over single elements, with `emit(first, lanes)` as the body."""
        whole = start + ((stop - start) & -lanes)
        with self.loop(start, whole, lanes) as first:
            emit(first, lanes)
        with self.loop(whole, stop) as first:
            emit(first, 1)

    @contextmanager
    def each_lane(self, condition: Vector) -> Iterator[Vector]:
        """Loop over the numbers of the lanes in which a condition holds."""
        left = Variable(condition.lane_bits())
        with self.repeat_while(lambda: left.get() != 0):
            bits = left.get()
            yield bits.lowest_bit()
            left.set(bits & (bits - 1))
