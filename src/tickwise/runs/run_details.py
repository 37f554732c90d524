"""`run_details.h5`: what a report needs beyond run.json, so that a run's folder can travel alone.

The groups `classes/<k>`, `attributes/<k>`, `weights/<k>` and `targets/<k>` hold the fields of `NodeClasses`,
`StoredAttribute`, `WeightChange` and `RateTarget`: arrays as datasets, and the rest as attributes. `history`
is JSON text. Only training writes the last two, and only training or edges that learn write `weights`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from tickwise.errors import InputError
from tickwise.network.population import Population
from tickwise.network.synapse_state import SynapseState
from tickwise.runs.node_classes import NodeClasses, node_classes
from tickwise.runs.run_json import DETAILS_FORMAT
from tickwise.sonata import hdf5
from tickwise.sonata.hdf5_output import create_hdf5
from tickwise.sonata.nodes import Nodes
from tickwise.synapses.model import WEIGHT

if TYPE_CHECKING:
    from tickwise.runs.loaded_config import LoadedConfig
    from tickwise.runs.run_record import TrainingResult
    from tickwise.training.history import History

DETAILS_NAME, FORMAT, FORMAT_VERSION = "run_details.h5", DETAILS_FORMAT, 2
MAX_SAMPLED_EDGES, MAX_LABELS = 20_000, 256


@dataclass(frozen=True, eq=False)
class WeightChange:
    """A trained or plastic projection. `sample_pa` is [before or after, edge], for evenly spaced edges.

    `strength_pa` sums |weight| over all edges, as [before or after, source class, target class].
    """

    name: str
    source: str
    target: str
    n_edges: int
    n_changed: int
    n_zero: int
    sample_pa: np.ndarray
    strength_pa: np.ndarray


@dataclass(frozen=True, eq=False)
class RateTarget:
    """The rate that a condition asks of each row of a population."""

    condition: str
    population: str
    rates_hz: np.ndarray


@dataclass(frozen=True, eq=False)
class StoredAttribute:
    """`of_row` indexes `labels`, in which "" is missing. Both are empty past `MAX_LABELS` values."""

    population: str
    name: str
    labels: list[str]
    of_row: np.ndarray


@dataclass(eq=False)
class RunDetails:
    """`classes` are those of the populations of cells, and of inputs whose edges changed."""

    classes: dict[str, NodeClasses]
    n_edges: int
    weights: list[WeightChange] = field(default_factory=list)
    targets: list[RateTarget] = field(default_factory=list)
    history: History | None = None
    # Those of the cells. Version 1 has none.
    attributes: list[StoredAttribute] | None = None


def write_details(
    path: Path, job: LoadedConfig, trained: TrainingResult | None, synapses: SynapseState | None = None
) -> None:
    """`job` must have the weights from before training."""
    network = job.network
    after = {name: trained.weights[name] for name in trained.trained} if trained else {}
    for name, variables in synapses.edges.items() if synapses else ():
        after |= {name: variables[WEIGHT][0]} if WEIGHT in variables else {}
    sources = [network.projections[name].source for name in after]
    classes, attributes = {}, list[StoredAttribute]()
    for population in dict.fromkeys([*network.cell_populations, *sources]):
        nodes = job.nodes[population.name]
        with ExitStack() as opened:
            # Each column would open the file for itself, and says itself what a fault means.
            with suppress(InputError):
                opened.enter_context(nodes.open())
            classes[population.name] = node_classes(nodes)
            attributes += () if population.is_input else _attributes(population, nodes)
    with create_hdf5(path) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, n_edges=network.n_edges)
        _store(file, "classes", [vars(classes[name]) | {"population": name} for name in classes])
        _store(file, "attributes", list(map(vars, attributes)))
        if trained or after:
            changes = [_weight_change(job, name, weights, classes) for name, weights in after.items()]
            _store(file, "weights", list(map(vars, changes)))
        if trained:
            _store(file, "targets", list(map(vars, _rate_targets(job))))
            file["history"] = json.dumps(asdict(trained.history))


def read_details(path: Path) -> RunDetails:
    from tickwise.training.history import History, Record

    if not path.is_file():
        raise InputError(f"{path} is missing; copy it with run.json, or run the config again")
    with hdf5.open_hdf5(path) as file:
        version = file.attrs.get("format_version")
        if file.attrs.get("format") != FORMAT or version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path} is not a run's details of version 1 to {FORMAT_VERSION}; run the config again"
            )
        stored = [file[f"classes/{index}"] for index in range(len(file["classes"]))]
        classes = {group.attrs["population"]: _load(group, NodeClasses) for group in stored}
        details = RunDetails(classes, int(file.attrs["n_edges"]))
        if version > 1:
            details.attributes = _load_all(file["attributes"], StoredAttribute)
        if "weights" in file:
            details.weights = _load_all(file["weights"], WeightChange)
        if "history" in file:
            details.targets = _load_all(file["targets"], RateTarget)
            records = json.loads(file["history"][()])
            details.history = History(**{key: [Record(**entry) for entry in records[key]] for key in records})
    return details


def _attributes(population: Population, nodes: Nodes) -> Iterator[StoredAttribute]:
    attributes, too_varied = population.attributes, set()
    # The simulation does not use these columns, so a fault in one must not cost a finished run.
    with suppress(InputError):
        too_varied = nodes.columns_beyond(MAX_LABELS)
    for name in attributes:
        with suppress(InputError):
            is_skipped = name in too_varied and attributes.is_unread(name)
            if is_skipped or len((labels := attributes.labels(name)).values) > MAX_LABELS:
                texts, of_row = [], np.zeros(0, np.uint8)
            else:
                texts, of_row = list(map(_label, labels.values)), labels.of_row.astype(np.uint8)
            yield StoredAttribute(population.name, _label(name), texts, of_row)


def _label(value: Any) -> str:
    """Spell a value as HDF5 can hold it, and a whole number as one whatever its dtype."""
    if isinstance(value, np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return str(value).replace("\0", " ").encode(errors="backslashreplace").decode()


def _weight_change(
    job: LoadedConfig, name: str, trained: np.ndarray, classes: Mapping[str, NodeClasses]
) -> WeightChange:
    projection, stored = (
        job.network.projections[name],
        job.training_files and job.training_files.synapses[name],
    )
    ends = projection.source.name, projection.target.name
    source, target = (classes[end] for end in ends)
    stride, start, n_changed = -(-projection.n_edges // MAX_SAMPLED_EDGES), 0, 0
    samples, strength = [np.zeros((2, 0))], np.zeros((2, len(source.names) * len(target.names)))
    for edges in projection.chunks():
        before, after = edges.weight.astype(trained.dtype), trained[start : start + len(edges)]
        both = np.stack([before, after], dtype=np.float64)
        both_pa = stored.syn_weight(both, edges.target) if stored else both
        pair = source.of_row[edges.source].astype(np.intp) * len(target.names) + target.of_row[edges.target]
        strength += [np.bincount(pair, np.abs(pa), strength.shape[1]) for pa in both_pa]
        samples.append(both_pa[:, -start % max(stride, 1) :: max(stride, 1)].copy())
        start, n_changed = start + len(edges), n_changed + int(np.count_nonzero(before != after))
    n_zero, sample = start - int(np.count_nonzero(trained)), np.concatenate(samples, axis=1, dtype=np.float32)
    return WeightChange(
        name, *ends, start, n_changed, n_zero, sample, strength.reshape(2, len(source.names), -1)
    )


def _rate_targets(job: LoadedConfig) -> list[RateTarget]:
    from tickwise.training import TargetFiringRate

    assert job.training
    targets = []
    for condition in job.training.conditions:
        for loss in condition.losses.values():
            if isinstance(loss, TargetFiringRate):
                population = job.network.populations[loss.tallies[0].population]
                rates_hz = np.broadcast_to(loss.rate_hz, population.size)
                targets.append(RateTarget(condition.name, population.name, rates_hz))
    return targets


def _store(file: h5py.File, name: str, entries: list[dict[str, Any]]) -> None:
    """Entries are numbered, since a user's name may not be a valid name in HDF5."""
    listing = file.create_group(name)
    for index, entry in enumerate(entries):
        group = listing.create_group(str(index))
        for key, value in entry.items():
            (group if isinstance(value, np.ndarray) else group.attrs)[key] = value


def _load_all(listing: h5py.Group, kind: Any) -> list[Any]:
    return [_load(listing[str(index)], kind) for index in range(len(listing))]


def _load(group: h5py.Group, kind: Any) -> Any:
    values = {key: np.asarray(value).tolist() for key, value in group.attrs.items()}
    return kind(*(values[f.name] if f.name in values else group[f.name][()] for f in fields(kind)))
