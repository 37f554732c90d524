"""DPointNet configs: weights, inputs, start states and inferences."""

import h5py
import numpy as np
import pytest
from sonata_models import dpointnet, fired
from sonata_peer_cases import cached_state, warmed_up
from training_cases import condition, trainable

import tickwise
from tickwise.bmtk.dpointnet.network import load_model
from tickwise.sonata.config import ConfigKeys
from tickwise.sonata.config_files import ConfigFiles

RANDOM_STATE = {
    "z0_buf": {"random_func": "binary", "shape": 60, "firing_rate": 200.0},
    "v0": {"random_func": "uniform", "shape": 12, "low": 0.2, "high": 0.6},
    "r0": {"random_func": "const", "value": 0},
    "asc": {"random_func": "const", "value": 0},
    "psc_rise0": {"random_func": "const", "value": 0},
    "psc0": {"random_func": "gaussian", "shape": 48, "mean": 1.0, "std": 0.5},
}


def random_state(path, **changes):
    folder = dpointnet(path)
    folder.config["inference"]["initial_state"] = {"module": "random_state", "params": RANDOM_STATE | changes}
    return folder


def test_weights_are_the_trained_variable_in_file_order_and_turn_back(tmp_path):
    config = ConfigKeys(
        ConfigFiles.read(dpointnet(tmp_path, lr_scale=4.0, recurrent_weight_scale=0.5).save())
    )
    model = load_model(config, 1.0, {})
    edges = model.network.projections["v1_v1"].all_edges()
    with h5py.File(tmp_path / "v1_v1_edges.h5") as file:
        syn_weight, target = file["edges/v1_v1/0/syn_weight"][()], file["edges/v1_v1/target_node_id"][()]
    assert edges.weight.dtype == np.float64
    assert np.array_equal(edges.weight, syn_weight * 0.5 / (np.where(target % 2, 20.0, 25.0) * 4.0))
    assert np.allclose(model.synapses["v1_v1"].syn_weight(edges.weight, edges.target), syn_weight, 1e-15, 0)


def test_delays_round_to_even_and_are_capped_and_all_that_is_noted(tmp_path):
    folder = dpointnet(tmp_path)
    columns = {"syn_weight": [25.0] * 5, "delay": [0.2, 1.5, 2.5, 3.2, 9.0], "nsyns": [7] * 5}
    for source in ("v1", "lgn"):
        folder.edges(source, "v1", ([0] * 5, [0] * 5), [{"dynamics_params": "quick.json"}], groups=[columns])
    job = tickwise.load(folder.save())
    recurrent, incoming = (job.network.projections[name].all_edges() for name in ("v1_v1", "lgn_v1"))
    assert recurrent.delay_ticks.tolist() == [1, 2, 2, 3, 5]
    assert (incoming.delay_ticks.tolist(), incoming.weight.tolist()) == ([0] * 5, [1.0] * 5)
    assert {
        "v1_v1: 3 delays were rounded to the nearest tick, as in DPointNet, by at most 0.5 ms.",
        "v1_v1: 1 delays were raised to one tick, as in DPointNet, by at most 0.8 ms.",
        "v1_v1: 1 delays were cut to max_delay, as in DPointNet, by at most 4 ms.",
        "lgn_v1: as in DPointNet, ignored nsyns and delay.",
    } <= set(job.notes)


@pytest.mark.parametrize("delay_ms", [0.0, -1.0])
def test_a_recurrent_delay_must_be_above_zero(tmp_path, delay_ms):
    folder = dpointnet(tmp_path)
    folder.set("v1_v1_edges.h5", "edges/v1_v1/0/delay", 7, delay_ms)
    with pytest.raises(tickwise.InputError, match=r"row 7, .* below one tick"):
        tickwise.load(folder.save()).simulate()


