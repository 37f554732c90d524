"""The files that a run writes."""

import csv
import json

import h5py
import numpy as np
import pytest
from sonata_models import RELAYED, dpointnet, fired, relay

import tickwise

REPORT = {"module": "membrane_report", "variable_name": "V_m", "cells": {"node_id": [25, 15]}}

CHECKPOINT = ("checkpoint.safetensors", "checkpoint.spikes")


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=" "))


@pytest.mark.parametrize(
    ("order", "sorting", "key"), [(None, "by_time", None), ("id", "by_id", lambda spike: spike[1])]
)
def test_libsonata_reads_the_spikes_and_the_csv_agrees(tmp_path, order, sorting, key):
    libsonata = pytest.importorskip("libsonata")
    folder = relay(tmp_path)
    folder.nodes("=quiet cells", 1, [folder.cell_type("iaf_psc_delta", "lif", {"t_ref": 0.1})])
    folder.config["output"] |= {"spikes_file_csv": "spikes.csv", "spikes_sort_order": order}
    tickwise.load(folder.save()).run()
    reader, expected = libsonata.SpikeReader(str(tmp_path / "output/spikes.h5")), sorted(RELAYED, key=key)
    assert [(time, node_id) for node_id, time in reader["cells"].get()] == expected
    assert (reader["cells"].sorting, reader["cells"].time_units) == (sorting, "ms")
    assert reader["=quiet cells"].get() == []
    rows = read_csv(tmp_path / "output/spikes.csv")
    assert [(float(row["timestamps"]), int(row["node_ids"])) for row in rows] == expected


def test_a_population_name_stays_text_in_the_csv(tmp_path):
    folder = relay(tmp_path)
    folder.nodes("=1 + 1", 1, [folder.cell_type("iaf_psc_delta", "busy", {"I_e": 1000.0})])
    folder.config["output"]["spikes_file_csv"] = "spikes.csv"
    tickwise.load(folder.save()).run()
    assert {row["population"] for row in read_csv(tmp_path / "output/spikes.csv")} == {"cells", "'=1 + 1"}


def with_report(tmp_path, **options):
    folder = relay(tmp_path)
    folder.set("drive_cells_edges.h5", "edges/drive_cells/0/syn_weight", ..., [1.0, 2.0, 3.0])
    folder.config["reports"] = {"voltage": REPORT | options}
    job = tickwise.load(folder.save())
    job.run()
    return job.simulate(recordings=[tickwise.Recording("cells", rows=[2, 0])]).recordings[0][0]


def test_a_report_holds_every_tick_in_full_precision(tmp_path):
    voltages = with_report(tmp_path)
    with h5py.File(tmp_path / "output/voltage.h5") as file:
        report = file["report/cells"]
        assert np.array_equal(report["data"], voltages)
        assert report["data"][28:30, 0].tolist() == [-70.0, -68.0]
        assert report["mapping/node_ids"][()].tolist() == [15, 25]
        assert report["mapping/index_pointer"][()].tolist() == [0, 1, 2]
        start, stop, step = report["mapping/time"]
    assert (start, step, int((stop - start) / step)) == (0.1, 0.1, 200)


def test_libsonata_reads_a_float32_report_of_a_window(tmp_path):
    libsonata = pytest.importorskip("libsonata")
    voltages = with_report(tmp_path, dtype="float32", dt=0.5, start_time=2.0, end_time=6.2)
    population = libsonata.ElementReportReader(str(tmp_path / "output/voltage.h5"))["cells"]
    frame = population.get(node_ids=[25])
    assert population.data_units == "mV"
    assert np.allclose(frame.times, np.arange(2.5, 6.1, 0.5))
    assert np.array_equal(frame.data[:, 0], voltages[24:60:5, 1].astype(np.float32))


@pytest.mark.parametrize("split", [False, True])
def test_a_batch_is_written_as_dpointnet_writes_it(tmp_path, split):
    folder = dpointnet(tmp_path)
    folder.config["run"]["batch_size"] = 2
    folder.config["inputs"]["lgn"]["spikes_paths"] = "lgn.trial*.h5"
    folder.config["output"] |= {"voltages_file": "v.h5", "spikes_file_csv": "s.csv", "split_batches": split}
    job = tickwise.load(folder.save())
    job.run()
    alone = job.simulate(batch_size=1, first_trial=1, recordings=[tickwise.Recording("v1", "v")])
    suffix = ".batch_1" * split
    with h5py.File(tmp_path / f"output/spikes{suffix}.h5") as file:
        group = file["spikes/v1"]
        kept = slice(None) if split else group["batch_num"][()] == 1
        assert list(zip(group["timestamps"][kept], group["node_ids"][kept], strict=True)) == fired(
            alone, "v1", 0
        )
    rows = [row for row in read_csv(tmp_path / f"output/s{suffix}.csv") if split or row["batch_num"] == "1"]
    assert [(float(row["timestamps"]), int(row["node_ids"])) for row in rows] == fired(alone, "v1", 0)
    with h5py.File(tmp_path / f"output/v{suffix}.h5") as file:
        assert np.array_equal(file["report/v1/data" + "/batch_1" * (not split)], alone.recordings[0][0])
        assert file["report/v1/mapping/time"][()].tolist() == [0.0, 60.0, 1.0]


