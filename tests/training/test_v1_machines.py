"""The builder, the LGN, the basis fit and the V1 losses give the same bits on another processor."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from v1_cases import save, short_config, small_column

import tickwise

OLD_PROCESSOR = {
    "TICKWISE_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Nehalem",
}


def trained_digest(base):
    column = small_column(base)
    trainer = tickwise.load(save(column, short_config(column))).trainer(threads=1)
    return f"{[trainer.update().total for _ in range(3)]} {trainer.digest()}"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses switches of x86-64")
def test_another_processor_builds_and_trains_the_same_column(tmp_path, tmp_path_factory):
    paths = [str(Path(__file__).parents[1]), *sys.path]
    environment = os.environ | OLD_PROCESSOR | {"PYTHONPATH": os.pathsep.join(paths)}
    there = subprocess.check_output([sys.executable, __file__, tmp_path], env=environment, text=True)
    assert there.strip() == trained_digest(tmp_path_factory.getbasetemp())


if __name__ == "__main__":
    print(trained_digest(Path(sys.argv[1])))
