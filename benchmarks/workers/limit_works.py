"""The engine's hot kernels beside bare loops that do only what no kernel for that work can avoid."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tickwise import Edges, Network, cells, simulate
from tickwise.compiler.graph import ancestors
from tickwise.compiler.vector import Kernel, Variable
from tickwise.engines.differentiable import DifferentiableNetwork
from tickwise.engines.gradients.interface import Request, Tally
from tickwise.engines.plan.tracing import SPIKE, of_kind, trace_step
from tickwise.runtime.machine_code import aligned_zeros, kernel_function, register_bytes
from tickwise.stimuli import Bernoulli

N_CELLS, IN_DEGREE = 5000, 200
FOUR_BASES = {"tau_basis": (1.0, 2.0, 3.5, 6.0)}
_FREE_OPERATIONS = ("input", "literal", "stop_gradient", "with_slope")
# A stored float is flushed with three operations, and tested for being finite with one.
_OPERATIONS_PER_STATE = 4


def _least(seconds: Callable[[], float]) -> float:
    return min(seconds() for _ in range(7))


def _timed(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def _seconds_per_vector_operation() -> float:
    """Twelve independent chains, half of products and half of sums, in registers."""
    kernel, lanes, memory = Kernel(2), register_bytes() // 8, np.ones(13 * 8)
    address, n_rounds = kernel.arguments
    one, *starts = (kernel.load(address + 64 * index, np.float64, lanes) for index in range(13))
    chains = [Variable(start) for start in starts]
    with kernel.loop(0, n_rounds):
        for index, chain in enumerate(4 * chains):
            chain.set(chain.get() * one if index % 2 else chain.get() + one)
    for index, chain in enumerate(chains):
        kernel.store(address + 64 * (index + 1), chain.get())
    function = kernel_function(kernel.finish(), 2)
    return _least(lambda: _timed(function, memory.ctypes.data, 10**6)) / (48 * 10**6)


def _seconds_per_visit(places: np.ndarray, dtype: type, lanes: int, writes: bool) -> float:
    """Visit one vector of a table for each place: add to it, or merge its bits into a register."""
    kernel, table = Kernel(3), aligned_zeros((N_CELLS + 1, lanes), dtype)
    start, stop, first = kernel.arguments
    merged, table[:] = Variable(kernel.constant(0, dtype, lanes)), 1
    with kernel.loop(start, stop, 16) as place:
        for offset in range(0, 16, 4):
            address = first + kernel.load(place + offset, np.uint32).to(np.int64) * table.strides[0]
            if writes:
                kernel.store(address, kernel.load(address, dtype, lanes) + 1)
            else:
                merged.set(merged.get() | kernel.load(address, dtype, lanes))
    kernel.store(first + N_CELLS * table.strides[0], merged.get())
    function, offsets = kernel_function(kernel.finish(), 3), places.astype(np.uint32)
    bounds = (offsets.ctypes.data, offsets.ctypes.data + offsets.nbytes)
    return _least(lambda: _timed(function, *bounds, table.ctypes.data)) / len(offsets)


def _cell_row(name: str, cell: Any, dtype: str) -> tuple[str, float, float]:
    network, n_ticks = Network(0.1), 2000
    network.add_population("cells", N_CELLS, cell)
    program = trace_step(network.populations["cells"].groups[0], np.dtype(dtype))
    n_floats = sum(node.dtype.kind == "f" for node in of_kind(program.outputs, "state").values())
    # In a block without spikes, most of what follows from the spike is left out.
    needed = [
        node for node in program.nodes if all(a is not program.outputs[SPIKE] for a in ancestors([node]))
    ]
    n_operations = sum(node.op not in _FREE_OPERATIONS for node in needed)
    n_vectors = (
        (n_operations + _OPERATIONS_PER_STATE * n_floats) * np.dtype(dtype).itemsize / register_bytes()
    )
    ours = _least(lambda: simulate(network, 0.1 * n_ticks, dtype=dtype, threads=1).seconds["simulate"])
    return (
        f"{name}, {dtype}, per cell",
        ours / (N_CELLS * n_ticks),
        n_vectors * _seconds_per_vector_operation(),
    )


def _network(source: str, edges: Edges | None) -> Network:
    network = Network(1.0)
    network.add_input("input", N_CELLS)
    network.add_population("cells", N_CELLS, cells.glif3(**FOUR_BASES))
    if edges is not None:
        network.connect(source, "cells", edges, basis=[[0.4, 0.3, 0.2, 0.1]])
    return network


def _forward_seconds(edges: Edges | None, n_ticks: int, rate_hz: float) -> float:
    network, options = _network("input", edges), {"dtype": "float32", "threads": 1, "route": "scatter"}
    inputs = {"input": Bernoulli(rate_hz)}
    return _least(lambda: simulate(network, n_ticks, inputs=inputs, **options).seconds["simulate"])


def _backward_seconds(edges: Edges, n_ticks: int) -> float:
    request = Request([Tally("cells", lambda state, spike: spike)], recompute_every_ticks=None)
    passed = DifferentiableNetwork(_network("cells", edges), request, threads=1).forward(
        n_ticks, batch_size=32
    )
    return _least(lambda: _timed(passed.backward, [np.ones((32, N_CELLS))]))


def kernel_limits(threads: int) -> dict[str, Any]:
    """An edge's time is that of a run with the edges, less that of a run without."""
    shape, n_ticks = (N_CELLS, IN_DEGREE), 100
    targets = np.sort(np.random.default_rng(0).integers(N_CELLS, size=shape), axis=1).ravel()
    edges = Edges(np.arange(N_CELLS).repeat(IN_DEGREE), targets, np.float32(-0.01), delay_ticks=1)
    one_each = Edges(np.arange(N_CELLS), np.arange(N_CELLS), np.float32(-0.01), delay_ticks=1)
    scatter = _forward_seconds(edges, n_ticks, 100.0) - _forward_seconds(None, n_ticks, 100.0)
    credit = _backward_seconds(edges, n_ticks) - _backward_seconds(one_each, n_ticks)
    rows = [
        _cell_row("iaf_psc_exp", cells.iaf_psc_exp(), "float64"),
        _cell_row("glif3 with four bases", cells.glif3(**FOUR_BASES), "float32"),
        (
            "Scatter with four bases, per event",
            scatter / (0.1 * n_ticks * len(targets)),
            _seconds_per_visit(targets, np.float64, 4, writes=True),
        ),
        (
            "Credit for 32 trials, per edge",
            credit / (n_ticks * (len(targets) - N_CELLS)),
            _seconds_per_visit(targets, np.int32, 32, writes=False),
        ),
    ]
    return {"seconds": sum(ours for _, ours, _ in rows), "rows": rows}
