"""The edges that gradients cross, by source and delay, and within such a row in the canonical order.

A pair is a slot with a synapse type. The basis is contracted once per pair, and an edge reads the result.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from tickwise.engines.cuda import kernels
from tickwise.engines.cuda.layout import CudaLayout, Ports
from tickwise.engines.cuda.routes import STRETCH_EDGES
from tickwise.engines.plan.bases import distinct_basis_rows
from tickwise.engines.plan.edge_order import OrderedEdges, phases
from tickwise.network.projection import CheckedEdges, Projection
from tickwise.numerics.binned import binned_limb_count
from tickwise.numerics.dtypes import round_to
from tickwise.numerics.ticks import MAX_DELAY_TICKS
from tickwise.runtime.cuda.device import Device, DeviceArray
from tickwise.runtime.cuda.kernels import definitions

_DELAY_BITS = MAX_DELAY_TICKS.bit_length()


class CudaBackwardEdges:
    """The spikes of the populations `credited` get credit, and the edges from `trained` get gradients."""

    def __init__(
        self,
        device: Device,
        layout: CudaLayout,
        credited: Collection[str],
        trained: Collection[str],
        dtype: np.dtype,
        master_dtype: np.dtype,
        n_threads: int = 1,
    ) -> None:
        self.device, self.layout, self.dtype = device, layout, dtype
        form: dict[str, Any] = {"real": dtype, "weight_t": master_dtype, "N_BINS": binned_limb_count(dtype)}
        self.kernels = device.kernels(
            definitions(form) + kernels.source("frame.cuh", "binned.cuh", "pairs.cuh", "credit.cu")
        )
        needed = [p for p in layout.network.projections.values() if p.source.name in {*credited, *trained}]
        basis, types = distinct_basis_rows(needed)
        # The slots of all `Ports` are numbered as one.
        self._first_slots, self._stages = (
            np.cumsum([0, *(p.n_slots for p in layout.ports)]),
            layout.network.stages,
        )
        slots = {
            name: self._first_slots[ports] + layout.slots[name] for name, ports in layout.ports_of_row.items()
        }
        ordered = OrderedEdges(layout.network, types, self._row_keys, slots, 1, master_dtype, n_threads)
        self.ties, self.n_pairs = (ordered.origins[ordered.tied], ordered.tie_keys), len(ordered.pair_keys)

        self.pairs: dict[Ports, dict[str, DeviceArray]] = {}
        edges = np.zeros(len(ordered.origins), np.dtype([("weight", dtype), ("pair", np.uint32)], align=True))
        edges["pair"] = self._list_pairs(ordered.pair_slots, ordered.pair_types)[ordered.pair_of_edge]
        self.arguments: dict[str, Any] = {
            "edges": device.upload(edges),
            "n_edges": len(edges),
            "origins": device.upload(ordered.origins),
            "basis": device.upload(round_to(basis, dtype)),
            "basis_stride": basis.shape[1],
        }
        self._list_rows(ordered.row_keys, ordered.row_lengths, credited, trained)

    def set_weights(self, weights: DeviceArray) -> None:
        self.kernels["take_weights"].over(self.arguments["n_edges"], given=weights, **self.arguments)

    def _row_keys(self, projection: Projection, edges: CheckedEdges) -> np.ndarray:
        sources = self.layout.sources[projection.source.name].start + edges.source
        phased = phases(projection, edges, self._stages) * self.layout.n_sources + sources
        return phased << _DELAY_BITS | edges.delay_ticks

    def _list_pairs(self, slots: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Return each pair's place. They lie type by type, so that one class of sources reads few."""
        owners = self._first_slots.searchsorted(slots, "right") - 1
        places = np.argsort(np.lexsort((slots, types, owners)))
        by_slot = np.argsort(slots, kind="stable")
        starts = slots[by_slot].searchsorted(np.arange(self._first_slots[-1] + 1))
        tables = {
            "pair_places": self.device.upload(places[by_slot], np.int32),
            "pair_types": self.device.upload(types[by_slot], np.int32),
        }
        all_starts = self.device.upload(starts, np.int32)
        for ports, first in zip(self.layout.ports, self._first_slots.tolist(), strict=False):
            self.pairs[ports] = tables | {"pair_starts": all_starts[first:]}
        return places

    def _list_rows(
        self, row_keys: np.ndarray, lengths: np.ndarray, credited: Collection[str], trained: Collection[str]
    ) -> None:
        phase_of_row, sources = np.divmod(row_keys >> _DELAY_BITS, self.layout.n_sources)
        stops, delays = np.cumsum(lengths), row_keys & ((1 << _DELAY_BITS) - 1)
        rows = np.stack([stops - lengths, stops, delays, sources], axis=1)

        def comes_from(names: Collection[str]) -> np.ndarray:
            sizes = list(map(len, self.layout.sources.values()))
            return np.repeat([name in names for name in self.layout.sources], sizes)[sources]

        with_credit = comes_from(credited)
        self.longest_credited_delay = int(delays[with_credit].max(initial=0))
        self.credited_rows = {
            phase: self.device.upload(rows[with_credit & (phase_of_row == phase)], np.uint32)
            for phase in np.unique(phase_of_row[with_credit]).tolist()
        }
        n_stretches = -(-lengths // STRETCH_EDGES) * comes_from(trained)
        stretches = np.repeat(rows, n_stretches, axis=0)
        within_row = np.arange(len(stretches)) - np.repeat(np.cumsum(n_stretches) - n_stretches, n_stretches)
        stretches[:, 0] += STRETCH_EDGES * within_row
        stretches[:, 1] = np.minimum(stretches[:, 1], stretches[:, 0] + STRETCH_EDGES)
        self.trained_rows = self.device.upload(stretches, np.uint32)
