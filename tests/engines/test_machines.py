"""The result does not depend on the processor."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from networks import mixed_circuit

on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"),
    reason="uses switches of x86-64 and glibc",
)

OLD_PROCESSOR = {
    "TICKWISE_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Nehalem",
}
PRINT_DIGESTS = """
import sys
from networks import mixed_circuit
for engine in ("reference", "cpu"):
    print(*(mixed_circuit().run(engine=engine, dtype=dtype, threads=2).digest for dtype in sys.argv[1:]))
"""


@on_x86_linux
def test_another_processor_in_another_process():
    dtypes = ["float64", "float32", "bfloat16", "float16"]
    environment = os.environ | OLD_PROCESSOR | {"PYTHONPATH": str(Path(__file__).parents[1])}
    there = subprocess.check_output(
        [sys.executable, "-c", PRINT_DIGESTS, *dtypes], env=environment, text=True
    )
    here = [mixed_circuit().run(engine="reference", dtype=dtype).digest for dtype in dtypes]
    assert there.split() == here * 2
