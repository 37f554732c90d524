"""The first steps of `gpu.py`. Every clock stops after the host has read a result."""

import os
import platform
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import numpy as np
import psutil
from gpu_meter import Meter
from gpu_mismatch import first_difference, update_arrays, update_difference
from gpu_works import Runs, Step, StepFailed, column_trainer

from tickwise import models
from tickwise.engines import trust
from tickwise.engines.cuda.routes import ROUTES
from tickwise.network.result import digest_of
from tickwise.runtime.cuda.device import open_device

_PACKAGES = ("tickwise", "numpy", "llvmlite", "cuda-core", "cuda-bindings", "torch", "rapidfuzz")
# The second update uses the first one's buffers and graphs again.
_N_COMPARED_UPDATES = 2


def machine(step: Step) -> None:
    """The versions, the GPU and its bandwidth."""
    step.report(
        python=platform.python_version(),
        system=platform.platform(),
        cores=os.cpu_count(),
        host_bytes=psutil.virtual_memory().total,
        packages={
            name: next((d.version for d in metadata.distributions(name=name)), None) for name in _PACKAGES
        },
        programs={name: bool(shutil.which(name)) for name in ("g++", "compute-sanitizer")},
    )
    meter, gpu = step.open_gpu(), open_device()
    step.report(
        gpu=meter.name,
        architecture=meter.architecture,
        driver=meter.version,
        multiprocessors=meter.n_multiprocessors,
        free_bytes=gpu.memory.free_bytes(),
    )
    # Far more than any cache holds.
    source, target = (gpu.zeros(2**16 if step.on_host else 2**29, np.uint8) for _ in range(2))

    def copy() -> None:
        for _ in range(20):
            target.write(source)
        gpu.synchronize()

    step.report(copy_gb_per_s=2 * 20 * source.nbytes / min(_seconds(copy) for _ in range(3)) / 1e9)


def self_test(step: Step) -> None:
    """37 cells, forward and backward, on every route in two dtypes."""
    step.open_gpu()
    cases = [(route, dtype) for dtype in ("float32", "float64") for route in ROUTES]
    expected, same = {}, {}
    for route, dtype in cases[: 1 if step.size.is_rehearsal else None]:
        expected[dtype] = expected.get(dtype) or trust.self_test_digest("reference", "auto", dtype)
        same[f"{route} in {dtype}"] = trust.self_test_digest("cuda", route, dtype) == expected[dtype]
        step.report(same_bits=same)
    if wrong := [case for case, is_same in same.items() if not is_same]:
        raise StepFailed(f"other bits than the reference engine's: {', '.join(wrong)}")


def update(step: Step) -> None:
    """An update at V1's size: the CPU's digest, then its time and that of each kernel."""
    size, meter, started = step.size, step.open_gpu(), time.perf_counter()
    on_gpu, on_cpu = (
        column_trainer(
            models.column(size.n_neurons), size.n_trials, size.n_ticks, engine=e, threads=step.threads
        )
        for e in ("cuda", "cpu")
    )
    step.report(n_cells=size.n_neurons, n_edges=on_gpu.network.n_edges, n_trials=size.n_trials)
    digests, mismatch = [], None
    while len(digests) < _N_COMPARED_UPDATES and not mismatch:
        before = {name: on_cpu.weights[name].copy() for name in on_cpu.training.trained}
        with ThreadPoolExecutor(1) as beside:
            expected = beside.submit(on_cpu.update)
            try:
                seconds = on_gpu.update().seconds
            except Exception as error:
                step.report(error=repr(error))
                raise
            # The second is a first timing, in case the step's time runs out while the CPU works.
            if digests:
                step.report(seconds_beside_the_cpu=seconds)
            else:
                step.report(start_seconds=time.perf_counter() - started)
        step.report(cpu_seconds=expected.result().seconds, cpu_threads=step.threads)
        digests.append({t.engine: digest_of(update_arrays(t).values()) for t in (on_gpu, on_cpu)})
        step.report(digests=digests, rate_hz=expected.result().rates_hz["default"])
        if digests[-1]["cuda"] != digests[-1]["cpu"]:
            step.report(mismatch=(mismatch := update_difference(on_gpu, on_cpu, before)))
    with step.timing():
        step.report(seconds=statistics.median(on_gpu.update().seconds for _ in range(size.n_timings)))
        step.report(peak_gpu_bytes=open_device().memory.peak_bytes)
        _profile(step, meter, on_gpu.update, size.n_ticks)
    if mismatch:
        raise StepFailed(f"update {len(digests)} first differs in {mismatch['place']}")
    if not all(gradient.any() for gradient in on_cpu.gradients.values()):
        raise StepFailed("a gradient is zero, so the same bits prove little")


def microcircuit(step: Step) -> None:
    """The full microcircuit: the CPU's digest, then its real-time factor and each kernel's time."""
    size, meter = step.size, step.open_gpu()
    on_gpu, on_cpu = (
        Runs(models.microcircuit(size.scale), engine=engine, threads=step.threads)
        for engine in ("cuda", "cpu")
    )
    with ThreadPoolExecutor(1) as beside:
        reference = beside.submit(on_cpu, size.compared_ticks)
        try:
            actual = on_gpu(size.compared_ticks)
        except Exception as error:
            step.report(error=repr(error))
            raise
        network = actual.network
        step.report(n_cells=network.n_cells, n_edges=network.n_edges, build_seconds=actual.seconds["compile"])
        step.report(seconds_beside_the_cpu=actual.seconds["simulate"])
    expected, mismatch = reference.result(), None
    step.report(digests={"cuda": actual.digest, "cpu": expected.digest}, n_spikes=expected.n_spikes)
    if actual.digest != expected.digest:
        mismatch = first_difference(on_gpu, on_cpu, size.compared_ticks)
        step.report(mismatch=(mismatch := mismatch or {"place": "no one place, as a run does not repeat"}))
    with step.timing():
        runs = (on_gpu(size.timed_ticks, state=actual.state) for _ in range(min(size.n_timings, 3)))
        seconds = statistics.median(result.seconds["simulate"] for result in runs)
        step.report(real_time_factor=1000 * seconds / (size.timed_ticks * network.dt_ms))
        step.report(peak_gpu_bytes=open_device().memory.peak_bytes)
        n_ticks = min(size.timed_ticks, 2000)
        _profile(step, meter, lambda: on_gpu(n_ticks, state=actual.state), n_ticks)
    if mismatch:
        raise StepFailed(f"it first differs in {mismatch['place']}")
    if not expected.n_spikes:
        raise StepFailed("nothing fired, so the same bits prove little")


def _profile(step: Step, meter: Meter, work: Callable[[], Any], n_ticks: int) -> None:
    """Whole graphs show what the ticks take, and single launches where that goes."""
    with meter.reading(times_graphs=True) as reading:
        work()
    step.report(us_per_tick_in_graphs=reading.calls["us_in_graphs"] / n_ticks)
    stopwatch, empty_us = meter.stopwatch(*[1] * step.on_host)
    with meter.reading(stopwatch) as reading:
        work()
    step.report(empty_kernel_us=empty_us, **reading.per_tick(n_ticks))


def _seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
