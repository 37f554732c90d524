"""Tracing, and the agreement of emitted code with the interpreter, operation by operation."""

import operator
import subprocess
import sys

import numpy as np
import pytest
from networks import assert_same_bits

from tickwise import InputError
from tickwise.compiler import graph
from tickwise.compiler.graph import trace
from tickwise.compiler.interpreter import evaluate
from tickwise.compiler.lowering import Lowering
from tickwise.compiler.small_arguments import shortenable
from tickwise.compiler.vector import Kernel
from tickwise.numerics import functions, ops
from tickwise.numerics.dtypes import (
    COMPUTE_DTYPES,
    FLOAT32,
    FLOAT64,
    INT32,
    at_least_float32,
    compute_dtype,
    round_to,
)
from tickwise.runtime.machine_code import assembly, has_float16, kernel_function

LANES = 8
OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv")},
    **{
        name: lambda x, y, n=name: ops.where(getattr(operator, n)(x, y), x, 3.0) for name in graph.COMPARISONS
    },
    **{name: lambda x, y, target=target: ops.cast(x, target) for name, target in COMPUTE_DTYPES.items()},
    "product and sum": lambda x, y: x * y + x,
    "sqrt": lambda x, y: ops.sqrt(abs(x)),
    "logic": lambda x, y: ops.where(((x > 0.0) & ~(y > 1.0)) | (x < -2.0), -x, 0.1),
    "spike": lambda x, y: ops.spike(x, inclusive=True),
    "exp": lambda x, y: functions.exp(x),
    "log": lambda x, y: functions.log(x),
}


def traced(function, dtype=FLOAT32):
    return trace(lambda graph: {"z": function(graph.input("x", dtype), graph.input("y", dtype))}, "the test")


def source_of(program, with_float16=False):
    """Return a kernel of (length, x, y, an address for each output)."""
    kernel = Kernel(3 + len(program.outputs))
    length, x, y, *outputs = kernel.arguments
    with kernel.loop(0, length, LANES) as index:

        def read(key, held):
            return kernel.load({"x": x, "y": y}[key] + index * held.itemsize, held, LANES)

        lowering = Lowering(kernel, LANES, read, with_float16)
        lowering.shortened = frozenset(node.index for node in shortenable(program))
        values = lowering.emit(program.outputs.values())
        for address, value in zip(outputs, values, strict=True):
            kernel.store(address + index * value.dtype.itemsize, value)
    return kernel.finish()


@pytest.mark.parametrize("with_float16", sorted({False, has_float16()}))
def test_emitted_code_has_the_interpreters_bits(dtype, with_float16):
    dtype, rng = compute_dtype(dtype), np.random.default_rng(0)
    special = [0.0, -0.0, 1.0, -np.inf, np.inf, np.nan, 65520.0, 2.0**-25, 2.0**-140, 1 + 2.0**-11 + 2.0**-40]
    drawn = np.ldexp(rng.uniform(-1, 1, (2, 1500)), rng.integers(-26, 18, (2, 1500)))
    x, y = round_to(np.hstack([np.reshape(np.meshgrid(special, special), (2, -1)), drawn]), dtype)
    program = trace(
        lambda graph: {n: f(graph.input("x", dtype), graph.input("y", dtype)) for n, f in OPERATIONS.items()},
        "all",
    )
    arrays = [operand.astype(at_least_float32(dtype)) for operand in (x, y)]
    arrays += [np.zeros(len(x), at_least_float32(node.dtype)) for node in program.outputs.values()]
    run = kernel_function(source_of(program, with_float16), 1 + len(arrays))
    run(len(x), *(array.ctypes.data for array in arrays))
    for (name, values), actual in zip(evaluate(program, {"x": x, "y": y}).items(), arrays[2:], strict=True):
        # The payload of a NaN is no part of the promise.
        plain = [np.where(np.isnan(array), np.nan, array) for array in (actual, values.astype(actual.dtype))]
        assert_same_bits(*plain, name)


