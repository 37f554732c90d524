"""The parts of a run that do not get faster with more cores.

Each part shows its serial time, plus what its threaded sections would take on that many cores. The share
and the speed-up are beside the least CPU time of any plan, which is mostly that for one core.
"""

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Bench

from tickwise import models

CORE_COUNTS = (16, 128)


def _works(bench: Bench, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    scale, second = float(os.environ.get("TICKWISE_MICROCIRCUIT_SCALE", "0.1")), bench.duration_ms(1000)
    yield (
        f"Microcircuit at {scale:.0%}, 1 s",
        {"model": "microcircuit", "scale": scale, "duration_ms": second},
    )
    config = str(models.microcircuit(0.1).write(folder / "microcircuit"))
    yield "Microcircuit at 10% from SONATA, 1 s", {"model": "sonata", "config": config, "duration_ms": second}
    v1 = {"folder": bench.data_path("dpointnet/v1_5k"), "batch_size": 32, "n_ticks": round(second / 10)}
    for name in ("forward", "update"):
        yield f"v1_5k {name}, batch 32, 100 ticks", {"model": f"v1_{name}", **v1}


def serial_shares(bench: Bench) -> list[dict[str, str]]:
    """CPU time outside threads, and the speed-up that it allows. $TICKWISE_MICROCIRCUIT_SCALE sets a size."""
    rows, alone = [], dataclasses.replace(bench, commit=None)
    with tempfile.TemporaryDirectory() as folder:
        for name, work in _works(bench, Path(folder)):
            one, *runs = (
                alone.measure("serial_shares", ["tickwise"], n_cores=n_cores, **work)["tickwise"]
                for n_cores in (1, *CORE_COUNTS)
            )
            least = min(run["seconds"] for run in (one, *runs))
            for n_cores, run in zip(CORE_COUNTS, runs, strict=True):
                parts = {
                    f"{part.capitalize()} (ms)": f"{1e3 * serial:.1f} + {1e3 * run['shared_out'][part]:.1f}"
                    for part, serial in run["serial"].items()
                }
                on_cores = sum([*run["serial"].values(), *run["shared_out"].values()])
                rows.append(
                    {"Work": name, "Cores": str(n_cores), "One core (s)": f"{least:.3g}"}
                    | parts
                    | {
                        "Serial share": f"{sum(run['serial'].values()) / least:.1%}",
                        "Speed-up allowed": f"{least / on_cores:.1f}×",
                    }
                )
    return rows
