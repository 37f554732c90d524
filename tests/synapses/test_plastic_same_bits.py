"""A plastic network has the bits of the reference engine, however the work is split."""

import functools
import pickle

import numpy as np
import pytest
from local_ranks import needs_mpi, on_ranks
from networks import assert_same_bits, assert_same_result, assert_same_state
from plastic_networks import DT_MS, INPUTS, crossing_zero, plastic_network, run_plastic

import tickwise
from tickwise import Edges, InputError, Network, SentRecording, Simulator, cells, synapses
from tickwise.conformance import traces
from tickwise.engines.cpu import parts, plan, runner
from tickwise.engines.cpu.plastic import bundle, form
from tickwise.network import Uniform
from tickwise.network.array_trees import pack, state_as_tree, state_from_tree, unpack
from tickwise.network.pieces import PIECE_EDGES
from tickwise.network.variants import with_weights
from tickwise.runtime.ranks import world
from tickwise.stimuli import Poisson


@functools.cache
def expected(**options):
    return run_plastic(engine="reference", **options)


def test_the_network_exercises_every_rule():
    result = expected()
    assert min(result.rates_hz(name).mean() for name in ("E", "I")) > 30
    assert result.input_spikes("drive").count.max() > 1
    for projection in result.network.plastic_projections:
        if projection.synapse.model.learns:
            assert (result.weights(projection.name)[0] != projection.all_weights()).mean() > 0.7
    assert result.weights("crossing_zero").min() < 0 < result.weights("crossing_zero").max()
    assert all(len(rows) for rows in result.state.synapses.arrivals.values())


@pytest.mark.parametrize(("threads", "route"), [(1, "scatter"), (2, "gather"), (3, "dense"), (7, "auto")])
def test_threads_and_routes(threads, route):
    assert_same_result(run_plastic(engine="cpu", threads=threads, route=route), expected())


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"plasticity": False}], ids=str)
def test_other_kinds_of_run(options):
    assert_same_result(run_plastic(engine="cpu", threads=2, **options), expected(**options))


def test_small_parts_chunks_and_logs(monkeypatch):
    monkeypatch.setattr(parts, "MAX_SUM_BYTES", 512)
    monkeypatch.setattr(runner, "_BYTES_PER_CHUNK", 300)
    monkeypatch.setattr(plan, "_LOG_SPIKES", 200)
    monkeypatch.setattr(bundle, "_FEWEST_SPIKES", 1)
    monkeypatch.setattr(bundle, "_SPIKES_PER_CELL", 2)
    assert_same_result(run_plastic(engine="cpu", threads=2), expected())


@pytest.mark.parametrize("threads", [2, 5])
def test_each_trial_has_its_own_synapses(threads):
    batch = run_plastic(batch_size=3, threads=threads)
    assert batch.trial_digest(0) == expected().digest
    assert batch.trial_digest(2) == run_plastic(first_trial=2).digest
    assert (batch.weights("stdp_synapse")[0] != batch.weights("stdp_synapse")[1]).all()


def test_the_order_of_edges_and_projections():
    assert run_plastic(network=plastic_network(shuffled=True)).digest == expected().digest


def test_the_digest_holds_the_last_bit_of_a_weight():
    result = run_plastic()
    result.weights("stdp_synapse").view(np.int64)[0, 17] ^= 1
    assert result.digest != expected().digest


@pytest.mark.parametrize(("first", "second"), [("cpu", "reference"), ("reference", "cpu")])
def test_stop_store_and_resume(first, second):
    tensors = {}
    tree = pack(state_as_tree(run_plastic(121, engine=first).state), "", tensors)
    state = state_from_tree(**unpack(tree, tensors))
    assert_same_state(run_plastic(39, engine=second, state=state).state, expected().state)


def test_a_simulator_goes_on_from_a_state_that_stays_as_it_is():
    simulator, state = Simulator(plastic_network(), threads=2), None
    for n_ticks in (1, 2, 100):
        state = simulator.run(n_ticks * DT_MS, inputs=INPUTS, seed=3, state=state).state
    for given in (state, state, pickle.loads(pickle.dumps(state))):
        assert_same_state(
            simulator.run(57 * DT_MS, inputs=INPUTS, seed=3, state=given).state, expected().state
        )


