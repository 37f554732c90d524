"""The `networks` and `components` of a config: every node and edge population, opened and checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

import h5py

from tickwise.errors import InputError
from tickwise.sonata import hdf5
from tickwise.sonata.attributes import TypeTable
from tickwise.sonata.config import ConfigKeys, Entry, FilePath, OneOrMore, Section
from tickwise.sonata.config_files import local_path
from tickwise.sonata.edges import EdgeFile
from tickwise.sonata.nodes import Nodes
from tickwise.sonata.spelling import meant
from tickwise.sonata.text_files import read_json

NODE_COLUMNS = ("model_type", "model_template", "model_processing", "dynamics_params")


class _Networks(Section):
    unsupported = MappingProxyType(
        {"gap_juncs": "remove the gap junctions", "cached": "list the SONATA files under nodes and edges"}
    )
    nodes: list[Any]
    edges: list[Any] | None = None


class _NodesEntry(Section):
    passed_over = ("cache_file",)
    nodes_file: FilePath
    node_types_file: FilePath | None = None
    population: OneOrMore[str] | None = None


class _EdgesEntry(Section):
    edges_file: FilePath
    edge_types_file: FilePath | None = None
    population: OneOrMore[str] | None = None


class ComponentFolders(Section):
    # The folders of BMTK's other simulators.
    passed_over = (
        *("biophysical_neuron_models_dir", "filter_models_dir", "mechanisms_dir", "morphologies_dir"),
        *("population_models_dir", "templates_dir", "nest_modules"),
    )
    point_neuron_models_dir: FilePath | None = None
    synaptic_models_dir: FilePath | None = None


@dataclass(frozen=True, eq=False)
class Circuit:
    """`edges` are under distinct names: the population's own, numbered where several files share it."""

    config: ConfigKeys
    components: ComponentFolders
    nodes: dict[str, Nodes]
    edges: dict[str, EdgeFile]
    _models: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def cell_model(self, file_name: str) -> tuple[Path, dict[str, Any]]:
        return self._model("point_neuron_models_dir", file_name)

    def synapse_model(self, file_name: str) -> tuple[Path, dict[str, Any]]:
        return self._model("synaptic_models_dir", file_name)

    def _model(self, folder_key: str, file_name: str) -> tuple[Path, dict[str, Any]]:
        folder = getattr(self.components, folder_key)
        if folder is None:
            raise InputError(f"{self.config['components']}.{folder_key} is missing; {file_name} needs it")
        path = local_path(file_name, folder)
        if path not in self._models:
            self._models[path] = read_json(path)
        return path, self._models[path]


def read_circuit(config: ConfigKeys, components: ComponentFolders) -> Circuit:
    networks = config["networks"]
    networks.parse(_Networks)
    nodes = _read_nodes(networks.get("nodes"))
    if all(population.is_virtual for population in nodes.values()):
        raise InputError(f"{networks} has no cells to simulate; list a file of point neurons under nodes")
    return Circuit(config, components, nodes, _read_edges(networks.get("edges"), nodes))


def _read_nodes(listing: Entry) -> dict[str, Nodes]:
    nodes: dict[str, Nodes] = {}
    for entry in filter(lambda entry: entry.enabled, listing.elements()):
        files = entry.parse(_NodesEntry)
        with hdf5.open_hdf5(files.nodes_file) as file:
            populations = _populations(file, "nodes", files.population, entry)
            tables = {
                name: TypeTable(files.node_types_file, "node", group) for name, group in populations.items()
            }
        for name, types in tables.items():
            if name in nodes:
                raise InputError(f"{entry} and {nodes[name].path} both hold population {name!r}; rename one")
            nodes[name] = Nodes(files.nodes_file, name, types)
            check_columns(nodes[name], NODE_COLUMNS)
    return nodes


def _read_edges(listing: Entry, nodes: dict[str, Nodes]) -> dict[str, EdgeFile]:
    edges: dict[str, EdgeFile] = {}
    for entry in filter(lambda entry: entry.enabled, listing.elements()):
        files = entry.parse(_EdgesEntry)
        with hdf5.open_hdf5(files.edges_file) as file:
            for name, population in _populations(file, "edges", files.population, entry).items():
                if any(seen.name == name and seen.path.samefile(files.edges_file) for seen in edges.values()):
                    raise InputError(f"{entry} lists {name!r} of {files.edges_file} again; remove one")
                names = [name, *(f"{name}_{number}" for number in range(2, len(edges) + 2))]
                types = TypeTable(files.edge_types_file, "edge", population)
                edges[next(free for free in names if free not in edges)] = EdgeFile(
                    hdf5.RememberingGroup(population), types, nodes
                )
    return edges


def check_columns(owner: Nodes | EdgeFile, known: Sequence[str]) -> None:
    """Refuse a column that is a slip for a known one. Any other is the user's, and is passed over."""
    headings = owner.types.table.headings
    for name in owner.columns:
        # The names in a table take any letter case.
        if (name.lower() if name in headings else name) not in known and (near := meant(name, known)):
            raise InputError(
                f"{column_name(owner, name)} is not known; write {near}, or put _ in front of a column of "
                "your own"
            )


def column_name(owner: Nodes | EdgeFile, name: str) -> str:
    table = owner.types.table
    return f"{table.path}: the column {name}" if name in table.headings else f"{owner}: the column {name}"


def _populations(file: h5py.File, kind: str, wanted: list[str] | None, entry: Entry) -> dict[str, h5py.Group]:
    present = hdf5.subgroups(file, kind)
    if not present:
        raise InputError(
            f"{file.filename} has no population in /{kind}; give each a group, such as /{kind}/v1"
        )
    for name in wanted or []:
        if name not in present:
            raise InputError(f"{entry} names population {name!r}; {file.filename} holds {', '.join(present)}")
    return {name: present[name] for name in wanted or present}
