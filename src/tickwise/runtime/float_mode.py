"""IEEE arithmetic in this thread, whatever flush or rounding mode another library has left behind."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from tickwise.compiler.vector import INT64, Kernel, Vector
from tickwise.runtime.machine_code import is_arm, kernel_function

# Round to nearest, underflow gradually, trap nothing.
_IEEE_MODE = 0 if is_arm() else 0x1F80


@functools.cache
def _swap_mode() -> Callable[..., int]:
    """Return a function that sets the control register and returns what it held."""
    kernel = Kernel(1)
    (mode,) = kernel.arguments
    if is_arm():
        before = Vector(kernel, kernel.call("llvm.aarch64.get.fpcr", mode.ir.type), INT64)
        kernel.call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.ir)
    else:
        word = kernel.scratch(4)
        pointer = kernel.builder.inttoptr(word.ir, ir.IntType(8).as_pointer())
        kernel.call("llvm.x86.sse.stmxcsr", ir.VoidType(), pointer)
        before = kernel.load(word, np.uint32).to(INT64)
        kernel.store(word, mode.to(np.uint32))
        kernel.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), pointer)
    return kernel_function(kernel.finish(before), 1)


@contextmanager
def ieee_mode() -> Iterator[None]:
    before = _swap_mode()(_IEEE_MODE)
    try:
        yield
    finally:
        _swap_mode()(before)
