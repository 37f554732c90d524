"""Comparing two sets of named arrays, each field under its own policy."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tickwise.conformance.bits import as_bits, finite_or_none, ulps_apart
from tickwise.conformance.policies import ComparisonPolicy, absolute_errors, violations
from tickwise.errors import InputError, TickwiseError
from tickwise.numerics.dtypes import BFLOAT16, is_float

SCHEMA = "tickwise.conformance-report/v1"

Layers = Mapping[str, Mapping[str, Any]]


class ConformanceError(TickwiseError, AssertionError):
    """`require_passed()` was called on a result that did not pass."""


def as_json(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A `dict_factory` for `asdict`, whose result survives a round trip through JSON."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields}


@dataclass(frozen=True)
class FieldComparison:
    """One row of a report. An error is None where it is not finite, or where no values were compared."""

    layer: str
    field: str
    policy: ComparisonPolicy
    reference_shape: tuple[int, ...] | None
    candidate_shape: tuple[int, ...] | None
    reference_dtype: str | None
    candidate_dtype: str | None
    reason: str | None = None
    mismatches: int | None = None
    first_index: tuple[int, ...] | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    max_ulps: int | None = None

    @property
    def passed(self) -> bool:
        return self.reason is None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=as_json) | {"passed": self.passed}

    def __str__(self) -> str:
        text = f"{self.layer}.{self.field}: {self.reason or 'passed'}"
        if self.first_index is None:
            return text
        size = "not finite" if self.max_abs_error is None else f"{self.max_abs_error:.3g}"
        return f"{text} ({self.mismatches:,} from index {list(self.first_index)}, largest error {size})"


@dataclass(frozen=True)
class ConformanceReport:
    """What `compare_conformance_layers` returns. It passes if every row does, and some value was compared.

    Attributes:
        comparisons: A row for each field of either side. Its `reason` is None, `missing from reference`,
            `missing from candidate`, `shape mismatch`, `dtype mismatch` or `value mismatch`. `mismatches`
            counts the values that break the `policy`, and `first_index` is the first. `max_abs_error`,
            `max_rel_error` (relative to the reference) and `max_ulps` are None where they are not finite. It
            also has both sides' shapes and dtypes, as `reference_shape`, `candidate_dtype` and so on.
    """

    case_id: str
    comparisons: tuple[FieldComparison, ...]

    @property
    def passed(self) -> bool:
        return not self._failures()

    def to_dict(self) -> dict[str, Any]:
        n_rows, n_passed = len(self.comparisons), sum(row.passed for row in self.comparisons)
        return {
            "schema": SCHEMA,
            "case_id": self.case_id,
            "passed": self.passed,
            "summary": {"comparisons": n_rows, "passed": n_passed, "failed": n_rows - n_passed},
            "comparisons": [row.to_dict() for row in self.comparisons],
        }

    def require_passed(self) -> None:
        if not self.passed:
            raise ConformanceError(f"conformance failed: {'; '.join(self._failures())}")

    def _failures(self) -> list[str]:
        failures = [str(row) for row in self.comparisons if not row.passed]
        if not failures and all(0 in (row.reference_shape or ()) for row in self.comparisons):
            return ["no values were compared"]
        return failures


def compare_conformance_layers(
    case_id: str,
    reference: Layers,
    candidate: Layers,
    *,
    policies: Mapping[str, Mapping[str, ComparisonPolicy]] | None = None,
) -> ConformanceReport:
    """Compare two sets of named arrays. Nothing is broadcast or cast.

    Args:
        case_id: A name for the report.
        reference: `{layer: {field: values}}`, of arrays or PyTorch tensors.
        candidate: The same.
        policies: `{layer: {field: policy}}`. A field without one must keep its bits.

    Examples:
        ```python
        import numpy as np

        from tickwise.conformance import ComparisonPolicy, compare_conformance_layers

        voltage = np.float32([-70.0, -60.0])
        sides = {"cortex": {"v": voltage}}, {"cortex": {"v": np.nextafter(voltage, np.float32(0))}}
        assert compare_conformance_layers("nudge", *sides).comparisons[0].max_ulps == 1
        policies = {"cortex": {"v": ComparisonPolicy("ulps", ulps=1)}}
        compare_conformance_layers("nudge", *sides, policies=policies).require_passed()
        ```
    """
    references, candidates = _by_field(reference, "reference"), _by_field(candidate, "candidate")
    chosen, names = _by_field(policies or {}, "policies"), references.keys() | candidates.keys()
    for (layer, field), policy in chosen.items():
        if (layer, field) not in names:
            raise InputError(f"a policy names {layer}.{field}, which neither side has; check its spelling")
        if not isinstance(policy, ComparisonPolicy):
            raise InputError(f"the policy of {layer}.{field} is {policy!r:.60}; give a ComparisonPolicy")
    rows = []
    for name in sorted(names):
        pair = [_as_array(side[name], name) if name in side else None for side in (references, candidates)]
        rows.append(_compare(name, chosen.get(name, ComparisonPolicy()), *pair))
    return ConformanceReport(str(case_id), tuple(rows))


def _by_field(layers: Layers, what: str) -> dict[tuple[str, str], Any]:
    if isinstance(layers, Mapping) and all(isinstance(fields, Mapping) for fields in layers.values()):
        flat = {(layer, field): value for layer, named in layers.items() for field, value in named.items()}
        if all(isinstance(part, str) for name in flat for part in name):
            return flat
    raise InputError(f"{what} is {layers!r:.60}; it must be {{layer: {{field: ...}}}}, with text as names")


def _as_array(value: Any, name: tuple[str, str]) -> np.ndarray:
    try:
        if hasattr(value, "detach"):
            # A PyTorch tensor. It cannot hand bfloat16 to NumPy, except as integers.
            tensor = value.detach().cpu()
            is_bfloat16 = str(tensor.dtype) == "torch.bfloat16"
            value = (
                tensor.view(tensor.short().dtype).numpy().view(BFLOAT16) if is_bfloat16 else tensor.numpy()
            )
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{'.'.join(name)} is not an array: {error}") from None
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if not (is_float(array.dtype) or array.dtype.kind in "biu"):
        raise InputError(f"{'.'.join(name)} holds {array.dtype}; give real numbers, integers or booleans")
    return array


def _compare(
    name: tuple[str, str],
    policy: ComparisonPolicy,
    reference: np.ndarray | None,
    candidate: np.ndarray | None,
) -> FieldComparison:
    shapes = [None if array is None else array.shape for array in (reference, candidate)]
    dtypes = [None if array is None else array.dtype.name for array in (reference, candidate)]
    row = FieldComparison(*name, policy, shapes[0], shapes[1], dtypes[0], dtypes[1])
    if reference is None or candidate is None:
        return replace(row, reason=f"missing from {'reference' if reference is None else 'candidate'}")
    if reference.shape != candidate.shape:
        return replace(row, reason="shape mismatch")
    if reference.dtype != candidate.dtype:
        return replace(row, reason="dtype mismatch")

    with np.errstate(all="ignore"):
        # Only these can break a policy, and most runs have none.
        suspects = np.flatnonzero((as_bits(reference) != as_bits(candidate)) | np.isnan(reference))
        a, b = reference.flat[suspects], candidate.flat[suspects]
        broken = violations(policy, a, b)
        measured = broken | ~np.isnan(a)
        a, b = a[measured], b[measured]
        errors = absolute_errors(a, b)
        relative = np.where(errors == 0, 0.0, errors / np.abs(a.astype(np.float64)))
    row = replace(
        row,
        mismatches=int(broken.sum()),
        max_abs_error=finite_or_none(errors.max(initial=0.0)),
        max_rel_error=finite_or_none(relative.max(initial=0.0)),
        max_ulps=None if np.isnan(errors).any() else int(ulps_apart(a, b).max(initial=0)),
    )
    if not broken.any():
        return row
    first = np.unravel_index(suspects[broken.argmax()], reference.shape)
    return replace(row, reason="value mismatch", first_index=tuple(map(int, first)))
