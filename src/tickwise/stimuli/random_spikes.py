"""Independent random spikes, drawn from the counter-based generator."""

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError, naming
from tickwise.network.snapshots import one_time_ticks
from tickwise.numerics import random
from tickwise.numerics.ticks import MAX_TICKS
from tickwise.stimuli.base import Context, Stimulus


class RandomSpikes(Stimulus):
    """Sources that fire independently at `rate_hz`. `Poisson` describes the arguments."""

    max_mean_count: float

    def __init__(
        self,
        rate_hz: ArrayLike,
        *,
        start_ms: float | None = None,
        stop_ms: float | None = None,
        active_ticks: range | None = None,
        seed: int | None = None,
        stream: str | None = None,
    ) -> None:
        self._rate_hz = np.asarray(rate_hz, np.float64).copy()
        self._rate_hz.flags.writeable = False
        self._extremes_hz = float(self.rate_hz.min(initial=0)), float(self.rate_hz.max(initial=0))
        if active_ticks is not None and not (start_ms is None and stop_ms is None):
            raise InputError(f"{type(self).__name__} has active_ticks and start_ms or stop_ms; give one kind")
        self._start_ms, self._stop_ms, self._active_ticks = start_ms, stop_ms, active_ticks
        self.seed = seed if seed is None else random.check_seed(seed)
        self.stream = stream
        self._thresholds: dict[tuple[float, int], np.ndarray] = {}

    @property
    def rate_hz(self) -> np.ndarray:
        return self._rate_hz

    @rate_hz.setter
    def rate_hz(self, _: ArrayLike) -> None:
        # Plans keep tables of it, and results and tapes draw their spikes again from it.
        raise InputError(f"rate_hz cannot be changed; make a new {type(self).__name__} for another rate")

    def check(self, context: Context) -> None:
        population = context.population
        where = f"the {type(self).__name__} input of {population.name!r}"
        if self.rate_hz.shape not in ((), (population.size,)):
            raise InputError(f"{where} has {self.rate_hz.size} rates; give 1 or {population.size}")
        highest_hz = self.max_mean_count * 1000.0 / context.dt_ms
        if not 0 <= self._extremes_hz[0] <= self._extremes_hz[1] <= highest_hz:
            wrong = ~((self.rate_hz >= 0) & (self.rate_hz <= highest_hz))
            raise InputError(
                f"{where} has a rate of {self.rate_hz[wrong][0]} Hz; "
                f"at dt = {context.dt_ms} ms it must be from 0 to {highest_hz:g} Hz"
            )
        if population.largest_id >= 2**32:
            raise InputError(f"{where} has node id {population.largest_id}; it must be below 2^32")
        with naming(where):
            active = self.active_ticks(context)
        if not isinstance(active, range) or active.step != 1:
            raise InputError(f"{where} has active_ticks {active}; give a range, and the step must be 1")

    @property
    def is_always_on(self) -> bool:
        return not self._start_ms and self._stop_ms is None and self._active_ticks in (None, range(MAX_TICKS))

    def active_ticks(self, context: Context) -> range:
        if self._start_ms is None and self._stop_ms is None:
            return range(MAX_TICKS) if self._active_ticks is None else self._active_ticks
        start, stop = one_time_ticks(self._start_ms or 0, context.dt_ms, "start_ms"), MAX_TICKS
        if self._stop_ms is not None and self._stop_ms != np.inf:
            stop = one_time_ticks(self._stop_ms, context.dt_ms, "stop_ms")
        if stop < start:
            raise InputError(f"stop_ms is {self._stop_ms}; it must not be before start_ms, {self._start_ms}")
        return range(start, stop)

    def key(self, context: Context) -> tuple[int, str]:
        """Return the seed and the stream."""
        return context.seed if self.seed is None else self.seed, self.stream or context.population.name

    def draws(self, context: Context) -> list[tuple[tuple[int, str], range]]:
        return [(self.key(context), self.active_ticks(context))]

    def thresholds(self, context: Context) -> np.ndarray:
        """Return [k, row] thresholds. A count is the number of them that exceed the tick's random word."""
        grid = (context.dt_ms, context.population.size)
        if grid not in self._thresholds:
            distinct = self._tail_thresholds(np.atleast_1d(self.rate_hz * context.dt_ms / 1000.0))
            self._thresholds[grid] = np.broadcast_to(distinct, (len(distinct), context.population.size))
        return self._thresholds[grid]

    def active_part(self, context: Context, ticks: range) -> range:
        active = self.active_ticks(context)
        start = min(max(ticks.start, active.start), ticks.stop)
        return range(start, max(start, min(ticks.stop, active.stop)))

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        active = self.active_part(context, ticks)
        words = random.random_words(*self.key(context), trial, context.population.node_ids, active)
        counts = np.zeros((len(ticks), context.population.size), np.uint8)
        for threshold in self.thresholds(context):
            counts[active.start - ticks.start : active.stop - ticks.start] += threshold > words
        return counts

    def mean_count(self, context: Context) -> float:
        return float(self.rate_hz.mean()) * context.dt_ms / 1000.0

    def _tail_thresholds(self, mean_counts: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Poisson(RandomSpikes):
    """An independent Poisson train for each source, which can fire several times in a tick.

    For a train that cells share, connect them to one source.

    Args:
        rate_hz: One rate, or one for each row, up to a mean of 128 spikes in a tick.
        start_ms: When it begins, as a multiple of `dt_ms`. The default is at once.
        stop_ms: When it ends. The default is never.
        active_ticks: A range, in place of those two.
        seed: In place of the run's.
        stream: The name of its random stream, by default the population's. Two stimuli that are on at once in
            one population need different streams or seeds.
    """

    max_mean_count = random.MAX_MEAN_COUNT

    def _tail_thresholds(self, mean_counts: np.ndarray) -> np.ndarray:
        return random.poisson_thresholds(mean_counts)


class Bernoulli(RandomSpikes):
    """At most one spike per tick, with probability rate × dt. The arguments are those of `Poisson`."""

    max_mean_count = 1.0

    def _tail_thresholds(self, mean_counts: np.ndarray) -> np.ndarray:
        return random.bernoulli_thresholds(mean_counts)