def test_the_basis_table_overrides_the_synapse_file(tmp_path):
    folder = dpointnet(tmp_path, basis_weights_file="bases.csv", tau_basis="tau.npy")
    np.save(tmp_path / "tau.npy", [1.0, 2.0, 4.0, 7.0])
    (tmp_path / "bases.csv").write_text("connection_name,w0,w1,w2,w3\nlate,1,2,3,4\nunused,0,0,0,0\n")
    projection = tickwise.load(folder.save()).network.projections["v1_v1"]
    rows = projection.basis[projection.all_edges().synapse_type[:2]]
    assert rows.tolist() == [[0.9, 0.3, 0.0, -0.1], [1, 2, 3, 4]]


def test_the_cells_step_by_the_runs_dt(tmp_path):
    folder = dpointnet(tmp_path)
    folder.config["run"]["dt"] = 0.5
    network = tickwise.load(folder.save()).network
    assert network.populations["v1"].groups[0].dynamics.constants["refractory_ticks"][:2].tolist() == [5, 2]
    assert network.projections["v1_v1"].all_edges().delay_ticks.max() == 10


def test_trials_cycle_through_the_spike_files(tmp_path):
    folder = dpointnet(tmp_path / "run [1]")
    first_file = tickwise.load(folder.save()).simulate().digest
    folder.config["inputs"]["lgn"]["spikes_paths"] = "$BASE/lgn.trial*.h5"
    result = tickwise.load(folder.save()).simulate(batch_size=3)
    assert result.trial_digest(0) == result.trial_digest(2) == first_file != result.trial_digest(1)


def test_each_condition_and_inference_plays_all_its_spike_files_from_the_first(tmp_path):
    folder = trainable(tmp_path, parameters=[condition(), condition("other")])
    folder.config["run"]["batch_size"] = 1
    folder.config["inputs"]["lgn"] = {"module": "spikes_files", "node_set": "lgn"}
    of_file = []
    for pattern in ("lgn.trial0.h5", "lgn.trial1.h5"):
        folder.config["inputs"]["lgn"]["spikes_paths"] = pattern
        of_file.append(fired(tickwise.load(folder.save()).simulate(), "v1"))
    first, second = of_file
    folder.config["inputs"]["lgn"]["spikes_paths"] = "lgn.trial*.h5"
    folder.config["inference"]["parameters"] = [{"name": "a"}, {"name": "b"}]
    job = tickwise.load(folder.save())
    trainer = job.trainer()
    for planned in job.training.conditions:
        played = [
            fired(trainer.simulate(planned, job.training.trials(step)[planned]), "v1") for step in range(3)
        ]
        assert played == [first, second, first]
    assert fired(job.simulate("a"), "v1") == fired(job.simulate("b"), "v1") == first != second


@pytest.mark.parametrize(
    "module", ["bernoulli_spikes", "random", "poisson_spikes", "poisson_spikes_internal"]
)
def test_random_inputs_follow_the_default_seed(tmp_path, module):
    folder = dpointnet(tmp_path)
    folder.config["run"]["default_seed"] = 3000
    folder.config["inputs"]["lgn"] = {"module": module, "node_set": "lgn", "firing_rate": 200}
    if module.endswith("internal"):
        folder.config["inference"]["inputs"] = []
    job = tickwise.load(folder.save())
    assert len(fired(job.simulate(), "v1")) > 10
    assert job.simulate().digest == job.simulate(seed=3000).digest != job.simulate(seed=0).digest


@pytest.mark.parametrize("case", [random_state, cached_state, warmed_up])
def test_a_trial_has_its_own_start_state_whatever_its_batch(tmp_path, case):
    folder = case(tmp_path)
    folder.config["inputs"]["lgn"]["spikes_paths"] = "lgn.trial*.h5"
    job = tickwise.load(folder.save())
    alone = job.simulate(first_trial=1, engine="reference")
    assert job.simulate(batch_size=3).trial_digest(1) == alone.digest
    assert job.simulate(first_trial=1, state=None).digest != alone.digest


