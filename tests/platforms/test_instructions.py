"""What emitted code asks of the processor, of the calling convention and of the C library."""

import threading
import time
from fractions import Fraction

import numpy as np
import pytest
from networks import assert_same_bits

from tickwise.compiler.lowering import rounded
from tickwise.compiler.vector import Kernel
from tickwise.numerics.dtypes import FLOAT16
from tickwise.runtime.loops import call_kernel, loop, microseconds, yield_core
from tickwise.runtime.machine_code import assembly, has_float16, is_arm, kernel_address, kernel_function


def to_float16(lanes):
    kernel = Kernel(3)
    given, found, size = kernel.arguments
    with kernel.loop(0, size, lanes) as index:
        value = kernel.load(given + 8 * index, np.float64, lanes)
        kernel.store(found + 4 * index, rounded(value, FLOAT16, has_float16()))
    return kernel.finish()


@pytest.mark.parametrize("lanes", [1, 16])
def test_float64_is_rounded_to_float16_once(lanes):
    """Beside each midpoint lie two numbers that float32 would first round onto it."""
    bits = np.arange(0x7C00, dtype=np.uint16)
    lower, upper, even = (each.view(np.float16).astype(float) for each in (bits, bits + 1, bits + bits % 2))
    middle = (lower + np.minimum(upper, 2.0**16)) / 2
    given = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    expected = np.concatenate([lower, even, upper]).astype(np.float32)
    for sign in (1, -1):
        signed, found = sign * given, np.zeros_like(expected)
        kernel_function(to_float16(lanes), 3)(signed.ctypes.data, found.ctypes.data, len(found))
        assert_same_bits(found, sign * expected)


@pytest.mark.skipif(not (is_arm() or has_float16()), reason="this x86 processor has no F16C")
def test_float16_takes_the_processors_instruction_and_no_call():
    words = assembly(to_float16(16)).replace(",", " ").split()
    if is_arm():
        assert any(word.startswith("fcvtn") for word in words)
        assert any(word.endswith(".4h") for word in words)
    else:
        assert "vcvtps2ph" in words
    assert not {"bl", "blr", "callq"} & set(words)


def test_a_fused_product_is_rounded_once():
    kernel = Kernel(1)
    (place,) = kernel.arguments
    first, second, addend = (kernel.load(place + 8 * index, np.float64) for index in range(3))
    kernel.store(place, first.fma(second, addend))
    numbers = np.array([0.1, 10.0, -1.0])
    kernel_function(kernel.finish(), 1)(numbers.ctypes.data)
    assert numbers[0] == float(Fraction(0.1) * 10 - 1) != 0


@loop
def call_with_ten(address):
    return call_kernel(address, (0, 1, 2, 3, 4, 5, 6, 7, 8, 2**40))


def test_arguments_beyond_the_registers_reach_a_kernel_with_a_large_frame():
    """Windows passes four in registers, and grows a new thread's stack only page by page."""
    kernel, page_bytes = Kernel(10), 4096
    memory = kernel.scratch(64 * page_bytes)
    for index, argument in enumerate(kernel.arguments):
        kernel.store(memory + page_bytes * (kernel.arguments[0] + index), argument * (index + 1))
    source = kernel.finish(sum(kernel.load(memory + page_bytes * index, np.int64) for index in range(10)))
    found = []
    thread = threading.Thread(target=lambda: found.append(kernel_function(source, 10)(*range(9), 2**40)))
    thread.start()
    thread.join()
    assert [*found, call_with_ten(kernel_address(source))] == [240 + 10 * 2**40] * 2


@loop
def read_clock():
    yield_core()
    return microseconds()


def test_the_clock_of_loops_counts_microseconds():
    read_clock()
    outer, before, inner = time.perf_counter(), read_clock(), time.perf_counter()
    time.sleep(0.01)
    least, passed, most = time.perf_counter() - inner, read_clock() - before, time.perf_counter() - outer
    assert 0.99e6 * least <= passed <= 1.01e6 * most
