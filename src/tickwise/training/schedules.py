"""Learning rates that change. A schedule is a function of the number of updates done."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tickwise.errors import InputError
from tickwise.numerics.functions import cos

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class WarmupCosine:
    """A learning rate: a straight line from `start` to `peak`, then half a cosine to `end`, then flat."""

    start: float = 0.1
    peak: float = 0.05
    end: float = 0.001
    warmup_updates: int = 100
    cosine_updates: int = 900

    def __post_init__(self) -> None:
        if self.warmup_updates < 0 or self.cosine_updates < 1:
            raise InputError(f"{self} needs 0 or more warm-up updates, and 1 or more cosine updates")

    def __call__(self, n_done: int) -> float:
        if n_done < self.warmup_updates - 1:
            return self.start + (self.peak - self.start) * (n_done / (self.warmup_updates - 1))
        share = min(max(n_done - self.warmup_updates, 0) / self.cosine_updates, 1.0)
        return self.end + (self.peak - self.end) * 0.5 * (1.0 + float(cos(math.pi * share)))
