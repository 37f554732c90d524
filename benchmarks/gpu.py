"""Everything that needs a GPU, in eight minutes: digests at full size, times, traffic, routes and tests.

Each step has a process of its own, so a failure or a hang costs only that step. All findings go into one
JSON file as they come. The exit status is 1 if a step fails.

A kernel's time includes the gap to the next launch, which `empty_kernel_us` shows. `seconds_beside_the_cpu`
is a rough time that comes early, in case a step's time runs out. `bandwidth` sets each kernel's counted bytes
against its time. For scale, DPointNet has published 3.09 s for the update on an L40S, and GeNN a real-time
factor of 0.27 for the microcircuit on an RTX 4090.
"""

import argparse
import faulthandler
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import gpu_counts
import gpu_routes
import gpu_steps
import gpu_tests
from gpu_works import SIZES, Step, StepFailed, StepSkipped

from tickwise.errors import InputError, TickwiseError
from tickwise.runtime.files import holds, replacing
from tickwise.runtime.interrupts import interrupt_on_stop_signals

FORMAT = "tickwise gpu report"
LIMIT_S = 470.0
# The steps of a stage run side by side, until a share of the limit has passed. The first opens the GPU.
STAGES = (
    (0.1, [gpu_steps.machine]),
    (0.45, [gpu_steps.self_test, gpu_steps.update, gpu_steps.microcircuit]),
    (0.7, [gpu_routes.routes, gpu_routes.crossover]),
    (1.0, [gpu_tests.tests, gpu_tests.memcheck, gpu_tests.synccheck]),
)
# These need no GPU, and run beside all stages after the first. Each belongs to the step whose work it counts.
COUNTS = {gpu_counts.count_update: "update", gpu_counts.count_microcircuit: "microcircuit"}
STEPS = {work.__name__: work for work in (*(work for _, works in STAGES for work in works), *COUNTS)}
_LOG_CHARACTERS = 6000


