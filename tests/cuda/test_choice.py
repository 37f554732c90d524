"""Which engine and route run, and what is said when a GPU cannot be used."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from host_gpu.driver import HostDriver
from host_gpu.plugin import real_gpu
from networks import circuit, meter

from tickwise import Edges, InputError, Network, simulate
from tickwise.engines import choice, trust
from tickwise.engines.cuda import kernels
from tickwise.engines.cuda.routes import MOST_FOLDED_EDGES
from tickwise.runtime.cuda import device, nvrtc
from tickwise.stimuli import Poisson

pytestmark = pytest.mark.cuda

SMALL = circuit({"cells": [("glif3", 5)]})
without_a_gpu = pytest.mark.skipif("real_gpu() is not None", reason="there is a GPU")


@pytest.fixture
def any_size_suits(monkeypatch):
    monkeypatch.setattr(choice, "_EDGES_FOR_A_GPU", 1)
    monkeypatch.setattr(trust, "PROVEN_ON", ("Some GPU",))
    trust._gives_the_same_bits.cache_clear()


def test_until_the_engine_is_proven_auto_does_not_even_open_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "_EDGES_FOR_A_GPU", 1)
    monkeypatch.setattr(trust, "PROVEN_ON", ())
    monkeypatch.setattr(trust, "open_device", lambda: pytest.fail("it looked for a GPU"))
    assert SMALL.run(1, dtype="float32").engine == "cpu"
    assert choice.engine_name("auto", SMALL.network(), training=True) == "cpu"


def test_the_manual_says_what_the_engine_is_proven_on():
    manual = (Path(__file__).parents[2] / "docs/reference/cuda.md").read_text(encoding="utf-8")
    assert ("It has never run on a GPU" in manual) == (not trust.PROVEN_ON)
    assert all(name in manual for name in trust.PROVEN_ON)


def test_auto_takes_a_gpu_that_passes_its_test(gpu, request):
    assert SMALL.run(1, dtype="float32").engine == "cpu"
    request.getfixturevalue("any_size_suits")
    assert SMALL.run(1, dtype="float32").engine == "cuda"
    assert choice.engine_name("auto", SMALL.network(), "dense") == "cpu"
    assert trust._gives_the_same_bits.cache_info().misses == 1


def test_auto_leaves_a_gpu_that_gives_other_bits(host_gpu, any_size_suits, monkeypatch):
    source = kernels.source
    wrong = ("f64 count) {", "f64 count) { count *= 1.000001;")
    monkeypatch.setattr(kernels, "source", lambda *names: source(*names).replace(*wrong))
    monkeypatch.setattr(trust, "_DTYPES", ("float32",))
    with pytest.warns(
        UserWarning, match="cpu engine is used.* other bits .* routes scatter in float32, active_row"
    ):
        assert SMALL.run(1, dtype="float32").engine == "cpu"


def test_too_little_memory_is_an_error_unless_the_engine_is_auto(any_size_suits, monkeypatch):
    monkeypatch.setitem(device.OPENED, 0, device.Device(HostDriver(memory_bytes=100)))
    with pytest.raises(
        InputError, match=r"needs .* GiB on the GPU, .*; use a smaller .*, or use the cpu engine"
    ):
        SMALL.run(1, engine="cuda")
    with pytest.warns(UserWarning, match="cpu engine is used.* failed with: .* GiB on the GPU"):
        assert SMALL.run(1, dtype="float32").engine == "cpu"


@without_a_gpu
def test_without_a_driver_cuda_is_refused_and_auto_takes_the_cpu(any_size_suits):
    pytest.importorskip("cuda.core", reason="needs the cuda extra")
    assert real_gpu() is None
    for options in ({"engine": "cuda"}, {"route": "queue"}):
        with pytest.raises(InputError, match=r"GPU 0 cannot be used .* nvidia-smi .*, or use the cpu engine"):
            SMALL.run(1, **options)
    assert SMALL.run(1, dtype="float32").engine == "cpu"


def test_without_the_extra_the_remedy_is_named(monkeypatch):
    monkeypatch.setattr(device, "OPENED", {})
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(InputError, match=r'run pip install "\.\[cuda\]"'):
        SMALL.run(1, engine="cuda")


def test_bindings_without_the_library_of_nvrtc_name_the_remedy(monkeypatch):
    def absent():
        raise RuntimeError("libnvrtc.so.13 was not found")

    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", SimpleNamespace(nvrtcVersion=absent))
    with pytest.raises(InputError, match=r'libnvrtc.*; run pip install "\.\[cuda\]"'):
        nvrtc.version()


@pytest.mark.parametrize(("engine", "route"), [("cpu", "queue"), ("cuda", "dense")])
def test_a_route_of_another_engine_is_refused(engine, route):
    with pytest.raises(
        InputError, match=f"route '{route}' is not known to the {engine} engine; use one of auto"
    ):
        SMALL.run(1, engine=engine, route=route)


@pytest.mark.parametrize(
    ("n_sources", "in_degree", "rate_hz", "batch_size", "route"),
    [
        (100, 4, 250.0, 1, "gather"),
        (100, 20, 600.0, 1, "gather"),
        (100, 20, 40.0, 32, "active_row"),
        (3, 20, 40.0, 32, "run_aggregation"),
        (100, 20, 5.0, 32, "scatter"),
        (9000, 20, 5.0, 1, "queue"),
    ],
)
def test_auto_picks_the_route_that_suits_a_projection(
    host_gpu, n_sources, in_degree, rate_hz, batch_size, route
):
    network = Network(1.0)
    network.add_input("in", n_sources)
    network.add_population("out", 30, meter())
    sources = np.random.default_rng(0).integers(n_sources, size=30 * in_degree)
    network.connect("in", "out", Edges(sources, np.repeat(np.arange(30), in_degree), 1.0))
    simulate(network, 1.0, inputs={"in": Poisson(rate_hz)}, batch_size=batch_size, engine="cuda")
    [launched] = [names for call, _, names in host_gpu.driver.calls if call == "graph"]
    assert launched == {"step_cells", route} - {"gather" * (in_degree <= MOST_FOLDED_EDGES)}
