"""What is measured. A case is a function that returns table rows; add it to CASES.

`bench.measure(work, sides)` calls the function named `work` in workers/SIDE_worker.py, for each side.
"""

import math
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Bench, BenchmarkError, Measurement
from layer_cases import cell_layer
from limit_cases import kernel_limits
from operator_cases import sparse_projection
from plastic_cases import full_plastic, plastic
from potential_cases import deep_potential, potential_nve, potential_scaling
from rank_cases import rank_memory, rank_speed, rank_training
from serial_cases import serial_shares
from simulator_cases import linear_memory, pieces

from tickwise.models import brette_coba, brette_cuba, gamma_ping
from tickwise.models import potjans_microcircuit as potjans
from tickwise.models.v1_column import V1_NEURONS

Row = dict[str, str]


def point_450glifs(bench: Bench) -> list[Row]:
    """The Allen Institute's SONATA example, beside PointNet and NEST."""
    config = bench.data_path("sonata/point_450glifs/config.simulation.json")
    sides = bench.measure("sonata", ["tickwise", "nest"], config=config, duration_ms=bench.duration_ms(3000))
    return [_comparison("point_450glifs as shipped, float64", sides)]


def allen_l4(bench: Bench) -> list[Row]:
    """The layer 4 model with its weight functions, as whole commands, from the start of Python."""
    sides = bench.measure("run_script", ["tickwise", "nest"], model=bench.data_path("sonata/allen_l4"))
    return [_comparison("Allen layer 4, the whole command, float64", sides)]


def microcircuit(bench: Bench) -> list[Row]:
    """A tenth of the cortical microcircuit, beside NEST."""
    circuit = _describe_microcircuit(scale=0.1)
    sides = bench.measure(
        "microcircuit", ["tickwise", "nest"], duration_ms=bench.duration_ms(1000), **circuit
    )
    return [_comparison("Microcircuit at 10%, Poisson drive, 1 s, float64", sides)]


def cuba(bench: Bench) -> list[Row]:
    """The CUBA benchmark, beside Brian2's standalone C++."""
    duration_ms = bench.duration_ms(5000)
    sides = bench.measure("cuba", ["tickwise", "brian2"], duration_ms=duration_ms, **_describe_cuba())
    return [_comparison("CUBA, 5 s, float64", sides)]


def coba(bench: Bench) -> list[Row]:
    """The COBA benchmark, beside NEST. Both read the same files, and solve with the same rule."""
    with tempfile.TemporaryDirectory() as folder:
        config = str(brette_coba.coba().write(Path(folder) / "coba"))
        sides = bench.measure(
            "sonata", ["tickwise", "nest"], config=config, duration_ms=bench.duration_ms(1000)
        )
    return [_comparison("COBA, 1 s, float64", sides)]


def coba_lif(bench: Bench) -> list[Row]:
    """The COBA benchmark with a steady drive, by exponential Euler steps in float32. It has no peer."""
    sides = bench.measure("coba_lif", ["tickwise"], n_neurons=4000, duration_ms=bench.duration_ms(5000))
    return [_comparison("COBA with coba_lif, 5 s, float32", sides)]


def ping(bench: Bench) -> list[Row]:
    """A dense PING network, beside snnlab in compiled blocks."""
    populations = gamma_ping.ping(1000).network.populations
    description = {
        "dt_ms": gamma_ping.DT_MS,
        "delay_ms": gamma_ping.DELAY_MS,
        "drive_hz": gamma_ping.DRIVE_HZ,
        "cells": gamma_ping.CELLS,
        "sizes": {name: population.size for name, population in populations.items()},
        "projections": [(*ends, total_us) for ends, total_us in gamma_ping.TOTAL_US.items()],
    }
    arguments = {"n_neurons": 1000, "description": description, "duration_ms": bench.duration_ms(1000)}
    sides = bench.measure("ping", ["tickwise", "snnlab"], **arguments)
    return [_comparison("PING, 800 + 200 cells, dense, 1 s, float32", sides)]


