"""The balanced network with power-law plasticity of Morrison et al. 2007, Neural Comput 19:1437.

The parameters are those of NEST's `hpc_benchmark`.
"""

from functools import partial
from numbers import Integral, Real

import numpy as np

from tickwise.cells import iaf_psc_alpha
from tickwise.errors import InputError
from tickwise.models.draws import Draws, normal_quantiles, words_below
from tickwise.models.model import MAX_NEURONS, Model
from tickwise.network.cell_class import CellClass
from tickwise.network.network import Network
from tickwise.network.pieces import Piece, PieceReader, Share
from tickwise.network.projection import Edges
from tickwise.stimuli import Poisson
from tickwise.synapses import stdp_pl_synapse_hom

DT_MS, DELAY_MS, DRIVE_HZ = 0.1, 1.5, 20_856.0
SIZES = {"E": 9000, "I": 2250}
# An excitatory spike raises the voltage by 0.14 mV at most, and an inhibitory one is five times as strong.
WEIGHTS_PA = {"E": np.float32(45.6096), "I": np.float32(-5 * 45.6096)}
START_MEAN_MV, START_DEVIATION_MV = 5.7, 7.2
CELL = {
    "C_m": 250.0,
    "tau_m": 10.0,
    "E_L": 0.0,
    "V_reset": 0.0,
    "V_th": 20.0,
    "t_ref": 0.5,
    "tau_syn_ex": 0.32582722403722841,
    "tau_syn_in": 0.32582722403722841,
}
SYNAPSE = {"lambda": 0.1, "alpha": 0.0513, "mu": 0.4, "tau_plus": 15.0, "tau_minus": 30.0}

_CHUNK_EDGES = 2**17
_MOST_IN_DEGREE = 2**20


def plastic_balanced(scale: float = 1.0, in_degree: int = 11_250, *, seed: int = 0) -> Model:
    """Build the balanced network of Morrison et al. 2007, with the parameters of NEST's `hpc_benchmark`.

    The edges within `E` are `stdp_pl_synapse_hom`. Weights are 45.6 pA and −228 pA, delays are 1.5 ms, and
    each cell has its own Poisson drive.

    Args:
        scale: From 0.001. It multiplies the 9,000 cells of `E` and the 2,250 of `I`.
        in_degree: The sources that a cell draws at any scale: four in five from `E`, with repeats but never
            itself. The weights do not follow it, so the rate does: at 1,125 it is 40 Hz, as in NEST.
    """
    n_cells = sum(SIZES.values())
    if not (isinstance(scale, Real) and 0.001 <= scale <= MAX_NEURONS / n_cells):
        raise InputError(f"plastic_balanced has scale {scale!r}; give 0.001 to {MAX_NEURONS // n_cells}")
    if not (isinstance(in_degree, Integral) and 5 <= in_degree < _MOST_IN_DEGREE):
        raise InputError(
            f"plastic_balanced has in_degree {in_degree!r}; give a whole number from 5, below 2^20"
        )
    sizes = {name: round(size * scale) for name, size in SIZES.items()}
    in_degrees = {"E": in_degree - in_degree // 5, "I": in_degree // 5}
    network, start_mv = Network(DT_MS), normal_quantiles(START_MEAN_MV, START_DEVIATION_MV)
    for name, size in sizes.items():
        cell = iaf_psc_alpha(**CELL, V_m=Draws(seed, f"{name}/start").from_table(start_mv, size))
        network.add_population(name, size, cell)
        network.add_input(f"{name}_drive", size)
        rows = np.arange(size)
        network.connect(f"{name}_drive", name, Edges(rows, rows, WEIGHTS_PA["E"], delay_ms=DELAY_MS))
    for source, target in ((source, target) for source in sizes for target in sizes):
        network.connect(
            source,
            target,
            _FixedInDegree(source, target, sizes, in_degrees[source], seed),
            n_edges=in_degrees[source] * sizes[target],
            synapse=stdp_pl_synapse_hom(**SYNAPSE) if source == target == "E" else None,
        )
    inputs = {f"{name}_drive": Poisson(DRIVE_HZ) for name in sizes}
    classes = tuple(
        CellClass(name, name, range(size), excitatory=name == "E") for name, size in sizes.items()
    )
    return Model("plastic_balanced", network, inputs, classes, duration_ms=300.0, dtype="float64", seed=seed)


class _FixedInDegree(PieceReader):
    def __init__(self, source: str, target: str, sizes: dict[str, int], in_degree: int, seed: int) -> None:
        self._source, self._target, self._sizes, self._in_degree = source, target, sizes, in_degree
        self._draws = partial(Draws, seed, f"{source}_to_{target}")
        self._step = max(1, _CHUNK_EDGES // in_degree)

    def pieces(self, share: Share) -> list[Piece]:
        return [partial(self._chunk, start) for start in range(0, self._sizes[self._target], self._step)]

    def _chunk(self, start: int) -> Edges:
        source, target, step = self._source, self._target, self._step
        draws = self._draws(start // step * words_below(step * self._in_degree))
        rows = np.arange(start, min(start + step, self._sizes[target]), dtype=np.int32)
        targets = rows.repeat(self._in_degree)
        sources = draws.below(self._sizes[source] - (source == target), len(targets), np.int32)
        if source == target:
            sources += sources >= targets
        return Edges(sources, targets, WEIGHTS_PA[source], round(DELAY_MS / DT_MS), copy=False)
