"""The `gpu` fixtures, and the `cuda` mark on every test that uses one."""

import functools
import re
import shutil
import zlib

import pytest
from systems import IS_WINDOWS

from host_gpu import code
from host_gpu.driver import IS_SANITIZED, HostDriver
from tickwise.errors import InputError
from tickwise.runtime.cuda import device
from tickwise.runtime.cuda.driver import Driver

_ASKS_FOR_A_GPU = re.compile(r"\b(gpu|host_gpu|tensor_device|mark\.cuda)\b")

not_sanitized = pytest.mark.skipif(IS_SANITIZED, reason="cannot be combined with AddressSanitizer")


def pytest_addoption(parser):
    parser.addoption(
        "--find-races", action="store_true", help="watch every access of CUDA kernels on the host"
    )
    parser.addoption(
        "--without-imitation", action="store_true", help="require a GPU, and skip the tests of its imitation"
    )
    parser.addoption(
        "--compile-every-kernel",
        action="store_true",
        help="compile each CUDA source that runs on the host for every architecture, and check its PTX",
    )


@functools.cache
def real_gpu():
    try:
        return device.Device(Driver(0))
    except InputError:
        return None


def why_no_gpu():
    try:
        Driver(0)
    except InputError as error:
        return str(error).partition("; ")[0]
    return "the GPU did not open at first"


@functools.cache
def host_device(finds_races):
    # No block is used again, so that each new array holds garbage and a use after its end is seen.
    return device.Device(HostDriver(finds_races=finds_races), most_kept_bytes=0)


@pytest.fixture
def host_gpu(request, monkeypatch):
    """The imitation, even where there is a GPU. Each test has its own order of blocks and threads."""
    if request.config.getoption("without_imitation"):
        pytest.skip("it runs on the imitation of a GPU")
    if IS_WINDOWS or not shutil.which("g++"):
        pytest.skip("running CUDA source on the host needs g++ and POSIX")
    host = host_device(request.config.getoption("find_races"))
    host.driver.seed(zlib.crc32(request.node.nodeid.encode()))
    host.driver.calls.clear()
    monkeypatch.setitem(device.OPENED, 0, host)
    n_known = len(host.driver.sources)
    yield host
    if request.config.getoption("compile_every_kernel"):
        for source in host.driver.sources[n_known:]:
            code.assert_portable(source, allow_fma=bool(re.search(r"\bfmaf?\(", source)))


@pytest.fixture
def gpu(request, monkeypatch):
    if real_gpu() is None:
        if request.config.getoption("without_imitation"):
            pytest.fail(f"a GPU is required, but {why_no_gpu()}", pytrace=False)
        return request.getfixturevalue("host_gpu")
    monkeypatch.setitem(device.OPENED, 0, real_gpu())
    return real_gpu()


@pytest.fixture
def tensor_device(gpu, monkeypatch):
    """Where tensors must lie for `gpu` to reach them. On the host, CPU tensors count as CUDA tensors."""
    if not isinstance(gpu.driver, HostDriver):
        if not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("there is a GPU, but this build of PyTorch cannot use it")
        return "cuda"
    from tickwise.nn.layer.operator import BACKENDS as SWEEPS
    from tickwise.nn.sparse.plans import BACKENDS

    monkeypatch.setitem(SWEEPS, "cpu", SWEEPS["cuda"])
    monkeypatch.setitem(BACKENDS, "cpu", BACKENDS["cuda"])
    monkeypatch.setattr("tickwise.nn.network_module.is_on_gpu", lambda tensor: True)
    return "cpu"


def pytest_ignore_collect(collection_path, config):
    """A GPU's machine may lack what other tests import, so `-m cuda` opens only files that ask for one."""
    is_test_file = collection_path.match("test_*.py")
    if config.getoption("markexpr") == "cuda" and is_test_file:
        return None if _ASKS_FOR_A_GPU.search(collection_path.read_text(encoding="utf-8")) else True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"gpu", "host_gpu"} & set(item.fixturenames):
            item.add_marker(pytest.mark.cuda)


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    if any("cuda" in report.keywords for report in reports):
        place = f"the GPU {real_gpu().driver.name}" if real_gpu() else f"the host, as {why_no_gpu()}"
        terminalreporter.write_line(f"CUDA kernels ran on {place}")
