"""The cortical microcircuit of Potjans and Diesmann 2014, Cereb Cortex 24:785.

Parameters and the rule for scaling are those of the reference implementation, INM-6/microcircuit-PD14-model.
"""

import functools
import math
from functools import partial
from numbers import Real

import numpy as np

from tickwise.cells import iaf_psc_exp
from tickwise.errors import InputError
from tickwise.models.draws import Draws, normal_quantiles, table_words, words_below
from tickwise.models.model import Model
from tickwise.network.cell_class import CellClass
from tickwise.network.network import Network
from tickwise.network.pieces import Piece, PieceReader, Share
from tickwise.network.population import Population
from tickwise.network.projection import Edges
from tickwise.numerics.functions import log
from tickwise.numerics.ticks import nearest_ticks
from tickwise.runtime.loops import loop
from tickwise.stimuli import Poisson

DT_MS = 0.1
SMALLEST_SCALE = 0.001

NAMES = ("L23E", "L23I", "L4E", "L4I", "L5E", "L5I", "L6E", "L6I")
FULL_SIZES = np.array([20683, 5834, 21915, 5479, 4850, 1065, 14395, 2948])
EXTERNAL_IN_DEGREES = np.array([1600, 1500, 2100, 1900, 2000, 1900, 2900, 2100])
START_MEAN_MV = (-68.28, -63.16, -63.33, -63.45, -63.11, -61.66, -66.72, -61.43)
START_DEVIATION_MV = (5.36, 4.57, 4.74, 4.94, 4.94, 4.55, 5.46, 4.48)
PUBLISHED_RATES_HZ = (0.903, 2.965, 4.414, 5.876, 7.569, 8.633, 1.105, 7.829)
# [target, source]
CONNECTION_PROBABILITIES = np.array(
    [
        [0.1009, 0.1689, 0.0437, 0.0818, 0.0323, 0.0, 0.0076, 0.0],
        [0.1346, 0.1371, 0.0316, 0.0515, 0.0755, 0.0, 0.0042, 0.0],
        [0.0077, 0.0059, 0.0497, 0.135, 0.0067, 0.0003, 0.0453, 0.0],
        [0.0691, 0.0029, 0.0794, 0.1597, 0.0033, 0.0, 0.1057, 0.0],
        [0.1004, 0.0622, 0.0505, 0.0057, 0.0831, 0.3726, 0.0204, 0.0],
        [0.0548, 0.0269, 0.0257, 0.0022, 0.06, 0.3158, 0.0086, 0.0],
        [0.0156, 0.0066, 0.0211, 0.0166, 0.0572, 0.0197, 0.0396, 0.2252],
        [0.0364, 0.001, 0.0034, 0.0005, 0.0277, 0.008, 0.0658, 0.1443],
    ]
)
CELL = {
    "C_m": 250.0,
    "tau_m": 10.0,
    "E_L": -65.0,
    "V_reset": -65.0,
    "V_th": -50.0,
    "t_ref": 2.0,
    "tau_syn_ex": 0.5,
    "tau_syn_in": 0.5,
}
# The current that gives a 0.15 mV potential.
EXCITATORY_PA = 87.81
WEIGHT_SPREAD = 0.1
EXCITATORY_DELAY_MS, INHIBITORY_DELAY_MS, DELAY_SPREAD = 1.5, 0.75, 0.5
EXTERNAL_RATE_HZ = 8.0
# Every rank needs memory for a whole chunk. Another size would draw another network.
CHUNK_EDGES = 2**17
_MOST_SHARES = 64


def microcircuit(scale: float = 1.0, *, seed: int = 0) -> Model:
    """Build the 1 mm² of cortex of Potjans and Diesmann 2014, as its reference implementation has it.

    The populations are `L23E`, `L23I`, `L4E`, `L4I`, `L5E`, `L5I`, `L6E` and `L6I`. Each has an input, such
    as `L4E_drive`, with one Poisson source per cell.

    Args:
        scale: From 0.001 to 1. It multiplies the numbers of cells and the in-degrees. Weights are divided by
            its square root, and a constant current restores the mean input.
    """
    if not isinstance(scale, Real) or not SMALLEST_SCALE <= scale <= 1:
        raise InputError(f"microcircuit has scale {scale!r}; give a number from {SMALLEST_SCALE} to 1")
    sizes = np.rint(FULL_SIZES * scale).astype(int).tolist()
    weight_gain = 1 / math.sqrt(scale)
    network = Network(DT_MS)
    inputs = {}
    for index, (name, size) in enumerate(zip(NAMES, sizes, strict=True)):
        start_quantiles = normal_quantiles(START_MEAN_MV[index], START_DEVIATION_MV[index])
        start_mv = Draws(seed, f"{name} start").from_table(start_quantiles, size)
        lost_input_pa = (1 - math.sqrt(scale)) * _full_mean_input_pa(index)
        network.add_population(name, size, iaf_psc_exp(**CELL, V_m=start_mv, I_e=lost_input_pa))

        drive = network.add_input(f"{name}_drive", size).name
        rate_hz = EXTERNAL_RATE_HZ * round(EXTERNAL_IN_DEGREES[index] * scale)
        inputs[drive] = Poisson(rate_hz, stream=f"{drive}/{name}_external")
        rows, weight_pa = np.arange(size), np.float32(EXCITATORY_PA * weight_gain)
        network.connect(drive, name, Edges(rows, rows, weight_pa, nearest_ticks(EXCITATORY_DELAY_MS, DT_MS)))

    edge_counts = np.rint(_full_edge_counts() * scale * scale).astype(int)
    for source, target in np.argwhere(edge_counts.T):
        n_edges = int(edge_counts[target, source])
        ends = network.population(NAMES[source]), network.population(NAMES[target])
        draw = _RandomEdges(*ends, n_edges, weight_gain, seed)
        network.connect(NAMES[source], NAMES[target], draw, n_edges=n_edges)

    classes = tuple(
        CellClass(n, n, range(size), n.endswith("E")) for n, size in zip(NAMES, sizes, strict=True)
    )
    return Model("microcircuit", network, inputs, classes, duration_ms=1000.0, dtype="float64", seed=seed)


