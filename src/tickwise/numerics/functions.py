"""Elementary functions built from IEEE operations alone, so that every machine gives the same bits.

They take arrays of any compute dtype, Python numbers (as float64) and symbolic values.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tickwise.numerics import ops
from tickwise.numerics.dtypes import FLOAT32, FLOAT64, at_least_float32
from tickwise.numerics.ops import Value

_LOG2_E = 1.4426950408889634
# ln 2 and π/2 in pieces whose leading parts are short, so that whole multiples of them are exact.
_LN2 = {FLOAT64: (0.6931471803691238, 1.9082149292705877e-10), FLOAT32: (0.693359375, -2.1219444e-4)}
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
# Beyond these arguments the exponential is 0 or infinite.
_EXP_RANGE = {FLOAT64: 750.0, FLOAT32: 105.0}
_EXP_TERMS = {FLOAT64: 14, FLOAT32: 8}
# Just below ln(2)/2, up to which the range reduction changes nothing.
SMALL_EXPONENT = 0.34375
_LOG_TERMS = {FLOAT64: 11, FLOAT32: 5}


def _in_working_dtype(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Evaluate 16-bit arguments in float32 and round once."""

    @functools.wraps(function)
    def wrapper(x: Value) -> Value:
        if not hasattr(x, "dtype") or x.dtype.kind in "iu":
            x = np.asarray(x, np.float64)
        with np.errstate(all="ignore"):
            return ops.cast(function(ops.cast(x, at_least_float32(x.dtype))), x.dtype)

    return wrapper


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate Σ coefficients[k]·x^k by Horner's rule."""
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _shallow_polynomial(x: Value, coefficients: Sequence[Value]) -> Value:
    """Evaluate it by Estrin's rule, which joins the terms in pairs, and those in pairs again."""
    while len(coefficients) > 1:
        pairs = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
        x, coefficients = x * x, [*pairs, *coefficients[2 * len(pairs) :]]
    return coefficients[0]


def _nearest_integer(x: Value) -> Value:
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    return (x + magic) - magic


def _reduced_exponential(x: Value, evaluate: Callable[..., Value] = polynomial) -> tuple[Value, Value]:
    """Return whole k and m with exp(x) = 2^k·(1 + m)."""
    x = ops.minimum(ops.maximum(x, -_EXP_RANGE[x.dtype]), _EXP_RANGE[x.dtype])
    k = _nearest_integer(ops.where(x == x, x, 0.0) * _LOG2_E)
    high, low = _LN2[x.dtype]
    return k, small_expm1((x - k * high) - k * low, evaluate)


def small_expm1(x: Value, evaluate: Callable[..., Value] = polynomial) -> Value:
    """Return the bits of `expm1` for |x| up to SMALL_EXPONENT, in float32 or float64."""
    taylor = [1 / math.factorial(n) for n in range(2, _EXP_TERMS[x.dtype] + 1)]
    return x + x * x * evaluate(x, taylor)


def _times_power_of_two(x: Value, k: Value) -> Value:
    # Two halves keep each factor normal while the result underflows or overflows.
    half = _nearest_integer(k * 0.5)
    return x * ops.power_of_two(half) * ops.power_of_two(k - half)


@_in_working_dtype
def exp(x: Value) -> Value:
    """Return e^x."""
    k, m = _reduced_exponential(x)
    result = _times_power_of_two(1.0 + m, k)
    return ops.with_slope(result, x, result)


@_in_working_dtype
def shallow_exp(x: Value) -> Value:
    """Return `exp`, but for the last bit, by a shorter chain of operations: for loops that wait for it."""
    k, m = _reduced_exponential(x, _shallow_polynomial)
    result = _times_power_of_two(1.0 + m, k)
    return ops.with_slope(result, x, result)


@_in_working_dtype
def expm1(x: Value) -> Value:
    """Return exp(x) - 1, accurate near zero."""
    k, m = _reduced_exponential(x)
    exponential = _times_power_of_two(1.0 + m, k)
    scale = ops.power_of_two(ops.minimum(ops.maximum(k, -60.0), 60.0))
    result = ops.where(abs(k) < 60.0, scale * m + (scale - 1.0), exponential - 1.0)
    return ops.with_slope(result, x, exponential)


