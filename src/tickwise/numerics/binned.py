"""Sums without a bound in advance that do not depend on order: weight gradients, losses and norms.

A sum has a level, which only rises, and integer limbs on the grids 2^(36k), 2^(36(k-1)), ... The level is
the lowest at which every term so far is below half a step of the next grid up. So when it rises, the limbs
move down and hold just what they would have held had it been that high from the start (Demmel and Nguyen's
binned sums). `docs/reference/numerics.md` gives the error bound.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.numerics.dtypes import FLOAT64

BIN_BITS = 36
# A term adds less than 2^35 to a 64-bit limb.
MAX_TERMS = 2**28 - 1
# The level of a sum that met NaN, infinity or a term of 2^971 or more. It reads as NaN.
OVERFLOW_LEVEL = 54
# The step of the first limb, by level.
STEPS = np.append(np.ldexp(1.0, BIN_BITS * (np.arange(OVERFLOW_LEVEL) - 27)), np.nan)
LIMB_RATIO = 2.0**-BIN_BITS


def binned_limb_count(dtype: np.dtype) -> int:
    return 3 if dtype == FLOAT64 else 2


def exponent_above_level(level: Any) -> Any:
    """Return the lowest biased float64 exponent whose terms need a higher level."""
    return BIN_BITS * level + 86


def magic_bits(level: Any, limb: int) -> Any:
    """Return the bits of the float64 whose addition snaps a term to a limb's grid: 1.5 × 2^52 steps."""
    return ((BIN_BITS * level + (103 - BIN_BITS * limb)) << 52) | (1 << 51)


class BinnedSums:
    """An array of sums. Terms may be added in any order and grouping."""

    def __init__(self, shape: tuple[int, ...], n_limbs: int = 3) -> None:
        self.level = np.zeros(shape, np.int64)
        self.limbs = np.zeros((n_limbs, *shape), np.int64)
        self._n_terms = 0

    def add(self, terms: ArrayLike) -> None:
        """Add [term, *shape]."""
        rest = np.array(terms, np.float64)
        self._count(len(rest))
        exponent = np.abs(rest).view(np.int64).max(axis=0, initial=0) >> 52
        self._raise_to(np.minimum((exponent - exponent_above_level(0)) // BIN_BITS + 1, OVERFLOW_LEVEL))
        with np.errstate(all="ignore"):
            for limb in range(len(self.limbs)):
                bits = np.asarray(magic_bits(self.level, limb))
                snapped = rest + bits.view(np.float64)
                self.limbs[limb] += (snapped.view(np.int64) - bits).sum(axis=0)
                rest -= snapped - bits.view(np.float64)

    def merge(self, other: "BinnedSums") -> None:
        """Add the terms of other sums of the same form. Those are used up."""
        self._count(other._n_terms)
        self._raise_to(other.level)
        other._raise_to(self.level)
        self.limbs += other.limbs

    def total(self) -> np.ndarray:
        total = np.zeros(self.level.shape)
        for limb in self.limbs[::-1]:
            total = total * LIMB_RATIO + limb
        return total * STEPS[self.level]

    def _count(self, n_terms: int) -> None:
        self._n_terms += n_terms
        if self._n_terms > MAX_TERMS:
            raise InputError(
                f"a sum has {self._n_terms:,} terms; at most {MAX_TERMS:,} fit, so sum in stages"
            )

    def _raise_to(self, level: np.ndarray) -> None:
        rise = np.maximum(level - self.level, 0)
        for limb in reversed(range(len(self.limbs))):
            self.limbs[limb] = sum(
                np.where(rise == limb - above, self.limbs[above], 0) for above in range(limb + 1)
            )
        self.level = self.level + rise


def binned_sum(values: ArrayLike, axis: int | None = None) -> np.ndarray:
    """Return a float64 sum, over everything by default, whose bits do not depend on the terms' order."""
    terms = np.ravel(values) if axis is None else np.moveaxis(np.asarray(values), axis, 0)
    sums = BinnedSums(terms.shape[1:])
    # Pieces of this size keep the temporaries in cache.
    step = max(1, 2**15 // max(sums.level.size, 1))
    for start in range(0, len(terms), step):
        sums.add(terms[start : start + step])
    return sums.total()
