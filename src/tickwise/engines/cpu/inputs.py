"""Stimuli in the two forms that the routes need: rows of counts, and lists of events."""

import functools
from collections.abc import Callable

import numpy as np

from tickwise.compiler.vector import VECTOR_BYTES, Kernel, Variable, joined
from tickwise.engines.cpu.synapses import COLUMN_ALIGNMENT
from tickwise.numerics.random import TICKS_PER_DRAW, philox, stream_number
from tickwise.runtime.machine_code import kernel_function, register_bytes
from tickwise.stimuli.base import Context, Stimulus
from tickwise.stimuli.random_spikes import RandomSpikes
from tickwise.stimuli.spike_trains import SpikeTrains

_LANES = COLUMN_ALIGNMENT
_WORD, _TOP_BIT = 0xFFFFFFFF, 0x80000000
_THRESHOLDS_AT_ONCE = 4


@functools.cache
def _random_counts() -> Callable[..., int]:
    """Return the kernel that does what `RandomSpikes.counts` does.

    Each block of its table holds vectors of node ids, of counts that are certain, and of falling
    thresholds. Those and the words have their top bit flipped, since CPUs compare signed numbers faster.
    """
    kernel = Kernel(11)
    table, n_blocks, n_thresholds, start, stop, trial, stream, key_low, key_high, counts, n_columns = (
        kernel.arguments
    )
    # Each round of Philox waits for the last, so four registers go abreast.
    vector_bytes, n_draws = 4 * _LANES, 4 * register_bytes() // (8 * _LANES)
    with (
        kernel.loop(start & -TICKS_PER_DRAW, stop, n_draws * TICKS_PER_DRAW) as first_tick,
        kernel.loop(0, n_blocks) as index,
    ):
        block = table + index * (n_thresholds + 2) * vector_bytes
        node_ids = kernel.load(block, np.uint32, _LANES).to(np.int64)
        draw = first_tick >> (TICKS_PER_DRAW.bit_length() - 1)
        draws = joined([((draw + n) & _WORD).spread(_LANES) for n in range(n_draws)])
        counter = [
            joined([node_ids] * n_draws),
            draws,
            *((word & _WORD).spread(draws.lanes) for word in (trial, stream)),
        ]
        scrambled = philox(counter, (key_low & _WORD, key_high & _WORD))
        words = [
            word.pick(range(n * _LANES, (n + 1) * _LANES)).to(np.int32) ^ -_TOP_BIT
            for n in range(n_draws)
            for word in scrambled
        ]
        totals = [Variable(kernel.load(block + vector_bytes, np.uint32, _LANES)) for _ in words]
        least = functools.reduce(lambda a, b: kernel.where(a < b, a, b), words)
        place, end = Variable(block + 2 * vector_bytes), block + (n_thresholds + 2) * vector_bytes
        with kernel.repeat_while(lambda: place.get() < end):
            for offset in range(0, _THRESHOLDS_AT_ONCE * vector_bytes, vector_bytes):
                threshold = kernel.load(place.get() + offset, np.int32, _LANES)
                for total, word in zip(totals, words, strict=True):
                    total.set(total.get() + (threshold > word).to(np.uint32))
            place.set(place.get() + _THRESHOLDS_AT_ONCE * vector_bytes)
            with kernel.when((threshold > least).lane_bits() == 0):
                place.set(end)
        for offset, total in enumerate(totals):
            tick = first_tick + offset
            with kernel.when((tick >= start) & (tick < stop), likely=True):
                kernel.store(counts + (tick - start) * n_columns + index * _LANES, total.get().to(np.uint8))
    return kernel_function(kernel.finish(), len(kernel.arguments))


@functools.cache
def _list_events() -> Callable[..., int]:
    kernel = Kernel(7)
    counts, row_bytes, n_ticks, n_columns, start, first_source, events = kernel.arguments
    end = Variable(events)
    with kernel.loop(0, n_ticks) as tick:
        row, whole_lines = counts + tick * row_bytes, n_columns & -VECTOR_BYTES
        for first, stop, lanes in ((0, whole_lines, VECTOR_BYTES), (whole_lines, n_columns, _LANES)):
            with (
                kernel.loop(first, stop, lanes) as column,
                kernel.each_lane(kernel.load(row + column, np.uint8, lanes) != 0) as lane,
            ):
                count = kernel.load(row + column + lane, np.uint8)
                for index, value in enumerate((start + tick, first_source + column + lane, count)):
                    kernel.store(end.get() + 4 * index, value.to(np.int32))
                end.set(end.get() + 12)
    return kernel_function(kernel.finish(), len(kernel.arguments))


