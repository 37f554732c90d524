"""LGN cells as rectified linear filters (Billeh et al. 2020, Neuron 106:388), with DPointNet's conventions.

A cell is one subunit, or two if it is an ON/OFF cell. Subunit k < n is the first of cell k, and the second
ones follow. Time is in frames of 1 ms, and a pixel is one degree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tickwise.cells.model import require
from tickwise.errors import InputError
from tickwise.numerics.functions import cos, exp, sin
from tickwise.stimuli.lgn.kernels import TemporalFilters

MAX_SCREEN_PIXELS, MAX_SIZE_DEG = 4096, 64


@dataclass(frozen=True)
class _OnOff:
    """A recorded class. Each subunit is delayed until its kernel first changes sign at `*_turn_ms`."""

    on_turn_ms: float
    off_turn_ms: float
    on_peak_hz: float
    off_peak_hz: float
    off_gain: float
    spontaneous_hz: float


# The Allen Institute's measurements, as BMTK 1.2.0 has them.
_ON_OFF = {
    "sONsOFF_001": _OnOff(121.0, 115.0, 21.0, 35.0, 1.0, 4.0),
    "sONtOFF_001": _OnOff(93.5, 64.8, 31.0, 46.0, 0.7, 5.5),
}
_SPONTANEOUS_HZ = {
    "sON": {1: 5.2, 2: 3.53333333, 4: 8.25, 8: 1.76666667, 15: 10.88},
    "sOFF": {1: 3.95, 2: 4.53177778, 4: 3.67907407, 8: 3.62, 15: 5.075},
    "tON": {8: 2.6},
    "tOFF": {1: 5.5, 2: 3.40952381, 4: 3.94455026, 8: 2.43777778, 15: 1.05066667},
}
_RESTING_HZ = {f"{kind}_TF{f}": hz for kind, rates in _SPONTANEOUS_HZ.items() for f, hz in rates.items()} | {
    name: kind.spontaneous_hz / 2 for name, kind in _ON_OFF.items()
}


def _filter_columns(subunit: str) -> list[str]:
    return [f"{name}_{subunit}_{bump}" for name in ("weight", "kpeaks", "delay") for bump in (0, 1)]


NUMBER_COLUMNS = ("x", "y", "spatial_size", *_filter_columns("dom"))
ON_OFF_COLUMNS = ("tuning_angle", "sf_sep", *_filter_columns("non_dom"))


@dataclass(frozen=True, eq=False)
class Axis:
    """How subunits sample one axis of the screen: a blur, and then a point between two pixels."""

    # [size, pixel, tap]. The middle tap is the pixel itself, and taps off the screen are zero.
    blur: np.ndarray
    # By subunit.
    size: np.ndarray
    pixel: np.ndarray
    fraction: np.ndarray


class LGN:
    """LGN cells before a screen, for `DriftingGratings`, `GreyScreen` and `Movie`.

    A pixel is one degree, and a frame is 1 ms. A cell fires in a tick with the probability 1 − exp(−rate ×
    dt). A field whose centre is off the screen is moved to the nearest edge.

    Args:
        table: A dict or a DataFrame with the columns of the Allen Institute's LGN nodes, which
            `docs/reference/v1.md` lists.
        n_rows: The height of the screen, from 2 to 4,096.
        n_columns: Its width, likewise.
        normalise_edges: Whether a blur that reaches past the screen is scaled back up to a sum of 1.

    Examples:
        ```python
        from tickwise import stimuli

        table = {"model_id": ["sON_TF4"], "x": [10.0], "y": [8.0], "spatial_size": [4.0]}
        for name, bumps in {"weight": (3.0, -1.5), "kpeaks": (20.0, 50.0), "delay": (0.0, 5.0)}.items():
            table |= {f"{name}_dom_{k}": [bumps[k]] for k in (0, 1)}
        lgn = stimuli.LGN(table, n_rows=20, n_columns=30)
        assert stimuli.GreyScreen(lgn).rates_hz([0]) == 8.25
        ```
    """

    def __init__(
        self, table: Mapping[str, Any], n_rows: int = 80, n_columns: int = 120, normalise_edges: bool = True
    ) -> None:
        for name, value in (("n_rows", n_rows), ("n_columns", n_columns)):
            require(value in range(2, MAX_SCREEN_PIXELS + 1), name, value, f"be 2 to {MAX_SCREEN_PIXELS}")
        self.screen = (int(n_rows), int(n_columns))
        classes = np.asarray(_column(table, "model_id"), str)
        for name in np.unique(classes).tolist():
            if name not in _RESTING_HZ:
                raise InputError(f"model_id is {name!r}; use one of {', '.join(_RESTING_HZ)}")
        if not len(classes):
            raise InputError("the table of LGN cells has no rows; give it one for each cell")
        self.size = len(classes)
        self.on_off_rows = np.flatnonzero(np.isin(classes, list(_ON_OFF)))
        first = _numbers(table, NUMBER_COLUMNS, np.arange(self.size), self.size)
        second = _numbers(table, ON_OFF_COLUMNS, self.on_off_rows, self.size)
        sizes = first["spatial_size"]
        require((sizes >= 0) & (sizes <= MAX_SIZE_DEG), "spatial_size", sizes, f"be 0 to {MAX_SIZE_DEG}")

        cell = np.concatenate([np.arange(self.size), self.on_off_rows])
        self._classes = classes[cell]
        self.resting_hz = np.array([_RESTING_HZ[name] for name in self._classes], np.float32)
        angle = second["tuning_angle"] * (np.pi / 180)
        x, y = first["x"][cell], first["y"][cell]
        self.n_off_screen = np.count_nonzero(
            ((x < 0) | (x > n_columns) | (y < 0) | (y > n_rows))[: self.size]
        )
        x[self.size :] += second["sf_sep"] * cos(angle)
        y[self.size :] += second["sf_sep"] * sin(angle)
        self.across = _axis(x, sizes[cell], self.screen[1], normalise_edges)
        self.down = _axis(y, sizes[cell], self.screen[0], normalise_edges)
        pairs = zip(_filter_columns("dom"), _filter_columns("non_dom"), strict=True)
        self._filters = TemporalFilters.checked(*(np.concatenate([first[a], second[b]]) for a, b in pairs))

    @cached_property
    def kernels(self) -> np.ndarray:
        """float32 [lag in ms, subunit]: the change of rate in Hz for each unit of luminance."""
        filters, n_on_off = self._filters, len(self.on_off_rows)
        gain = np.array([1.0 if "ON" in name else -1.0 for name in self._classes])
        if n_on_off:
            subunits = np.concatenate([self.on_off_rows, self.size + np.arange(n_on_off)])
            turn_ms, area = filters.select(subunits).first_lobes()
            kinds = [_ON_OFF[name] for name in self._classes[self.size :]]
            wanted_ms = np.array([k.off_turn_ms for k in kinds] + [k.on_turn_ms for k in kinds])
            require(turn_ms <= wanted_ms, "an ON/OFF kernel's first change of sign", turn_ms, "come earlier")
            filters = filters.delayed(subunits, wanted_ms - turn_ms)
            # The OFF subunit is scaled so that the two peaks have the recorded ratio.
            gain[self.on_off_rows] = [
                -(k.off_gain * k.off_peak_hz * on + k.spontaneous_hz * (k.off_peak_hz - k.on_peak_hz))
                / (k.on_peak_hz * off)
                for k, off, on in zip(kinds, area[:n_on_off], area[n_on_off:], strict=True)
            ]
        return filters.kernels(gain)

    def cell_rates(self, subunit_hz: np.ndarray) -> np.ndarray:
        """Rectify [..., subunit], and add each cell's subunits."""
        rectified = np.maximum(subunit_hz, 0)
        rectified[..., self.on_off_rows] += rectified[..., self.size :]
        return rectified[..., : self.size]


