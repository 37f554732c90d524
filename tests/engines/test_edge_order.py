"""The canonical order of edges, on any number of threads."""

import numpy as np
import pytest

from tickwise.engines.plan import edge_order
from tickwise.runtime.threads import Workers


@pytest.mark.parametrize("n_threads", [1, 4])
@pytest.mark.parametrize("spacing", [1, 2**40])
@pytest.mark.parametrize(("n_edges", "n_rows"), [(0, 1), (1, 1), (3000, 2), (3000, 70), (3000, 5000)])
def test_edges_go_by_row_pair_weight_and_place(monkeypatch, n_edges, n_rows, spacing, n_threads):
    monkeypatch.setattr(edge_order, "PIECE_EDGES", 100)
    rows, pairs, weights = np.random.default_rng(0).integers([n_rows, 40, 3], size=(n_edges, 3)).T
    with Workers(n_threads) as workers:
        edges = edge_order.EdgeOrder(rows * spacing, pairs * spacing, weights, workers)
    order = np.lexsort((weights, pairs, rows))
    assert edges.order.tolist() == order.tolist()
    assert edges.row_keys.repeat(edges.row_lengths).tolist() == (rows[order] * spacing).tolist()
    assert edges.pair_keys[edges.pair_of_edge].tolist() == (pairs[order] * spacing).tolist()
    _, group, sizes = np.unique((rows * 40 + pairs)[order], return_inverse=True, return_counts=True)
    assert edges.tied.tolist() == np.flatnonzero(sizes[group] > 1).tolist()
    assert (np.diff(edges.tie_keys) > 0).tolist() == (np.diff(group[edges.tied]) > 0).tolist()
