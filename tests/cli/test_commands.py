"""The command as a user starts it."""

import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from sonata_models import relay
from systems import needs_posix
from typer.testing import CliRunner

import tickwise
from tickwise.cli import app


def start(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], text=True, timeout=120, **options)


def test_run_in_a_pipe_writes_plain_lines_and_loads_no_heavy_library(tmp_path):
    folder = relay(tmp_path)
    folder.config["author"] = "me"
    config = folder.save()
    options = ["--output", tmp_path / "out", "--dtype", "float32", "--seed", 3, "--threads", 1]
    done = start("-X", "importtime", "-m", "tickwise", "run", config, *options, capture_output=True)
    assert done.returncode == 0
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert [record[key] for key in ("dtype", "seed", "threads")] == ["float32", 3, 1]
    assert f"Digest {tickwise.load(config).simulate(dtype='float32').digest}" in done.stdout
    assert done.stdout.count("Note: Ignored author.") == 1
    assert "Simulating 100%" in done.stderr
    assert not {"\x1b", "\r"} & set(done.stdout + done.stderr)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "h5py" in imported
    assert not imported & {"matplotlib", "pandas", "torch"}


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_run_on_a_terminal_draws_a_bar(tmp_path):
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "tickwise", "run", relay(tmp_path).save()], stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        while b"100%" not in shown and (more := os.read(screen, 2**16)):
            shown += more
    os.close(screen)
    assert process.returncode == 0
    assert "━" in shown.decode(errors="replace")


def test_a_disk_that_fills_up_gives_an_error_and_keeps_the_earlier_outputs(tmp_path):
    resource = pytest.importorskip("resource")
    folder = relay(tmp_path)
    folder.config["run"]["tstop"] = 1000.0
    folder.config["reports"] = {"voltage": {"module": "membrane_report", "variable_name": "V_m"}}
    before = {path: path.read_bytes() for path in tickwise.load(folder.save()).run().files}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = start("-m", "tickwise", "run", folder.save(), capture_output=True, preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: the outputs cannot be written")
    assert "Traceback" not in done.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "output").iterdir()} == before


def test_the_version_needs_no_numerical_library():
    done = start("-X", "importtime", "-m", "tickwise", "--version", capture_output=True)
    assert done.stdout == f"tickwise {version('tickwise')}\n"
    assert "numpy" not in done.stderr


@needs_posix("file names with control characters")
def test_inspect_shows_the_model_and_writes_nothing(tmp_path):
    folder = relay(tmp_path)
    folder.replace("drive_cells_edge_types.csv", "1.0", "1.04")
    folder.nodes("[red]odd\x1b[0m", 2)
    shown = CliRunner().invoke(app, ["inspect", str(folder.save())]).output
    rows = [line.split() for line in shown.splitlines()]
    assert ["cells", "3", "3", "iaf_psc_delta"] in rows
    assert [r"[red]odd\x1b[0m", "2", "virtual"] in rows
    assert ["drive_cells", "drive", "cells", "3"] in rows
    assert "Note: drive_cells: 3 delays were rounded to the nearest tick, by at most 0.04 ms." in shown
    assert "Memory: about" in shown
    assert "\x1b" not in shown
    assert not (tmp_path / "output").exists()
