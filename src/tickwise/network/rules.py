"""Rules that pick the pairs of a sparse projection. The network's seed and the projection's name fix them."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.snapshots import snapshot_fields
from tickwise.numerics.functions import log
from tickwise.numerics.random import RandomSequence
from tickwise.runtime.resources import require_memory

Rows = tuple[np.ndarray, np.ndarray]

_CHUNK_PAIRS = 2**18
_PEAK_BYTES_PER_EDGE = 64


class Rule:
    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        """Return the source and the target row of each edge, from among the given rows, which are sorted."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Pairs(Rule):
    """The given rows, in the given order. Pairs may repeat.

    For a SciPy COO matrix `m`, pass `Pairs(m.row, m.col)`, with `m.data` as the weights.
    """

    source: ArrayLike
    target: ArrayLike

    def __post_init__(self) -> None:
        snapshot_fields(self, "source", "target")

    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        source, target = np.asarray(self.source), np.asarray(self.target)
        if source.ndim != 1 or source.shape != target.shape:
            raise InputError(
                f"Pairs has shapes {source.shape} and {target.shape}; give two lists of one length"
            )
        for what, rows, size in (("source", source, len(sources)), ("target", target, len(targets))):
            if rows.size and not (rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < size):
                raise InputError(f"Pairs has the {what} rows {rows}; they must be whole, 0 to {size - 1}")
        if not self_connections and (source == target).any():
            raise InputError("Pairs joins a cell to itself; take that pair out, or allow self_connections")
        return source.astype(np.int32), target.astype(np.int32)


@dataclass(frozen=True)
class OneToOne(Rule):
    """The first source to the first target, and so on."""

    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        if len(sources) != len(targets):
            raise InputError(
                f"OneToOne has {len(sources)} sources and {len(targets)} targets; it needs as many"
            )
        if not self_connections and (sources == targets).any():
            raise InputError("OneToOne joins a cell to itself; choose other cells, or allow self_connections")
        return sources, targets


@dataclass(frozen=True)
class Probability(Rule):
    """Each pair with a probability.

    Args:
        p: A number, or a function `p(source_rows, target_rows)` of arrays, which is asked about every pair.
            It gets rows of the whole populations, also under a condition.
    """

    p: float | Callable[[np.ndarray, np.ndarray], ArrayLike]

    def __post_init__(self) -> None:
        if not (callable(self.p) or (isinstance(self.p, Real) and 0 <= self.p <= 1)):
            raise InputError(f"Probability has p {self.p!r:.60}; give a number from 0 to 1, or a function")

    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        if callable(self.p):
            chosen = _trying_each(self.p, sources, targets, draws)
        else:
            chosen = _skipping(float(self.p), len(sources) * len(targets), draws)
        source, target = _ends_of(chosen, sources, targets)
        kept = self_connections | (source != target)
        return source[kept], target[kept]


@dataclass(frozen=True)
class InDegree(Rule):
    """`count` different sources for each target."""

    count: int

    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        target, source = _partners(self, targets, sources, self_connections, draws)
        order = np.argsort(source, kind="stable")
        return source[order], target[order]


@dataclass(frozen=True)
class OutDegree(Rule):
    """`count` different targets for each source."""

    count: int

    def pairs(
        self, sources: np.ndarray, targets: np.ndarray, self_connections: bool, draws: RandomSequence
    ) -> Rows:
        return _partners(self, sources, targets, self_connections, draws)


def _require_room(n_edges: float) -> None:
    require_memory(int(n_edges) * _PEAK_BYTES_PER_EDGE, f"drawing {int(n_edges):,} edges", "draw fewer")


def _skipping(p: float, n_pairs: int, draws: RandomSequence) -> np.ndarray:
    """Draw the geometric gaps between chosen pairs, so that the work grows with the edges."""
    _require_room(p * n_pairs)
    # Where 1 - p would round, the first term of the logarithm is the closer value.
    log_of_miss, chosen, last = -p if p < 2**-26 else log(1.0 - p), [np.zeros(0, np.int64)], -1
    count = min(_CHUNK_PAIRS, int(p * n_pairs) + 64, 2**62 // (n_pairs + 1))
    while p and last < n_pairs:
        with np.errstate(over="ignore"):
            gaps = np.minimum(log(draws.uniform(count)) / log_of_miss, n_pairs)
        pairs = last + np.cumsum(gaps.astype(np.int64) + 1)
        chosen.append(pairs[pairs < n_pairs])
        last = int(pairs[-1])
    return np.concatenate(chosen)


def _ends_of(pairs: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> Rows:
    source, target = np.divmod(pairs, len(targets))
    return sources[source], targets[target]


def _trying_each(
    probability: Callable[..., ArrayLike], sources: np.ndarray, targets: np.ndarray, draws: RandomSequence
) -> np.ndarray:
    # The function may multiply rows, which int32 would not hold.
    chosen, n_pairs, rows = (
        [],
        len(sources) * len(targets),
        (sources.astype(np.int64), targets.astype(np.int64)),
    )
    for start in range(0, n_pairs, _CHUNK_PAIRS):
        pairs = np.arange(start, min(start + _CHUNK_PAIRS, n_pairs))
        p = np.asarray(probability(*_ends_of(pairs, *rows)), np.float64)
        if p.shape not in ((), pairs.shape) or not ((p >= 0) & (p <= 1)).all():
            raise InputError(f"the function of Probability gave {p}; it must give 0 to 1 for each pair")
        chosen.append(pairs[draws.uniform(len(pairs)) < p])
    return np.concatenate(chosen)


def _partners(
    rule: InDegree | OutDegree,
    rows: np.ndarray,
    others: np.ndarray,
    self_connections: bool,
    draws: RandomSequence,
) -> Rows:
    """Pick different partners for each row, and return (row, partner), sorted."""
    skips_itself = np.zeros(len(rows), bool) if self_connections else np.isin(rows, others)
    count, n_choices = rule.count, len(others) - skips_itself
    if not (isinstance(count, Integral) and 0 <= count <= n_choices.min()):
        raise InputError(f"{rule!r:.60} cannot be met; give a whole number from 0 to {n_choices.min()}")
    _require_room(len(rows) * count)
    if 3 * count > (most := int(n_choices.max())):
        keys = draws.uniform(len(rows) * most).reshape(len(rows), most)
        keys[n_choices < most, -1] = np.inf
        partners = np.sort(np.argsort(keys, axis=1, kind="stable")[:, :count], axis=1)
    else:
        partners, missing = np.empty((len(rows), count), np.int64), np.ones((len(rows), count), bool)
        while missing.any():
            choices = n_choices.repeat(missing.sum(axis=1))
            partners[missing] = draws.uniform(len(choices)) * choices
            partners.sort(axis=1)
            missing = np.diff(partners, axis=1, prepend=-1) == 0
    if not self_connections:
        partners += partners >= np.where(skips_itself, others.searchsorted(rows), len(others))[:, None]
    return rows.repeat(count), others[partners.ravel()]
