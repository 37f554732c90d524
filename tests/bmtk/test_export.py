import dataclasses
import json
import shutil
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import tickwise
from tickwise import Edges, InputError, Network, cells, models
from tickwise.bmtk import export_nodes
from tickwise.cells.model import SOLVER, CellModel
from tickwise.models import v1_column
from tickwise.network import InDegree, Normal, Uniform
from tickwise.stimuli import Poisson, SpikeTrains

SMALL = {
    "microcircuit": partial(models.microcircuit, 0.02),
    "cuba": partial(models.cuba, 200),
    "column": partial(models.column, 200),
}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", SMALL)
def test_a_reloaded_model_gives_its_own_spikes_and_state(name, tmp_path, monkeypatch):
    monkeypatch.setattr(v1_column, "CHUNK_EDGES", 5000)
    model = SMALL[name](seed=3)
    model = dataclasses.replace(model, duration_ms=100.0)
    model.write(tmp_path / "written")
    job = tickwise.load((tmp_path / "written").rename(tmp_path / "moved") / "config.json")
    direct = model.simulate()
    assert sum(map(len, direct.spikes.values())) > 10
    assert job.simulate().digest == direct.digest
    assert not [note for note in job.notes if "Ignored" in note or "rounded" in note or "cut" in note]


def test_dpointnet_weights_are_in_picoamperes_and_node_types_name_the_classes(tmp_path):
    model = SMALL["column"]()
    model.write(tmp_path)
    header, first, *rest = (tmp_path / "network/v1_node_types.csv").read_text().splitlines()
    assert len(rest) + 1 == len(model.classes)
    assert (
        dict(zip(header.split(), first.split(), strict=True)).items()
        >= {"pop_name": "L1Vip", "ei": "i"}.items()
    )
    cell = json.loads((tmp_path / "components/cell_models/v1_L1Vip.json").read_text())
    with h5py.File(tmp_path / "network/bkg_to_v1_edges.h5") as file:
        weight_pa = file["edges/bkg_to_v1/0/syn_weight"][0]
    weight = model.network.projections["bkg_to_v1"].all_edges().weight[0]
    assert weight_pa == float(weight) * (cell["V_th"] - cell["E_L"])


def test_writing_again_replaces_its_own_files_and_leaves_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for model in (models.cuba(100), models.column(100), models.cuba(150)):
        config = model.write(tmp_path)
    assert tickwise.load(config).network.n_cells == 150
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["config.json", "network/cells_to_cells_edges.h5", "tickwise-export.json"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name, edited):
    if edited:
        models.cuba(100).write(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} .*choose another folder"):
        models.cuba(150).write(tmp_path)
    assert contents(tmp_path) == before


def test_an_interrupted_write_leaves_the_earlier_model_whole(tmp_path):
    models.cuba(100).write(tmp_path)
    before = contents(tmp_path)

    def interrupted():
        yield tickwise.Edges(0, 1, 1.0)
        raise KeyboardInterrupt

    model = models.cuba(150)
    model.network.connect("cells", "cells", interrupted, n_edges=2)
    with pytest.raises(KeyboardInterrupt):
        model.write(tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_and_a_file_in_the_folders_place_are_named(tmp_path, monkeypatch):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="taken cannot be written"):
        models.cuba(100).write(tmp_path / "taken")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**30))
    with pytest.raises(InputError, match=r"need up to 7\.2 GiB, but .* has 1\.0 GiB free"):
        models.microcircuit().write(tmp_path)


def reloaded(network, folder, duration_ms=30, **options):
    """Write a network, require the same digest of the files, and return their job."""
    job = tickwise.load(tickwise.write_sonata(network, folder, duration_ms=duration_ms, **options))
    options.pop("simulator", None)
    result = tickwise.simulate(network, duration_ms, engine="reference", **options)
    assert job.simulate(engine="reference").digest == result.digest
    assert not [note for note in job.notes if "Ignored" in note or "rounded" in note or "moved" in note]
    return job


