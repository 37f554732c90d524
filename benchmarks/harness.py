"""Running one measurement in a fresh process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import peer_python

WORKERS = Path(__file__).resolve().parent / "workers"

# What a worker reports: always `seconds`, `threads`, `peak_bytes` and `label`, and whatever its work adds.
Measurement = dict[str, Any]


class BenchmarkError(Exception):
    """A case cannot run. The other cases still do."""


@dataclass(frozen=True)
class Bench:
    threads: int
    repeat: int
    quick: bool
    skip_peers: bool
    peers: Path | None
    data: Path
    # Peers then run on all threads only, which halves the wait for those known to gain from them.
    skip_one_thread: bool = False
    # The files of another commit, which takes its turn with its own worker, and the rows that this gives.
    commit: Path | None = None
    commit_rows: list[dict[str, str]] = field(default_factory=list)

    def duration_ms(self, full_ms: float) -> float:
        return full_ms / 10 if self.quick else full_ms

    def data_path(self, relative: str) -> str:
        if not (self.data / relative).exists():
            raise BenchmarkError(f"{self.data / relative} is absent; name the reference models with --data")
        return str((self.data / relative).resolve())

    def measure(self, work: str, sides: list[str], **arguments: Any) -> dict[str, Measurement]:
        """Run the function `work` of each side's worker, and return each side's median run.

        Sides take turns, so that a change in the machine's load meets them alike. A peer gets the better of
        one thread and all of them.
        """
        runs: dict[tuple[str, int], list[Measurement]] = {}
        for side in sides:
            if side == "tickwise":
                runs |= {(name, self.threads): [] for name in (side, *["commit"] * bool(self.commit))}
            elif not self.skip_peers:
                runs |= {(side, threads): [] for threads in (1, self.threads)[self.skip_one_thread :]}
        for _ in range(self.repeat):
            for (side, threads), measured in runs.items():
                measured.append(self._run_worker(side, work, arguments | {"threads": threads}))
        medians = [
            (side, sorted(measured, key=_seconds)[len(measured) // 2]) for (side, _), measured in runs.items()
        ]
        best = {side: min((m for s, m in medians if s == side), key=_seconds) for side, _ in medians}
        if other := best.pop("commit", None):
            for key, name in (("first_seconds", f"{work}, first run"), ("seconds", work)):
                if key in other and key in best["tickwise"]:
                    now, then = best["tickwise"][key], other[key]
                    times = {"This tree (s)": f"{now:.3g}", "The commit (s)": f"{then:.3g}"}
                    self.commit_rows.append({"Work": name, **times, "Speed-up": f"{then / now:.2f}×"})
        return best

    def _run_worker(self, side: str, work: str, arguments: dict[str, Any]) -> Measurement:
        # The works compare CPUs, so no side may find a GPU.
        worker, variables = WORKERS / f"{side}_worker.py", os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        if side == "commit":
            # A work that is newer than the commit runs from this tree's worker, on the commit's package.
            of_commit = self.commit / "benchmarks" / "workers" / "tickwise_worker.py"
            worker = of_commit if work in of_commit.read_text() else WORKERS / of_commit.name
            variables["PYTHONPATH"] = str(self.commit / "src")
        try:
            python = sys.executable if side in ("tickwise", "commit") else peer_python(side, self.peers)
        except subprocess.CalledProcessError as error:
            raise BenchmarkError(f"{side} could not be installed: {error}") from None
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "measurement.json"
            command = [python, worker, work, json.dumps(arguments), report]
            run = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
            if run.returncode:
                raise BenchmarkError(f"{side} ended with status {run.returncode}:\n{run.stderr[-3000:]}")
            measurement = json.loads(report.read_text())
        print(
            f"{work}: {side}, threads {arguments['threads']}: {_seconds(measurement):.3g} s", file=sys.stderr
        )
        return measurement


def unpack_commit(name: str, folder: Path) -> Path:
    archive = folder / "commit.zip"
    if subprocess.run(["git", "archive", "--output", archive, name], cwd=WORKERS.parents[1]).returncode:
        sys.exit(f"--beside is {name!r}; name a commit of this repository")
    shutil.unpack_archive(archive, folder)
    return folder


def _seconds(measurement: Measurement) -> float:
    return measurement["seconds"]
