"""A wiring in the orders that kernels walk, and the forms of one set of weights that they read."""

from functools import cached_property

import numpy as np

from tickwise.engines.cpu.edge_sorting import scale_to_grids
from tickwise.engines.plan.edge_order import EdgeOrder
from tickwise.nn.sparse.backends import Wiring, require_usable_weights
from tickwise.numerics.dtypes import round_to
from tickwise.runtime.threads import Workers

# Kernels may read this many edges past the last.
SPARE_EDGES = 8


def _starts(nodes: np.ndarray, n_nodes: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(nodes, minlength=n_nodes))])


class SortedEdges:
    """Edges by source, target and basis row. `origin` is each one's place in the caller's order.

    A pair is a target with a basis row. Pairs are numbered by row, so that a class of sources reads few.
    """

    def __init__(self, wiring: Wiring) -> None:
        self.n_source, self.n_target, self.n_edges = wiring.n_source, wiring.n_target, len(wiring.source)
        # Sorted rows make the order independent of how the types are numbered.
        self.basis, row_of_type = np.unique(wiring.basis + 0.0, axis=0, return_inverse=True)
        types = row_of_type.ravel()[wiring.synapse_type]
        with Workers(1) as workers:
            edges = EdgeOrder(wiring.source, wiring.target * np.int64(len(self.basis)) + types, None, workers)
        self.origin, self.first_edge = edges.order.astype(np.int32), _starts(wiring.source, self.n_source)
        self.target, self.type = (
            np.pad(column[edges.order].astype(np.int32), (0, SPARE_EDGES))[: self.n_edges]
            for column in (wiring.target, types)
        )
        self.tied, self.tied_keys = edges.tied, edges.tie_keys

        pair_target, pair_type = np.divmod(edges.pair_keys, len(self.basis))
        by_type = np.argsort(pair_type, kind="stable")
        self.pair_target, self.pair_type = (ids[by_type].astype(np.int32) for ids in (pair_target, pair_type))
        self.pair = np.argsort(by_type).astype(np.int32)[edges.pair_of_edge]

    @cached_property
    def by_target(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the order that sorts the edges by target, their sources in it, and each target's first."""
        order = np.argsort(self.target, kind="stable").astype(np.int32)
        sources = np.repeat(np.arange(self.n_source, dtype=np.int32), np.diff(self.first_edge))
        return order, sources[order], _starts(self.target, self.n_target)


class SortedWeights:
    """`given` is a copy in the caller's order. A record holds a weight in its target's grid steps."""

    def __init__(self, edges: SortedEdges, weights: np.ndarray) -> None:
        require_usable_weights(weights)
        self._edges, self.given, self._in_steps = edges, weights.copy(), weights.take(edges.origin)
        exponents, _ = scale_to_grids(edges.target, edges.type, self._in_steps, edges.basis, edges.n_target)
        # One for each element of a trial's result.
        self.steps = np.repeat(np.ldexp(1.0, exponents), edges.basis.shape[1])
        typed = [("type", np.int32)] if len(edges.basis) > 1 else []
        self.record = np.dtype([("node", np.int32), *typed, ("weight", weights.dtype)])
        self._for_credit: dict[np.dtype, np.ndarray] = {}

    @cached_property
    def outgoing(self) -> np.ndarray:
        return self._records(self._edges.target, slice(None))

    @cached_property
    def incoming(self) -> np.ndarray:
        order, sources, _ = self._edges.by_target
        return self._records(sources, order)

    def for_credit(self, dtype: np.dtype) -> np.ndarray:
        """Return the weights in the canonical order, in which tied edges rise."""
        if dtype not in self._for_credit:
            weights, tied = round_to(self.given.take(self._edges.origin), dtype), self._edges.tied
            weights[tied] = weights[tied][np.lexsort((weights[tied], self._edges.tied_keys))]
            self._for_credit[dtype] = weights
        return self._for_credit[dtype]

    def _records(self, nodes: np.ndarray, order: np.ndarray | slice) -> np.ndarray:
        records = np.empty(len(nodes), self.record)
        records["node"], records["weight"] = nodes, self._in_steps[order]
        if "type" in (self.record.names or ()):
            records["type"] = self._edges.type[order]
        return records
