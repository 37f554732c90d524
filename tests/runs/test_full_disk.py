"""A disk that fills up gives one error, and leaves earlier files as they were."""

import errno
import os
import subprocess
import sys

import pytest
from sonata_models import relay
from systems import needs_posix
from training_cases import trainable

import tickwise
from tickwise.runtime.resources import size_text
from tickwise.sonata import hdf5_output

# A limit on file sizes fails writes as a full disk does. It holds for a whole process, hence a new one.
WRITE_WITH_EVER_MORE_ROOM = """
import resource, sys
import tickwise
from tickwise.runs.trained_edges import write_trained_edges
from tickwise.runtime.files import Staging

job = tickwise.load(sys.argv[1])
weights = {name: own.all_edges().weight for name, own in job.network.projections.items()}
for room in range(0, 20_000, 1000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        with Staging() as staging:
            write_trained_edges(staging, job.config_path.parent, job.training_files.synapses, weights)
        print("written")
    except OSError as error:
        print(error.strerror)
"""


@needs_posix("limit on the size of a file")
def test_hdf5_neither_crashes_nor_prints_wherever_a_write_fails(tmp_path):
    command = [sys.executable, "-c", WRITE_WITH_EVER_MORE_ROOM, trainable(tmp_path).save()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert list(dict.fromkeys(done.stdout.splitlines())) == [os.strerror(errno.EFBIG), "written"]


def test_a_report_that_cannot_be_written_stops_the_run(tmp_path, monkeypatch):
    folder, tables = relay(tmp_path), []
    folder.config["reports"] = {"v": {"module": "membrane_report", "variable_name": "V_m"}}
    job = tickwise.load(folder.save())
    before = {path: path.read_bytes() for path in job.run(engine="reference").files}
    monkeypatch.setattr(hdf5_output._Disk, "failure", OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(
        "tickwise.runs.result_writer.ResultWriter.write_spikes", lambda *_: tables.append("the run went on")
    )
    with pytest.raises(tickwise.TickwiseError, match="No space left on device; make room"):
        job.run(engine="reference")
    assert not tables
    assert {path: path.read_bytes() for path in (tmp_path / "output").iterdir()} == before


def test_a_small_size_is_not_rounded_to_nothing():
    assert list(map(size_text, (224, 5 * 2**20, 2**31))) == ["224 bytes", "5.0 MiB", "2.0 GiB"]
