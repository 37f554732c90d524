"""Sorting the nodes of a population into as few groups of cells as their models allow."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tickwise.cells.model import Cell, CellModel
from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.sonata.circuit import column_name
from tickwise.sonata.nodes import Nodes
from tickwise.sonata.spelling import is_set_aside, letters
from tickwise.sonata.text_files import as_number


@dataclass(frozen=True, eq=False)
class CellKind:
    """The cells that share a template and a parameter file. `origin` names them in errors."""

    origin: str
    model: CellModel
    parameters: dict[str, Any]
    rows: np.ndarray


# describe(template, parameter file name) -> (origin, model, parameters)
Describe = Callable[[Any, Any], tuple[str, CellModel, dict[str, Any]]]
# By parameter: pairs of rising rows and their values.
Overrides = dict[str, list[tuple[np.ndarray, np.ndarray]]]


def add_cells(
    network: Network,
    nodes: Nodes,
    describe: Describe,
    has_effect: Callable[[str, np.ndarray], bool] = lambda name, values: True,
    finish: Callable[[Cell], Cell] = lambda cell: cell,
) -> None:
    """Add a population of cells. Datasets in `<group>/dynamics_params` override the parameter files."""
    overrides = {
        name: parts
        for name, parts in nodes.cell_overrides().items()
        if any(has_effect(name, values) for _, values in parts)
    }
    alike: dict[tuple[Any, ...], list[CellKind]] = {}
    kinds = [
        _per_cell(part, overrides)
        for kind in _kinds(nodes, describe)
        for part in _split_by_flags(kind, overrides)
    ]
    _check_parameter_columns(nodes, kinds)
    for kind in kinds:
        form = [value if isinstance(value, bool) else value.shape[1:] for value in kind.parameters.values()]
        alike.setdefault((kind.model, *form), []).append(kind)
    try:
        groups = [(finish(cell), rows) for cell, rows in map(_joined, alike.values())]
        network.add_population(nodes.name, nodes.ids, groups, attributes=nodes.attributes())
    except InputError:
        # Deriving kind by kind is slow, so it is only done to find the file at fault.
        for kind in kinds:
            try:
                kind.model(**kind.parameters).dynamics(len(kind.rows), network.dt_ms)
            except InputError as error:
                raise InputError(f"{kind.origin}: {error}") from None
        raise


def _check_parameter_columns(nodes: Nodes, kinds: list[CellKind]) -> None:
    """A column such as `I_e` sets nothing in BMTK, so one that contradicts the cells has two meanings."""
    parameters = {letters(name): name for kind in kinds for name in kind.parameters}
    for column in nodes.columns:
        if is_set_aside(column) or (name := parameters.get(letters(column))) is None:
            continue
        values, codes = nodes.attribute(column)
        stated = list(map(_stated_numbers, values))
        for kind in filter(lambda kind: name in kind.parameters, kinds):
            given = kind.parameters[name]
            used = np.full(len(kind.rows), given) if isinstance(given, bool) else given
            for index, row in enumerate(kind.rows):
                if (numbers := stated[codes[row]]) is not None and not _agree(numbers, used[index]):
                    raise InputError(
                        f"{column_name(nodes, column)} gives node {nodes.ids[row]} the value "
                        f"{values[codes[row]]}, but BMTK does not read it, and runs with {name} = "
                        f"{used[index].tolist()}; move it to the cell's file or to the dynamics_params of "
                        "the node group, or put _ in front of its name"
                    )


def _stated_numbers(value: Any) -> list[float] | None:
    """Read a number, a flag or a list, as a table spells it. Any other text is a label."""
    words = re.split(r"[\s,]+", str(value).lower().strip("[](), "))
    numbers = [as_number({"true": 1, "false": 0}.get(word, word)) for word in words]
    known = [number for number in numbers if number is not None and not math.isnan(number)]
    return known if len(known) == len(numbers) else None


def _agree(stated: list[float], used: np.ndarray) -> bool:
    values = used.ravel().tolist()
    stated = stated * len(values) if len(stated) == 1 else stated
    return len(stated) == len(values) and all(map(partial(math.isclose, rel_tol=1e-6), stated, values))


def _kinds(nodes: Nodes, describe: Describe) -> list[CellKind]:
    templates, template_codes = nodes.attribute("model_template")
    files, file_codes = nodes.attribute("dynamics_params")
    codes = template_codes.astype(np.int64) * len(files) + file_codes
    order = np.argsort(codes, kind="stable")
    return [
        CellKind(*describe(templates[template_codes[rows[0]]], files[file_codes[rows[0]]]), rows)
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    ]


def _within(
    kind: CellKind, parts: list[tuple[np.ndarray, np.ndarray]]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the values that a kind's cells have, each part with their positions among its rows."""
    found = []
    for rows, values in parts:
        place = np.minimum(rows.searchsorted(kind.rows), len(rows) - 1)
        if (is_set := rows[place] == kind.rows).any():
            found.append((np.flatnonzero(is_set), values[place[is_set]]))
    return found