def _table(node_ids: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return [block, row, lane] for `_random_counts`."""
    n_rows = 2 + len(thresholds) + -len(thresholds) % _THRESHOLDS_AT_ONCE
    table = np.zeros((n_rows, len(node_ids) + -len(node_ids) % _LANES), np.uint32)
    # Where all rows have one rate, the thresholds are broadcast.
    distinct = thresholds if thresholds.strides[1] else thresholds[:, :1]
    certain, rows = distinct > _WORD, table[:, : len(node_ids)]
    rows[0], rows[1] = node_ids, certain.sum(axis=0)
    rows[2 : 2 + len(thresholds)] = np.sort(np.where(certain, 0, distinct), axis=0)[::-1]
    table[2:] ^= _TOP_BIT
    return np.ascontiguousarray(table.reshape(n_rows, -1, _LANES).swapaxes(0, 1))


class Input:
    """One population's stimulus."""

    def __init__(
        self,
        stimulus: Stimulus,
        context: Context,
        first_source: int,
        tables: dict[str, tuple[np.ndarray, np.ndarray]],
    ) -> None:
        """`tables` keeps, from run to run, each population's thresholds and the table made of them."""
        self._stimulus, self._context, self._first_source = stimulus, context, first_source
        name, self._size = context.population.name, context.population.size
        self.n_columns = -(-self._size // _LANES) * _LANES
        self.has_events = isinstance(stimulus, SpikeTrains)
        if isinstance(stimulus, RandomSpikes):
            thresholds = stimulus.thresholds(context)
            if name not in tables or tables[name][0] is not thresholds:
                tables[name] = thresholds, _table(context.population.node_ids, thresholds)
            self._table, self._draw = tables[name][1], _random_counts()
        self._needed_blocks, self._all_needed_from = range(self.n_columns // _LANES), 0

    def restrict(self, is_needed: np.ndarray, until_tick: int) -> None:
        """Before a tick, allow the rows that are not needed to stay silent."""
        blocks = np.flatnonzero(is_needed) // _LANES
        self._needed_blocks = range(blocks[0], blocks[-1] + 1) if len(blocks) else range(0)
        self._all_needed_from = until_tick

    def fill(self, trial: int, ticks: range, counts: np.ndarray) -> None:
        """Write counts over zeros, [tick, column], that have `n_columns` and may be cut from wider rows."""
        stimulus = self._stimulus
        if not isinstance(stimulus, RandomSpikes):
            counts[:, : self._size] = stimulus.counts(self._context, trial, ticks)
            return
        active = stimulus.active_part(self._context, ticks)
        seed, stream = stimulus.key(self._context)
        key = (trial, stream_number(stream), seed & _WORD, seed >> 32)
        n_early = max(self._all_needed_from - active.start, 0)
        for drawn, blocks in (
            (active[:n_early], self._needed_blocks),
            (active[n_early:], range(len(self._table))),
        ):
            if drawn and blocks:
                table = (self._table[blocks.start :].ctypes.data, len(blocks), self._table.shape[1] - 2)
                rows = counts[drawn.start - ticks.start :, blocks.start * _LANES :]
                self._draw(*table, drawn.start, drawn.stop, *key, rows.ctypes.data, counts.strides[0])

    def events(self, trial: int, ticks: range) -> np.ndarray:
        """Return rows of (tick, source, count)."""
        if not self._needed_blocks:
            ticks = ticks[max(self._all_needed_from - ticks.start, 0) :]
            if not ticks:
                return np.zeros((0, 3), np.int32)
        if isinstance(self._stimulus, SpikeTrains):
            tick, row, count = self._stimulus.events(self._context, trial, ticks)
            return np.stack([tick, row + self._first_source, count], axis=1, dtype=np.int32)
        counts = np.zeros((len(ticks), self.n_columns), np.uint8)
        self.fill(trial, ticks, counts)
        return self.listed(counts, ticks.start)

    def listed(self, counts: np.ndarray, start: int) -> np.ndarray:
        return as_events(counts, start, self._first_source)


def as_events(counts: np.ndarray, start: int, first_source: int) -> np.ndarray:
    """List the spikes in rows of counts, whose length is a multiple of COLUMN_ALIGNMENT."""
    events = np.empty((np.count_nonzero(counts), 3), np.int32)
    _list_events()(
        counts.ctypes.data, counts.strides[0], *counts.shape, start, first_source, events.ctypes.data
    )
    return events
