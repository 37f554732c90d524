"""The driver's calls, answered with the host's memory and with kernels that g++ compiled."""

import ctypes
import functools
import hashlib
import itertools
import os
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

from systems import IS_WINDOWS

from tickwise.runtime.cache import cache_folder
from tickwise.runtime.cuda import nvrtc
from tickwise.runtime.cuda.kernels import signatures
from tickwise.runtime.files import atomic_path

HERE = Path(__file__).parent
FLAGS = (
    "-std=c++17",
    "-O1",
    "-shared",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-math-errno",
)
# AddressSanitizer cannot follow the fibers' stacks, so local arrays are left to `bounds`.
SANITIZERS = (
    "-fsanitize=address,alignment,bounds,shift",
    "--param=asan-stack=0",
    "-fno-sanitize-recover=all",
)
# The hooks are the scheduler's own, so the sanitizer's library is left out.
ACCESS_HOOKS = ("-fsanitize=thread", "-nodefaultlibs")
_NOTHING, _RACES, _SECTORS = range(3)
_FIRST_STREAM = 2**20
# New memory holds this in every byte, so that no kernel can rely on zeros.
GARBAGE = 0xA5

_PROCESS = ctypes.CDLL("ucrtbase" if IS_WINDOWS else None)
_PROCESS.free.argtypes = [ctypes.c_void_p]
# A process that was started with AddressSanitizer preloaded gets sanitized kernels.
IS_SANITIZED = hasattr(_PROCESS, "__asan_init")


class KernelFault(AssertionError):
    """A kernel did something that a GPU does not allow."""


def built(source, *extra_flags):
    """Return the path of a shared library, which is kept in the kernel cache."""
    flags = (*FLAGS, *extra_flags)
    identity = repr((source, flags, [path.read_text() for path in sorted(HERE.glob("*.h"))]))
    path = cache_folder() / "host_gpu" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
    if not path.exists():
        with atomic_path(path) as temporary:
            command = ["g++", f"-I{HERE}", "-x", "c++", "-", "-x", "none", *flags, "-o", temporary]
            compiler = subprocess.run(
                command, input=source, capture_output=True, text=True, env=os.environ | {"LD_PRELOAD": ""}
            )
            assert compiler.returncode == 0, compiler.stderr
    return path


def host_library(source, *extra_flags):
    """Build a CUDA source. Lines are numbered as in the source itself."""
    entries = "".join(f"HOST_ENTRY({name})\n" for name in signatures(source))
    return built('#include "cuda.h"\n' + nvrtc.with_prelude(f"#line 1\n{source}\n{entries}"), *extra_flags)


@functools.cache
def scheduler():
    library = ctypes.CDLL(
        built((HERE / "scheduler.cpp").read_text(), "-O2", "-fcf-protection=none"), ctypes.RTLD_GLOBAL
    )
    library.host_launch.restype = ctypes.c_char_p
    library.host_launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int]
    library.host_take_bytes.restype = ctypes.c_uint64
    return library