def test_the_short_path_of_expm1_has_the_same_bits(dtype):
    dtype, rng = compute_dtype(dtype), np.random.default_rng(0)
    special = [0.0, -0.0, 2.0**-140, -(2.0**-1070), functions.SMALL_EXPONENT, -functions.SMALL_EXPONENT]
    # Whole vectors on each side of the limit, and then vectors in which one lane is beyond it.
    near = np.linspace(-0.5, 0.5, 2048 * LANES)
    tiny = np.ldexp(rng.uniform(-1, 1, 64 * LANES), rng.integers(-60, -2, 64 * LANES))
    mixed = [np.where(np.eye(LANES), large, 0.1).ravel() for large in (3.0, -70.0, np.inf, -np.inf, np.nan)]
    x = round_to(np.hstack([np.repeat(special, LANES), near, tiny, *mixed]), dtype)
    program = traced(lambda x, y: functions.expm1(x), dtype)
    assert len(shortenable(program)) == 1
    given = x.astype(at_least_float32(dtype))
    actual = np.zeros_like(given)
    kernel_function(source_of(program), 4)(len(x), given.ctypes.data, 0, actual.ctypes.data)
    expected = functions.expm1(x).astype(actual.dtype)
    assert_same_bits(*(np.where(np.isnan(array), np.nan, array) for array in (actual, expected)), "expm1")


@pytest.mark.parametrize(
    ("function", "n_shortened"),
    [
        (lambda x, y: functions.expm1(functions.expm1(x) * x) + functions.exp(y), 2),
        (lambda x, y: functions.expm1(x) + functions.exp(x), 0),
        (lambda x, y: functions.exp(x) + functions.log(y), 0),
        (lambda x, y: ops.with_slope(functions.expm1(x).args[0].args[0].args[0], y, 1.0), 0),
    ],
)
def test_only_an_expm1_that_shares_no_work_is_shortened(function, n_shortened):
    assert len(shortenable(traced(function))) == n_shortened


def test_a_product_and_a_sum_stay_two_instructions():
    instructions = assembly(source_of(traced(OPERATIONS["product and sum"])))
    assert "mul" in instructions
    assert not any(fused in instructions for fused in ("fmadd", "fmla"))


def test_repeated_work_is_one_node_and_unused_work_is_none():
    program = traced(lambda x, y: (y / x, x * 2.0 + x * 2.0)[1])
    assert [node.op for node in program.nodes] == ["input", "literal", "mul", "add"]


def test_the_signature_tells_the_zeros_apart():
    plus, again, minus = (traced(lambda x, y, z=zero: x * z).signature for zero in (0.0, 0.0, -0.0))
    assert plus == again != minus


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x, y: x if x > y else y, FLOAT32, "cannot branch on it; use where"),
        (lambda x, y: x + ops.cast(y, FLOAT64), FLOAT32, "float32 and float64"),
        (lambda x, y: x * [1.0], FLOAT32, "list cannot be traced"),
        (lambda x, y: x + 0.5, INT32, "0.5 meets an integer"),
        (lambda x, y: x / y, INT32, "truediv is not defined for int32"),
        (lambda x, y: ops.cast(x, INT32), FLOAT32, "cast to int32 is not supported"),
    ],
)
def test_what_cannot_be_traced_is_reported_at_the_users_line(function, dtype, message):
    with pytest.raises(
        InputError, match=rf"test_compiler\.py:{function.__code__.co_firstlineno}, .*{message}"
    ):
        traced(function, dtype)


def test_an_endless_function_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_NODES", 50)
    with pytest.raises(InputError, match="more than 50 operations"):
        traced(lambda x, y: sum([x] * 60, y))


WRITE_FIRST_KERNELS = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
from tickwise.compiler.vector import Kernel

def dawdle(frame, event, _):
    # Hands the interpreter to the other thread at every line with which llvmlite escapes a string.
    if frame.f_code.co_name == "_escape_string":
        time.sleep(1e-4)
        return dawdle

def write(delay_s):
    kernel = Kernel(1)
    with kernel.when(kernel.arguments[0] != 0, likely=False):
        pass
    time.sleep(delay_s)
    return kernel.finish()

threading.settrace(dawdle)
with ThreadPoolExecutor(2) as pool:
    print(*("branch_weights" in source for source in pool.map(write, (0, 0.01))))
"""


def test_two_threads_can_write_the_first_kernels_of_a_process():
    assert (
        subprocess.check_output([sys.executable, "-c", WRITE_FIRST_KERNELS], text=True).split()
        == ["True"] * 2
    )
