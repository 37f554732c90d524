"""What a check runs, in which processes, and what it says when they fail."""

import json
import os
import signal
import threading
import time
from functools import partial

import numpy as np
import planted
import pytest
from sonata_models import dpointnet, relay
from systems import needs_signals
from typer.testing import CliRunner

from tickwise import Edges, InputError, Network, cells
from tickwise.cells.model import CellModel, Dynamics
from tickwise.cli import app
from tickwise.conformance import check, processes, survey_dtypes
from tickwise.conformance.traces import fingerprints
from tickwise.engines import choice, simulation
from tickwise.models.model import Model
from tickwise.network.variants import with_dtype
from tickwise.numerics import ops
from tickwise.numerics.dtypes import COMPUTE_DTYPES
from tickwise.stimuli import Clamp, Poisson


def command(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


@pytest.fixture
def one_process(monkeypatch):
    planted.stay_in_this_process(monkeypatch)


def own_network(rise):
    """A cell that exists only in this process, and cannot be imported."""

    def step(p, s, i):
        print("what a cell prints does no harm")
        v = s.v + rise() + i.ports[0]
        spike = ops.spike(v - 1.0)
        return {"v": ops.where(spike > 0, 0.0, v)}, spike

    network = Network(dt_ms=1.0)
    model = CellModel("ramp", {"start": 0.0}, lambda p, dt_ms: Dynamics(step, {}, {"v": p.start}))
    network.add_population("ramps", 2, model(start=[0.0, 0.5]))
    network.connect("ramps", "ramps", lambda: [Edges(0, 1, 0.1)])
    return network


def test_a_users_own_cell_reaches_fresh_processes(tmp_path):
    def rise():
        (tmp_path / str(os.getpid())).touch()
        return 0.3

    result = check(own_network(rise), 10.0, only=["repeat", "reference"])
    assert [(compared.kind, compared.passed) for compared in result.comparisons] == [
        ("repeat", True),
        ("reference", True),
    ]
    assert len({int(path.name) for path in tmp_path.iterdir()} - {os.getpid()}) == 3


def test_a_result_that_depends_on_the_process_fails():
    result = check(own_network(lambda: 0.3 + 1e-9 * os.getpid()), 10.0, only="repeat")
    assert result.comparisons[0].story.startswith("voltage at tick 0")
    assert not result.passed


@pytest.mark.parametrize(
    ("work", "timeout_s", "message"),
    [
        pytest.param(
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            60,
            r"ended by signal 9 .*memory runs out",
            marks=needs_signals,
        ),
        (lambda: os._exit(0), 60, "ended with status 0 and no result"),
        (lambda: 1 / 0, 60, "status 1 and no result: ZeroDivisionError"),
        (lambda: time.sleep(600), 0.5, "gave no answer in 0.5 s and was stopped"),
    ],
)
def test_a_worker_that_crashes_or_hangs_is_no_pass(monkeypatch, work, timeout_s, message):
    really_fresh, calls = processes.in_fresh_process, []

    def second_goes_wrong(own_work, own_timeout_s):
        calls.append(own_work)
        return really_fresh(work, own_timeout_s) if len(calls) == 2 else own_work()

    monkeypatch.setattr(processes, "in_fresh_process", second_goes_wrong)
    result = check(own_network(lambda: 0.3), 10.0, only=["repeat", "reference"], timeout_s=timeout_s)
    assert [compared.passed for compared in result.comparisons] == [False, True]
    with pytest.raises(AssertionError, match=f"the same again: its process.*{message}"):
        result.require_passed()


def test_a_baseline_that_cannot_run_gives_the_reason(tmp_path):
    folder = relay(tmp_path)
    folder.set("drive_cells_edges.h5", "edges/drive_cells/target_node_id", 0, 99)
    done = command(folder.save())
    assert done.exit_code == 1
    [problem] = [line for line in done.stdout.splitlines() if line.startswith("Problem: The baseline")]
    assert "drive_cells_edges.h5" in problem


def test_what_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to another process.*lock"):
        check(own_network(lambda: 0.3 + lock.locked()), 10.0)


def test_the_command_checks_a_config_and_writes_nothing(tmp_path, one_process):
    folder = dpointnet(tmp_path, n_ticks=30)
    folder.config["run"]["batch_size"] = 6
    done = command(folder.save(), "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["passed"], result["schema"]) == (0, True, "tickwise.check/v1")
    assert (result["runs"]["inference"]["ticks"], result["runs"]["inference"]["trials"]) == (30, 4)
    assert "Shortened inference to 4 of its 6 trials" in result["notes"][0]
    names = {compared["name"] for compared in result["comparisons"]}
    assert {
        "5 threads",
        "last of 6, then alone",
        *(f"{route} route" for route in choice.CPU_ROUTES),
    } <= names
    assert not (tmp_path / "output").exists()


def test_the_command_shows_a_mismatch_and_exits_with_1(tmp_path, one_process, monkeypatch):
    weak = planted.running(
        lambda network: planted.with_edge_changed(0, 1, "weight", lambda w: w / 2, network)
    )
    planted.plant(monkeypatch, weak, engine="reference")
    done = command(relay(tmp_path).save(), "--only", "repeat", "--only", "reference")
    assert done.exit_code == 1
    assert "FAILED: voltage at tick 29, spike at tick 29" in done.stdout
    assert ["cells", "v", "29", "0", "15", "1", "0", "10"] in [
        line.split()[:8] for line in done.stdout.splitlines()
    ]
    assert "Failed: 1 of 2 comparisons gave the same bits." in done.stdout


def clamped(onset_tick):
    network = Network(dt_ms=0.1)
    network.add_population("cells", 1, cells.iaf_psc_delta(t_ref=0.1))
    model = Model("clamped", network, {}, (), duration_ms=20_000.0, dtype="float64", seed=0)
    return model, {"clamps": [Clamp("cells", onset_tick, 2000.0)], "only": ["repeat"]}


@pytest.mark.parametrize(("onset_tick", "n_ticks"), [(0, 1000), (900, 4000), (5000, 16_000)])
def test_a_long_run_is_shortened_but_not_to_before_its_spikes(one_process, onset_tick, n_ticks):
    model, options = clamped(onset_tick)
    result = check(model, **options)
    assert result.passed
    assert f"Shortened simulation to {n_ticks:,} of its 200,000 ticks" in result.notes[0]


def test_a_given_length_is_kept_and_silence_fails(one_process):
    model, options = clamped(150_000)
    whole = check(model, full=True, **options)
    assert (whole.passed, whole.notes, whole.runs["simulation"]["ticks"]) == (True, (), 200_000)
    for silent in (check(model, 300.0, **options), check(model, **options)):
        assert [compared.passed for compared in silent.comparisons] == [True]
        with pytest.raises(AssertionError, match="Nothing spiked"):
            silent.require_passed()


def test_a_check_of_nothing_fails(one_process):
    result = check(own_network(lambda: 0.3), 10.0, engine="reference", only=["threads"])
    assert (result.passed, result.comparisons) == (False, ())


def test_a_second_device_joins_in_with_all_its_routes(gpu, one_process, monkeypatch):
    weak = partial(planted.with_edge_changed, 0, 1, "weight", lambda weight: weight / 2)
    planted.plant(monkeypatch, planted.running(weak), engine="cuda", route="queue")
    run = {"inputs": {"left": Poisson(600.0)}, "dtype": "float32"}
    result = check(planted.small_network(), 25.0, engine="cpu", only=["devices"], **run)
    passed = {compared.name: compared.passed for compared in result.comparisons}
    assert passed == {f"cuda engine, {route} route": route != "queue" for route in choice.routes_of("cuda")}
    assert (result.problems, result.notes) == ((), ())


def test_a_device_that_is_absent_is_noted(one_process, monkeypatch):
    def absent():
        raise InputError("there is no driver")

    monkeypatch.setattr(choice, "open_device", absent)
    result = check(own_network(lambda: 0.3), 10.0, only=["repeat", "devices"])
    assert (result.passed, result.notes) == (True, ("The cuda engine was not compared: there is no driver.",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration_ms": None}, "give duration_ms"),
        ({"duration_ms": 0.25}, "not a multiple of dt"),
        ({"only": ["thread"]}, "use one of repeat, reference, threads"),
        ({"input": {}}, "no option 'input'"),
        ({"engine": "abacus"}, "engine 'abacus'"),
        ({"dtype": "float8"}, "dtype 'float8'"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"timeout_s": 0}, "the timeout is 0"),
    ],
)
def test_bad_options_are_refused_before_any_process_starts(monkeypatch, options, message):
    monkeypatch.delattr(processes, "in_fresh_process")
    with pytest.raises(InputError, match=message):
        check(planted.small_network(), **{"duration_ms": 5.0} | options)


def test_a_fingerprint_sees_any_bit_and_cells_that_swap_or_flip_together():
    values = np.array([1.5, -2.25, 0.0, 1e-30])
    flipped = values.view(np.uint64) ^ (
        np.eye(4, dtype=np.uint64)[:, None] << np.arange(64, dtype=np.uint64)[:, None]
    )
    rows = np.vstack([values, *flipped.view(np.float64), values[::-1], -values, values * [-1, -1, 1, 1]])
    assert len(set(fingerprints(rows).tolist())) == len(rows) == 260


def test_a_survey_shows_the_drift_of_each_population_in_each_dtype():
    network, rows = Network(dt_ms=0.1), np.arange(20)
    network.add_input("noise", 20)
    network.add_population("driven", 20, cells.iaf_psc_delta(t_ref=0.1))
    network.add_population("idle", 3, cells.iaf_psc_delta(t_ref=0.1))
    network.connect("noise", "driven", Edges(rows, rows, 0.913))
    run = {"inputs": {"noise": Poisson(1700.0)}}
    survey = survey_dtypes(network, 200.0, **run)
    drift = {(row.population, row.dtype): row for row in survey.rows}
    assert len(drift) == 6
    assert all((row.voltage_rms_error_mv, row.first_spike_tick) == (0, None) for row in survey.rows[3:])
    single, brain, half = (drift["driven", dtype] for dtype in ("float32", "bfloat16", "float16"))
    assert 0 < single.voltage_error_mv < 1e-4 < half.voltage_error_mv < brain.voltage_error_mv
    assert 1 == single.same_tick_share > half.same_tick_share > brain.same_tick_share

    spikes = [
        simulation.simulate(with_dtype(network, COMPUTE_DTYPES[name]), 200.0, **run).spikes["driven"]
        for name in ("float64", "bfloat16")
    ]
    a, b = ({*zip(fired.tick.tolist(), fired.row.tolist(), strict=True)} for fired in spikes)
    assert (brain.first_spike_tick, brain.same_tick_share) == (
        min(a ^ b)[0],
        len(a & b) / max(len(a), len(b)),
    )
    assert (brain.float64_rate_hz, brain.rate_hz) == (len(a) / 4, len(b) / 4)


def test_a_survey_reports_a_dtype_that_overflows(tmp_path):
    folder = relay(tmp_path)
    folder.set("drive_cells_edges.h5", "edges/drive_cells/0/syn_weight", 0, -1e6)
    # A slower membrane would be kept in float32.
    next(tmp_path.rglob("lif.json")).write_text('{"t_ref": 0.1, "tau_m": 2.0}')
    done = command(folder.save(), "--dtypes")
    assert done.exit_code == 0
    assert ["cells", "float32", "-", "100.00%", "0"] in [
        line.split()[:5] for line in done.stdout.splitlines()
    ]
    assert "Note: float16 stopped: in tick 79" in done.stdout
    assert json.loads(command(folder.save(), "--dtypes", "--json").stdout)["rows"][2]["error"]
