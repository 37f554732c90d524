"""The result does not depend on the mode in which the caller left the processor."""

import contextlib
import ctypes
import functools
import platform
import sys

import numpy as np
import pytest
from networks import assert_same_bits, mixed_circuit

from tickwise import Network, Recording, simulate
from tickwise.cells.model import CellModel, Dynamics
from tickwise.runtime.machine_code import is_arm

can_flush = pytest.mark.skipif(
    sys.platform != "win32" and platform.libc_ver()[0] != "glibc",
    reason="sets the mode through glibc or the C library of Windows",
)


def flushes_to_zero():
    return bool(np.float32(2.0**-126) / np.float32(2) == 0)


@contextlib.contextmanager
def flush_to_zero():
    """Set the mode that `torch.set_flush_denormal` and libraries built with fast-math leave behind."""
    if sys.platform == "win32":
        # _DN_FLUSH and _DN_SAVE, under the mask _MCW_DN.
        control = ctypes.CDLL("ucrtbase")._controlfp
        control(0x1000000, 0x3000000)
        restore = functools.partial(control, 0, 0x3000000)
    else:
        libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(saved)
        # Arm's first word is FPCR, with "flush to zero" in bit 24 and the same for float16 in bit 19.
        # The last word of x86 is MXCSR, with "flush to zero" in bit 15 and "denormals are zero" in bit 6.
        word, bits = (0, 1 << 24 | 1 << 19) if is_arm() else (7, 1 << 15 | 1 << 6)
        flushing = (ctypes.c_uint32 * 8)(*saved)
        flushing[word] |= bits
        libm.fesetenv(flushing)
        restore = functools.partial(libm.fesetenv, saved)
    try:
        assert flushes_to_zero()
        yield
    finally:
        restore()


def dip_step(p, s, i):
    return {"v": s.v * p.down * p.up}, s.v * 0.0


def derive_dip(p, dt_ms):
    return Dynamics(dip_step, {"down": p.down, "up": p.up}, {"v": p.v})


dip = CellModel("dip", {"v": 1.0, "down": 1.0, "up": 1.0}, derive_dip)


def run_dip(cell, **options):
    network = Network(1.0)
    network.add_population("cells", 500, cell, dtype=options["dtype"])
    return simulate(network, 3, recordings=[Recording("cells", "v")], **options).recordings[0]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, pytest.param(flush_to_zero, marks=can_flush)])
@pytest.mark.parametrize(("threads", "batch_size"), [(1, 1), (3, 1), (3, 3)])
@pytest.mark.parametrize(
    ("dtype", "start", "fall"),
    [("float64", -800, -240), ("float32", -90, -45), ("bfloat16", -90, -40), ("float16", -10, -10)],
)
def test_operations_underflow_gradually_in_any_mode(dtype, start, fall, threads, batch_size, mode, engine):
    cell = dip(v=1.5 * 2.0**start, down=2.0**fall, up=2.0**-fall)
    with mode():
        before = flushes_to_zero()
        v = run_dip(cell, engine=engine, dtype=dtype, threads=threads, batch_size=batch_size)
        assert flushes_to_zero() == before
    assert (v == 1.5 * 2.0**start).all()


@can_flush
def test_a_subnormal_constant_is_kept_in_any_mode(engine):
    with flush_to_zero():
        v = run_dip(dip(v=2.0**60, down=2.0**-130, up=2.0**127), engine=engine, dtype="float32")
    assert v[0, :, 0].tolist() == [2.0**57, 2.0**54, 2.0**51]


@can_flush
def test_a_whole_network_in_flush_to_zero_mode(engine):
    with flush_to_zero():
        flushed = mixed_circuit().run(engine=engine, dtype="float16", threads=2)
    assert flushed.digest == mixed_circuit().run(engine="reference", dtype="float16").digest


@pytest.mark.parametrize(
    ("dtype", "lowest", "zero"),
    [("float64", -900, 0.0), ("float32", -100, 0.0), ("bfloat16", -100, 0.0), ("float16", -24, -0.0)],
)
def test_decaying_state_ends_at_zero(dtype, lowest, zero, engine):
    v = run_dip(dip(v=-(2.0 ** (lowest + 1)), down=0.5), engine=engine, dtype=dtype)
    assert_same_bits(v[0, :, 0], np.array([-(2.0**lowest), zero, zero]))
