"""Locks, open files, names and signals, as each operating system has them."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from sonata_models import relay
from systems import IS_WINDOWS, on_windows

import tickwise
from tickwise.errors import InputError
from tickwise.runs.simulation_checkpoint import SimulationCheckpoint
from tickwise.runtime.files import atomic_path, remove_leftovers
from tickwise.runtime.folder_lock import locked_folder
from tickwise.runtime.interrupts import Stopped, stop_signals_as_interrupt
from tickwise.runtime.operating_system import (
    STOP_SIGNALS,
    open_movable,
    read_at,
    relative_name,
    replace_file,
    signal_this_process,
)
from tickwise.sonata.config_files import local_path

HOLD_A_FOLDER = """
import pathlib, sys
from tickwise.runtime.files import atomic_path
from tickwise.runtime.folder_lock import locked_folder
with locked_folder(pathlib.Path(sys.argv[1])), atomic_path(pathlib.Path(sys.argv[1], "file")):
    print("held", flush=True)
    input()
"""


def test_a_process_holds_its_folder_and_unfinished_files_until_it_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_A_FOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(InputError, match="another run is writing"), locked_folder(tmp_path):
            pass
        remove_leftovers(tmp_path, is_locked=True)
        assert len(list(tmp_path.iterdir())) == 2
        holder.kill()
    with locked_folder(tmp_path):
        remove_leftovers(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_is_killed_and_resumed(tmp_path):
    config, output = relay(tmp_path).save(), tmp_path / "output"
    command = [sys.executable, "-m", "tickwise", "run", config, "--threads", "2", "--duration-ms", "1e7"]
    with subprocess.Popen([*command, "--checkpoint-every-s", "0.001"], stdout=subprocess.PIPE) as process:
        while not (output / "checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    saved = SimulationCheckpoint.read(output / "checkpoint.safetensors").reached["simulation"]
    job = tickwise.load(config, duration_ms=saved.state.tick // 10 + 20.0)
    assert job.run(resume=True).digest == job.simulate().digest
    assert "Going on from the checkpoint" in "".join(job.notes)
    assert not list(output.glob(".*"))


def test_an_open_file_is_renamed_and_replaced_under_its_reader(tmp_path):
    with open_movable(tmp_path / "first", "wb", buffering=0) as writer:
        path = replace_file(tmp_path / "first", tmp_path / "second")
        writer.write(b"old\r\n\x1a\n")
    with open_movable(path, "rb") as reader:
        with atomic_path(path) as temporary:
            temporary.write_bytes(b"new")
        assert (read_at(reader, 9, 2), path.read_bytes()) == (b"d\r\n\x1a\n", b"new")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_that_is_sent_again_stops_the_work_and_not_the_process(number):
    def work():
        signal_this_process(number)
        time.sleep(5)

    before = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(Stopped), stop_signals_as_interrupt():
        work()
    signal.signal(number, before)


def test_records_name_files_with_slashes_and_end_lines_alike(tmp_path):
    folder = relay(tmp_path)
    folder.config["output"]["spikes_file"] = "inner\\spikes.h5"
    tickwise.load(folder.save()).run(engine="reference")
    text = (tmp_path / "output/run.json").read_bytes()
    record = json.loads(text)
    assert record["simulations"][0]["spike_files"] == ["inner/spikes.h5"]
    assert record["written"]["inner/spikes.h5"]["config"] == "../config.json"
    assert b"\r" not in text


def test_a_drive_is_refused_only_where_there_are_none():
    if IS_WINDOWS:
        assert local_path("D:\\model/nodes.h5", Path("C:/here")) == Path("D:/model/nodes.h5")
        assert relative_name(Path("D:/model/config.json"), Path("C:/output")) == "D:/model/config.json"
    else:
        with pytest.raises(InputError, match="is on a Windows drive"):
            local_path("D:\\model/nodes.h5")


@on_windows
def test_an_output_whose_name_changes_case_is_not_removed_as_stale(tmp_path):
    folder = relay(tmp_path)
    for name in ("Spikes.h5", "spikes.h5"):
        folder.config["output"]["spikes_file"] = name
        tickwise.load(folder.save()).run(engine="reference")
        assert (tmp_path / "output" / name).exists()


@on_windows
@pytest.mark.parametrize("name", ["v:m.h5", "what?.h5", "aux.h5"])
def test_a_name_that_windows_forbids_is_refused_before_the_run(tmp_path, name):
    folder = relay(tmp_path)
    folder.config["output"]["spikes_file"] = f"inner/{name}"
    with pytest.raises(InputError, match="that Windows does not allow"):
        tickwise.load(folder.save()).run(engine="reference", progress=pytest.fail)


@on_windows
def test_an_output_that_is_open_elsewhere_is_refused_before_the_run(tmp_path):
    job = tickwise.load(relay(tmp_path).save())
    before = {path: path.read_bytes() for path in job.run(engine="reference").files}
    with (tmp_path / "output/spikes.h5").open("rb"), pytest.raises(InputError, match=r"spikes\.h5 is open"):
        job.run(engine="reference", progress=pytest.fail)
    assert {path: path.read_bytes() for path in (tmp_path / "output").iterdir()} == before
