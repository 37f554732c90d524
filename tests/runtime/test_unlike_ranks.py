"""Ranks that are slow, silent, or on hosts that differ. `scripts/hosts.py` does the same across links."""

import ctypes
import shutil
import time
from contextlib import contextmanager

import h5py
import numpy as np
import psutil
import pytest
from local_ranks import finish, needs_mpi, on_ranks, start_ranks
from sonata_models import relay
from training_cases import trainable

import tickwise
from tickwise import stimuli
from tickwise.errors import InputError
from tickwise.runtime import mpi_block
from tickwise.runtime.ranks import alone, world
from tickwise.runtime.watchdog import TIMEOUT_VARIABLE, given_timeout_s
from tickwise.sonata.manifest import Clock


def await_checkpoint(launcher, path):
    earlier = path.exists() and path.stat().st_mtime_ns
    while launcher.poll() is None and (path.exists() and path.stat().st_mtime_ns) == earlier:
        time.sleep(0.02)


@needs_mpi
def test_a_stopped_rank_is_named_and_the_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "1.5")
    config, output = tickwise.models.cuba(203).write(tmp_path), tmp_path / "out"
    options = ["--output", output, "--duration-ms", 2e7, "--checkpoint-every-s", 0.05, "--threads", 1]
    launcher = start_ranks(2, "-m", "tickwise", "run", config, *options)
    await_checkpoint(launcher, output / "checkpoint.safetensors")
    family = psutil.Process(launcher.pid).children(recursive=True)
    variables = ("PMI_RANK", "OMPI_COMM_WORLD_RANK")
    first, second = (next(p for p in family if rank in map(p.environ().get, variables)) for rank in "01")
    # A scheduler may suspend a whole job, for longer than the timeout.
    first.suspend(), second.suspend()
    time.sleep(2.0)
    first.resume(), second.resume()
    time.sleep(0.2)
    await_checkpoint(launcher, output / "checkpoint.safetensors")
    assert launcher.poll() is None
    second.suspend()

    finished = finish(launcher)
    (error,) = (line for line in finished.stderr.splitlines() if not line.startswith("Simulating"))
    assert finished.returncode == 1
    assert error.startswith("Error: rank 0 on ")
    assert "has heard nothing for 1.5 s from rank 1 on " in error
    assert "--resume" in error
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(family, 5)[1])
    assert not list(output.glob(".unfinished-*"))

    saved_ms = float(finished.stdout.partition("Saved ")[2].split()[0].replace(",", ""))
    job = tickwise.load(config, duration_ms=round(saved_ms) + 20.0)
    assert job.run(output, resume=True, threads=1).digest == job.simulate(threads=1).digest
    assert f"Going on from the checkpoint: simulation at tick {round(10 * saved_ms):,}." in job.notes


def small_run(v_m=-70.0, weight=20.0, tick=3, rate_hz=300.0, amplitude_pa=10.0):
    network = tickwise.Network(1.0)
    network.add_population("cells", 20, tickwise.cells.iaf_psc_delta(V_m=np.r_[np.full(19, -70.0), v_m]))
    for name in ("trains", "drive"):
        network.add_input(name, 1)
        chunks = [tickwise.Edges(0, np.arange(19), 20.0), tickwise.Edges(0, 19, weight)]
        network.connect(name, "cells", lambda chunks=chunks: chunks, n_edges=20)
    inputs = {"trains": stimuli.SpikeTrains([([1, 15 + tick], [0, 0])]), "drive": stimuli.Poisson(rate_hz)}
    clamps = [stimuli.Clamp("cells", [5], [amplitude_pa])]
    return tickwise.simulate(network, 30.0, inputs=inputs, clamps=clamps).digest


def refusal(function, *arguments, **options):
    with pytest.raises((InputError, SystemExit)) as caught:
        function(*arguments, **options)
    return str(caught.value)


@contextmanager
def new_block():
    with alone(), tickwise.mpi_ranks():
        yield


def with_other_code(rank):
    mpi_block._source_digest = lambda: str(rank)
    with new_block():
        pass


def differ(folder):
    rank = world().rank
    if rank == 1:
        # Unlike `time.sleep`, this keeps the interpreter lock, as a library may. It outlasts the timeout.
        ctypes.PyDLL(None).sleep(3)
    found = {"now": Clock().now, "same": small_run()}
    for name, usual in {"v_m": -70.0, "weight": 20.0, "tick": 3, "rate_hz": 300, "amplitude_pa": 10}.items():
        found[name] = refusal(small_run, **{name: usual + rank})
    found["copy"] = tickwise.load(folder / ("relay", "copy")[rank] / "config.json").simulate().digest
    found["edited"] = refusal(tickwise.load(folder / ("relay", "edited")[rank] / "config.json").run)
    trainer = tickwise.load(folder / "training/config.json").trainer(engine="reference")
    trainer.restore(folder / ("saved", "unseen")[rank])
    found["restored"] = trainer.digest()
    return found | {"version": refusal(with_other_code, rank)}


@needs_mpi
def test_a_slow_rank_is_awaited_and_unlike_copies_are_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv(TIMEOUT_VARIABLE, "1.5")
    for name in ("relay", "training"):
        (tmp_path / name).mkdir()
    config = relay(tmp_path / "relay").save()
    for name in ("copy", "edited"):
        shutil.copytree(config.parent, tmp_path / name)
    edges = next((tmp_path / "edited").rglob("*edges.h5"))
    with h5py.File(edges, "r+") as file:
        next(iter(file["edges"].values()))["source_node_id"][0] += 1
    trainer = tickwise.load(trainable(tmp_path / "training").save()).trainer(engine="reference")
    trainer.update()
    trainer.save(tmp_path / "saved")

    first, second = on_ranks(2, differ, tmp_path)
    assert first["now"] == second["now"]
    assert first["same"] == second["same"] == small_run()
    assert first["copy"] == second["copy"] == tickwise.load(config).simulate().digest
    assert first["restored"] == second["restored"] == trainer.digest()
    for case, named in {
        "v_m": "population 'cells'",
        "weight": "projection 'trains_to_cells'",
        "tick": "input of 'trains'",
        "rate_hz": "input of 'drive'",
        "amplitude_pa": "injected current",
        "edited": f"file {edges.name}",
    }.items():
        assert f"the {named} differs between rank 0 on " in first[case]
        assert first[case] == second[case]
    assert first["version"].startswith("rank 1 on ")
    assert "has another version of Tickwise than rank 0 on " in first["version"]


@pytest.mark.parametrize("text", ["0", "-5", "nan", "1 min"])
def test_a_timeout_that_cannot_be_kept_is_refused(monkeypatch, text):
    monkeypatch.setenv(TIMEOUT_VARIABLE, text)
    with pytest.raises(InputError, match=f"{TIMEOUT_VARIABLE} is '{text}'; give seconds"):
        given_timeout_s()
