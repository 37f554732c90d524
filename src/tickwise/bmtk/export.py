"""Writing a network as SONATA, with a config that gives the same digest."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tickwise import cells
from tickwise.bmtk.export_edges import MAX_BYTES_PER_EDGE, SYNAPSE_MODELS_DIR, write_edges
from tickwise.bmtk.export_inputs import spike_bytes, write_inputs
from tickwise.bmtk.export_nodes import (
    CELL_MODELS_DIR,
    GLIF3_FILE_PARAMETERS,
    require_writable_attributes,
    write_nodes,
)
from tickwise.bmtk.export_synapses import kept_by_cells
from tickwise.engines.tasks import bind_stimuli
from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.snapshots import one_time_ticks
from tickwise.numerics.dtypes import compute_dtype
from tickwise.numerics.ticks import MAX_TICKS, nearest_ticks, to_ms
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.resources import size_text
from tickwise.sonata.export_folder import export_folder, write_json
from tickwise.stimuli.base import Stimulus, with_inputs

CONFIG_NAME = "config.json"

# What a DPointNet config gives once, for all cells.
_GLIF3_OPTIONS = (
    "tau_basis",
    "voltage_gradient_kept",
    "hard_reset",
    "detach_reset",
    "detach_asc_reset",
    "float32_voltage",
)


@ieee_mode()
def write_sonata(
    network: Network,
    folder: str | os.PathLike[str],
    *,
    duration_ms: float | None = None,
    inputs: Mapping[str, Stimulus] | None = None,
    dtype: DTypeLike = "float64",
    seed: int = 0,
    simulator: str | None = None,
    training: Mapping[str, Any] | None = None,
) -> Path:
    """Write a network's nodes, edges and inputs, and a config that runs them to the digest of `simulate`.

    Readouts, recordings, `sign` and a projection's `dtype` are not written; `save_network` keeps them. No
    file takes its name until all are whole, and one is replaced only if Tickwise wrote it and it is
    unchanged. `docs/reference/export.md` says which networks BMTK can run.

    Each group of cells, `pop_name` and `ei` gets a node type. Values that differ between its cells are lists
    in its parameter file; for DPointNet, each set of parameters is a type. Attributes become columns, in
    which the texts `NULL` and `none` come back as missing. `model_type`, `model_template`, `model_processing`
    and `dynamics_params` are made anew, and so is `node_type_id` if a type has to be split.

    Each projection that has edges gets a file, with its rounded start weights, and an edge type for each
    receptor and row of the basis. Synapse parameters that differ between edges are `dynamics_params`
    datasets. `tau_minus` goes to the files of NEST's cells, if all synapses onto them agree on it.

    Args:
        network: Its populations may have no `dtype` but the run's, and no name may hold `/` or `$`. An
            attribute is refused if it is spelt nearly like a SONATA column, or contradicts the cell parameter
            of its name: put `_` in front of it.
        folder: Where to write it.
        duration_ms: The default is a second.
        inputs: They become spike files of the first trial. A `Poisson` or `Bernoulli` with one rate, a
            `stream` named `POPULATION/NAME` and no other option becomes a random input of the config, which
            BMTK's PointNet does not have.
        dtype: As for `simulate`.
        seed: As for `simulate`.
        simulator: `"PointNet"` or `"DPointNet"`. The default is DPointNet where that is exact. It holds one
            group of `glif3` cells with the default `v_init` and `input_gain`, and input edges without delay.
            Its weights are ours times `V_th − E_L`, and the way back can change a last bit. Asking for it, or
            for `training`, accepts that.
        training: A section to put in a DPointNet config.

    Returns:
        The config's path.
    """
    if not isinstance(network, Network) or not network.n_cells:
        raise InputError(
            f"write_sonata takes a Network that has cells; for a module, pass to_network(): {network!r:.60}"
        )
    if simulator not in (None, "PointNet", "DPointNet") or (training and simulator == "PointNet"):
        raise InputError(f"simulator is {simulator!r}; use DPointNet, or without training PointNet")
    path, run_dtype = Path(folder), compute_dtype(dtype)
    if duration_ms is None:
        duration_ms = float(to_ms(nearest_ticks(1000.0, network.dt_ms), network.dt_ms))
    n_ticks = one_time_ticks(duration_ms, network.dt_ms, "the duration")
    if not 0 < n_ticks <= MAX_TICKS:
        raise InputError(f"the duration is {duration_ms} ms; it must be 1 to {MAX_TICKS:,} ticks")
    bound = bind_stimuli(network, with_inputs({}, inputs), seed)
    _require_writable(network, run_dtype)
    with export_folder(path) as files:
        config_path = files.add(CONFIG_NAME)
        _require_disk(network.n_edges, spike_bytes(bound, n_ticks), path)
        for_dpointnet = _is_for_dpointnet(network, "DPointNet" if training else simulator)
        nodes = [
            write_nodes(files, population, kept_by_cells(network, population), for_dpointnet)
            for population in network.populations.values()
        ]
        edges = [
            write_edges(files, network, p, for_dpointnet) for p in network.projections.values() if p.n_edges
        ]
        entries = write_inputs(files, bound, n_ticks, for_dpointnet)
        run = {"dt": network.dt_ms, "dtype": run_dtype.name}
        if for_dpointnet:
            run |= {"seq_len": n_ticks, "batch_size": 1, "default_seed": int(seed)}
            # The cells are those of 1.2.0, even if an option or the training has a later key.
            run["dpointnet_version"] = "1.2.0"
            sections = _dpointnet_sections(network, list(entries)) | (
                {"training": training} if training else {}
            )
        else:
            # With precise times, NEST may put a time on the grid into the next tick.
            run |= {"tstop": float(duration_ms), "random_seed": int(seed), "precise_times": False}
            sections = {"target_simulator": "NEST"}
        components = {"point_neuron_models_dir": CELL_MODELS_DIR}
        components |= {"synaptic_models_dir": SYNAPSE_MODELS_DIR} if edges else {}
        config = {
            "manifest": {"$BASE_DIR": "${configdir}"},
            "run": run,
            **sections,
            "inputs": entries,
            "output": _located({"output_dir": "output"})
            | {"log_file": "log.txt", "spikes_file": "spikes.h5"},
            "components": _located(components),
            "networks": {"nodes": list(map(_located, nodes)), "edges": list(map(_located, edges))},
        }
        write_json(config_path, config)
    return path / CONFIG_NAME


def _located(files: Mapping[str, str]) -> dict[str, str]:
    return {key: f"$BASE_DIR/{name}" for key, name in files.items()}


def _dpointnet_sections(network: Network, input_names: list[str]) -> dict[str, Any]:
    cell = network.cell_populations[0].groups[0].cell.parameters
    options = {
        "cell_model": "GLIF3Cell",
        "tau_basis": np.atleast_2d(cell["tau_basis"])[0].tolist(),
        "hard_reset": bool(cell["hard_reset"]),
        "voltage_gradient_dampening": 1.0 - float(np.ravel(cell["voltage_gradient_kept"])[0]),
        "max_delay": None,
    }
    options |= {name: False for name in ("detach_reset", "detach_asc_reset") if not cell[name]}
    options |= {"state_precision": "selective"} if cell["float32_voltage"] else {}
    inference = {"inputs": input_names, "initial_state": {"module": "zero_state"}}
    return {"target_simulator": "RNN", "rnn_cell_params": options, "inference": inference}


def _is_for_dpointnet(network: Network, simulator: str | None) -> bool:
    if simulator == "PointNet":
        return False
    obstacle = next(_obstacles_to_dpointnet(network, must_be_exact=simulator is None), None)
    if obstacle and simulator:
        raise InputError(
            f"a DPointNet config, the only kind that trains, cannot hold this network: {obstacle}"
        )
    return obstacle is None


def _obstacles_to_dpointnet(network: Network, must_be_exact: bool) -> Iterator[str]:
    population, *others = network.cell_populations
    if others or [group.cell.model for group in population.groups] != [cells.glif3]:
        yield "its cells are not one group of glif3; train it with tickwise.training"
    for name, given in population.groups[0].cell.parameters.items():
        values, default = np.asarray(given), cells.glif3.defaults[name]
        if name in _GLIF3_OPTIONS:
            if values.ndim > np.ndim(default) and (values != values[0]).any():
                yield f"the cells of {population.name!r} differ in {name}; give them one value"
        elif name not in GLIF3_FILE_PARAMETERS and (values != default).any():
            yield f"{population.name!r} sets {name}; leave it at {default}"
    for name, projection in network.projections.items():
        if projection.synapse:
            yield f"the edges {name!r} have a {projection.synapse.model.name}; write it for PointNet"
        for chunk in projection.chunks() if must_be_exact or projection.source.is_input else ():
            if projection.source.is_input and chunk.delay_ticks.any():
                yield f"the input edges {name!r} have a delay; give them delay_ms=0"
            # The files hold pA, which the reader divides by the distance from rest to threshold.
            mv = population.per_cell("mv_per_unit")[chunk.target]
            if must_be_exact and (chunk.weight * mv / mv != chunk.weight).any():
                yield f"the weights of {name!r} would change in their last bit"


def _require_writable(network: Network, dtype: np.dtype) -> None:
    for name in (*network.populations, *network.projections):
        if name in ("", ".") or {"/", "$"} & set(name) or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name in SONATA; use printable text without / or $")
    for population in network.populations.values():
        require_writable_attributes(population)
        if population.dtype_under(dtype) != replace(population, dtype=None).dtype_under(dtype):
            raise InputError(
                f"{population.name!r} sets dtype, which a config cannot hold; write the network with that "
                "dtype for all cells, or use tickwise.save_network"
            )


def _require_disk(n_edges: int, input_bytes: int, path: Path) -> None:
    needed, free = MAX_BYTES_PER_EDGE * n_edges + input_bytes, shutil.disk_usage(path).free
    if needed > free:
        raise InputError(
            f"{n_edges:,} edges{' and the input spikes' * bool(input_bytes)} need up to {size_text(needed)}, "
            f"but {path} has {size_text(free)} free; use a smaller model, or another folder"
        )