def recurrent_lif(bench: Bench) -> list[Row]:
    """Forward and weight gradients of a recurrent layer, beside Spyx, snnTorch (compiled too) and snnlab."""
    n_ticks = round(bench.duration_ms(250))
    sides = bench.measure("recurrent_lif", ["tickwise", "spyx", "snntorch", "snnlab"], n_ticks=n_ticks)
    if "snntorch" in sides:
        sides["compiled"] = bench.measure("recurrent_lif", ["snntorch"], n_ticks=n_ticks, compiled=True)[
            "snntorch"
        ]
    return [
        {
            f"700 → 256 recurrent LIF → 20, batch 32, {n_ticks} ticks": _name(side),
            "Both passes (ms)": f"{1000 * side['seconds']:.3g}",
            "Hidden spikes per tick": f"{side['density']:.2%}",
            "Loss": f"{side['loss']:.5f}",
            "Time over Tickwise's": f"{side['seconds'] / sides['tickwise']['seconds']:.1f}×",
        }
        for side in sides.values()
    ]


def digits(bench: Bench) -> list[Row]:
    """examples/digits.py, beside snnlab's own network for the task, on the same spikes."""
    example = str(Path(__file__).resolve().parents[1] / "examples" / "digits.py")
    tensors = [tensor.numpy() for pair in runpy.run_path(example)["load_spikes"]() for tensor in pair]
    names = ("train_spikes", "train_labels", "test_spikes", "test_labels")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := f"{folder}/digits.npz", **dict(zip(names, tensors, strict=True)))
        sides = bench.measure("digits", ["tickwise", "snnlab"], example=example, data=data)
    return [
        {
            "Digits: 3 epochs of 128 cells; snnlab's 20 of 64": _name(side),
            "Training (s)": f"{side['seconds']:.3g}",
            "Test accuracy": f"{side['accuracy']:.1%}",
            "Time over Tickwise's": f"{side['seconds'] / sides['tickwise']['seconds']:.1f}×",
        }
        for side in sides.values()
    ]


def v1_5k(bench: Bench) -> list[Row]:
    """A batch of trials of a V1-like network, beside DPointNet in graph mode."""
    sides = bench.measure("v1_forward", ["tickwise", "dpointnet"], **_v1_batch(bench, 32, 100))
    return [_comparison("v1_5k, batch 32, 100 ticks, float32", sides)]


def v1_5k_update(bench: Bench) -> list[Row]:
    """A training update after the first, beside DPointNet's, with peak memory. The peer takes minutes."""
    rows = []
    for batch_size, n_ticks in ((32, 100), (8, 500)):
        sides = bench.measure("v1_update", ["tickwise", "dpointnet"], **_v1_batch(bench, batch_size, n_ticks))
        ours, peer = sides["tickwise"], sides.get("dpointnet")
        row = {"Work": f"v1_5k update, batch {batch_size}, {n_ticks} ticks, float32", **_update_row(ours)}
        if peer:
            row |= {"Peer": _name(peer), **_update_row(peer, "Peer's ")}
            row["Speed-up"] = f"{peer['seconds'] / ours['seconds']:.1f}×"
            row["Share of the memory"] = f"{ours['peak_bytes'] / peer['peak_bytes']:.0%}"
        rows.append(row)
    return rows


def learning_rules(bench: Bench) -> list[Row]:
    """An update by local rules, beside one by BPTT. No released peer has them."""
    return [
        {"Work": f"v1_5k update by {rule}, batch 8, 500 ticks, float32"}
        | _update_row(
            bench.measure("v1_update", ["tickwise"], rule=rule, **_v1_batch(bench, 8, 500))["tickwise"]
        )
        for rule in ("bptt", "eprop", "pair_stdp")
    ]


