"""A run replaces and removes only what an earlier run wrote, and nothing that it reads."""

import json
import os
import shutil
import signal
import subprocess
import sys

import h5py
import pytest
from sonata_models import relay
from systems import needs_links, needs_posix, needs_signals
from training_cases import trainable

import tickwise
from tickwise.report import write_report
from tickwise.runtime.files import Staging

REPORT = {"module": "membrane_report", "variable_name": "V_m"}
EVERY_OUTPUT = [
    "checkpoint.safetensors",
    "checkpoint.spikes",
    "log.txt",
    "run.json",
    "run_details.h5",
    "spikes.csv",
    "spikes.h5",
    "sub/v.h5",
]


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def with_every_output(path):
    folder = relay(path)
    folder.config["output"] |= {"spikes_file_csv": "spikes.csv", "log_file": "log.txt"}
    folder.config["reports"] = {"v": REPORT | {"file_name": "sub/v.h5"}}
    return folder


def run(config, *arguments, **options):
    return tickwise.load(config).run(*arguments, engine="reference", **options)


def require_refusal(config, root, message, *arguments, **options):
    before = contents(root)
    with pytest.raises(tickwise.InputError, match=message.replace("/", r"[/\\]")):
        run(config, *arguments, progress=lambda share: pytest.fail("the run started"), **options)
    assert contents(root) == before


def test_no_file_of_a_model_can_be_named_as_an_output(tmp_path):
    folder = relay(tmp_path)
    folder.config["node_sets_file"] = str(folder.json("sets.json", {"driving": {"population": "drive"}}))
    folder.config["inputs"]["drive"]["node_set"] = "driving"
    networks = {"manifest": folder.config["manifest"], "networks": folder.config.pop("networks")}
    folder.config["network"] = str(folder.json("circuit.json", networks))
    folder.save()
    names = sorted(contents(tmp_path))
    assert len(names) == 12
    for name in names:
        folder.config["output"] = {"output_dir": "$BASE", "spikes_file": name}
        require_refusal(folder.save(), tmp_path, f"would replace .*{name}, which the config reads; give")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("link_is_input", [True, False])
@needs_links
def test_an_earlier_output_that_is_now_an_input_is_kept_under_any_name(tmp_path, link, link_is_input):
    folder = relay(tmp_path)
    run(folder.save())
    output, alias = tmp_path / "output/spikes.h5", tmp_path / "alias.h5"
    if link_is_input:
        link(output, alias)
    else:
        link(output.rename(alias), output)
    job = tickwise.load(folder.save())
    job.input_files.add(alias)
    with pytest.raises(tickwise.InputError, match=r"spikes\.h5, which the config reads as \S*alias\.h5"):
        job.run()
    folder.config["output"]["spikes_file"] = "next.h5"
    job = tickwise.load(folder.save())
    job.input_files.add(alias)
    job.run(engine="reference")
    assert output.samefile(alias)


def test_trained_weights_that_the_config_goes_on_from_are_kept(tmp_path):
    folder = trainable(tmp_path)
    weights = run(folder.save()).training.weights_folder
    folder.config["networks"]["edges"][0]["edges_file"] = str(weights / "v1_v1_edges.h5")
    require_refusal(folder.save(), tmp_path, r"v1_v1_edges\.h5, which the config reads")
    folder.config["training"]["callbacks"]["sonata_output_dir"] = "second"
    run(folder.save())
    assert list(contents(weights)) == ["v1_v1_edges.h5"]


@pytest.mark.parametrize("name", EVERY_OUTPUT)
@pytest.mark.parametrize("follows_a_run", [False, True])
def test_a_users_file_is_not_replaced(tmp_path, name, follows_a_run):
    folder = with_every_output(tmp_path)
    folder.config["output"]["overwrite_output_dir"] = True
    if follows_a_run:
        run(folder.save())
    (tmp_path / "output/sub").mkdir(parents=True, exist_ok=True)
    (tmp_path / "output" / name).write_text('{"versions": {"tickwise": "mine"}}')
    require_refusal(folder.save(), tmp_path, f"the output .*{name} .*; move it, or choose another output")


def test_an_output_that_was_added_to_is_neither_replaced_nor_removed(tmp_path):
    folder = with_every_output(tmp_path)
    run(folder.save())
    with h5py.File(tmp_path / "output/sub/v.h5", "a") as file:
        file["analysis"] = [1.0]
    require_refusal(folder.save(), tmp_path, r"v\.h5 has changed since Tickwise wrote it")
    del folder.config["reports"]
    run(folder.save())
    assert (tmp_path / "output/sub/v.h5").exists()


@pytest.mark.parametrize(
    "name",
    [
        "losses.csv",
        "performance.csv",
        "checkpoint.safetensors",
        "tickwise-training.json",
        "trained_weights",
        "trained_weights/v1_v1_edges.h5",
        "trained_weights.latest/v1_v1_edge_types.csv",
    ],
)
def test_a_users_file_in_the_training_folder_is_not_replaced(tmp_path, name):
    config = trainable(tmp_path, callbacks={"callbacks_dir": "logs"}).save()
    (tmp_path / "logs" / name).parent.mkdir(parents=True)
    (tmp_path / "logs" / name).write_text("mine")
    require_refusal(config, tmp_path, f"logs/{name} .*; move it", restart=True)


