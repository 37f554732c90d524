"""Prove that two runs agree, or show the first place where they part.

Every result is frozen, and has `passed` and `to_dict()`, which is valid JSON with None for what is unknown or
not finite. All but the survey have `require_passed()`, which raises a `ConformanceError`.
`docs/reference/conformance.md` describes the comparisons.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickwise.conformance.accelerator_forward import (
        ForwardAcceleratorResult,
        run_forward_accelerator_check,
    )
    from tickwise.conformance.checking import check
    from tickwise.conformance.comparisons import CheckResult
    from tickwise.conformance.policies import ComparisonPolicy
    from tickwise.conformance.reports import ConformanceError, ConformanceReport, compare_conformance_layers
    from tickwise.conformance.run_diff import DiffResult, diff
    from tickwise.conformance.survey import DtypeSurvey, survey_dtypes

__all__ = [
    "CheckResult",
    "ComparisonPolicy",
    "ConformanceError",
    "ConformanceReport",
    "DiffResult",
    "DtypeSurvey",
    "ForwardAcceleratorResult",
    "check",
    "compare_conformance_layers",
    "diff",
    "run_forward_accelerator_check",
    "survey_dtypes",
]

# Names are imported on first use: a report or a diff should not wait for the engines to load.
_HOMES = {
    "accelerator_forward": ("ForwardAcceleratorResult", "run_forward_accelerator_check"),
    "checking": ("check",),
    "comparisons": ("CheckResult",),
    "policies": ("ComparisonPolicy",),
    "reports": ("ConformanceError", "ConformanceReport", "compare_conformance_layers"),
    "run_diff": ("DiffResult", "diff"),
    "survey": ("DtypeSurvey", "survey_dtypes"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
