"""Populations of cells, and of spike sources."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import Cell, Dynamics
from tickwise.errors import InputError, naming
from tickwise.network.attributes import NODE_ID, Attributes, Labels
from tickwise.network.selection import Where, matching
from tickwise.numerics.dtypes import FLOAT32


@dataclass(frozen=True, eq=False)
class CellGroup:
    """The cells of a population that share a step function. `rows` are their positions in it."""

    cell: Cell
    rows: np.ndarray
    dynamics: Dynamics


@dataclass(frozen=True, eq=False)
class Population:
    """Named nodes, as `add_population` and `add_input` return them.

    Attributes:
        name: Its key in `network.populations`.
        node_ids: Each row's id.
        dtype: The compute dtype that was chosen for it, in place of the run's.
        attributes: A read-only array by row for each name, where a missing value is NaN or `""`.
            `attributes[name] = values` adds one. A config's populations have every column of the node types
            and groups that holds one value for each node. A ready model's have `pop_name` and `ei`.
    """

    name: str
    node_ids: np.ndarray
    groups: tuple[CellGroup, ...]
    dtype: np.dtype | None = None
    attributes: Attributes = field(kw_only=True)

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.node_ids)

    @cached_property
    def largest_id(self) -> int:
        return int(self.node_ids.max())

    @property
    def is_input(self) -> bool:
        """Whether its spikes come from a stimulus."""
        return not self.groups

    def rows_where(self, condition: Where | None = None, /, **values: Any) -> np.ndarray:
        """Return the rows, in order, whose attributes meet a condition.

        Every argument named `where`, `source_where` or `target_where` takes such a condition. It is parsed,
        and never run as code:

        - `'layer == "4"'` and `'ei != "i"'` test one value. `"4"` and `4` are the same.
        - `'layer in ["4", "5"]'` and `not in` test several.
        - `"-50 <= x < 50"` orders numbers, and `"is_core"` tests a flag.
        - `'layer == "4" and not (x > 0 or node_id ==
          7)'` joins tests. With parentheses, so do `&`, `|` and `~`.
        - `{"layer": ["4", "5"], "ei": "e"}` asks for one of the values of every attribute, whatever its name.

        Args:
            condition: A text or a dict.
            **values: The entries of such a dict, as in `rows_where(layer="4")`.

        Raises:
            InputError: If it names an unknown attribute or a text that no node has, or if no node meets it.
        """
        conditions = [values] if condition is None else [condition, *[values] * bool(values)]
        with naming(f"choosing {' and '.join(f'{part!r:.80}' for part in conditions)} of {self.name!r}"):
            rows = np.flatnonzero(
                np.logical_and.reduce([matching(part, self._labels) for part in conditions])
            )
            if not rows.size:
                raise InputError("no node meets that; widen the condition")
        return rows

    def chosen_rows(self, rows: ArrayLike | None, where: Where | None, user: str) -> np.ndarray:
        """Check a choice by rows, flags or condition; none means all. `user` says in an error who chose."""
        if where is not None:
            if rows is not None:
                raise InputError(f"{user} has both rows and where; give one of them")
            with naming(user):
                return self.rows_where(where)
        chosen = np.arange(self.size) if rows is None else np.atleast_1d(np.asarray(rows))
        if chosen.dtype == bool:
            if chosen.shape != (self.size,) or not chosen.any():
                raise InputError(
                    f"{user} has {chosen.size:,} flags as rows, {chosen.sum():,} of them true; give one for "
                    f"each of the {self.size:,} nodes of {self.name!r}, and some that are true"
                )
            return np.flatnonzero(chosen)
        whole = chosen.ndim == 1 and chosen.dtype.kind in "iu"
        if chosen.size and not (whole and chosen.min() >= 0 and chosen.max() < self.size):
            remedy = "; give a condition as `where`" * (chosen.dtype.kind in "UO")
            raise InputError(
                f"{user} names rows {chosen} of {self.name!r}, which has 0 to {self.size - 1}{remedy}"
            )
        return chosen.astype(np.int64)

    def _labels(self, name: str) -> Labels:
        return (
            Labels(self.node_ids, np.arange(self.size)) if name == NODE_ID else self.attributes.labels(name)
        )

    def dtype_under(self, run_dtype: np.dtype) -> np.dtype:
        """Unless a dtype was chosen for them, cells that would stall in the run's compute in float32."""
        if self.dtype is not None:
            return self.dtype
        return FLOAT32 if any(group.dynamics.stalls_in(run_dtype) for group in self.groups) else run_dtype

    def per_cell(self, attribute: str) -> np.ndarray:
        """Return a field of `Dynamics`, such as `n_ports` or `rest_mv`, for every row. It is read-only."""
        if attribute not in self._per_cell:
            values = [getattr(group.dynamics, attribute) for group in self.groups]
            is_shared = not any(map(np.ndim, values)) and len(set(values)) == 1
            spread = (np.broadcast_to(v, g.rows.shape) for v, g in zip(values, self.groups, strict=True))
            by_row = values[0] if is_shared else self.by_row(list(spread))
            self._per_cell[attribute] = np.broadcast_to(by_row, self.size)
        return self._per_cell[attribute]

    @cached_property
    def _per_cell(self) -> dict[str, np.ndarray]:
        return {}

    def by_row(self, per_group: list[np.ndarray]) -> np.ndarray:
        """Join one array per group, with cells on the last axis, into one in row order."""
        return np.concatenate(per_group, axis=-1)[..., self._position_in_groups]

    @cached_property
    def _position_in_groups(self) -> np.ndarray:
        return np.argsort(np.concatenate([group.rows for group in self.groups]))
