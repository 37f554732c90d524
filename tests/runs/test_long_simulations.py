"""A simulation that is stopped, killed or extended gives the files of one that ran straight through."""

import errno
import gc
import json
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
from local_ranks import needs_mpi, run_command
from sonata_models import dpointnet, relay
from sonata_peer_cases import every_recordable
from systems import SIGKILL, needs_signals
from training_cases import trainable

import tickwise
from tickwise.cli.run import run_and_show
from tickwise.runs import keeper, pieces, spike_log
from tickwise.runs.simulation_checkpoint import SimulationCheckpoint
from tickwise.runtime.interrupts import Stopped, stop_signals_as_interrupt, tidying_before_a_stop
from tickwise.sonata import hdf5_output


@pytest.fixture
def model(tmp_path):
    folder = every_recordable(tmp_path / "model")
    folder.config["output"]["spikes_file_csv"] = "spikes.csv"
    folder.config["inputs"]["noise"] = {"module": "poisson_spikes", "node_set": "drive", "firing_rate": 40.0}
    return folder


def contents(folder):
    return {
        path.name: path.read_bytes() for path in folder.iterdir() if path.name not in ("run.json", "log.txt")
    }


def stop_at(share, error=Stopped):
    def progress(done):
        if done >= share:
            raise error

    return progress


def stopped(config, output, share=0.5, **options):
    with pytest.raises(KeyboardInterrupt):
        tickwise.load(config).run(output, progress=stop_at(share), **options)


def test_a_stopped_run_goes_on_to_the_same_files_on_other_threads_and_routes(model, tmp_path):
    config, out = model.save(), tmp_path / "out"
    whole = tickwise.load(config).run(tmp_path / "whole")
    assert whole.digest == tickwise.load(config).simulate().digest
    stopped(config, out, 0.3, threads=1)
    assert not (out / "spikes.h5").exists()
    stopped(config, out, 0.9, threads=2, resume=True)
    with pytest.raises(tickwise.InputError, match=r"unfinished simulation; pass --resume .* --restart"):
        tickwise.load(config).run(out)
    shares = []
    moved = shutil.copytree(model.path, tmp_path / "moved")
    run = tickwise.load(moved / "config.json").run(out, route="gather", resume=True, progress=shares.append)
    assert (run.digest, run.result.ticks, shares[0] > 0.2) == (whole.digest, range(2000), True)
    assert contents(out) == contents(tmp_path / "whole")


@pytest.mark.parametrize("lost", [None, "checkpoint.spikes", "I_syn.h5"])
def test_a_finished_run_is_extended(model, tmp_path, lost):
    config, out, shares = model.save(), tmp_path / "out", []
    whole = tickwise.load(config).run(tmp_path / "whole")
    tickwise.load(config, duration_ms=122.2).run(out)
    if lost:
        (out / lost).unlink()
    assert tickwise.load(config).run(out, resume=True, progress=shares.append).digest == whole.digest
    assert (shares[0] > 0.6) == (lost is None)
    assert contents(out) == contents(tmp_path / "whole")
    assert tickwise.load(config).run(out, resume=True, progress=pytest.fail).digest == whole.digest


def test_a_short_run_leaves_out_a_report_that_its_extension_begins(tmp_path):
    folder, shares = relay(tmp_path / "model"), []
    report = {"module": "membrane_report", "variable_name": "V_m"}
    folder.config["reports"] = {"late": report | {"start_time": 15.0}, "all": report}
    job = tickwise.load(folder.save(), duration_ms=10.0)
    assert tmp_path / "out/late.h5" not in job.run(tmp_path / "out").files
    assert "reports.late is not written" in "".join(job.notes)
    tickwise.load(folder.save()).run(tmp_path / "out", resume=True, progress=shares.append)
    tickwise.load(folder.save()).run(tmp_path / "whole")
    assert (shares[0] > 0.5, contents(tmp_path / "out")) == (True, contents(tmp_path / "whole"))
    folder.config["run"]["tstop"] = 10.0
    with pytest.raises(tickwise.InputError, match=r"reports\.late has no sample"):
        tickwise.load(folder.save())


def two_inferences(path, n_ticks=300):
    folder = dpointnet(path, n_ticks=n_ticks)
    folder.config["run"]["batch_size"] = 3
    folder.config["inputs"]["lgn"] = {"module": "poisson_spikes", "node_set": "lgn"}
    folder.config["inference"]["parameters"] = [{"name": "a"}, {"name": "b"}]
    folder.config["output"] |= {"voltages_file": "v.h5", "split_batches": True}
    return folder


