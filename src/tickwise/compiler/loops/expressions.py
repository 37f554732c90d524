"""The values of a loop's expressions: numbers, arrays, tuples of those, and what Python knows already."""

import ast
import builtins
import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tickwise.compiler.loops import arrays, numbers
from tickwise.compiler.loops.arrays import Array
from tickwise.compiler.loops.numbers import binary, convert, truth
from tickwise.compiler.loops.paths import Path, meet
from tickwise.compiler.vector import INT64, Kernel, Vector

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
}
# A name that no variable can have.
RESULT = "the result"


class Inlined:
    """A function that loops may call. Its source is compiled into each."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType) or function.__closure__:
            raise TypeError(f"{function} is a closure, whose values the cache would not tell apart")
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


class Intrinsic(Inlined):
    """A function that emits its own instructions. It gets the kernel, and then the arguments' values."""


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any


class Enumerated(NamedTuple):
    items: Any


def _range(kernel: Kernel, *bounds: Any) -> Range:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    kinds = {numbers.dtype_of(bound).kind for bound in bounds}
    if "f" in kinds:
        raise TypeError("a range takes integers")
    dtype = numbers.UINT64 if kinds == {"u"} else INT64
    step = step if isinstance(step, int) else convert(kernel, step, dtype)
    return Range(convert(kernel, start, dtype), convert(kernel, stop, dtype), step)


def _length(kernel: Kernel, value: Any) -> Any:
    return value.shape[0] if isinstance(value, Array) else len(plain_tuple(value))


def plain_tuple(value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple) or isinstance(value, Array | Range | Enumerated):
        raise TypeError(f"a tuple is needed, not {type(value).__name__}")
    return value


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    abs: lambda kernel, number: numbers.unary(kernel, abs, number),
    enumerate: lambda kernel, items: Enumerated(items),
    len: _length,
    max: lambda kernel, *given: numbers.extreme(kernel, operator.gt, *given),
    min: lambda kernel, *given: numbers.extreme(kernel, operator.lt, *given),
    range: _range,
    **{getattr(np, name): functools.partial(numbers.of_float, name) for name in ("rint", "sqrt")},
}


class Expressions:
    """Evaluates expressions within one call of a function."""

    def __init__(self, kernel: Kernel, function: FunctionType, names: dict[str, Any]) -> None:
        self.kernel, self.builder, self.function, self.names = kernel, kernel.builder, function, names

    def inline(self, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def here(self) -> Path:
        return Path(self.builder.block, dict(self.names))

    def fork(self, condition: Vector) -> tuple[Path, Path]:
        """Return the path on which a condition holds, and the other."""
        blocks = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch(condition.ir, *blocks)
        return Path(blocks[0], dict(self.names)), Path(blocks[1], dict(self.names))

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self._named(name)
            case ast.Constant(constant):
                return constant
            case ast.Attribute() | ast.Subscript():
                found, is_place = self.locate(node)
                return arrays.read(found) if is_place else found
            case ast.BinOp(left, sign, right):
                return binary(self.kernel, OPERATORS[type(sign)], self.value(left), self.value(right))
            case ast.UnaryOp(sign, operand):
                return numbers.unary(self.kernel, OPERATORS[type(sign)], self.value(operand))
            case ast.Compare(left, signs, others):
                return self._comparison(self.value(left), signs, others)
            case ast.BoolOp(sign, operands):
                return self._logical(isinstance(sign, ast.And), operands)
            case ast.IfExp(test, body, orelse):
                return self._either(self.value(test), lambda: self.value(body), lambda: self.value(orelse))
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.Slice(lower, upper, None):
                return slice(*(bound and self.value(bound) for bound in (lower, upper)))
            case ast.Call(called, arguments, keywords):
                given = self._values(arguments), {str(each.arg): self.value(each.value) for each in keywords}
                return self._call(self.value(called), *given)
        raise TypeError(f"`{ast.unparse(node)}` is not compiled")

    def locate(self, node: ast.Attribute | ast.Subscript) -> tuple[Any, bool]:
        """Return a place in memory and True, or else a value and False."""
        whole = self.value(node.value)
        if isinstance(node, ast.Attribute):
            if not isinstance(whole, Array):
                return getattr(whole, node.attr), False
            return (
                (arrays.field(whole, node.attr), True)
                if whole.is_record
                else (self._of(whole, node.attr), False)
            )
        index = self.value(node.slice)
        if isinstance(whole, Array):
            return arrays.view(whole, index if isinstance(index, tuple) else (index,)), True
        return self._item(plain_tuple(whole), index), False

    def _of(self, array: Array, attribute: str) -> Any:
        if attribute == "size":
            return functools.reduce(functools.partial(binary, self.kernel, operator.mul), array.shape, 1)
        if attribute not in ("shape", "strides"):
            raise TypeError(f"an array's {attribute} is not compiled")
        return getattr(array, attribute)

    def _item(self, items: tuple[Any, ...], index: Any) -> Any:
        if not isinstance(index, Vector):
            return items[index]
        position = convert(self.kernel, index, INT64)

        def from_place(place: int) -> Any:
            if place == len(items) - 1:
                return items[place]
            is_here = (position == place) | (position == place - len(items))
            return self._either(is_here, lambda: items[place], lambda: from_place(place + 1))

        return from_place(0)

    def _named(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name in self.function.__code__.co_varnames:
            raise TypeError(f"{name} has no value, or not one type, on some path to here")
        return (
            self.function.__globals__[name] if name in self.function.__globals__ else getattr(builtins, name)
        )

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += (
                plain_tuple(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
            )
        return values

    def _either(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        condition = truth(self.kernel, test)
        if isinstance(condition, bool):
            return if_true() if condition else if_false()
        ends = []
        for path, evaluate in zip(self.fork(condition), (if_true, if_false), strict=True):
            self.builder.position_at_end(path.block)
            value = evaluate()
            ends.append(Path(self.builder.block, {RESULT: value}))
        return result_of(self.kernel, ends)

    def _logical(self, is_and: bool, operands: list[ast.expr]) -> Any:
        first = self.value(operands[0])
        if len(operands) == 1:
            return first
        sides = (lambda: self._logical(is_and, operands[1:]), lambda: first)
        return self._either(first, *(sides if is_and else sides[::-1]))

    def _comparison(self, left: Any, signs: list[ast.cmpop], others: list[ast.expr]) -> Any:
        compare, right = OPERATORS[type(signs[0])], self.value(others[0])
        if compare in (operator.is_, operator.is_not) and right is None:
            holds = compare(left, None)
        else:
            holds = binary(self.kernel, compare, left, right)
        if len(signs) == 1:
            return holds
        return self._either(holds, lambda: self._comparison(right, signs[1:], others[1:]), lambda: False)

    def _call(self, called: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(called, Intrinsic):
            return called.function(self.kernel, *arguments, **keywords)
        if isinstance(called, Inlined):
            return self.inline(called.function, arguments, keywords)
        if isinstance(called, type) and issubclass(called, numbers.NUMBER):
            (number,) = arguments
            return convert(self.kernel, number, np.dtype(called))
        if hasattr(called, "_fields"):
            return called(*arguments, **keywords)
        if called not in _FUNCTIONS:
            raise TypeError(f"a call of {called} is not compiled")
        return _FUNCTIONS[called](self.kernel, *arguments, **keywords)


def result_of(kernel: Kernel, ends: list[Path]) -> Any:
    met = meet(kernel, ends)
    if RESULT not in met:
        raise TypeError("the paths give values that no one type holds")
    return met[RESULT]