def _column(table: Mapping[str, Any], name: str) -> Any:
    if name not in table:
        raise InputError(f"the LGN cells have no {name}; add the column")
    return table[name]


def _numbers(
    table: Mapping[str, Any], names: tuple[str, ...], rows: np.ndarray, size: int
) -> dict[str, np.ndarray]:
    columns = dict.fromkeys(names, np.zeros(0))
    for name in names if len(rows) else ():
        given = _column(table, name)
        try:
            columns[name] = np.asarray(given, np.float64).reshape(size)[rows]
        except (ValueError, TypeError):
            raise InputError(f"{name} must hold a number for each of the {size:,} LGN cells") from None
        require(np.abs(columns[name]) < 1e6, name, columns[name], "be given, and below 1e6")
    return columns


def _axis(position: np.ndarray, spatial_size: np.ndarray, n_pixels: int, normalise_edges: bool) -> Axis:
    whole_sizes, size = np.unique(np.floor(spatial_size), return_inverse=True)
    sigma = (whole_sizes[:, None] + 0.5) / 3
    reach = np.floor(4 * sigma + 0.5)
    offsets = np.arange(-reach.max(), reach.max() + 1)
    bell = np.where(np.abs(offsets) <= reach, exp(-0.5 * (offsets / sigma) * (offsets / sigma)), 0.0)
    seen = np.arange(n_pixels)[:, None] + offsets
    blur = np.where((seen >= 0) & (seen < n_pixels), bell[:, None], 0.0)
    blur /= np.cumsum(blur if normalise_edges else bell[:, None], axis=2)[..., -1:]
    place = np.clip(position * (n_pixels - 1) / n_pixels, 0, n_pixels - 1)
    pixel = np.minimum(place.astype(np.int64), n_pixels - 2)
    return Axis(blur, size, pixel, place - pixel)