@functools.cache
def _full_edge_counts() -> np.ndarray:
    """Return [target, source]: how many random edges leave a pair connected with the given probability."""
    n_pairs = np.outer(FULL_SIZES, FULL_SIZES)
    return log(1.0 - CONNECTION_PROBABILITIES) / log((n_pairs - 1.0) / n_pairs)


def mean_weight_pa(source: str, target: str) -> float:
    if source.endswith("I"):
        return -4 * EXCITATORY_PA
    return 2 * EXCITATORY_PA if (source, target) == ("L4E", "L23E") else EXCITATORY_PA


def mean_delay_ms(source: str) -> float:
    return INHIBITORY_DELAY_MS if source.endswith("I") else EXCITATORY_DELAY_MS


def _full_mean_input_pa(target: int) -> float:
    events_hz = _full_edge_counts()[target] / FULL_SIZES[target] * PUBLISHED_RATES_HZ
    recurrent = events_hz * [mean_weight_pa(source, NAMES[target]) for source in NAMES]
    external = EXCITATORY_PA * EXTERNAL_IN_DEGREES[target] * EXTERNAL_RATE_HZ
    return math.fsum([*recurrent, external]) * CELL["tau_syn_ex"] / 1000.0


@functools.lru_cache(8)
def _tables(mean_pa: float, delay_ms: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles of the weights, and those of the delays in ticks."""
    weights_pa = (mean_pa * normal_quantiles(1.0, WEIGHT_SPREAD, above=0.0)).astype(np.float32)
    delay_quantiles_ms = normal_quantiles(delay_ms, DELAY_SPREAD * delay_ms, above=DT_MS / 2)
    return weights_pa, nearest_ticks(delay_quantiles_ms, DT_MS).astype(np.int32)


class _RandomEdges(PieceReader):
    """Draws both ends of each edge uniformly. The whole projection comes out sorted by source.

    Its stream has all sources first, and then the targets, weights and delays of one chunk after another.
    """

    def __init__(
        self, sources: Population, targets: Population, n_edges: int, weight_gain: float, seed: int
    ) -> None:
        self._draws = partial(Draws, seed, f"{sources.name} to {targets.name}")
        self._n_sources, self._n_targets, self._n_edges = sources.size, targets.size, n_edges
        self._means = mean_weight_pa(sources.name, targets.name) * weight_gain, mean_delay_ms(sources.name)
        self._row_ends: np.ndarray | None = None

    def pieces(self, share: Share) -> list[Piece]:
        firsts = range(0, self._n_edges, CHUNK_EDGES)
        if self._row_ends is None:
            shares = [firsts[index::_MOST_SHARES] for index in range(min(_MOST_SHARES, len(firsts)))]
            self._row_ends = np.cumsum(sum(share(self._out_degrees, shares)))
        return [partial(self._chunk, self._row_ends, *_tables(*self._means), first) for first in firsts]

    def _out_degrees(self, firsts: range) -> np.ndarray:
        degrees = np.zeros(self._n_sources, np.int32)
        for first in firsts:
            size = min(CHUNK_EDGES, self._n_edges - first)
            _count(self._draws(words_below(first)).below(self._n_sources, size, np.uint32), degrees)
        return degrees

    def _chunk(self, row_ends: np.ndarray, weights_pa: np.ndarray, delays: np.ndarray, first: int) -> Edges:
        size = min(CHUNK_EDGES, self._n_edges - first)
        draws = self._draws(words_below(self._n_edges) + words_below(first) + 2 * table_words(first))
        low, high = row_ends.searchsorted([first, first + size - 1], "right")
        in_chunk = np.diff(row_ends[low : high + 1].clip(max=first + size), prepend=first)
        source = np.arange(low, high + 1, dtype=np.int32).repeat(in_chunk)
        target = draws.below(self._n_targets, size, np.int32)
        return Edges(
            source, target, draws.from_table(weights_pa, size), draws.from_table(delays, size), copy=False
        )


@loop
def _count(rows: np.ndarray, counts: np.ndarray) -> None:
    for row in rows:
        counts[row] += 1
