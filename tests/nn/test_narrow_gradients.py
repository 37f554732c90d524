"""The bounds on gradients that the manual gives for each dtype, and what an overflow does."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from tickwise import Network, SimulationError, cells
from tickwise.nn import NetworkModule, PrecisionBoundary, SparseProjection, allow_overflow

# The unit roundoff, and half of the smallest value above zero.
ROUNDING = {
    "float64": (2.0**-53, Fraction(1, 2**1075)),
    "float32": (2.0**-24, 2.0**-150),
    "bfloat16": (2.0**-8, 2.0**-134),
    "float16": (2.0**-11, 2.0**-25),
}


def exactly(values):
    return np.vectorize(Fraction, [object])(torch.as_tensor(values).detach().double().numpy())


@pytest.mark.parametrize("size", [1.0, 2.0**-22])
def test_gradients_across_edges_keep_their_bound(dtype, size):
    rng, narrow = np.random.default_rng(0), getattr(torch, dtype)
    (n_sources, n_edges, n_bases, n_trials), basis = (8, 200, 3, 4), rng.lognormal(0, 0.5, (1, 3))
    source, target = np.divmod(np.arange(n_sources * n_edges), n_edges)
    weight = rng.lognormal(-2, 1, len(source)) * rng.choice([-1, 1], len(source))
    projection = SparseProjection(source, target, weight, n_sources, n_edges, basis).to(narrow)
    spikes = torch.from_numpy(rng.poisson(1.0, (n_trials, n_sources))).to(narrow).requires_grad_()
    arrived = torch.from_numpy(size * rng.normal(size=(n_trials, n_edges, n_bases))).to(narrow)
    projection(spikes).backward(arrived)

    u, floor = map(Fraction, ROUNDING[dtype])
    s = Fraction(ROUNDING["float64" if dtype == "float64" else "float32"][0])
    # [trial, source, edge, basis]
    adjoints = (exactly(arrived) * exactly(basis))[:, None]
    for gradient, terms, axes, n_terms in [
        (spikes.grad, exactly(projection.weight).reshape(n_sources, n_edges, 1) * adjoints, (2, 3), n_edges),
        (projection.weight.grad, exactly(spikes)[..., None, None] * adjoints, (0, 3), n_trials),
    ]:
        exact, magnitude = terms.sum(axes).ravel(), abs(terms).sum(axes).ravel()
        errors = abs(exactly(gradient).ravel() - exact)
        bound = u * abs(exact) + (n_terms + n_bases + 3) * s * magnitude + floor
        assert errors.any()
        assert (errors <= bound).all()


def integrator(dtype, weight=0.01):
    network = Network(dt_ms=1.0, seed=0)
    network.add_input("in", 20)
    network.add_population("cells", 10, cells.leaky(beta=0.9, threshold=4.0))
    weights = weight * np.random.default_rng(0).lognormal(0, 0.5, (20, 10))
    network.connect_dense("in", "cells", weights, name="in")
    network.add_readout("spikes", "cells")
    return NetworkModule(network, dtype=getattr(torch, dtype))


def counts(dtype):
    drawn = torch.from_numpy(np.random.default_rng(1).poisson(0.5, (100, 4, 20)))
    return drawn.to(getattr(torch, dtype)).requires_grad_()


@pytest.mark.parametrize("narrow", ["float32", "bfloat16", "float16"])
def test_gradients_through_time_keep_their_bound_while_the_spikes_are_the_same(narrow):
    found = {}
    for dtype in ("float64", narrow):
        module, given = integrator(dtype), counts(dtype)
        (fired := module(given)).sum().backward()
        assert not fired.any()
        found[dtype] = given.grad.double(), module.weights["in"].grad.double()
    for wide, gradient in zip(found["float64"], found[narrow], strict=True):
        assert 0 < (gradient - wide).norm() <= ROUNDING[narrow][0] / (1 - 0.9) * wide.norm()


def through(module, given, factor):
    """Return a function that goes back from a loss, and then gives all gradients."""
    leaves = [tensor for tensor in (given, *module.parameters()) if tensor.requires_grad]
    return lambda: torch.autograd.grad(module(given).float().sum() * factor, leaves)


def linear(weight, **options):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, weight)
    return PrecisionBoundary(layer, "float16", **options)


def sparse(weight):
    return SparseProjection([0], [0], [weight], 1, 1)


def filled(value, dtype=torch.float32, requires_grad=False):
    return torch.full((1, 1), value, dtype=dtype, requires_grad=requires_grad)


@pytest.mark.parametrize(
    ("backward", "what"),
    [
        (
            lambda: through(integrator("float16").half(), counts("float16").detach(), 6e3),
            "the weight of projection 'in'",
        ),
        (lambda: through(integrator("float16", 0.04), counts("float16"), 6e4), "the input of 'in'"),
        (
            lambda: through(sparse(100.0), filled(1.0, torch.float16, True), 1e3),
            "a SparseProjection's spikes",
        ),
        (lambda: through(sparse(1.0).half(), filled(100.0), 1e3), "a SparseProjection's weight"),
        (lambda: through(linear(1.0), filled(1.0), 1e5), "a result of a precision boundary"),
        (lambda: through(linear(100.0), filled(1.0, requires_grad=True), 1e3), "an argument of a"),
        (lambda: through(linear(1.0), filled(100.0), 1e3), "the parameter 'weight' of a"),
        (
            lambda: through(linear(1.0, master_weights=True), filled(100.0), 1e3),
            "the parameter 'weight' of a",
        ),
    ],
)
def test_a_float16_gradient_that_overflows_is_an_error_unless_it_is_allowed(backward, what):
    with allow_overflow():
        assert any(gradient.isinf().any() for gradient in backward()())
    with pytest.raises(SimulationError, match=f"the gradient of {what}.* not finite in float16, .* 65504"):
        backward()()


def test_the_largest_float16_gradient_passes():
    [by_spikes, _] = through(sparse(65519.0), filled(0.0, torch.float16, True), 1.0)()
    assert by_spikes.item() == 65504


def test_a_loss_scaler_finds_its_scale():
    model, scaler = linear(1.0, master_weights=True), torch.amp.GradScaler("cpu", init_scale=2.0**17)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    for _ in range(3):
        optimizer.zero_grad()
        with allow_overflow():
            scaler.scale(model(filled(1.0)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (scaler.get_scale(), model.module.weight.item()) == (2.0**15, 0.75)