def test_learnt_weights_start_another_run(engine):
    learnt = {name: expected().weights(name)[0] for name in ("stdp_synapse", "crossing_zero")}
    learnt["tsodyks_synapse"] = np.linspace(-50.0, 90.0, 200)
    simulator, options = Simulator(plastic_network(), engine=engine), {"inputs": INPUTS, "plasticity": False}
    before = simulator.run(10.0, **options)
    tested = simulator.run(20.0, weights=learnt, **options)
    assert_same_bits(tested.weights("stdp_synapse")[0], learnt["stdp_synapse"])
    assert_same_result(tested, tickwise.simulate(with_weights(plastic_network(), learnt), 20.0, **options))
    assert simulator.run(10.0, **options).digest == before.digest
    with pytest.raises(
        InputError, match="both `weights` and `state` have weights for the plastic projection"
    ):
        simulator.run(1.0, weights=learnt, state=tested.state)


def test_a_saved_network_keeps_its_synapses(tmp_path):
    tickwise.save_network(plastic_network(), path := tmp_path / "plastic.safetensors")
    loaded = tickwise.load_network(path, synapse_models=[crossing_zero])
    assert_same_result(run_plastic(network=loaded), expected())
    with pytest.raises(
        InputError, match="needs the synapse model 'crossing_zero'; pass it in synapse_models"
    ):
        tickwise.load_network(path)


def test_check_compares_the_weights():
    def trace(flips_a_bit):
        def run(**options):
            result = tickwise.simulate(plastic_network(), inputs=INPUTS, **options)
            result.weights("stdp_synapse").view(np.int64)[0, 17] ^= flips_a_bit
            return result

        return traces.record_trace(plastic_network(), run, range(1), 20)

    [found] = traces.first_differences(trace(False), trace(True), None)
    assert (found.place, found.ulps) == ("w of edge 17 of projection stdp_synapse, at tick 19 of trial 0", 1)


def sent_over_long_rows(**options):
    """Each source has more edges than a kernel takes at once, and a chunk more records than its buffer."""
    network, pieces = Network(1.0), []
    network.add_input("drive", 3)
    network.add_population("cells", 1300, cells.iaf_psc_delta(I_e=Uniform(0.0, 2000.0)))
    synapse = synapses.stdp_synapse(Wmax=9.0)
    network.connect_dense("drive", "cells", Uniform(0.0, 3.0), delay_ms=Uniform(1.0, 4.0), synapse=synapse)
    recording = SentRecording("drive_to_cells", lambda trial, *columns: pieces.append(np.stack(columns)))
    tickwise.simulate(network, 40.0, inputs={"drive": Poisson(300.0)}, recordings=[recording], **options)
    return np.concatenate(pieces, axis=1) if pieces else None


@pytest.mark.parametrize("threads", [1, 3])
def test_what_was_sent(threads):
    records = sent_over_long_rows(engine="reference")
    assert records.shape[1] > 2 * form.SENT_RECORDS
    assert_same_bits(sent_over_long_rows(threads=threads), records)


def interleaved_groups():
    """Threads read its edges in three pieces, and each rank's rows lie between those of the others."""
    network, rng = Network(DT_MS), np.random.default_rng(0)
    kinds = [cells.iaf_psc_delta(I_e=500.0, refractory_input=flag) for flag in (False, True)]
    network.add_population("cells", 200, list(zip(kinds, np.arange(200).reshape(-1, 2).T, strict=True)))
    edges = Edges(*rng.integers(200, size=(2, 2 * PIECE_EDGES + 1)), 0.01, 2)
    network.connect("cells", "cells", edges, synapse=synapses.stdp_synapse())
    return tickwise.simulate(network, 20.0, engine="cpu", threads=2).digest


def everything_on_a_rank():
    result, threads = run_plastic(threads=1), 1 + world().rank % 2
    resumed = run_plastic(39, threads=threads, state=run_plastic(121, route="gather").state)
    return (
        result.digest,
        result.recordings,
        resumed.state,
        interleaved_groups(),
        sent_over_long_rows(threads=1),
    )


@needs_mpi
def test_ranks():
    values = on_ranks(3, everything_on_a_rank)
    for digest, recordings, state, interleaved, _ in values:
        assert (digest, interleaved) == (expected().digest, interleaved_groups())
        for found, samples in zip(recordings, expected().recordings, strict=True):
            assert_same_bits(found, samples)
        assert_same_state(state, expected().state)
    assert_same_bits(values[0][-1], sent_over_long_rows(engine="reference"))