class RunningStep:
    """Forking is safe, as this process never starts CUDA."""

    def __init__(self, work: Callable[[Step], None], options: argparse.Namespace, deadline: float) -> None:
        self.name, self._started, self._deadline = work.__name__, time.monotonic(), deadline
        self.findings: dict[str, Any] = {"outcome": "running"}
        self._log, self._found = (options.folder / f"{self.name}.{suffix}" for suffix in ("log", "json"))
        self._log.touch()
        step = Step(SIZES[options.size], options.on_host, self._found)
        self._process = multiprocessing.get_context("fork").Process(target=self._run, args=(work, step))
        self._process.start()

    def _run(self, work: Callable[[Step], None], step: Step) -> None:
        os.setsid()
        log = self._log.open("a")
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
        # The log then shows where a step crashed, or where it was when its time ran out.
        faulthandler.enable(log)
        faulthandler.dump_traceback_later(max(self._deadline - self._started - 1, 0.01), file=log)
        try:
            work(step)
            step.report(outcome="passed")
        except StepSkipped as reason:
            step.report(outcome="skipped", reason=str(reason))
        except Exception as error:
            if not isinstance(error, StepFailed | InputError):
                traceback.print_exc()
            step.report(outcome="failed", reason=str(error) or repr(error))

    def is_running(self) -> bool:
        """Take what the step has found so far, and end it if its time is up."""
        if self.findings["outcome"] != "running":
            return False
        is_alive = self._process.is_alive()
        with suppress(FileNotFoundError):
            self.findings |= json.loads(self._found.read_text())
        if self.findings["outcome"] == "running":
            if is_alive and time.monotonic() < self._deadline:
                return True
            ending = "its time ran out" if is_alive else f"it ended with status {self._process.exitcode}"
            self.findings |= {"outcome": "failed", "reason": ending}
        self.end()
        return False

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        if self.findings["outcome"] == "running":
            self.findings |= {"outcome": "failed", "reason": "it was interrupted"}
        seconds = self.findings["step_seconds"] = round(time.monotonic() - self._started, 1)
        self.findings["log"] = self._log.read_text(errors="replace")[-_LOG_CHARACTERS:]
        outcome, reason = self.findings["outcome"], self.findings.get("reason")
        print(f"{self.name:20}{seconds:5.0f} s  {outcome}{f': {reason}' if reason else ''}", flush=True)


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._started, self._written = options, time.monotonic(), ""
        self.steps: dict[str, RunningStep] = {}

    def run(self) -> None:
        chosen = [STEPS[name] for name in self._options.only or STEPS]
        counts = [work for work in COUNTS if work in chosen]
        stages = [(share, [work for work in works if work in chosen]) for share, works in STAGES[1:]]
        stages = [stage for stage in stages if stage[1]]
        self._write()
        try:
            if len(counts) < len(chosen):
                self._wait_for(self._start(STAGES[0][1], STAGES[0][0]))
                if not self.steps["machine"].findings.get("gpu"):
                    return
            beside = self._start(counts, 1.0)
            for share, works in stages:
                self._wait_for(self._start(works, share / stages[-1][0]))
            self._wait_for(beside)
        finally:
            for step in self.steps.values():
                if step.is_running():
                    step.end()
            self._write()

    def _start(self, works: Sequence[Callable[[Step], None]], share: float) -> list[RunningStep]:
        deadline = self._started + share * self._options.limit_s
        started = [RunningStep(work, self._options, deadline) for work in works]
        self.steps |= {step.name: step for step in started}
        return started

    def _wait_for(self, steps: list[RunningStep]) -> None:
        while {step for step in self.steps.values() if step.is_running()} & set(steps):
            self._write()
            time.sleep(0.1)

    def report(self) -> dict[str, Any]:
        options, steps = self._options, {name: step.findings for name, step in self.steps.items()}
        all_passed = all(steps.get(name, {}).get("outcome") == "passed" for name in STEPS)
        copied = steps.get("machine", {}).get("copy_gb_per_s")
        return {
            "format": FORMAT,
            "version": 1,
            "size": options.size,
            "on_host": options.on_host,
            "proves_the_engine": all_passed and options.size == "full" and not options.on_host,
            "steps": steps,
            "bandwidth": {
                name: gpu_counts.against_bandwidth(steps.get(count.__name__, {}), steps[name], copied)
                for count, name in COUNTS.items()
                if name in steps and copied
            },
        }

    def _write(self) -> None:
        if (text := json.dumps(self.report(), indent=1)) != self._written:
            with replacing(self._options.output, "a GPU report", _is_a_report) as temporary:
                temporary.write_text(text)
            self._written = text


def _is_a_report(path: Path) -> bool:
    return holds(path, f'{{\n "format": "{FORMAT}"'.encode())


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    listing = "\n".join(f"  {name:20}{work.__doc__.splitlines()[0]}" for name, work in STEPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"steps:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", choices=STEPS, metavar="STEP", action="append", help="run this step; may be repeated")
    add("--output", type=Path, default=Path(time.strftime("out/gpu-%Y%m%d-%H%M%S.json")), help="the report")
    add("--size", choices=SIZES, default="full", help="of the networks (default: full)")
    add("--on-host", action="store_true", help="rehearse on the imitation of a GPU; take --size tiny")
    add("--limit-s", type=float, default=LIMIT_S, help=f"for the whole run (default: {LIMIT_S:.0f})")
    options = parser.parse_args(arguments)
    if not 0 < options.limit_s <= 86_400:
        parser.error(f"--limit-s is {options.limit_s}; give seconds above 0, and at most a day")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    interrupt_on_stop_signals()
    with tempfile.TemporaryDirectory() as folder:
        options.folder, session = Path(folder), Session(options)
        try:
            with suppress(KeyboardInterrupt):
                session.run()
        except (TickwiseError, OSError) as error:
            sys.exit(str(error))
    print(f"The report is {options.output}.")
    if session.report()["proves_the_engine"]:
        print(f"Add {session.steps['machine'].findings['gpu']!r} to PROVEN_ON in engines/trust.py.")
    return int(any(step.findings["outcome"] == "failed" for step in session.steps.values()))


if __name__ == "__main__":
    sys.exit(main())
