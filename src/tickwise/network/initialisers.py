"""Distributions of weights, delays and cell parameters. The network's seed and a name fix what they draw."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tickwise.cells.model import Cell
from tickwise.errors import InputError
from tickwise.network.snapshots import real_numbers
from tickwise.numerics.functions import cos, exp, log
from tickwise.numerics.random import RandomSequence
from tickwise.runtime.float_mode import ieee_mode

_CHUNK_VALUES = 2**14


class Initialiser:
    def __post_init__(self) -> None:
        finite = all(isinstance(value, Real) and math.isfinite(value) for value in vars(self).values())
        if problem := self._problem() if finite else "give finite numbers":
            raise InputError(f"{self!r:.100} cannot be used; {problem}")

    def weights(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        """Return float32 weights, so that a network starts from the same ones in float32 and float64."""
        return self._filled(np.empty(count, np.float32), fan_in, draws)

    def numbers(self, count: int, what: str, draws: RandomSequence) -> np.ndarray:
        """Return float64 values of anything but weights."""
        if isinstance(self, FanIn):
            raise InputError(
                f"{what} is {self!r}, which draws only weights; use Uniform, Normal or LogNormal"
            )
        return self._filled(np.empty(count), 1.0, draws)

    @ieee_mode()
    def _filled(self, values: np.ndarray, fan_in: float, draws: RandomSequence) -> np.ndarray:
        for start in range(0, len(values), _CHUNK_VALUES):
            chunk = values[start : start + _CHUNK_VALUES]
            with np.errstate(over="ignore"):
                chunk[:] = self._values(len(chunk), fan_in, draws)
        return values

    def _problem(self) -> str | None:
        return None

    def _values(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Uniform(Initialiser):
    """Values spread evenly from `low` to `high`."""

    low: float
    high: float

    def _problem(self) -> str | None:
        return "low must not be above high" if self.low > self.high else None

    def _values(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        return self.low + (self.high - self.low) * draws.uniform(count)


@dataclass(frozen=True)
class Normal(Initialiser):
    """Normal values of this `mean`, and of the standard deviation `std`."""

    mean: float
    std: float

    def _problem(self) -> str | None:
        return "std must not be negative" if self.std < 0 else None

    def _values(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        return self.mean + self.std * _standard_normal(count, draws)


@dataclass(frozen=True)
class LogNormal(Initialiser):
    """Values of this `mean`, whose logarithms have the standard deviation `log_std`."""

    mean: float
    log_std: float

    def _problem(self) -> str | None:
        return "log_std must not be negative" if self.log_std < 0 else None

    def _values(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        return self.mean * exp(self.log_std * (_standard_normal(count, draws) - 0.5 * self.log_std))


@dataclass(frozen=True)
class FanIn(Initialiser):
    """Weights that are uniform within ±gain/√(edges per target), as in `torch.nn.Linear`."""

    gain: float = 1.0

    def _values(self, count: int, fan_in: float, draws: RandomSequence) -> np.ndarray:
        return self.gain / math.sqrt(max(fan_in, 1.0)) * (2.0 * draws.uniform(count) - 1.0)


def with_drawn_parameters(cell: Cell, population: str, size: int, rows: np.ndarray, seed: int) -> Cell:
    """Replace initialisers by values for some rows. A row's value does not depend on the other groups."""

    def drawn(value: Any, name: str) -> np.ndarray:
        if not isinstance(value, Initialiser):
            if np.ndim(value):
                raise InputError(f"{name} is {value!r:.60}; beside an initialiser, give one number")
            return np.full(len(rows), real_numbers(value, name))
        return value.numbers(size, name, RandomSequence(seed, f"{population}/parameters/{name}"))[rows]

    values = {}
    for name, value in cell.parameters.items():
        default = cell.model.defaults[name]
        if isinstance(value, Initialiser) and name not in cell.following:
            if isinstance(default, bool | tuple):
                form = "true or false" if isinstance(default, bool) else f"a list, such as [{value!r}, ...]"
                raise InputError(f"{name} is {value!r}; it must be {form}")
            values[name] = drawn(value, name)
        elif isinstance(default, tuple) and _has_initialiser(value) and name not in cell.following:
            values[name] = np.stack([drawn(member, f"{name}[{k}]") for k, member in enumerate(value)], axis=1)
    return cell.but(**values) if values else cell


def _has_initialiser(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(member, Initialiser) for member in value)


def _standard_normal(count: int, draws: RandomSequence) -> np.ndarray:
    """Box and Muller's transform."""
    radius, turn = draws.uniform(2 * count).reshape(count, 2).T
    return np.sqrt(-2.0 * log(radius)) * cos(math.tau * turn)