def column_update(bench: Bench) -> list[Row]:
    """Three updates of a column of V1's size, and each trial of the last run alone. It needs 6 GiB."""
    n_neurons, batch_size, n_ticks = (
        V1_NEURONS // (10 if bench.quick else 1),
        32,
        round(bench.duration_ms(500)),
    )
    arguments = {"n_neurons": n_neurons, "batch_size": batch_size, "n_ticks": n_ticks}
    run = bench.measure("column_update", ["tickwise"], **arguments)["tickwise"]
    if run["n_same_trials"] != batch_size:
        raise BenchmarkError(f"only {run['n_same_trials']} of {batch_size} trials fire as they do alone")
    return [
        {
            "Work": f"column of {n_neurons:,} cells and {run['n_edges']:,} edges, batch 32, {n_ticks} ticks",
            "Build (s)": f"{run['build_seconds']:.3g}",
            **_update_row(run),
            "Rate (Hz)": f"{run['rate_hz']:.2f}",
            "Trials as if alone": f"{run['n_same_trials']} of {batch_size}",
        }
    ]


def v1_losses(bench: Bench) -> list[Row]:
    """An update with all V1 losses and LGN input, beside one with a rate and a voltage loss."""
    return [_v1_losses_row(bench, 5000, 32, 100), _v1_losses_row(bench, 5000, 8, 500)]


