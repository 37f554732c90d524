"""Each bad input gives one line that names the cause, exit code 1, and earlier outputs untouched."""

import re
import signal
import sys

import h5py
import numpy as np
import pytest
from sonata_models import relay
from systems import needs_posix

from tickwise import load
from tickwise.cli import main

EDGES, EDGE_TYPES, IN_EDGES = "drive_cells_edges.h5", "drive_cells_edge_types.csv", "edges/drive_cells/"


def truncate(folder, name):
    content = (folder.path / name).read_bytes()
    (folder.path / name).write_bytes(content[: len(content) // 2])


def replace_dataset(folder, name, dataset, *args, **options):
    with h5py.File(folder.path / name, "r+") as file:
        attributes = dict(file[dataset].attrs)
        del file[dataset]
        if args or options:
            file.create_dataset(dataset, *args, **options).attrs.update(attributes)


def damage_a_compressed_chunk(folder):
    replace_dataset(folder, EDGES, IN_EDGES + "0/syn_weight", data=[20.0] * 3, compression="gzip")
    with h5py.File(folder.path / EDGES) as file:
        offset = file[IN_EDGES + "0/syn_weight"].id.get_chunk_info(0).byte_offset
    with (folder.path / EDGES).open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8)


def edge_type(folder, synapse=None, **columns):
    row = folder.edge_type("other", synapse or {}, syn_weight=20.0) | columns
    folder.edges("drive", "cells", ([3], [5]), [row])


def add_input(folder, **entry):
    folder.config["inputs"]["extra"] = {"module": "IClamp", "amp": 1, "delay": 1, "duration": 1} | entry


def overflow(folder):
    folder.config["run"]["dtype"] = "float32"
    folder.set(EDGES, IN_EDGES + "0/syn_weight", 1, -1e200)


def name_in_latin_1(folder):
    with h5py.File(folder.path / "drive.h5", "r+") as file:
        file["spikes"].move("drive", b"entr\xe9e")


CASES = {
    r"drive\.h5: /spikes holds the name b'entr.*not UTF-8": name_in_latin_1,
    r"cells_node_types\.csv holds zero bytes": lambda f: f.replace("cells_node_types.csv", "lif.", "lif\0"),
    r"drive_cells_edges\.h5 does not exist": lambda f: (f.path / EDGES).unlink(),
    r"cells_node_types\.csv cannot be read: No such": lambda f: (f.path / "cells_node_types.csv").unlink(),
    r"lif\.json cannot be read: No such": lambda f: (f.path / "cells/lif.json").unlink(),
    r"drive\.h5 does not exist": lambda f: (f.path / "drive.h5").unlink(),
    r"drive_cells_edges\.h5 cannot be read as HDF5.*truncated": lambda f: truncate(f, EDGES),
    r"cells_nodes\.h5 cannot be read as HDF5.*truncated": lambda f: truncate(f, "cells_nodes.h5"),
    r"drive\.h5 cannot be read as HDF5.*truncated": lambda f: truncate(f, "drive.h5"),
    r"lif\.json is not valid JSON": lambda f: truncate(f, "cells/lif.json"),
    r"drive_cells_edges\.h5 cannot be read as HDF5.*filter": damage_a_compressed_chunk,
    "no dataset 'edge_type_id'": lambda f: replace_dataset(f, EDGES, IN_EDGES + "edge_type_id"),
    "target_node_id has 2 entries; it must have 3": (
        lambda f: replace_dataset(f, EDGES, IN_EDGES + "target_node_id", data=[5, 15])
    ),
    "target_node_id names id 6, which population 'cells'": (
        lambda f: f.set(EDGES, IN_EDGES + "target_node_id", 1, 6)
    ),
    r"drive\.h5 has only spikes of ids": lambda f: f.set("drive.h5", "spikes/drive/node_ids", slice(3), 9),
    r"edge_type_id names id 7, which \S*edge_types\.csv": lambda f: f.set(
        EDGES, IN_EDGES + "edge_type_id", 0, 7
    ),
    "lacks group 4": lambda f: f.set(EDGES, IN_EDGES + "edge_group_id", 0, 4),
    "group index names entry 3": lambda f: f.set(EDGES, IN_EDGES + "edge_group_index", 0, 3),
    "lists id 5 twice": lambda f: f.set("cells_nodes.h5", "nodes/cells/node_id", 0, 5),
    "names population 'drive', but the nodes files hold cells": lambda f: f.config["networks"]["nodes"].pop(),
    "lists 'drive_cells' of .* again": lambda f: f.config["networks"]["edges"].extend(
        f.config["networks"]["edges"]
    ),
    "model_template 'nest:iaf_bw_2001' .* use one of .*nest:glif_psc": (
        lambda f: f.replace("cells_node_types.csv", "iaf_psc_delta", "iaf_bw_2001")
    ),
    "model_type 'biophysical'": lambda f: f.replace("cells_node_types.csv", "point_neuron", "biophysical"),
    "mixes virtual nodes and cells": lambda f: f.replace(
        "cells_node_types.csv", "101 point_neuron", "101 virtual"
    ),
    r"lif\.json has no number under El_reference": (
        lambda f: f.replace("cells_node_types.csv", "iaf_psc_delta", "glif_lif_psc")
    ),
    r"lif\.json: iaf_psc_delta has no parameter 'tau'": lambda f: f.edit_json("cells/lif.json", tau=3.0),
    r"lif\.json: iaf_psc_delta: C_m is -1\.0": lambda f: f.edit_json("cells/lif.json", C_m=-1.0),
    r"lif\.json: C_m is \[1, 2\]; it must be a number": lambda f: f.edit_json("cells/lif.json", C_m=[1, 2]),
    "edge type 100: weight_function 'gaussianLL'": lambda f: edge_type(f, weight_function="gaussianLL"),
    "model_template 'ht_synapse'": lambda f: edge_type(f, model_template="ht_synapse"),
    "edge type 100 has no syn_weight": lambda f: edge_type(f, syn_weight="NULL"),
    "receptor_type 2, but its target, node 5 of 'cells', takes none": lambda f: edge_type(
        f, {"receptor_type": 2}
    ),
    "receptor_type none, but its target, node 5 of 'cells', takes 1 to 1": (
        lambda f: f.nodes("cells", [5, 15, 25], [f.cell_type("glif_psc", "glif", {})])
    ),
    r"drive_cells_edges\.h5.*row 2, has syn_weight nan": (
        lambda f: f.set(EDGES, IN_EDGES + "0/syn_weight", 2, np.nan)
    ),
    r"edge_types\.csv: column syn_weight holds 'NaN'": lambda f: edge_type(f, syn_weight="NaN"),
    r"delay of 0\.04 ms, below one tick of dt = 0\.1 ms": lambda f: f.replace(EDGE_TYPES, "1.0", "0.04"),
    "no spikes of population 'drive'; it holds thalamus": (
        lambda f: f.config["inputs"]["drive"].update(input_file=f.spikes("other.h5", "thalamus", [1.0], [3]))
    ),
    r"node 3 has a spike at 0\.0 ms": lambda f: f.set("drive.h5", "spikes/drive/timestamps", 0, 0.0),
    "node 3 has a spike at nan ms": lambda f: f.set("drive.h5", "spikes/drive/timestamps", 0, np.nan),
    r"inputs\.extra\.module is 'xstim', which is not supported": lambda f: add_input(f, module="xstim"),
    r"inputs\.extra\.delay is 1\.05 ms, which is not a multiple": lambda f: add_input(f, delay=1.05),
    r"amp, delay and duration have \[2, 1, 1\] entries": lambda f: add_input(f, amp=[1, 2]),
    r"reports\.calcium\.variable_name is 'cai'": (
        lambda f: f.config.update(reports={"calcium": {"module": "membrane_report", "variable_name": "cai"}})
    ),
    "10,000,000,000,000 edges.* needs about .* GiB of memory|this config needs about": (
        lambda f: replace_dataset(f, EDGES, IN_EDGES + "source_node_id", (10**13,), "u8", chunks=(1024,))
    ),
    "1,000,000,000,000 nodes, needs about .* GiB of memory": (
        lambda f: replace_dataset(
            f, "cells_nodes.h5", "nodes/cells/node_type_id", (10**12,), "u8", chunks=(1024,)
        )
    ),
}


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["tickwise", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


@pytest.fixture
def failures(tmp_path, monkeypatch, capsys):
    """Return a function that spoils a model with outputs from before, and gives the error of each verb."""

    def errors(verbs, spoil, *options):
        folder, output = relay(tmp_path), tmp_path / "output"
        earlier = {path: path.read_bytes() for path in load(folder.save()).run(engine="reference").files}
        spoil(folder)
        for verb in verbs:
            assert command(monkeypatch, verb, folder.save(), *options) == 1, verb
            assert {path: path.read_bytes() for path in output.iterdir()} == earlier
            [line] = capsys.readouterr().err.splitlines()
            assert line.startswith("Error: ")
            yield line

    return errors


@pytest.mark.parametrize("message", CASES)
def test_bad_input(message, failures):
    of_run, of_inspect = failures(["run", "inspect"], CASES[message])
    assert re.search(message, of_run)
    assert re.search(message, of_inspect)


def test_an_infinite_state_names_the_tick_and_the_cell(failures):
    [line] = failures(["run"], overflow)
    assert re.search("tick 29 .* node 15 in 'cells'", line)


@pytest.mark.parametrize(
    "option", [("--engine", "gpu"), ("--threads", 0), ("--dtype", "int8"), ("--seed", -1), ("--route", "x")]
)
def test_a_bad_option_is_named(option, failures):
    [line] = failures(["run"], lambda folder: None, *option)
    assert option[0].strip("-") in line
    assert str(option[1]) in line


@pytest.mark.parametrize("command_line", [("diff", "x" * 300, "b"), ("build-v1", "x" * 300)])
@needs_posix("error of its own for a name that is too long")
def test_a_path_that_the_system_refuses_is_named(command_line, monkeypatch, capsys):
    assert command(monkeypatch, *command_line) == 1
    assert re.fullmatch(r"Error: .*too long: 'x+'\n", capsys.readouterr().err)


def test_sigterm_leaves_no_unfinished_file(tmp_path, monkeypatch):
    def terminate(notes):
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(sys.modules["tickwise.cli.run"], "show_notes", terminate)
    assert command(monkeypatch, "run", relay(tmp_path).save(), "--engine", "reference") == 130
    assert not list((tmp_path / "output").iterdir())