def test_a_random_state_has_the_distributions_asked_for(tmp_path):
    [simulation] = tickwise.load(random_state(tmp_path).save()).simulations
    state = simulation.start_state(range(200), 0, np.dtype("float32"), {})
    [cells] = state.cells["v1"]
    assert 0.2 <= cells["v"].min() < 0.21 < 0.59 < cells["v"].max() <= 0.6
    assert (cells["psc[3]"].mean(), cells["psc[3]"].std()) == pytest.approx((1.0, 0.5), abs=0.04)
    assert len(state.in_flight["v1"]) == pytest.approx(0.2 * 200 * 60, rel=0.08)
    assert np.count_nonzero(state.in_flight["v1"].tick == -1) == cells["spiked"].sum()


def test_several_inferences_keep_their_files_and_number_their_trials_on(tmp_path):
    folder = dpointnet(tmp_path)
    folder.config["inputs"]["lgn"] = {"module": "random", "node_set": "lgn", "firing_rate": 200}
    folder.config["inference"]["parameters"] = [{"name": "../short", "seq_len": 30}, {"batch_size": 2}]
    job, shares = tickwise.load(folder.save()), []
    run = job.run(progress=shares.append)
    names = [path.relative_to(tmp_path / "output").as_posix() for path in run.files]
    assert names[:2] == ["run.json", "run_details.h5"]
    assert [n for n in names if n.endswith("spikes.h5")] == ["___short/spikes.h5", "inference_1/spikes.h5"]
    assert [(r.state.tick, r.batch_size) for r in run.results.values()] == [(30, 1), (60, 2)]
    assert run.results["inference_1"].trial_digest(0) == job.simulate(first_trial=1, duration_ms=60).digest
    assert run.results["inference_1"].trial_digest(0) != job.simulate(duration_ms=60).digest
    assert run.digest not in [result.digest for result in run.results.values()]
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("training", {"n_epochs": 1}, "steps_per_epoch is missing"),
        ("rnn_cell_params", {"cell_model": "LIFCell"}, "cell_model is 'LIFCell', which is not supported"),
        ("rnn_cell_params", {"dynamics_mode": "neuron"}, "dynamics_mode is 'neuron'"),
        ("rnn_cell_params", {"synaptic_basis_weights": "table.pkl"}, "synaptic_basis_weights is not supp"),
        ("rnn_cell_params", {"tau_basis": [1.0, 2.0]}, r"quick\.json: basis_weights is .* give 2 numbers"),
        ("rnn_cell_params", {"tau_basis": [1.0, 0.0]}, "tau_basis is .* above 0"),
        ("rnn_cell_params", {"tau_basis": "config.json"}, r"cannot be read as \.npy"),
        ("rnn_cell_params", {"dt": 0.5}, r"dt is 0\.5 ms, but run\.dt is 1\.0 ms"),
        ("run", {"seq_len": None}, "seq_len is missing"),
        ("run", {"batch_size": 0}, "batch_size is 0"),
        ("inference", {"inputs": ["bkg"]}, "names the input 'bkg'; use one of lgn"),
        ("inference", {"initial_state": {"module": "warm"}}, "module is 'warm'.*zero_state, from_input"),
        ("inference", {"initial_state": {"module": "cached_states", "file_paths": "config.json"}}, r"\.npz"),
        (
            "lgn",
            {"module": "custom_spikes_functions", "function_name": "cue"},
            "function_name 'cue' is not registered.*--plugin",
        ),
        ("lgn", {"jitter_var": 2.0}, "jitter_var is not supported"),
        ("lgn", {"spikes_paths": "none*.h5"}, r"no file matches .*none\*\.h5"),
        ("lgn", {"node_set": "v1"}, "node_set is 'v1'; name a virtual population: lgn"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, section, changes, message):
    folder = dpointnet(tmp_path)
    (folder.config["inputs"] if section == "lgn" else folder.config).setdefault(section, {}).update(changes)
    with pytest.raises(tickwise.InputError, match=message):
        tickwise.load(folder.save())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"v0": {"random_func": "const", "value": 0, "shape": 13}}, r"v0\.shape is 13; for 12 cells"),
        ({"z0_buf": {"random_func": "const", "value": 0.5}}, r"z0_buf holds 0\.5; it must be 0 or 1"),
        ({"v1": {}}, "must describe exactly these"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(tickwise.InputError, match=message):
        tickwise.load(random_state(tmp_path, **changes).save()).simulate()
