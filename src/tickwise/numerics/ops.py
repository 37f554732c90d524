"""The operations that a cell function may use beside `+ - * /`, comparisons and `& | ~`.

Each takes NumPy arrays, which defines its meaning, or symbolic values, which record it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tickwise.numerics.dtypes import round_to

# An array, a symbolic value or a Python number. A number takes the dtype of what it meets.
Value = Any


class Symbolic:
    """A stand-in for an array that gives the operations another meaning, such as tracing them."""

    def apply(self, op: str, *args: Value) -> Value:
        raise NotImplementedError


class RoundedArray(np.ndarray):
    """An array whose arithmetic with Python numbers keeps its dtype, in bfloat16 too."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **options: Any) -> Value:
        if self.dtype.itemsize > 2 and self.dtype.kind == "f":
            # NumPy itself rounds a number to these dtypes, and much faster.
            plain = [arg.view(np.ndarray) if type(arg) is RoundedArray else arg for arg in args]
            return np.asarray(getattr(ufunc, method)(*plain, **options)).view(RoundedArray)
        return np.asarray(getattr(ufunc, method)(*_same_dtype(*args), **options)).view(RoundedArray)

    def _not_in_place(self, other: Value) -> Value:
        """As with a traced value, `v += x` then makes a new array, and leaves the old state as it was."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __iand__ = __ior__ = _not_in_place


def rounding(arrays: Mapping[str, np.ndarray]) -> dict[str, RoundedArray]:
    return {name: values.view(RoundedArray) for name, values in arrays.items()}


def _same_dtype(*args: Value) -> list[np.ndarray]:
    dtype = next((arg.dtype for arg in args if hasattr(arg, "dtype")), np.dtype(np.float64))
    return [np.asarray(arg) if hasattr(arg, "dtype") else round_to(arg, dtype) for arg in args]


def _dispatch(op: str, on_arrays: Callable[..., Value], *args: Value) -> Value:
    for arg in args:
        if isinstance(arg, Symbolic):
            return arg.apply(op, *args)
    result = on_arrays(*args)
    return np.asarray(result).view(RoundedArray) if any(type(a) is RoundedArray for a in args) else result


def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Choose per cell. One of the two choices must be an array, to give the dtype."""
    return _dispatch("where", lambda c, a, b: np.where(c, *_same_dtype(a, b)), condition, if_true, if_false)


def repeat_while(
    going: Value, body: Callable[[dict[str, Value]], tuple[dict[str, Value], Value]], values: dict[str, Value]
) -> dict[str, Value]:
    """Apply `body` to the values of each cell that is `going`. It returns new ones, and whether to go on."""
    if isinstance(going, Symbolic):
        return going.apply("repeat_while", going, body, values)
    while np.asarray(going).any():
        new, goes_on = body(values)
        values = {
            name: old if new[name] is old else where(going, new[name], old) for name, old in values.items()
        }
        going = going & goes_on
    return values


def only_where(condition: Value, function: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Return `where(condition, function(x, y), x)`. A vector in which it holds for no cell skips the call."""
    values = {"x": x, "y": y}
    return repeat_while(condition, lambda old: (old | {"x": function(*old.values())}, False), values)["x"]


def maximum(x: Value, floor: Value) -> Value:
    """Return `floor` where `x` is below it, else `x`. A NaN in `x` stays."""
    return where(x < floor, floor, x)


def minimum(x: Value, ceiling: Value) -> Value:
    """Return `ceiling` where `x` is above it, else `x`. A NaN in `x` stays."""
    return where(x > ceiling, ceiling, x)


def sqrt(x: Value) -> Value:
    """Return the square root."""
    return _dispatch("sqrt", np.sqrt, x)


def cast(x: Value, dtype: np.dtype) -> Value:
    """Change dtype, rounding once. `cast(counter, s.v.dtype)` turns a counter into a float.

    This is the only way across dtypes, and is free when they match.
    """
    return x if x.dtype == dtype else _dispatch("cast", round_to, x, dtype)


def power_of_two(exponent: Value) -> Value:
    """Return 2^exponent for whole exponents in the normal range of float32 or float64."""
    return _dispatch("power_of_two", lambda k: np.ldexp(k.dtype.type(1), np.asarray(k, np.int32)), exponent)


def binary_exponent(x: Value) -> Value:
    """Return floor(log2(x)) for positive normal float32 or float64 values, in the same dtype."""
    return _dispatch("binary_exponent", lambda x: (np.frexp(np.asarray(x))[1] - 1).astype(x.dtype), x)


def spike(excess: Value, unit: Value = 1.0, *, inclusive: bool = False) -> Value:
    """Return 1 where `excess` is above zero (or at it, if `inclusive`), else 0.

    Its slope is `surrogate(excess / unit) / unit`, so `unit` is the distance from rest to threshold.
    """
    fires = excess >= 0 if inclusive else excess > 0
    return _dispatch("spike", lambda fires, x, _: np.asarray(fires).astype(x.dtype), fires, excess, unit)


def stop_gradient(x: Value) -> Value:
    """Return `x`, and pass no gradient back."""
    return _dispatch("stop_gradient", lambda x: x, x)


def with_slope(value: Value, x: Value, slope: Value) -> Value:
    """Return `value`, and pass its gradient back to `x` alone, times `slope`."""
    return _dispatch("with_slope", lambda value, *_: value, value, x, slope)


def scale_gradient(x: Value, factor: Value) -> Value:
    """Return `x`, and multiply the gradient that passes back by `factor`."""
    return with_slope(x, x, factor)
