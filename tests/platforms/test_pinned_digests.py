"""Small runs on two threads, whose digests are pinned. `scripts/platforms.py` repeats them on other systems.

The pins are x86-64 Linux's. A new one means that users' results have moved, unless a test's network or
NumPy's generator did.
"""

import json
import shutil

import numpy as np
import pytest
from networks import mixed_circuit
from sonata_models import Folder
from training_cases import trainable
from typer.testing import CliRunner

import tickwise
from tickwise.cli import app
from tickwise.network.result import digest_of
from tickwise.runtime.interrupts import Stopped
from tickwise.runtime.threads import Workers

PINNED = {
    "circuit float64": "85089bff9d5c5cea",
    "circuit float32": "c8140204b4aab6c8",
    "circuit bfloat16": "1426bae49d24bc6f",
    "circuit float16": "3857e4a717803aee",
    "static": "fa87cc4a9f0c4530",
    "plastic": "64380411317f4709",
    "training float32": "e82a046e601d763a",
    "training float16": "c0982ade32d58d2c",
    "potential": "c443158fd060ea32",
    "layer": "5bca11cf6255968e",
}
N_CELLS, N_SOURCES, N_EDGES = 150, 20, 1500


def pointnet(path, synapse_model):
    """Two cell models, with weights that no order of floating-point additions sums alike."""
    folder, rng = (
        Folder(path, target_simulator="NEST", run={"tstop": 40.0, "dt": 0.1}),
        np.random.default_rng(3),
    )
    types = [folder.cell_type(name, name, {"I_e": 300.0}) for name in ("iaf_psc_alpha", "iaf_psc_exp")]
    folder.nodes("cells", N_CELLS, types, np.arange(N_CELLS) % 2)
    folder.nodes("drive", N_SOURCES)
    for source, size, model in (("drive", N_SOURCES, "static_synapse"), ("cells", N_CELLS, synapse_model)):
        pairs = np.divmod(np.argsort(rng.random(size * N_CELLS))[:N_EDGES], N_CELLS)
        columns = {"syn_weight": 99 * rng.random(N_EDGES), "delay": rng.integers(5, 30, N_EDGES) / 10}
        folder.edges(
            source, "cells", pairs, [folder.edge_type(source, {}, model_template=model)], 0, [columns]
        )
    folder.config["inputs"]["drive"] = {"module": "poisson_spikes", "node_set": "drive", "firing_rate": 700.0}
    folder.config["reports"] = {"v": {"module": "membrane_report", "variable_name": "V_m", "dt": 1.0}}
    return folder.save()


def run(config, *options):
    done = CliRunner().invoke(app, ["run", str(config), "--engine", "cpu", "--threads", "2", *options])
    if done.exception:
        raise done.exception
    return json.loads((config.parent / "output/run.json").read_bytes())


@pytest.fixture
def teams(monkeypatch):
    """The sizes of the teams that have met at a barrier."""
    sizes, together = set(), Workers.together

    def counting(workers, function):
        sizes.add(workers.n_threads)
        return together(workers, function)

    monkeypatch.setattr(Workers, "together", counting)
    return sizes


def test_a_circuit_of_many_cell_models(engine, dtype):
    assert (
        mixed_circuit().run(engine=engine, dtype=dtype, threads=2).digest[:16] == PINNED[f"circuit {dtype}"]
    )


def test_a_static_simulation(tmp_path, teams):
    record = run(pointnet(tmp_path, "static_synapse"))
    assert (record["digest"][:16], teams) == (PINNED["static"], {2})
    assert record["n_spikes"] > 2 * N_CELLS


def test_a_plastic_simulation_that_is_stopped_moved_and_resumed(tmp_path, teams):
    def stop(share):
        if share > 0.5:
            raise Stopped

    config = pointnet(tmp_path / "first", "stdp_synapse")
    with pytest.raises(Stopped):
        tickwise.load(config).run(engine="cpu", threads=2, checkpoint_every_s=1e-3, progress=stop)
    record = run(shutil.move(config.parent, tmp_path / "déplacé 移") / config.name, "--resume")
    assert (record["digest"][:16], teams) == (PINNED["plastic"], {2})
    assert "Going on from the checkpoint" in "".join(record["notes"])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_training_that_is_resumed(tmp_path, dtype):
    folder = trainable(tmp_path, n_epochs=1)
    run(folder.save(), "--dtype", dtype)
    folder.config["training"]["n_epochs"] = 2
    training = run(folder.save(), "--dtype", dtype, "--resume")["training"]
    assert (training["weights_digest"][:16], training["resumed_after"]) == (PINNED[f"training {dtype}"], 2)
    assert training["checkpoint"] == "training/checkpoint.safetensors"


def test_the_forces_of_a_potential():
    from ase.build import bulk

    from tickwise.potential import EXAMPLE_MODEL, DeepPotential

    atoms = bulk("Cu", a=3.6, cubic=True)
    atoms.positions += np.random.default_rng(0).integers(-9, 10, (4, 3)) / 100
    atoms.calc = DeepPotential(EXAMPLE_MODEL, threads=2)
    assert digest_of([atoms.get_potential_energies(), atoms.get_forces()])[:16] == PINNED["potential"]


def test_a_layer_for_pytorch_and_its_gradient():
    torch = pytest.importorskip("torch")
    from tickwise.nn import CellLayer

    current = torch.from_numpy(np.random.default_rng(0).random((20, 3, 37), np.float32)).requires_grad_()
    spikes = CellLayer(tickwise.cells.leaky(beta=0.9))(current)
    spikes.backward(current.detach())
    assert 0.1 < spikes.mean() < 0.9
    assert digest_of([spikes.detach().numpy(), current.grad.numpy()])[:16] == PINNED["layer"]