@pytest.mark.parametrize("simulator", ["PointNet", "DPointNet"])
@pytest.mark.parametrize(
    "stimulus",
    [
        SpikeTrains([([0, 2, 2, 99], [0, 1, 1, 2])]),
        Poisson(5000.0),
        Poisson([0, 900, 400], stream="all/noise"),
        Poisson(900.0, stream="all/noise"),
        Poisson(900.0, stream="all/noise", seed=1),
        Poisson(900.0, stream="all/noise", stop_ms=9),
        Poisson(0.0),
    ],
)
def test_any_input_comes_back_the_same(tmp_path, stimulus, simulator):
    network = Network(0.3)
    network.add_input("all", [7, 2, 30])
    network.add_input("silent", 3)
    network.add_population("cells", 2, cells.glif3(V_th=-46.0, E_L=-78.0))
    for source in ("all", "silent"):
        network.connect_dense(source, "cells", Uniform(0, 0.1))
    assert (
        reloaded(network, tmp_path, inputs={"all": stimulus}, seed=4, simulator=simulator).simulator
        == simulator
    )


@pytest.mark.parametrize(
    "model", [m for m in vars(cells).values() if isinstance(m, CellModel)], ids=lambda m: m.name
)
@pytest.mark.parametrize("delay_ms", [0.0, 1.0])
def test_every_cell_comes_back_the_same(tmp_path, model, delay_ms):
    varied = [
        {name: Uniform(0.9 * value, value)}
        for name, value in model.defaults.items()
        if type(value) is float and 0 < value < np.inf
    ]
    network = Network(0.5)
    network.add_input("in", 4)
    population = network.add_population("cells", 3, model(**next(iter(varied), {})))
    dynamics = population.groups[0].dynamics
    weight = Uniform(0.0, 0.02) if dynamics.least_weight == 0 else Normal(0.01, 0.02)
    for port in range(1 if dynamics.ports_by_sign else dynamics.n_ports):
        network.connect_dense("in", "cells", weight, port=port, delay_ms=delay_ms)
    # The reference engine's solver is slow, so its cells get their 15 spikes a source in fewer ticks.
    duration_ms = 2.5 if SOLVER in dynamics.needs else 30.0
    reloaded(network, tmp_path, duration_ms, inputs={"in": Poisson(15_000 / duration_ms)}, dtype="float32")


def test_a_mixed_network_comes_back_with_its_attributes(tmp_path, monkeypatch):
    monkeypatch.setattr(export_nodes, "_MAX_VALUES_PER_FILE", 3)
    network = Network(0.1)
    attributes = {
        "layer": ["4", "2/3", "", "4", "5 a", "ü", "4"],
        "ei": list("eeeeeei"),
        "x": np.arange(7) / 3,
        "core": np.arange(7) > 2,
    }
    groups = [
        (
            cells.iaf_psc_alpha(I_e=Uniform(400, 900), V_min=[-np.inf, -80, -np.inf, -np.inf, -np.inf]),
            [5, 0, 2, 3, 6],
        ),
        (cells.glif_psc(tau_syn=[Uniform(1, 2), 5.0]), [4, 1]),
    ]
    network.add_input("in put", 3, attributes={"pop_name": ["1", "2", "2"], "node_type_id": [7, 9, 9]})
    network.add_population("a b", [9, 3, 5, 100, 2, 8, 1], groups, attributes=attributes)
    network.add_population("A_b", 2, cells.glif3(tau_basis=[1.0, 4.0], input_gain=2.0))
    chunks = [
        Edges([0, 1], [4, 1], np.float32(90.1), port=[1, 0]),
        Edges([], [], []),
        Edges(2, [0, 5], [-30.1, 0.1], 3),
    ]
    network.connect("in put", "a b", lambda: chunks)
    network.connect_dense("a b", "a b", Normal(0, 90), delay_ms=Uniform(0.1, 2), dtype="bfloat16")
    network.connect_sparse(
        "a b", "A_b", InDegree(4), 0.2, basis=[[1, 0], [0.3, 0.7]], synapse_type=np.greater
    )
    job = reloaded(network, tmp_path, inputs={"in put": Poisson(2000.0)})
    for name, population in network.populations.items():
        for key, values in population.attributes.items():
            np.testing.assert_array_equal(job.network.populations[name].attributes[key], values, strict=True)
    # What was loaded can be written again.
    reloaded(job.network, tmp_path / "again", inputs={"in put": Poisson(2000.0)})


