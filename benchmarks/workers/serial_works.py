"""What stays serial on many cores, counted on one.

Each work is planned for its number of cores. Every threaded section then runs item by item, and is charged
the time that the cores would take for those items. A tick loop is charged an equal share of its time.
HDF5 serves one thread at a time, so no section takes less than its calls of that. Waking threads is serial.
The result is a bound: it leaves out meetings, memory bandwidth and waits for the interpreter lock.
"""

import functools
import heapq
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from v1_inputs import input_trials

import tickwise
from tickwise.engines.cpu.runner import TrialRunner
from tickwise.engines.planned import PlannedNetwork
from tickwise.runtime.loops import Loop
from tickwise.runtime.threads import Workers

REST = "spikes and writing"
PARTS = ("load", "plan", "inputs", "tick loop", REST)
_HDF5_CALLS = (
    *((h5py.Group, name) for name in ("__getitem__", "__contains__")),
    *((h5py.File, name) for name in ("__init__", "close")),
    (h5py.Dataset, "__getitem__"),
)


def _waking_seconds(n_threads: int) -> float:
    """Return what the caller spends on each thread that it sets to work."""
    spent, barrier = [], threading.Barrier(n_threads)
    with Workers(n_threads) as workers:
        for _ in range(6):
            started = time.thread_time()
            workers.map(lambda _: barrier.wait(), range(n_threads))
            spent.append(time.thread_time() - started)
    return min(spent) / max(n_threads - 1, 1)


class Meter:
    """CPU seconds by part: outside threaded sections, inside them, and what the cores make of the latter."""

    def __init__(self, n_cores: int) -> None:
        self.n_cores, self._part, self._section = n_cores, REST, None
        self._locked_seconds, self._is_locked, self._waking_seconds = 0.0, False, _waking_seconds(n_cores)
        self.start()

    def start(self) -> None:
        self.serial, self.threaded, self.shared_out = Counter(), Counter(), Counter()
        self._since = time.thread_time()

    def charge(self) -> float:
        spent = (now := time.thread_time()) - self._since
        (self.serial if self._section is None else self._section)[self._part] += spent
        self._since = now
        return now

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        self.charge()
        outer, self._part = self._part, name
        yield
        self.charge()
        self._part = outer

    def _threaded(self, steps: list[Callable[[Any], Any]], items: Iterable[Any], n_threads: int) -> list[Any]:
        """Each item takes the first free thread. Its second step waits for that of the item before."""
        items, outcomes, free_at, turn_at = list(items), [], [0.0] * n_threads, 0.0
        before, self._section, self._locked_seconds = self.charge(), Counter(), 0.0
        for item in items:
            clock = heapq.heappop(free_at)
            for index, step in enumerate(steps):
                item, now = step(item), self.charge()
                clock, before = max(clock, turn_at if index == 1 else 0.0) + now - before, now
                turn_at = clock if index == 1 else turn_at
            heapq.heappush(free_at, clock)
            outcomes.append(item)
        section, self._section = self._section, None
        self.threaded += section
        self.serial[self._part] += (min(n_threads, len(items)) - 1) * self._waking_seconds
        longest = max(*free_at, self._locked_seconds)
        self.shared_out.update({part: longest * spent / section.total() for part, spent in section.items()})
        return outcomes

    def share(self, steps: list[Callable[[Any], Any]], items: Iterable[Any], n_threads: int) -> list[Any]:
        items = list(items)
        if self._section is None and min(n_threads, len(items)) > 1:
            return self._threaded(steps, items, n_threads)
        return [functools.reduce(lambda value, step: step(value), steps, item) for item in items]

    @contextmanager
    def locked(self) -> Iterator[None]:
        was_locked, self._is_locked, started = self._is_locked, True, time.thread_time()
        try:
            yield
        finally:
            self._is_locked = was_locked
            self._locked_seconds += 0.0 if was_locked else time.thread_time() - started

    def tick_loop(self, run: Callable[[], Any]) -> Any:
        with self.part("tick loop"):
            if self._section is not None:
                return run()
            started, self._section = self.charge(), self.threaded
            outcome = run()
            self.shared_out["tick loop"] += (self.charge() - started) / self.n_cores
            self.serial["tick loop"] += (self.n_cores - 1) * self._waking_seconds
            self._section = None
            return outcome


def _install(meter: Meter) -> None:
    Workers.are_crowded = True
    Workers.map = lambda workers, function, items: meter.share([function], items, workers.n_threads)
    Workers.in_steps = lambda workers, items, *steps, most_at_once: meter.share(
        list(steps), items, min(workers.n_threads, most_at_once)
    )
    PlannedNetwork.engine_for = meter.part("plan")(PlannedNetwork.engine_for)
    TrialRunner._make_inputs = meter.part("inputs")(TrialRunner._make_inputs)
    for kind, name in _HDF5_CALLS:
        setattr(kind, name, meter.locked()(getattr(kind, name)))
    call = Loop.__call__

    def call_loop(loop: Loop, *arguments: Any) -> Any:
        if loop.function.__name__.startswith("run_ticks"):
            return meter.tick_loop(lambda: call(loop, *arguments))
        return call(loop, *arguments)

    Loop.__call__ = call_loop


def _microcircuit(meter: Meter, scale: float, duration_ms: float) -> None:
    for size in (min(scale, 0.1), scale):
        meter.start()
        with meter.part("load"):
            model = tickwise.models.microcircuit(size)
        model.simulate(duration_ms=duration_ms, threads=meter.n_cores)


def _sonata(meter: Meter, config: str, duration_ms: float) -> None:
    for attempt in range(2):
        meter.start()
        with meter.part("load"):
            job = tickwise.load(config, duration_ms=duration_ms)
        job.run(Path(f"output_{attempt}"), threads=meter.n_cores)


def _v1_forward(meter: Meter, folder: str, batch_size: int, n_ticks: int) -> None:
    """The second run of one plan."""
    inputs = {n: tickwise.stimuli.SpikeTrains(input_trials(folder, n, n_ticks)) for n in ("lgn", "bkg")}
    network = tickwise.load(Path(folder, "config.json")).network
    simulator = tickwise.Simulator(network, dtype="float32", threads=meter.n_cores)
    for _ in range(2):
        meter.start()
        simulator.run(n_ticks, inputs=inputs, batch_size=batch_size).spikes.items()


def _v1_update(meter: Meter, folder: str, batch_size: int, n_ticks: int) -> None:
    """The second update. Its losses and its optimizer count with the spikes."""
    config = json.loads(Path(folder, "config.json").read_text().replace("trial0", "trial*"))
    config["manifest"]["$BASE_DIR"] = folder
    config["run"] |= {"batch_size": batch_size, "seq_len": n_ticks}
    Path("config.json").write_text(json.dumps(config))
    trainer = tickwise.load("config.json").trainer(threads=meter.n_cores)
    for _ in range(2):
        meter.start()
        trainer.update()


def serial_shares(model: str, n_cores: int, threads: int, **arguments: Any) -> dict[str, Any]:
    """Each work first runs once more, or smaller, so that imports and compiling are not counted."""
    _install(meter := Meter(n_cores))
    works = {work.__name__[1:]: work for work in (_microcircuit, _sonata, _v1_forward, _v1_update)}
    works[model](meter, **arguments)
    meter.charge()
    return {
        "seconds": meter.serial.total() + meter.threaded.total(),
        "serial": {part: meter.serial[part] for part in PARTS},
        "shared_out": {part: meter.shared_out[part] for part in PARTS},
    }
