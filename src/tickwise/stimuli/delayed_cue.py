"""The input of a task of working memory: one of two cues, a delay, and then a probe."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.network.snapshots import real_numbers
from tickwise.numerics import random
from tickwise.numerics.ticks import MAX_TICKS, first_tick_from
from tickwise.stimuli.base import Context, Stimulus, Superposition
from tickwise.stimuli.draws import NodeDraws
from tickwise.stimuli.random_spikes import Poisson
from tickwise.stimuli.turns import Turns


class CueTrial(NamedTuple):
    label: int
    delay_ms: float

    def ticks_after(self, cue_ms: float, length_ms: float, dt_ms: float) -> range:
        """Return those that start in a stretch which follows the cue and the delay."""
        start_ms = cue_ms + self.delay_ms
        return range(*first_tick_from([start_ms, start_ms + length_ms], dt_ms).tolist())


class DelayedCue(Stimulus):
    """Poisson sources that show one of two cues, and after a delay a probe.

    Trials come in shuffled blocks that hold each pair of a delay and a label once. `DelayedAssociation` is
    its loss. `seed` and `stream` are those of `Poisson`.

    Args:
        delays_ms: The times from the end of the cue to the probe.
        background_hz: The rate of all sources, to which the other two add.
        cue_hz: For label 0 it raises the first ⌊n/2⌋ sources, and for label 1 the next ⌊n/2⌋.
        cue_ms: The length of the cue, which opens the trial.
        probe_hz: It raises all sources.
        probe_ms: The length of the probe.
    """

    turns = Turns()

    def __init__(
        self,
        delays_ms: ArrayLike,
        *,
        background_hz: float = 5.0,
        cue_hz: float = 80.0,
        cue_ms: float = 20.0,
        probe_hz: float = 0.0,
        probe_ms: float = 0.0,
        seed: int | None = None,
        stream: str | None = None,
    ) -> None:
        delays = np.ravel(real_numbers(delays_ms, "delays_ms")).astype(np.float64)
        if not delays.size:
            raise InputError("delays_ms is empty; give one or more delays")
        rates_hz: dict[str, ArrayLike] = {
            "background_hz": background_hz,
            "cue_hz": cue_hz,
            "probe_hz": probe_hz,
        }
        for name, given in dict(rates_hz, delays_ms=delays, cue_ms=cue_ms, probe_ms=probe_ms).items():
            values = real_numbers(given, name)
            require((values >= 0) & (values < math.inf), name, values, "be finite, from 0")
        self.delays_ms, self.cue_ms, self.probe_ms = delays.tolist(), float(cue_ms), float(probe_ms)
        # Outside the cue and the probe, in the cue, and in the probe.
        self._rates_hz = float(background_hz) + np.array([0.0, cue_hz, probe_hz])
        self._source = Poisson(self._rates_hz.max(), seed=seed, stream=stream)

    def check(self, context: Context) -> None:
        self._source.check(context)
        if context.population.size < 2:
            raise InputError(
                f"a delayed cue needs two sources or more, and {context.population.name!r} has 1"
            )

    def draws(self, context: Context) -> list[tuple[tuple[int, str], range]]:
        return [(self._source.key(context), range(MAX_TICKS))]

    def mean_count(self, context: Context) -> float:
        return float(self._rates_hz[0]) * context.dt_ms / 1000.0

    def shown(self, context: Context, trial: int) -> CueTrial:
        """Return a trial's label and delay."""
        block, place = divmod(self.turns.of(trial), n_kinds := 2 * len(self.delays_ms))
        return self._of_kind(_order(*self._source.key(context), block, n_kinds)[place])

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        words = NodeDraws(*self._source.key(context), trial, context.population.node_ids).words(ticks)
        counts = np.empty(words.shape, np.uint8)
        for part, rate_hz in self._parts(context, self.shown(context, trial), ticks):
            counts[part] = 0
            for threshold in _thresholds(rate_hz * context.dt_ms / 1000.0):
                counts[part] += words[part] <= threshold - 1
        return counts

    def _of_kind(self, kind: int) -> CueTrial:
        return CueTrial(kind % 2, self.delays_ms[kind // 2])

    def _parts(self, context: Context, shown: CueTrial, ticks: range) -> Iterator[tuple[Any, float]]:
        """Yield parts of [tick, row] with their rates. The first is the whole, and later ones replace it."""
        half, n_cued = context.population.size // 2, int(first_tick_from(self.cue_ms, context.dt_ms))
        probed = shown.ticks_after(self.cue_ms, self.probe_ms, context.dt_ms)
        cue_stop, probe_start, probe_stop = (
            max(t - ticks.start, 0) for t in (n_cued, probed.start, probed.stop)
        )
        cued = np.s_[:cue_stop, shown.label * half : (shown.label + 1) * half]
        return zip((np.s_[:], cued, np.s_[probe_start:probe_stop]), self._rates_hz.tolist(), strict=True)


@functools.lru_cache(256)
def _order(seed: int, stream: str, block: int, n_kinds: int) -> list[int]:
    [luck] = random.random_words(seed, f"{stream}/order", block, np.arange(n_kinds), range(1))
    return luck.argsort(kind="stable").tolist()


@functools.lru_cache(256)
def _thresholds(mean_count: float) -> list[int]:
    return [
        value for value in random.poisson_thresholds(np.array([mean_count])).ravel().tolist() if value > 0
    ]


def cues_among(inputs: Mapping[str, Stimulus]) -> list[tuple[str, DelayedCue]]:
    """Return each with the name of its population."""
    cues = []
    for population, stimulus in inputs.items():
        if isinstance(stimulus, DelayedCue):
            cues.append((population, stimulus))
        for part in stimulus.parts if isinstance(stimulus, Superposition) else ():
            cues += cues_among({population: part})
    return cues


def only_cue(inputs: Mapping[str, Stimulus]) -> tuple[str, DelayedCue]:
    cues = cues_among(inputs)
    if len(cues) != 1:
        raise InputError(
            f"it takes its labels from a delayed cue, and the inputs have {len(cues)}; give one DelayedCue, "
            "which in a config is delayed_cue_spikes"
        )
    return cues[0]
