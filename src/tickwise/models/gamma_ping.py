"""Pyramidal-interneuron network gamma (PING): excitation recruits inhibition, which then silences it."""

from tickwise.cells import coba_lif
from tickwise.errors import InputError
from tickwise.models.model import Model, check_size
from tickwise.network.cell_class import CellClass
from tickwise.network.initialisers import Uniform
from tickwise.network.network import Network
from tickwise.stimuli import Poisson

DT_MS = 0.1
DELAY_MS = 1.0
# The projections are dense, so memory grows with the square of the size.
MAX_NEURONS = 20_000
CELLS = {
    "E": {"tau_mem_ms": 20.0, "capacitance_nf": 1.0, "refractory_ms": 3.0},
    "I": {"tau_mem_ms": 5.0, "capacitance_nf": 0.5, "refractory_ms": 1.5},
}
N_DRIVERS = 100
DRIVE_HZ = 100.0
# The mean of all weights from a population onto one cell, added up.
TOTAL_US = {("drive", "E"): 0.325, ("E", "E"): 0.032, ("E", "I"): 0.3, ("I", "E"): 0.6, ("I", "I"): 0.05}


def ping(n_neurons: int = 1000, *, seed: int = 0) -> Model:
    """Build a dense network of snnlab's PING cells, which oscillates near 40 Hz at every size.

    A volley of `E` (80% of the cells) recruits `I`, whose inhibition silences `E` until it has decayed. Most
    cells fire once per cycle. `drive` is 100 Poisson sources at 100 Hz, onto `E`. Weights are uniform from 0,
    and delays between cells are 1 ms.

    `E` has 20 ms, 1 nF and a refractory time of 3 ms, and `I` has 5 ms, 0.5 nF and 1.5 ms.

    Args:
        n_neurons: From 50 to 20,000.
    """
    n_neurons = check_size("ping", n_neurons, smallest=50)
    if n_neurons > MAX_NEURONS:
        raise InputError(f"ping has n_neurons {n_neurons:,}; it is dense, so give at most {MAX_NEURONS:,}")
    sizes = {"E": 4 * n_neurons // 5, "I": n_neurons - 4 * n_neurons // 5}
    network = Network(DT_MS, seed=seed)
    network.add_input("drive", N_DRIVERS)
    for name, size in sizes.items():
        network.add_population(name, size, coba_lif(**CELLS[name]))
    for (source, target), total_us in TOTAL_US.items():
        network.connect_dense(
            source,
            target,
            Uniform(0.0, 2 * total_us / network.populations[source].size),
            delay_ms=DT_MS if source == "drive" else DELAY_MS,
            port="inhibitory" if source == "I" else "excitatory",
            sign=1,
            self_connections=source != target,
        )
    classes = tuple(CellClass(name, name, range(size), name == "E") for name, size in sizes.items())
    inputs = {"drive": Poisson(DRIVE_HZ, stream="drive/poisson")}
    return Model("ping", network, inputs, classes, duration_ms=1000.0, dtype="float32", seed=seed)
