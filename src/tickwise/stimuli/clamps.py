"""Injected currents that change in steps."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.selection import Where
from tickwise.network.snapshots import real_numbers, snapshot_fields
from tickwise.numerics.dtypes import FLOAT64, round_to
from tickwise.numerics.ticks import MAX_TICKS, whole_ticks
from tickwise.runtime.loops import loop
from tickwise.stimuli.currents import CurrentSchedule

_TICK_BITS = 32
_CLAMP_BYTES, _STEP_BYTES = 450, 60
_LEVELS_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Clamp:
    """A current that changes in steps, for a run's `clamps`.

    Args:
        population: The name of a population of cells.
        ticks: The tick from which each amplitude holds.
        amplitudes_pa: One for each step. The last one holds to the end.
        rows: The cells, as rows or as a flag for each. The default is all.
        times_ms: Multiples of `dt_ms`, in place of `ticks`.
        where: A condition, as `Population.rows_where` takes it, in place of `rows`.
    """

    population: str
    ticks: ArrayLike | None = None
    amplitudes_pa: ArrayLike = ()
    rows: ArrayLike | None = None
    _: KW_ONLY
    times_ms: ArrayLike | None = None
    where: Where | None = None

    def __post_init__(self) -> None:
        if (self.ticks is None) == (self.times_ms is None):
            raise InputError(f"a clamp on {self.population!r} needs times_ms or ticks; give one of them")
        snapshot_fields(self, "ticks", "times_ms", "amplitudes_pa", "rows")
        object.__setattr__(self, "where", copy.deepcopy(self.where))


class _Clamps(CurrentSchedule):
    """Holds only the changes of each distinct sum of clamps. Levels are laid out a stretch at a time."""

    def __init__(self, network: Network, clamps: Sequence[Clamp], dtype: np.dtype) -> None:
        steps = [_checked_steps(clamp, network.dt_ms) for clamp in clamps]
        sums, members = _clamps_by_cell(network, clamps)
        changes = [(np.zeros(0, np.int64), np.zeros(0))]
        changes += [_summed([steps[index] for index in indices]) for indices in members]
        # Sorted by sum and tick. Each sum starts with a zero before all ticks.
        self._keys = np.concatenate([_key(index, np.append(-1, t)) for index, (t, _) in enumerate(changes)])
        self._levels_pa = np.concatenate([np.append(0.0, levels_pa) for _, levels_pa in changes])
        ticks = np.concatenate([np.append(-1, ticks) for ticks, _ in changes])
        self._by_tick = np.argsort(ticks, kind="stable")
        self._ticks, self._change_ticks = ticks[self._by_tick], np.unique(ticks)

        # Cells share a column if they have the same sum and unit. A sum's columns lie side by side.
        self.columns, distinct, self._dtypes = {}, [np.array([1j])], {}
        for name, sum_of_row in sums.items():
            population, n_columns = network.populations[name], sum(map(len, distinct))
            units_pa = population.per_cell("mv_per_unit") * population.per_cell("pa_per_unit")
            pairs, place = np.unique((sum_of_row + 1j * units_pa)[sum_of_row > 0], return_inverse=True)
            self.columns[name] = np.zeros(population.size, np.int64)
            self.columns[name][sum_of_row > 0] = n_columns + place
            self._dtypes[n_columns, n_columns + len(pairs)] = population.dtype_under(dtype)
            distinct.append(pairs)
        pairs = np.concatenate(distinct)
        self._unit_pa = pairs.imag
        _, self._first_column, self._n_columns = np.unique(pairs.real, return_index=True, return_counts=True)

    def levels(self, ticks: range) -> tuple[np.ndarray, np.ndarray]:
        first, stop = self._ticks.searchsorted([ticks.start + 1, ticks.stop])
        starts, rows = np.unique(np.append(ticks.start, self._ticks[first:stop]), return_inverse=True)
        # The first row has each sum's latest change, and the others only what changes in them.
        latest = self._keys.searchsorted(_key(np.arange(len(self._n_columns)), ticks.start), "right") - 1
        changes = np.append(latest, self._by_tick[first:stop])
        rows, sums = np.append(np.zeros_like(latest), rows[1:]), self._keys[changes] >> _TICK_BITS
        counts = self._n_columns[sums]
        columns = (self._first_column[sums] + counts - counts.cumsum()).repeat(counts) + np.arange(
            counts.sum()
        )
        values = self._levels_pa[changes].repeat(counts) / self._unit_pa[columns]
        for (low, high), dtype in self._dtypes.items():
            if dtype != FLOAT64:
                rounded = (columns >= low) & (columns < high)
                values[rounded] = round_to(values[rounded], dtype)
        levels = np.empty((1, len(starts), len(self._unit_pa)))
        _hold(rows.repeat(counts), columns, values, levels[0])
        return starts, levels

    def manageable(self, ticks: range) -> range:
        first = self._change_ticks.searchsorted(ticks.start, "right")
        too_late = self._change_ticks[first + _LEVELS_AT_ONCE // len(self._unit_pa) :]
        return ticks[: too_late[0] - ticks.start] if len(too_late) else ticks


def schedule_currents(network: Network, clamps: Sequence[Clamp], dtype: np.dtype) -> CurrentSchedule:
    """Check and add up clamps, in each cell's unit of current, and round once."""
    return _Clamps(network, clamps, dtype) if clamps else CurrentSchedule()


