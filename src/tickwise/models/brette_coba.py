"""The conductance-based benchmark of Brette et al. 2007, J Comput Neurosci 23:349."""

import numpy as np

from tickwise.cells import iaf_cond_exp
from tickwise.models.brette_cuba import random_network
from tickwise.models.draws import Draws
from tickwise.models.model import Model, check_size

EXCITATORY_NS = np.float32(6.0)
INHIBITORY_NS = np.float32(-67.0)
CELL = {
    "C_m": 200.0,
    "g_L": 10.0,
    "E_L": -60.0,
    "V_th": -50.0,
    "V_reset": -60.0,
    "t_ref": 5.0,
    "E_ex": 0.0,
    "E_in": -80.0,
    "tau_syn_ex": 5.0,
    "tau_syn_in": 10.0,
}
# Random conductances start the activity, which then sustains itself.
START_RANGES = {"V_m": (-60.0, -50.0), "g_ex": (0.0, 40.0), "g_in": (0.0, 200.0)}


def coba(n_neurons: int = 4000, *, seed: int = 0) -> Model:
    """Build the conductance-based benchmark of Brette et al. 2007, wired as `cuba` is.

    Weights are 6 and 67 nS. Random conductances at the start set off activity that sustains itself at about
    20 Hz. With under 4,000 cells it may die out.
    """
    n_neurons = check_size("coba", n_neurons, smallest=100)
    start = {
        name: low + (high - low) * Draws(seed, f"start {name}").uniform(n_neurons)
        for name, (low, high) in START_RANGES.items()
    }
    return random_network(
        "coba", n_neurons, iaf_cond_exp(**CELL, **start), (EXCITATORY_NS, INHIBITORY_NS), seed
    )
