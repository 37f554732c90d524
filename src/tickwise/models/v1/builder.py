"""Writing a column as SONATA files, with a config that trains it against the recordings."""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tickwise.bmtk.export import CONFIG_NAME
from tickwise.bmtk.export_edges import SYNAPSE_MODELS_DIR
from tickwise.bmtk.export_nodes import CELL_MODELS_DIR
from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.models.model import check_size
from tickwise.models.v1 import afferents
from tickwise.models.v1.components import EXTERNAL, FANO_FOLDER, RECORDINGS, Components, cell_file_name
from tickwise.models.v1.config import FANO_FILES, training_config
from tickwise.models.v1.cortex import Cells, Wires, place_cells, recurrent_wires
from tickwise.numerics.random import check_seed
from tickwise.sonata.export_folder import ExportFolder, export_folder, write_json
from tickwise.sonata.hdf5_output import create_hdf5

# At V1's density, a wider column would look past the edge of the screen.
MAX_NEURONS = 300_000
LGN_DELAY_MS, BACKGROUND_DELAY_MS = 1.7, 1.0

Row = dict[str, Any]


def write_v1(
    components: str | os.PathLike[str], folder: str | os.PathLike[str], n_neurons: int, *, seed: int = 0
) -> Path:
    """Build a column of V1 from fitted components, as SONATA with its targets and a training config.

    Args:
        components: A folder with the files that `docs/reference/v1.md` lists.
        folder: Where to write it.
        n_neurons: From 100 to 300,000. The time to draw the edges grows with its square.

    Returns:
        The config's path.
    """
    n_neurons, seed = check_size("the V1 column", n_neurons, smallest=100), check_seed(seed)
    require(n_neurons <= MAX_NEURONS, "n_neurons", n_neurons, f"be at most {MAX_NEURONS:,}")
    parts = Components(Path(components))
    cells = place_cells(parts, n_neurons, seed)
    lgn = afferents.lgn_within_reach(parts, cells)
    with export_folder(Path(folder)) as files:
        config_path = files.add(CONFIG_NAME)
        _copy_targets(parts.folder / "targets", files)
        for name, synapse in parts.kinetics.items():
            write_json(files.add(f"{SYNAPSE_MODELS_DIR}/{name}"), synapse)
        virtual = {"model_type": "virtual", "ei": "e"}
        classes, lgn_class = np.unique(lgn["model_id"], return_inverse=True)
        lgn_types = [{"node_type_id": k, **virtual, "pop_name": name} for k, name in enumerate(classes)]
        filters = {name: column for name, column in lgn.items() if name != "model_id"}
        nodes = [
            _write_cells(files, parts, cells),
            _write_nodes(files, "lgn", lgn_types, lgn_class, filters),
            _write_nodes(
                files, "bkg", [{"node_type_id": 0, **virtual}], [0] * afferents.BACKGROUND_SOURCES, {}
            ),
        ]
        targets = parts.synapse_class
        pairs = zip(itertools.product(targets, targets), parts.delay_ms.ravel().tolist(), strict=True)
        wiring = {
            "v1": (list(pairs), recurrent_wires(parts, cells, seed)),
            "lgn": (
                [((EXTERNAL, target), LGN_DELAY_MS) for target in targets],
                afferents.lgn_wires(parts, cells, lgn, seed),
            ),
            "bkg": (
                [((EXTERNAL, target), BACKGROUND_DELAY_MS) for target in targets],
                afferents.background_wires(parts, cells, seed),
            ),
        }
        edges = [_write_edges(files, source, *wired) for source, wired in wiring.items()]
        write_json(config_path, training_config(seed) | {"networks": {"nodes": nodes, "edges": edges}})
    return Path(folder) / CONFIG_NAME


def _copy_targets(targets: Path, files: ExportFolder) -> None:
    for name in (RECORDINGS, *(f"{FANO_FOLDER}/{name}" for name in FANO_FILES)):
        if not (targets / name).is_file():
            raise InputError(f"{targets / name} is missing; the training config needs it")
        shutil.copyfile(targets / name, files.add(f"targets/{name}"))


def _write_cells(files: ExportFolder, parts: Components, cells: Cells) -> Row:
    models, types = parts.models, []
    for model in np.unique(cells.model):
        file_name, population = cell_file_name(models.ids[model]), models.population[model]
        write_json(files.add(f"{CELL_MODELS_DIR}/{file_name}"), models.parameters[model])
        types.append(
            {
                "node_type_id": models.ids[model],
                "pop_name": parts.names[population],
                "ei": parts.ei[population],
                "model_type": "point_process",
                "model_template": "nest:glif_psc_double_alpha",
                "dynamics_params": file_name,
            }
        )
    columns = {"x": cells.x, "y": cells.y, "z": cells.z, "tuning_angle": cells.tuning_deg}
    return _write_nodes(files, "v1", types, np.array(list(map(int, models.ids)))[cells.model], columns)


def _write_nodes(
    files: ExportFolder, name: str, types: list[Row], type_ids: Any, columns: Mapping[str, np.ndarray]
) -> Row:
    entry = {"nodes_file": f"network/{name}_nodes.h5", "node_types_file": f"network/{name}_node_types.csv"}
    files.write_table(entry["node_types_file"], types)
    with create_hdf5(files.add(entry["nodes_file"])) as file:
        nodes = file.create_group(f"nodes/{name}")
        nodes["node_id"] = nodes["node_group_index"] = np.arange(len(type_ids), dtype=np.uint64)
        nodes["node_type_id"] = np.array(type_ids, np.uint64)
        nodes["node_group_id"] = np.zeros(len(type_ids), np.uint32)
        nodes.create_group("0").update(columns)
    return entry


def _write_edges(
    files: ExportFolder, source: str, types: list[tuple[tuple[str, str], float]], chunks: Iterable[Wires]
) -> Row:
    """`types` holds the synapse classes and the delay of each edge type."""
    stem = f"network/{source}_v1"
    entry = {"edges_file": f"{stem}_edges.h5", "edge_types_file": f"{stem}_edge_types.csv"}
    rows = [
        {"edge_type_id": index, "delay": delay_ms, "dynamics_params": f"{'_to_'.join(classes)}.json"}
        for index, (classes, delay_ms) in enumerate(types)
    ]
    files.write_table(entry["edge_types_file"], [row | {"model_template": "static_synapse"} for row in rows])
    names = ("source_node_id", "target_node_id", "edge_type_id", "edge_group_index", "edge_group_id")
    with create_hdf5(files.add(entry["edges_file"])) as file:
        edges, start = file.create_group(f"edges/{source}_v1"), 0
        datasets = [
            edges.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(2**14,))
            for name, dtype in (dict.fromkeys(names, np.uint32) | {"0/syn_weight": np.float32}).items()
        ]
        for wires in chunks:
            stop = start + len(wires.source)
            columns = (
                wires.source,
                wires.target,
                wires.edge_type,
                np.arange(start, stop),
                0,
                wires.weight_pa,
            )
            for dataset, values in zip(datasets, columns, strict=True) if stop > start else ():
                dataset.resize((stop,))
                dataset[start:] = np.broadcast_to(values, stop - start).astype(dataset.dtype)
            start = stop
        edges["source_node_id"].attrs["node_population"] = source
        edges["target_node_id"].attrs["node_population"] = "v1"
    return entry
