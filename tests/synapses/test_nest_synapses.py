"""Recurrent plastic networks give exactly NEST 3.10's spikes, and its voltages and weights to rounding."""

import json
from itertools import groupby
from operator import itemgetter

import h5py
import numpy as np
import pytest
from shared_data import data_path

import tickwise
from tickwise import Edges, Network, Recording, WeightRecording, cells, simulate, synapses
from tickwise.stimuli import SpikeTrains

DT_MS, EARLY_TICKS = 0.1, 200
NEST_NAMES = {"w": "weight", "x": "x", "u": "u"}


def listed(node_ids, times_ms):
    return sorted(zip(node_ids.tolist(), np.rint(times_ms / DT_MS).astype(int).tolist(), strict=True))


def values_after(run, wanted):
    """Return each edge's variable after the tick that it has in `wanted[projection, variable]`.

    A sample ends a chunk, and comes again at every multiple of its tick. So early ones get a short run.
    """
    asked = [(*key, int(tick)) for key, ticks in wanted.items() for tick in np.unique(ticks)]
    found = {key: np.full(len(ticks), np.nan) for key, ticks in wanted.items()}
    for _, stretch in groupby(sorted(asked, key=itemgetter(2)), lambda entry: entry[2] < EARLY_TICKS):
        recordings = [
            WeightRecording(
                name, variable, edges=np.flatnonzero(wanted[name, variable] == tick), every_ticks=tick + 1
            )
            for name, variable, tick in stretch
        ]
        result = run(duration_ms=recordings[-1].every_ticks * DT_MS, recordings=recordings)
        for recording, samples in zip(recordings, result.recordings, strict=True):
            found[recording.projection, recording.variable][recording.edges] = samples[0, 0]
    return found


def assert_nests(folder, network, run, file_rows, spikes):
    """`file_rows` has, for each plastic projection, its edges' rows among those from the same population."""
    voltages, weights = (np.load(folder / f"expected/{name}.npz") for name in ("vm", "weights"))
    result = run(recordings=[Recording("net", rows=voltages["node_ids"].astype(int), every_ticks=20)])
    assert listed(result.spikes["net"].node_ids, result.spikes["net"].times_ms) == listed(*spikes)
    assert np.abs(result.recordings[0][0, : len(voltages["v_mV"])] - voltages["v_mV"]).max() < 1e-6
    wanted = {}
    for projection in network.plastic_projections:
        source, model = projection.source, projection.synapse.model
        # NEST's value is the one just after the edge's last presynaptic spike.
        fired = result.input_spikes(source.name) if source.is_input else result.spikes["net"]
        last = np.full(source.size, result.ticks[-1] if model.every_tick else 0)
        counted = fired.times_ms < weights["last_spike_ms"] + DT_MS / 2
        np.maximum.at(last, fired.row[counted], fired.tick[counted])
        for variable in NEST_NAMES.keys() & set(model.variables):
            wanted[projection.name, variable] = last[projection.all_edges().source]
    for (name, variable), ours in values_after(run, wanted).items():
        theirs = weights[f"{network.projections[name].source.name}_{NEST_NAMES[variable]}"]
        assert np.abs(ours - theirs[file_rows[name]]).max() < 1e-9 * np.nanmax(np.abs(theirs))
    assert sum(map(len, wanted.values())) > 100


@pytest.mark.parametrize(
    "case", ["stdp", "stdp_input", "stdp_pl", "stdp_triplet", "vogels", "tsodyks", "parrot"]
)
def test_configs(case):
    folder = data_path(f"nest_models/{case}")
    job = tickwise.load(folder / "config.json")
    rows = {name: file.file_rows(n) for file in job.plastic_edges.values() for n, name in file.names.items()}
    with h5py.File(folder / "expected/spikes.h5") as file:
        spikes = file["spikes/net/node_ids"][()], file["spikes/net/timestamps"][()]
    assert_nests(folder, job.network, lambda **options: job.simulate(threads=1, **options), rows, spikes)


@pytest.mark.parametrize("name", ["stdp_pl_common", "stdp_dopamine"])
def test_what_pointnet_cannot_express(name):
    folder = data_path(f"nest_models/{name}")
    case, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "inputs.npz")
    network, groups, tau_minus = Network(DT_MS), [], np.zeros(len(arrays["cell_type"]))
    for index, kind in enumerate(case["cell_types"]):
        rows = np.flatnonzero(arrays["cell_type"] == index)
        tau_minus[rows], _ = kind["params"].pop("tau_minus", 20.0), kind["params"].pop("tau_minus_triplet", 0)
        groups.append((getattr(cells, kind["model"])(**kind["params"]), rows))
    network.add_population("net", len(tau_minus), groups)
    network.add_input("drive", case["n_inputs"])
    file_rows, shared = {}, {"tau_minus": tau_minus}
    if transmitter := case.get("volume_transmitter"):
        released = synapses.VolumeTransmitter(
            "net", transmitter["source_cells"], delay_ms=transmitter["delay"]
        )
        shared["volume_transmitter"] = released
    for source in ("net", "drive"):
        for index, kind in enumerate(case["edge_types"]):
            rows, model = (
                np.flatnonzero(arrays[f"{source}_type"] == index),
                getattr(synapses, kind["model"], None),
            )
            *columns, delay_ms = (
                arrays[f"{source}_{key}"][rows] for key in ("source", "target", "weight", "delay")
            )
            synapse = model and model(**case["common"][model.name], **kind["params"], **shared)
            edges = Edges(*columns, np.rint(delay_ms / DT_MS).astype(int))
            if len(rows):
                file_rows[network.connect(source, "net", edges, synapse=synapse).name] = rows
    inputs = {"drive": SpikeTrains.from_ms([(arrays["input_times_ms"], arrays["input_ids"])])}
    theirs = np.load(folder / "expected/spikes.npz")

    def run(duration_ms=case["tstop"], **options):
        return simulate(network, duration_ms, inputs=inputs, threads=1, **options)

    assert_nests(folder, network, run, file_rows, (theirs["node_ids"], theirs["times_ms"]))


def test_parrots_and_repeated_spikes_have_the_reference_engines_bits():
    job = tickwise.load(data_path("nest_models/parrot/config.json"))
    assert len({job.simulate(duration_ms=40.0, engine=engine).digest for engine in ("cpu", "reference")}) == 1
