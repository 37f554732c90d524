"""The entrance: what it reports, and what it refuses."""

import math
from dataclasses import replace

import numpy as np
import pytest
from networks import circuit, meter

from tickwise import Edges, InputError, Network, Recording, SimulationError, cells, simulate
from tickwise.stimuli import Poisson, SpikeTrains

CIRCUIT = circuit({"cells": [("iaf_psc_exp", 9)]})


def test_the_result_names_its_engine_and_its_durations(engine):
    result = CIRCUIT.run(5, engine=engine)
    assert (result.engine, set(result.seconds), result.state.tick) == (engine, {"compile", "simulate"}, 5)


def test_the_compiled_engine_is_the_default():
    assert CIRCUIT.run(1).engine == "cpu"


@pytest.mark.parametrize(("batch_size", "threads"), [(1, 1), (1, 2), (5, 2)])
def test_progress_rises_to_one(batch_size, threads, engine):
    shares = []
    CIRCUIT.run(20, engine=engine, batch_size=batch_size, threads=threads, progress=shares.append)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_an_interrupt_stops_the_run_and_the_next_run_works(engine):
    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CIRCUIT.run(engine=engine, threads=2, progress=interrupt)
    assert CIRCUIT.run(engine=engine, threads=2).digest == CIRCUIT.run(engine="reference").digest


def test_an_input_without_a_stimulus_is_silent(engine):
    result = CIRCUIT.run(engine=engine, inputs={}, clamps=[])
    assert not len(result.spikes["cells"])
    assert (result.recordings[0] == -70.0).all()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("dtype", "weight"), [("float16", 1e5), ("bfloat16", -1e39), ("float32", 1e39)])
def test_an_overflow_names_the_tick_the_trial_and_the_cell(dtype, weight, threads, engine):
    network = Network(1.0)
    network.add_input("in", 1)
    network.add_population("calm", 70, cells.iaf_psc_exp())
    network.add_population("wild", 1000 + 2 * np.arange(300), meter())
    network.connect("in", "wild", Edges(0, 211, weight, delay_ticks=2))
    # The infinity lasts for one tick, so a check at the end of the run would miss it.
    inputs = {"in": SpikeTrains([([], []), ([35], [0])])}
    with pytest.raises(SimulationError, match=r"tick 37 of trial 5, .*'seen\[0\]' of node 1422 in 'wild'"):
        simulate(
            network,
            100,
            inputs=inputs,
            first_trial=4,
            batch_size=2,
            dtype=dtype,
            engine=engine,
            threads=threads,
        )


@pytest.mark.parametrize("threads", [1, 3])
def test_of_several_cells_that_overflow_at_once_the_first_is_named(threads, engine):
    network = Network(1.0)
    network.add_input("in", 1)
    network.add_population("wild", 300, meter(2))
    network.connect("in", "wild", Edges(0, [5, 290], 1e39, 1, [1, 0]))
    options = {"inputs": {"in": SpikeTrains([([0], [0])])}, "engine": engine, "threads": threads}
    with pytest.raises(SimulationError, match=r"'seen\[1\]' of node 5 in"):
        simulate(network, 3, dtype="float32", **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_nan_in_a_state_that_is_brought_in_stops_the_first_tick(threads, engine):
    quiet = {"inputs": {}, "clamps": [], "engine": engine, "threads": threads}
    state = CIRCUIT.run(7, **quiet).state
    state.cells["cells"][0]["v"][0, 4] = math.nan
    row = CIRCUIT.network().population("cells").groups[0].rows[4]
    with pytest.raises(SimulationError, match=f"tick 7 of trial 0, the state 'v' of node {row} in 'cells'"):
        CIRCUIT.run(state=state, **quiet)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_ticks": 0}, "0 ticks; it must be 1 to"),
        ({"n_ticks": -2}, "-2 ticks"),
        ({"n_ticks": 2**31}, "2,147,483,648 ticks"),
        ({"n_ticks": 1.5}, "the duration is 0.75 ms, which is not a multiple of dt = 0.5"),
        ({"n_ticks": math.nan}, "the duration is nan"),
        ({"engine": "gpu"}, "engine 'gpu' is not available; use one of auto, cpu"),
        ({"route": "sparse"}, "route 'sparse' is not known"),
        ({"threads": 0}, "threads is 0"),
        ({"threads": 1.5}, "threads is 1.5"),
        ({"threads": 10**6}, "threads is 1000000"),
        ({"dtype": "int8"}, "dtype 'int8' is not supported"),
        ({"seed": -1}, "seed -1"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.0}, "batch_size is 2.0"),
        ({"first_trial": -1}, "first_trial is -1"),
        ({"first_trial": 2**32}, "first_trial is 4294967296"),
        ({"inputs": {"noise": Poisson(1.0)}}, "no population 'noise'"),
        ({"inputs": {"cells": Poisson(1.0)}}, "'cells', which holds cells"),
        ({"inputs": {"background": 10.0}}, "use a class from tickwise.stimuli"),
    ],
)
def test_a_bad_argument_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        CIRCUIT.run(**options)


