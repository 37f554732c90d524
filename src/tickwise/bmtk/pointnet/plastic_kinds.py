"""The plastic edges of a file, sorted into as few projections as their models allow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tickwise import synapses
from tickwise.bmtk.pointnet import synapse_models
from tickwise.errors import InputError, naming
from tickwise.sonata.attributes import Rows
from tickwise.sonata.circuit import Circuit, column_name
from tickwise.sonata.config import Entry, Section
from tickwise.sonata.edges import EdgeFile
from tickwise.sonata.node_sets import NodeSets
from tickwise.synapses.model import TRANSMITTER, SynapseModel, VolumeTransmitter


class _Transmitter(Section):
    is_strict = True
    node_set: Any
    delay: float | None = None


@dataclass(eq=False)
class Family:
    """The edges of one projection: of one template, and with the same traces and transmitter."""

    template: str
    model: SynapseModel
    transmitter: VolumeTransmitter | None
    kinds: list["EdgeKind"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class EdgeKind:
    """The edges of one template and one synapse file. `family` counts from 1, and is 0 for static ones."""

    family: int
    origin: str = ""
    given: Mapping[str, float] = field(default_factory=dict)


def file_key(parameter: str) -> str:
    return "lambda" if parameter == "lambda_" else parameter


def _factorized(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each key's place among the distinct ones, and those. Where they are small, a table is faster."""
    if keys.max(initial=0) > len(keys):
        return np.unique(keys, return_inverse=True)[::-1]
    is_used = np.bincount(keys) > 0
    return (np.cumsum(is_used) - 1)[keys], np.flatnonzero(is_used)


class PlasticKinds:
    """`recorded` maps the templates that weight recorders define to the models that they copy."""

    def __init__(
        self, circuit: Circuit, file: EdgeFile, node_sets: NodeSets, recorded: Mapping[str, SynapseModel]
    ) -> None:
        self._circuit, self._file, self._node_sets = circuit, file, node_sets
        self._models = file.resolve(
            "model_template", lambda label: recorded.get(label) or synapse_models.model_of(label)
        )
        self._kinds: dict[tuple[Any, Any], EdgeKind] = {}
        self._numbers: dict[Any, int] = {}
        self.families: list[Family] = []
        # For each synapse file of a plastic edge: the keys that it may have, and the models that it may name.
        self.file_keys: dict[Any, set[str]] = {}
        self.file_models: dict[Any, set[str]] = {}

    @property
    def may_have_any(self) -> bool:
        return any(self._models.values())

    @property
    def edge_parameters(self) -> list[str]:
        """The datasets that `<group>/dynamics_params` may have."""
        return sorted({file_key(name) for family in self.families for name in family.model.defaults})

    def of_rows(self, rows: Rows) -> tuple[list[EdgeKind], np.ndarray]:
        """Return the kinds among some rows, and the place of each row's."""
        (templates, template_codes), (files, file_codes) = map(
            rows.labels, ("model_template", "dynamics_params")
        )
        codes, pairs = _factorized(template_codes.astype(np.int64) * len(files) + file_codes)
        return [self._kind(templates[pair // len(files)], files[pair % len(files)]) for pair in pairs], codes

    def family_of_rows(self, rows: Rows) -> np.ndarray:
        kinds, codes = self.of_rows(rows)
        return np.array([kind.family for kind in kinds], np.int32)[codes]

    def _kind(self, template: Any, file_name: Any) -> EdgeKind:
        if (template, file_name) not in self._kinds:
            model = self._models.get(template)
            self._kinds[template, file_name] = (
                self._plastic_kind(template, model, file_name) if model else EdgeKind(0)
            )
        return self._kinds[template, file_name]

    def _plastic_kind(self, template: Any, model: SynapseModel, file_name: Any) -> EdgeKind:
        table = self._file.types.table.path
        path, content = (table, {}) if file_name is None else self._circuit.synapse_model(str(file_name))
        keys = {file_key(name): name for name in model.defaults}
        self._require_no_columns(keys)
        self.file_keys.setdefault(file_name, set()).update(keys, [TRANSMITTER] * model.needs_transmitter)
        self.file_models.setdefault(file_name, set()).add(model.name)
        given = {name: content[key] for key, name in keys.items() if key in content}
        for name, value in given.items():
            if type(value) not in (int, float) or not abs(value) < 1e300:
                raise InputError(f"{path}: {file_key(name)} is {value!r:.60}; it must be a number")
        # Parameters for single edges may mend what the file alone has wrong.
        if not self._file.parameters:
            with naming(str(path)):
                model(**given)
        if not str(template).startswith(synapse_models.OURS_ALONE):
            self._note_conventions(model, path.name, given)
        entry = Entry(content, path, "", self._circuit.config.notes).get(TRANSMITTER)
        traces = [(name, given.get(name)) for name in model.defaults if model.side_of(name)]
        identity = (template, *traces, repr(entry.value) if model.needs_transmitter else None)
        if identity not in self._numbers:
            self.families.append(
                Family(str(template), model, self._transmitter(entry) if model.needs_transmitter else None)
            )
            self._numbers[identity] = len(self.families)
        kind = EdgeKind(self._numbers[identity], str(path), given)
        self.families[kind.family - 1].kinds.append(kind)
        return kind

    def _require_no_columns(self, keys: Mapping[str, str]) -> None:
        for column in filter(keys.__contains__, self._file.columns):
            raise InputError(
                f"{column_name(self._file, column)} is named like a parameter of the synapse, but PointNet "
                "does not read it; move it to the synapse's file or to the dynamics_params of the edge "
                "group, or put _ in front of a column of your own"
            )

    def _note_conventions(self, model: SynapseModel, file_name: str, given: Mapping[str, float]) -> None:
        notes = self._circuit.config.notes
        if given and model in synapse_models.WITH_COMMON_PARAMETERS:
            notes.append(
                f"{file_name}: {', '.join(map(file_key, given))} of {model.name} are used. PointNet ignores "
                "them, and runs with the model's defaults."
            )
        if of_cells := [name for name in synapse_models.OF_CELLS if name in given]:
            notes.append(
                f"{file_name}: {' and '.join(of_cells)} is used. NEST takes it only from a cell's file."
            )
        if model is synapses.tsodyks2_synapse and given.get("U", 0.5) != 0.5 and "u" not in given:
            notes.append(
                f"{file_name}: as in NEST, U does not set u, so the first spike sends half the weight."
            )

    def _transmitter(self, entry: Entry) -> VolumeTransmitter:
        if not entry.value:
            raise InputError(
                f'{entry} is missing; name the nodes that release the neuromodulator, as in {{"node_set": '
                '"dopamine", "delay": 1.0}'
            )
        options = entry.parse(_Transmitter)
        try:
            chosen = self._node_sets.rows(entry.get("node_set"), virtual=False)
        except InputError:
            chosen = self._node_sets.rows(entry.get("node_set"), virtual=True)
        if len(chosen) > 1:
            raise InputError(
                f"{entry.get('node_set')} has nodes of {', '.join(chosen)}; keep to one population"
            )
        return VolumeTransmitter(*chosen.popitem(), delay_ms=options.delay)
