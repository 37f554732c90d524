"""Proving that some state variables need no flush and no test for being finite, for a window of ticks.

A synaptic current only decays by constant factors, and takes terms of a known size. If it starts the window
as +0 or within a safe range, it can become neither tiny, nor -0, nor infinite before the window ends:

- `k·x` and `x + d·x` keep a known share of x, and never grow it;
- `x + b` is x if b is 0. Otherwise it is +0, or at least a quarter of b's last place.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tickwise.compiler.graph import Node, Program
from tickwise.numerics.dtypes import FLOAT32, FLOAT64, FLUSH_BELOW

WINDOW_TICKS = 64
# Covers the rounding of one operation, and of this proof's own arithmetic.
_SLACK = 1 + 2.0**-10
# How far above the flush the safe range may begin. A value in between holds up all cells of its span.
_MARGINS = [2.0**bits for bits in (4, 16, 32, 48, 80, 128, 256)]
_LARGEST_START = {FLOAT64: 2.0**500, FLOAT32: 2.0**80}
_MOST_DEPTH = 50


class Bounds(NamedTuple):
    """A value is 0, or its magnitude lies within these."""

    least: float
    most: float


class Values(NamedTuple):
    """Those that a constant has."""

    lowest: float
    highest: float
    bounds: Bounds


def values_of(array: np.ndarray) -> Values:
    magnitudes = np.abs(array.astype(float))
    least = np.min(magnitudes, where=magnitudes != 0, initial=np.inf)
    return Values(float(array.min()), float(array.max()), Bounds(float(least), float(magnitudes.max())))


@dataclass(frozen=True)
class Steady:
    """The keys of the variables, which must all start a window as +0 or within `safe`."""

    keys: frozenset[Any]
    safe: Bounds


class _Growth(NamedTuple):
    """A tick takes x to +0, or to a magnitude from `kept·min(|x|, floor)` up to `|x| + added`."""

    kept: float
    floor: float
    added: float


def steady_states(
    program: Program,
    dtype: np.dtype,
    constants: Mapping[Any, Values],
    terms: Mapping[Any, Bounds],
) -> Steady | None:
    """`constants` and `terms` are by the keys of inputs. Any other input may have any value."""
    if dtype not in _LARGEST_START:
        return None
    found = []
    for margin in _MARGINS:
        proof = _Proof(
            program, dtype, constants, terms, Bounds(FLUSH_BELOW[dtype] * margin, _LARGEST_START[dtype])
        )
        keys = frozenset(
            key for key in program.outputs if key in program.inputs and proof.over_window(key, 0)
        )
        # Past this, an everyday value would be unsafe.
        if keys and proof.safe.least < 2.0**-40:
            found.append(Steady(keys, proof.safe))
    return max(found, key=lambda steady: len(steady.keys), default=None)


class _Proof:
    def __init__(
        self,
        program: Program,
        dtype: np.dtype,
        constants: Mapping[Any, Values],
        terms: Mapping[Any, Bounds],
        safe: Bounds,
    ) -> None:
        self._program, self._dtype, self._constants, self.safe = program, dtype, constants, safe
        self._inputs: dict[Any, Bounds | None] = dict(terms)
        self._growths: dict[tuple[int, int], _Growth | None] = {}
        self._quarter_place = float(np.finfo(dtype).eps) / 8

    def over_window(self, key: Any, depth: int) -> Bounds | None:
        """Return the bounds of an input in all ticks of the window, if it has any."""
        if key not in self._inputs:
            # Variables that feed each other in a circle get none.
            self._inputs[key] = None
            new = self._program.outputs.get(key)
            if new is not None and (growth := self._growth(new, self._program.inputs[key], depth)):
                least = min(self.safe.least, growth.floor) * growth.kept**WINDOW_TICKS
                most = 2 * (self.safe.most + WINDOW_TICKS * growth.added)
                if least >= FLUSH_BELOW[self._dtype] and most < float(np.finfo(self._dtype).max):
                    self._inputs[key] = Bounds(least, most)
        return self._inputs[key]

    def _growth(self, node: Node, old: Node, depth: int) -> _Growth | None:
        if node.dtype != self._dtype or depth > _MOST_DEPTH:
            return None
        if (node.index, old.index) not in self._growths:
            self._growths[node.index, old.index] = self._new_growth(node, old, depth + 1)
        return self._growths[node.index, old.index]

    def _new_growth(self, node: Node, old: Node, depth: int) -> _Growth | None:
        if node is old:
            return _Growth(1.0, np.inf, 0.0)
        if node.op == "where":
            a, b = (self._growth(arg, old, depth) for arg in node.args[1:])
            return a and b and _Growth(min(a.kept, b.kept), min(a.floor, b.floor), max(a.added, b.added))
        for carried, other in _both_orders(node, "add") + _both_orders(node, "mul"):
            if not (growth := self._growth(carried, old, depth)):
                continue
            if share := self._share_kept(node, carried, other):
                return growth._replace(kept=growth.kept * share / _SLACK)
            if node.op == "add" and (term := self._bounds(other, depth)):
                floor = min(growth.floor, term.least * self._quarter_place)
                return _Growth(growth.kept, floor, growth.added + term.most)
        return None

    def _share_kept(self, node: Node, carried: Node, other: Node) -> float | None:
        """Return the least share that `node` keeps of `carried`. A sum must not cancel many digits."""
        offset, factors = 0.0, [other]
        if node.op == "add":
            offset, factors = 1.0, [b for a, b in _both_orders(other, "mul") if a is carried]
        for lowest, highest, _ in filter(None, map(self._values, factors)):
            if offset + lowest > offset * 2.0**-6 and highest <= 1.0 - offset:
                return offset + lowest
        return None

    def _values(self, node: Node) -> Values | None:
        if node.op == "literal":
            return values_of(np.array([node.payload]))
        return self._constants.get(node.payload) if node.op == "input" else None

    def _bounds(self, node: Node, depth: int) -> Bounds | None:
        # Only normal numbers round by a small share of themselves.
        found, form = (
            self._exact_bounds(node, depth + 1) if depth <= _MOST_DEPTH else None,
            np.finfo(self._dtype),
        )
        return found if found and found.least >= float(form.tiny) and found.most <= float(form.max) else None

    def _exact_bounds(self, node: Node, depth: int) -> Bounds | None:
        if found := self._values(node):
            return found.bounds
        if node.op == "input":
            return self.over_window(node.payload, depth)
        for factor, term in _both_orders(node, "mul"):
            if (found := self._values(factor)) and (bounds := self._bounds(term, depth)):
                return Bounds(
                    found.bounds.least * bounds.least / _SLACK, found.bounds.most * bounds.most * _SLACK
                )
        return None


def _both_orders(node: Node, op: str) -> list[tuple[Node, ...]]:
    return [node.args, node.args[::-1]] if node.op == op else []