def test_a_network_without_cells_is_refused(engine):
    network = Network(1.0)
    network.add_input("in", 3)
    with pytest.raises(InputError, match="no cells to simulate"):
        simulate(network, 1, engine=engine)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (CIRCUIT, {"dtype": "float32"}, r"has float64\[1, 9\] .* needs float32\[1, 9\]"),
        (CIRCUIT, {"batch_size": 2}, r"needs float64\[2, 9\]"),
        (circuit({"cells": [("iaf_psc_exp", 8)]}), {}, r"needs float64\[1, 8\]"),
        (circuit({"cells": [("iaf_psc_alpha", 9)]}), {}, r"has nothing for 'rise\[0\]' of 'cells'"),
    ],
)
def test_the_state_of_another_run_is_refused(other, options, message):
    with pytest.raises(
        InputError, match=f"{message}.* go on with the network, dtype and batch size that made it"
    ):
        other.run(state=CIRCUIT.run(3).state, **options)


@pytest.mark.parametrize(("field", "shift"), [("row", 37), ("row", -37), ("tick", 3), ("trial", 1)])
def test_impossible_spikes_in_flight_are_refused(field, shift):
    state = CIRCUIT.run(3).state
    spikes = state.in_flight["background"]
    moved = replace(spikes, **{field: getattr(spikes, field) + shift})
    with pytest.raises(InputError, match="spikes in flight from 'background'"):
        CIRCUIT.run(state=replace(state, in_flight={"background": moved}))


def test_a_network_too_big_for_memory_is_refused_before_its_edges_are_read(engine):
    network = CIRCUIT.network()
    network.connect("cells", "cells", lambda: pytest.fail("the edges were read"), n_edges=10**14)
    with pytest.raises(InputError, match=r"100,000,000,000,\d+ edges.* needs about .* GiB"):
        simulate(network, 1, engine=engine)


def test_a_batch_or_a_recording_too_big_for_memory_is_refused(engine):
    network = Network(1.0)
    network.add_population("cells", 10_000, cells.iaf_psc_exp())
    with pytest.raises(InputError, match=r"batch of 4,000,000,000 .* needs about .* GiB"):
        simulate(network, 1, batch_size=4 * 10**9, engine=engine)
    with pytest.raises(InputError, match=r"a recording of shape .* GiB .* give the recording a sink"):
        simulate(network, 2e9, recordings=[Recording("cells")], engine=engine)


def test_the_longest_delay_runs_or_is_refused_for_its_memory(engine):
    network = Network(1.0)
    network.add_input("in", 1)
    network.add_population("cells", 1, cells.iaf_psc_exp())
    network.connect("in", "cells", Edges(0, 0, 1.0, delay_ticks=2**24))
    result = simulate(network, 5, inputs={"in": SpikeTrains([([0, 3], [0, 0])])}, engine=engine)
    assert result.state.in_flight["in"].tick.tolist() == [0, 3]

    network.add_input("many", 2**20)
    network.connect("many", "cells", Edges(0, 0, 1.0, delay_ticks=2**24))
    with pytest.raises(InputError, match=r"spike history needs about .* use the cpu engine"):
        simulate(network, 5, engine="reference")
