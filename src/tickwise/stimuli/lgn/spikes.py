"""What all visual stimuli share: spikes drawn from rates that change every millisecond."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.compiler.vector import Kernel
from tickwise.errors import InputError
from tickwise.numerics.functions import polynomial
from tickwise.numerics.random import TICKS_PER_DRAW, check_seed, philox, stream_number
from tickwise.numerics.ticks import MAX_TICKS, tick_containing
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.machine_code import kernel_function
from tickwise.stimuli.base import Context, Stimulus
from tickwise.stimuli.lgn.cells import LGN
from tickwise.stimuli.turns import Turns

_LANES = 16
_WORD = 0xFFFFFFFF
# The rates of this many cells and ticks stay in cache between being made and being used.
_RATES_PER_PIECE = 2**18
# From here on a spike is as good as certain.
LARGEST_MEAN_COUNT = 16.0


def spike_probability(mean_count: Any) -> Any:
    """Return 1 − exp(−mean_count), for counts up to 16, by four doublings of a short series."""
    x = mean_count * (-1 / LARGEST_MEAN_COUNT)
    less_one = x * polynomial(x, [1.0, 1 / 2, 1 / 6, 1 / 24])
    for _ in range(4):
        less_one = less_one * (less_one + 2.0)
    return -less_one


@functools.cache
def _draw_spikes() -> Callable[..., int]:
    """Return the kernel that compares each tick's probability with the upper 31 bits of its random word."""
    kernel = Kernel(11)
    ids, n_columns, rates, dt_s, start, stop, trial, stream, key_low, key_high, counts = kernel.arguments
    seconds = dt_s.view(np.float64).to(np.float32)
    with (
        kernel.loop(start & -TICKS_PER_DRAW, stop, TICKS_PER_DRAW) as first_tick,
        kernel.loop(0, n_columns, _LANES) as column,
    ):
        node_ids = kernel.load(ids + 4 * column, np.uint32, _LANES).to(np.int64)
        draw = first_tick >> (TICKS_PER_DRAW.bit_length() - 1)
        counter = [node_ids, *((word & _WORD).spread(_LANES) for word in (draw, trial, stream))]
        words = [word.to(np.int32) for word in philox(counter, (key_low & _WORD, key_high & _WORD))]
        for offset, word in enumerate(words):
            tick = first_tick + offset
            with kernel.when((tick >= start) & (tick < stop), likely=True):
                place = (tick - start) * n_columns + column
                mean = kernel.load(rates + 4 * place, np.float32, _LANES) * seconds
                uniform = (word >> 1).to(np.float32)
                kernel.store(counts + place, kernel.constant(0, np.uint8, _LANES))
                # The probability is below the mean, but for its rounding, so few words need it worked out.
                with kernel.when((uniform >= mean * (1.001 * 2.0**31)).lane_bits() != 2**_LANES - 1, False):
                    mean = kernel.where(mean < LARGEST_MEAN_COUNT, mean, LARGEST_MEAN_COUNT)
                    kernel.store(counts + place, (uniform < spike_probability(mean) * 2.0**31).to(np.uint8))
    return kernel_function(kernel.finish(), len(kernel.arguments))


class Visual(Stimulus):
    """What the LGN is shown. A cell fires in a tick with the probability 1 − exp(−rate × dt).

    `seed` replaces the run's seed, and `stream` defaults to the population's name.
    """

    def __init__(self, lgn: LGN, seed: int | None, stream: str | None) -> None:
        self.lgn, self.stream, self.turns = lgn, stream, Turns()
        self.seed = seed if seed is None else check_seed(seed)

    def fill_rates(self, key: tuple[int, str], trial: int, frames: np.ndarray, rates_hz: np.ndarray) -> None:
        """Write the rates in the milliseconds `frames` into the first columns of float32 [frame, column]."""
        raise NotImplementedError

    @ieee_mode()
    def rates_hz(self, time_ms: ArrayLike, trial: int = 0, seed: int = 0) -> np.ndarray:
        """Return the rates as [time, cell], for an input population named `lgn` in a run with this seed."""
        frames = tick_containing(np.ravel(time_ms), 1.0)
        if frames.min(initial=0) < 0:
            raise InputError(f"time_ms holds {np.min(time_ms)}; times must be 0 or later")
        rates = np.zeros((len(frames), self.lgn.size), np.float32)
        self.fill_rates(self.key(seed, "lgn"), trial, frames, rates)
        return rates

    def key(self, run_seed: int, population: str) -> tuple[int, str]:
        return run_seed if self.seed is None else self.seed, self.stream or population

    def check(self, context: Context) -> None:
        population = context.population
        if population.size != self.lgn.size:
            raise InputError(
                f"{population.name!r} has {population.size:,} nodes, but its LGN has {self.lgn.size:,} "
                "cells; give one row for each node"
            )
        if population.largest_id >= 2**32:
            raise InputError(
                f"{population.name!r} has node id {population.largest_id}; it must be below 2^32"
            )
        # Whatever is made on first use is made here, before threads ask for it at once.
        self.counts(context, 0, range(1))

    def draws(self, context: Context) -> list[tuple[tuple[int, str], range]]:
        return [(self.key(context.seed, context.population.name), range(MAX_TICKS))]

    def mean_count(self, context: Context) -> float:
        return 2 * float(self.lgn.resting_hz.mean()) * context.dt_ms / 1000.0

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        size, (seed, stream) = self.lgn.size, self.key(context.seed, context.population.name)
        n_columns = -(-size // _LANES) * _LANES
        ids = np.zeros(n_columns, np.uint32)
        ids[:size] = context.population.node_ids
        frames = tick_containing(np.arange(ticks.start, ticks.stop) * context.dt_ms, 1.0)
        step = max(_RATES_PER_PIECE // n_columns // TICKS_PER_DRAW, 1) * TICKS_PER_DRAW
        rates = np.empty((min(step, len(ticks)), n_columns), np.float32)
        rates[:, size:] = 0
        counts = np.empty((len(ticks), n_columns), np.uint8)
        table = (
            ids.ctypes.data,
            n_columns,
            rates.ctypes.data,
            np.float64(context.dt_ms / 1000).view(np.int64),
        )
        key = (trial, stream_number(stream), seed & _WORD, seed >> 32)
        # Pieces begin where a draw does, so that none is made twice.
        for first in range(ticks.start // TICKS_PER_DRAW * TICKS_PER_DRAW, ticks.stop, step):
            start, stop = max(first, ticks.start), min(first + step, ticks.stop)
            piece = slice(start - ticks.start, stop - ticks.start)
            self.fill_rates((seed, stream), trial, frames[piece], rates)
            _draw_spikes()(*table, start, stop, *key, counts.ctypes.data + piece.start * n_columns)
        return counts[:, :size]
