"""One plan, many runs: each has the bits of a network that was built with its values."""

import copy
import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from networks import DT_MS, assert_same_result, assert_same_state, log_normal, mixed_circuit

import tickwise
from tickwise import (
    Edges,
    InputError,
    Network,
    Recording,
    SimulationError,
    Simulator,
    cells,
    simulate,
    training,
)
from tickwise.engines import planned
from tickwise.engines.plan import held_edges
from tickwise.runtime import loops, machine_code
from tickwise.stimuli import Clamp, Poisson

N_CELLS, N_EDGES = 45, 400
RNG = np.random.default_rng(0)
SOURCE, TARGET, DELAY = (
    RNG.integers(N_CELLS, size=N_EDGES),
    RNG.integers(N_CELLS, size=N_EDGES),
    RNG.integers(1, 9, N_EDGES),
)
WEIGHT = (60 * log_normal(RNG, N_EDGES) * RNG.choice([1, 1, -1], N_EDGES)).astype(np.float32)
DRIVE = {
    "inputs": {"in": Poisson(900.0)},
    "clamps": [Clamp("cells", [4, 30], [90.0, 20.0])],
    "recordings": [Recording("cells")],
}

every_engine = pytest.mark.parametrize(
    "engine", ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


@pytest.fixture(autouse=True)
def _with_a_gpu(request):
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("gpu")


def built(model=cells.iaf_psc_exp, loop=WEIGHT, readings=None, **parameters):
    def chunks():
        if readings is not None:
            readings.append(1)
        for part in (slice(150), slice(150, None)):
            yield Edges(SOURCE[part], TARGET[part], loop[part], DELAY[part])

    network, rows = Network(DT_MS), np.arange(N_CELLS)
    network.add_input("in", N_CELLS)
    network.add_population("cells", N_CELLS, model(**parameters))
    network.connect("in", "cells", Edges(rows, rows, 250.0), name="drive")
    network.connect("cells", "cells", chunks, n_edges=N_EDGES, name="loop")
    return network


def expected(network, **options):
    result = simulate(network, 30.0, engine="reference", **DRIVE | options)
    assert len(result.spikes["cells"]) > 20
    return result


@functools.cache
def in_one_piece(n_ticks, batch_size):
    return mixed_circuit().run(n_ticks, engine="reference", batch_size=batch_size)


@pytest.mark.parametrize("route", ["scatter", "gather"])
@pytest.mark.parametrize(("threads", "batch_size"), [(1, 1), (3, 1), (2, 3)])
def test_pieces_have_the_bits_of_the_whole(threads, batch_size, route):
    circuit, whole = mixed_circuit(), in_one_piece(60, batch_size)
    simulator, parts = Simulator(circuit.network(), threads=threads, route=route), []
    for n_ticks in (3, 20, 1, 3, 33):
        drive = {"inputs": circuit.inputs, "clamps": circuit.clamps, "recordings": circuit.recordings}
        state = parts[-1].state if parts else None
        parts.append(simulator.run(n_ticks * DT_MS, batch_size=batch_size, state=state, **drive))
    assert_same_state(parts[-1].state, whole.state)
    assert sum(len(part.spikes["cortex"]) for part in parts) == len(whole.spikes["cortex"])
    assert np.array_equal(np.concatenate([part.recordings[0] for part in parts], axis=1), whole.recordings[0])
    # The later pieces have left the states that they started from as they were.
    assert_same_state(parts[1].state, in_one_piece(23, batch_size).state)


def test_a_state_that_was_edited_goes_on_as_edited():
    simulator = Simulator(built())
    state = simulator.run(10.0, **DRIVE).state
    untouched = simulator.run(30.0, state=state, **DRIVE)
    state.cells["cells"][0]["v"][:] = 3.0
    edited = simulator.run(30.0, state=state, **DRIVE)
    assert edited.digest != untouched.digest
    assert_same_result(edited, expected(built(), state=copy.deepcopy(state)))
    later = replace(simulator.run(10.0, **DRIVE).state, tick=22)
    assert_same_result(simulator.run(30.0, state=later, **DRIVE), expected(built(), state=later))


SWEEPS = {
    "weights beyond float32": ({"loop": WEIGHT * np.float64(1.1)}, {}),
    "zeros": ({"loop": WEIGHT * (DELAY > 4)}, {}),
    "signs that choose other ports": ({"loop": -WEIGHT}, {}),
    "one for all": ({}, {"tau_m": 17.0, "t_ref": 1.0}),
    "one for each": ({}, {"C_m": np.linspace(200, 300, N_CELLS)}),
    "the start and the unit": ({"loop": 2 * WEIGHT}, {"V_m": -60.0, "E_L": -66.0}),
}


@every_engine
def test_a_sweep_gives_the_networks_built_with_its_values_and_leaves_no_trace(engine):
    simulator, plain = Simulator(built(), engine=engine), expected(built())
    for weights, parameters in SWEEPS.values():
        result = simulator.run(30.0, weights=weights, parameters={"cells": parameters}, **DRIVE)
        assert result.digest != plain.digest
        assert_same_result(result, expected(built(**weights, **parameters)))
        assert_same_result(simulator.run(30.0, **DRIVE), plain)


def test_a_sweep_compiles_nothing_and_reads_no_edges_again(monkeypatch):
    readings = []
    # A flag of its own keeps the kernels of other tests from serving.
    simulator = Simulator(built(cells.iaf_psc_delta, WEIGHT / 50, readings, refractory_input=True), threads=2)
    monkeypatch.setattr(machine_code, "_ADDRESSES", {})
    simulator.run(1.0, **DRIVE)
    n_kernels = len(machine_code._ADDRESSES), machine_code.kernel_address.cache_info().misses
    monkeypatch.delattr(planned, "_ENGINES")
    monkeypatch.delattr(loops, "cached_bytes")
    for weights, parameters in SWEEPS.values():
        simulator.run(30.0, weights=weights, parameters={"cells": parameters}, **DRIVE)
    assert (len(machine_code._ADDRESSES), machine_code.kernel_address.cache_info().misses) == n_kernels
    assert readings == [1]


@every_engine
@pytest.mark.parametrize(("most_held", "n_readings"), [(10**6, [1]), (0, [1, 2])])
def test_edges_are_read_once_or_twice_if_they_are_too_many(most_held, n_readings, engine, monkeypatch):
    monkeypatch.setattr(held_edges, "MOST_HELD_EDGES", most_held)
    readings = []
    simulator = Simulator(built(readings=readings), engine=engine, threads=2)
    for batch_size in (3, 1, 3):
        assert_same_result(
            simulator.run(30.0, batch_size=batch_size, **DRIVE), expected(built(), batch_size=batch_size)
        )
    assert len(readings) in n_readings


@pytest.mark.parametrize(
    ("model", "first", "changed", "dtype"),
    [
        (cells.glif_psc, {}, {"after_spike_currents": True}, "float64"),
        (cells.glif_psc, {}, {"tau_syn": [1.0, 5.0]}, "float32"),
        (cells.iaf_psc_exp, {}, {"tau_m": 40.0, "I_e": 200.0}, "float16"),
        (cells.cuba_lif, {}, {"resting_mv": -60.0}, "float64"),
        (cells.cuba_lif, {"initial_voltage_mv": -70.0}, {"resting_mv": -60.0}, "float64"),
    ],
)
def test_parameters_that_change_more_than_a_constant(model, first, changed, dtype):
    simulator = Simulator(built(model, **first), dtype=dtype, engine="reference")
    for parameters in ({}, changed, {}):
        assert_same_result(
            simulator.run(30.0, parameters={"cells": parameters}, **DRIVE),
            expected(built(model, **first | parameters), dtype=dtype),
        )


def test_values_for_each_cell_go_by_row_across_groups():
    def grouped(current):
        network, rows = Network(DT_MS), (np.array([3, 0]), np.array([2, 1]))
        models = cells.iaf_psc_exp, cells.iaf_psc_delta
        network.add_population(
            "cells", 4, [(m(I_e=current[r]), r) for m, r in zip(models, rows, strict=True)]
        )
        return network

    current = np.array([400.0, 500.0, 700.0, 900.0])
    swept = Simulator(grouped(np.zeros(4))).run(50.0, parameters={"cells": {"I_e": current}})
    assert_same_result(swept, simulate(grouped(current), 50.0))


def constrained():
    network = built()
    network.connect_dense("cells", "cells", 1.0, sign=1, self_connections=False, dtype="float16", name="all")
    return network


def test_dense_weights_are_a_matrix_and_are_rounded_as_when_built():
    weights, other = 7.123 * (1 - np.eye(N_CELLS)) * np.arange(N_CELLS), built()
    other.connect_dense("cells", "cells", weights, self_connections=False, dtype="float16")
    assert_same_result(Simulator(constrained()).run(30.0, weights={"all": weights}, **DRIVE), expected(other))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"lop": WEIGHT}}, "no projection 'lop'; there are: drive, loop, all"),
        ({"weights": {"drive": np.ones(N_CELLS), "loop": WEIGHT[1:]}}, r"shape \(399,\); .* \(400,\)"),
        ({"weights": {"loop": 1.0}}, "one for each edge"),
        ({"weights": WEIGHT}, "must map names of projections"),
        ({"weights": {"loop": ["a"] * N_EDGES}}, "must be a real number"),
        ({"weights": {"loop": WEIGHT * np.nan}}, "weight nan"),
        ({"weights": {"all": np.ones((N_CELLS, N_CELLS))}}, "clear its weights' diagonal"),
        ({"weights": {"all": np.eye(N_CELLS) - 1}}, "must have the sign of its source"),
        ({"weights": {"all": 1e6 * (1 - np.eye(N_CELLS))}}, "finite in float16"),
        ({"parameters": {"tau_m": 17.0}}, "give them by population"),
        ({"parameters": {"cell": {}}}, "no population 'cell'"),
        ({"parameters": {"in": {}}}, "names 'in', an input"),
        ({"parameters": {"cells": {"tau": 1.0}}}, "has no parameter 'tau'"),
        ({"parameters": {"cells": {"tau_m": [1.0, 2.0]}}}, "a number, or 45 of them"),
        ({"parameters": {"cells": {"tau_m": -1.0}}, "weights": {"loop": 2 * WEIGHT}}, "above zero"),
        ({"state": "start"}, "give the `state` of an earlier result"),
        ({"currents": {"cells": np.zeros((1, 60, N_CELLS))}}, "clamps or currents, not both"),
    ],
)
def test_a_refused_run_leaves_the_simulator_usable(options, message):
    simulator = Simulator(constrained())
    before = simulator.run(30.0, **DRIVE)
    with pytest.raises(InputError, match=message):
        simulator.run(30.0, **DRIVE | options)
    assert_same_result(simulator.run(30.0, **DRIVE), before)


