"""The losses of past updates and validations."""

import math
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Record:
    """An update, with the losses before it, or a validation.

    Attributes:
        epoch: From 1.
        step: From 1, or 0 for a validation.
        losses: `losses[condition][loss]`, for the conditions that ran.
        rates_hz: Their mean rates.
        learning_rate: That of the update.
        seconds: How long it took.
        outdated: Whether this is a validation under losses or inputs that the run has since changed.
    """

    epoch: int
    step: int
    losses: dict[str, dict[str, float]]
    rates_hz: dict[str, float]
    learning_rate: float = 0.0
    seconds: float = field(default=0.0, compare=False)
    outdated: bool = False

    @property
    def total(self) -> float:
        """The sum of all losses."""
        return math.fsum(value for terms in self.losses.values() for value in terms.values())


@dataclass(frozen=True, eq=False)
class History:
    updates: list[Record] = field(default_factory=list)
    validations: list[Record] = field(default_factory=list)
    # Outdated validations, repeated under today's losses. That takes their epochs' weights, so they are few.
    rejudged: list[Record] = field(default_factory=list)

    @property
    def contenders(self) -> list[Record]:
        """The validations under today's losses."""
        return [*self.rejudged, *(record for record in self.validations if not record.outdated)]

    @property
    def best(self) -> Record | None:
        """The first validation with the lowest of today's losses, or the last if there are no losses."""
        records = self.contenders
        if records and not any(records[-1].losses.values()):
            return records[-1]
        return min(records, key=lambda record: record.total, default=None)

    @property
    def best_epoch(self) -> int | None:
        return self.best.epoch if self.best else None

    def under_new_losses(self, rejudged: list[Record]) -> "History":
        return History(self.updates, [replace(old, outdated=True) for old in self.validations], rejudged)
