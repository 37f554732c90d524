"""Gaussian noise currents, independent between cells and trials."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from tickwise.errors import InputError
from tickwise.network.snapshots import one_time_ticks
from tickwise.numerics.functions import exp, expm1
from tickwise.numerics.random import check_seed
from tickwise.stimuli.draws import NodeDraws
from tickwise.stimuli.waveforms import Waveform, finite_numbers

# After this many time constants, the correlation is below what float64 resolves.
_FORGOTTEN = 40.0
_LONGEST_SPAN_TICKS = 2**31


@dataclass(frozen=True, eq=False)
class Noise(Waveform):
    """`seed` replaces the run's. Two currents of one kind on the same cells need different streams."""

    _: KW_ONLY
    std_pa: ArrayLike
    mean_pa: ArrayLike = 0.0
    seed: int | None = None
    stream: str = ""

    per_cell = ("std_pa", "mean_pa")

    def check(self, n_cells: int, dt_ms: float) -> None:
        super().check(n_cells, dt_ms)
        if (least_pa := self.numbers("std_pa").min(initial=0.0)) < 0:
            raise InputError(f"std_pa is {least_pa}; it must not be negative")
        if self.seed is not None:
            check_seed(self.seed)

    def key(self, run_seed: int) -> tuple[int, str]:
        """Return the seed and the stream."""
        seed = run_seed if self.seed is None else int(self.seed)
        return seed, f"{self._kind} current/{self.population}/{self.stream}"

    def values_pa(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        return self.numbers("mean_pa") + self.numbers("std_pa") * self._standard(ticks, dt_ms, draws)

    @property
    def _kind(self) -> str:
        raise NotImplementedError

    def _standard(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        """Return [tick, cell] with mean 0 and variance 1."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class WhiteNoise(Noise):
    """A normal current that is drawn anew for each cell at an interval, for a run's `clamps`.

    `population`, `rows` and `where` choose the cells, as for a `Clamp`.

    Args:
        start_ms: When it begins.
        stop_ms: When it ends. The default is never.
        std_pa: The standard deviation: one, or one for each chosen cell.
        mean_pa: The mean, likewise.
        seed: In place of the run's.
        stream: A name. Two currents of one kind on the same cells at once need different streams or seeds.
        interval_ms: The default is one tick, and NEST's `noise_generator` has 1 ms. The effect on the voltage
            grows with its square root, so give it where `dt_ms` may change.
    """

    interval_ms: float | None = None

    _kind = "white"

    def check(self, n_cells: int, dt_ms: float) -> None:
        super().check(n_cells, dt_ms)
        if not self._interval_ticks(dt_ms):
            raise InputError(f"interval_ms is {self.interval_ms}; it must be at least dt, {dt_ms} ms")

    def _interval_ticks(self, dt_ms: float) -> int:
        return 1 if self.interval_ms is None else one_time_ticks(self.interval_ms, dt_ms, "interval_ms")

    def _standard(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        interval, start = self._interval_ticks(dt_ms), self.active_ticks(dt_ms).start
        if interval == 1:
            return draws.normals(ticks)
        index = (np.arange(ticks.start, ticks.stop) - start % interval) // interval
        # With another interval, these indices stand for other times, so it has a stream of its own.
        draws = replace(draws, stream=f"{interval} ticks of {draws.stream}")
        return draws.normals(range(index[0], index[-1] + 1))[index - index[0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class OrnsteinUhlenbeck(Noise):
    """A normal current whose correlation falls as `exp(-lag/tau_ms)`, for a run's `clamps`.

    It is stationary from the first tick, and exact at any `dt_ms`. The other arguments are those of
    `WhiteNoise`.

    It has no state. Ticks that lie many time constants apart are drawn independently, and then each midpoint
    is drawn given its two neighbours (Lévy's construction). So any tick is reached in a few halvings.
    """

    tau_ms: float

    _kind = "Ornstein-Uhlenbeck"

    def check(self, n_cells: int, dt_ms: float) -> None:
        super().check(n_cells, dt_ms)
        tau_ms, longest_ms = finite_numbers(self.tau_ms, "tau_ms"), _LONGEST_SPAN_TICKS * dt_ms / _FORGOTTEN
        if tau_ms.ndim or not 0 < tau_ms <= longest_ms:
            raise InputError(
                f"tau_ms is {self.tau_ms!r:.60}; it must be one time above 0, up to {longest_ms:g}"
            )

    def _standard(self, ticks: range, dt_ms: float, draws: NodeDraws) -> np.ndarray:
        def covering(span: int) -> range:
            """Return the multiples of a span that enclose the ticks, in spans."""
            return range(ticks.start // span, -(-ticks[-1] // span) + 1)

        halvings = _halvings(dt_ms / float(self.tau_ms))
        known = covering(2 ** len(halvings))
        # Each draw is numbered by the first of the two ticks that it serves.
        values = draws.normals(known, 0, 2 * 2 ** len(halvings))
        for span, pull, spread in halvings:
            finer = np.empty((2 * len(values) - 1, values.shape[1]))
            finer[::2] = values
            finer[1::2] = pull * (values[:-1] + values[1:]) + spread * draws.normals(
                known[:-1], span, 4 * span
            )
            first, known = 2 * known.start, covering(span)
            values = finer[known.start - first :][: len(known)]
        return values


@lru_cache(64)
def _halvings(rate_per_tick: float) -> list[tuple[int, float, float]]:
    """List a midpoint's distance in ticks, each neighbour's share in its mean, and its standard deviation."""
    halvings, span = [], 1
    while span * rate_per_tick < _FORGOTTEN and span < _LONGEST_SPAN_TICKS:
        kept, lost = float(exp(-span * rate_per_tick)), -float(expm1(-2 * span * rate_per_tick))
        halvings.append((span, kept / (2 - lost), float(np.sqrt(lost / (2 - lost)))))
        span *= 2
    return halvings[::-1]
