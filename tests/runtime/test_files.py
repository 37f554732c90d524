"""Functions that write one file replace only their own kind. Signals stop them tidily."""

import signal
from pathlib import Path
from tempfile import mkdtemp

import pytest
from matplotlib.figure import Figure
from systems import needs_signals
from training_cases import trainable

import tickwise
from tickwise.cli.demo import demo
from tickwise.report.pictures import save_picture
from tickwise.runtime.interrupts import stop_signals_as_interrupt
from tickwise.runtime.ledger import stamp
from tickwise.training import Checkpoints, train


def network():
    made = tickwise.Network(dt_ms=1.0)
    made.add_input("in", 2)
    made.add_population("cells", 2, tickwise.cells.leaky())
    made.connect_dense("in", "cells", 0.5)
    return made


def save_checkpoint(path):
    tickwise.load(trainable(Path(mkdtemp(dir=path.parent))).save()).trainer().save(path)


WRITERS = {
    "network.safetensors": lambda path: tickwise.save_network(network(), path),
    "network.nir": lambda path: tickwise.write_nir(network(), path),
    "checkpoint": save_checkpoint,
    **{
        f"picture.{suffix}": lambda path: save_picture(Figure(), path, dpi=10)
        for suffix in ("png", "svg", "pdf", "eps", "jpg", "tif", "webp")
    },
}


@pytest.mark.filterwarnings("ignore:.*network.nir")
@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_replaces_an_empty_file_and_its_own_but_no_other(tmp_path, name):
    path = tmp_path / name
    path.touch()
    for _ in range(2):
        WRITERS[name](path)
    path.unlink()
    # Even another kind of Tickwise's is not replaced.
    WRITERS["checkpoint" if name == "network.safetensors" else "network.safetensors"](path)
    content = path.read_bytes()
    with pytest.raises(tickwise.InputError, match=f"{name} exists, and is not a .* of Tickwise; move it"):
        WRITERS[name](path)
    assert path.read_bytes() == content
    assert not list(tmp_path.glob(".*"))


def test_a_checkpoints_place_is_refused_before_the_first_update(tmp_path):
    trainer = tickwise.load(config := trainable(tmp_path).save()).trainer()
    with pytest.raises(tickwise.InputError, match="is not a checkpoint"):
        train(trainer, [Checkpoints(config)])
    assert trainer.n_updates == 0


@pytest.mark.parametrize(
    ("name", "file"),
    [("cuba", "raster.png"), ("cuba", "report.html"), ("train", "loss.png"), ("v1", "fit.png")],
)
def test_a_demo_refuses_a_users_file_before_it_writes(tmp_path, name, file):
    (tmp_path / file).write_text("mine")
    with pytest.raises(tickwise.InputError, match=f"{file} exists"):
        demo(name, tmp_path, neurons=200)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("size", [10, 2**24, 2**25 + 5])
def test_a_stamp_covers_both_ends_of_a_file(tmp_path, size):
    path, stamps = tmp_path / "file", set()
    with path.open("wb", buffering=0) as file:
        file.truncate(size)
        stamps.add(stamp(path))
        for place in (0, size - 1):
            file.seek(place)
            file.write(b"x")
            stamps.add(stamp(path))
    assert len(stamps) == 3


@needs_signals
def test_a_second_signal_does_not_cut_the_tidying_short():
    tidied = []

    def work():
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGTERM)
            tidied.append(True)

    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with pytest.raises(KeyboardInterrupt), stop_signals_as_interrupt():
        work()
    assert (tidied, signal.signal(signal.SIGHUP, before)) == ([True], signal.SIG_DFL)


@needs_signals
def test_under_nohup_a_hangup_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with stop_signals_as_interrupt():
        inside = signal.getsignal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, before)
    assert inside is signal.SIG_IGN
