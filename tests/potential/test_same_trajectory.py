"""Dynamics conserves energy, and keeps its bits on any thread count and processor."""

import os
import platform
import runpy
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from potential_dynamics import run_nve
from potential_models import CASES, model_tree, structure, write_model
from shared_data import data_path

from tickwise.potential import EXAMPLE_MODEL
from tickwise.potential.model.matrix import RightFactor
from tickwise.runtime.machine_code import register_bytes

TESTS = Path(__file__).parents[1]
OLD_PROCESSOR = {
    "TICKWISE_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Nehalem",
}
# The kernels there are also tiled for the register width that this machine lacks.
PRINT_DIGEST = """
import sys
from tickwise.runtime import machine_code
machine_code.register_bytes = lambda: int(sys.argv[2])
from potential_dynamics import run_nve
from potential_models import structure
print(run_nve(sys.argv[1], structure() * (3, 1, 1), 10, threads=2)[1], "torch" in sys.modules)
"""


@pytest.fixture
def model_path(tmp_path):
    return write_model(tmp_path / "model.dp", model_tree(**CASES["attention_smooth"]))


@pytest.mark.parametrize("compress", [True, False])
def test_threads_change_no_bit(model_path, compress):
    atoms = structure() * (3, 2, 2)
    assert len({run_nve(model_path, atoms, 3, threads=n, compress=compress)[1] for n in (1, 2, 5)}) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="imitates an old x86-64 processor")
def test_another_processor_gives_the_same_trajectory_without_pytorch(model_path):
    search_path = os.pathsep.join([str(TESTS), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    command = [sys.executable, "-c", PRINT_DIGEST, model_path, str(96 - register_bytes())]
    there = subprocess.check_output(
        command, env=os.environ | OLD_PROCESSOR | {"PYTHONPATH": search_path}, text=True
    )
    assert there.split() == [run_nve(model_path, structure() * (3, 1, 1), 10, threads=1)[1], "False"]


def test_water_conserves_energy_with_the_same_bits_on_one_and_two_threads():
    path, atoms = (
        data_path("deepmd/water_se_e2_a.dp"),
        ase.io.read(data_path("deepmd/water_frames.extxyz"), 0),
    )
    (energies, digest), (_, other) = (run_nve(path, atoms, 12, 0.25, threads=n) for n in (1, 2))
    assert digest == other
    # Verlet's own error falls with the square of the step. That of a wrong force would stay.
    assert np.ptp(energies) / np.ptp(run_nve(path, atoms, 24, 0.125)[0]) == pytest.approx(4, rel=0.05)


def test_the_error_in_energy_is_that_of_the_integrator():
    atoms = bulk("Cu", a=3.6, cubic=True) * 2
    long, short = (np.ptp(run_nve(EXAMPLE_MODEL, atoms, 40 * k, 2 / k)[0]) for k in (1, 2))
    assert long / short == pytest.approx(4, rel=0.05)


def test_a_matrix_product_is_one_chain_of_fused_operations():
    random = np.random.default_rng(0)
    left, right = random.uniform(-1, 1, (101, 251)), random.uniform(-1, 1, (251, 25))
    product = RightFactor(right).times(left)
    for row, column in ((0, 0), (3, 11), (4, 12), (7, 23), (8, 24), (51, 1), (52, 13), (56, 2), (100, 24)):
        total = 0.0
        for a, b in zip(left[row], right[:, column], strict=True):
            total = float(Fraction(a) * Fraction(b) + Fraction(total))
        assert product[row, column] == total


def test_the_example_runs(capsys):
    runpy.run_path(str(TESTS.parent / "examples" / "copper_dynamics.py"))
    _, temperatures, energies = np.loadtxt(capsys.readouterr().out.splitlines()[1:-1]).T
    assert 200 < temperatures[-1] < 400
    assert np.ptp(energies) < 0.01
