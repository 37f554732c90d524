"""LLVM IR to functions that Python and Numba can call, for the CPU that Numba compiles for."""

import ctypes
import functools
import hashlib
import math
from collections.abc import Callable, Hashable

import llvmlite.binding as llvm
import numba
import numpy as np

from tickwise.compiler.vector import ENTRY_NAME, VECTOR_BYTES
from tickwise.runtime.cache import cached_bytes
from tickwise.runtime.numba_internals import get_host_cpu_features, global_compiler_lock
from tickwise.runtime.operating_system import private_pages

_ADDRESSES: dict[Hashable, int] = {}


@functools.cache
def _cpu() -> tuple[str, str]:
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return name or llvm.get_host_cpu_name(), get_host_cpu_features() if features is None else features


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


def optimised(source: str) -> llvm.ModuleRef:
    machine = _target_machine()
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def assembly(source: str) -> str:
    """Return a kernel's instructions, for tests and tuning."""
    return _target_machine().emit_assembly(optimised(source))


@functools.cache
@global_compiler_lock
def kernel_address(source: str) -> int:
    """Compile a kernel, or take it from the cache. It stays loaded until the process ends."""
    identity = repr((source, _cpu(), llvm.get_process_triple(), llvm.llvm_version_info))
    name = f"kernel_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    if not _linker().get_function_address(name):
        named = source.replace(ENTRY_NAME, name)
        code = cached_bytes(name, lambda: _target_machine().emit_object(optimised(named)))
        _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
        _linker().finalize_object()
    return _linker().get_function_address(name)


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
