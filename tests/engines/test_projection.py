"""Synaptic sums, read from cells that store their input, against rational arithmetic."""

from collections import defaultdict
from fractions import Fraction
from operator import mul

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import log_normal, meter
from rational import floor_log2, nearest

from tickwise import Edges, InputError, Network, Recording, cells, simulate
from tickwise.engines.cpu import synapses
from tickwise.engines.cpu.tiles import gathered_tiles
from tickwise.numerics.exact import MAX_EDGES_PER_PORT
from tickwise.stimuli import SpikeTrains

FLUSH_BELOW = {"float64": 2.0**-900, "float32": 2.0**-100, "bfloat16": 2.0**-100, "float16": 0.0}
# The exponents of weights whose sums stay finite. They reach below what the dtype can hold.
EXPONENTS = {"float64": (-1070, 880), "float32": (-150, 90), "bfloat16": (-150, 90), "float16": (-45, -12)}


@pytest.fixture(params=["reference", "scatter", "gather", "dense"])
def way(request):
    if request.param == "reference":
        return {"engine": "reference"}
    return {"engine": "cpu", "route": request.param}


def played(counts):
    """Return the stimulus that gives [tick, row] counts."""
    counts = np.asarray(counts)
    return SpikeTrains([tuple(np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))])


def sums(counts, projections, n_targets=1, n_ports=1, n_bases=1, **options):
    """Play [tick, row] counts through (edges, basis) pairs. Return [tick, target, port, basis]."""
    network = Network(1.0)
    network.add_input("in", np.shape(counts)[1])
    network.add_population("out", n_targets, meter(n_ports, n_bases))
    for edges, basis in projections:
        network.connect("in", "out", edges, basis=basis)
    recordings = [Recording("out", f"seen[{index}]") for index in range(n_ports * n_bases)]
    result = simulate(network, len(counts), inputs={"in": played(counts)}, recordings=recordings, **options)
    return np.stack(result.recordings, axis=-1).reshape(len(counts), n_targets, n_ports, n_bases)


def snapping_error(edges, dtype):
    """Bound what a port's grid does to one spike, as the manual does. An edge is its term for each basis."""
    largest = nearest(max(abs(term) for terms in edges for term in terms), "float64") or 5e-324
    step = Fraction(2) ** max(floor_log2(largest) + 1 + (len(edges) - 1).bit_length() - 45, -990)
    return step / (2**27 if dtype == "float64" else 2)


def allowed_range(counts, terms, errors, dtype):
    total, error = (sum(map(mul, counts, column)) for column in (terms, errors))
    # Rounding and flushing are monotonic, so the ends of the range bound the result.
    ends = (nearest(total - error, dtype), nearest(total + error, dtype))
    return [0.0 if abs(end) < FLUSH_BELOW[dtype] else end for end in ends]


def assert_within_bound(counts, projections, dtype, **options):
    seen = sums(counts, projections, dtype=dtype, **options)
    ports = defaultdict(list)
    for edges, basis in projections:
        columns = (np.asarray(column).tolist() for column in vars(edges).values() if column is not None)
        for source, target, weight, delay, port, synapse_type in zip(*columns, strict=True):
            if any(terms := [Fraction(weight) * Fraction(value) for value in basis[synapse_type]]):
                ports[target, port].append((source, delay, terms))
    for target, port in np.ndindex(seen.shape[1:3]):
        if not (edges := ports[target, port]):
            assert not seen[:, target, port].any()
            continue
        sources, delays, by_edge = zip(*edges, strict=True)
        per_spike = snapping_error(by_edge, dtype)
        for basis_index, terms in enumerate(zip(*by_edge, strict=True)):
            errors = [per_spike + abs(Fraction(nearest(term, "float64")) - term) for term in terms]
            for tick, value in enumerate(seen[:, target, port, basis_index]):
                arriving = [
                    int(counts[tick - delay][source]) if tick >= delay else 0
                    for source, delay in zip(sources, delays, strict=True)
                ]
                low, high = allowed_range(arriving, terms, errors, dtype)
                assert low <= value <= high, (tick, target, port, basis_index)


