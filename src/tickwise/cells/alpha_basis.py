"""Double-alpha synapses as sums of a few shared alpha functions.

Inner products of alpha functions over all time have a closed form. So the fit needs arithmetic alone, in a
fixed order, and gives the same bits on every machine.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.numerics.functions import exp, log
from tickwise.runtime.float_mode import ieee_mode

# DPointNet's bound on the worst class's relative RMS error.
DEFAULT_TOLERANCE = 0.0801
MAX_FITTED_BASES, MAX_CLASSES = 6, 2**14

_MAX_MOVES, _FINEST_STEP = 400, 1.0001
# Bases closer than this ratio need large coefficients of opposite sign, which 16-bit compute cannot hold.
_CLOSEST_RATIO = 1.25
# The time constants are chosen on at most this many of the classes.
_CLASSES_IN_SEARCH = 256


@dataclass(frozen=True, eq=False)
class BasisFit:
    """`weights` is [class, basis]. `errors` holds each class's RMS error, relative to its waveform's RMS."""

    tau_ms: list[float]
    weights: np.ndarray
    errors: np.ndarray


@ieee_mode()
def fit_basis(
    kinetics: ArrayLike,
    tau_ms: ArrayLike | None = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    fewest: int = 4,
    most: int = 5,
) -> BasisFit:
    """Fit double-alpha synapses by least squares, as sums of a few shared alpha functions.

    Args:
        kinetics: A row for each class of synapse: the fast τ in ms, the slow τ, and the slow amplitude.
        tau_ms: The bases' time constants. By default they are fitted too.
        tolerance: The fewest bases whose worst error is within this are taken, or else `most` of them.
        fewest: Kinetics that have no more time constants than this are matched exactly.
        most: Up to 6.

    Returns:
        The `tau_ms`, for the `tau_basis` of `glif3`; the `weights`, [class, basis], for a projection's
            `basis`; and the `errors`, each class's RMS error relative to its waveform.
    """
    rows = np.asarray(kinetics, np.float64)
    if rows.ndim != 2 or rows.shape[1] != 3 or not 0 < len(rows) <= MAX_CLASSES:
        raise InputError(f"the kinetics have shape {rows.shape}; give 1 to {MAX_CLASSES} rows of 3 numbers")
    _require_times(rows[:, :2])
    require(np.abs(rows[:, 2]) < 1e6, "amp_slow", rows[:, 2], "be below 1e6")
    require(_energy(rows) > 0, "amp_slow", rows[:, 2], "not cancel the fast part")
    if tau_ms is not None:
        return _fit(rows, _require_times(np.ravel(tau_ms).astype(np.float64)))
    if not 1 <= fewest <= most <= MAX_FITTED_BASES:
        raise InputError(
            f"{fewest} to {most} bases were asked for; give a range within 1 to {MAX_FITTED_BASES}"
        )
    own_taus = np.union1d(rows[:, 0], rows[rows[:, 2] != 0, 1])
    distinct = np.unique(rows, axis=0)
    for n_bases in range(fewest, most + 1):
        sample = distinct[:: -(-len(distinct) // _CLASSES_IN_SEARCH)]
        fit = _fit(rows, own_taus if len(own_taus) <= n_bases else _search(sample, own_taus, n_bases))
        if fit.errors.max() <= tolerance:
            break
    return fit


def _require_times(tau_ms: np.ndarray) -> np.ndarray:
    require((tau_ms >= 1e-3) & (tau_ms <= 1e6), "a synaptic time constant", tau_ms, "be 0.001 to 1e6 ms")
    return tau_ms


def _overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the integral of the product of two alpha functions, without its factor of 2e²."""
    return (a * b) * (a * b) / ((a + b) * (a + b) * (a + b))


def _energy(rows: np.ndarray) -> np.ndarray:
    fast, slow, amplitude = rows.T
    return _overlap(fast, fast) + amplitude * (2 * _overlap(fast, slow) + amplitude * _overlap(slow, slow))


def _solve(rows: np.ndarray, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [basis, candidate], return the weights, [basis, candidate, class], and the squared errors."""
    fast, slow, amplitude = rows.T
    tau_column = taus[..., None]
    gram, sides = (
        _overlap(tau_column[:, None], tau_column),
        _overlap(tau_column, fast) + amplitude * _overlap(tau_column, slow),
    )
    squared_error = _energy(rows)
    for k in range(len(taus)):
        # A basis that the earlier ones already span gets no weight.
        gram[k, k] = np.where(gram[k, k] > 1e-13 * _overlap(tau_column[k], tau_column[k]), gram[k, k], np.inf)
        squared_error = squared_error - sides[k] * sides[k] / gram[k, k]
        factor = gram[k + 1 :, k] / gram[k, k]
        sides[k + 1 :] -= factor * sides[k]
        gram[k + 1 :, k + 1 :] -= factor[:, None] * gram[k, k + 1 :]
    for k in reversed(range(len(taus))):
        sides[k] /= gram[k, k]
        sides[:k] -= gram[:k, k] * sides[k]
    return sides, np.maximum(squared_error, 0.0)


def _fit(rows: np.ndarray, taus: np.ndarray) -> BasisFit:
    weights, squared_error = _solve(rows, taus[:, None])
    return BasisFit(taus.tolist(), weights[:, 0].T.copy(), np.sqrt(squared_error[0] / _energy(rows)))


def _search(rows: np.ndarray, own_taus: np.ndarray, n_bases: int) -> np.ndarray:
    """Move to the best neighbour on a logarithmic grid, and refine the grid when none is better."""
    low, high = log(own_taus[[0, -1]])
    spacing = max((high - low) / n_bases, 0.25)
    taus = exp((low + high) / 2 + spacing * (np.arange(n_bases) - (n_bases - 1) / 2))
    moves, step = np.array(list(itertools.product(range(3), repeat=n_bases))).T, 1.5
    for _ in range(_MAX_MOVES):
        candidates = taus[:, None] * np.array([1.0, step, 1 / step])[moves]
        candidates = candidates[:, (candidates[1:] >= _CLOSEST_RATIO * candidates[:-1]).all(axis=0)]
        best = np.cumsum(_solve(rows, candidates)[1], axis=1)[:, -1].argmin()
        taus = candidates[:, best]
        step = step if best else math.sqrt(step)
        if step < _FINEST_STEP:
            break
    return taus
