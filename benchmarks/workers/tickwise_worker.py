"""Tickwise's side. The clock is a result's own `simulate` phase: no loading, planning or compiling."""

import dataclasses
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from protocol import serve

import tickwise
from tickwise import models


def _measurement(result: tickwise.Result) -> dict[str, Any]:
    return {"seconds": result.seconds["simulate"], "spikes": sum(map(len, result.spikes.values()))}


def sonata(config: str, duration_ms: float, threads: int) -> dict[str, Any]:
    return _measurement(tickwise.load(config).simulate(duration_ms=duration_ms, threads=threads))


def run_script(model: str, threads: int) -> dict[str, Any]:
    from script_runs import SCRIPT, timed_command

    command = [
        sys.executable,
        "-m",
        "tickwise",
        "run",
        "config.json",
        "--plugin",
        SCRIPT,
        "--threads",
        str(threads),
    ]
    # The first run fills the kernel cache.
    return [timed_command(command, model, f"copy_{attempt}", {}) for attempt in range(2)][-1]


def microcircuit(
    scale: float, duration_ms: float, threads: int, warm_up_ms: float = 0.0, **_: Any
) -> dict[str, Any]:
    started = time.perf_counter()
    model = models.microcircuit(scale)
    described_seconds = time.perf_counter() - started
    result = model.simulate(duration_ms=duration_ms, threads=threads)
    # Edges are drawn while the engine makes its plan.
    build_seconds = described_seconds + result.seconds["compile"]
    return _measurement(result) | {
        "build_seconds": build_seconds,
        "rates_hz": model.rates_hz(result, warm_up_ms),
    }


def cuba(n_neurons: int, duration_ms: float, threads: int, **_: Any) -> dict[str, Any]:
    return _measurement(models.cuba(n_neurons).simulate(duration_ms=duration_ms, threads=threads))


def coba_lif(n_neurons: int, duration_ms: float, threads: int) -> dict[str, Any]:
    """The network of Vogels and Abbott 2005, J Neurosci 25:10786, kept active by 200 pA into every cell."""
    rng = np.random.default_rng(0)
    cell = tickwise.cells.coba_lif(
        capacitance_nf=0.2,
        resting_mv=-60.0,
        reset_mv=-60.0,
        refractory_ms=5.0,
        bias_na=0.2,
        tau_syn_ms=(5.0, 10.0),
        initial_voltage_mv=rng.uniform(-60.0, -50.0, n_neurons),
    )
    source, target = np.nonzero(rng.random((n_neurons, n_neurons), np.float32) < 0.02)
    port = (source >= 4 * n_neurons // 5).astype(int)
    weight_us = np.float32([0.004, 0.051])[port]
    network = tickwise.Network(dt_ms=0.1)
    network.add_population("cells", n_neurons, cell)
    network.connect("cells", "cells", tickwise.Edges(source, target, weight_us, delay_ticks=8, port=port))
    return _measurement(tickwise.simulate(network, duration_ms, dtype="float32", threads=threads))


def ping(n_neurons: int, duration_ms: float, threads: int, **_: Any) -> dict[str, Any]:
    return _measurement(models.ping(n_neurons).simulate(duration_ms=duration_ms, threads=threads))


def _works(module: str, *names: str) -> list[Callable[..., dict[str, Any]]]:
    """A module is imported only for its own works, to keep PyTorch, pandas and HDF5 out of others' memory."""

    def named(name: str) -> Callable[..., dict[str, Any]]:
        def work(**arguments: Any) -> dict[str, Any]:
            return getattr(import_module(module), name)(**arguments)

        work.__name__ = name
        return work

    return list(map(named, names))


def v1_forward(folder: str, batch_size: int, n_ticks: int, threads: int) -> dict[str, Any]:
    from v1_inputs import input_trials

    inputs = {
        name: tickwise.stimuli.SpikeTrains(input_trials(folder, name, n_ticks)) for name in ("lgn", "bkg")
    }
    network = tickwise.load(Path(folder, "config.json")).network
    return _measurement(
        tickwise.simulate(
            network, n_ticks, inputs=inputs, batch_size=batch_size, dtype="float32", threads=threads
        )
    )


def start_up(model: str, threads: int) -> dict[str, Any]:
    config = dataclasses.replace(getattr(models, model)(1000), duration_ms=1.0).write("model")
    command = [sys.executable, "-m", "tickwise", "run", config, "--threads", str(threads)]
    environment = os.environ | {"TICKWISE_CACHE_DIR": str(Path("kernels").resolve())}
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        seconds.append(time.perf_counter() - started)
    return {"first_seconds": seconds[0], "seconds": seconds[1]}


serve(
    "Tickwise",
    *(sonata, run_script, microcircuit, cuba, coba_lif, ping, v1_forward, start_up),
    *_works("limit_works", "kernel_limits"),
    *_works("module_works", "cell_layer", "recurrent_lif", "digits"),
    *_works("plastic_works", "plastic"),
    *_works("potential_works", "tabulate", "water_forces", "water_nve"),
    *_works("projection_works", "projection"),
    *_works("rank_works", "microcircuit_on_ranks", "v1_update_on_ranks"),
    *_works("serial_works", "serial_shares"),
    *_works("simulator_works", "linear_memory", "pieces"),
    *_works("training_works", "column_update", "v1_update"),
    *_works("v1_works", "v1_losses_update"),
)
