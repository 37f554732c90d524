"""Each unusual but valid way to write a model gives the plain model's spikes."""

import gzip
import re

import h5py
import numpy as np
import pytest
from sonata_models import RELAYED, dpointnet, fired, relay

import tickwise

PAIRS = ([3, 4, 5], [5, 15, 25])
WEIGHTS = {"syn_weight": [20.0] * 3}


def spikes(folder):
    return fired(tickwise.load(folder.save()).simulate(engine="reference"))


def refused(folder, message):
    with pytest.raises(tickwise.InputError, match=message):
        spikes(folder)


def written(path):
    with h5py.File(path) as file:
        return list(zip(file["spikes/cells/timestamps"], file["spikes/cells/node_ids"], strict=True))


@pytest.mark.parametrize(
    "table",
    [
        "edge_type_id reach delay note\r\n100  2.0 \r\n101 5 9.0 x\r\n",
        " edge_type_id reach delay\n0 100  2.0\n1 101 5 9.0\n",
        " edge_type_id reach delay\n 100 NULL 2.0\n 101 5 9.0\n",
        "edge_type_id reach delay\n100  2.0\n101  5   9.0 \n",
        "edge_type_id  reach  delay\n100           NULL   2.0\n",
        ",edge_type_id,reach,delay\n0,100.0,,2.0\n",
        "edge_type_id population delay\n100 other 9.0\n100 drive_cells 2.0\n",
        "edge_type_id population delay\n100 a_label 2.0\n",
        "edge_type_id delay model_template dynamics_params weight_function\n"
        "100 2.0 NULL NULL NULL\n7 NULL exp2syn absent.json unknown\n",
    ],
)
def test_a_type_table_as_it_is_saved(tmp_path, table):
    folder = relay(tmp_path)
    (tmp_path / "drive_cells_edge_types.csv").write_bytes(table.encode())
    assert spikes(folder) == [(time_ms + 1.0, node_id) for time_ms, node_id in RELAYED]


def test_files_without_type_tables(tmp_path):
    folder = relay(tmp_path)
    columns = {"model_type": [b"point_neuron"] * 3, "model_template": [b"nest:iaf_psc_delta"] * 3}
    folder.nodes("cells", [25, 5, 15], groups=[columns])
    folder.config["networks"]["nodes"][0]["node_types_file"] = None
    del folder.config["networks"]["edges"][0]["edge_types_file"]
    assert spikes(folder) == RELAYED


def test_whole_numbers_may_be_floats(tmp_path):
    folder = relay(tmp_path)
    for path in tmp_path.glob("*.h5"):
        with h5py.File(path, "r+") as file:
            names = []
            file.visit(names.append)
            for name in (name for name in names if getattr(file[name], "dtype", np.dtype("f")).kind == "u"):
                values, attributes = file[name][()].astype(np.float32), dict(file[name].attrs)
                del file[name]
                file.create_dataset(name, data=values).attrs.update(attributes)
    assert spikes(folder) == RELAYED
    folder.set("drive.h5", "spikes/drive/node_ids", 1, 3.5)
    refused(folder, r"node_ids holds 3\.5; it must hold whole numbers")


