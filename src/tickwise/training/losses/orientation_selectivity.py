"""DPointNet's `OrientationSelectivityLoss`, with the method `crowd_osi`, and its `crowd_spikes`."""

import math
from collections.abc import Mapping
from copy import deepcopy

import numpy as np
from numpy.typing import ArrayLike

from tickwise.cells.model import require
from tickwise.engines.gradients.interface import Tally, WindowMs
from tickwise.numerics.binned import binned_sum
from tickwise.numerics.functions import cos, sin
from tickwise.stimuli.lgn.showing import gratings_among
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count
from tickwise.training.losses.selection import regions, require_rows, window_length_ms

# In spikes per ms.
_LOWEST_RATE, _FIRST_MEAN_RATE = 0.0005, 0.003


class _Tuned(Loss):
    """A loss on each trial's rates, given the direction of its grating. Without a grating it is 0."""

    def __init__(
        self, population: str, tuning_deg: ArrayLike, cost: float, window: slice, window_ms: WindowMs | None
    ) -> None:
        self.tallies = [Tally(population, spike_count, window, window_ms)]
        self.tuning_deg, self.cost = np.ravel(tuning_deg).astype(np.float64), cost
        require(np.abs(self.tuning_deg) < 1e6, "a tuning angle", self.tuning_deg, "be below 1e6")

    def evaluate(self, batch: Batch) -> Evaluation:
        [counts], [tally] = batch.tallies, self.tallies
        require_rows(batch, tally.population, len(self.tuning_deg))
        directions_deg, duration_ms = self.directions_deg(batch), window_length_ms(tally.window, batch)
        if directions_deg is None:
            return Evaluation(0.0, [0.0])
        scale, memory = self._scale(counts, duration_ms, batch.memory)
        value, by_rate = self.of_rates(counts * scale, directions_deg)
        return Evaluation(value, [by_rate * scale], memory=memory)

    def directions_deg(self, batch: Batch) -> np.ndarray | None:
        """Return each trial's direction. Override it for gratings that come from spike files."""
        for population, gratings in gratings_among(batch.inputs):
            return gratings.directions_deg(gratings.key(batch.seed, population), batch.trials)
        return None

    def of_rates(self, rates: np.ndarray, directions_deg: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its derivative, for [trial, cell]."""
        raise NotImplementedError

    def _scale(
        self, counts: np.ndarray, duration_ms: float, memory: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray | float, dict[str, np.ndarray]]:
        return 1 / duration_ms, {}


class OrientationSelectivity(_Tuned):
    """The squared errors of each cell type's OSI and DSI under `DriftingGratings`. Without any, it is 0.

    A type's OSI in a trial is Σ rate·cos 2Δ / Σ rate, where Δ is the grating's angle to a cell's preference.
    The other arguments are those of `RateDistribution`.

    Args:
        tuning_deg: Each row's preferred direction.
        recorded: The OSI and the DSI of each type.
        mean_decay: Each rate is first divided by the cell's running mean, of which an update keeps this
            share. With None it is not.
    """

    def __init__(
        self,
        population: str,
        cell_types: ArrayLike,
        tuning_deg: ArrayLike,
        recorded: Mapping[str, tuple[float, float]],
        cost: float = 20.0,
        *,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
        core: ArrayLike | None = None,
        annulus_weight: float = 0.0,
        mean_decay: float | None = 0.95,
    ) -> None:
        super().__init__(population, tuning_deg, cost, window, window_ms)
        self.cell_types, self.recorded = np.array(cell_types, str), deepcopy(recorded)
        self.mean_decay = mean_decay
        size = len(self.tuning_deg)
        require(self.cell_types.size == size, "the number of cell types", self.cell_types.size, f"be {size}")
        self.regions = regions(cell_types, recorded, core, annulus_weight)
        self._preferred = _harmonics(self.tuning_deg)

    def indices(self, rates: np.ndarray, directions_deg: np.ndarray) -> dict[str, np.ndarray]:
        """Return the OSI and the DSI of each type in the core, with these trials' own mean rates."""
        if self.mean_decay is not None:
            rates = rates / np.maximum(binned_sum(rates, axis=0) / len(rates), _LOWEST_RATE)
        shown, rows = _harmonics(directions_deg), self.regions[0].rows
        return {name: self._crowd(rates, shown, members)[0] for name, members in rows.items()}

    def of_rates(self, rates: np.ndarray, directions_deg: np.ndarray) -> tuple[float, np.ndarray]:
        shown, terms, by_rate = _harmonics(directions_deg), [], np.zeros(rates.shape)
        for region in self.regions:
            for name, rows in region.rows.items():
                indices, slopes = self._crowd(rates, shown, rows)
                errors = indices - self.recorded[name]
                factor = self.cost * region.weight * len(rows) / region.size
                terms += list(factor * errors * errors)
                by_rate[:, rows] = 2 * factor * (errors[0] * slopes[0] + errors[1] * slopes[1])
        return math.fsum(terms), by_rate

    def _crowd(self, rates: np.ndarray, shown: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the OSI and the DSI, and their derivatives as [2, trial, cell]."""
        of_rows, preferred = rates[:, rows], self._preferred[..., None, rows]
        alignment = shown[0][..., None] * preferred[0] + shown[1][..., None] * preferred[1]
        total = binned_sum(of_rows, axis=1)
        divisor = np.maximum(total, _LOWEST_RATE * len(rows))
        by_trial = binned_sum(alignment * of_rows, axis=2) / divisor
        slopes = (alignment - (by_trial * (total == divisor))[..., None]) / (len(of_rows) * divisor[:, None])
        return binned_sum(by_trial, axis=1) / len(of_rows), slopes

    def _scale(
        self, counts: np.ndarray, duration_ms: float, memory: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray | float, dict[str, np.ndarray]]:
        if self.mean_decay is None:
            return super()._scale(counts, duration_ms, memory)
        present = counts.sum(axis=0) / (len(counts) * duration_ms)
        mean = self.mean_decay * memory.get("mean_rate", _FIRST_MEAN_RATE) + (1 - self.mean_decay) * present
        return 1 / (duration_ms * np.maximum(mean, _LOWEST_RATE)), {"mean_rate": mean}


class OffPreferenceSpikes(_Tuned):
    """The mean of rate × (the grating's angle to the cell's orientation − 45° × `subtraction_ratio`).

    The other arguments are those of `OrientationSelectivity`.
    """

    def __init__(
        self,
        population: str,
        tuning_deg: ArrayLike,
        cost: float = 20.0,
        *,
        subtraction_ratio: float = 1.0,
        window: slice = slice(None),
        window_ms: WindowMs | None = None,
        core: ArrayLike | None = None,
        annulus_weight: float = 0.0,
    ) -> None:
        super().__init__(population, tuning_deg, cost, window, window_ms)
        self._free_deg, self._factor = 45 * subtraction_ratio, np.zeros(len(self.tuning_deg))
        for region in regions([""] * len(self.tuning_deg), None, core, annulus_weight):
            self._factor[region.rows[""]] = cost * region.weight / region.size

    def of_rates(self, rates: np.ndarray, directions_deg: np.ndarray) -> tuple[float, np.ndarray]:
        gap_deg = np.abs((directions_deg[:, None] - self.tuning_deg + 90) % 180 - 90)
        by_rate = (gap_deg - self._free_deg) * (self._factor / len(rates))
        return float(binned_sum(rates * by_rate)), by_rate


def _harmonics(angle_deg: np.ndarray) -> np.ndarray:
    """Return [cosine or sine, of twice or once the angle, angle]."""
    angles = np.array([[2.0], [1.0]]) * (angle_deg * (math.pi / 180))
    return np.stack([cos(angles), sin(angles)])
