"""The projection's result and gradients against rational arithmetic, on every route of every device."""

import functools
import itertools

import numpy as np
import pytest
import torch
from projection_cases import LANDMARKS, N_TRIALS, assert_follows_the_rule, assert_holds, seeded_case
from rational import FORMATS
from torch.utils.checkpoint import checkpoint

from tickwise.engines.cuda import routes
from tickwise.nn import SparseProjection

# Each is (device, route).
WAYS = [("cpu", "scatter"), ("cpu", "gather")]
WAYS += [pytest.param(("cuda", route), marks=pytest.mark.cuda) for route in routes.ROUTES]
BATCH_SIZES = [1, 4, 16, 32]


@pytest.fixture(params=WAYS, ids="-".join)
def way(request):
    device, route = request.param
    return request.getfixturevalue("tensor_device") if device == "cuda" else device, route


def assert_holds_in_repeated_calls_and_under_recomputation(case, projection, call):
    for n_trials in BATCH_SIZES:
        for function in (call, call, functools.partial(checkpoint, call, use_reentrant=False)):
            assert_follows_the_rule(case, n_trials, projection, function)


def test_the_rule_holds_in_repeated_calls_and_under_recomputation(way, dtype):
    case = seeded_case(dtype)
    projection = case.projection(*way)
    assert_holds_in_repeated_calls_and_under_recomputation(case, projection, projection)


# To the compiler a route is a string that it passes on. So a device's routes share its dtypes out.
COMPILED = [(WAYS[index % 2], dtype) for index, dtype in enumerate(FORMATS)]
COMPILED += [
    pytest.param(("cuda", route), dtype, marks=pytest.mark.cuda)
    for route, dtype in zip(routes.ROUTES, itertools.cycle(FORMATS))
]


@pytest.mark.parametrize(
    ("way", "dtype"),
    COMPILED,
    indirect=["way"],
    ids=lambda given: given if isinstance(given, str) else "-".join(given),
)
def test_so_it_does_when_compiled(way, dtype):
    case = seeded_case(dtype)
    projection = case.projection(*way)
    torch.compiler.reset()
    compiled = torch.compile(projection, backend="aot_eager", fullgraph=True)
    assert_holds_in_repeated_calls_and_under_recomputation(case, projection, compiled)


def test_the_rule_holds_in_place(way, dtype):
    case = seeded_case(dtype)
    projection = case.projection(*way)

    def in_place(spikes, initial):
        buffer = initial.clone()
        address = buffer.data_ptr()
        assert projection(spikes, buffer, inplace=True) is buffer
        assert buffer.data_ptr() == address
        return buffer

    for n_trials in [*BATCH_SIZES, N_TRIALS]:
        assert_follows_the_rule(case, n_trials, projection, in_place)


@pytest.mark.parametrize("n_basis", [1, 4, 16])
def test_the_rule_holds_for_other_numbers_of_bases(way, n_basis):
    case = seeded_case("float32", n_basis)
    projection = case.projection(*way)
    assert_follows_the_rule(case, 3, projection, projection)


@pytest.mark.parametrize("n_trials", BATCH_SIZES)
@pytest.mark.parametrize(("weights", "baseline", "results"), LANDMARKS)
def test_the_landmarks_without_a_basis(way, n_trials, weights, baseline, results):
    ((dtype, expected),), (device, route) = results.items(), way
    edges = range(len(weights))
    projection = SparseProjection(edges, [0] * len(edges), weights, len(edges), 1, route=route).to(device)
    spikes = torch.ones(n_trials, len(edges), dtype=getattr(torch, dtype), device=device)
    result = projection(spikes, spikes.new_full((n_trials, 1, 1), baseline))
    assert result.tolist() == [[[expected]]] * n_trials


def test_the_order_of_edges_changes_nothing(way, dtype):
    case = seeded_case(dtype)
    order = np.random.default_rng(1).permutation(len(case.edges))
    projection, (spikes, initial, gradient) = case.projection(*way, order), case.tensors(32, way[0])
    result = projection(spikes, initial)
    result.backward(gradient)
    assert_holds(result, case.result[:32], "the result")
    assert_holds(spikes.grad, case.spike_gradient[:32], "the gradient of spikes")
    assert_holds(projection.weight.grad, case.weight_gradient(32)[order], "the gradient of weight")


def test_a_float64_master_is_used_unrounded(way):
    weight = np.array([1 + 2.0**-30, -1.0])
    projection = SparseProjection([0, 0], [0, 0], weight, 1, 1, route=way[1]).to(way[0])
    assert projection(torch.ones(1, 1, device=way[0])).item() == 2.0**-30


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_initial_value_is_added_as_pytorch_adds_it(way, dtype):
    initial = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).reshape(4, -1, 1).to(way[0])
    weight = torch.tensor([2.0**-24, 32.0]).repeat(2**13)
    projection = SparseProjection([0] * 2**14, range(2**14), weight, 1, 2**14, route=way[1]).to(way[0])
    spikes = torch.tensor([[0], [3], [1], [1]], dtype=dtype, device=way[0])
    expected = initial + (spikes * projection.weight).to(dtype)[..., None]
    torch.testing.assert_close(projection(spikes, initial), expected, rtol=0, atol=0, equal_nan=True)
