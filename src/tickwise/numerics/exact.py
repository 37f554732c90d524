"""Sums of synaptic terms that do not depend on order. `docs/reference/numerics.md` derives the error bounds.

Each (target, port) has a power-of-two grid. Terms are snapped to it, after which every float64 addition
is exact. The idea is that of NeMo's fixed-point synapses (2011) and of Demmel and Nguyen's pre-rounded sums.
"""

from typing import Any

import numpy as np

from tickwise.numerics.dtypes import FLOAT64, round_to

MAX_COUNT = 255
MAX_EDGES_PER_PORT = 2**20
# Within these, a weight in grid steps fits float32 and a sum fits float64.
MAX_WEIGHT = 2.0**900
BASIS_RANGE = (2.0**-40, 2.0**40)

_COUNT_BITS = 8
_SIGNIFICAND_BITS = 53
# The remainders of a full port, each at most half a step, sum to less than 2^27 steps.
_REMAINDER_STEP = 2.0**-26
_LOWEST_STEP_EXPONENT = -990


def limb_count(dtype: np.dtype) -> int:
    """Return how many float64 values hold one sum. float64 compute keeps the remainders too."""
    return 2 if dtype == FLOAT64 else 1


def step_exponents(largest_term: np.ndarray, n_nonzero_edges: np.ndarray) -> np.ndarray:
    """Return log2 of each grid's step, from integers alone: a floating-point bound would depend on order."""
    term_bits = np.frexp(largest_term)[1]
    edge_bits = np.frexp(np.maximum(n_nonzero_edges, 1) - 1.0)[1]
    exponents = term_bits + edge_bits + _COUNT_BITS - _SIGNIFICAND_BITS
    return np.maximum(exponents, _LOWEST_STEP_EXPONENT).astype(np.int16)


def sum_bounds(step_exponent: np.ndarray, n_limbs: int) -> tuple[float, float]:
    """Return the least and the largest magnitude that a sum on any of these grids has, unless it is 0."""
    finest = 1.0 if n_limbs == 1 else _REMAINDER_STEP
    return finest * 2.0 ** int(step_exponent.min()), 2.0 ** (int(step_exponent.max()) + _SIGNIFICAND_BITS + 1)


def snap(x: Any, step: Any) -> Any:
    """Round float64 values below 2^51 steps to a multiple of `step`, a power of two, ties to even."""
    magic = step * (1.5 * 2.0**52)
    return (x + magic) - magic


def split_into_limbs(term_in_steps: Any, n_limbs: int) -> list[Any]:
    """Snap a term to whole steps and, with a second limb, its remainder to a finer grid."""
    whole = snap(term_in_steps, 1.0)
    return [whole] if n_limbs == 1 else [whole, snap(term_in_steps - whole, _REMAINDER_STEP)]


def round_sum(limb_sums: list[np.ndarray], step_exponent: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round summed limbs once, straight to the compute dtype."""
    return round_to(np.ldexp(sum(limb_sums), step_exponent), dtype)
