"""LLVM IR to functions that Python and the loops can call, for this CPU."""

import ctypes
import functools
import hashlib
import math
import os
import threading
from collections.abc import Callable, Hashable

import llvmlite.binding as llvm
import numpy as np

from tickwise.compiler.vector import ENTRY_NAME, VECTOR_BYTES
from tickwise.runtime.cache import cached_bytes
from tickwise.runtime.operating_system import private_pages

COMPILING = threading.RLock()
_ADDRESSES: dict[Hashable, int] = {}


@functools.cache
def _cpu() -> tuple[str, str]:
    """Return LLVM's name and features of the CPU. Tests name an older one, to compare its bits."""
    if name := os.environ.get("TICKWISE_CPU_NAME"):
        return name, ""
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # LLVM cannot list the features on every system. The name then implies them.
        return llvm.get_host_cpu_name(), ""


def is_arm() -> bool:
    """Whether this process runs Arm code. Its machine may be Arm even if not, and emulate x86."""
    return llvm.get_process_triple().startswith(("aarch64", "arm64"))


def has_float16() -> bool:
    """Whether one instruction rounds float32 to float16, as on every 64-bit Arm."""
    return is_arm() or "+f16c" in _cpu()[1].split(",")


def register_bytes() -> int:
    """The width to tile for. Narrower machines split each operation.

    Arm's 32 registers of 16 bytes hold as many such tiles as AVX2's 16 of 32 bytes.
    """
    return 64 if "+avx512f" in _cpu()[1].split(",") else 32


def _target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, jit=True)


@functools.cache
def _linker() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


def optimised(source: str, is_scalar: bool = False) -> llvm.ModuleRef:
    """Only scalar code is vectorised and unrolled. A kernel is written as it should run."""
    machine = _target_machine()
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_unrolling = is_scalar
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def assembly(source: str) -> str:
    """Return a kernel's instructions, for tests and tuning."""
    return _target_machine().emit_assembly(optimised(source))


def entry_name(kind: str, identity: object) -> str:
    """Name some code by all that went into it: `identity`, the CPU and the compiler."""
    text = repr((identity, _cpu(), llvm.get_process_triple(), llvm.llvm_version_info))
    return f"{kind}_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def object_code(source: str, name: str, is_scalar: bool = False) -> bytes:
    return _target_machine().emit_object(optimised(source.replace(ENTRY_NAME, name), is_scalar))


def linked_address(name: str, get_code: Callable[[], bytes]) -> int:
    """Load a function, unless that is done. It stays loaded until the process ends."""
    with COMPILING:
        if not _linker().get_function_address(name):
            _linker().add_object_file(llvm.ObjectFileRef.from_data(get_code()))
            _linker().finalize_object()
        return _linker().get_function_address(name)


@functools.cache
def kernel_address(source: str) -> int:
    """Compile a kernel, or take it from the cache."""
    name = entry_name("kernel", source)
    return linked_address(name, lambda: cached_bytes(name, lambda: object_code(source, name)))


def kernel_by_key(key: Hashable, write_source: Callable[[], str]) -> int:
    """Like `kernel_address`, for kernels that take long to write. Equal keys stand for equal sources."""
    if key not in _ADDRESSES:
        _ADDRESSES[key] = kernel_address(write_source())
    return _ADDRESSES[key]


def kernel_function(source: str, n_arguments: int) -> Callable[..., int]:
    """Return a kernel as a Python function, which runs without the interpreter lock."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * n_arguments)(kernel_address(source))


def aligned_zeros(shape: int | tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: int | tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    return _aligned(np.empty, shape, dtype)


def _aligned(
    allocate: Callable[..., np.ndarray], shape: int | tuple[int, ...], dtype: np.dtype | type
) -> np.ndarray:
    n_bytes = int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = allocate(n_bytes + VECTOR_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % VECTOR_BYTES)


def mostly_untouched(shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """Return room for the worst case. NumPy would ask for huge pages, one for each row's first entry."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, private_pages(max(n_bytes, 1)))
