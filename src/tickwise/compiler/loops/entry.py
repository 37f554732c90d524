"""How Python calls a loop: with a row of words, which has the arguments and gets the results."""

from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from tickwise.compiler.loops import arrays
from tickwise.compiler.loops.numbers import FLOAT64, UINT64, convert, dtype_of
from tickwise.compiler.loops.statements import emit_call
from tickwise.compiler.vector import INT64, Kernel, Vector
from tickwise.numerics.dtypes import BOOL

# By a dtype's kind: the word that holds a number, and its format for `struct`.
_WORDS = {"b": (BOOL, "?7x"), "i": (INT64, "q"), "u": (UINT64, "Q"), "f": (FLOAT64, "d")}
_NUMBERS = (int, float, np.number, np.bool_)


def flatten(values: tuple[Any, ...], types: list[Any], words: list[Any]) -> None:
    """List the values' types, each tuple's before its items', and a word for each array and number."""
    for value in values:
        if isinstance(value, np.ndarray):
            flags = value.flags
            types.append((value.dtype, value.ndim, flags.c_contiguous, flags.writeable))
            words.append(id(value))
        elif isinstance(value, _NUMBERS):
            types.append(type(value))
            words.append(value)
        elif isinstance(value, tuple):
            types.append((type(value), len(value)))
            flatten(value, types, words)
        elif value is None:
            types.append(None)
        else:
            raise TypeError(f"a loop cannot take {type(value).__name__}")


def _number_dtype(kind: type) -> np.dtype:
    """An enum counts as the number that it is."""
    return np.dtype(kind if issubclass(kind, np.generic | bool) else int if issubclass(kind, int) else float)


def argument_format(types: tuple[Any, ...]) -> str:
    return "".join(
        _WORDS[_number_dtype(kind).kind][1] if isinstance(kind, type) else "Q"
        for kind in types
        if isinstance(kind, type) or (kind and len(kind) > 2)
    )


def loop_source(function: FunctionType, types: tuple[Any, ...]) -> tuple[str, str, bool]:
    """Return the IR for arguments of some types, the format of its results, and whether they are a tuple."""
    kernel, remaining = Kernel(1), iter(types)
    row = arrays.pointer_to(kernel.arguments[0])
    places = (arrays.moved(row, 8 * word) for word in range(len(types)))
    result = emit_call(kernel, function, [_argument(kind, remaining, places) for kind in remaining], {})
    results = result if type(result) is tuple else () if result is None else (result,)
    forms = [_WORDS[dtype_of(number).kind] for number in results]
    for word, (number, (dtype, _)) in enumerate(zip(results, forms, strict=True)):
        arrays.store(arrays.moved(row, 8 * word), convert(kernel, number, dtype))
    return kernel.finish(), "".join(code for _, code in forms), type(result) is tuple


def _argument(kind: Any, remaining: Iterator[Any], places: Iterator[Vector]) -> Any:
    if kind is None:
        return None
    if isinstance(kind, type):
        dtype, place = _number_dtype(kind), next(places)
        return convert(place.kernel, arrays.load(place, _WORDS[dtype.kind][0]), dtype)
    if len(kind) > 2:
        return arrays.from_numpy(arrays.load(next(places), arrays.POINTER), arrays.ArrayType(*kind))
    tuple_class, length = kind
    return tuple.__new__(tuple_class, [_argument(next(remaining), remaining, places) for _ in range(length)])