@st.composite
def cases(draw, dtype, n_ports, n_bases):
    """Draw few nodes, so that pairs repeat, and weights that cancel, vanish or dwarf each other."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    lowest, highest = EXPONENTS[dtype]
    top = draw(st.sampled_from([min(0, highest), highest]) | st.integers(lowest, highest))
    spread = draw(st.sampled_from([1, 8, 60, 2000]))
    counts = rng.choice([0, 0, 1, 1, 2, 77, 255], (3, 4))
    projections = []
    for size in draw(st.lists(st.sampled_from([30, 9, 1, 0]), min_size=1, max_size=3)):
        magnitudes = np.ldexp(log_normal(rng, size), top - rng.integers(spread, size=size))
        weights = magnitudes * rng.choice([1.0, 1.0, -1.0, -1.0, 0.0], size)
        weights[1::5] = -weights[:-1:5]
        basis = log_normal(rng, 3 * n_bases, 0.5).reshape(3, -1) * rng.choice([1, 1, -1, 0], (3, n_bases))
        if draw(st.booleans()):
            basis = basis.astype(np.float32).astype(np.float64)
        if top < 100 and draw(st.booleans()):
            weights = weights.astype(np.float32)
        source, target, delay, port, synapse_type = (
            rng.integers(n, size=size) for n in (4, 2, 2, n_ports, 3)
        )
        projections.append((Edges(source, target, weights, delay, port, synapse_type), basis))
    return counts, projections


@pytest.mark.parametrize(("n_ports", "n_bases"), [(1, 1), (3, 2), (1, 3), (1, 4), (2, 5)])
@settings(max_examples=8)
@given(data=st.data())
def test_sums_are_within_the_documented_bound(data, n_ports, n_bases, dtype, way):
    counts, projections = data.draw(cases(dtype, n_ports, n_bases))
    assert_within_bound(counts, projections, dtype, n_targets=2, n_ports=n_ports, n_bases=n_bases, **way)


def one_port(weights):
    zeros = np.zeros(len(weights), int)
    return [(Edges(np.arange(len(weights)), zeros, weights, zeros, zeros, zeros), [[1.0]])]


def test_a_port_with_thousands_of_edges_is_within_the_bound(dtype, way):
    rng = np.random.default_rng(0)
    weights = log_normal(rng, 2000, 2.0) * rng.choice([-1e-3, 1e-3], 2000)
    assert_within_bound(rng.integers(256, size=(1, 2000)), one_port(weights), dtype, **way)


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 24), ("bfloat16", 8), ("float16", 11)])
def test_the_sum_is_rounded_once_even_across_projections(dtype, bits, way):
    # Rounding a partial sum, or rounding through float32, would land on the tie and then go down to 1.
    projections = [(Edges(0, 0, weight, 0), None) for weight in (1.0, 2.0**-bits, 2.0**-40)]
    assert sums([[1]], projections, dtype=dtype, **way).item() == 1 + 2.0 ** (1 - bits)


def test_float64_keeps_a_small_term_beside_large_ones_that_cancel(way):
    assert sums([[1, 1, 1]], one_port([1.0, 2.0**-65, -1.0]), **way).item() == 2.0**-65


def test_a_term_is_snapped_before_it_is_multiplied_by_its_count(way):
    # Two edges, the larger of weight 1, have a step of 2^-43.
    assert sums([[0, 255]], one_port([1.0, 1.25 * 2.0**-43]), dtype="float32", **way).item() == 255 * 2.0**-43


def test_edges_that_add_nothing_do_not_move_the_grid(dtype, way):
    rng = np.random.default_rng(0)
    counts, plain = [[0, 1, 1, 1]], one_port([100.0, *(1e-7 * log_normal(rng, 3))])
    zero_weights = (Edges(np.ones(500, int), 0, 0.0, 0), None)
    zero_basis = (Edges(1, 0, np.float32([1e38]), 0), [[0.0]])
    expected = sums(counts, plain, dtype=dtype, **way)
    assert sums(counts, [*plain, zero_weights, zero_basis], dtype=dtype, **way) == expected != 0


@pytest.mark.parametrize(
    ("weight", "basis"), [(2.0**900, 2.0**40), (2.0**-850, 2.0**-40), (2.0**100, 2.0**-40)]
)
def test_the_ends_of_the_ranges_of_weights_and_bases(weight, basis, way):
    assert sums([[255]], [(Edges(0, 0, weight, 0), [[basis]])], **way).item() == 255 * weight * basis


def test_a_port_takes_edges_up_to_its_capacity_and_no_more(way):
    def fill(n_edges):
        edges = Edges(np.zeros(n_edges, int), 0, 1 - 2.0**-30, 0)
        return sums([[255]], [(edges, None)], **way).item()

    assert fill(MAX_EDGES_PER_PORT) == 255 * (2**20 - 2.0**-10)
    with pytest.raises(InputError, match="has 1,048,577 edges; at most 1,048,576"):
        fill(MAX_EDGES_PER_PORT + 1)


@pytest.mark.parametrize("delay", [0, 1, 2, 63, 64, 300])
def test_input_spikes_spell_their_tick_in_binary_after_the_delay(delay, way):
    ticks, bits = np.arange(400), np.arange(9)
    seen = sums(ticks[:, None] >> bits & 1, [(Edges(bits, 0, 2.0**bits, delay), None)], **way)
    np.testing.assert_array_equal(seen.ravel(), np.maximum(ticks - delay, 0))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("delays", [[1, 2, 7], [5, 6, 64, 300]])
def test_relayed_spikes_spell_their_tick_in_binary_after_each_delay(delays, threads, way):
    ticks, bits, targets = np.arange(400), np.arange(9), np.arange(len(delays))
    network = Network(1.0)
    network.add_population("out", len(delays), meter())
    network.add_population("relay", 9, cells.iaf_psc_delta(t_ref=0.0))
    network.add_input("in", 9)
    network.connect("in", "relay", Edges(bits, bits, 100.0, 0))
    network.connect("relay", "out", lambda: (Edges(bits, t, 2.0**bits, delays[t]) for t in targets))
    inputs = {"in": played(ticks[:, None] >> bits & 1)}
    result = simulate(
        network, 400, inputs=inputs, recordings=[Recording("out", "seen[0]")], threads=threads, **way
    )
    np.testing.assert_array_equal(result.recordings[0][0], np.maximum(ticks[:, None] - delays, 0))


@pytest.mark.parametrize("route", ["scatter", "gather"])
def test_delays_of_one_source_that_need_more_than_16_bits(route):
    delays = np.array([65_536, 257, 70_000, 0, 256, 65_535, 255])
    counts = np.zeros((70_003, 1), int)
    counts[2] = 3
    seen = sums(counts, [(Edges(0, 0, 1.0 + delays, delays), None)], engine="cpu", route=route).ravel()
    assert {tick: seen[tick] for tick in np.flatnonzero(seen)} == {2 + d: 3 * (1 + d) for d in delays}


@pytest.mark.parametrize("threads", [1, 3])
def test_more_ports_and_sources_than_16_bits_can_number(threads, way):
    n_targets, n_edges = 23_003, 3 * 23_003
    rng = np.random.default_rng(0)
    counts, source = rng.integers(3, size=(2, n_edges)), rng.permutation(n_edges)
    weights = np.arange(1.0, n_edges + 1)
    target, port = np.divmod(np.arange(n_edges), 3)
    seen = sums(
        counts, [(Edges(source, target, weights, 0, port), None)], n_targets, 3, threads=threads, **way
    )
    np.testing.assert_array_equal(seen.reshape(2, -1), counts[:, source] * weights)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(("threads", "first_source"), [(1, 0), (3, 16), (1, 3)])
def test_one_to_one_inputs_are_gathered_a_vector_at_a_time(dtype, threads, first_source, monkeypatch):
    rng, made = np.random.default_rng(0), []
    monkeypatch.setattr(synapses, "gathered_tiles", lambda *a: made.append(gathered_tiles(*a)) or made[-1])
    rows = np.delete(np.arange(203), [0, 77, 78])
    counts = rng.integers(256, size=(6, 230))
    projections = [
        (Edges(rows + first_source, rows, rng.lognormal(size=len(rows)), delay_ticks, port), None)
        for port, delay_ticks in enumerate((0, 2))
    ]
    seen = sums(counts, projections, 203, 2, dtype=dtype, engine="cpu", route="gather", threads=threads)
    np.testing.assert_array_equal(seen, sums(counts, projections, 203, 2, dtype=dtype, engine="reference"))
    assert [bool(one) for one in made] == [first_source % 16 == 0] * threads


def test_more_synapse_types_than_8_bits_can_number(way):
    types = np.arange(300)
    basis = np.stack([types + 1.0, -2.0 * types], axis=1)
    seen = sums([[1]], [(Edges(0, types, 1.0, 0, 0, types[::-1]), basis)], 300, n_bases=2, **way)
    np.testing.assert_array_equal(seen[0, :, 0], basis[::-1])


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_no_spike_is_lost_when_every_cell_fires_in_every_tick(threads, way):
    size, n_ticks, rows = 1501, 120, np.arange(1501)
    network = Network(1.0)
    network.add_population("all", size, meter(fires=1.0))
    for shift in (0, 1, 700):
        network.connect("all", "all", Edges(rows, (rows + shift) % size, 1.0 + rows, 1 + shift % 4))
    result = simulate(network, n_ticks, batch_size=2, threads=threads, **way)
    spikes = result.spikes["all"]
    every = np.indices((2, n_ticks, size)).reshape(3, -1)
    np.testing.assert_array_equal([spikes.trial, spikes.tick, spikes.row], every)
    expected = sum(np.roll(1.0 + rows, shift) for shift in (0, 1, 700))
    np.testing.assert_array_equal(result.state.cells["all"][0]["seen[0]"], [expected] * 2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("alike", [True, False])
def test_dense_rows_are_added_several_at_once_only_if_they_reach_the_same_cells(dtype, alike):
    rng = np.random.default_rng(0)
    counts, (source, target) = rng.integers(3, size=(12, 11)), np.indices((11, 50)).reshape(2, -1)
    # Unless alike, the rows have equally many tiles, but not the same ones.
    kept = (target // 16 != source % 2) | alike
    projections = [(Edges(source[kept], target[kept], rng.lognormal(size=kept.sum())), None)]
    seen = sums(counts, projections, 50, dtype=dtype, engine="cpu", route="dense", threads=1)
    np.testing.assert_array_equal(seen, sums(counts, projections, 50, dtype=dtype, engine="reference"))
