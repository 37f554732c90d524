"""Deep Potential cases, on water with a compressed `se_e2_a` model. They need the `potential` extra."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import Bench, Measurement

OLD_PROCESSOR = {
    "TICKWISE_CPU_NAME": "generic",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    "OPENBLAS_CORETYPE": "Nehalem",
}
SIDES = ["tickwise", "deepmd"]


def deep_potential(bench: Bench) -> list[dict[str, str]]:
    """The tabulated operator and the whole model on 1,536 atoms of water, beside DeePMD-kit."""
    files, n_calls = _files(bench), 3 if bench.quick else 21
    with tempfile.TemporaryDirectory() as folder:
        operator = bench.measure(
            "tabulate", SIDES, inputs=_write_operator_inputs(folder, **files), n_calls=n_calls
        )
        model = bench.measure("water_forces", SIDES, folder=folder, repeats=2, n_calls=n_calls, **files)
    rows = [
        _comparison(
            f"Operator, forward + gradient, {dtype} (ms)",
            [(s, 1e3 * np.array(s[dtype])) for s in operator.values()],
        )
        for dtype in ("float64", "float32")
    ]
    difference = np.ptp([side["forces"] for side in model.values()], axis=0).max()
    work = "Energy, forces and virial (µs per atom)" + f"; forces within {difference:.0e} eV/Å" * (
        len(model) > 1
    )
    return [*rows, _comparison(work, [(s, np.array([1e6 * s["seconds"] / 1536])) for s in model.values()])]


def potential_scaling(bench: Bench) -> list[dict[str, str]]:
    """A Deep Potential's time and memory from 1,536 to 139,968 atoms."""
    runs = {
        192 * repeats**3: bench.measure(
            "water_forces", SIDES[:1], repeats=repeats, n_calls=n_calls, **_files(bench)
        )["tickwise"]
        for repeats, n_calls in ((2, 11), (3, 5), (4, 3), (6, 1), (8, 1), (9, 1))[
            : 3 if bench.quick else None
        ]
    }
    return [
        {
            "Water atoms": f"{n_atoms:,}",
            "µs per atom": f"{1e6 * run['seconds'] / n_atoms:.1f}",
            "Peak memory (MiB)": f"{run['peak_bytes'] / 2**20:.0f}",
        }
        for n_atoms, run in runs.items()
    ]


def potential_nve(bench: Bench) -> list[dict[str, str]]:
    """1,000 NVE steps of water: all threads, one, an imitated old CPU, and DeePMD-kit. It takes minutes."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = _files(bench) | {"folder": folder, "n_steps": 100 if bench.quick else 1000}
        runs = [(_name(run), run) for run in bench.measure("water_nve", SIDES, **arguments).values()]
        single = replace(bench, threads=1).measure("water_nve", SIDES[:1], **arguments)["tickwise"]
        with patch.dict(os.environ, OLD_PROCESSOR):
            old = replace(bench, repeat=1).measure("water_nve", SIDES[:1], **arguments)["tickwise"]
    runs[1:1] = [(_name(single), single), (f"{_name(old)}, imitated old CPU", old)]
    return [
        {
            "NVE, 192 atoms": name,
            "Seconds": f"{run['seconds']:.3g}",
            "Range of total energy (eV)": f"{np.ptp(run['energies']):.6f}",
            "Last minus first (eV)": f"{run['energies'][-1] - run['energies'][0]:.6f}",
            "Digest": run["digest"][:12],
        }
        for name, run in runs
    ]


def _files(bench: Bench) -> dict[str, str]:
    return {
        "model": bench.data_path("deepmd/water_se_e2_a.dp"),
        "frames": bench.data_path("deepmd/water_frames.extxyz"),
    }


def _name(side: Measurement) -> str:
    return f"{side['label']}, {side['threads']} thread{'s' * (side['threads'] > 1)}"


def _comparison(work: str, sides: list[tuple[Measurement, np.ndarray]]) -> dict[str, str]:
    shown = [" + ".join(f"{part:.3g}" for part in parts) for _, parts in sides]
    row = {"Deep Potential, 1,536 atoms": work, "Tickwise": shown[0]}
    for peer, parts in sides[1:]:
        row |= {
            "Peer": _name(peer),
            "Peer's time": shown[1],
            "Speed-up": f"{parts.sum() / sides[0][1].sum():.1f}×",
        }
    return row


def _write_operator_inputs(folder: str, model: str, frames: str) -> list[str]:
    """Write what the model passes to the operator, for the block of each neighbour type."""
    import ase.io

    from tickwise.potential import DeepPotential, environment, images, neighbours
    from tickwise.potential.model.files import read_model

    water, atoms = read_model(Path(model)), ase.io.read(frames, 0) * 2
    types, centres = (
        np.array([water.elements.index(symbol) for symbol in atoms.symbols]),
        np.arange(len(atoms)),
    )
    nearby = images.sorted_images(atoms.positions, atoms.cell.array, atoms.pbc, water.switch.cutoff)
    found = neighbours.find_neighbours(water, nearby, types, centres)
    rows = environment.empty_rows(found.atoms.shape)
    scaling = environment.Scaling(water.switch, water.mean, 1 / water.spread, water.is_included, False)
    environment.fill_rows(scaling, types, centres, found, rows)
    dy, paths = np.random.default_rng(0).uniform(-1, 1, (len(atoms), 4, water.n_channels)), []
    for table, slots in zip(DeepPotential(model).tables, water.blocks, strict=True):
        paths.append(f"{folder}/block_{slots.start}.npz")
        block = (np.ascontiguousarray(array[:, slots]) for array in (rows.x, rows.em))
        np.savez(paths[-1], table.table, table.table_info, *block, dy)
    return paths
