"""A layered column of GLIF3 cells with the shape of the Allen Institute's V1 model, at any size.

Cell density and in-degrees stay the same as the column grows, and so do its rates.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from tickwise.cells import glif3
from tickwise.cells.model import Cell
from tickwise.models import sheet
from tickwise.models import v1_classes as v1
from tickwise.models.draws import CHUNK_EDGES, Draws, lognormal_quantiles, normal_quantiles
from tickwise.models.model import Model, check_size
from tickwise.network.cell_class import CellClass
from tickwise.network.network import Network
from tickwise.network.projection import Edges
from tickwise.stimuli import Bernoulli, Poisson

V1_NEURONS, V1_EDGES, V1_LGN_CELLS, V1_SIDE_UM = 66_658, 24_500_000, 17_400, 710.0
# An edge takes one tick, and one more for each of these distances that it exceeds.
DELAY_STEPS_UM = (100.0, 220.0)
RECURRENT_LOG_DEVIATION, INPUT_LOG_DEVIATION = 0.8, 0.25
LGN_RATE_HZ, LGN_KICK, LGN_TAU_MS, LGN_SPREAD_UM, FEWEST_LGN_CELLS = 8.0, 0.025, 2.0, 15.0, 200
BACKGROUND_RATE_HZ, BACKGROUND_TAU_MS, BACKGROUND_SOURCES, BACKGROUND_IN_DEGREE = 250.0, 1.5, 100, 4


@dataclass(frozen=True)
class _Bundle:
    """The edges that each source of one class sends to one class of targets."""

    targets: range
    out_degree: int
    mean_weight: float
    synapse_type: int


@dataclass(frozen=True)
class _Senders:
    rows: range
    spread_um: float
    bundles: list[_Bundle]


def column(n_neurons: int = 5000, *, seed: int = 0) -> Model:
    """Build a layered network with the size and structure of the Allen Institute's V1, fitted to no data.

    The population `v1` has 14 classes: `L1Vip`, `L23E`, `L23Pv`, `L23Sst`, `L23Vip`, and `E`, `Pv` and `Sst`
    in `L4`, `L5` and `L6`. It has the attribute `layer`, and 85% of it is excitatory. The cells lie in a
    square, 710 µm wide at V1's size, whose opposite sides are joined.

    Recurrent edges have normal offsets of 70 to 120 µm per axis, and log-normal weights. Their delay is 1
    tick up to 100 µm, 2 up to 220 µm, and 3 beyond. Synapses have four bases, of 1, 2, 4 and 8 ms, and a type
    for each connected pair of classes.

    Inputs have no delay. `lgn` is Bernoulli sources at 8 Hz, each onto a small patch: 17,400 at V1's size,
    and at least 200. `bkg` is 100 Poisson sources at 250 Hz, of which each cell has four.

    Args:
        n_neurons: From 100 to 10 million. V1's core has 66,658. Density and in-degrees do not depend on it: a
            small column repeats pairs instead of losing edges.
    """
    n_neurons = check_size("column", n_neurons, smallest=100)
    ends = [round(n_neurons * share) for share in accumulate(cells.share for cells in v1.CLASSES)]
    rows = dict(zip(v1.CLASSES, map(range, [0, *ends], ends), strict=False))
    side_um = V1_SIDE_UM * math.sqrt(n_neurons / V1_NEURONS)
    n_lgn = max(FEWEST_LGN_CELLS, V1_LGN_CELLS * n_neurons // V1_NEURONS)

    network = Network(dt_ms=1.0)
    layers = np.array(["2/3" if cells.name[1] == "2" else cells.name[1] for cells in rows], object)
    attributes = {"layer": layers.repeat(list(map(len, rows.values())))}
    network.add_population("v1", n_neurons, _cells(rows), attributes=attributes)
    network.add_input("lgn", n_lgn)
    network.add_input("bkg", BACKGROUND_SOURCES)
    wiring = {"v1": _recurrent_wiring(rows), "lgn": _lgn_wiring(rows, n_lgn)}
    for source, (senders, taus_ms) in wiring.items():
        n_edges = sum(len(sender.rows) * bundle.out_degree for sender in senders for bundle in sender.bundles)
        edges = partial(_local_edges, senders, side_um, source, seed)
        network.connect(source, "v1", edges, n_edges=n_edges, basis=[v1.basis_row(tau) for tau in taus_ms])
    network.connect("bkg", "v1", _background_edges(rows, seed), basis=[v1.basis_row(BACKGROUND_TAU_MS)])

    inputs = {
        "lgn": Bernoulli(LGN_RATE_HZ, stream="lgn/visual"),
        "bkg": Poisson(BACKGROUND_RATE_HZ, stream="bkg/background"),
    }
    classes = tuple(
        CellClass(cells.name, "v1", members, cells.kind == "E") for cells, members in rows.items()
    )
    return Model("column", network, inputs, classes, duration_ms=1000.0, dtype="float32", seed=seed)


def _cells(rows: dict[v1.ColumnClass, range]) -> Cell:
    sizes = [len(members) for members in rows.values()]
    parameters = {
        name: np.repeat([getattr(cells, name) for cells in rows], sizes, axis=0)
        for name in ("C_m", "g", "E_L", "V_th", "t_ref", "asc_amps")
    }
    return glif3(**parameters, asc_decay=v1.ASC_DECAY_PER_MS, tau_basis=v1.TAU_BASIS_MS)


def _recurrent_wiring(rows: dict[v1.ColumnClass, range]) -> tuple[list[_Senders], list[float]]:
    """Return the senders, and the time constant of each synapse type: one per connected pair of classes."""
    relative_total = math.fsum(t.share * v1.relative_in_degree(s, t) for s in rows for t in rows)
    in_degree_gain = V1_EDGES / V1_NEURONS / relative_total
    senders, taus_ms = [], list[float]()
    for source, sources in rows.items():
        bundles = []
        for target, targets in rows.items():
            in_degree = in_degree_gain * v1.relative_in_degree(source, target)
            out_degree = round(in_degree * len(targets) / len(sources))
            if out_degree:
                tau_ms = v1.recurrent_tau_ms(source, target)
                weight = v1.weight_of_kick(v1.PATHWAYS[source.kind, target.kind].kick, tau_ms, target)
                bundles.append(_Bundle(targets, out_degree, weight, len(taus_ms)))
                taus_ms.append(tau_ms)
        senders.append(_Senders(sources, v1.SPREAD_UM[source.kind], bundles))
    return senders, taus_ms


def _lgn_wiring(rows: dict[v1.ColumnClass, range], n_lgn: int) -> tuple[list[_Senders], list[float]]:
    """An LGN axon branches in so small a patch that it meets many of its targets more than once."""
    bundles = [
        _Bundle(
            targets,
            round(target.lgn_in_degree * len(targets) / n_lgn),
            v1.weight_of_kick(LGN_KICK, LGN_TAU_MS, target),
            synapse_type=0,
        )
        for target, targets in rows.items()
    ]
    return [_Senders(range(n_lgn), LGN_SPREAD_UM, bundles)], [LGN_TAU_MS]


def _local_edges(senders: list[_Senders], side_um: float, population: str, seed: int) -> Iterator[Edges]:
    """Send each edge to the cell that lies at a normally distributed offset from its source."""
    draws = Draws(seed, f"{population} edges")
    recurrent = population == "v1"
    strengths = lognormal_quantiles(RECURRENT_LOG_DEVIATION if recurrent else INPUT_LOG_DEVIATION)
    for sender in senders:
        offsets_um = normal_quantiles(0.0, sender.spread_um)
        offsets = sheet.as_steps(offsets_um, side_um)
        squares_um2 = (offsets_um * offsets_um).astype(np.float32)
        x, y = sheet.positions(len(sender.rows))
        out_degrees = [bundle.out_degree for bundle in sender.bundles]
        types = np.repeat([bundle.synapse_type for bundle in sender.bundles], out_degrees).astype(np.int32)
        mean_weights = np.repeat([bundle.mean_weight for bundle in sender.bundles], out_degrees)
        sources_per_chunk = max(1, CHUNK_EDGES // len(types))
        for first in range(0, len(sender.rows), sources_per_chunk):
            part = slice(first, first + sources_per_chunk)
            source = np.array(sender.rows[part], np.int32)[:, None]
            shape = (len(source), len(types))
            along_x, along_y, strength = draws.table_rows((3, *shape))
            ends = x[part, None] + offsets[along_x], y[part, None] + offsets[along_y]
            target = _targets(*ends, sender, avoided=source if recurrent else None)
            square_um2 = squares_um2[along_x] + squares_um2[along_y]
            yield Edges(
                np.repeat(source, len(types)),
                target.ravel(),
                (strengths[strength] * mean_weights).astype(np.float32).ravel(),
                # As in DPointNet, inputs arrive without delay.
                _delay_ticks(square_um2.ravel()) if recurrent else 0,
                synapse_type=np.tile(types, len(source)),
                copy=False,
            )


def _targets(x: np.ndarray, y: np.ndarray, senders: _Senders, avoided: np.ndarray | None) -> np.ndarray:
    """Find the cell at each [source, edge] point. An edge to the `avoided` cell moves to its neighbour."""
    target = np.empty(x.shape, np.int32)
    start = 0
    for bundle in senders.bundles:
        part = np.s_[:, start : start + bundle.out_degree]
        start += bundle.out_degree
        cell = sheet.cell_at(x[part], y[part], len(bundle.targets))
        if avoided is not None and bundle.targets == senders.rows:
            cell = (cell + (cell == avoided - bundle.targets.start)) % len(bundle.targets)
        target[part] = bundle.targets.start + cell
    return target


def _delay_ticks(square_um2: np.ndarray) -> np.ndarray:
    ticks = np.ones(len(square_um2), np.int32)
    for distance_um in DELAY_STEPS_UM:
        ticks += square_um2 > distance_um * distance_um
    return ticks


def _background_edges(rows: dict[v1.ColumnClass, range], seed: int) -> Edges:
    """Give each cell one source from each quarter of the background, so that its four are distinct."""
    draws = Draws(seed, "bkg edges")
    means = [v1.weight_of_kick(cells.background_kick, BACKGROUND_TAU_MS, cells) for cells in rows]
    mean_weights = np.repeat(means, [BACKGROUND_IN_DEGREE * len(members) for members in rows.values()])
    target, quarter = np.divmod(np.arange(len(mean_weights), dtype=np.int32), BACKGROUND_IN_DEGREE)
    per_quarter = BACKGROUND_SOURCES // BACKGROUND_IN_DEGREE
    source = quarter * per_quarter + draws.below(per_quarter, len(target))
    weight = mean_weights * draws.from_table(lognormal_quantiles(INPUT_LOG_DEVIATION), len(target))
    return Edges(source, target, weight.astype(np.float32), delay_ticks=0)
