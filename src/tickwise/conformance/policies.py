"""How closely two arrays must agree."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from tickwise.conformance.bits import as_bits, ulps_apart
from tickwise.errors import InputError
from tickwise.numerics.dtypes import is_float

_TOLERANCES = {"exact": (), "ulps": ("ulps",), "numeric": ("atol", "rtol")}


@dataclass(frozen=True)
class ComparisonPolicy:
    """How closely two arrays must agree. An infinity matches only itself.

    Args:
        mode: `"exact"` asks for the same bits, so 0.0 is not −0.0. `"ulps"` allows that many representable
            values between the two. `"numeric"` allows atol + rtol × |candidate|.
        equal_nan: Whether any NaN matches any other. Otherwise a NaN passes only `"exact"`, with its bits.
    """

    mode: str = "exact"
    atol: float = 0.0
    rtol: float = 0.0
    equal_nan: bool = False
    ulps: int = 0

    def __post_init__(self) -> None:
        if self.mode not in _TOLERANCES:
            raise InputError(f"mode {self.mode!r} is not known; use exact (bitwise), ulps or numeric")
        for name, kind, plain in (("atol", Real, float), ("rtol", Real, float), ("ulps", Integral, int)):
            value = getattr(self, name)
            is_number = isinstance(value, kind) and not isinstance(value, bool)
            if not (is_number and 0 <= value < math.inf):
                form = "a whole number" if plain is int else "a finite number"
                raise InputError(f"{name} is {value!r}; it must be {form}, 0 or more")
            if value and name not in _TOLERANCES[self.mode]:
                owner = "ulps" if name == "ulps" else "numeric"
                raise InputError(f"{name} is {value}, but mode is {self.mode!r}; set mode to {owner!r}")
            object.__setattr__(self, name, plain(value))
        if not isinstance(self.equal_nan, bool):
            raise InputError(f"equal_nan is {self.equal_nan!r}; it must be True or False")


def violations(policy: ComparisonPolicy, reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """Return where two arrays of one dtype and shape break the policy."""
    if policy.mode == "exact":
        holds = as_bits(reference) == as_bits(candidate)
    else:
        if policy.mode == "ulps":
            close = ulps_apart(reference, candidate) <= policy.ulps
        else:
            allowed = policy.atol + policy.rtol * np.abs(candidate.astype(np.float64))
            close = absolute_errors(reference, candidate) <= allowed
        # No tolerance reaches an infinity.
        holds = np.where(np.isfinite(reference) & np.isfinite(candidate), close, reference == candidate)
    if policy.equal_nan:
        holds |= np.isnan(reference) & np.isnan(candidate)
    return ~holds


def absolute_errors(reference: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    if not is_float(reference.dtype):
        # Large integers would become equal in float64.
        return ulps_apart(reference, candidate).astype(np.float64)
    return np.abs(reference.astype(np.float64) - candidate.astype(np.float64))