def test_per_cell_values_stand_where_bmtk_reads_them(tmp_path):
    network = Network(0.1)
    network.add_population("cells", 3, [(cells.iaf_psc_exp(I_e=[3.0, 1.0, 2.0]), [2, 0, 1])])
    network.add_population("glif", 2, cells.glif_psc(tau_syn=[[1.0], [2.0]]))
    reloaded(network, tmp_path)
    written = json.loads((tmp_path / "components/cell_models/cells_0.json").read_text())
    assert (written["I_e"], written["tau_m"]) == ([1.0, 2.0, 3.0], 10.0)
    # NEST deals out lists only if some number is one, and then all of them.
    written = json.loads((tmp_path / "components/cell_models/glif_0.json").read_text())
    assert (written["tau_syn"], written["asc_r"], written["g"]) == (
        [[1.0], [2.0]],
        [[1.0, 1.0]] * 2,
        [9.43] * 2,
    )


def test_a_long_delay_keeps_its_tick(tmp_path):
    network = Network(0.1)
    network.add_population("cells", 1, cells.iaf_psc_exp())
    network.connect(
        "cells", "cells", lambda: [Edges(0, 0, 1.0, 3), Edges(0, 0, 1.0, range(2**24 - 9, 2**24))]
    )
    [loaded] = tickwise.load(tickwise.write_sonata(network, tmp_path)).network.projections.values()
    assert loaded.all_edges().delay_ticks.tolist() == [3, *range(2**24 - 9, 2**24)]


@pytest.mark.parametrize(
    ("parameters", "delay_ms", "refusal"),
    [
        ({}, 0, None),
        ({"V_th": -46.85}, 1, "the input edges 'in_to_cells' have a delay"),
        ({"V_th": -46.85, "v_init": 0.5}, 0, "'cells' sets v_init"),
    ],
)
def test_dpointnet_is_chosen_only_where_it_holds_the_network(tmp_path, parameters, delay_ms, refusal):
    network = Network(1.0)
    network.add_input("in", 30)
    network.add_population("cells", 3, cells.glif3(**parameters))
    weights = network.connect_dense("in", "cells", Uniform(0, 0.1), delay_ms=delay_ms).all_weights()
    assert reloaded(network, tmp_path, inputs={"in": Poisson(100.0)}).simulator == "PointNet"
    if refusal:
        with pytest.raises(InputError, match=refusal):
            tickwise.write_sonata(network, tmp_path, simulator="DPointNet")
    else:
        job = tickwise.load(tickwise.write_sonata(network, tmp_path, simulator="DPointNet"))
        np.testing.assert_array_max_ulp(job.network.projections["in_to_cells"].all_weights(), weights, 1)


def test_a_users_cell_is_written_and_never_loads_as_a_built_in_one(tmp_path):
    @cells.cell_model(parameters={"beta": 1.0}, state={"v": 0.0})
    def leaky(p, s, i):
        return {"v": p.beta * i.ports[0]}, cells.ops.spike(s.v - 0.5)

    network = Network(1.0)
    network.add_population("cells", 2, leaky())
    with pytest.raises(
        InputError, match="model_template 'python:leaky' of population 'cells' is not supported"
    ):
        tickwise.load(tickwise.write_sonata(network, tmp_path))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("more", {"dtype": "float32"}, "'more' sets dtype, which a config cannot hold"),
        ("L2/3", {}, "'L2/3' cannot be a name in SONATA"),
        ("more", {"attributes": {"I_e": 5.0}}, "'I_e' of 'more' .* contradicts the parameter I_e"),
        ("more", {"attributes": {"modeltype": "a"}}, "would be taken for model_type"),
        ("more", {"attributes": {"a/b": 1}}, "no name in HDF5"),
        ("more", {"attributes": {"tag": "a\0b"}}, "'tag' of 'more' cannot be written"),
    ],
)
def test_what_the_files_would_lose_is_refused(tmp_path, name, options, message):
    network = Network(1.0)
    network.add_population(name, 1, cells.iaf_psc_exp(), **options)
    with pytest.raises(InputError, match=message):
        tickwise.write_sonata(network, tmp_path)
    assert not contents(tmp_path)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("network/in_to_cells_edge_types.csv", "edge_type_id", "nsyns edge_type_id", "nsyns means nothing"),
        ("components/synaptic_models/in_to_cells_1.json", "basis_weights", "basis_weight", "basis_weights"),
    ],
)
def test_an_edit_that_native_edges_would_ignore_is_refused(tmp_path, file, old, new, message):
    network = Network(1.0)
    network.add_input("in", 1)
    network.add_population("cells", 1, cells.leaky())
    network.connect_dense("in", "cells", 1.0)
    config = tickwise.write_sonata(network, tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new).replace("\n1 ", "\n2 1 "))
    with pytest.raises(InputError, match=message):
        tickwise.load(config)