class HostDriver:
    name = "the host"
    n_multiprocessors = 1
    architecture = version = None
    _scheduler_lock = threading.Lock()

    def __init__(self, memory_bytes=2**31, finds_races=False, counts_bytes=False):
        self._watch = _RACES if finds_races else _NOTHING
        self._flags = ACCESS_HOOKS if finds_races or counts_bytes else SANITIZERS if IS_SANITIZED else ()
        self._memory_bytes, self._sizes = memory_bytes, {}
        self._modules, self._names, self._graphs, self._handles = [], {}, {}, itertools.count(1)
        # For tests to read: every source that was loaded, and (call, stream, detail) for all queued work.
        self.sources, self.calls = [], []
        # For tests to set: streams that their owner has destroyed, or is capturing.
        self.destroyed, self.captured = set(), set()
        # Work is done at once, but counted: each stream and event knows how much of it comes before them.
        self._n_queued, self._n_before, self._times = 0, Counter(), {}

    def seed(self, seed):
        """Choose the order in which blocks and threads run from now on."""
        scheduler().host_seed(ctypes.c_uint64(seed))

    def free_bytes(self):
        return self._memory_bytes - sum(self._sizes.values())

    def allocate(self, n_bytes, stream):
        self._queue(stream)
        if n_bytes > self.free_bytes():
            raise MemoryError
        pointer = ctypes.c_void_p()
        assert (
            _PROCESS.posix_memalign(ctypes.byref(pointer), ctypes.c_size_t(256), ctypes.c_size_t(n_bytes))
            == 0
        )
        ctypes.memset(pointer, GARBAGE, n_bytes)
        self._sizes[pointer.value] = n_bytes
        return pointer.value

    def new_stream(self):
        return _FIRST_STREAM + next(self._handles)

    def new_event(self, timed=False):
        event = self.new_stream()
        if timed:
            self._times[event] = None
        return event

    def elapsed_ms(self, earlier, later):
        return 1000 * (self._times[later] - self._times[earlier])

    def is_captured(self, stream):
        return stream in self.captured

    def record_event(self, event, stream):
        assert stream not in self.destroyed | self.captured
        self._n_before[event] = self._n_before[stream]
        if event in self._times:
            self._times[event] = time.perf_counter()

    def wait_for_event(self, stream, event):
        assert stream not in self.destroyed | self.captured
        self._n_before[stream] = max(self._n_before[stream], self._n_before[event])

    def _queue(self, stream, call=None, detail=None):
        assert stream not in self.destroyed
        if call:
            self.calls.append((call, stream, detail))
        if stream not in self.captured:
            assert self._n_before[stream] == self._n_queued, "this could overtake work on another stream"
            self._n_before[stream] = self._n_queued = self._n_queued + 1

    def free(self, address, stream):
        assert self._n_before[stream] == self._n_queued, "queued work could still use this memory"
        ctypes.memset(address, GARBAGE, self._sizes.pop(address))
        _PROCESS.free(address)

    def upload(self, address, values, stream):
        self._queue(stream, "upload", values.nbytes)
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def download(self, values, address, stream):
        if stream > _FIRST_STREAM:
            # It reads beside later work, which here has already run.
            assert self._n_before[stream]
            self.calls.append(("download", None, values.nbytes))
        else:
            self._queue(stream, "download", values.nbytes)
        ctypes.memmove(values.ctypes.data, address, values.nbytes)

    def copy(self, target, source, n_bytes, stream):
        assert abs(target - source) >= n_bytes, "a GPU's copies must not overlap"
        self._queue(stream, "copy", n_bytes)
        ctypes.memmove(target, source, n_bytes)

    def fill(self, address, byte, n_bytes, stream):
        self._queue(stream, "fill", n_bytes)
        ctypes.memset(address, byte, n_bytes)

    def synchronize(self, stream):
        assert stream not in self.destroyed
        self.calls.append(("synchronize", stream, None))

    def load(self, source):
        scheduler()
        self.sources.append(source)
        self._modules.append(ctypes.CDLL(host_library(source, *self._flags)))
        return len(self._modules) - 1

    def function(self, module, name):
        address = ctypes.cast(self._modules[module][f"host_entry_{name}"], ctypes.c_void_p).value
        self._names[address] = name
        return address

    def launch(self, launch, stream):
        self._queue(stream, "launch", self._names[launch.function])
        self._run(launch)

    def bytes_moved(self, launch, stream):
        """Launch, and return the bytes of the sectors that were read, and of those that were written."""
        assert self._flags is ACCESS_HOOKS
        self._queue(stream, "launch", self._names[launch.function])
        self._run(launch, _SECTORS)
        return scheduler().host_take_bytes()

    def make_graph(self, launches):
        handle = next(self._handles)
        self._graphs[handle] = list(launches)
        return handle

    def launch_graph(self, graph, stream):
        self._queue(stream, "graph", {self._names[launch.function] for launch in self._graphs[graph]})
        for launch in self._graphs[graph]:
            self._run(launch)

    def free_graph(self, graph):
        del self._graphs[graph]

    def _run(self, launch, watch=None):
        shape = (ctypes.c_uint * 6)(*launch.grid, *launch.block)
        with self._scheduler_lock:
            fault = scheduler().host_launch(launch.function, shape, launch.parameters, watch or self._watch)
        if fault:
            raise KernelFault(f"{self._names[launch.function]}: {fault.decode()}")
