"""Arrays and their records, as a loop sees them: a pointer, a shape and strides.

Kernels compute addresses as integers. Loops use pointers, which LLVM needs to vectorise them.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from tickwise.compiler.loops.numbers import binary, convert, dtype_of, extreme
from tickwise.compiler.vector import INT64, Kernel, Vector
from tickwise.numerics.dtypes import BOOL

# The dtype of a `Vector` that holds a pointer.
POINTER = np.dtype(object)
_BYTE = np.dtype(np.uint8)


class ArrayType(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_contiguous: bool
    is_writeable: bool


class Element(NamedTuple):
    """What is known of an array's elements while the loop is compiled."""

    dtype: np.dtype
    # A word, since a truth value would count as a number that may change.
    access: str


class Array(NamedTuple):
    """Without axes it is one record, or the place of one number."""

    element: Element
    data: Vector
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]

    @property
    def is_record(self) -> bool:
        return not self.shape and self.element.dtype.names is not None


def ir_type(kernel: Kernel, dtype: np.dtype) -> ir.Type:
    if dtype == POINTER:
        return ir.PointerType()
    if not dtype.isnative or dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError(f"numbers of {dtype} are not compiled")
    return kernel.constant(0, dtype).ir.type


def pointer_to(address: Vector) -> Vector:
    return Vector(address.kernel, address.kernel.builder.inttoptr(address.ir, ir.PointerType()), POINTER)


def address(array: Array) -> Vector:
    kernel = array.data.kernel
    return Vector(kernel, kernel.builder.ptrtoint(array.data.ir, ir_type(kernel, INT64)), INT64)


def moved(pointer: Vector, n_bytes: Any) -> Vector:
    if isinstance(n_bytes, int) and n_bytes == 0:
        return pointer
    offset = convert(pointer.kernel, n_bytes, INT64).ir
    return pointer.like(pointer.kernel.builder.gep(pointer.ir, [offset], source_etype=ir.IntType(8)))


def load(pointer: Vector, dtype: np.dtype) -> Vector:
    if dtype == BOOL:
        return load(pointer, _BYTE) != 0
    kernel = pointer.kernel
    return Vector(kernel, kernel.builder.load(pointer.ir, align=1, typ=ir_type(kernel, dtype)), dtype)


def store(pointer: Vector, value: Vector) -> None:
    pointer.kernel.builder.store((value.to(_BYTE) if value.dtype == BOOL else value).ir, pointer.ir, align=1)


def from_numpy(array_object: Vector, kind: ArrayType) -> Array:
    """Read a `PyArrayObject`, whose first fields are part of NumPy's binary interface."""
    data, shape, strides = (
        load(moved(array_object, object.__basicsize__ + 8 * word), POINTER) for word in (0, 2, 3)
    )
    sizes = tuple(load(moved(shape, 8 * axis), INT64) for axis in range(kind.ndim))
    if kind.is_contiguous:
        steps = _contiguous_strides(array_object.kernel, sizes, kind.dtype.itemsize)
    else:
        steps = tuple(load(moved(strides, 8 * axis), INT64) for axis in range(kind.ndim))
    return Array(Element(kind.dtype, "write" if kind.is_writeable else "read"), data, sizes, steps)


def _contiguous_strides(kernel: Kernel, shape: tuple[Any, ...], itemsize: int) -> tuple[Any, ...]:
    strides: list[Any] = [itemsize]
    for size in shape[:0:-1]:
        strides.insert(0, binary(kernel, operator.mul, size, strides[0]))
    return tuple(strides[: len(shape)])


def view(array: Array, indices: tuple[Any, ...]) -> Array:
    if len(indices) > len(array.shape):
        raise TypeError(f"{len(indices)} indices are too many for {len(array.shape)} axes")
    kernel, data, kept = array.data.kernel, array.data, []
    for axis, (size, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        index = indices[axis] if axis < len(indices) else slice(None)
        if isinstance(index, slice):
            first = 0 if index.start is None else _bound(kernel, index.start, size)
            size = size if index.stop is None else _bound(kernel, index.stop, size)
            if index.start is not None:
                size = extreme(kernel, operator.gt, binary(kernel, operator.sub, size, first), 0)
            kept.append((size, stride))
        else:
            first = _from_the_start(kernel, index, size)
        data = moved(data, binary(kernel, operator.mul, first, stride))
    return Array(array.element, data, tuple(size for size, _ in kept), tuple(stride for _, stride in kept))


def _from_the_start(kernel: Kernel, index: Any, size: Any) -> Any:
    if dtype_of(index).kind not in "iu":
        raise TypeError(f"an index is {dtype_of(index)}; it must be an integer")
    if isinstance(index, int):
        return index if index >= 0 else binary(kernel, operator.add, size, index)
    wide = convert(kernel, index, INT64)
    return wide if index.dtype.kind == "u" else kernel.where(wide < 0, wide + size, wide)


def _bound(kernel: Kernel, index: Any, size: Any) -> Vector:
    return extreme(
        kernel, operator.lt, extreme(kernel, operator.gt, _from_the_start(kernel, index, size), 0), size
    )


def field(record: Array, name: str) -> Array:
    fields = dict(record.element.dtype.fields or {})
    if name not in fields:
        raise TypeError(f"the record has no field {name!r}")
    dtype, offset = fields[name][:2]
    strides = _contiguous_strides(record.data.kernel, dtype.shape, dtype.base.itemsize)
    return Array(record.element._replace(dtype=dtype.base), moved(record.data, offset), dtype.shape, strides)


def read(place: Array) -> Array | Vector:
    """Return the number at a place. A view or a record stands for itself."""
    return place if place.shape or place.is_record else load(place.data, place.element.dtype)


def write(place: Array, number: Any) -> None:
    kernel = place.data.kernel
    if place.element.access != "write":
        raise TypeError("the array is read-only")
    if place.shape:
        with kernel.loop(0, place.shape[0]) as index:
            write(view(place, (index,)), number)
    elif place.is_record:
        if not (
            isinstance(number, Array) and number.is_record and number.element.dtype == place.element.dtype
        ):
            raise TypeError("a record takes only a record of its own type")
        whole = kernel.builder.load(number.data.ir, align=1, typ=ir.IntType(8 * place.element.dtype.itemsize))
        kernel.builder.store(whole, place.data.ir, align=1)
    else:
        ir_type(kernel, place.element.dtype)
        store(place.data, convert(kernel, number, place.element.dtype))