def test_run_json_is_enough_to_repeat_the_run(tmp_path):
    folder = relay(tmp_path)
    folder.config["inputs"]["drive"] = {"module": "poisson_spikes", "node_set": "drive", "firing_rate": 300}
    folder.config["output"]["log_file"] = "log.txt"
    run = tickwise.load(folder.save()).run(seed=7, dtype="float32", engine="reference")
    record = json.loads((tmp_path / "output/run.json").read_text())
    again = tickwise.load(record["config"]).simulate(seed=record["seed"], dtype=record["dtype"])
    assert record["digest"] == run.digest == again.digest
    assert record["digest"] in (tmp_path / "output/log.txt").read_text()
    keys = ("format_version", "engine", "dt_ms", "n_ticks", "batch_size", "spike_time", "n_spikes", "files")
    files = ["log.txt", "run_details.h5", *CHECKPOINT, "spikes.h5"]
    expected = [1, "reference", 0.1, 200, 1, "tick_end", len(fired(again)), files]
    assert [record[key] for key in keys] == expected
    assert all(record["seconds"][phase] > 0 for phase in ("load", "compile", "simulate"))


def test_another_output_folder_takes_every_file(tmp_path):
    folder = relay(tmp_path / "model")
    folder.config["output"] |= {"spikes_file": "$BASE/output/sub/spikes.h5", "log_file": "$BASE/log.txt"}
    folder.config["reports"] = {"voltage": REPORT | {"file_name": "../voltage.h5"}}
    job, before = tickwise.load(folder.save()), set(folder.path.rglob("*"))
    run = job.run(tmp_path / "out")
    written = {
        tmp_path / "out" / name
        for name in ("run.json", "run_details.h5", "log.txt", "sub/spikes.h5", "voltage.h5", *CHECKPOINT)
    }
    assert set(run.files) == written == {path for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert set(folder.path.rglob("*")) == before


def test_an_interrupted_run_leaves_the_earlier_outputs_and_nothing_else(tmp_path):
    folder = relay(tmp_path)
    folder.config["reports"] = {"voltage": REPORT}
    folder.config["output"]["overwrite_output_dir"] = True
    job = tickwise.load(folder.save())
    (tmp_path / "output").mkdir()
    (tmp_path / "output/mine.txt").write_text("keep")
    job.run()
    before = {path.name: path.read_bytes() for path in (tmp_path / "output").iterdir()}

    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(dtype="float32", progress=interrupt)
    assert {path.name: path.read_bytes() for path in (tmp_path / "output").iterdir()} == before
    assert set(before) == {"mine.txt", "run.json", "run_details.h5", "spikes.h5", "voltage.h5", *CHECKPOINT}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"log_file": "spikes.h5"}, "two outputs are named"),
        ({"output_dir": "$BASE", "spikes_file": "cells"}, "is a folder"),
        ({"output_dir": "$BASE", "spikes_file": "drive.h5", "overwrite_results": False}, "config reads"),
        ({"output_dir": "$BASE/drive.h5"}, "outputs cannot be written"),
    ],
)
def test_outputs_that_cannot_be_written_are_refused_before_the_run(tmp_path, output, message):
    folder = relay(tmp_path)
    folder.config["output"] |= output
    with pytest.raises(tickwise.TickwiseError, match=message):
        tickwise.load(folder.save()).run(progress=lambda share: pytest.fail("the run started"))


def test_a_report_larger_than_the_disk_is_refused(tmp_path):
    folder = dpointnet(tmp_path)
    folder.config["run"] |= {"seq_len": 2 * 10**9, "batch_size": 10**6}
    folder.config["output"]["voltages_file"] = "v.h5"
    with pytest.raises(tickwise.InputError, match=r"the report v\.h5 needs .* GiB"):
        tickwise.load(folder.save()).run()


def test_each_inference_gets_the_log_that_it_names(tmp_path):
    folder = dpointnet(tmp_path)
    logs = {"a": "log.txt", "b": "log.txt", "c": "other.txt"}
    folder.config["inference"]["parameters"] = [
        {"name": name, "output": {"log_file": log}} for name, log in logs.items()
    ]
    run = tickwise.load(folder.save()).run(engine="reference")
    assert all(run.digest in (tmp_path / "output" / log).read_text() for log in logs.values())