@pytest.mark.parametrize(
    "columns",
    [
        {"delay": [1.0, 2.0, 3.0]},
        {"dynamics_params/delay": [1.0, 2.0, 3.0]},
        {"dynamics_params": [b"d1.json", b"d2.json", b"d3.json"]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_each_edge_may_have_its_delay(tmp_path, columns):
    folder = relay(tmp_path)
    for delay_ms in (1, 2, 3):
        folder.json(f"synapses/d{delay_ms}.json", {"delay": delay_ms})
    folder.edges("drive", "cells", PAIRS, [{}], groups=[WEIGHTS | columns])
    assert spikes(folder) == [(4.0, 15), (7.0, 25), (8.0, 5)]


def test_a_dpointnet_edge_may_name_its_synapse_file(tmp_path):
    folder = dpointnet(tmp_path)
    by_type = tickwise.load(folder.save()).simulate(engine="reference").digest
    with h5py.File(tmp_path / "lgn_v1_edges.h5", "r+") as file:
        file["edges/lgn_v1/0/dynamics_params"] = [b"quick.json", b"late.json"] * 20
        file["edges/lgn_v1/edge_type_id"][:] = 100
    folder.replace("lgn_v1_edge_types.csv", "late.json", "absent.json")
    assert tickwise.load(folder.save()).simulate(engine="reference").digest == by_type


@pytest.mark.parametrize("place", ["table", "group", "dynamics_params"])
def test_a_receptor_may_be_a_column(tmp_path, place):
    folder = relay(tmp_path)
    folder.nodes("cells", [25, 5, 15], [folder.cell_type("glif_psc", "glif", {"tau_syn": [1.0, 2.0, 3.0]})])
    column = {"group": "receptor_type", "dynamics_params": "dynamics_params/receptor_type"}.get(place)
    types = [{} if column else {"receptor_type": receptor} for receptor in (2, 3, 1)]
    folder.edges(
        "drive", "cells", PAIRS, types, [0, 1, 2], [WEIGHTS | ({column: [2, 3, 1]} if column else {})]
    )
    assert tickwise.load(folder.save()).network.projections["drive_cells"].all_edges().port.tolist() == [
        1,
        2,
        0,
    ]


def test_a_receptor_column_that_contradicts_the_file_is_refused(tmp_path):
    folder = relay(tmp_path)
    folder.nodes("cells", [25, 5, 15], [folder.cell_type("glif_psc", "glif", {"tau_syn": [1.0, 2.0]})])
    synapse = folder.edge_type("port", {"receptor_type": 1}, receptor_type=2)
    folder.edges("drive", "cells", PAIRS, [synapse], groups=[WEIGHTS])
    refused(folder, "receptor_type 2 in its column and 1 in its dynamics_params")


def test_nests_other_parameters_pass_while_they_change_nothing(tmp_path):
    folder = relay(tmp_path)
    folder.edit_json("cells/lif.json", tau_minus=33.0, Ca=0.1, frozen=False)
    assert spikes(folder) == RELAYED
    folder.edit_json("cells/lif.json", frozen=True)
    refused(folder, "frozen is True, which is not supported")


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("units", "per_ms"), [("s", 1e-3), (b"Seconds", 1e-3), ("us", 1e3)])
def test_spike_times_follow_their_units(tmp_path, units, per_ms, dtype):
    folder = relay(tmp_path)
    with h5py.File(tmp_path / "drive.h5", "r+") as file:
        del file["spikes/drive/timestamps"]
        # As products, 0.0041 s and 0.0082 s lie just above their grid points.
        times = np.array([float(f"{time_ms * per_ms:.6g}") for time_ms in (8.2, 2.1, 4.1)], dtype)
        file.create_dataset("spikes/drive/timestamps", data=times).attrs["units"] = units
    assert spikes(folder) == [(3.1, 15), (5.1, 25), (9.2, 5)]


def test_unknown_units_are_refused(tmp_path):
    folder = relay(tmp_path)
    with h5py.File(tmp_path / "drive.h5", "r+") as file:
        file["spikes/drive/timestamps"].attrs["units"] = "steps"
    refused(folder, "has the units 'steps'; use s, ms or us")


def test_only_spikes_of_present_and_chosen_sources_play(tmp_path):
    folder = relay(tmp_path)
    drive = folder.config["inputs"]["drive"]
    drive["input_file"] = folder.spikes("more.h5", "drive", [7.0, 2.0, 4.0, 1.0], [3, 4, 5, 99])
    assert spikes(folder) == RELAYED
    drive["node_set"] = {"population": "drive", "node_id": [3, 5]}
    assert spikes(folder) == RELAYED[1:]
    drive["input_file"] = folder.spikes("others.h5", "drive", [1.0], [99])
    refused(folder, "has only spikes of ids that population 'drive' lacks")


@pytest.mark.parametrize("group", ["spikes", "spikes/drive"])
def test_the_file_of_a_silent_run_plays_nothing(tmp_path, group):
    folder = relay(tmp_path)
    with h5py.File(tmp_path / "drive.h5", "w") as file:
        file.create_group(group)
    assert spikes(folder) == []


def test_parrots_and_imprecise_times(tmp_path):
    folder = relay(tmp_path)
    drive = folder.config["inputs"]["drive"]
    drive["input_file"] = folder.spikes("near.h5", "drive", [7.0004, 1.9996, 4.0], [3, 4, 5])
    assert spikes(folder) == [(3.0, 15), (5.0, 25), (8.1, 5)]
    folder.config["run"]["precise_times"] = False
    assert spikes(folder) == RELAYED
    drive["use_parrot_neurons"] = True
    assert spikes(folder) == [(3.1, 15), (5.1, 25), (8.1, 5)]
    folder.set("near.h5", "spikes/drive/timestamps", 0, 7.01)
    refused(folder, r"7\.01 ms, off the grid")
    folder.config["run"]["allow_offgrid_spikes"] = True
    assert spikes(folder)[-1] == (8.2, 5)


def test_nwb_1_has_trials_in_ms(tmp_path):
    folder = relay(tmp_path)
    with h5py.File(tmp_path / "drive.nwb", "w") as file:
        for node_id, time_ms in ((3, 7.0), (4, 2.0), (5, 4.0)):
            file[f"processing/trial_1/spike_train/{node_id}/data"] = [time_ms]
        file["processing/trial_0/spike_train/3/data"] = [1.0]
        file.create_group("processing/trial_1/spike_train/6")
    folder.config["inputs"]["drive"] |= {"module": "nwb", "input_file": "drive.nwb"}
    refused(folder, "trial is None; give the input one of trial_0, trial_1")
    folder.config["inputs"]["drive"]["trial"] = "trial_1"
    assert spikes(folder) == RELAYED


@pytest.mark.parametrize("from_bmtk", [False, True])
def test_nwb_2_has_units_in_seconds_unless_bmtk_wrote_them(tmp_path, from_bmtk):
    folder = relay(tmp_path)
    with h5py.File(tmp_path / "drive.nwb", "w") as file:
        file["units/id"], file["units/spike_times_index"] = [5, 3, 4, 3], np.uint8([1, 2, 3, 3 + from_bmtk])
        file["units/spike_times"] = [4.0, 7.0, 2.0, 1.0] if from_bmtk else [0.004, 0.007, 0.002]
        if from_bmtk:
            file["session_description"] = "BMTK 1.2.0 generated NWB spikes file"
            file["units/population"] = ["drive", "drive", "drive", "other"]
    folder.config["inputs"]["drive"] |= {"module": "nwb", "input_file": "drive.nwb"}
    assert spikes(folder) == RELAYED


@pytest.mark.parametrize("layout", ["allen 1.0", "allen 1.1", "nwb 2"])
def test_a_sweep_injects_the_current_that_its_file_says(tmp_path, layout):
    folder = relay(tmp_path)
    samples_pa = np.repeat([0.0, 110.0, -40.0, 0.0], 100)
    with h5py.File(tmp_path / "cell.nwb", "w") as file:
        path = "stimulus/presentation/ramp" if layout == "nwb 2" else "epochs/Sweep_6/stimulus/timeseries"
        series = file.create_group(path)
        series.attrs["sweep_number"] = 6
        series["data"] = np.float32(samples_pa * (1e-12 if layout == "allen 1.0" else 1.0))
        series["data"].attrs.update(conversion=np.float32(1e-12), unit="Amps")
        series.create_dataset("starting_time", data=0.0).attrs["rate"] = 20_000.0
        file["general/generated_by"] = ["pipeline", "IVSCC", "version", layout[-3:]]
    sweep = {
        "input_type": "nwb",
        "module": "IClamp",
        "file": "cell.nwb",
        "sweep_id": "6",
        "node_set": "cells",
    }
    folder.config["inputs"]["sweep"] = sweep | {"downsample": 0.1, "sweep_window": [2.0, 12.0], "delay": 1.0}
    [clamp] = tickwise.load(folder.save()).simulations[0].clamps
    assert clamp.ticks.tolist() == [31, 61, 111]
    assert clamp.amplitudes_pa == pytest.approx([0.0, 110.0, -40.0], rel=1e-14)
    folder.config["inputs"]["sweep"]["sweep_id"] = 7
    refused(folder, "has 0 sweeps 7; give sweep_id one of its sweeps: (ramp|Sweep_6)")


def test_runs_go_on_from_each_other(tmp_path):
    folder = relay(tmp_path)
    folder.config["run"] |= {"tstop": 7.5, "n_runs": 2}
    folder.config["inputs"]["drive"]["input_file"] = [
        "drive.h5",
        folder.spikes("second.h5", "drive", [2.0], [5]),
    ]
    folder.config["output"] |= {"spikes_file": ["a.h5", "b.h5"], "spikes_file_csv": "all.csv"}
    tickwise.load(folder.save()).run(engine="reference")
    assert written(tmp_path / "output/a.h5") == RELAYED[:2]
    assert written(tmp_path / "output/b.h5") == [RELAYED[2], (10.5, 25)]
    assert len((tmp_path / "output/all.csv").read_text().splitlines()) == 1 + 4
    folder.config["run"]["n_runs"] = 3
    refused(folder, "a name of its own for each of the 3 runs")


def test_paths_as_people_type_them(tmp_path, monkeypatch):
    folder = relay(tmp_path / "home" / "model")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    folder.config["manifest"] = {"$BASE": "~\\model", "$time": "noon"}
    folder.config["components"]["morphologies_dir"] = "$UNDEFINED/morphologies"
    folder.config["output"] = {"output_dir": ".\\out_${date}", "spikes_file": "$time\\spikes.h5"}
    run = tickwise.load(folder.save()).run(engine="reference")
    [path] = [path for path in run.files if path.name == "spikes.h5"]
    assert re.fullmatch(
        r"home/model/out_\d{4}-\d\d-\d\d/noon/spikes.h5", path.relative_to(tmp_path).as_posix()
    )
    assert written(path) == RELAYED


def test_a_config_in_a_subfolder_may_count_from_the_working_folder(tmp_path, monkeypatch):
    folder = relay(tmp_path)
    (tmp_path / "configs").mkdir()
    config = folder.json("configs/run.json", folder.config | {"manifest": {"$BASE": "."}})
    monkeypatch.chdir(tmp_path)
    assert fired(tickwise.load(config).simulate(engine="reference")) == RELAYED


def test_an_included_file_adds_to_a_section_from_its_own_folder(tmp_path):
    folder = relay(tmp_path)
    (tmp_path / "parts").mkdir()
    inputs = {"drive": folder.config["inputs"]["drive"] | {"input_file": "../drive.h5"}}
    folder.json("parts/more.json", {"run": {"dt": 0.1}, "inputs": inputs})
    folder.config |= {"run": {"tstop": 6.0}, "inputs": {}, "simulation": "parts\\more.json"}
    assert spikes(folder) == RELAYED[:2]
    folder.json("parts/more.json", {"run": {"dt": 0.1, "tstop": 20.0}})
    refused(folder, r"config\.json: run\.tstop is 6\.0, but the included .*more\.json gives 20\.0; keep one")


@pytest.mark.parametrize("word", ["NaN", "nan", "NA", "N/A", "<NA>"])
def test_what_pandas_takes_for_missing_is_missing(tmp_path, word):
    folder = relay(tmp_path)
    row = dict.fromkeys(("syn_weight", "weight_function", "dynamics_params"), word) | {"delay": 1.0}
    folder.edges("drive", "cells", PAIRS, [row], groups=[WEIGHTS])
    assert spikes(folder) == RELAYED


def test_a_word_for_a_number_matters_only_in_a_type_that_is_used(tmp_path):
    folder, types = relay(tmp_path), [{"delay": 1.0}, {"delay": "unknown"}]
    folder.edges("drive", "cells", PAIRS, types, groups=[WEIGHTS])
    assert spikes(folder) == RELAYED
    folder.edges("drive", "cells", PAIRS, types, [0, 0, 1], [WEIGHTS])
    refused(folder, "column delay holds 'unknown'")


def test_each_cell_may_have_its_flags(tmp_path):
    folder = relay(tmp_path)
    folder.config["inputs"]["hold"] = {"module": "IClamp", "amp": 900.0, "delay": 1.0, "duration": 19.0}
    folder.edges("drive", "cells", PAIRS, [folder.edge_type("port", {"receptor_type": 1})], groups=[WEIGHTS])
    flags = {"after_spike_currents": [True, False, True], "spike_dependent_threshold": [0, 0, 1]}
    types = [
        folder.cell_type(
            "glif_psc", f"cell{row}", {name: bool(values[row]) for name, values in flags.items()}
        )
        for row in range(3)
    ]
    folder.nodes("cells", [25, 5, 15], types, [0, 1, 2])
    by_type = spikes(folder)
    assert len({tuple(time for time, node in by_type if node == cell) for cell in (5, 15, 25)}) == 3
    columns = {
        f"dynamics_params/{name}": values for name, values in (flags | {"frozen": [False] * 3}).items()
    }
    folder.nodes("cells", [25, 5, 15], types[1:2], groups=[columns])
    assert spikes(folder) == by_type
    folder.set("cells_nodes.h5", "nodes/cells/0/dynamics_params/spike_dependent_threshold", 0, 2)
    refused(folder, "dynamics_params/spike_dependent_threshold of its nodes file must hold 0 or 1")


@pytest.mark.parametrize("name", ["drive.dat", "drive", "drive.csv.gz"])
def test_a_table_of_spikes_may_have_any_suffix(tmp_path, name):
    folder, table = relay(tmp_path), b"timestamps population node_ids\n7 drive 3\n2 drive 4\n4 drive 5\n"
    (tmp_path / name).write_bytes(gzip.compress(table) if name.endswith(".gz") else table)
    folder.config["inputs"]["drive"] |= {"module": "csv", "input_file": name}
    assert spikes(folder) == RELAYED


def test_pointnets_other_spellings(tmp_path):
    folder = relay(tmp_path)
    folder.replace("cells_node_types.csv", "point_neuron", "point_soma")
    folder.config["inputs"]["drive"]["node_set"] = {"populations": ["drive"]}
    folder.config["simulator"] = "PointNet"
    assert spikes(folder) == RELAYED


def test_joined_files_may_spell_one_path_in_two_ways(tmp_path):
    folder = relay(tmp_path)
    (tmp_path / "parts").mkdir()
    circuit = {key: folder.config[key] for key in ("components", "networks")}
    folder.json("parts/circuit.json", circuit | {"manifest": {"$BASE": ".."}})
    folder.config["network"] = "parts/circuit.json"
    assert spikes(folder) == RELAYED
    folder.json("parts/circuit.json", circuit | {"manifest": {"$BASE": "."}})
    refused(folder, "keep one of the two")
