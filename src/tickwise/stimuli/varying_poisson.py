"""Poisson spike trains whose rate changes in time. At a steady rate they are those of `Poisson`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError, naming
from tickwise.numerics import random
from tickwise.numerics.ticks import whole_ticks
from tickwise.stimuli.base import Context, Stimulus
from tickwise.stimuli.draws import NodeDraws
from tickwise.stimuli.random_spikes import Poisson
from tickwise.stimuli.waveforms import finite_numbers, sine_at

_COUNTS_AT_ONCE = 2**17


class VaryingPoisson(Stimulus):
    """`options` are the keywords of `Poisson`: when it is on, and its seed and stream."""

    def __init__(self, highest_hz: np.ndarray, **options: Any) -> None:
        self._at_most = Poisson(highest_hz, **options)

    def rates_hz_at(self, context: Context, ticks: range) -> tuple[np.ndarray, np.ndarray]:
        """Return rates as [k, row], or [k, 1] for all rows, and which of them holds in each tick."""
        raise NotImplementedError

    def check(self, context: Context) -> None:
        self._at_most.check(context)

    def draws(self, context: Context) -> list[tuple[tuple[int, str], range]]:
        return self._at_most.draws(context)

    def mean_count(self, context: Context) -> float:
        return self._at_most.mean_count(context) / 2

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        population, active = context.population, self._at_most.active_part(context, ticks)
        draws = NodeDraws(*self._at_most.key(context), trial, population.node_ids)
        counts = np.zeros((len(ticks), population.size), np.uint8)
        n_ticks = max(_COUNTS_AT_ONCE // population.size, random.TICKS_PER_DRAW)
        for piece in (active[first:][:n_ticks] for first in range(0, len(active), n_ticks)):
            rates_hz, which = self.rates_hz_at(context, piece)
            means = rates_hz * context.dt_ms / 1000.0
            _add_counts(counts[piece.start - ticks.start :][: len(piece)], draws.words(piece), means, which)
        return counts


def _add_counts(counts: np.ndarray, words: np.ndarray, means: np.ndarray, which: np.ndarray) -> None:
    """Count the thresholds that exceed each word. `means[which]` is [tick, row] or [tick, 1]."""
    if means.shape[1] == 1:
        for threshold in random.poisson_thresholds(means[:, 0]):
            if not (exceeds := threshold[which, None] > words).any():
                break
            counts += exceeds
        return
    # The chance of any spike is below the mean, so most words need no thresholds.
    tick, row = np.divmod(np.flatnonzero(words <= (means * 2.0**32 + 1.0)[which]), words.shape[1])
    if len(tick):
        counts[tick, row] = (random.poisson_thresholds(means[which[tick], row]) > words[tick, row]).sum(
            axis=0
        )


class InhomogeneousPoisson(VaryingPoisson):
    """Poisson sources whose rate changes in steps. At a steady rate, they give the spikes of `Poisson`.

    Args:
        times_ms: When each rate begins. Before the first, the sources are silent.
        rates_hz: [time], or [time, row].
        **options: The keywords of `Poisson`.
    """

    def __init__(self, times_ms: ArrayLike, rates_hz: ArrayLike, **options: Any) -> None:
        with naming(type(self).__name__):
            times, rates = finite_numbers(times_ms, "times_ms"), finite_numbers(rates_hz, "rates_hz")
            if times.ndim != 1 or not rates.size or rates.shape[:1] != times.shape or rates.ndim > 2:
                raise InputError(
                    f"times_ms has the shape {times.shape} and rates_hz {rates.shape}; give a rate, or a row "
                    "of rates, for each time"
                )
            if rates.min() < 0:
                raise InputError(f"rates_hz has the value {rates.min()}; it must not be negative")
        self._times_ms = times.astype(np.float64)
        self._rates_hz = np.pad(rates.astype(np.float64).reshape(len(times), -1), ((1, 0), (0, 0)))
        self._ticks: dict[float, np.ndarray] = {}
        super().__init__(self._rates_hz.max(axis=0).squeeze(), **options)

    def check(self, context: Context) -> None:
        super().check(context)
        with naming(f"the {type(self).__name__} input of {context.population.name!r}"):
            self._first_ticks(context.dt_ms)

    def _first_ticks(self, dt_ms: float) -> np.ndarray:
        if dt_ms not in self._ticks:
            ticks = whole_ticks(self._times_ms, dt_ms, "a time")
            if ticks[0] < 0 or (ticks[1:] <= ticks[:-1]).any():
                raise InputError(f"times_ms is {self._times_ms}; they must be rising and not negative")
            self._ticks[dt_ms] = ticks
        return self._ticks[dt_ms]

    def rates_hz_at(self, context: Context, ticks: range) -> tuple[np.ndarray, np.ndarray]:
        which = self._first_ticks(context.dt_ms).searchsorted(np.arange(ticks.start, ticks.stop), "right")
        return self._rates_hz[which[0] : which[-1] + 1], which - which[0]


class SinusoidalPoisson(VaryingPoisson):
    """Poisson sources at the rate `max(0, rate + amplitude × sin(2π frequency t + phase))`.

    `t` is the time that a spike would have: the end of the tick. Each value is one number, or one per row.
    `options` are the keywords of `Poisson`.
    """

    def __init__(
        self,
        rate_hz: ArrayLike,
        amplitude_hz: ArrayLike,
        frequency_hz: ArrayLike,
        phase_deg: ArrayLike = 0.0,
        **options: Any,
    ) -> None:
        given = {
            "rate_hz": rate_hz,
            "amplitude_hz": amplitude_hz,
            "frequency_hz": frequency_hz,
            "phase_deg": phase_deg,
        }
        with naming(type(self).__name__):
            self._values = [finite_numbers(value, name).astype(np.float64) for name, value in given.items()]
            shapes = {values.shape for values in self._values} - {()}
            if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
                raise InputError(
                    f"its values have the shapes {sorted(shapes)}; give one number, or one per row"
                )
        highest_hz = np.maximum(self._values[0] + np.abs(self._values[1]), 0.0)
        super().__init__(np.broadcast_to(highest_hz, next(iter(shapes), ())), **options)

    def rates_hz_at(self, context: Context, ticks: range) -> tuple[np.ndarray, np.ndarray]:
        rate_hz, amplitude_hz, frequency_hz, phase_deg = self._values
        wave = sine_at(range(ticks.start + 1, ticks.stop + 1), context.dt_ms, frequency_hz, phase_deg)
        return np.maximum(rate_hz + amplitude_hz * wave, 0.0), np.arange(len(ticks))