def test_a_users_file_is_not_moved_to_make_room_for_the_previous_checkpoint(tmp_path):
    run(config := trainable(tmp_path).save())
    (tmp_path / "output/training/checkpoint.previous.safetensors").write_text("mine")
    require_refusal(config, tmp_path, r"previous\.safetensors exists, and is not a checkpoint")


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path):
    mine = tmp_path / "output/spikes.h5"
    with pytest.raises(tickwise.InputError, match=r"spikes\.h5 exists"):
        run(relay(tmp_path).save(), progress=lambda share: mine.write_text("mine"))
    assert contents(tmp_path / "output") == {"spikes.h5": b"mine"}


@pytest.mark.parametrize("make", [lambda path: os.mkfifo(path), lambda path: path.symlink_to("nowhere")])
@needs_posix("named pipes among its files")
def test_a_pipe_or_a_loose_link_is_not_replaced(tmp_path, make):
    (tmp_path / "output").mkdir()
    make(tmp_path / "output/spikes.h5")
    require_refusal(relay(tmp_path).save(), tmp_path, r"spikes\.h5 exists")


def test_stale_files_go_also_from_a_copy_of_the_folder(tmp_path):
    folder = with_every_output(tmp_path / ("café" if sys.platform != "linux" else os.fsdecode(b"caf\xe9")))
    run(folder.save())
    write_report(folder.path / "output")
    (folder.path / "output/mine.txt").write_text("mine")
    run(folder.save())
    original, before = folder.path, contents(folder.path)
    assert "output/report.html" in before
    folder.path = shutil.copytree(original, tmp_path / "copy", copy_function=shutil.copy)
    del folder.config["reports"], folder.config["output"]["spikes_file_csv"]
    folder.config["run"]["tstop"] = 4.0
    (job := tickwise.load(folder.save())).run(engine="reference")
    left = [
        "checkpoint.safetensors",
        "checkpoint.spikes",
        "log.txt",
        "mine.txt",
        "run.json",
        "run_details.h5",
        "spikes.h5",
    ]
    assert sorted(os.listdir(folder.path / "output")) == left
    assert any("does not write spikes.csv, sub/v.h5" in note for note in job.notes)
    assert contents(original) == before


def test_a_record_cannot_have_files_outside_its_folder_removed(tmp_path):
    folder = relay(tmp_path)
    folder.config["output"]["spikes_file_csv"] = "../spikes.csv"
    run(folder.save())
    shutil.copytree(tmp_path / "output", tmp_path / "copy")
    run(folder.save(), tmp_path / "copy")
    assert (tmp_path / "spikes.csv").exists()


def test_another_configs_files_stay_unless_the_folder_is_to_be_emptied(tmp_path):
    folder = with_every_output(tmp_path)
    first = folder.json("first.json", folder.config)
    run(first)
    (tmp_path / "output/mine.txt").write_text("mine")
    folder.config |= {"reports": {}, "output": {"spikes_file": "spikes.h5"}}
    for _ in range(2):
        (job := tickwise.load(folder.save())).run(engine="reference")
    assert sorted(contents(tmp_path / "output")) == sorted([*EVERY_OUTPUT, "mine.txt"])
    assert any("keeps log.txt, spikes.csv, sub/v.h5 from other runs" in note for note in job.notes)
    run(first)
    folder.config["output"]["overwrite_output_dir"] = True
    run(folder.save())
    assert sorted(contents(tmp_path / "output")) == [
        "checkpoint.safetensors",
        "checkpoint.spikes",
        "mine.txt",
        "run.json",
        "run_details.h5",
        "spikes.h5",
    ]


def test_without_overwrite_results_even_our_files_stay(tmp_path):
    folder = relay(tmp_path)
    folder.config["output"]["overwrite_results"] = False
    run(folder.save())
    require_refusal(folder.save(), tmp_path, "overwrite_results is false")


KILLED_AT_A_RENAME = """
import os, pathlib, signal, sys
import tickwise

replace, n_left = pathlib.Path.replace, int(sys.argv[2])

def dying(self, target):
    global n_left
    n_left -= "output" in target.parts
    if n_left < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)

pathlib.Path.replace = dying
tickwise.load(sys.argv[1]).run(engine="reference", dtype="float32")
"""


@pytest.mark.parametrize("n_renames", [0, 4])
@needs_signals
def test_a_killed_run_stops_no_other_and_its_leftovers_go(tmp_path, n_renames):
    config = with_every_output(tmp_path).save()
    run(config)
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, config, str(n_renames)])
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("output/.unfinished-*"))
    for name in (".unfinished-0123456789ab.h5", ".unfinished-thoughts.txt"):
        (tmp_path / "output" / name).write_text("text")
    run(config)
    assert sorted(contents(tmp_path / "output")) == [".unfinished-thoughts.txt", *EVERY_OUTPUT]
    assert set(json.loads((tmp_path / "output/run.json").read_text())["written"]) < set(EVERY_OUTPUT)


def test_the_unfinished_file_of_a_live_writer_stays(tmp_path):
    with Staging() as staging:
        staging.add(tmp_path / "output/mine.txt").write_text("mine")
        run(relay(tmp_path).save())
        staging.commit()
    assert (tmp_path / "output/mine.txt").read_text() == "mine"