def saved_ticks(folder):
    reached = SimulationCheckpoint.read(folder / "checkpoint.safetensors").reached
    return {name: at.state.tick for name, at in reached.items()}


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("step", "error", "is_long", "saved"),
    [
        ("ResultWriter.write_spikes", Stopped, False, {"a": 300}),
        ("write_details", Stopped, False, {"a": 300, "b": 300}),
        ("write_details", KeyboardInterrupt, True, {"a": 300, "b": 300}),
        ("OutputStage.commit", OSError(errno.ENOSPC, "No space"), True, {"a": 300, "b": 300}),
        ("OutputStage.commit", tickwise.InputError("a file has appeared"), True, {"a": 300, "b": 300}),
        ("OutputStage.commit", OSError(errno.ENOSPC, "No space"), False, None),
        ("ResultWriter.write_spikes", tickwise.SimulationError("it would fail again"), True, None),
    ],
)
def test_a_failure_after_the_last_piece_loses_no_long_run(tmp_path, monkeypatch, step, error, is_long, saved):
    job, out = tickwise.load(two_inferences(tmp_path / "model").save()), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(f"tickwise.runs.runner.{step}", failing(error))
        patch.setattr(keeper, "_WORTH_SAVING_SECONDS", 0.0 if is_long else 1e9)
        with pytest.raises((KeyboardInterrupt, tickwise.TickwiseError)) as stop:
            job.run(out)
    if not saved:
        # Windows may list a removed file while it is open, as the log is through the error's frames.
        error.__traceback__ = None
        del stop
        gc.collect()
        assert not any(path.is_file() for path in out.rglob("*"))
        return
    assert saved_ticks(out) == saved
    assert stop.value.__notes__[0].startswith(f"Saved {sum(saved.values())} of 600 ms")
    assert job.run(out, resume=True).digest == job.run(tmp_path / "whole").digest
    assert all(contents(out / name) == contents(tmp_path / "whole" / name) for name in "ab")


def test_a_stop_in_the_first_piece_keeps_the_inference_before(tmp_path):
    stopped(two_inferences(tmp_path / "model").save(), tmp_path / "out", 0.501)
    assert saved_ticks(tmp_path / "out") == {"a": 300}


def test_inferences_of_one_piece_each_are_saved_on_time(tmp_path):
    job = tickwise.load(two_inferences(tmp_path / "model", n_ticks=50).save())
    with pytest.raises(ZeroDivisionError):
        job.run(tmp_path / "out", checkpoint_every_s=1e-9, progress=stop_at(0.501, ZeroDivisionError))
    assert saved_ticks(tmp_path / "out") == {"a": 50}


def test_a_training_in_the_same_folder_leaves_an_unfinished_simulation_whole(tmp_path):
    folder = trainable(tmp_path)
    folder.config["output"]["voltages_file"] = "v.h5"
    training = folder.json("training.json", folder.config)
    del folder.config["training"]
    folder.config["run"]["seq_len"] = 300
    stopped(folder.save(), None, 0.9)
    tickwise.load(training).run()
    job = tickwise.load(folder.save())
    assert job.run(resume=True).digest == job.simulate().digest


def test_resume_after_an_edit_replaces_a_finished_run_unless_it_was_to_be_extended(tmp_path):
    folder = relay(tmp_path)
    first = tickwise.load(folder.save()).run(resume=True)
    folder.edit_json("cells/lif.json", V_th=0.0)
    with pytest.raises(tickwise.InputError, match=r"finished run that differs in its input files.*--restart"):
        tickwise.load(folder.save(), duration_ms=40.0).run(resume=True)
    job = tickwise.load(folder.save())
    assert job.run(resume=True).digest == job.simulate().digest != first.digest
    assert "so this one starts from 0" in "".join(job.notes)
    other = tickwise.load(folder.json("other.json", folder.config), duration_ms=np.int64(40))
    assert other.run(resume=True, seed=1).digest == other.simulate(seed=1).digest


