"""A loop computes what Python makes of the same function."""

import copy
import importlib
import itertools
import runpy
from typing import NamedTuple

import numpy as np
import pytest

from tickwise.compiler.loops import entry
from tickwise.errors import TickwiseError
from tickwise.runtime import loops
from tickwise.runtime.loops import inlined, loop

FLOATS = [np.nan, -0.0, 0.0, -1.5, 0.1, np.inf]
INTEGERS = [-(2**31), -9, -8, -1, 1, 3, 8, 2**31 + 1]
RECORD = np.dtype([("flag", "?"), ("small", "u2"), ("pair", "f4", (2,)), ("wide", "i8")])


class Bounds(NamedTuple):
    start: int
    stop: int
    step: int


def floats(a, b):
    return (
        max(a, b),
        min(a, b),
        max(a, 0.0),
        min(a, b, 1.0),
        -a,
        abs(b),
        a * b - b,
        a != b,
        a <= b,
        not a,
        a or b,
    )


def integers(a, b):
    return a // b, a % b, a // 8, a % 8, a // -3, a % 3, a >> 2, a << 2, a ^ b, ~a, abs(a), a / b, a < b <= 3


def conversions(value):
    return (
        int(value),
        float(np.float32(value)),
        bool(value),
        int(np.uint8(abs(value))),
        float(np.rint(np.sqrt(abs(value)))),
    )


def counted(bounds):
    n_turns, total, last = 0, 0, -100
    for index in range(*bounds):
        if index == 4:
            continue
        if index == -4:
            break
        n_turns, total, last = n_turns + 1, total + index, index
    return n_turns, total, last


@inlined
def _first_above(values, least, missing=-1):
    for index, value in enumerate(values):
        if value > least:
            return index
    return missing


def searched(values, extra, least):
    found, steps = _first_above(values, least), 0
    while True:
        steps += 1
        if steps > found:
            break
    if extra is not None and extra[0] > 0:
        found += _first_above(extra, least=least, missing=100)
    return found, steps, (10, 20, 30)[steps - 2]


def sliced(matrix, start, stop):
    rows, total = matrix[start:stop], 0
    for row in rows:
        total += row[-1] - row[start % 3]
    matrix[:stop, 1] = 7
    matrix[-1, 0], matrix[0, -1] = matrix[0, -1], matrix[-1, 0]
    return len(rows), rows.size, matrix[start:].shape[0], int(total)


def recorded(records):
    for index in range(1, len(records)):
        before, now = records[index - 1], records[index]
        now.flag = not before.flag
        now.small = before.small + 300
        now.pair[1] += before.pair[1] + np.float32(0.1)
        now.wide -= before.wide + index
    records[0] = records[-2]


MATRIX, ENDS = np.arange(24, dtype=np.int32).reshape(4, 6) ** 2, (-9, -2, 0, 1, 3, 9)


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (floats, itertools.product(FLOATS, repeat=2)),
        (integers, itertools.product(INTEGERS, repeat=2)),
        (conversions, [(-1.9,), (0.0,), (200.1,), (-7,)]),
        (counted, [(Bounds(*each),) for each in itertools.product((-7, 0, 6), (-7, 1, 9), (-3, -1, 1, 2))]),
        (searched, itertools.product([np.arange(3.0)], [None, np.ones(2), np.zeros(2)], (-1, 0, 1, 5))),
        (sliced, itertools.product([MATRIX, MATRIX.T], ENDS, ENDS)),
        (recorded, [(np.ones(5, RECORD),)]),
    ],
)
def test_a_loop_gives_pythons_results_and_effects(function, calls):
    compiled = loop(function)
    for arguments in calls:
        ours, pythons = copy.deepcopy(arguments), copy.deepcopy(arguments)
        # Only a recarray has its fields as attributes.
        viewed = [each.view(np.recarray) if function is recorded else each for each in pythons]
        assert repr(compiled(*ours)) == repr(function(*viewed)), arguments
        assert repr(ours) == repr(pythons)


def widths(single, byte, unsigned):
    total = single
    for _ in range(2):
        total += 0.1
    return (
        single * single,
        single * byte,
        single * 3,
        total,
        byte * byte,
        byte - 201,
        unsigned > -1,
        byte // 0,
    )


def test_integers_are_widened_and_a_float32_only_by_what_it_cannot_hold():
    single, double = np.float32(0.1), float(np.float32(0.1))
    narrow = float(single * single), float(single * np.float32(200))
    assert narrow != (double * double, double * 200)
    expected = (*narrow, double * 3, double + 0.1 + 0.1, 40_000, -1, True, 0)
    assert loop(widths)(single, np.uint8(200), np.uint64(2**64 - 1)) == expected


def allocates(values):
    return np.zeros(len(values))


def half_assigned(values):
    if len(values):
        first = values[0]
    return first


def writes(values):
    values[0] = 1


@pytest.mark.parametrize(
    ("function", "values", "message"),
    [
        (allocates, np.zeros(1), r"test_loops.py, line \d+: a call of .*zeros"),
        (half_assigned, np.zeros(1), "first has no value"),
        (writes, np.broadcast_to(0.0, 3), "read-only"),
        (writes, np.zeros(1, ">f8"), "not compiled"),
        (writes, np.zeros(1, np.float16), "not compiled"),
        (writes, [0], "cannot take list"),
    ],
)
def test_what_is_not_compiled_is_refused(function, values, message):
    with pytest.raises(TypeError, match=message):
        loop(function)(values)


def test_a_file_that_changed_after_its_import_is_not_compiled(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "changing_loop.py").write_text("def answer():\n    return 1\n")
    compiled = loop(importlib.import_module("changing_loop").answer)
    (tmp_path / "changing_loop.py").write_text("def answer():\n    return 22\n")
    with pytest.raises(TickwiseError, match="has changed since it was imported"):
        compiled()


def test_code_is_not_stored_as_that_of_a_compiler_installed_after_the_import(tmp_path, monkeypatch):
    def answer():
        return 1

    monkeypatch.setenv("TICKWISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(entry, "__file__", str(tmp_path / "entry.py"))
    before = runpy.run_path(loops.__file__)
    (tmp_path / "entry.py").write_text("# An upgrade")
    after = runpy.run_path(loops.__file__)
    assert [imported["loop"](answer)() for imported in (before, after)] == [1, 1]
    assert len(list((tmp_path / "kernels").iterdir())) == 2