def test_its_own_state_of_another_batch_is_refused():
    simulator = Simulator(built())
    with pytest.raises(InputError, match=r"has float64\[3, 45\] .* needs float64\[1, 45\]"):
        simulator.run(1.0, state=simulator.run(1.0, batch_size=3).state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda network: setattr(network, "dt_ms", 2 * DT_MS), f"dt_ms is {DT_MS} here, and {2 * DT_MS}"),
        (lambda network: setattr(network, "seed", 5), "the seed is 0 here, and 5"),
        (lambda network: network.projections.pop("loop"), "count of 'loop' is 400 here, and 0"),
    ],
)
def test_a_state_that_fits_but_is_another_networks_is_taken_only_on_purpose(change, message):
    simulator, other = Simulator(built()), built()
    change(other)
    state = simulate(other, 2.0).state
    for given in (state, copy.deepcopy(state)):
        with pytest.raises(InputError, match=f"{message} in the state's network"):
            simulator.run(1.0, state=given)
    assert simulator.run(1.0, state=replace(state, origin=None)).ticks.start == state.tick


@pytest.mark.parametrize("threads", [1, 3])
def test_a_run_that_fails_leaves_nothing_behind(threads):
    simulator = Simulator(built(), dtype="float32", threads=threads)
    with pytest.raises(SimulationError, match="NaN or infinite"):
        simulator.run(
            30.0, weights={"loop": 1e38 * WEIGHT.astype(float)}, parameters={"cells": {"I_e": 900.0}}
        )
    assert_same_result(simulator.run(30.0, **DRIVE), expected(built(), dtype="float32"))


