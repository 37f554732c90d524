"""Numba for the scalar loops around the vector kernels: how they are compiled, and what they may call."""

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from tickwise.runtime import numba_internals as internals
from tickwise.runtime.operating_system import YIELD_FUNCTION, emit_microseconds

_WORD = ir.IntType(64)
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__, internals.PIPELINE_VERSION)
_LIBRARIES = ("llvmlite", "numba", "numpy")
_OPTIONS = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": internals.LoopCompiler,
}


def _entry_name(loop: Any, signature: Any, target: Any) -> str:
    # The text of a named tuple's type leaves out the names of its fields.
    fields = [getattr(argument, "fields", None) for argument in signature]
    identity = repr((list(_compiled_in(loop, set())), signature, fields, target, _VERSIONS))
    return f"loop_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def _compiled_in(value: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield all that Numba bakes into code that names `value`: functions, and the constants they read."""
    function = value if isinstance(value, FunctionType) else internals.python_function(value)
    if function is None:
        yield (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)
        return
    yield function.__module__, function.__qualname__, function.__defaults__
    if function in seen or function.__module__.startswith(_LIBRARIES):
        return
    seen.add(function)
    yield sorted(getattr(value, "targetoptions", {}).items())
    for code in _nested(function.__code__):
        yield code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]
        scopes = [function.__globals__]
        for scope in scopes:
            for named in (scope[name] for name in code.co_names if name in scope):
                if not isinstance(named, ModuleType):
                    yield from _compiled_in(named, seen)
                elif not named.__name__.startswith(_LIBRARIES) and all(vars(named) is not s for s in scopes):
                    scopes.append(vars(named))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def loop(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing, to run without the interpreter lock, and cache it."""
    if function.__closure__:
        raise TypeError(f"{function.__qualname__} is a closure, whose values the cache would not tell apart")
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    internals.use_cache(compiled, functools.partial(_entry_name, compiled))
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only other loops call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@intrinsic
def call_kernel(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of integers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        given = zip(internals.unpack_tuple(builder, values[1]), arguments, strict=True)
        words = [context.cast(builder, value, kind, numba.int64) for value, kind in given]
        function_type = ir.FunctionType(_WORD, [_WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), words)

    return numba.int64(numba.int64, arguments), emit


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _WORD)

    return numba.int64(array), emit


@intrinsic
def load_acquire(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load_atomic(builder.inttoptr(values[0], _WORD.as_pointer()), "acquire", 8)

    return numba.int64(numba.int64), emit


@intrinsic
def store_release(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], builder.inttoptr(values[0], _WORD.as_pointer()), "release", 8)

    return numba.void(numba.int64, numba.int64), emit


@intrinsic
def microseconds(typing: Any) -> Any:
    """Read the monotonic clock."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return emit_microseconds(builder)

    return numba.int64(), emit


yield_core = numba.types.ExternalFunction(YIELD_FUNCTION, numba.int32())
