"""`tickwise run` and `tickwise check` with real MPI ranks."""

import json
import signal

import h5py
import numpy as np
import psutil
import pytest
from local_ranks import finish, needs_mpi, run_command, start_ranks
from sonata_models import relay
from systems import SIGHUP, SIGKILL, needs_signals

import tickwise
from tickwise import Network, models
from tickwise.conformance import check, processes
from tickwise.runtime import ranks
from tickwise.sonata import attributes
from tickwise.stimuli import Poisson

REPORT = {"module": "membrane_report", "cells": "all", "variable_name": "V_m"}


def datasets(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: found.update({name: item[()]} if hasattr(item, "shape") else {}))
    return {name: np.asarray(values).tobytes() for name, values in found.items()}


@needs_mpi
def test_two_ranks_write_what_one_process_writes(tmp_path):
    config = models.cuba(203).write(tmp_path)
    content = json.loads(config.read_text())
    content["run"]["tstop"] = 30.0
    content["reports"] = {"voltage": REPORT | {"cells": {"model_type": "point_process"}}}
    config.write_text(json.dumps(content))
    alone = tickwise.load(config).run(tmp_path / "alone")
    assert alone.n_spikes > 10

    finished = run_command(2, "run", config, "--output", tmp_path / "shared")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Digest") == finished.stdout.count(alone.digest) == 1
    assert sorted(path.name for path in (tmp_path / "shared").iterdir()) == sorted(
        p.name for p in alone.files
    )
    for name in ("spikes.h5", "voltage.h5"):
        assert datasets(tmp_path / "shared" / name) == datasets(tmp_path / "alone" / name)
    one, two = (json.loads((tmp_path / name / "run.json").read_text()) for name in ("alone", "shared"))
    assert (one["ranks"], two["ranks"], two["notes"]) == (1, 2, one["notes"])


def test_a_rank_skips_the_rows_of_a_file_that_are_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(attributes, "ROWS_PER_READ", 2)
    monkeypatch.setattr(ranks.World, "rank", 1)
    (projection,) = tickwise.load(relay(tmp_path).save()).network.projections.values()
    ids = projection.target.node_ids
    assert [ids[chunk.target].tolist() for chunk in projection.read.onto(ids == 15)] == [[5, 15]]
    assert [ids[chunk.target].tolist() for chunk in projection.chunks_onto(ids == 15)] == [[15]]


@needs_mpi
@pytest.mark.parametrize("number", [signal.SIGTERM, SIGHUP, SIGKILL])
@needs_signals
def test_ending_one_rank_ends_all_and_keeps_earlier_outputs(tmp_path, number):
    folder = relay(tmp_path)
    earlier = {path: path.read_bytes() for path in tickwise.load(folder.save()).run().files}
    # The stopped run may have saved itself.
    del earlier[tmp_path / "output/checkpoint.safetensors"]
    folder.config["run"]["tstop"] = 2e7
    # A note says that this is ignored, and notes come with the first ticks.
    folder.config["run"]["nsteps_block"] = folder.config["unknown"] = 1
    assert tickwise.load(folder.save()).notes
    launcher = start_ranks(2, "-m", "tickwise", "run", folder.save())
    while (line := launcher.stdout.readline()) and not line.startswith("Note"):
        pass
    family = psutil.Process(launcher.pid).children(recursive=True)
    numbers = [
        [process.environ().get(name) for name in ("PMI_RANK", "OMPI_COMM_WORLD_RANK")] for process in family
    ]
    next(process for process, found in zip(family, numbers, strict=True) if "1" in found).send_signal(number)

    finished = finish(launcher)
    assert finished.returncode != 0
    assert not still_running(family)
    assert {path: path.read_bytes() for path in earlier} == earlier
    if number != SIGKILL:
        errors = [line for line in finished.stderr.splitlines() if not line.startswith("Simulating")]
        assert errors == ["Error: rank 1 of 2 was told to stop, so all ranks have stopped"]
        left = {path.name for path in (tmp_path / "output").iterdir() if path not in earlier}
        assert left <= {"checkpoint.safetensors", ".checkpoint.spikes.tickwise-partial"}


def still_running(family):
    _, alive = psutil.wait_procs(family, timeout=2)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@needs_mpi
def test_check_finds_a_result_that_depends_on_the_ranks(monkeypatch):
    monkeypatch.setattr(processes, "in_fresh_process", lambda work, timeout_s: work())
    network = Network(1.0)
    network.add_input("drive", 3)
    network.add_population("cells", 20, tickwise.cells.iaf_psc_delta())
    network.connect(
        "drive", "cells", lambda: [tickwise.Edges(np.arange(20) % 3, np.arange(20), 20.0)], n_edges=20
    )

    class DependsOnRanks(Poisson):
        def key(self, context):
            return int(ranks.world().size == 3), "drive"

    result = check(network, 20.0, inputs={"drive": DependsOnRanks(300.0)}, only=["ranks"])
    found = [(compared.name, compared.passed, compared.error) for compared in result.comparisons]
    assert found == [("2 ranks", True, None), ("3 ranks of 1 thread", False, None)]
