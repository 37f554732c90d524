"""Two runs never write into one folder at once."""

import errno

import filelock
import pytest
from sonata_models import relay
from systems import needs_links
from training_cases import trainable

import tickwise
from tickwise.errors import InputError
from tickwise.runtime.folder_lock import LOCK_NAME, locked_folder


def test_a_second_run_is_refused_while_the_first_goes_on(tmp_path):
    job, refusals = tickwise.load(relay(tmp_path).save()), []

    def start_another(share):
        with pytest.raises(InputError, match=r"another run is writing to \S*output;") as refusal:
            job.run(engine="reference")
        refusals.append(refusal)

    assert job.run(engine="reference", progress=start_another).n_spikes == 3
    assert refusals
    assert sorted(path.name for path in (tmp_path / "output").iterdir()) == [
        "checkpoint.safetensors",
        "checkpoint.spikes",
        "run.json",
        "run_details.h5",
        "spikes.h5",
    ]
    assert job.run(engine="reference").n_spikes == 3


def test_runs_with_their_own_outputs_cannot_share_a_training_folder(tmp_path):
    folder = trainable(tmp_path)
    folder.config["output"]["output_dir"] = "$BASE/second"
    with locked_folder(tmp_path / "output/training"), pytest.raises(InputError, match="training; wait"):
        tickwise.load(folder.save()).run(engine="reference")
    assert not list((tmp_path / "second").iterdir())


@needs_links
def test_a_run_may_train_in_its_output_folder_under_another_name(tmp_path):
    folder = trainable(tmp_path, n_epochs=1, steps_per_epoch=1)
    (tmp_path / "link").symlink_to("output")
    folder.config["training"]["callbacks"]["callbacks_dir"] = "$BASE/link"
    tickwise.load(folder.save()).run(engine="reference")
    assert (tmp_path / "output/checkpoint.safetensors").exists()


def test_the_file_of_a_killed_run_stops_nobody(tmp_path):
    (tmp_path / LOCK_NAME).touch()
    with locked_folder(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_is_used_unlocked(tmp_path, monkeypatch):
    def unsupported(*arguments, **options):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(filelock, "lock_descriptor", unsupported)
    assert tickwise.load(relay(tmp_path).save()).run(engine="reference").n_spikes == 3