def full_v1_losses(bench: Bench) -> list[Row]:
    """The same at V1's size. It needs 8 GiB."""
    return [_v1_losses_row(bench, V1_NEURONS // (10 if bench.quick else 1), 32, 500)]


def _v1_losses_row(bench: Bench, n_neurons: int, batch_size: int, n_ticks: int) -> Row:
    size = {"n_neurons": n_neurons, "batch_size": batch_size, "n_ticks": round(bench.duration_ms(n_ticks))}
    plain, full = (
        bench.measure("v1_losses_update", ["tickwise"], plain=plain, **size)["tickwise"]
        for plain in (True, False)
    )
    return {
        "Work": f"column of {n_neurons:,} cells, batch {batch_size}, {size['n_ticks']} ticks",
        "Plain update (s)": f"{plain['seconds']:.3g}",
        "All losses and LGN (s)": f"{full['seconds']:.3g}",
        "Ratio": f"{full['seconds'] / plain['seconds']:.2f}×",
        "LGN batch, of the update": f"{full['lgn_seconds'] / full['seconds']:.1%}",
        "Rates (Hz)": f"{plain['rate_hz']:.2f}, {full['rate_hz']:.2f}",
        "Peak memory (GiB)": f"{plain['peak_bytes'] / 2**30:.2f}, {full['peak_bytes'] / 2**30:.2f}",
    }


def full_microcircuit(bench: Bench) -> list[Row]:
    """Memory, build time, real-time factor and rates at full size. It needs 8 GiB."""
    duration_ms = bench.duration_ms(1500)
    # The first third lets the start state die away.
    arguments = {"scale": 1.0, "duration_ms": duration_ms, "warm_up_ms": duration_ms / 3}
    run = bench.measure("microcircuit", ["tickwise"], **arguments)["tickwise"]
    summary = {
        "Work": "Full microcircuit, Poisson drive, 1.5 s, float64",
        "Build (s)": f"{run['build_seconds']:.3g}",
        "Simulate (s)": f"{run['seconds']:.3g}",
        "Real-time factor": f"{run['seconds'] * 1000 / duration_ms:.3g}",
        "Peak memory (GiB)": f"{run['peak_bytes'] / 2**30:.2f}",
    }
    rates = [
        {
            "Population": name,
            "Rate in the last 1 s (Hz)": f"{run['rates_hz'][name]:.3f}",
            "Published (Hz)": f"{published_hz:.3f}",
            "Difference": f"{run['rates_hz'][name] / published_hz - 1:+.1%}",
        }
        for name, published_hz in zip(potjans.NAMES, potjans.PUBLISHED_RATES_HZ, strict=True)
    ]
    return [summary, *rates]


def start_up(bench: Bench) -> list[Row]:
    """The whole `tickwise run` command for 1 ms of model time, with an empty kernel cache and after it."""
    runs = {
        name: bench.measure("start_up", ["tickwise"], model=name)["tickwise"] for name in ("cuba", "column")
    }
    return [
        {
            "Start-up": name,
            "Empty cache (s)": f"{run['first_seconds']:.3g}",
            "Cached (s)": f"{run['seconds']:.3g}",
        }
        for name, run in runs.items()
    ]


CASES: dict[str, Callable[[Bench], list[Row]]] = {
    case.__name__: case
    for case in (
        point_450glifs,
        allen_l4,
        microcircuit,
        cuba,
        coba,
        coba_lif,
        ping,
        cell_layer,
        recurrent_lif,
        digits,
        v1_5k,
        v1_5k_update,
        learning_rules,
        column_update,
        v1_losses,
        full_v1_losses,
        full_microcircuit,
        plastic,
        full_plastic,
        rank_speed,
        rank_memory,
        rank_training,
        sparse_projection,
        deep_potential,
        potential_scaling,
        potential_nve,
        kernel_limits,
        pieces,
        linear_memory,
        start_up,
        serial_shares,
    )
}
DEFAULT_CASES = ("point_450glifs", "microcircuit", "cuba", "v1_5k")


def _comparison(work: str, sides: dict[str, Measurement]) -> Row:
    ours, *peers = sides.values()
    row = {"Work": work, "Tickwise (s)": f"{ours['seconds']:.3g}", "Spikes": f"{ours['spikes']:,}"}
    for peer in peers:
        row |= {
            "Peer": _name(peer),
            "Peer (s)": f"{peer['seconds']:.3g}",
            "Peer's spikes": f"{peer['spikes']:,}",
            "Speed-up": f"{peer['seconds'] / ours['seconds']:.1f}×",
        }
    return row


def _update_row(side: Measurement, owner: str = "") -> Row:
    row = {
        "update (s)": f"{side['seconds']:.3g}",
        "peak memory (GiB)": f"{side['peak_bytes'] / 2**30:.2f}",
        "losses": ", ".join(f"{loss:.6g}" for loss in side["losses"]),
    }
    return {owner + key if owner else key[0].upper() + key[1:]: value for key, value in row.items()}


def _name(side: Measurement) -> str:
    return f"{side['label']}, {side['threads']} thread{'s' * (side['threads'] > 1)}"


def _v1_batch(bench: Bench, batch_size: int, n_ticks: int) -> dict[str, Any]:
    folder = bench.data_path("dpointnet/v1_5k")
    return {"folder": folder, "batch_size": batch_size, "n_ticks": round(bench.duration_ms(n_ticks))}


def _describe_cuba() -> dict[str, Any]:
    """Give the peer the parameters from which it draws a network of its own."""
    weights_pa = [float(brette_cuba.EXCITATORY_PA), float(brette_cuba.INHIBITORY_PA)]
    peer = {"cell": brette_cuba.CELL, "in_degree": brette_cuba.MEAN_IN_DEGREE, "weights_pa": weights_pa}
    return {"n_neurons": 4000, "description": peer}


def _describe_microcircuit(scale: float) -> dict[str, Any]:
    """Give the peer the parameters from which it draws a network of its own."""
    model = potjans.microcircuit(scale)
    weight_gain = 1 / math.sqrt(scale)
    populations = {
        population.name: {
            "size": population.size,
            "cell": potjans.CELL | {"I_e": population.groups[0].cell.parameters["I_e"]},
            "start_mv": (potjans.START_MEAN_MV[index], potjans.START_DEVIATION_MV[index]),
            "drive_hz": float(model.inputs[f"{population.name}_drive"].rate_hz),
        }
        for index, population in enumerate(model.network.cell_populations)
    }
    projections = [
        {
            "source": p.source.name,
            "target": p.target.name,
            "n_edges": p.n_edges,
            "weight_pa": weight_gain * potjans.mean_weight_pa(p.source.name, p.target.name),
            "delay_ms": potjans.mean_delay_ms(p.source.name),
        }
        for p in model.network.projections.values()
        if not p.source.is_input
    ]
    peer = {
        "dt_ms": potjans.DT_MS,
        "populations": populations,
        "projections": projections,
        "weight_spread": potjans.WEIGHT_SPREAD,
        "delay_spread": potjans.DELAY_SPREAD,
        "drive": {"weight": weight_gain * potjans.EXCITATORY_PA, "delay": potjans.EXCITATORY_DELAY_MS},
    }
    return {"scale": scale, "description": peer}
