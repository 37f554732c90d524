"""The kernels of long runs, which leave out what a proof shows to be needless, change no bit."""

from dataclasses import replace

import numpy as np
import pytest
from networks import assert_same_result, circuit

from tickwise import Edges, Network, Recording, SimulationError, Simulator, cells, simulate
from tickwise.cells import ops
from tickwise.compiler.graph import Graph, Program
from tickwise.compiler.steady import WINDOW_TICKS, Bounds, steady_states, values_of
from tickwise.engines.cpu import lean
from tickwise.numerics.dtypes import FLOAT32, FLOAT64, FLUSH_BELOW
from tickwise.stimuli import Clamp, SpikeTrains

DTYPES = pytest.mark.parametrize("dtype", [FLOAT64, FLOAT32], ids=str)


@pytest.fixture(params=["lean", "quiet"])
def proven(request, monkeypatch):
    """Make every run a long one, and give the names of the steady variables of each span."""
    found = []

    def watched(*arguments):
        steady = steady_states(*arguments)
        found.append({name for _, name in steady.keys} if steady else set())
        return steady

    monkeypatch.setattr(lean, "FEWEST_CELL_TICKS", 0)
    monkeypatch.setattr(lean, "is_mostly_quiet", lambda *_: request.param == "quiet")
    monkeypatch.setattr(lean, "steady_states", watched)
    return found


@pytest.mark.parametrize(
    ("step", "k", "port", "is_steady"),
    [
        (lambda x, y, k, port: k * x + port, [0.9, 1.0], (1e-9, 1e9), True),
        (lambda x, y, k, port: (x + y) + k * (x + y), [-0.01, 0.0], (1e-9, 1e9), True),
        (lambda x, y, k, port: ops.where(y > 0, x, k * x), [0.9], (1e-9, 1e9), True),
        (lambda x, y, k, port: x + k * port, [-2.0, 0.0, 3.0], (1e-9, 1e9), True),
        # It could overflow, become -0, or fall too far within a window.
        (lambda x, y, k, port: k * x, [0.9, 1.5], (1e-9, 1e9), False),
        (lambda x, y, k, port: k * x, [-0.9], (1e-9, 1e9), False),
        (lambda x, y, k, port: k * x, [0.9, 0.0], (1e-9, 1e9), False),
        (lambda x, y, k, port: k * x, [0.9, 0.3], (1e-9, 1e9), False),
        (lambda x, y, k, port: x + k * x, [0.1], (1e-9, 1e9), False),
        (lambda x, y, k, port: k * x, [0.9, np.nan], (1e-9, 1e9), False),
        # The term could leave a tiny remainder, or be too large itself.
        (lambda x, y, k, port: k * x + port, [0.9], (1e-25, 1e9), False),
        (lambda x, y, k, port: k * x + port, [0.9], (1e-9, 1e37), False),
        (lambda x, y, k, port: x + k * port, [1e-10], (1.0, 1e39), False),
        (lambda x, y, k, port: x + x * y, [0.9], (1e-9, 1e9), False),
        (lambda x, y, k, port: ops.where(y > 0, x, y * y), [0.9], (1e-9, 1e9), False),
    ],
)
def test_what_is_proven_steady_in_float32(step, k, port, is_steady):
    graph = Graph()
    inputs = [graph.input(name, FLOAT32) for name in ("x", "y", "k", "port")]
    program = Program({"x": step(*inputs), "y": inputs[1] * 0.99})
    steady = steady_states(program, FLOAT32, {"k": values_of(np.array(k))}, {"port": Bounds(*port)})
    assert ("x" in (steady.keys if steady else ())) == is_steady


@pytest.mark.parametrize(("dtype", "threads"), [("float64", 3), ("float32", 1)])
def test_a_circuit_with_silent_stretches(proven, dtype, threads):
    given = circuit({"a": [("glif_5", 41)], "b": [("coba_lif", 35)]}, shortest_delay=20)
    given = replace(
        given,
        projections=[each for each in given.projections if each[0] not in ("background", "sparse")],
        clamps=[*given.clamps, Clamp("a", [70, 150], [600.0, 0.0]), Clamp("b", [90, 133], [900.0, 0.0])],
        recordings=[Recording("a", "psc[0]", [0, 40], every_ticks=23)],
    )
    expected = given.run(220, engine="reference", dtype=dtype)
    assert min(map(len, expected.spikes.values())) > 30
    assert_same_result(given.run(220, engine="cpu", dtype=dtype, threads=threads), expected)
    assert {"syn[0]", "syn[1]"} in proven or dtype == "float32"
    assert any("rise[1]" in names for names in proven)


@cells.cell_model(parameters={"start": 1.0, "kept": 0.75, "gain": 1.0}, state={"x": "start", "v": "start"})
def fading(p, s, i):
    return {"x": p.kept * s.x + i.ports[0], "v": p.gain * s.v}, ops.spike(s.x - 1e30)


def unconnected(*all_cells, size=19):
    network = Network(1.0)
    for index, cell in enumerate(all_cells):
        network.add_population(f"cells_{index}", size, cell)
    return network


@DTYPES
@pytest.mark.parametrize("every_ticks", [1, 9])
def test_a_steady_variable_is_still_flushed_in_the_right_tick(proven, dtype, every_ticks):
    """Each population comes to the flush at another point of its windows."""
    starts = [-0.0, *(FLUSH_BELOW[dtype] * (-2.0) ** np.arange(0, 57, 4) * np.resize([1, -1], 15))]
    network = unconnected(*(fading(start=start, gain=-0.1) for start in starts))
    recordings = [Recording(n, x, [18], every_ticks=every_ticks) for n in network.populations for x in "xv"]
    actual, expected = (
        simulate(network, 3 * WINDOW_TICKS, recordings=recordings, dtype=dtype, engine=engine, threads=1)
        for engine in ("cpu", "reference")
    )
    assert_same_result(actual, expected)
    assert proven == [{"x"}] * len(starts)
    assert expected.recordings[-2][0, 0] != 0 == expected.recordings[-2][0, -1]


@pytest.mark.parametrize("threads", [1, 3])
def test_the_earliest_cell_to_overflow_is_named(proven, threads):
    """Cells that lie before it overflow later in the same window, and one behind it in the same tick."""
    gains = np.full((2, 70), 2.0)
    gains[0, 3], gains[1, 5], gains[1, [50, 69]] = 2.0**30, 2.0**40, 2.0**60
    network, messages = unconnected(*(fading(gain=gain) for gain in gains), size=70), []
    for engine in ("cpu", "reference"):
        with pytest.raises(SimulationError, match=r"tick 17 .* 'v' of node 50 in 'cells_1'") as caught:
            simulate(network, 100, engine=engine, threads=threads, dtype="float64")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert {"x"} in proven


def test_other_weights_and_constants_are_proven_anew(proven):
    network = unconnected(fading(start=0.0))
    network.add_input("in", 1)
    network.connect("in", "cells_0", Edges(0, np.arange(19), 1.0), name="edges")
    drive = {
        "inputs": {"in": SpikeTrains([([3], [0])])},
        "recordings": [Recording("cells_0", "x", every_ticks=5)],
    }
    simulators = [Simulator(network, dtype="float32", engine=engine) for engine in ("cpu", "reference")]
    for changes, names in [
        ({}, {"x", "v"}),
        ({"weights": {"edges": np.full(19, 2.0**-95)}}, {"v"}),
        ({"parameters": {"cells_0": {"kept": 2.0**-9}}}, {"v"}),
    ]:
        assert_same_result(*(simulator.run(60.0, **drive, **changes) for simulator in simulators))
        assert proven[-1] == names
