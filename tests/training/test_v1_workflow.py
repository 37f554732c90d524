"""V1 configs from end to end, on a small column of invented parts."""

import gzip

import h5py
import numpy as np
import pytest
from shared_data import data_path
from v1_cases import save, short_config, small_column

import tickwise
from tickwise.bmtk.dpointnet.recordings import cell_type, recorded_rates_hz, recorded_selectivity
from tickwise.conformance.shortening import Shortening
from tickwise.models import write_v1
from tickwise.report.v1_fit import read_fits, save_fit_figure
from tickwise.training import Tally
from tickwise.training.losses.base import spike_count


@pytest.fixture
def column(tmp_path_factory):
    return small_column(tmp_path_factory.getbasetemp())


def paper_shape(folder):
    config = short_config(folder)
    config["run"] |= {"dtype": "float16", "train_recurrent_weights": True, "t_start": 0.0, "checkpoint": {}}
    config["inputs"]["gratings"]["stimulus_options"] |= {"orientation": None, "regular": False}
    config["inputs"]["background"]["module"] = "random"
    config["inputs"]["gratings"]["trainable"] = config["inputs"]["grey"]["trainable"] = False
    config["training"] |= {
        "learning_rate": {"schedule": "none", "learning_rate": 0.005},
        "initial_stateX": {"module": "zero_state"},
        "gradient_checkpoint_chunk_size": 25,
    }
    config["training"]["callbacks"] |= {"starting_epoch": 0, "epoch_cache_weights": False}
    for condition in config["training"]["parameters"]:
        losses = condition["loss_functions"]
        losses["rates"] |= {"pre_delay": 100.0, "post_delay": 0.0, "core_mask": None}
        losses["synchrony"] |= {"enabled": True, "core_radius": 200.0, "data_dir": "./GLIF_network"}
        losses["weights"]["data_dir"] = "./GLIF_network"
    return config | {"inference": {}}


def test_the_paper_configs_shape_trains_with_the_same_bits_and_leaves_a_summary(column, tmp_path):
    config = paper_shape(column)
    run = tickwise.load(save(column, config)).run(tmp_path / "whole", threads=1)
    history = run.training.history
    assert [list(record.losses) for record in history.updates] == [["evoked"], ["spontaneous"]] * 2
    assert len(history.updates[2].losses["evoked"]) == 6
    assert min(history.updates[2].losses["evoked"].values()) > 0
    assert sorted(run.training.trained) == ["bkg_v1", "v1_v1"]

    config["training"]["n_epochs"] = 1
    tickwise.load(save(column, config)).run(tmp_path / "parts", threads=2)
    config["training"] |= {"n_epochs": 2, "gradient_checkpoint_chunk_size": None}
    resumed = tickwise.load(save(column, config)).run(tmp_path / "parts", threads=2, resume=True)
    assert (resumed.training.resumed_after, resumed.digest) == (2, run.digest)

    evoked, spontaneous = fits = read_fits(tmp_path / "whole/training/v1_summary.h5")
    assert [fit.rates_hz["after"].shape for fit in fits] == [(8, 150), (1, 150)]
    assert evoked.rate_loss["before"] != evoked.rate_loss["after"]
    assert evoked.rates_hz["after"].mean() == pytest.approx(
        history.validations[-1].rates_hz["evoked"], rel=0.3
    )
    assert (evoked.osi["target"][evoked.types.index("L4 Exc")], spontaneous.osi) == (pytest.approx(0.3), {})
    assert read_fits(tmp_path / "parts/training/v1_summary.h5")[0].rate_loss == evoked.rate_loss
    save_fit_figure(fits, history, tmp_path / "fit.png")
    assert (tmp_path / "fit.png").stat().st_size > 20_000


def test_the_floors_train_under_the_nest_dynamics_as_on_the_reference_engine(column):
    config = short_config(column)
    config["run"]["seq_len"], config["rnn_cell_params"]["dynamics_mode"] = 40, "nest"
    config["run"]["dpointnet_version"] = "next"
    losses = {
        "rate": {"module": "LowRateFloor", "floor_hz": 20, "cell_types": "L4 Exc"},
        "voltage": {"module": "VoltageRateFloor"},
    }
    config["training"]["parameters"] = [config["training"]["parameters"][0] | {"loss_functions": losses}]
    job, digests = tickwise.load(save(column, config)), set()
    for engine in ("cpu", "reference"):
        trainer = job.trainer(engine=engine)
        digests.add(trainer.digest())
        first, second = (trainer.update().losses["evoked"] for _ in range(2))
        assert first["voltage"] == 0 < min(second.values())
        digests.add(trainer.digest())
    assert len(digests) == 2


def test_a_check_keeps_the_windows_of_the_losses(column):
    job = tickwise.load(save(column, short_config(column)))
    shortening, sizes = Shortening.of(None, {}, False), [(10**6, 1)] * 2
    del job.training.conditions[1].losses["synchrony"]
    job.training.conditions[0].losses["synchrony"].window = slice(5000, 5300)
    job.training.conditions[1].losses["rates"].tallies = [Tally("v1", spike_count, slice(4000, -2000))]
    [(first, _), (second, _)], _ = shortening.of_training(job.training, sizes, job.network, [])
    assert (first, 6000 < second < 7000) == (5300, True)


