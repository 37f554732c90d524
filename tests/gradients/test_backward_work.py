"""How the CPU engine shares the backward pass among threads, and what it keeps for it."""

from dataclasses import replace

import numpy as np
import pytest
from gradient_cases import assert_same_passes, both_passes, forward, new_case, seeds_of
from networks import assert_same_bits

from tickwise import Edges, Network, cells
from tickwise.engines.cpu import edge_sorting
from tickwise.engines.cpu.backward import edges, trained_spikes
from tickwise.engines.differentiable import DifferentiableNetwork
from tickwise.engines.gradients.interface import Request, Tally
from tickwise.engines.plan.states import initial_state
from tickwise.numerics import ops
from tickwise.numerics.dtypes import FLOAT32
from tickwise.runtime.threads import Workers
from tickwise.stimuli import SpikeCounts

CASE = new_case()


def plan_of(model):
    return model.plan._engines[0].engine._plan


@pytest.mark.parametrize("alone", [False, True])
def test_members_that_help_each_other_take_every_share_once(alone, monkeypatch):
    """A thread that does the whole team's work is sure to help: its first member finds all shares free."""
    monkeypatch.setattr(edges, "_EDGES_PER_SHARE", 30)
    monkeypatch.setattr(trained_spikes, "_COUNTS_PER_THREAD", 1)
    monkeypatch.setattr(Workers, "are_crowded", alone)
    model = CASE.model(engine="cpu", threads=5 if alone else 2)
    found = both_passes(model, n_ticks=27)
    assert plan_of(model).edges.shares_per_member > 2
    assert_same_passes(found, both_passes(CASE.model(engine="reference"), n_ticks=27))


def test_adjoints_that_outgrow_the_caches_take_kernels_of_their_own(monkeypatch):
    monkeypatch.setattr(edges, "_CACHED_BYTES", 0)
    model = CASE.model(engine="cpu", threads=2)
    found = both_passes(model, range(9), n_ticks=8)
    assert plan_of(model).edges.outgrow_caches(16)
    assert not plan_of(model).edges.outgrow_caches(8)
    assert_same_passes(found, both_passes(CASE.model(engine="reference"), range(9), n_ticks=8))


def test_threads_that_outnumber_the_parts_share_their_new_weights(monkeypatch):
    monkeypatch.setattr(edge_sorting, "_EDGES_PER_THREAD", 20)
    models = [CASE.model(engine="cpu", threads=threads) for threads in (6, 1)]
    digests = {forward(model, range(6), 10, taped=False).result.digest for model in models}
    shared, alone = (model.plan._engines[0].engine._compiled.synapses for model in models)
    assert len(shared.parts) <= 3
    # A wrong grid seldom shows in a float32 sum.
    assert_same_bits(shared.scales, alone.scales)
    assert len(digests) == 1


def test_trials_that_start_alike_but_for_one_variable():
    state = initial_state(CASE.network(), FLOAT32, 3)
    variables = state.cells["early"][0]
    variables["v"] = variables["v"] + np.float32([[0.0], [0.2], [0.4]])
    models = CASE.model(engine="cpu"), CASE.model(engine="reference")
    assert_same_passes(*(both_passes(model, n_ticks=5, state=state) for model in models))


def test_a_tape_is_lent_again_only_when_its_pass_is_gone():
    model, seeds = (
        CASE.asking(recompute_every_ticks=None).model(engine="cpu"),
        seeds_of(CASE.request, range(3)),
    )
    expected = forward(model).backward(*seeds).weights
    (spare,) = plan_of(model)._spare_tapes
    first, second = forward(model), forward(model, range(5, 8))
    for name, gradient in first.backward(*seeds).weights.items():
        assert_same_bits(gradient, expected[name], name)
    del second, first
    assert plan_of(model)._spare_tapes[0] is spare


def test_the_tape_has_one_bit_for_being_refractory_and_checkpoints_have_no_tallies():
    model = CASE.model(engine="cpu")
    forward(model, n_ticks=1)
    plan = plan_of(model)
    assert any(placed.tape_block.itemsize % 64 == 2 for placed in plan.layout.groups)
    n_tallied_blocks = sum(
        placed.n_blocks
        for tally in CASE.request.tallies
        for placed in plan.layout.groups
        if placed.population.name == tally.population
    )
    assert plan.layout.state_bytes - 64 * len(plan.checkpoint_lines) == 8 * 16 * n_tallied_blocks


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("large", [0.3, -1e30])
def test_a_level_rises_for_a_late_lane_and_only_for_the_edges_that_need_it(large, dtype):
    network, n_ticks, batch_size = Network(1.0), 6, 4
    network.add_input("in", 16)
    network.add_population("out", 11, cells.nir_neuron(beta=0.0))
    # Each row ends within a vector of edges, which reaches into the next source's.
    source, target = np.arange(16).repeat(3), np.arange(48) * 4 % 11
    network.connect("in", "out", Edges(source, target, 1.0, delay_ticks=0))
    # An odd source k fires k times as the large term comes. With 0.3, its count alone needs the higher level.
    counts, seed = np.ones((batch_size, n_ticks, 16)), np.full((batch_size, n_ticks, 11), -1e-9)
    counts[2, 1], seed[2, 1, ::2] = np.arange(16) * (np.arange(16) % 2), large
    request, found = Request(signals=[("out", "v")], weights=list(network.projections)), []
    for engine in ("reference", "cpu"):
        model = DifferentiableNetwork(network, request, dtype=dtype, engine=engine)
        passed = model.forward(n_ticks, inputs={"in": SpikeCounts(counts)}, batch_size=batch_size)
        found += passed.backward(by_signal=[seed]).weights.values()
    assert not plan_of(model).edges.rows["is_tiled"].any()
    assert_same_bits(*found)


def test_a_cotangent_that_is_also_read_in_float64_keeps_its_bits():
    tally = Tally("late", lambda state, spike: 0.3 * ops.cast(state.v, np.dtype("float64")))
    case = replace(CASE, request=Request([tally], currents=["late"]))
    assert_same_passes(
        *(both_passes(case.model(engine=engine), n_ticks=5) for engine in ("cpu", "reference"))
    )
