"""Whose a checkpoint is, when training may begin anew, and which weights are saved."""

import json
import re
import shutil

import numpy as np
import pytest
from training_cases import RATE, condition, trainable

import tickwise
from tickwise.training import Callback, Evaluation, Loss, checkpoint_progress


class Interrupts(Callback):
    def on_update(self, trainer, record):
        if trainer.n_updates == 3:
            raise KeyboardInterrupt


def interrupt(config, **options):
    with pytest.raises(KeyboardInterrupt):
        tickwise.load(config).run(callbacks=[Interrupts()], **options)


def two_configs(path, names=("a.json", "b.json"), **changes):
    """They differ only in their target rate."""
    folder, configs = trainable(path, **changes), []
    folder.config["manifest"]["$BASE"] = str(path)
    for name, rate_hz in zip(names, (30.0, 90.0), strict=True):
        folder.config["training"]["parameters"] = [condition(rate=RATE | {"firing_rate": rate_hz})]
        (path / name).parent.mkdir(exist_ok=True)
        configs.append(folder.json(name, folder.config))
    return configs


@pytest.mark.parametrize("output", [None, "elsewhere"])
def test_each_config_has_its_training_folder(tmp_path, output):
    configs, place = two_configs(tmp_path, callbacks={}), output and tmp_path / output
    first, second = (tickwise.load(config).run(place, resume=True).training for config in configs)
    assert (first.resumed_after, second.resumed_after) == (0, 0)
    assert first.digest != second.digest
    assert second.checkpoint == (place or tmp_path) / "callbacks_outputs/b/checkpoint.safetensors"
    again = tickwise.load(configs[0]).run(place, resume=True).training
    assert (again.resumed_after, again.digest) == (4, first.digest)
    assert (second.weights_folder / "v1_v1_edges.h5").exists()


@pytest.mark.parametrize("names", [("a.json", "b.json"), ("a/config.json", "b/config.json")])
def test_a_checkpoint_in_a_shared_folder_knows_its_config(tmp_path, names):
    first, second = two_configs(tmp_path, names)
    interrupt(first)
    for options in ({}, {"resume": True}):
        with pytest.raises(
            tickwise.InputError, match=f"is from {re.escape(str(first))}, so only that config .*--restart"
        ):
            tickwise.load(second).run(**options)
    assert tickwise.load(first).run(resume=True).training.resumed_after == 3


def test_a_training_resumes_in_a_copy_and_without_its_output_folder(tmp_path):
    config = trainable(tmp_path / "model", callbacks={}).save()
    interrupt(config)
    copy = shutil.copytree(tmp_path / "model", tmp_path / "copy", copy_function=shutil.copy) / config.name
    assert tickwise.load(copy).run(resume=True).training.resumed_after == 3
    shutil.rmtree(tmp_path / "copy/output")
    assert tickwise.load(copy).run(resume=True).training.resumed_after == 4


def test_an_unfinished_training_needs_a_choice_and_no_checkpoint_is_deleted(tmp_path):
    config, folder, saved = trainable(tmp_path).save(), tmp_path / "output/training", []
    for seed in range(3):
        interrupt(config, restart=True, seed=seed)
        saved.append((folder / "checkpoint.safetensors").read_bytes())
    with pytest.raises(tickwise.InputError, match=r"3 of 4 updates; pass --resume .* --restart"):
        tickwise.load(config).run()
    with pytest.raises(tickwise.InputError, match="give only one"):
        tickwise.load(config).run(resume=True, restart=True)
    names = ["checkpoint.previous.1.safetensors", "checkpoint.previous.safetensors", "checkpoint.safetensors"]
    assert [(folder / name).read_bytes() for name in names] == saved
    assert tickwise.load(config).run(restart=True).training.resumed_after == 0
    assert checkpoint_progress(folder / "checkpoint.safetensors").n_updates == 4
    assert set(saved) < {path.read_bytes() for path in folder.glob("checkpoint.*")}


def test_a_checkpoint_beyond_the_last_epoch_is_refused(tmp_path):
    folder = trainable(tmp_path)
    tickwise.load(folder.save()).run()
    folder.config["training"]["n_epochs"] = 1
    with pytest.raises(tickwise.InputError, match=r"after 4 updates, but the config asks for only 2; raise"):
        tickwise.load(folder.save()).run(resume=True)


def test_a_starting_epoch_is_refused(tmp_path):
    with pytest.raises(tickwise.InputError, match=r"starting_epoch is 3.*--resume"):
        tickwise.load(trainable(tmp_path, callbacks={"starting_epoch": 3}).save())


class Drifts(Loss):
    def __init__(self, per_update):
        self.per_update = per_update

    def evaluate(self, batch):
        n_updates = batch.memory.get("n", np.zeros(()))
        return Evaluation(self.per_update * float(n_updates), memory={"n": n_updates + 1})


@pytest.mark.parametrize(
    ("mode", "drift", "best", "inference"),
    [
        ("best", 1e6, "trained_weights", "trained_weights.latest"),
        ("best", -1e6, "trained_weights", "trained_weights"),
        ("latest", 1e6, None, "trained_weights"),
        ("all", 1e6, "trained_weights.epoch_1", "trained_weights.epoch_2"),
    ],
)
def test_run_json_names_the_best_weights_and_those_of_the_inference(tmp_path, mode, drift, best, inference):
    folder = trainable(tmp_path, callbacks={"callbacks_dir": "output", "epoch_store_weights": mode})
    job = tickwise.load(folder.save())
    job.training.conditions[0].losses["drift"] = Drifts(drift)
    run = job.run()
    record = json.loads((tmp_path / "output/run.json").read_text())["training"]
    assert (record["best_weights_folder"], record["inference_weights_folder"]) == (best, inference)
    assert {path.name for path in tmp_path.glob("output/trained*")} == {best, inference} - {None}
    for entry, name in zip(folder.config["networks"]["edges"], ("v1_v1", "lgn_v1"), strict=True):
        entry["edges_file"] = f"$BASE/output/{inference}/{name}_edges.h5"
    assert tickwise.load(folder.save()).trainer().digest() == run.training.digest


def test_the_files_of_a_longer_training_go_and_those_of_a_resumed_one_stay(tmp_path):
    folder = trainable(tmp_path, steps_per_epoch=1, callbacks={"epoch_store_weights": "all"})
    training = tmp_path / "callbacks_outputs/config"

    def epochs_after(n_epochs, **options):
        folder.config["training"]["n_epochs"] = n_epochs
        run = tickwise.load(folder.save()).run(**options)
        assert set(training.glob("trained_weights*/*")) < set(run.files)
        return sorted(path.name[-1] for path in training.glob("trained_weights*"))

    assert epochs_after(2) == ["1", "2"]
    assert epochs_after(3, resume=True) == ["1", "2", "3"]
    folder.config["training"]["callbacks"]["performance_table_csv"] = None
    assert epochs_after(1) == ["1"]
    assert not (training / "performance.csv").exists()
    # A config that no longer trains leaves what training wrote.
    folder.config["output"]["output_dir"] = "callbacks_outputs"
    epochs_after(1)
    del folder.config["training"]
    tickwise.load(folder.save()).run()
    assert (training / "trained_weights.epoch_1/v1_v1_edges.h5").exists()
