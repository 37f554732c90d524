"""The scalar loops around the vector kernels: how they are cached and called, and what they may call.

`compiler.loops` says what a loop may contain.
"""

import ctypes
import hashlib
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from llvmlite import ir

from tickwise.compiler import vector
from tickwise.compiler.loops import arrays, entry
from tickwise.compiler.loops.expressions import Inlined, Intrinsic
from tickwise.compiler.loops.numbers import convert
from tickwise.compiler.loops.source import meaning, nested
from tickwise.compiler.vector import INT64, Kernel, Vector
from tickwise.runtime.cache import cached_bytes
from tickwise.runtime.machine_code import COMPILING, entry_name, linked_address, object_code
from tickwise.runtime.operating_system import YIELD_FUNCTION, emit_microseconds

_WORD = ir.IntType(64)
_LIBRARIES = ("llvmlite", "numpy")
_COMPILER_FILES = [Path(__file__), Path(vector.__file__), *sorted(Path(entry.__file__).parent.glob("*.py"))]
# Read now: after an upgrade under a running program, the files are those of another compiler.
_COMPILER_VERSION = hashlib.sha256(b"".join(map(Path.read_bytes, _COMPILER_FILES))).hexdigest()


class Loop(Inlined):
    """A function that is compiled for the types of its arguments, when it first meets them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._compiled: dict[tuple[Any, ...], Callable[[list[Any]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self._call([], [], arguments)

    def partial(self, *first: Any) -> Callable[..., Any]:
        """Like `functools.partial`, but reads these once, where each thread of a team would."""
        types: list[Any] = []
        words: list[Any] = []
        entry.flatten(first, types, words)
        # The words hold the arrays' addresses, so the function keeps the arrays.
        return lambda *rest, _kept=first: self._call(types.copy(), words.copy(), rest)

    def _call(self, found: list[Any], words: list[Any], arguments: tuple[Any, ...]) -> Any:
        entry.flatten(arguments, found, words)
        types = tuple(found)
        return (self._compiled.get(types) or self._load(types))(words)

    def _load(self, types: tuple[Any, ...]) -> Callable[[list[Any]], Any]:
        # The text of a named tuple's class leaves out the names of its fields.
        fields = [getattr(kind[0], "_fields", None) for kind in types if isinstance(kind, tuple)]
        name = entry_name("loop", (list(_compiled_in(self, set())), types, fields, _COMPILER_VERSION))

        def compile_loop() -> bytes:
            source, results, is_tuple = entry.loop_source(self.function, types)
            return f"{results} {is_tuple}\n".encode() + object_code(source, name, is_scalar=True)

        with COMPILING:
            if types not in self._compiled:
                header, _, code = cached_bytes(name, compile_loop).partition(b"\n")
                results, is_tuple = header.decode().split(" ")
                formats = entry.argument_format(types), results
                self._compiled[types] = _caller(
                    linked_address(name, lambda: code), *formats, is_tuple == "True"
                )
        return self._compiled[types]


def _caller(
    address: int, argument_format: str, result_format: str, is_tuple: bool
) -> Callable[[list[Any]], Any]:
    arguments, results = struct.Struct(f"={argument_format}"), struct.Struct(f"={result_format}")
    new_row = ctypes.c_int64 * (max(arguments.size, results.size) // 8)
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)

    def call(words: list[Any]) -> Any:
        row = new_row()
        arguments.pack_into(row, 0, *words)
        function(row)
        if is_tuple:
            return results.unpack_from(row)
        return results.unpack_from(row)[0] if result_format else None

    return call


def _compiled_in(value: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield all that goes into code that names `value`: functions, and the constants they read."""
    function = value.function if isinstance(value, Inlined) else value
    if not isinstance(function, FunctionType):
        yield repr(value), getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        return
    yield function.__module__, function.__qualname__, function.__defaults__, function.__kwdefaults__
    if function in seen or function.__module__.startswith(_LIBRARIES):
        return
    seen.add(function)
    yield meaning(function.__code__)
    for code in nested(function.__code__):
        scopes = [function.__globals__]
        for scope in scopes:
            for named in (scope[name] for name in code.co_names if name in scope):
                if not isinstance(named, ModuleType):
                    yield from _compiled_in(named, seen)
                elif not named.__name__.startswith(_LIBRARIES) and all(vars(named) is not s for s in scopes):
                    scopes.append(vars(named))


def loop(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing, to run without the interpreter lock, and cache it."""
    return Loop(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Let loops call a function. Called from Python, it runs as Python."""
    return Inlined(function)


@Intrinsic
def call_kernel(kernel: Kernel, address: Any, arguments: tuple[Any, ...]) -> Vector:
    """Call the kernel at an address with a tuple of integers."""
    words = [convert(kernel, argument, INT64).ir for argument in arguments]
    function_type = ir.FunctionType(_WORD, [_WORD] * len(words)).as_pointer()
    function = kernel.builder.inttoptr(convert(kernel, address, INT64).ir, function_type)
    return Vector(kernel, kernel.builder.call(function, words), INT64)


@Intrinsic
def address_of(kernel: Kernel, array: arrays.Array) -> Vector:
    return arrays.address(array)


@Intrinsic
def prefetch(kernel: Kernel, address: Vector) -> None:
    kernel.prefetch(address)


@Intrinsic
def load_acquire(kernel: Kernel, address: Vector) -> Vector:
    return address.like(kernel.builder.load_atomic(_word_at(address), "acquire", 8))


@Intrinsic
def store_release(kernel: Kernel, address: Vector, value: Any) -> None:
    kernel.builder.store_atomic(convert(kernel, value, INT64).ir, _word_at(address), "release", 8)


def _word_at(address: Vector) -> ir.Value:
    return address.kernel.builder.inttoptr(address.ir, _WORD.as_pointer())


@Intrinsic
def microseconds(kernel: Kernel) -> Vector:
    """Read the monotonic clock."""
    return Vector(kernel, emit_microseconds(kernel.builder), INT64)


@Intrinsic
def yield_core(kernel: Kernel) -> None:
    kernel.call(YIELD_FUNCTION, ir.IntType(32))
