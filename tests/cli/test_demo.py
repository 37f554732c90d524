import json
import re
import sys

import matplotlib.image
import pytest

from tickwise import models
from tickwise.cli import main


@pytest.fixture
def demo(monkeypatch, tmp_path, one_core):
    """Return a function that runs the command in an empty folder, and gives its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tickwise", "demo", *arguments])
        with pytest.raises(SystemExit) as exit_request:
            main()
        return exit_request.value.code

    return run


@pytest.mark.parametrize(
    ("arguments", "folder", "build"),
    [
        (["--scale", "0.01"], "demo-microcircuit", lambda: models.microcircuit(0.01)),
        (["CUBA", "--neurons", "400", "--output", "a b"], "a b", lambda: models.cuba(400)),
        (["column", "--neurons", "200", "--seed", "5"], "demo-column", lambda: models.column(200, seed=5)),
        (["ping", "--neurons", "50"], "demo-ping", lambda: models.ping(50)),
        (["plastic", "--scale", "0.004"], "demo-plastic", lambda: models.plastic_balanced(0.004, 1125)),
    ],
)
def test_it_writes_runs_and_draws_the_model(demo, tmp_path, capsys, arguments, folder, build):
    assert demo(*arguments) == 0
    assert [path.name for path in tmp_path.iterdir()] == [folder]
    assert (
        json.loads((tmp_path / folder / "output/run.json").read_text())["digest"] == build().simulate().digest
    )
    assert (tmp_path / folder / "output/spikes.h5").exists()
    assert matplotlib.image.imread(tmp_path / folder / "raster.png").std() > 0
    assert "in voltages.h5, in the first trial" in (tmp_path / folder / "report.html").read_text("utf-8")
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cortex"], "there is no demo 'cortex'; use one of microcircuit, cuba, coba, column"),
        (["cuba", "--scale", "2"], "cuba does not take --scale; set its size with --neurons"),
        (["cuba", "--components", "x"], "cuba does not take --components"),
        (["v1", "--components", "x"], "x is not a folder"),
        (["--neurons", "500"], "microcircuit does not take --neurons"),
        (["--scale", "0"], "scale 0.0; give a number from 0.001 to 1"),
        (["column", "--neurons", "5"], "n_neurons 5"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(demo, tmp_path, capsys, arguments, message):
    assert demo(*arguments) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_users_config_is_left_alone(demo, tmp_path, capsys):
    (tmp_path / "config.json").write_text("mine")
    assert demo("cuba", "--output", ".") == 1
    assert "config.json exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_train_takes_the_column_to_its_target_rate_and_draws_the_loss(demo, tmp_path, capsys):
    assert demo("train", "--neurons", "100") == 0
    record = json.loads((tmp_path / "demo-train/output/run.json").read_text())
    assert record["losses"][-1] < 0.25 * record["losses"][0]
    assert record["n_spikes"] / 100 == pytest.approx(10.0, rel=0.15)
    assert "Epoch 6/6: validation loss" in capsys.readouterr().out
    assert matplotlib.image.imread(tmp_path / "demo-train/loss.png").std() > 0.05


def test_cue_learns_the_task_and_reports_eprop_beside_it(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tickwise.models.cue_task.N_EPOCHS", 3)
    monkeypatch.setattr("tickwise.models.cue_task.BATCH_SIZE", 12)
    monkeypatch.setattr("tickwise.cli.demo_cue.FRESH_TRIALS", range(6000, 6120))
    assert demo("cue", "--neurons", "100") == 0
    pattern = r"120 fresh trials: (.*)% untrained, (.*)% by BPTT, (.*)% by e-prop"
    untrained, by_bptt, by_eprop = map(float, re.search(pattern, capsys.readouterr().out).groups())
    assert untrained < 65 < 90 <= by_bptt
    assert by_eprop not in (untrained, by_bptt)
    assert (
        json.loads((tmp_path / "demo-cue/eprop/config.json").read_text())["training"]["learning_rule"]
        == "eprop"
    )
    assert matplotlib.image.imread(tmp_path / "demo-cue/loss.png").std() > 0.05


def test_the_v1_demo_builds_trains_and_draws(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tickwise.models.v1.config.N_EPOCHS", 1)
    monkeypatch.setattr("tickwise.models.v1.config.STEPS_PER_EPOCH", 6)
    assert demo("v1", "--neurons", "150") == 0
    assert "evoked: on fresh trials, the rate-distribution loss went from" in capsys.readouterr().out
    assert matplotlib.image.imread(tmp_path / "demo-v1/fit.png").std() > 0
    page = (tmp_path / "demo-v1/report.html").read_text("utf-8")
    assert "The mean tuning curve" in page
    # The targets are invented.
    assert "recorded" not in page
    assert "recordings" not in page
    command = ["tickwise", "build-v1", "demo-v1/invented_components", "--neurons", "150"]
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit, match="0"):
        main()
    built, shown = (tmp_path / name / "network/v1_v1_edges.h5" for name in ("v1", "demo-v1"))
    assert built.read_bytes() == shown.read_bytes()
