import math

import mpmath
import numpy as np
import pytest
from networks import assert_same_bits
from rational import FORMATS, ulp

from tickwise.network.result import digest_of
from tickwise.numerics import functions
from tickwise.numerics.dtypes import COMPUTE_DTYPES, round_to

# The bounds that docs/reference/numerics.md states, in float64 and float32.
ULPS = {"exp": 1.1, "shallow_exp": 1.1, "expm1": 2.5, "log": 1.1, "tanh": 3.0, "sin": 2.5, "cos": 2.5}
# The 16-bit dtypes round a float32 result.
ULPS_OF_16_BITS = 0.501


def arguments(name, dtype, size=300):
    """Cover the whole domain, every magnitude, and the places where the reduction of the argument turns."""
    rng = np.random.default_rng(0)
    bits, lowest, highest = FORMATS[dtype]

    def within(limit):
        return limit * (rng.integers(-(2**52), 2**52, size) / 2**52)

    def magnitudes(stop):
        return np.ldexp(1.5 + within(0.49), rng.integers(lowest - bits + 1, stop, size))

    if name == "log":
        parts = [magnitudes(highest), 1 + within(0.5), 1 + within(1e-3), math.sqrt(2) + within(1e-3)]
    elif name in ("sin", "cos"):
        limit = 6e4 if dtype == "float16" else 1e6
        parts = [within(limit), within(7), magnitudes(0), np.rint(within(limit / 1.6)) * (math.pi / 2)]
    else:
        underflow = (lowest - bits) * 0.69 * (0.95 + within(0.1))
        parts = [within(highest * 0.69), underflow, within(11), within(1), magnitudes(0), -magnitudes(0)]
    return round_to(np.concatenate(parts), COMPUTE_DTYPES[dtype])


@pytest.mark.parametrize("name", ULPS)
def test_error_stays_within_the_documented_ulps(name, dtype):
    x = arguments(name, dtype)
    y = getattr(functions, name)(x)
    assert y.dtype == x.dtype
    with mpmath.workprec(120):
        exact = [
            getattr(mpmath, name.removeprefix("shallow_"))(value) for value in x.astype(np.float64).tolist()
        ]
        errors = [
            abs(true - computed) / float(ulp(float(true), dtype))
            for true, computed in zip(exact, y.astype(np.float64).tolist(), strict=True)
        ]
    bound = ULPS_OF_16_BITS if x.itemsize == 2 else ULPS[name]
    assert all(error <= bound for error in errors), max(errors)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0.0, math.inf, -math.inf, 800.0, -800.0], [1.0, math.inf, 0.0, math.inf, 0.0]),
        ("expm1", [0.0, math.inf, -math.inf, 800.0, -800.0], [0.0, math.inf, -1.0, math.inf, -1.0]),
        ("log", [1.0, 0.0, -0.0, math.inf, -1.0], [0.0, -math.inf, -math.inf, math.inf, math.nan]),
        ("tanh", [0.0, math.inf, -math.inf, 800.0], [0.0, 1.0, -1.0, 1.0]),
        ("sin", [0.0, math.inf], [0.0, math.nan]),
        ("cos", [0.0, -math.inf], [1.0, math.nan]),
    ],
)
def test_special_arguments(name, x, expected, dtype):
    y = getattr(functions, name)(round_to([*x, math.nan], COMPUTE_DTYPES[dtype]))
    np.testing.assert_array_equal(y.astype(np.float64), [*expected, math.nan])


def test_power_is_close_and_has_its_corners():
    rng = np.random.default_rng(0)
    base, exponent = np.exp(rng.uniform(-20, 20, 20_000)), rng.uniform(-2, 2, 20_000)
    exact = np.power(base, exponent)
    ulps = np.abs(functions.power(base, exponent) / exact - 1) / 2.0**-52
    assert (ulps <= 4 + 1.5 * np.abs(np.log2(exact))).all()
    base, exponent = np.array(
        [(0, 0.4), (0, 0), (-3, 1), (-3, 0), (-3, 0.5), (1e-300, 2), (1e300, 2), (4, 0.5)]
    ).T
    np.testing.assert_array_equal(functions.power(base, exponent), [0, 1, -3, 1, np.nan, 0, np.inf, 2])
    assert [functions.power(np.array([-3.0]), n).item() for n in (0, 1)] == [1.0, -3.0]


def test_python_numbers_and_integers_are_taken_as_float64():
    expected = functions.exp(np.array([2.0]))
    for x in (2, 2.0, [2.0], np.array([2], np.int32)):
        assert_same_bits(np.atleast_1d(functions.exp(x)), expected)


@pytest.mark.parametrize(
    ("names", "pinned"),
    [
        (["exp", "expm1", "log", "tanh", "sin", "cos"], "5e1ac36f85afe3c0"),
        (["shallow_exp"], "9ecf9c9a3cd78e7a"),
    ],
)
def test_the_bits_are_the_same_on_every_machine_and_in_every_release(names, pinned):
    results = (getattr(functions, name)(arguments(name, dtype)) for name in names for dtype in FORMATS)
    digest = digest_of(values.astype(np.float64) for values in results)
    assert digest[:16] == pinned
