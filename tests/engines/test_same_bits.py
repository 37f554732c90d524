"""Nothing that is about speed, order or grouping changes a bit."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from networks import (
    EVERY_CELL,
    assert_same_bits,
    assert_same_result,
    assert_same_spikes,
    assert_same_state,
    circuit,
    mixed_circuit,
    select,
)

from tickwise import Edges, Network, cells, simulate
from tickwise.engines.cpu import synapses
from tickwise.engines.reference import projection
from tickwise.network.result import Spikes
from tickwise.runtime import threads
from tickwise.stimuli import Poisson

CIRCUIT = mixed_circuit()


@functools.cache
def expected(dtype="float64", batch_size=1):
    result = CIRCUIT.run(engine="reference", dtype=dtype, batch_size=batch_size)
    assert min(map(len, result.spikes.values())) > 100
    return result


def shuffled(edges):
    return [select(edges, np.random.default_rng(1).permutation(len(edges.source)))]


def split(edges):
    part = np.random.default_rng(2).integers(3, size=len(edges.source))
    return [select(edges, part == index) for index in range(4)]


def in_chunks(edges):
    return [lambda: split(edges)]


def test_a_plain_floating_point_sum_would_fail_on_this_network(monkeypatch):
    monkeypatch.setattr(projection.exact, "split_into_limbs", lambda term, n_limbs: [term] * n_limbs)
    monkeypatch.setattr(projection.exact, "limb_count", lambda dtype: 1)
    variants = [CIRCUIT, CIRCUIT.with_edges(shuffled), CIRCUIT.with_edges(split)]
    assert len({variant.run(engine="reference").digest for variant in variants}) == 3


@pytest.mark.parametrize("route", ["auto", "scatter", "gather", "dense"])
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize(("dtype", "batch_size"), [("float64", 1), ("float32", 3)])
def test_threads_and_routes(dtype, batch_size, threads, route):
    result = CIRCUIT.run(engine="cpu", dtype=dtype, batch_size=batch_size, threads=threads, route=route)
    assert_same_result(result, expected(dtype, batch_size))


@pytest.mark.parametrize(("threads", "route"), [(1, "gather"), (3, "scatter")])
def test_every_dtype_also_after_a_stop(dtype, threads, route):
    options = {"engine": "cpu", "dtype": dtype, "threads": threads, "route": route}
    assert_same_state(
        CIRCUIT.run(37, state=CIRCUIT.run(23, **options).state, **options).state, expected(dtype).state
    )


@pytest.mark.parametrize("route", ["auto", "scatter", "gather", "dense"])
@pytest.mark.parametrize(("threads", "table_size"), [(1, 1), (3, 300)])
def test_sources_that_share_an_entry_of_a_parts_table(threads, table_size, route, monkeypatch):
    monkeypatch.setattr(synapses, "_SMALL_TABLE", table_size)
    monkeypatch.setattr(synapses, "_EDGES_PER_ENTRY", 10**9)
    options = {"engine": "cpu", "threads": threads, "route": route}
    resumed = CIRCUIT.run(37, state=CIRCUIT.run(23, **options).state, **options)
    assert_same_state(resumed.state, expected().state)


@pytest.mark.parametrize("threads", [2, 7])
def test_threads_that_meet_only_every_few_ticks(threads):
    populations = {"large": [("iaf_psc_exp", 2503)], "small": [("glif3", 701)]}
    slow = circuit(populations, shortest_delay=7)
    assert_same_result(slow.run(45, engine="cpu", threads=threads), slow.run(45, engine="reference"))


@pytest.mark.parametrize("variant", EVERY_CELL)
def test_every_cell_model(variant, dtype):
    alone = circuit({"cells": [(variant, 37)]})
    reference = alone.run(engine="reference", dtype=dtype)
    assert len(reference.spikes["cells"]) > 37
    assert_same_result(alone.run(engine="cpu", dtype=dtype), reference)


def test_every_cell_model_in_one_population():
    together = circuit({"cells": [(variant, 5) for variant in EVERY_CELL]})
    options = {"n_ticks": 40, "dtype": "float32"}
    assert_same_result(
        together.run(engine="cpu", threads=3, **options), together.run(engine="reference", **options)
    )


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 63, 64, 65, 257])
def test_any_size(size):
    small = circuit({"cells": [("glif3", size)]})
    options = {"n_ticks": 35, "dtype": "float32"}
    assert_same_result(
        small.run(engine="cpu", threads=3, **options), small.run(engine="reference", **options)
    )


@pytest.mark.parametrize("delays_ms", [(3.0, 3.0), (3.0, 1.0)])
def test_projections_of_one_delay_each(delays_ms):
    network = Network(dt_ms=1.0)
    network.add_input("drive", 5)
    network.add_population("cells", 9, cells.iaf_psc_delta())
    for index, delay_ms in enumerate(delays_ms):
        network.connect_dense("drive", "cells", 2.0 + index, delay_ms=delay_ms, name=f"by_{index}")
    options = {"inputs": {"drive": Poisson(100.0)}, "duration_ms": 60.0}
    result = simulate(network, engine="cpu", route="scatter", **options)
    assert len(result.spikes["cells"])
    assert_same_result(result, simulate(network, engine="reference", **options))


def test_a_long_run():
    small = circuit({"cells": [("iaf_psc_exp", 11)]})
    assert_same_result(small.run(2500, engine="cpu", threads=2), small.run(2500, engine="reference"))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("regroup", [shuffled, split, in_chunks])
def test_order_and_grouping_of_edges(regroup, engine, dtype):
    assert_same_result(CIRCUIT.with_edges(regroup).run(engine=engine, dtype=dtype), expected(dtype))


def test_order_of_populations_projections_inputs_and_clamps(engine):
    backward = replace(
        CIRCUIT,
        populations=CIRCUIT.populations[::-1],
        projections=CIRCUIT.projections[::-1],
        inputs=dict(reversed(CIRCUIT.inputs.items())),
        clamps=CIRCUIT.clamps[::-1],
    )
    assert_same_result(backward.run(engine=engine), expected())


def test_order_of_nodes(engine):
    rng = np.random.default_rng(0)
    source, target, weight = rng.integers(20, size=200), rng.integers(20, size=200), rng.random(200) * 900

    def run(order):
        network, row = Network(0.5), np.argsort(order)
        network.add_input("noise", 3 * order)
        network.add_population("cells", 1000 + 7 * order, cells.iaf_psc_exp(I_e=10.0 * order))
        network.connect("noise", "cells", Edges(row[source], row[target], weight))
        network.connect("cells", "cells", Edges(row[target], row[source], -weight))
        return simulate(network, 30.0, inputs={"noise": Poisson(100.0 + order)}, engine=engine)

    in_order = run(np.arange(20))
    assert len(in_order.spikes["cells"]) > 10
    assert run(rng.permutation(20)).digest == in_order.digest


def test_recording_does_not_change_the_run(engine):
    assert CIRCUIT.run(engine=engine, recordings=[]).digest == expected().digest


def test_a_trial_has_the_same_bits_alone_and_in_a_batch(engine):
    batch = expected("float32", 3)
    assert len({batch.trial_digest(trial) for trial in range(3)}) == 3
    for trial in (1, 2):
        alone = CIRCUIT.run(engine=engine, dtype="float32", first_trial=trial)
        assert alone.digest == batch.trial_digest(trial)
        assert_same_bits(alone.recordings[0][0], batch.recordings[0][trial])


def test_a_batch_larger_than_the_threads_at_the_end_of_the_trial_numbers():
    small = circuit({"cells": [("glif3", 19)]})
    options = {"n_ticks": 20, "batch_size": 17, "first_trial": 2**32 - 17, "seed": 2**64 - 1}
    assert_same_result(
        small.run(engine="cpu", threads=3, **options), small.run(engine="reference", **options)
    )


def joined(parts):
    columns = [np.concatenate([vars(part)[field] for part in parts]) for field in vars(parts[0])]
    return Spikes(*(column[np.lexsort(columns[2::-1])] for column in columns))


@pytest.mark.parametrize("engines", [["reference"] * 5, ["cpu"] * 5, ["cpu", "reference"] * 2 + ["cpu"]])
@pytest.mark.parametrize(("dtype", "batch_size"), [("float64", 1), ("float32", 3)])
def test_stop_and_resume(engines, dtype, batch_size):
    whole, parts = expected(dtype, batch_size), []
    # Some parts are shorter than the longest delay, so that spikes stay in flight across several stops.
    for engine, n_ticks in zip(engines, [3, 20, 1, 3, 33], strict=True):
        state = parts[-1].state if parts else None
        parts.append(CIRCUIT.run(n_ticks, engine=engine, dtype=dtype, batch_size=batch_size, state=state))
    assert_same_state(parts[-1].state, whole.state)
    assert_same_spikes({name: joined([p.spikes[name] for p in parts]) for name in whole.spikes}, whole.spikes)
    for index, samples in enumerate(whole.recordings):
        assert_same_bits(np.concatenate([part.recordings[index] for part in parts], axis=1), samples)


@pytest.mark.parametrize("route", ["scatter", "gather"])
@pytest.mark.parametrize("n_ticks", [1, 4, 23])
def test_the_state_at_a_stop_is_the_same_and_can_be_used_twice(n_ticks, route):
    stopped = CIRCUIT.run(n_ticks, engine="cpu", route=route, threads=2)
    resumed = CIRCUIT.run(60 - n_ticks, engine="cpu", route=route, threads=3, state=stopped.state)
    assert_same_state(resumed.state, expected().state)
    assert_same_result(stopped, CIRCUIT.run(n_ticks, engine="reference"))


def test_a_crowded_team_stops_early_and_one_thread_goes_on(monkeypatch):
    together, meetings = threads.Workers.together, []

    def crowded(workers, function):
        workers._barrier[1, threads._SCORE] = 10**6
        together(workers, function)
        meetings.append(workers._barrier[0, 0])

    monkeypatch.setattr(threads.Workers, "_alone_until", 0.0)
    monkeypatch.setattr(threads.Workers, "together", crowded)
    monkeypatch.setattr(threads.Workers, "are_crowded", property(lambda _: any(meetings)))
    assert_same_result(CIRCUIT.run(engine="cpu", threads=3), expected())
    assert meetings[-1] == 1
