"""Tells griffe, which reads the source for the API pages, what it cannot see there.

Cell and synapse models are objects that users call like functions, and most methods of a public class serve
only the package. Docstrings stay plain text for `help`, so their names and pages become links here.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe

DOCS = Path(__file__).parent

# The methods and properties that the site shows, by the class that defines them.
MEMBERS = {
    "Activity": "of cells between",
    "Callback": "on_start on_update on_epoch_end on_end",
    "CellLayer": "forward step to_cell",
    "CellState": "detach",
    "Config": "from_json from_dict build_env",
    "DeepPotential": "get_virial",
    "DelayLayer": "forward step",
    "DelayedAssociation": "accuracy",
    "DiffResult": "story verdict",
    "InferenceResult": "spikes",
    "Job": "run",
    "LearningRule": "term scaled",
    "LoadedConfig": "notes simulate trainer",
    "Loss": "evaluate",
    "Model": "simulate write rates_hz",
    "Network": "add_input add_population connect connect_dense connect_sparse add_readout add_recording "
    "n_cells n_edges",
    "NetworkModule": "forward to_network",
    "PointNetwork": "from_config",
    "PointSimulator": "from_config run",
    "Population": "size rows_where",
    "PopulationSpikes": "times_ms node_ids to_dataframe",
    "QuantizedTensor": "shape",
    "RNN": "from_config build cleanup run train run_inference",
    "Record": "total",
    "Result": "rates_hz weights input_spikes sample_times_ms n_spikes spike_pieces digest trial_digest",
    "RuleEdge": "surrogate recur previous decayed trace running_mean loss_by given across_cells count_times",
    "Run": "result digest",
    "Simulator": "run forward backward",
    "SparseProjection": "forward",
    "SpikeTrains": "from_ms",
    "Spikes": "of_trial",
    "Trainer": "n_updates weights optimizer_state digest trained_network update validate require_gradient "
    "simulate holding save restore",
    "Visual": "rates_hz",
}
# Public names that docstrings also use as plain words, or for an argument.
NEVER_LINKED = {"check", "dense", "spike", "stage", "where"}
_CODE = re.compile(r"(?<!`)`([\w./-]+)`(?!`)")


class ApiExtension(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for package in ("cells", "synapses"):
            for name in pkg[package].exports:
                model = getattr(import_module(f"tickwise.{package}"), name)
                if hasattr(model, "defaults"):
                    _show_as_function(pkg[package][name].final_target, model)
        for found in _walk(pkg):
            if found.parent and found.parent.is_class:
                is_shown = found.name in MEMBERS.get(found.parent.name, "").split()
                found.docstring = found.docstring if is_shown else None
        paths = _paths_by_name(pkg)
        for found in _walk(pkg):
            if found.is_function:
                for parameter in found.parameters:
                    parameter.default = _value_of(parameter.default, pkg)
            elif found.is_attribute and found.parent.is_class:
                found.value = _value_of(found.value, pkg)
            if found.docstring:
                found.docstring.value = _linked(found, paths)


def shown(pkg: griffe.Module) -> dict[str, griffe.Object]:
    """Return what the API pages show, by the path under which they show it."""
    pages = "".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.glob("api/*.md")))
    objects = {}
    for path in re.findall(r"^::: tickwise\.(\S+)", pages, re.MULTILINE):
        listed = pkg[path]
        members = [m for m in listed.members.values() if m.is_public] if listed.is_module else []
        for found in (listed, *(member for member in members if not member.is_module)):
            if found.has_docstring:
                objects[found.path] = found.final_target if found.is_alias else found
    return objects


def _walk(parent: griffe.Object) -> Iterator[griffe.Object]:
    yield parent
    for member in parent.members.values():
        if not member.is_alias:
            yield from _walk(member)


def _show_as_function(defined: griffe.Object, model: Any) -> None:
    parameters = [
        griffe.Parameter(name, annotation=_type_of(default), default=_literal(default))
        for name, default in model.defaults.items()
    ]
    if getattr(model, "needs_transmitter", False):
        parameters.append(griffe.Parameter("volume_transmitter", annotation="VolumeTransmitter"))
    for parameter in parameters:
        parameter.kind = griffe.ParameterKind.keyword_only
    function = griffe.Function(defined.name, parameters=griffe.Parameters(*parameters), lineno=defined.lineno)
    defined.parent.set_member(defined.name, function)
    if defined.docstring:
        function.docstring, defined.docstring.parent = defined.docstring, function


def _value_of(default: Any, pkg: griffe.Module) -> Any:
    """A default such as `DEFAULT_TIMEOUT_S` tells a reader nothing."""
    if isinstance(default, griffe.ExprName) and default.name.isupper():
        with suppress(KeyError):
            return pkg.modules_collection[default.canonical_path].value
    return default


def _type_of(default: Any) -> str:
    return "list" if isinstance(default, tuple) else type(default).__name__


def _literal(default: Any) -> str:
    return repr(list(default) if isinstance(default, tuple) else default)


def _paths_by_name(pkg: griffe.Module) -> dict[str, str]:
    """A name that two objects share stands for neither."""
    objects = shown(pkg)
    names = {path: path.rpartition(".")[2] for path, found in objects.items() if not found.is_module}
    uses = Counter(names.values())
    paths = {name: path for path, name in names.items() if uses[name] == 1 and name not in NEVER_LINKED}
    for name, path in list(paths.items()):
        paths |= {f"{name}.{member}": f"{path}.{member}" for member in MEMBERS.get(name, "").split()}
    return paths | {path: path for path in objects}


def _linked(found: griffe.Object, paths: dict[str, str]) -> str:
    has_parameters = found.is_function or found.is_class
    local = {found.name, *(parameter.name for parameter in found.parameters)} if has_parameters else set()

    def link(code: re.Match[str]) -> str:
        if code[1].startswith("docs/"):
            page = code[1].removeprefix("docs/")
            title = (DOCS / page).read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
            return f"[*{title}*](../{page})"
        return f"[{code[0]}][{paths[code[1]]}]" if code[1] in paths.keys() - local else code[0]

    assert found.docstring
    return _CODE.sub(link, found.docstring.value)
