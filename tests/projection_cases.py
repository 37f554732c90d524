"""A seeded projection, and what docs/reference/pytorch.md says it gives, in rational arithmetic."""

import functools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch
from networks import log_normal
from rational import nearest

from tickwise.nn import SparseProjection

N_SOURCE, N_TARGET, N_TRIALS = 7, 9, 37
# Source 0 fires once in trial 0, and alone feeds these targets: (weights, baseline, {dtype: result}).
LANDMARKS = [
    # Adding the terms to the baseline one by one would lose them all.
    ([0.5] * 4, 2.0**24, {"float32": 2.0**24 + 2}),
    # Without the rounding before the baseline is added, the small weight would be left.
    ([1.0, 2.0**-11], -1.0, {"float16": 0.0}),
    ([1.0, 2.0**-8], -1.0, {"bfloat16": 0.0}),
    # Rounding to float32 first would make these ties, and round them down.
    ([1.0, 2.0**-11, 2.0**-30], 0.0, {"float16": 1 + 2.0**-10}),
    ([1.0, 2.0**-8, 2.0**-30], 0.0, {"bfloat16": 1 + 2.0**-7}),
]


@dataclass(frozen=True, eq=False)
class Case:
    """`edges` are (source, target, synapse type, weight). The other arrays hold values of `dtype`."""

    dtype: str
    edges: list
    basis: np.ndarray
    counts: np.ndarray
    initial: np.ndarray
    gradient: np.ndarray

    def projection(self, device="cpu", route="auto", order=slice(None)):
        source, target, synapse_type, weight = (
            np.array(column)[order] for column in zip(*self.edges, strict=True)
        )
        weight = weight.astype(self.adjoint_dtype)
        arguments = (source, target, weight, N_SOURCE, N_TARGET, self.basis, synapse_type)
        return SparseProjection(*arguments, route=route).to(device)

    def tensors(self, n_trials, device="cpu"):
        """Return the spikes, `initial` and the result's gradient."""
        return [
            torch.tensor(
                array[:n_trials], dtype=getattr(torch, self.dtype), device=device, requires_grad=True
            )
            for array in (self.counts, self.initial, self.gradient)
        ]

    @property
    def adjoint_dtype(self):
        return "float64" if self.dtype == "float64" else "float32"

    @functools.cached_property
    def result(self):
        sums = np.zeros(self.initial.shape, object)
        for source, target, synapse_type, weight in self.edges:
            terms = [Fraction(weight) * Fraction(value) for value in self.basis[synapse_type]]
            sums[:, target] += np.outer(self.counts[:, source].astype(object), terms)
        return rounded(exactly(rounded(sums, self.dtype)) + exactly(self.initial), self.dtype)

    @functools.cached_property
    def spike_gradient(self):
        credit = np.zeros(self.counts.shape)
        for source, target, synapse_type, weight in sorted(
            self.edges, key=lambda edge: (edge[1], tuple(self.basis[edge[2]]), edge[3])
        ):
            credit[:, source] = self._add_product(
                credit[:, source], weight, self._adjoint(target, synapse_type)
            )
        return rounded(credit, self.dtype)

    @functools.cache  # noqa: B019
    def weight_gradient(self, n_trials):
        terms = [
            exactly(self._adjoint(target, synapse_type)[:n_trials] * self.counts[:n_trials, source])
            for source, target, synapse_type, _ in self.edges
        ]
        return rounded(np.sum(terms, axis=1), self.adjoint_dtype)

    @functools.cache  # noqa: B019
    def _adjoint(self, target, synapse_type):
        total = np.zeros(N_TRIALS)
        for index, value in enumerate(self.basis[synapse_type]):
            total = self._add_product(total, value, self.gradient[:, target, index])
        return total

    def _add_product(self, total, factor, values):
        product = rounded(Fraction(factor) * exactly(values), self.adjoint_dtype)
        return rounded(exactly(total) + exactly(product), self.adjoint_dtype)


exactly = np.vectorize(Fraction, [object])
rounded = np.vectorize(nearest, [float])


@functools.cache
def seeded_case(dtype, n_basis=3):
    """Pairs repeat, source 5 never fires, source 6 has no edges, and the last target gets none."""
    rng, n_edges = np.random.default_rng(0), 45

    def draw(held, *shape):
        values = log_normal(rng, np.prod(shape)) * rng.choice([1.0, -1.0], np.prod(shape))
        return rounded(values, held).reshape(shape)

    edges = [(0, target, 0, weight) for target, (weights, _, _) in enumerate(LANDMARKS) for weight in weights]
    ends = (rng.integers(6, size=n_edges), rng.integers(len(LANDMARKS), N_TARGET - 1, n_edges))
    edges += zip(*ends, rng.integers(3, size=n_edges), draw("float32", n_edges).tolist(), strict=True)
    basis = np.vstack([np.ones(n_basis), draw("float32", 2, n_basis) / 4])
    counts = rng.choice([0, 0, 0, 1, 1, 2, 17, 255], (N_TRIALS, N_SOURCE))
    counts[:, 0], counts[:, 5] = 1 + np.arange(N_TRIALS), 0
    initial = draw(dtype, N_TRIALS, N_TARGET, n_basis)
    for target, (_, baseline, results) in enumerate(LANDMARKS):
        if dtype in results:
            initial[:, target] = baseline
    return Case(dtype, edges, basis, counts, initial, draw(dtype, N_TRIALS, N_TARGET, n_basis))


def assert_holds(tensor, expected, what):
    np.testing.assert_array_equal(tensor.detach().cpu().double().numpy(), expected, what, strict=True)


def assert_follows_the_rule(case, n_trials, projection, call):
    """Check the result of `call(spikes, initial)`, and its three gradients, for equality."""
    spikes, initial, gradient = case.tensors(n_trials, projection.weight.device)
    result = call(spikes, initial)
    assert result.dtype == spikes.dtype
    assert_holds(result, case.result[:n_trials], "the result")
    for target, (_, _, results) in enumerate(LANDMARKS):
        if case.dtype in results:
            assert result[0, target, 0].item() == results[case.dtype]
    by_spikes, by_weight, by_initial = torch.autograd.grad(
        result, [spikes, projection.weight, initial], gradient
    )
    assert_holds(by_spikes, case.spike_gradient[:n_trials], "the gradient of spikes")
    assert_holds(by_weight, case.weight_gradient(n_trials), "the gradient of weight")
    assert_holds(by_initial, case.gradient[:n_trials], "the gradient of initial")
    assert_holds(initial, case.initial[:n_trials], "initial afterwards")