def test_files_that_trade_their_contents_are_a_change(tmp_path):
    folder = dpointnet(tmp_path, n_ticks=300)
    stopped(folder.save(), None, 0.9)
    slow, fast = ((tmp_path / f"cells/{name}.json").read_text() for name in ("slow", "fast"))
    (tmp_path / "cells/slow.json").write_text(fast)
    (tmp_path / "cells/fast.json").write_text(slow)
    with pytest.raises(tickwise.InputError, match="differs in its input files"):
        tickwise.load(folder.save()).run(resume=True)


def test_a_run_of_a_job_that_is_older_than_its_files_is_not_taken_for_theirs(tmp_path):
    folder = relay(tmp_path)
    old = tickwise.load(folder.save())
    folder.edit_json("cells/lif.json", V_th=0.0)
    assert old.run().n_spikes == old.run(resume=True, progress=pytest.fail).n_spikes == 3
    assert tickwise.load(folder.save()).run(resume=True).n_spikes == 0


def test_the_command_says_once_that_it_went_on_even_if_nothing_was_left(tmp_path, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    config = relay(tmp_path).save()
    for _ in range(2):
        run_and_show(tickwise.load(config), Path("~/out"), resume=True)
    said = capsys.readouterr().out
    assert (said.count("Going on from the checkpoint"), said.count("3 spikes of drive")) == (1, 2)
    assert tickwise.load_run("~/out").files[0] == tmp_path / "out/run.json"


def test_a_partial_file_that_a_kill_left_does_not_hide_the_finished_one(model):
    out, shares = model.path / "output", []
    tickwise.load(model.save(), duration_ms=150.0).run()
    for name in ("checkpoint.spikes", "I_syn.h5", "gone.h5"):
        (out / f".{name}.tickwise-partial").write_bytes(b"1" * 12)
    (out / ".unfinished-0123456789ab").mkdir()
    tickwise.load(model.save()).run(resume=True, progress=shares.append)
    assert (shares[0] > 0.75, list(out.glob(".*"))) == (True, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("place", ["finalizer", "hdf5"])
def test_a_signal_waits_for_a_place_where_it_can_be_raised(tmp_path, monkeypatch, number, place):
    write, steps = hdf5_output._Disk.write, []

    def signalled_write(disk, data):
        if not steps:
            steps.append("signalled")
            signal.raise_signal(number)
            steps.append("written")
        return write(disk, data)

    with pytest.raises(KeyboardInterrupt) as stop, stop_signals_as_interrupt(), tidying_before_a_stop(True):  # noqa: PT012
        if place == "finalizer":
            weakref.finalize(set(), signal.raise_signal, number)
        else:
            monkeypatch.setattr(hdf5_output._Disk, "write", signalled_write)
            with hdf5_output.create_hdf5(tmp_path / "file.h5"):
                pass
        time.sleep(20)
    assert isinstance(stop.value, Stopped) == (number == signal.SIGTERM)
    assert place == "finalizer" or "written" in steps


SIGTERM_IN_A_SCRIPT = """
import signal, sys, tickwise
try:
    tickwise.load(sys.argv[1]).run(progress=lambda done: done > 0.9 and signal.raise_signal(signal.SIGTERM))
finally:
    print("The script went on")
"""


def test_a_script_saves_on_sigterm_and_still_dies_of_it(tmp_path):
    command = [sys.executable, "-c", SIGTERM_IN_A_SCRIPT, relay(tmp_path).save()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert done.stdout.endswith("--resume goes on from there\n")
    assert saved_ticks(tmp_path / "output") == {"simulation": 128}


def test_several_inferences_of_a_batch_go_on(tmp_path):
    folder = two_inferences(tmp_path / "model")
    whole = tickwise.load(folder.save()).run(tmp_path / "whole")
    tickwise.load(folder.save(), duration_ms=50.0).run(tmp_path / "out")
    stopped(folder.save(), tmp_path / "out", 0.4, resume=True)
    stopped(folder.save(), tmp_path / "out", 0.9, resume=True)
    assert tickwise.load(folder.save()).run(tmp_path / "out", resume=True).digest == whole.digest
    for name in "ab":
        assert contents(tmp_path / "out" / name) == contents(tmp_path / "whole" / name)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.config["inputs"]["hold"].update(amp=1.0), {}, "differs in its config"),
        (lambda f: f.edit_json("cells/cell9.json", I_e=1.0), {}, "differs in its input files"),
        (lambda f: None, {"seed": 1}, "differs in its seed"),
        (lambda f: None, {"dtype": "float32"}, "differs in its dtype"),
        (lambda f: f.config["run"].update(tstop=10.0), {}, "but this run has only 100"),
        (lambda f: (f.path / "output/.I_syn.h5.tickwise-partial").unlink(), {}, "is missing or damaged"),
        (
            lambda f: (f.path / "output/.checkpoint.spikes.tickwise-partial").write_bytes(b"1" * 999),
            {},
            "damaged",
        ),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_never_deleted(model, change, options, message):
    stopped(model.save(), None)
    saved = (model.path / "output/checkpoint.safetensors").read_bytes()
    change(model)
    with pytest.raises(tickwise.InputError, match=f"{message}.*--restart"):
        tickwise.load(model.save()).run(resume=True, **options)
    job = tickwise.load(model.save())
    assert job.run(restart=True).digest == job.simulate().digest
    assert (model.path / "output/checkpoint.previous.1/checkpoint.safetensors").read_bytes() == saved
    assert not list((model.path / "output").glob(".*partial"))


def test_a_damaged_checkpoint_and_a_users_file_are_refused(model):
    stopped(model.save(), None)
    path = model.path / "output/checkpoint.safetensors"
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(tickwise.InputError, match="is damaged"):
        tickwise.load(model.save()).run(resume=True)
    path.write_text("mine")
    with pytest.raises(tickwise.InputError, match="is not from an earlier run"):
        tickwise.load(model.save()).run(restart=True)


def test_ctrl_c_on_a_short_run_leaves_nothing_in_the_way(model):
    with pytest.raises(KeyboardInterrupt):
        tickwise.load(model.save()).run(progress=stop_at(0.5, KeyboardInterrupt))
    assert not list(model.path.glob("output/*"))


def test_many_spikes_stay_on_the_disk(tmp_path, monkeypatch):
    for module, name in (
        (spike_log, "RECORDS_PER_READ"),
        (keeper, "RECORDS_PER_READ"),
        (pieces, "_PIECE_SPIKES"),
    ):
        monkeypatch.setattr(module, name, 5000)
    folder = every_recordable(tmp_path)
    busy = folder.cell_type("iaf_psc_delta", "busy", {"I_e": 1e5, "t_ref": 0.1})
    folder.nodes("busy", np.arange(400)[::-1], [busy])
    folder.config["reports"] = {}
    job = tickwise.load(folder.save())
    simulator = tickwise.Simulator(job.network)
    expected = simulator.run(200.0, **job.simulations[0].options(simulator, {"seed": 0}))
    tracemalloc.start()
    run = job.run(simulator=simulator)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (run.digest, run.n_spikes) == (expected.digest, expected.n_spikes)
    # In memory, the columns alone would take 13 bytes for a spike.
    assert peak_bytes < 12 * run.n_spikes
    tickwise.load(folder.save(), duration_ms=10.0).run()
    assert np.array_equal(run.result.rates_hz("busy"), expected.rates_hz("busy"))
    for name, spikes in expected.spikes.items():
        assert run.result.spikes[name].to_dataframe().equals(spikes.to_dataframe())


@pytest.mark.parametrize("number", [SIGKILL, pytest.param(signal.SIGTERM, marks=needs_mpi)])
@needs_signals
def test_the_command_survives_a_signal(model, tmp_path, number):
    out = tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "tickwise",
        "run",
        model.save(),
        "--output",
        out,
        "--checkpoint-every-s",
        "0.001",
    ]
    with subprocess.Popen([*command, "--duration-ms", "1e5"], stdout=subprocess.PIPE, text=True) as process:
        while not (out / "checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        said = process.communicate(timeout=120)[0]
    assert ("--resume goes on" in said) == (number == signal.SIGTERM)
    duration_ms = (
        SimulationCheckpoint.read(out / "checkpoint.safetensors").reached["simulation"].state.tick // 10
        + 50.0
    )
    length = ["--duration-ms", str(duration_ms)]
    if number == signal.SIGTERM:
        done = run_command(2, *command[3:-2], *length, "--resume")
    else:
        done = subprocess.run(
            [*command[:-2], *length, "--resume"], capture_output=True, text=True, timeout=300
        )
    whole = tickwise.load(model.save(), duration_ms=duration_ms).run(tmp_path / "whole")
    assert f"Digest {whole.digest}" in done.stdout, done.stderr
    assert "Going on from the checkpoint" in "".join(json.loads((out / "run.json").read_text())["notes"])
    assert contents(out) == contents(tmp_path / "whole")
