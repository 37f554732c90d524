"""Drifting gratings and the grey screen, without a movie.

A grating is the imaginary part of exp(i(kx·X + ky·Y + ω·t + φ)), and a subunit's blur is a product over the
two axes. So a trial gives each subunit one complex gain, and all trials share one table over time.
"""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.numerics.functions import cos, sin
from tickwise.numerics.random import random_words
from tickwise.runtime.loops import inlined, loop
from tickwise.stimuli.lgn.cells import LGN
from tickwise.stimuli.lgn.spikes import Visual

_TRIALS_PER_BLOCK, _FRAMES_PER_BLOCK = 64, 1024
_NEVER_MS = 2**52


def _phasors(turns: np.ndarray) -> np.ndarray:
    """Return [..., 2] with the cosine and the sine."""
    angle = (turns - np.floor(turns)) * math.tau
    return np.stack([cos(angle), sin(angle)], axis=-1)


@loop
def _apply_axis(
    step: np.ndarray,
    blur: np.ndarray,
    size: np.ndarray,
    pixel: np.ndarray,
    fraction: np.ndarray,
    waves: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Multiply the gains by what each subunit sees of a wave that turns by `step` from pixel to pixel."""
    n_sizes, n_pixels, n_taps = blur.shape
    wave, real, imag = waves[n_sizes], 1.0, 0.0
    for place in range(n_pixels):
        wave[place, 0], wave[place, 1] = real, imag
        real, imag = real * step[0] - imag * step[1], real * step[1] + imag * step[0]
    for width in range(n_sizes):
        for place in range(n_pixels):
            first, real, imag = place - n_taps // 2, 0.0, 0.0
            for tap in range(max(-first, 0), min(n_taps, n_pixels - first)):
                real += blur[width, place, tap] * wave[first + tap, 0]
                imag += blur[width, place, tap] * wave[first + tap, 1]
            waves[width, place, 0], waves[width, place, 1] = real, imag
    for unit in range(len(size)):
        seen, place, share = waves[size[unit]], pixel[unit], fraction[unit]
        real = seen[place, 0] + share * (seen[place + 1, 0] - seen[place, 0])
        imag = seen[place, 1] + share * (seen[place + 1, 1] - seen[place, 1])
        a, b = gains[0, unit], gains[1, unit]
        gains[0, unit], gains[1, unit] = a * real - b * imag, a * imag + b * real


@inlined
def _fill_subunits(
    gains: np.ndarray,
    newer: np.ndarray,
    older: np.ndarray,
    resting_hz: np.ndarray,
    cosine: float,
    sine: float,
    first: int,
    subunit_hz: np.ndarray,
) -> None:
    for place in range(len(subunit_hz)):
        # An unsigned index needs no test for wrapping around, which would keep the loop scalar.
        unit = np.uintp(first + place)
        real = gains[0, unit] * cosine - gains[1, unit] * sine
        imag = gains[0, unit] * sine + gains[1, unit] * cosine
        response = real * (newer[1, unit] - older[1, unit]) + imag * (newer[0, unit] - older[0, unit])
        rate = resting_hz[unit] + response
        subunit_hz[place] = rate if rate > 0 else np.float32(0)


@loop
def _fill_rates(
    sums: np.ndarray,
    gains: np.ndarray,
    resting_hz: np.ndarray,
    on_off_rows: np.ndarray,
    frames: np.ndarray,
    shown: tuple[int, int],
    rotations: np.ndarray,
    second_hz: np.ndarray,
    rates_hz: np.ndarray,
) -> None:
    """`sums[n]` is Σ kernel[lag]·exp(−iω·lag) over the lags below n, so two rows span the frames shown."""
    n_cells, last = len(resting_hz) - len(on_off_rows), len(sums) - 1
    for index in range(len(frames)):
        newer = sums[min(max(frames[index] + 1 - shown[0], 0), last)]
        older = sums[min(max(frames[index] + 1 - shown[1], 0), last)]
        frame = (gains, newer, older, resting_hz, rotations[index, 0], rotations[index, 1])
        row = rates_hz[index]
        _fill_subunits(*frame, 0, row[:n_cells])
        _fill_subunits(*frame, n_cells, second_hz)
        for second in range(len(on_off_rows)):
            row[np.uintp(on_off_rows[second])] += second_hz[second]


class DriftingGratings(Visual):
    """The spikes of LGN cells before a drifting sine grating. `seed` and `stream` are those of `Poisson`.

    Args:
        lgn: The cells, one for each row of the input population.
        directions_deg: Where it drifts to, counted from the screen's x axis to its y axis. Trials take them
            in turn. By default each trial draws one.
        phase_deg: By default each trial draws one.
        temporal_hz: The temporal frequency.
        cycles_per_deg: The spatial frequency.
        contrast: The amplitude of the luminance.
        start_ms: A whole number. Before it, the screen is blank.
        stop_ms: The same for the end.
        clockwise: Whether directions count the other way round.
        reverse: Whether the grating is turned by 180°.
    """

    def __init__(
        self,
        lgn: LGN,
        directions_deg: ArrayLike | None = None,
        *,
        phase_deg: float | None = None,
        temporal_hz: float = 2.0,
        cycles_per_deg: float = 0.04,
        contrast: float = 0.8,
        start_ms: int = 0,
        stop_ms: int = _NEVER_MS,
        clockwise: bool = False,
        reverse: bool = False,
        seed: int | None = None,
        stream: str | None = None,
    ) -> None:
        super().__init__(lgn, seed, stream)
        numbers = {"phase_deg": phase_deg or 0, "temporal_hz": temporal_hz, "cycles_per_deg": cycles_per_deg}
        numbers |= {"contrast": contrast}
        for name, value in numbers.items():
            require(abs(value) < 1e6, name, value, "be below 1e6")
        require(0 <= start_ms < stop_ms, "start_ms", start_ms, f"be from 0 to below stop_ms, {stop_ms}")
        require(start_ms % 1 == stop_ms % 1 == 0, "start_ms", start_ms, "be whole, like stop_ms")
        self._phase_deg, self._temporal_hz, self._cycles_per_deg = phase_deg, temporal_hz, cycles_per_deg
        self._contrast, self.shown_ms = contrast, (int(start_ms), int(stop_ms))
        self._sense, self._half_turns = -1.0 if clockwise else 1.0, 1.0 if reverse else 0.5
        self.sums = functools.cache(self._partial_sums)
        self._rotations = functools.lru_cache(8)(self._rotations_of_block)
        self.set_directions(directions_deg)

    def __copy__(self) -> "DriftingGratings":
        """A copy shares the table over time, and has its own gains."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin.set_directions(self._directions_deg)
        return twin

    def set_directions(self, directions_deg: ArrayLike | None) -> None:
        given = None if directions_deg is None else np.ravel(directions_deg).astype(np.float64)
        if given is not None:
            require(len(given) > 0, "the number of directions", len(given), "be above 0")
            require(np.abs(given) < 1e6, "a direction", given, "be below 1e6")
        self._directions_deg = given
        self._waves = functools.lru_cache(8)(self._waves_of_block)
        self.gains = functools.lru_cache(256)(self._gains_of_trial)

    def directions_deg(self, key: tuple[int, str], trials: range) -> np.ndarray:
        """Return each trial's direction."""
        if self._directions_deg is None:
            return self._drawn_deg(key, trials, "direction")
        return self._directions_deg[self.turns.of(np.array(trials)) % len(self._directions_deg)]

    def fill_rates(self, key: tuple[int, str], trial: int, frames: np.ndarray, rates_hz: np.ndarray) -> None:
        lgn = self.lgn
        units = (self.sums(), self.gains(key, trial), lgn.resting_hz, lgn.on_off_rows)
        second_hz = np.empty(len(lgn.on_off_rows), np.float32)
        _fill_rates(*units, frames, self.shown_ms, self.rotations(frames), second_hz, rates_hz)

    def rotations(self, frames: np.ndarray) -> np.ndarray:
        """Return the cosine and the sine of how far the grating has drifted in each frame."""
        block, place = np.divmod(frames, _FRAMES_PER_BLOCK)
        blocks = set(block.tolist())
        if len(blocks) == 1:
            return self._rotations(blocks.pop()).take(place, axis=0)
        rotations = np.empty((len(frames), 2), np.float32)
        for number in blocks:
            rotations[block == number] = self._rotations(number)[place[block == number]]
        return rotations

    def _partial_sums(self) -> np.ndarray:
        kernels = self.lgn.kernels
        turns = _phasors(np.arange(len(kernels)) * (-self._temporal_hz / 1000))
        sums = np.zeros((len(kernels) + 1, 2, kernels.shape[1]), np.float32)
        running = np.zeros(sums.shape[1:])
        for row, kernel, turn in zip(sums[1:], kernels, turns, strict=True):
            running += turn[:, None] * kernel
            row[:] = running
        return sums

    def _drawn_deg(self, key: tuple[int, str], trials: range, what: str) -> np.ndarray:
        [words] = random_words(key[0], f"{key[1]}/{what}", 0, np.array(trials), range(1))
        return words * (360 / 2**32)

    def _rotations_of_block(self, block: int) -> np.ndarray:
        elapsed_ms = np.arange(_FRAMES_PER_BLOCK) + (block * _FRAMES_PER_BLOCK - self.shown_ms[0])
        return _phasors(elapsed_ms * (self._temporal_hz / 1000)).astype(np.float32)

    def _waves_of_block(self, key: tuple[int, str], block: int) -> np.ndarray:
        """Return [trial, 3, 2]: the steps from column to column and from row to row, and the first value."""
        trials = range(block * _TRIALS_PER_BLOCK, (block + 1) * _TRIALS_PER_BLOCK)
        normal = _phasors(self._half_turns + self._sense * self.directions_deg(key, trials) / 360)
        phase_deg = self._drawn_deg(key, trials, "phase")
        if self._phase_deg is not None:
            phase_deg[:] = self._phase_deg
        return _phasors(np.column_stack([self._cycles_per_deg * normal, 0.5 - phase_deg / 360]))

    def _gains_of_trial(self, key: tuple[int, str], trial: int) -> np.ndarray:
        *steps, first = self._waves(key, trial // _TRIALS_PER_BLOCK)[trial % _TRIALS_PER_BLOCK]
        gains = np.repeat(self._contrast * first[:, None], len(self.lgn.resting_hz), axis=1)
        for step, axis in zip(steps, (self.lgn.across, self.lgn.down), strict=True):
            waves = np.empty((len(axis.blur) + 1, axis.blur.shape[1], 2))
            _apply_axis(step, axis.blur, axis.size, axis.pixel, axis.fraction, waves, gains)
        return gains.astype(np.float32)


class GreyScreen(Visual):
    """An even screen. At luminance 0, which is the blank screen's, cells fire at their spontaneous rates."""

    def __init__(
        self, lgn: LGN, luminance: float = 0.0, *, seed: int | None = None, stream: str | None = None
    ) -> None:
        super().__init__(lgn, seed, stream)
        self._spontaneous_hz = lgn.cell_rates(lgn.resting_hz)
        still = {"phase_deg": 90.0, "temporal_hz": 0.0, "cycles_per_deg": 0.0, "contrast": luminance}
        self._step = DriftingGratings(lgn, 0.0, **still) if luminance else None  # type: ignore[arg-type]

    def fill_rates(self, key: tuple[int, str], trial: int, frames: np.ndarray, rates_hz: np.ndarray) -> None:
        if self._step:
            self._step.fill_rates(key, 0, frames, rates_hz)
        else:
            rates_hz[: len(frames), : self.lgn.size] = self._spontaneous_hz