def test_threads_take_turns():
    simulator, start = Simulator(built(), threads=2), threading.Barrier(4)

    def run(gain):
        start.wait()
        return [simulator.run(30.0, weights={"loop": gain * WEIGHT}, **DRIVE).digest for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        digests = list(pool.map(run, range(4)))
    assert digests == [[expected(built(loop=gain * WEIGHT)).digest] * 5 for gain in range(4)]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_run_from_inside_a_run_is_refused(batch_size):
    simulator = Simulator(built(), threads=2)
    with pytest.raises(InputError, match="use a second Simulator"):
        simulator.run(5.0, batch_size=batch_size, progress=lambda _: simulator.run(1.0))
    assert_same_result(simulator.run(30.0, **DRIVE), expected(built()))


def test_it_keeps_the_network_as_it_was_and_can_be_copied():
    network = built()
    simulator = Simulator(network, dtype="float32")
    network.connect("in", "cells", Edges(0, np.arange(N_CELLS), 900.0))
    result = simulator.run(30.0, **DRIVE)
    assert_same_result(result, expected(built(), dtype="float32"))
    assert_same_result(copy.deepcopy(simulator).run(30.0, **DRIVE), result)


def test_a_result_does_not_keep_the_plan():
    simulator = Simulator(built())
    result = simulator.run(30.0, **DRIVE)
    plan = simulator._plans[None][0]
    kept = [
        weakref.ref(plan._engines[0].engine.compiled.synapses),
        weakref.ref(plan.network.projections["loop"].read),
    ]
    del simulator, plan
    gc.collect()
    assert [reference() for reference in kept] == [None, None]
    assert_same_result(result, expected(built()))


def test_training_and_a_module_read_the_edges_once(tmp_path):
    readings = []
    network = built(readings=readings)
    network.add_readout("counts", "cells", over_time="sum")
    losses = {"rate": training.TargetFiringRate("cells", 5.0)}
    condition = training.Condition("driven", n_ticks=40, batch_size=2, inputs=DRIVE["inputs"], losses=losses)
    trainer = training.Trainer(network, training.Training([condition], ["loop"]), engine="reference")
    trainer.update()
    trainer.save(tmp_path / "checkpoint")
    trainer.restore(tmp_path / "checkpoint")
    assert trainer.digest()
    assert trainer.simulate(condition, range(1)).outputs["counts"].any()
    assert readings == [1]

    torch = pytest.importorskip("torch")
    module, counts = tickwise.nn.NetworkModule(network, engine="reference"), torch.ones(5, 1, N_CELLS)
    module(counts).sum().backward()
    module.double()(counts.requires_grad_()).sum().backward()
    assert readings == [1, 1]
