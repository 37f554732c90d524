"""Settings and fixtures that all tests share."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Kernels stay out of the user's own cache, and are shared by workers, subprocesses and later runs.
os.environ.setdefault("TICKWISE_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The fixtures below are plain names, so a property test may keep them across its examples.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")

pytest.register_assert_rewrite("networks", "host_gpu")
pytest_plugins = ["host_gpu.plugin"]


@pytest.fixture(params=["reference", "cpu"])
def engine(request):
    return request.param


@pytest.fixture(params=["float64", "float32", "bfloat16", "float16"])
def dtype(request):
    return request.param


@pytest.fixture
def one_core(monkeypatch):
    """For long runs that are not about threads. Beside other tests, a team would spend them waiting."""
    monkeypatch.setattr("tickwise.runtime.resources.usable_cores", lambda: {0})


@pytest.fixture(autouse=True)
def _teams_stay_together(monkeypatch):
    """On a busy machine one thread would take over, and tests of several threads would test nothing."""
    monkeypatch.setattr("tickwise.runtime.threads._SECONDS_ALONE", 0.0)
