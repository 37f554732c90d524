"""Arithmetic on single numbers, each operation as written.

Integers are widened to 64 bits before any operation, and stay unsigned only if both are. Floats follow
NumPy's promotion of arrays, with Python's numbers as int64 and float64: a float32 times `2` is a float64.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from tickwise.compiler.vector import INT64, Kernel, Vector
from tickwise.numerics.dtypes import BOOL

UINT64, FLOAT64 = np.dtype(np.uint64), np.dtype(np.float64)
# What the compiler knows while it compiles stays a Python number.
CONSTANT = (bool, int, float)
NUMBER = (Vector, *CONSTANT, np.number, np.bool_)

_BITWISE = (operator.and_, operator.or_, operator.xor)
_SIGNS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def dtype_of(number: Any) -> np.dtype:
    if not isinstance(number, NUMBER):
        raise TypeError(f"a number is needed, not {type(number).__name__}")
    return getattr(number, "dtype", None) or np.dtype(type(number))


def common_dtype(*dtypes: np.dtype) -> np.dtype:
    """Return the type that holds them all. Unlike in NumPy, integers stay integers."""
    common = np.result_type(*dtypes)
    return INT64 if common.kind == "f" and all(dtype.kind != "f" for dtype in dtypes) else common


def convert(kernel: Kernel, number: Any, dtype: np.dtype | None = None) -> Vector:
    given = dtype_of(number)
    dtype = dtype or given
    value = number if isinstance(number, Vector) else kernel.constant(number, given)
    if dtype == given:
        return value
    if dtype == BOOL:
        return value != 0
    return (value.to(INT64) if given.kind == "f" and dtype.kind == "u" else value).to(dtype)


def truth(kernel: Kernel, value: Any) -> Vector | bool:
    return bool(value) if isinstance(value, CONSTANT) else convert(kernel, value, BOOL)


def _operands(kernel: Kernel, *numbers: Any) -> list[Vector]:
    dtypes = [dtype_of(number) for number in numbers]
    dtype = common_dtype(*dtypes)
    if dtype.kind != "f":
        dtype = UINT64 if all(each.kind == "u" for each in dtypes) else INT64
    return [convert(kernel, number, dtype) for number in numbers]


def unary(kernel: Kernel, function: Callable[[Any], Any], number: Any) -> Any:
    if isinstance(number, CONSTANT):
        return function(number)
    if function is operator.not_:
        return ~convert(kernel, number, BOOL)
    keeps_its_type = function is not operator.neg or dtype_of(number).kind == "f"
    value = convert(kernel, number) if keeps_its_type else _operands(kernel, number)[0]
    return value if function is operator.pos else function(value)


def binary(kernel: Kernel, function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    if isinstance(first, CONSTANT) and isinstance(second, CONSTANT):
        return function(first, second)
    if function in _SIGNS:
        return _compared(kernel, function, first, second)
    if function in _BITWISE and dtype_of(first) == dtype_of(second) == BOOL:
        return function(convert(kernel, first), convert(kernel, second))
    left, right = _operands(kernel, first, second)
    if function in (operator.add, operator.sub, operator.mul):
        return function(left, right)
    if left.dtype.kind == "f":
        if function is not operator.truediv:
            raise TypeError(f"{function.__name__} is not compiled for floats")
        return left / right
    if function is operator.truediv:
        return convert(kernel, first, FLOAT64) / convert(kernel, second, FLOAT64)
    if function in (operator.lshift, operator.rshift):
        (left,) = _operands(kernel, first)
        shift_right = kernel.builder.ashr if left.dtype == INT64 else kernel.builder.lshr
        return left.like(
            (kernel.builder.shl if function is operator.lshift else shift_right)(left.ir, right.ir)
        )
    if function in (operator.floordiv, operator.mod):
        return _divided(kernel, function, left, right, second if isinstance(second, int) else None)
    if function not in _BITWISE:
        raise TypeError(f"{function.__name__} is not compiled")
    return function(left, right)


def _compared(kernel: Kernel, function: Callable[[Any, Any], Any], first: Any, second: Any) -> Vector:
    dtypes, builder = (dtype_of(first), dtype_of(second)), kernel.builder
    dtype = common_dtype(*dtypes)
    left, right = convert(kernel, first, dtype), convert(kernel, second, dtype)
    if dtype != INT64 or UINT64 not in dtypes:
        return function(left, right)
    # No type of 64 bits holds both.
    wide = [
        (builder.zext if given == UINT64 else builder.sext)(value.ir, ir.IntType(128))
        for value, given in zip((left, right), dtypes, strict=True)
    ]
    return Vector(kernel, builder.icmp_signed(_SIGNS[function], *wide), BOOL)


def _divided(
    kernel: Kernel, function: Callable[[Any, Any], Any], left: Vector, right: Vector, known: int | None
) -> Vector:
    """Round down, as Python does. A divisor of 0 gives 0, as in NumPy."""
    builder, wants_quotient, is_signed = kernel.builder, function is operator.floordiv, left.dtype == INT64
    if known and known > 0 and known.bit_count() == 1:
        shift = known.bit_length() - 1
        return binary(kernel, operator.rshift, left, shift) if wants_quotient else left & (known - 1)
    # The CPU would trap on these.
    is_special = (right == 0) | (right == -1) if is_signed else right == 0
    divisor = kernel.where(is_special, 1, right)
    quotient = left.like((builder.sdiv if is_signed else builder.udiv)(left.ir, divisor.ir))
    remainder = left - quotient * divisor
    if is_signed:
        was_rounded_up = (remainder != 0) & ((remainder ^ divisor) < 0)
        quotient -= was_rounded_up.to(INT64)
        remainder = kernel.where(was_rounded_up, remainder + divisor, remainder)
    return kernel.where(is_special, left * right, quotient) if wants_quotient else remainder


def extreme(kernel: Kernel, beats: Callable[[Any, Any], Any], *numbers: Any) -> Any:
    """Like Python, keep the earlier of two numbers that are equal or unordered."""
    best, second, *others = numbers
    for number in (second, *others):
        dtype = common_dtype(dtype_of(best), dtype_of(number))
        best, number = convert(kernel, best, dtype), convert(kernel, number, dtype)
        best = kernel.where(beats(number, best), number, best)
    return best


def of_float(instruction: str, kernel: Kernel, number: Any) -> Vector:
    """Apply one of the functions that IEEE 754 defines to the last bit."""
    return convert(kernel, number, None if dtype_of(number).kind == "f" else FLOAT64).intrinsic(instruction)
