"""The cache of compiled code may be damaged, or unwritable, and a run goes on."""

import os
import subprocess
import sys

import pytest

from tickwise.runtime.cache import cached_bytes
from tickwise.runtime.files import atomic_path

RUN_A_KERNEL_AND_A_LOOP = """
import numpy as np
from tickwise.compiler.vector import Kernel
from tickwise.engines.cpu.edge_sorting import take
from tickwise.runtime.machine_code import kernel_function

kernel, taken = Kernel(1), np.zeros(1)
take(np.array([5.0, 7.0]), np.array([1]), taken)
print(kernel_function(kernel.finish(kernel.arguments[0] * 6), 1)(int(taken[0])))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def run_in_a_new_process():
    return subprocess.check_output([sys.executable, "-c", RUN_A_KERNEL_AND_A_LOOP], text=True).strip()


def test_an_entry_is_made_once(folder):
    assert cached_bytes("entry", lambda: b"first") == b"first"
    assert cached_bytes("entry", lambda: b"second") == b"first"


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, damage):
    cached_bytes("entry", lambda: b"first")
    (path,) = files_in(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cached_bytes("entry", lambda: b"second") == b"second"
    assert cached_bytes("entry", lambda: b"third") == b"second"


def test_a_process_gets_over_a_cache_whose_files_were_cut_short(folder):
    assert run_in_a_new_process() == "42"
    assert {path.name.partition("_")[0] for path in files_in(folder)} == {"kernel", "loop"}
    sizes = {path: path.stat().st_size for path in files_in(folder)}
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    assert run_in_a_new_process() == "42"
    assert all(path.stat().st_size > size // 2 for path, size in sizes.items())
    # The third process finds everything, and so writes nothing.
    inodes = {path: path.stat().st_ino for path in files_in(folder)}
    assert run_in_a_new_process() == "42"
    assert {path: path.stat().st_ino for path in files_in(folder)} == inodes


def test_a_process_runs_where_no_cache_can_be_written(folder):
    # Permissions would not stop the superuser. A file in the folder's place stops everyone.
    folder.write_text("in the way")
    assert run_in_a_new_process() == "42"
    assert folder.read_text() == "in the way"


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half(path):
        with atomic_path(path) as temporary:
            temporary.write_text("ne")
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half(tmp_path / "file")
    assert [path.read_text() for path in files_in(tmp_path)] == ["old"]


MODULES = {
    "caller/loops.py": """
from elsewhere import constants, helpers
from tickwise.runtime.loops import loop

@loop
def total(pair):
    return helpers.scaled(pair.first) + constants.OFFSET + helpers.TABLE[0]

print(total(constants.Pair(1, 2)))
""",
    "elsewhere/helpers.py": """
from elsewhere.constants import FACTOR
from tickwise.runtime.loops import inlined

TABLE = (1000,)

@inlined
def scaled(x):
    return FACTOR * x
""",
    "elsewhere/constants.py": """
from collections import namedtuple
FACTOR, OFFSET, Pair = 10, 100, namedtuple("Pair", "first second")
""",
}


def test_a_cached_loop_does_not_outlive_a_change_in_what_it_reaches(folder, tmp_path):
    for name, text in MODULES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def total_after(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        return int(subprocess.check_output([sys.executable, "-B", "-m", "caller.loops"], cwd=tmp_path))

    assert total_after("elsewhere/helpers.py", "", "") == 1110
    assert total_after("elsewhere/helpers.py", "FACTOR * x", "FACTOR * x + 1") == 1111
    assert total_after("elsewhere/helpers.py", "1000", "2000") == 2111
    assert total_after("elsewhere/constants.py", "= 10,", "= 30,") == 2131
    assert total_after("elsewhere/constants.py", " 100,", " 400,") == 2431
    assert total_after("elsewhere/constants.py", "first second", "second first") == 2461