def _is_flag(kind: CellKind, name: str) -> bool:
    return isinstance(kind.model.defaults.get(name), bool)


def _split_by_flags(kind: CellKind, overrides: Overrides) -> list[CellKind]:
    """A flag picks a model's equations, so cells that set it differently are of different kinds."""
    kinds = [kind]
    for name in filter(partial(_is_flag, kind), overrides):
        kinds = [part for whole in kinds for part in _split_by_flag(whole, name, overrides[name])]
    return kinds


def _split_by_flag(
    kind: CellKind, name: str, parts: list[tuple[np.ndarray, np.ndarray]]
) -> Iterator[CellKind]:
    flags = np.full(len(kind.rows), -1)
    for places, values in _within(kind, parts):
        if values.ndim != 1 or not np.isin(values, (0, 1)).all():
            raise InputError(f"{kind.origin}: dynamics_params/{name} of its nodes file must hold 0 or 1")
        flags[places] = values
    for flag in np.unique(flags).tolist():
        parameters = kind.parameters | ({} if flag < 0 else {name: bool(flag)})
        yield replace(kind, parameters=parameters, rows=kind.rows[flags == flag])


def _per_cell(kind: CellKind, overrides: Overrides) -> CellKind:
    """Give every parameter of the model: a flag, or an array with a row per cell."""
    per_cell = {
        name: found
        for name, parts in overrides.items()
        if not _is_flag(kind, name) and (found := _within(kind, parts))
    }
    origin = f"{kind.origin}, with the dynamics_params of its nodes file" if per_cell else kind.origin
    try:
        cell = kind.model(**dict.fromkeys(per_cell) | kind.parameters)
        given = kind.model(**kind.parameters).parameters
        parameters = {
            name: _expanded(name, given[name], default, len(kind.rows), per_cell.get(name, []))
            for name, default in cell.model.defaults.items()
        }
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return CellKind(origin, kind.model, parameters, kind.rows)


def _expanded(
    name: str, value: Any, default: Any, size: int, overrides: list[tuple[np.ndarray, np.ndarray]]
) -> Any:
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name} is {value!r:.60}; it must be true or false")
        return value
    is_list = isinstance(default, tuple)
    # NEST takes a list in place of a value as a value for each cell.
    is_per_cell = _is_list(value) and len(value) == size > 1 and (not is_list or all(map(_is_list, value)))
    entries = value if is_per_cell else [value]
    are_floats = not is_list and set(map(type, entries)) == {float}
    if not (are_floats or all(_is_numeric(entry, is_list) for entry in entries)) or (
        is_list and len(set(map(len, entries))) > 1
    ):
        raise InputError(
            f"{name} is {value!r:.60}; it must be {'a list of numbers' if is_list else 'a number'}"
        )
    shared = np.array(value, np.float64)
    replaced = sum(len(rows) for rows, _ in overrides) == size
    shape = overrides[0][1].shape[1:] if replaced and is_list else shared.shape[is_per_cell:]
    values = np.full((size, *shape), 0.0 if replaced else shared)
    for rows, given in overrides:
        if given.shape[1:] != shape or len(shape) != is_list:
            raise InputError(f"{name} has shape {given.shape[1:]} for some cells; give all {shape}")
        values[rows] = given
    return values


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _is_numeric(value: Any, is_list: bool) -> bool:
    return _is_list(value) == is_list and all(
        isinstance(m, float) or (type(m) is int and abs(m) < 2**1000) for m in (value if is_list else [value])
    )


def _joined(kinds: list[CellKind]) -> tuple[Cell, np.ndarray]:
    rows = np.concatenate([kind.rows for kind in kinds])
    order = np.argsort(rows)
    parameters = {
        name: value if isinstance(value, bool) else np.concatenate([k.parameters[name] for k in kinds])[order]
        for name, value in kinds[0].parameters.items()
    }
    return kinds[0].model(**parameters), rows[order]