def test_a_list_of_directions_advances_with_its_own_conditions_trials(column):
    job = tickwise.load(save(column, short_config(column)))
    evoked = job.training.conditions[0]
    shown = [
        evoked.inputs["lgn"].directions_deg((0, ""), job.training.trials(step)[evoked]) for step in range(4)
    ]
    assert np.ravel(shown).tolist() == list(range(0, 360, 45))
    [inference] = job.simulations
    inference.inputs["lgn"].set_directions([1, 2, 3])
    assert inference.inputs["lgn"].directions_deg((0, ""), inference.trials).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("loss", "changes", "message"),
    [
        ("rates", {"neuropixels_df": "none.csv"}, r"rates: .*none\.csv cannot be read"),
        (
            "rates",
            {"neuropixels_df": "few.csv"},
            r"few\.csv: there are no recordings of 'L1 Htr3a', 'L2/3 Exc'",
        ),
        (
            "rates",
            {"neuropixels_df": "few.csv", "stimulus_type": "gray"},
            "no column firing_rate_sp or Spont",
        ),
        ("selectivity", {"neuropixels_df": "few.csv"}, r"few\.csv has no column OSI"),
        ("rates", {"pre_delay": 400, "post_delay": 100}, "leave nothing of a trial of 500 ticks"),
        ("rates", {"core_radius": 1e-3}, "the core holds no cell"),
        ("synchrony", {"t_start": 300, "t_end": 600}, "t_end 600 ms ends after the trial of 500 ticks"),
        ("synchrony", {"t_start": 0.2, "t_end": 0.5}, "in seconds; give it in ms"),
        ("synchrony", {"t_start": 100}, r"v1_fano_running_400ms_evoked\.npy cannot be read"),
        ("floor", {"module": "LowRateFloor", "cell_types": ["L9"]}, "names 'L9'; use some of L1 Htr3a"),
    ],
)
def test_what_a_loss_lacks_is_named_at_load(column, loss, changes, message):
    (column / "few.csv").write_text("cell_type;Ave_Rate(Hz)\nEXC_L4;3.5\n")
    config = short_config(column)
    config["training"]["parameters"][0]["loss_functions"].setdefault(loss, {}).update(changes)
    with pytest.raises(tickwise.InputError, match=message):
        tickwise.load(save(column, config))


def test_a_window_set_in_python_is_checked_before_the_first_update(column):
    job = tickwise.load(save(column, short_config(column)))
    job.training.conditions[1].losses["synchrony"].window = slice(200, 501)
    with pytest.raises(tickwise.InputError, match=r"'synchrony' of .* 'spontaneous': .* 200 to 501 does not"):
        job.trainer()


def test_unused_recordings_and_a_loss_without_gratings_are_noted(column):
    units = (column / "targets/OSI_DSI_neuropixels_v4.csv").read_text() + "L9 0.1 0.1 1 1 1\n"
    (column / "more.csv.gz").write_bytes(gzip.compress(units.encode()))
    config = short_config(column)
    evoked, spontaneous = (condition["loss_functions"] for condition in config["training"]["parameters"])
    spontaneous["osi"] = evoked["selectivity"] | {"neuropixels_df": "more.csv.gz"}
    config["inputs"]["plaid"] = config["inputs"]["gratings"]
    config["training"]["parameters"][0]["inputs"].append("plaid")
    evoked["rates"] |= {"core_mask": [True] * 150, "core_radius": 20}
    assert {
        "more.csv.gz: no cell has the type 'L9', so those units are not used.",
        "Ignored training.parameters[0].loss_functions.rates.core_radius, since core_mask gives the core.",
        "evoked shows 2 gratings, and its loss selectivity follows the first.",
        "spontaneous shows no drifting gratings, so its loss osi is 0.",
    } <= set(tickwise.load(save(column, config)).notes)


def test_recordings_are_read_as_pandas_writes_them(tmp_path):
    lines = ["id OSI DSI max_mean_rate(Hz) Ave_Rate(Hz) cell_type", '1 0.5 0.25 9 2 "L4 PV"', "2   9 3 PV_L4"]
    (tmp_path / "units.csv").write_text("\n".join([*lines, "3 1 1 0.4 0.1 PV_L4", "4 NaN 1 9 NaN PV_L4"]))
    assert recorded_rates_hz(tmp_path / "units.csv", True)["L4 PV"].tolist() == [2, 3, 0.1]
    assert recorded_selectivity(tmp_path / "units.csv") == {"L4 PV": (0.5, 0.25)}
    names = ["e23Cux2", "i5Htr3a", "ALL_L1", "e5ET", "mine"]
    assert list(map(cell_type, names)) == ["L2/3 Exc", "L5 VIP", "L1 Htr3a", "L5 Exc", "mine"]


def test_a_summary_of_another_version_is_refused(tmp_path):
    h5py.File(tmp_path / "summary.h5", "w").close()
    with pytest.raises(tickwise.InputError, match="not a V1 summary of version 1"):
        read_fits(tmp_path / "summary.h5")


def test_the_recipe_lowers_the_losses_without_silencing_layer_2_3(tmp_path, one_core):
    trainer = tickwise.load(write_v1(data_path("dpointnet/v1_components"), tmp_path, 2000)).trainer()
    records = [trainer.update() for _ in range(16)]
    for first, last in zip(records[:2], records[-2:], strict=True):
        [before], [after] = first.losses.values(), last.losses.values()
        assert after["rates"] < before["rates"] / 2
    evoked = trainer.training.conditions[0]
    fired = trainer.simulate(evoked, range(10**6, 10**6 + 8)).spikes["v1"].row
    layer = np.flatnonzero(evoked.losses["rates"].cell_types == "L2/3 Exc")
    assert np.isin(layer, fired).mean() > 0.75
