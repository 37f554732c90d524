"""Trained weights keep their bits across threads, engines, edge orders, machines, kills and resumption."""

import json
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from systems import needs_signals
from training_cases import condition, trainable

import tickwise
from tickwise import models
from tickwise.training import train

OTHER_MACHINE = {
    "TICKWISE_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Nehalem",
}
EVERYTHING = {
    "training_approach": "series",
    "parameters": [condition(), condition("again")],
    "initial_state": {"module": "from_input", "inputs": ["lgn"]},
    "optimizer": {"name": "exp_adam", "global_clipnorm": 1.0},
    "learning_rate": {"schedule": "warmup_cosine", "warmup_steps": 3, "cosine_steps": 50},
    "callbacks": {"callbacks_dir": "$BASE/output/training"},
}


def write_column(folder, **changes):
    """Log-normal weights, whose plain sums would depend on order."""
    parameters = [condition(inputs=["visual", "background"])]
    options = {"n_epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "seq_len": 60, "parameters": parameters}
    options |= {key: EVERYTHING[key] for key in ("optimizer", "learning_rate")}
    options["callbacks"] = {"callbacks_dir": "output/training"}
    return models.column(100).write(folder, training=options | changes)


def trained(config, **speed):
    train(trainer := tickwise.load(config).trainer(**speed))
    return trainer.digest(), trainer.history.updates


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    config = write_column(tmp_path_factory.mktemp("column"))
    return config, trained(config, threads=1)


def test_the_digest_follows_the_weights_and_the_seed(column):
    config, (digest, _) = column
    assert len({digest, tickwise.load(config).trainer().digest(), trained(config, seed=1)[0]}) == 3


@pytest.mark.parametrize("speed", [{"threads": 2}, {"threads": 3}, {"engine": "reference"}], ids=str)
def test_threads_and_engines(column, speed):
    config, expected = column
    assert trained(config, **speed) == expected


@pytest.mark.parametrize("interval", [1, 25, None])
def test_recomputation(column, tmp_path, interval):
    assert trained(write_column(tmp_path, gradient_checkpoint_chunk_size=interval), threads=1) == column[1]


def test_shuffled_edges_and_files(column, tmp_path):
    config, rng = write_column(tmp_path), np.random.default_rng(0)
    content = json.loads(config.read_text())
    content["networks"]["edges"].reverse()
    config.write_text(json.dumps(content))
    for path in tmp_path.rglob("*_edges.h5"):
        with h5py.File(path, "r+") as file:
            [population] = file["edges"].values()
            order = rng.permutation(len(population["edge_type_id"]))
            for dataset in (member for member in population.values() if isinstance(member, h5py.Dataset)):
                dataset[:] = dataset[()][order]
    first, second = (tickwise.load(path).trainer().weights["v1_to_v1"] for path in (config, column[0]))
    assert not np.array_equal(first, second)
    assert trained(config, threads=1) == column[1]


def start(config, *arguments, **environment):
    command = [sys.executable, "-m", "tickwise", "run", config, "--threads", "1", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)


def outcome(folder):
    record = json.loads((folder / "run.json").read_text())
    files = [folder / "training/losses.csv", *sorted(folder.glob("training/trained_weights/*.h5"))]
    return record["digest"], record["losses"], [path.read_bytes() for path in files]


def read_until(process, text):
    assert any(text in line for line in process.stdout)


def test_another_machine(tmp_path):
    config = write_column(tmp_path)
    with start(config, "--output", tmp_path / "other", **OTHER_MACHINE) as process:
        process.communicate()
    tickwise.load(config).run(threads=1)
    assert outcome(tmp_path / "other") == outcome(tmp_path / "output")


@needs_signals
def test_a_run_that_is_killed_and_interrupted_resumes_in_new_processes(tmp_path):
    # It has so many epochs that every signal finds it running.
    folder = trainable(tmp_path, n_epochs=10_000, **EVERYTHING)
    config, output = folder.save(), tmp_path / "output"
    for moment, delay_s in (("Training", 0.0), ("Update", 0.003), ("Epoch", 0.05)):
        with start(config, "--resume") as process:
            read_until(process, moment)
            time.sleep(delay_s)
            process.kill()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        with start(config, "--resume") as process:
            read_until(process, "Update")
            process.send_signal(number)
            shown = process.stdout.read()
        assert process.returncode == 130
        trainer = tickwise.load(config).trainer()
        trainer.restore(output / "training/checkpoint.safetensors")
        assert f"Saved {trainer.n_updates:,} updates in" in shown
    assert not (output / "run.json").exists()
    assert not list(output.rglob(".unfinished-*"))

    folder.config["training"]["n_epochs"] = trainer.n_updates // 4 + 2
    job = tickwise.load(folder.save())
    assert job.run(resume=True).training.resumed_after == trainer.n_updates
    job.run(tmp_path / "whole")
    assert outcome(output) == outcome(tmp_path / "whole")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_checkpoint_after_every_update_holds_all_that_the_next_needs(tmp_path, dtype):
    job, path = tickwise.load(trainable(tmp_path, **EVERYTHING).save()), tmp_path / "state.safetensors"
    train(whole := job.trainer(dtype=dtype, threads=1))
    job.trainer(dtype=dtype).save(path)
    for _ in range(whole.n_updates):
        trainer = job.trainer(dtype=dtype, threads=1)
        assert trainer.restore(path) == []
        trainer.update()
        if trainer.n_updates % job.training.updates_per_epoch == 0:
            trainer.validate()
        trainer.save(path)
    assert (trainer.digest(), vars(trainer.history)) == (whole.digest(), vars(whole.history))
    assert np.array_equal(trainer.best_weights["v1_v1"], whole.best_weights["v1_v1"])
