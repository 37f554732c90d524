"""The folder of components: cell fits, connection statistics and the LGN table.

Each table is `NAME.csv`, with these columns. The first names the rows.

- `cell_model_types`: `node_type_id`, `pop_name`. Only the models of listed populations are used.

In `connectivity/`:

- `populations`: `pop_name`, `ei`, `pop_core_count`, `upper_bound`, `lower_bound`, `nsyn_lognorm_scale`,
  `nsyn_lognorm_shape`.
- `cell_type_naming_scheme`: `pop_name`, `cell_type`, `cell_type_synaptic`.
- `pmax_matrix_v1dd`: `pre`, and one for each target `cell_type`.
- `sigma`, in µm, and `b_ratio`, of orthogonal to parallel pairs or 0 for no dependence: `pre`, `e`, `i`.
- `lgn_params`: `pop_name`, `poisson_parameter`, `sON_ratio`, `synapse_ratio_against_e4`.
- `lgn_weights_population`: `population`, `syn_weight`, which is a PSP in mV.
- `bkg_v1_edge_types`: `target_query`, `syn_weight` in pA.

In `synapses/`:

- `tau_syn_fast` and `tau_syn_slow` in s, `amp_slow`, and `syn_types_latency` in ms: `pre`, and one for each
  target `cell_type_synaptic`. The first three have a row `exc` for the inputs.
- `psp_lookup_table`: `pre`, and one for each target `pop_name`, which names a `connection`.
- `psp_characterization`: `connection`, `logn_scale_90th`, `logn_shape_90th`.
- `unitary_psp`, in mV per pA: `node_type_id`, `exc`, and one for each source `cell_type_synaptic`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.sonata.text_files import Table, read_json, read_table
from tickwise.stimuli import LGN
from tickwise.stimuli.lgn.cells import NUMBER_COLUMNS, ON_OFF_COLUMNS

# The source class of the synapses from the LGN and the background.
EXTERNAL = "exc"
RECORDINGS, FANO_FOLDER = "OSI_DSI_neuropixels_v4.csv", "Fano_factor_v1"
SCREEN = (80, 120)


class _Lookup:
    """A table whose rows are named by one of its columns."""

    def __init__(self, path: Path, key: str) -> None:
        self._table, self._key = read_table(path, [key]), key
        self.names = self._table.columns[key.lower()].tolist()
        self._row = {name: row for row, name in enumerate(self.names)}
        if len(self._row) < len(self.names):
            twice = next(name for row, name in enumerate(self.names) if self._row[name] != row)
            raise InputError(f"{path} has two rows whose {key} is {twice!r}; remove one")

    def texts(self, names: Sequence[str], column: str) -> list[str]:
        rows = self._rows(names, column)
        return self._table.columns[column.lower()][rows].tolist()

    def numbers(self, names: Sequence[str], column: str, low: float = 0.0, high: float = 1e7) -> np.ndarray:
        values = self._table.numbers(column, self._rows(names, column))
        what = f"{self._table.path}: a value of {column}"
        require((values >= low) & (values <= high), what, values, f"be from {low:g} to {high:g}")
        return values

    def matrix(self, names: Sequence[str], columns: Sequence[str], *limits: float) -> np.ndarray:
        return np.stack([self.numbers(names, column, *limits) for column in columns], axis=1)

    def _rows(self, names: Sequence[str], column: str) -> np.ndarray:
        path = self._table.path
        if column.lower() not in self._table.columns:
            raise InputError(f"{path} has no column {column!r}; add it")
        for name in names:
            if name not in self._row:
                raise InputError(f"{path} has no row whose {self._key} is {name!r}; add one")
        return np.array([self._row[name] for name in names], np.int64)


@dataclass(frozen=True, eq=False)
class CellModels:
    """One entry for each fitted cell."""

    ids: list[str]
    population: np.ndarray
    parameters: list[dict[str, Any]]
    # [model, source population, and last the LGN]: the PSP in mV for a weight of 1 pA.
    mv_per_pa: np.ndarray
    background_pa: np.ndarray


class Components:
    """Vectors are by population, and matrices are [source population, target population]."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder; give the folder of V1 components")
        self.folder = folder
        populations = self._table("connectivity/populations", "pop_name")
        self.names = names = _plain_names(populations.names, folder / "connectivity/populations.csv")
        self.ei = ei = populations.texts(names, "ei")
        self.core_count = populations.numbers(names, "pop_core_count")
        if not self.core_count.any():
            raise InputError(f"{folder}/connectivity/populations.csv has no cells; give pop_core_count")
        self.depth_um = populations.matrix(names, ["upper_bound", "lower_bound"])
        self.synapse_count_scale = populations.numbers(names, "nsyn_lognorm_scale", 1, 1e5)
        self.synapse_count_shape = populations.numbers(names, "nsyn_lognorm_shape", 0, 3)

        naming = self._table("connectivity/cell_type_naming_scheme", "pop_name")
        types = naming.texts(names, "cell_type")
        self.synapse_class = classes = _plain_names(
            naming.texts(names, "cell_type_synaptic"), folder / "connectivity/cell_type_naming_scheme.csv"
        )
        self.peak_probability = self._table("connectivity/pmax_matrix_v1dd").matrix(types, types, 0, 1)
        self.sigma_um = self._table("connectivity/sigma").matrix(ei, ei, 1e-3)
        self.orthogonal_ratio = self._table("connectivity/b_ratio").matrix(ei, ei)
        self.delay_ms = self._table("synapses/syn_types_latency").matrix(classes, classes, 1e-3)

        fits, of_pair = (
            self._table("synapses/psp_characterization", "connection"),
            "synapses/psp_lookup_table",
        )
        lookup = self._table(of_pair)
        self.psp_median_mv, self.psp_log_deviation = (
            np.stack([fits.numbers(lookup.texts(names, target), column, 0, 50) for target in names], axis=1)
            for column in ("logn_scale_90th", "logn_shape_90th")
        )
        self.kinetics = self._kinetics(list(dict.fromkeys(classes)))
        self.models = self._cell_models()

        thalamic = self._table("connectivity/lgn_params", "pop_name")
        self.preferred_hz = thalamic.numbers(names, "poisson_parameter")
        self.on_share = thalamic.numbers(names, "sON_ratio", 0, 1)
        self.lgn_ratio = thalamic.numbers(names, "synapse_ratio_against_e4", 0, 10)
        self.lgn_psp_mv = self._table("connectivity/lgn_weights_population", "population").numbers(
            names, "syn_weight"
        )
        self.lgn = _read_lgn(folder / "lgn")

    def _table(self, stem: str, key: str = "pre") -> _Lookup:
        return _Lookup(self.folder / f"{stem}.csv", key)

    def _kinetics(self, classes: list[str]) -> dict[str, dict[str, float]]:
        """Return the content of each class's synapse file. The tables have seconds, and the files ms."""
        sources = list(dict.fromkeys([EXTERNAL, *classes]))
        tables = {
            name: self._table(f"synapses/{name}").matrix(sources, classes) * factor
            for name, factor in (("tau_syn_fast", 1000), ("tau_syn_slow", 1000), ("amp_slow", 1))
        }
        return {
            f"{source}_to_{target}.json": {name: float(table[row, column]) for name, table in tables.items()}
            for row, source in enumerate(sources)
            for column, target in enumerate(classes)
        }

    def _cell_models(self) -> CellModels:
        listing, path = self._table("cell_model_types", "node_type_id"), self.folder / "cell_model_types.csv"
        owners = dict(zip(listing.names, listing.texts(listing.names, "pop_name"), strict=True))
        for name in set(self.names) - set(owners.values()):
            raise InputError(f"{path} has no cell model whose pop_name is {name!r}; add one")
        ids = [type_id for type_id, owner in owners.items() if owner in self.names]
        for model_id in ids:
            if not re.fullmatch(r"[0-9]{1,18}", model_id):
                raise InputError(f"{path}: node_type_id is {model_id!r:.60}; give a whole number")
        background = self._table("connectivity/bkg_v1_edge_types", "target_query")
        return CellModels(
            ids,
            np.array([self.names.index(owners[type_id]) for type_id in ids]),
            [read_json(self.folder / "cell_models" / cell_file_name(type_id)) for type_id in ids],
            self._table("synapses/unitary_psp", "node_type_id").matrix(
                ids, [*self.synapse_class, EXTERNAL], 1e-6
            ),
            background.numbers([f"node_type_id=='{type_id}'" for type_id in ids], "syn_weight"),
        )


def cell_file_name(model_id: str) -> str:
    return f"{model_id}_glif_lif_asc_config.json"


def _plain_names(names: list[str], path: Path) -> list[str]:
    """These become parts of file names."""
    for name in names:
        if not re.fullmatch(r"[\w-]{1,64}", name):
            raise InputError(f"{path} has the name {name!r:.70}; use letters, digits, - and _")
    return names


def _read_lgn(folder: Path) -> dict[str, np.ndarray]:
    stem = f"lgn_cells_{SCREEN[1]}x{SCREEN[0]}.csv"
    path = folder / stem if (folder / stem).exists() else folder / f"{stem}.gz"
    table: Table = read_table(path, ["model_id", *NUMBER_COLUMNS])
    columns = {name: table.numbers_with_gaps(name) for name in (*NUMBER_COLUMNS, *ON_OFF_COLUMNS)}
    columns["model_id"] = np.array(table.columns["model_id"].tolist())
    try:
        LGN(columns, *SCREEN)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return columns
