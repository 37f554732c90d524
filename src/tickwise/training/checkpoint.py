"""Checkpoints: one safetensors file with everything that the next update depends on.

Random inputs and the schedule need no state: they are functions of the number of updates done.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tickwise.errors import InputError, SimulationError
from tickwise.network.array_trees import checksum, pack, state_as_tree, state_from_tree, unpack
from tickwise.network.result import State
from tickwise.runtime.files import has_safetensors_format, replacing
from tickwise.training.history import History, Record
from tickwise.training.objective import Memories

FORMAT, FORMAT_VERSION = "tickwise checkpoint", 2
# The fields that stand in the index as they are, and those that hold arrays by projection.
_PLAIN = ("identity", "settings", "run_name", "n_planned_updates", "spike_gradient_scale", "had_gradient")
_BY_PROJECTION = ("weights", "slots", "best_weights")

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Carried:
    """What a batch takes over from earlier updates besides the weights, by condition."""

    memories: Mapping[str, Memories] = field(default_factory=dict)
    start_states: Mapping[str, State] = field(default_factory=dict)


@dataclass(eq=False)
class Checkpoint:
    # What must be the same in a run that goes on from here, and what may differ.
    identity: Mapping[str, Any]
    settings: Mapping[str, str]
    history: History
    # By projection.
    weights: Arrays
    slots: Mapping[str, Arrays]
    best_weights: Arrays
    carried: Carried
    # What the best weights were validated with. Like all that follows, version 1 lacks it.
    best_carried: Carried | None = None
    run_name: str | None = None
    n_planned_updates: int | None = None
    # The one in use, or None if "auto" has yet to be measured.
    spike_gradient_scale: float | None = 1.0
    # Whether any update has had a gradient other than 0.
    had_gradient: bool | None = None
    version: int = FORMAT_VERSION


@dataclass(frozen=True)
class CheckpointProgress:
    """Whose a checkpoint is, and how far its run got.

    Attributes:
        run_name: What `Trainer.save` was given. A file of version 1 has None.
        n_updates: The updates that are done.
        n_planned_updates: Those of the whole run. A file of version 1 has None.
    """

    run_name: str | None
    n_updates: int
    n_planned_updates: int | None


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    tensors: dict[str, np.ndarray] = {}
    history = {kind: list(map(vars, records)) for kind, records in vars(checkpoint.history).items()}
    arrays = {name: getattr(checkpoint, name) for name in _BY_PROJECTION} | _tree_of(checkpoint.carried)
    if checkpoint.best_carried:
        arrays["best_carried"] = _tree_of(checkpoint.best_carried)
    index = {name: getattr(checkpoint, name) for name in _PLAIN}
    index |= {"history": history, "arrays": pack(arrays, "", tensors)}
    tensors["index"] = np.frombuffer(json.dumps(index).encode(), np.uint8)
    metadata = {"format": FORMAT, "version": str(FORMAT_VERSION), "sha256": checksum(tensors)}
    try:
        with replacing(path, "a checkpoint", is_checkpoint) as temporary:
            safetensors.numpy.save_file(tensors, temporary, metadata)
    except (OSError, safetensors.SafetensorError) as error:
        raise SimulationError(
            f"the checkpoint {path} cannot be written: {error}; make room, or choose another output folder"
        ) from None


def is_checkpoint(path: Path) -> bool:
    return has_safetensors_format(path, FORMAT)


def read_checkpoint(path: Path) -> Checkpoint:
    with _opened(path) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if file.metadata().get("sha256") != checksum(tensors):
            raise ValueError("its checksum does not match")
        index = json.loads(tensors["index"].tobytes())
        arrays = unpack(index["arrays"], tensors)
        history = {kind: [Record(**row) for row in records] for kind, records in index["history"].items()}
        return Checkpoint(
            **{name: index[name] for name in _PLAIN if name in index},
            **{name: arrays[name] for name in _BY_PROJECTION},
            history=History(**history),
            carried=_carried_of(arrays),
            best_carried=_carried_of(arrays["best_carried"]) if "best_carried" in arrays else None,
            version=int(file.metadata()["version"]),
        )


def checkpoint_progress(path: str | os.PathLike[str]) -> CheckpointProgress:
    """Read a checkpoint's index alone. Its arrays stay on the disk, so its checksum is not tested."""
    with _opened(Path(path)) as file:
        index = json.loads(file.get_tensor("index").tobytes())
        n_updates = len(index["history"]["updates"])
        return CheckpointProgress(index.get("run_name"), n_updates, index.get("n_planned_updates"))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a checkpoint. Whatever fails while it is read counts as damage."""
    remedy = "restore it from a copy, or train from the start with --restart"
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path} is not a Tickwise checkpoint; {remedy}")
            if metadata.get("version") not in [str(n) for n in range(1, FORMAT_VERSION + 1)]:
                raise InputError(
                    f"the checkpoint {path} has the version {metadata.get('version')!r:.20}, and this "
                    f"Tickwise reads 1 to {FORMAT_VERSION}; upgrade Tickwise"
                )
            yield file
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"the checkpoint {path} is damaged or unreadable: {error}; {remedy}") from None


def _tree_of(carried: Carried) -> dict[str, Any]:
    states = {name: state_as_tree(state) for name, state in carried.start_states.items()}
    return {"memories": carried.memories, "start_states": states}


def _carried_of(tree: Mapping[str, Any]) -> Carried:
    states = {name: state_from_tree(**state) for name, state in tree["start_states"].items()}
    return Carried(tree["memories"], states)
