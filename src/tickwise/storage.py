"""A network in one safetensors file: its arrays, and its outline as JSON. The file holds no code."""

import json
import os
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import safetensors
import safetensors.numpy

from tickwise.cells.model import CellModel
from tickwise.errors import InputError
from tickwise.network.description import describe, rebuild
from tickwise.network.network import Network
from tickwise.network.result import digest_of
from tickwise.runtime.files import has_safetensors_format, replacing
from tickwise.synapses.model import SynapseModel

FORMAT, FORMAT_VERSION = "tickwise network", "2"
_READABLE_VERSIONS = ("1", FORMAT_VERSION)


def save_network(network: Network, path: str | os.PathLike[str]) -> None:
    """Write a network whole, as one safetensors file that holds no code.

    It has the populations with their attributes, the edges as they were drawn, the readouts and the
    recordings, but no stimuli. Its metadata are `format`, `version` (2), `outline` (JSON) and `sha256`, which
    covers the outline and the arrays. It replaces only a saved network, and only once it is whole.

    Args:
        network: For a `NetworkModule`, pass its `to_network()`.
        path: The file.
    """
    if not isinstance(network, Network):
        raise InputError(f"save_network takes a Network; for a module, pass to_network(): {network!r:.60}")
    outline, arrays = describe(network)
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = json.dumps(outline)
    metadata = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "outline": text,
        "sha256": _checksum(text, arrays),
    }
    try:
        with replacing(path, "a saved network", partial(has_safetensors_format, name=FORMAT)) as temporary:
            safetensors.numpy.save_file(arrays, temporary, metadata)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be written: {error}; make room, or choose another path") from None


def load_network(
    path: str | os.PathLike[str],
    *,
    cell_models: Collection[CellModel] = (),
    synapse_models: Collection[SynapseModel] = (),
) -> Network:
    """Read what `save_network` wrote.

    Args:
        path: The file, of version 2, or of version 1, which has no attributes.
        cell_models: Your own cell models that the network uses. They are matched by name.
        synapse_models: The same for your own synapse models.
    """
    if not (
        isinstance(cell_models, Collection) and all(isinstance(model, CellModel) for model in cell_models)
    ):
        raise InputError(f"cell_models is {cell_models!r:.60}; give a list of models made by cell_model")
    if not (
        isinstance(synapse_models, Collection) and all(isinstance(m, SynapseModel) for m in synapse_models)
    ):
        raise InputError(
            f"synapse_models is {synapse_models!r:.60}; give a list of models made by synapse_model"
        )
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError("it is not a Tickwise network; give a file that save_network wrote")
            if (version := metadata.get("version")) not in _READABLE_VERSIONS:
                raise InputError(
                    f"it has version {version!r}, not 1 to {FORMAT_VERSION}; use a later Tickwise"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if metadata["sha256"] != _checksum(metadata["outline"], arrays):
            raise ValueError("its checksum does not match")
        return rebuild(json.loads(metadata["outline"]), arrays, cell_models, synapse_models)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}; check the path") from None
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} is damaged, or is no Tickwise network: {error}; save it again") from None


def looks_saved(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as safetensors does: a small 64-bit length, and then JSON. No text file does."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _checksum(outline: str, arrays: Mapping[str, np.ndarray]) -> str:
    names = sorted(arrays)
    text = json.dumps([outline, [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]])
    return digest_of([np.frombuffer(text.encode(), np.uint8), *(arrays[name] for name in names)])
