"""Threads that read pieces of edges at once make the plan that one thread makes."""

import hashlib

import numpy as np
import pytest

import tickwise
from tickwise import Edges, InputError, Network, cells, models
from tickwise.engines.cpu import edge_passes
from tickwise.engines.cpu.edge_passes import EdgePasses, Sorting
from tickwise.engines.cpu.layout import Layout
from tickwise.engines.plan import held_edges
from tickwise.engines.plan.tracing import trace_step
from tickwise.network import projection as projections
from tickwise.runtime.threads import Workers
from tickwise.sonata import attributes

N_CELLS, N_EDGES, N_PARTS = 300, 2000, 5


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    for module in (edge_passes, held_edges, projections):
        monkeypatch.setattr(module, "PIECE_EDGES", 150)


def network_of(edges):
    network = Network(0.1)
    network.add_population("cells", N_CELLS, cells.iaf_psc_delta(I_e=400.0))
    network.connect("cells", "cells", edges, n_edges=N_EDGES)
    return network


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("in_chunks", [False, True])
@pytest.mark.parametrize("sorted_end", [0, 1, None])
def test_positions_are_those_of_a_stable_sort(sorted_end, in_chunks, held):
    ends = np.random.default_rng(0).integers(N_CELLS, size=(2, N_EDGES))
    source, target = ends if sorted_end is None else ends[:, np.argsort(ends[sorted_end])]
    chunks = [Edges(source[cut], target[cut], 1.0) for cut in (slice(700), slice(700, None))]
    network = network_of((lambda: chunks) if in_chunks else Edges(source, target, 1.0))
    network = held_edges.holding_edges(network) if held else network
    (projection,), (group,) = network.projections.values(), network.populations["cells"].groups
    layout = Layout(network, np.dtype("f8"), {group: trace_step(group, np.dtype("f8"))})
    sorting = Sorting(np.arange(N_CELLS) * N_PARTS // N_CELLS, np.arange(N_CELLS))
    counts, order = np.zeros((N_PARTS, N_CELLS), np.int64), np.full(N_EDGES, -1)
    with Workers(4) as workers:
        passes = EdgePasses(layout, {projection: sorting}, workers)
        passes.count(counts, lambda _: None)
        stops = counts.cumsum().reshape(counts.shape)
        passes.place(stops - counts, stops, lambda local, found: order.put(found, local.origins()), True)
    assert order.tolist() == np.lexsort((source, sorting.parts[target])).tolist()


@pytest.mark.parametrize("second_source", [0, N_CELLS - 1])
def test_other_edges_on_the_second_reading_are_refused(monkeypatch, second_source):
    monkeypatch.setattr(held_edges, "MOST_HELD_EDGES", 0)
    sources = iter([5, second_source])
    network = network_of(lambda: [Edges(next(sources), np.arange(N_EDGES) % N_CELLS, 1.0)])
    with pytest.raises(InputError, match="other edges on its second reading"):
        tickwise.simulate(network, 1.0, engine="cpu", threads=3)


@pytest.mark.parametrize(
    ("build", "name", "digest"),
    [
        (lambda: models.microcircuit(0.1), "L23E_to_L23E", "cdf9c45ff28935d3"),
        (lambda: models.plastic_balanced(0.05, 1126), "E_to_E", "93d463e076b331ed"),
    ],
)
def test_pieces_in_any_order_are_the_edges_of_one_unbroken_stream(build, name, digest):
    pieces = build().network.projections[name].pieces(map)
    assert len(pieces) > 2
    read = [piece() for piece in pieces[::-1]][::-1]
    columns = b"".join(column.tobytes() for edges in read for column in vars(edges).values())
    assert hashlib.sha256(columns).hexdigest()[:16] == digest


def test_a_file_that_threads_read_gives_the_spikes_and_notes_of_one_reading(tmp_path, monkeypatch):
    config = models.cuba(100).write(tmp_path)
    config.write_text(config.read_text().replace('"dt": 0.1', '"dt": 0.08'))
    whole = tickwise.load(config)
    expected = whole.notes, whole.simulate(duration_ms=8.0, engine="reference").digest
    assert any("delays were rounded" in note for note in whole.notes)
    monkeypatch.setattr(attributes, "ROWS_PER_READ", 1000)
    job = tickwise.load(config)
    digest = job.simulate(duration_ms=8.0, engine="cpu", threads=4).digest
    monkeypatch.delattr(attributes.Rows, "integers")
    assert (job.notes, digest) == expected
