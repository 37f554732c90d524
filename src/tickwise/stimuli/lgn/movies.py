"""Any movie, filtered once and then played to every trial that shows it."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.network.snapshots import snapshot
from tickwise.numerics.ticks import covering_ticks, tick_containing
from tickwise.runtime.loops import loop
from tickwise.runtime.resources import require_memory
from tickwise.stimuli.lgn.cells import LGN
from tickwise.stimuli.lgn.spikes import Visual

_SUBUNITS_PER_BLOCK = 128


@loop
def _blur(blur: np.ndarray, images: np.ndarray, blurred: np.ndarray) -> None:
    """Add the blur along the first axis of [pixel, anything]."""
    n_pixels, n_taps = blur.shape
    for place in range(n_pixels):
        first, row = place - n_taps // 2, blurred[place]
        for tap in range(max(-first, 0), min(n_taps, n_pixels - first)):
            weight, seen = np.float32(blur[place, tap]), images[first + tap]
            if weight:
                for index in range(len(row)):
                    row[index] += weight * seen[index]


@loop
def _convolve(kernels: np.ndarray, seen: np.ndarray, frame_of_ms: np.ndarray, response: np.ndarray) -> None:
    """Add each subunit's response to [frame, subunit], lag after lag."""
    for now in range(len(response)):
        row = response[now]
        for lag in range(max(now - len(frame_of_ms) + 1, 0), min(now + 1, len(kernels))):
            kernel, frame = kernels[lag], seen[frame_of_ms[now - lag]]
            for unit in range(len(row)):
                row[unit] += kernel[unit] * frame[unit]


class Movie(Visual):
    """The spikes of LGN cells before a movie. `seed` and `stream` are those of `Poisson`.

    A movie is filtered once, and its rates take 4 bytes for each cell and ms.

    Args:
        lgn: The cells, one for each row of the input population.
        frames: Luminance as [frame, row, column], with 0 for the blank screen that comes before and after.
            With [movie, frame, row, column], trial k shows movie k modulo their number.
        frame_ms: The length of a frame, from 1.
        start_ms: A whole number.
    """

    def __init__(
        self,
        lgn: LGN,
        frames: ArrayLike,
        *,
        frame_ms: float = 1.0,
        start_ms: int = 0,
        seed: int | None = None,
        stream: str | None = None,
    ) -> None:
        super().__init__(lgn, seed, stream)
        movies = snapshot(frames, "the movie")
        if movies.ndim not in (3, 4) or movies.shape[-2:] != lgn.screen or movies.dtype.kind not in "biuf":
            raise InputError(
                f"the movie is {movies.dtype} of shape {movies.shape}; give numbers as [frame, row, column] "
                f"or [movie, frame, row, column], for a screen of {lgn.screen}"
            )
        require(movies.size > 0, "the number of frames", 0, "be above 0")
        require(np.abs(movies) < 1e6, "a pixel of the movie", movies, "be a number below 1e6")
        require(1 <= frame_ms < 1e6, "frame_ms", frame_ms, "be from 1 to below 1e6")
        require(start_ms >= 0 and start_ms % 1 == 0, "start_ms", start_ms, "be a whole number from 0")
        self._movies, self._start_ms = movies.reshape(-1, *movies.shape[-3:]), int(start_ms)
        duration_ms = int(covering_ticks(movies.shape[-3] * frame_ms, 1.0))
        n_values = (len(self._movies) + 2) * (duration_ms + len(lgn.kernels)) * len(lgn.resting_hz)
        require_memory(4 * n_values, "the LGN's response to the movie", "use fewer or shorter movies")
        self._frame_of_ms = np.minimum(
            tick_containing(np.arange(duration_ms), frame_ms), movies.shape[-3] - 1
        )
        self._rates_hz = functools.cache(self._response)

    def fill_rates(self, key: tuple[int, str], trial: int, frames: np.ndarray, rates_hz: np.ndarray) -> None:
        rates = self._rates_hz(self.turns.of(trial) % len(self._movies))
        # The last row is the blank screen's, and so serves before the start too.
        rows = np.clip(frames - self._start_ms, -1, len(rates) - 1)
        rates_hz[: len(frames), : self.lgn.size] = rates[rows]

    def _response(self, index: int) -> np.ndarray:
        seen, kernels = self._seen(self._movies[index]), self.lgn.kernels
        response = np.empty((len(self._frame_of_ms) + len(kernels), seen.shape[1]), np.float32)
        for start in range(0, seen.shape[1], _SUBUNITS_PER_BLOCK):
            units = np.s_[:, start : start + _SUBUNITS_PER_BLOCK]
            block = np.zeros_like(response[units])
            _convolve(kernels[units].copy(), seen[units].copy(), self._frame_of_ms, block)
            response[units] = block
        response += self.lgn.resting_hz
        return self.lgn.cell_rates(response)

    def _seen(self, movie: np.ndarray) -> np.ndarray:
        """Return the luminance that each subunit sees, as [frame, subunit]."""
        across, down = self.lgn.across, self.lgn.down
        seen = np.empty((len(movie), len(down.size)), np.float32)
        for start in range(0, len(movie), 16):
            images = movie[start : start + 16].transpose(2, 1, 0)
            for size in range(len(down.blur)):
                blurred = _blurred(down.blur[size], _blurred(across.blur[size], images).swapaxes(0, 1))
                units = np.flatnonzero(down.size == size)
                y, x = down.pixel[units], across.pixel[units]
                low, high = (
                    _between(blurred[row, x], blurred[row, x + 1], across.fraction[units])
                    for row in (y, y + 1)
                )
                seen[start : start + 16, units] = _between(low, high, down.fraction[units]).T
        return seen


def _blurred(blur: np.ndarray, images: np.ndarray) -> np.ndarray:
    blurred = np.zeros(images.shape, np.float32)
    flat = np.array(images, np.float32, order="C").reshape(len(images), -1)
    _blur(blur, flat, blurred.reshape(flat.shape))
    return blurred


def _between(first: np.ndarray, second: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return first + fraction[:, None] * (second - first)
