"""What a check gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tickwise.conformance.differences import Difference
from tickwise.conformance.reports import ConformanceError
from tickwise.conformance.updates import UpdateDifference

SCHEMA = "tickwise.check/v1"


@dataclass(frozen=True)
class Comparison:
    """Two runs of `subject`. In a difference, `a` is the baseline's. `error` says why a run gave nothing."""

    subject: str
    kind: str
    name: str
    differences: tuple[Difference, ...] | tuple[UpdateDifference, ...] = ()
    story: str = ""
    verdict: str | None = None
    error: str | None = None

    @property
    def passed(self) -> bool:
        return not (self.differences or self.error)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "passed": self.passed,
            "differences": [difference.to_dict() for difference in self.differences],
        }


@dataclass(frozen=True)
class CheckResult:
    """What `check` returns.

    Attributes:
        runs: What was run for each simulation or training.
        comparisons: Each has its `kind`, `name`, `passed` and `differences`, or an `error` if a run gave
            nothing.
        problems: Why even equal runs would prove nothing.
        notes: What was shortened or left out.
    """

    model: str
    engine: str
    runs: Mapping[str, Mapping[str, int]]
    comparisons: tuple[Comparison, ...]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.problems and all(comparison.passed for comparison in self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.model,
            "engine": self.engine,
            "passed": self.passed,
            "runs": {name: dict(sizes) for name, sizes in self.runs.items()},
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
            "problems": list(self.problems),
            "notes": list(self.notes),
        }

    def require_passed(self) -> None:
        failed = [
            f"{compared.subject}, {compared.name}: {compared.error or compared.story}."
            for compared in self.comparisons
            if not compared.passed
        ]
        if not self.passed:
            raise ConformanceError(f"the check of {self.model} failed: {' '.join([*self.problems, *failed])}")
