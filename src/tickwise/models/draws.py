"""Fast random draws that are the same on every machine.

NumPy fixes the raw words of its Philox generator, but its samplers call the platform's `log` and `exp`.
So a distribution is a table of its quantiles, built with our own functions and indexed by 16 random bits.
"""

import functools
import math

import numpy as np

from tickwise.numerics.functions import exp
from tickwise.numerics.random import check_seed, stream_number
from tickwise.runtime.loops import loop

CHUNK_EDGES = 2**20
TABLE_SIZE = 2**16

# The normal density is integrated on this many intervals, out to this many standard deviations.
_GRID_INTERVALS = 2**15
_GRID_REACH = 8.0


@loop
def _scale(words: np.ndarray, limit: int, scaled: np.ndarray) -> None:
    for index, word in enumerate(words):
        scaled[index] = word * limit >> 32


@loop
def _look_up(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """NumPy's `take` would first widen the rows."""
    for index, row in enumerate(rows):
        values[index] = table[row]


class Draws:
    """A sequence of random numbers, which the same seed and stream name start anew."""

    def __init__(self, seed: int, stream: str, skipped_words: int = 0) -> None:
        """`words_below` and `table_words` say how many words a call takes."""
        key, (blocks, words) = check_seed(seed) | stream_number(stream) << 64, divmod(skipped_words, 4)
        self._generator = np.random.Philox(key=key, counter=blocks)
        self._generator.random_raw(words)

    def below(self, limit: int, count: int, dtype: type = np.int64) -> np.ndarray:
        """Draw whole numbers from 0 to `limit` - 1."""
        scaled: np.ndarray = np.empty(count, dtype)
        _scale(self._words(count, np.dtype("<u4")), int(limit), scaled)
        return scaled

    def uniform(self, count: int) -> np.ndarray:
        """Draw numbers strictly between 0 and 1."""
        return (self._words(count, np.dtype("<u4")) + 0.5) / 2**32

    def from_table(self, quantiles: np.ndarray, count: int) -> np.ndarray:
        _look_up(quantiles, self.table_rows((count,)), values := np.empty(count, quantiles.dtype))
        return values

    def table_rows(self, shape: tuple[int, ...]) -> np.ndarray:
        """Draw rows of a table, for looking up several tables that belong together."""
        return self._words(math.prod(shape), np.dtype("<u2")).reshape(shape)

    def _words(self, count: int, dtype: np.dtype) -> np.ndarray:
        raw = self._generator.random_raw(-(-count * dtype.itemsize // 8))
        return raw.astype("<u8", copy=False).view(dtype)[:count]


def words_below(count: int) -> int:
    return -(-count // 2)


def table_words(count: int) -> int:
    return -(-count // 4)


def normal_quantiles(mean: float, deviation: float, above: float = -math.inf) -> np.ndarray:
    """Tabulate a normal distribution whose values are drawn again until they lie `above` a bound."""
    return mean + deviation * _standard_quantiles(max((above - mean) / deviation, -_GRID_REACH))


def lognormal_quantiles(log_deviation: float) -> np.ndarray:
    """Tabulate a log-normal distribution of mean 1."""
    return exp(normal_quantiles(-0.5 * log_deviation * log_deviation, log_deviation))


@functools.cache
def _standard_quantiles(lowest: float) -> np.ndarray:
    step = (_GRID_REACH - lowest) / _GRID_INTERVALS
    midpoints = lowest + (np.arange(_GRID_INTERVALS) + 0.5) * step
    mass = exp(-0.5 * midpoints * midpoints)
    # A running sum has one order everywhere; np.sum and np.interp promise no such thing.
    cumulative = np.cumsum(mass)
    wanted = (np.arange(TABLE_SIZE) + 0.5) / TABLE_SIZE * cumulative[-1]
    interval = cumulative.searchsorted(wanted)
    return lowest + (interval + 1 - (cumulative[interval] - wanted) / mass[interval]) * step