@_in_working_dtype
def log(x: Value) -> Value:
    """Return the natural logarithm."""
    usable = (x > 0.0) & (x < math.inf)
    subnormal = x < float(np.finfo(x.dtype).smallest_normal)
    normal = ops.where(usable, ops.where(subnormal, x * 2.0**60, x), 1.0)
    k = ops.binary_exponent(normal)
    fraction = _times_power_of_two(normal, -k)
    above_root_two = fraction > math.sqrt(2)
    f = ops.where(above_root_two, fraction * 0.5, fraction) - 1.0
    k = ops.where(above_root_two, k + 1.0, k)
    k = ops.where(subnormal, k - 60.0, k)
    # log(1 + f) = 2·atanh(s), arranged so that the leading term f carries no error.
    s = f / (2.0 + f)
    tail = s * s * polynomial(s * s, [2 / (2 * n + 3) for n in range(_LOG_TERMS[x.dtype])])
    high, low = _LN2[x.dtype]
    result = k * high + (f - (s * (f - tail) - k * low))
    special = ops.where(x == 0.0, -math.inf, ops.where(x < 0.0, math.nan, x))
    return ops.with_slope(ops.where(usable, result, special), x, 1.0 / x)


def power(base: Value, exponent: Value) -> Value:
    """Return base^exponent in float64, for bases from 0 to 2^1021. The exponents 0 and 1 take any base.

    It takes half the operations of exp(exponent × log(base)), since a base or a result below 2^-1021 counts
    as 0. The error is that of the formula: a few ulps, and 1.5 more for each unit of |log2 of the result|.
    """
    with np.errstate(all="ignore"):
        k = ops.binary_exponent(ops.minimum(ops.maximum(base, 2.0**-1021), 2.0**1021) * math.sqrt(2))
        fraction = base * ops.power_of_two(-k)
        s = (fraction - 1.0) / (fraction + 1.0)
        log2 = k + s * _in_halves(s * s, [2 * _LOG2_E / (2 * n + 1) for n in range(10)])
        log2 = exponent * ops.where(base < 2.0**-1021, -math.inf, log2)
        whole = _nearest_integer(ops.minimum(ops.where(log2 > -1021.0, log2, -1021.0), 1023.0))
        taylor = [math.prod([1 / _LOG2_E] * n) / math.factorial(n) for n in range(1, 14)]
        result = (1.0 + (log2 - whole) * _in_halves(log2 - whole, taylor)) * ops.power_of_two(whole)
        result = ops.where(
            (base < 0.0) | (base > 2.0**1021), math.nan, ops.where(log2 < -1021.0, 0.0, result)
        )
    if not hasattr(exponent, "dtype"):
        return base if exponent == 1 else ops.where(base == base, 1.0, base) if exponent == 0 else result
    return ops.where(exponent == 1.0, base, ops.where(exponent == 0.0, 1.0, result))


def _in_halves(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial's even and odd terms apart, so that neither waits for the other."""
    return polynomial(x * x, coefficients[::2]) + x * polynomial(x * x, coefficients[1::2])


@_in_working_dtype
def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent."""
    m = expm1(-2.0 * abs(x))
    magnitude = abs(m) / (m + 2.0)
    result = ops.where(x < 0.0, -magnitude, magnitude)
    return ops.with_slope(result, x, 1.0 - result * result)


def _sine_and_cosine(x: Value) -> tuple[Value, Value]:
    wide = ops.cast(x, FLOAT64)
    quarter_turns = _nearest_integer(wide * (2 / math.pi))
    r = wide
    for piece in _HALF_PI:
        r = r - quarter_turns * piece
    square = r * r
    sine = r + r * square * polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    cosine = 1.0 + square * polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(1, 10)])
    quadrant = quarter_turns - 4.0 * _nearest_integer(quarter_turns * 0.25)
    odd, opposite = abs(quadrant) == 1.0, abs(quadrant) == 2.0
    turned_sine = ops.where(odd, cosine * quadrant, ops.where(opposite, -sine, sine))
    turned_cosine = ops.where(odd, -sine * quadrant, ops.where(opposite, -cosine, cosine))
    return ops.cast(turned_sine, x.dtype), ops.cast(turned_cosine, x.dtype)


@_in_working_dtype
def sin(x: Value) -> Value:
    """Return the sine. It is accurate for |x| up to 1e6."""
    sine, cosine = _sine_and_cosine(x)
    return ops.with_slope(sine, x, cosine)


@_in_working_dtype
def cos(x: Value) -> Value:
    """Return the cosine. It is accurate for |x| up to 1e6."""
    sine, cosine = _sine_and_cosine(x)
    return ops.with_slope(cosine, x, -sine)