def schedule_bytes(clamps: Sequence[Clamp]) -> int:
    """Estimate what scheduling the clamps takes at its peak."""
    n_steps = sum(np.size(clamp.amplitudes_pa) for clamp in clamps)
    return (
        _CLAMP_BYTES * len(clamps) + _STEP_BYTES * n_steps + 8 * min(n_steps * len(clamps), _LEVELS_AT_ONCE)
    )


def _key(index: ArrayLike, tick: ArrayLike) -> np.ndarray:
    return np.left_shift(index, _TICK_BITS, dtype=np.int64) + np.add(tick, 1)


def _clamps_by_cell(
    network: Network, clamps: Sequence[Clamp]
) -> tuple[dict[str, np.ndarray], list[list[int]]]:
    """Number the distinct sets of clamps from 1. Return each cell's number, or 0, and the sets."""
    nodes: dict[str, np.ndarray] = {}
    # A tree, in which each node is its parent's set with one more clamp.
    parents, added = [0], [-1]
    for index, clamp in enumerate(clamps):
        rows = network.cell_rows(clamp.population, clamp.rows, "a clamp", clamp.where)
        if clamp.population not in nodes:
            nodes[clamp.population] = np.zeros(network.populations[clamp.population].size, np.int64)
        before, place = np.unique(nodes[clamp.population][rows], return_inverse=True)
        nodes[clamp.population][rows] = len(parents) + place
        parents += before.tolist()
        added += [index] * len(before)
    used, members = np.unique(np.concatenate([[0], *nodes.values()])), []
    for node in used[1:].tolist():
        members.append(indices := list[int]())
        while node:
            indices.append(added[node])
            node = parents[node]
    return {name: used.searchsorted(by_row) for name, by_row in nodes.items()}, members


def _summed(steps: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ticks at which the sum of some clamps changes, and its levels."""
    if len(steps) == 1:
        return steps[0][0], 0.0 + steps[0][1]
    ticks = np.unique(np.concatenate([starts for starts, _ in steps]))
    firsts = [ticks.searchsorted(starts) for starts, _ in steps]
    first, amplitudes = np.concatenate(firsts), np.concatenate([amplitudes for _, amplitudes in steps])
    stop = np.concatenate([np.append(places[1:], len(ticks)) for places in firsts])
    # Adding in order of value makes the sum independent of the order of the clamps.
    order, levels = np.argsort(amplitudes), np.zeros(len(ticks))
    _add_stretches(first[order], stop[order], amplitudes[order], levels)
    return ticks, levels


@loop
def _hold(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, levels: np.ndarray) -> None:
    """Fill each row with the one before, and with its changes. Those are sorted by row."""
    change = 0
    for row in range(len(levels)):
        before, now = levels[row - 1], levels[row]
        for column in range(len(now) if row else 0):
            now[column] = before[column]
        while change < len(rows) and rows[change] == row:
            now[columns[change]] = values[change]
            change += 1


@loop
def _add_stretches(first: np.ndarray, stop: np.ndarray, amplitudes: np.ndarray, levels: np.ndarray) -> None:
    for index in range(len(amplitudes)):
        if amplitudes[index]:
            for place in range(first[index], stop[index]):
                levels[place] += amplitudes[index]


def _checked_steps(clamp: Clamp, dt_ms: float) -> tuple[np.ndarray, np.ndarray]:
    where, amplitudes = (
        f"a clamp on {clamp.population!r}",
        np.atleast_1d(clamp.amplitudes_pa).astype(np.float64),
    )
    if clamp.times_ms is None:
        name, rule, given = "ticks", "whole, rising", np.atleast_1d(np.asarray(clamp.ticks))
        ticks = given
    else:
        name, rule, given = (
            "times_ms",
            "rising",
            np.atleast_1d(real_numbers(clamp.times_ms, f"times_ms of {where}")),
        )
        ticks = whole_ticks(given, dt_ms, f"a time of {where}")
    if ticks.ndim != 1 or ticks.shape != amplitudes.shape or not ticks.size:
        raise InputError(
            f"{where} has {ticks.size} {name} and {amplitudes.size} amplitudes; give one of each"
        )
    if ticks.dtype.kind not in "iu" or ticks[0] < 0 or (ticks[1:] <= ticks[:-1]).any():
        raise InputError(f"{where} has {name} {given}; they must be {rule} and not negative")
    if not np.isfinite(amplitudes).all():
        raise InputError(f"{where} has amplitudes {amplitudes}; they must be finite")
    return ticks[ticks < MAX_TICKS].astype(np.int64), amplitudes[ticks < MAX_TICKS]
