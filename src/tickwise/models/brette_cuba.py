"""The current-based benchmark of Brette et al. 2007, J Comput Neurosci 23:349, with Brian's parameters."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tickwise.cells import iaf_psc_exp
from tickwise.cells.model import Cell
from tickwise.models.draws import CHUNK_EDGES, Draws
from tickwise.models.model import Model, check_size
from tickwise.network.cell_class import CellClass
from tickwise.network.network import Network
from tickwise.network.projection import Edges
from tickwise.numerics.functions import log

# That of an excitatory edge, and that of an inhibitory one.
Weights = tuple[np.float32, np.float32]

MEAN_IN_DEGREE = 80
EXCITATORY_PA = np.float32(16.2)
INHIBITORY_PA = np.float32(-90.0)
# Rest lies above threshold, so the network needs no input.
CELL = {
    "C_m": 200.0,
    "tau_m": 20.0,
    "E_L": -49.0,
    "V_th": -50.0,
    "V_reset": -60.0,
    "t_ref": 5.0,
    "tau_syn_ex": 5.0,
    "tau_syn_in": 10.0,
}


def cuba(n_neurons: int = 4000, *, seed: int = 0) -> Model:
    """Build the current-based benchmark of Brette et al. 2007, with the parameters of Brian's version.

    The population `cells` has the classes `E` (80%) and `I`, and delays are one tick. Rest lies above
    threshold, so it fires at 5 to 6 Hz with no input.

    Args:
        n_neurons: From 100 to 10 million. Each pair is connected with the probability 80 / `n_neurons`.
    """
    n_neurons = check_size("cuba", n_neurons, smallest=100)
    start_mv = CELL["V_reset"] + (CELL["V_th"] - CELL["V_reset"]) * Draws(seed, "start").uniform(n_neurons)
    return random_network(
        "cuba", n_neurons, iaf_psc_exp(**CELL, V_m=start_mv), (EXCITATORY_PA, INHIBITORY_PA), seed
    )


def random_network(name: str, n_neurons: int, cell: Cell, weights: Weights, seed: int) -> Model:
    network, n_excitatory = Network(dt_ms=0.1), 4 * n_neurons // 5
    network.add_population("cells", n_neurons, cell)
    network.connect("cells", "cells", partial(_edges, n_neurons, n_excitatory, weights, seed))
    classes = (
        CellClass("E", "cells", range(n_excitatory), excitatory=True),
        CellClass("I", "cells", range(n_excitatory, n_neurons), excitatory=False),
    )
    return Model(name, network, {}, classes, duration_ms=1000.0, dtype="float64", seed=seed)


def _edges(n_neurons: int, n_excitatory: int, weights: Weights, seed: int) -> Iterator[Edges]:
    """Connect each pair with one probability, by drawing the geometric gaps between connected pairs."""
    draws = Draws(seed, "edges")
    log_of_miss = log(1.0 - MEAN_IN_DEGREE / n_neurons)
    last_pair = -1
    while last_pair < n_neurons * n_neurons:
        uniform = draws.uniform(min(CHUNK_EDGES, (MEAN_IN_DEGREE + 1) * n_neurons))
        pairs = last_pair + np.cumsum((log(uniform) / log_of_miss).astype(np.int64) + 1)
        last_pair = int(pairs[-1])
        source, target = np.divmod(pairs[pairs < n_neurons * n_neurons], n_neurons)
        yield Edges(source, target, np.where(source < n_excitatory, *weights), copy=False)
