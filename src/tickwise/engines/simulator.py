"""The centre: a network that is planned once, and run many times with values given anew."""

import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tickwise.cells.derivatives import TrainedParameters
from tickwise.engines.choice import check_engine_options, engine_name
from tickwise.engines.gradients.checks import check_overflow, check_term_count, checked_state_seed
from tickwise.engines.gradients.interface import Backward, Request
from tickwise.engines.gradients.readouts import (
    Readouts,
    Surrogates,
    checked_surrogates,
    parameter_gradients,
    require_fixed_start,
    trained_parameters,
)
from tickwise.engines.memory import memory_needed_bytes
from tickwise.engines.outputs import Outputs
from tickwise.engines.plan.held_edges import can_hold, holding_edges
from tickwise.engines.plan.interface import Setup, Task
from tickwise.engines.plan.states import made_by
from tickwise.engines.plan.synapse_states import require_one_start
from tickwise.engines.plan.weights import checked_weights, clear_diagonals
from tickwise.engines.planned import PlannedNetwork
from tickwise.engines.same_model import require_same_inputs, require_same_network
from tickwise.engines.tasks import RunOptions, make_task
from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.result import Result, Spikes, State, StateGradient, digest_of
from tickwise.network.variants import detached, with_parameters, with_populations, with_weights
from tickwise.numerics.dtypes import FLOAT64, compute_dtype
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.ranks import World, world
from tickwise.runtime.resources import require_memory
from tickwise.runtime.threads import is_worker
from tickwise.stimuli.replay import played_spikes

Parameters = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class RunGradients:
    """What `Simulator.backward` returns. Those of weights and parameters are summed over the trials.

    Attributes:
        weights: float64, for every projection, in the order of its edges.
        parameters: float64, by population and name, in the shapes of the parameters.
        currents: [trial, tick, cell], for each population that was given currents.
        state: That of the start state.
    """

    weights: dict[str, np.ndarray]
    parameters: dict[str, dict[str, np.ndarray]]
    currents: dict[str, np.ndarray]
    state: StateGradient


@dataclass(frozen=True, eq=False)
class _Tape:
    """A forward pass, with the values that it ran on."""

    plan: PlannedNetwork
    task: Task
    go_back: Backward
    network: Network
    weights: Mapping[str, np.ndarray]
    trained: Mapping[str, TrainedParameters]


class Simulator:
    """A network that is planned and compiled once, for a sweep, a closed loop, or gradients.

    Its results have the bits of `simulate`'s, and `dtype`, `engine`, `threads` and `route` mean the same. No
    run changes a later one, not even one that fails. Threads that call one Simulator take turns. Under MPI,
    make and run it inside one `mpi_ranks` block.

    The first run makes the plan. Another is made when a batch goes from fewer trials than threads to more, or
    back, and when a run is so long that it pays to leave out the channels that no edge reaches.

    On the CPU, a long run without plastic edges compiles further, faster kernels once, and then finds them in
    the cache. Long means 5 × 10^7 cells × ticks × trials, with the ticks of earlier pieces, so one piece of a
    closed loop can take longer than the others.

    Up to 2^24 edges are read once, and then held in about 9 bytes each. More are read twice, and again for
    each further plan, when `weights` are first given, and to go back to a projection's own. Beside
    `simulate`'s memory, an edge takes up to 8 bytes, and 16 more once `weights` have been given.

    Args:
        network: It is kept as it is now.
        surrogate: Replaces the cell models' slopes of a spike in `backward`: one of
            `tickwise.cells.surrogates` for all, or some by population.
    """

    # Any weight that a caller can give fits this, so that none needs another plan.
    _master_dtype: np.dtype | None = FLOAT64

    def __init__(
        self,
        network: Network,
        *,
        dtype: DTypeLike = "float64",
        engine: str = "auto",
        threads: int | None = None,
        route: str = "auto",
        surrogate: Surrogates = None,
    ) -> None:
        if not isinstance(network, Network):
            raise InputError(f"{network!r:.60} cannot be simulated; give a tickwise.Network")
        self.network, self.dtype, self._ranks = detached(network), compute_dtype(dtype), world()
        # Only the CPU engine splits cells, so ranks do not take a GPU unless they are told to.
        self.engine = engine_name(engine, network if self._ranks.size == 1 else None, route)
        check_engine_options(network, threads, route)
        sharing = self._ranks if self.engine == "cpu" else World()
        # With fixed weights, each rank reads only its part of the edges.
        holds = can_hold(network) and (sharing.size == 1 or self._master_dtype is not None)
        held = holding_edges(network) if holds else self.network
        self._setup = Setup(held, self.dtype, self.engine, threads, route, sharing, self._master_dtype)
        # A plan for gradients is so large that it may as well hold any network's edges while it is made.
        self._for_gradients = held if holds else holding_edges(network)
        self._surrogates = checked_surrogates(network, surrogate)
        # For plain runs, under None, and for the latest kind of gradients: the first plan, and one variant.
        self._plans: dict[Hashable, list[PlannedNetwork]] = {None: [PlannedNetwork(self._setup)]}
        self._tapes: WeakKeyDictionary[Result, _Tape] = WeakKeyDictionary()
        # The projections that have been given weights, with their own once those were needed again.
        self._built_weights: dict[str, np.ndarray | None] = {}
        self._largest_batch, self._lock, self._running = 0, threading.RLock(), False
        self._is_same_on_all_ranks = False

    @ieee_mode()
    def run(
        self,
        duration_ms: float,
        *,
        weights: Mapping[str, ArrayLike] | None = None,
        parameters: Parameters | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Run with other weights or parameters. The result is that of a network built with them.

        Such a run keeps the plan, unless it changes more than values: a flag, the length of a
        list, a time constant that changes the dtype, or a sign that moves a weight to the other port. Those
        get a second plan, of which the latest is kept. Ports that were chosen by name stay as built.

        A result's state stays in the engine's form until you look into it, so passing it to the next run
        costs little.

        Args:
            duration_ms: A multiple of the network's `dt_ms`.
            weights: By projection, a weight for each edge in their order, or [source, target] if it is dense.
                They hold for this run only.
            parameters: By population and name, one value or one for each row, for this run only. Every group
                must have the parameter.
            **options: `inputs`, `clamps`, `recordings`, `plasticity`, `batch_size`, `first_trial`, `seed`,
                `state` and `progress`, as for `simulate`. In place of clamps, `currents` has
                [trial, tick, cell] by population, in the cell model's unit.
        """
        with self._turn():
            started, ranks = time.perf_counter(), self._ranks
            network, values = self._valued(weights, parameters)
            task = make_task(network, self.dtype, duration_ms, self._require_room, **options)
            require_one_start(network, weights or {}, task.state)
            if ranks.size > 1:
                given = [values[name] for name in sorted(weights or ())]
                given += _cell_values(network, sorted(parameters or ()))
                self._require_same_run(task, options.get("seed", 0), digest_of(given))
            if self._setup.ranks.size > 1:
                self._require_same_model(task, options)
            outputs = Outputs(network, task)
            takes_part = self.engine == "cpu" or ranks.is_root
            engine = (
                _plan_holding(self._plans[None], network, values).engine_for(task) if takes_part else None
            )
            compiled = time.perf_counter()
            spikes, state = engine.run(outputs.task) if engine else ({}, task.state)
            if self.engine != "cpu":
                spikes, state = ranks.broadcast((spikes, state))
            collected = ranks.broadcast(outputs.collect(spikes) if ranks.is_root else None)
            return self._result(network, outputs, spikes, state, collected, started, compiled)

    @ieee_mode()
    def forward(
        self,
        duration_ms: float,
        *,
        weights: Mapping[str, ArrayLike] | None = None,
        parameters: Parameters | None = None,
        train_parameters: Mapping[str, Sequence[str]] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Do what `run` does, and keep what `backward` needs for as long as the result is kept.

        The first call makes a plan of its own, and so does one that wants the gradients of other parameters
        or currents. Under MPI, each rank computes all of the gradients.

        Args:
            train_parameters: By population, the names of those that get gradients; by default all that are in
                `parameters`. The same can be trained as in a `NetworkModule`. Without a `state`, `resting_mv`
                needs a cell that was given its `initial_voltage_mv`, since the start would move with it.
        """
        with self._turn():
            started = time.perf_counter()
            network, values = self._valued(weights, parameters)
            task = make_task(network, self.dtype, duration_ms, self._require_room, **options)
            check_term_count(len(task.ticks), len(task.trials))
            names = {name: list(given) for name, given in (parameters or {}).items() if given}
            trained = trained_parameters(network, names if train_parameters is None else train_parameters)
            if options.get("state") is None:
                require_fixed_start(network, trained)
            request = Readouts(network).request(
                trained,
                weights=list(network.projections),
                currents=sorted(options.get("currents") or ()),
                state=True,
                surrogate=self._surrogates,
            )
            kind = (*request.constants, *request.currents)
            plans = self._plans.get(kind) or [self.plan_for(request, FLOAT64, like=network)]
            plan, outputs = _plan_holding(plans, network, values), Outputs(network, task)
            engine = plan.engine_for(task)
            self._plans, compiled = {None: self._plans[None], kind: plans}, time.perf_counter()
            spikes, state, _, go_back = engine.forward(outputs.task, True)
            result = self._result(network, outputs, spikes, state, outputs.collect(spikes), started, compiled)
            self._tapes[result] = _Tape(plan, task, go_back, network, values, trained)
            return result

    @ieee_mode()
    def backward(
        self,
        result: Result,
        outputs: Mapping[str, ArrayLike] | None = None,
        state: StateGradient | None = None,
    ) -> RunGradients:
        """Return a loss's gradients, given its derivatives by the readouts and by the final state.

        It needs no PyTorch, and other runs may come between it and its `forward`.

        Args:
            result: One that this Simulator's `forward` gave.
            outputs: The derivatives by the readouts, by name. They may be broadcast, and any left out is 0.
            state: The derivatives by the final state. Given the next piece's `gradients.state`, the gradients
                of state and currents have the bits of one whole run.

        Examples:
            ```python
            from tickwise import Network, Simulator, cells
            from tickwise.stimuli import Poisson

            network = Network(dt_ms=1.0)
            network.add_input("in", 50)
            network.add_population("cells", 10, cells.leaky())
            network.connect_dense("in", "cells", 0.1)
            network.add_readout("counts", "cells", over_time="sum")

            simulator, inputs = Simulator(network), {"in": Poisson(50.0)}
            result = simulator.forward(50.0, inputs=inputs, parameters={"cells": {"beta": 0.8}})
            gradients = simulator.backward(result, {"counts": 2 * (result.outputs["counts"] - 3.0)})
            assert gradients.weights["in_to_cells"].any() and gradients.parameters["cells"]["beta"]
            ```
        """
        with self._turn():
            if not isinstance(result, Result) or (tape := self._tapes.get(result)) is None:
                raise InputError(
                    "backward takes a result that this Simulator's forward gave; call that, not run"
                )
            network, plan, batch_size = tape.network, tape.plan, result.batch_size
            by_tally, by_signal = Readouts(network).seeds(result, {} if outputs is None else outputs)
            # Later runs may have left other values in the plan.
            plan.set_values(network, self._completed(tape.weights))
            delays = plan.engine_for(tape.task).longest_delay
            by_state = checked_state_seed(state, network, self.dtype, batch_size, delays, plan.short_term)
            found = tape.go_back(by_tally, by_signal, by_state)
            clear_diagonals(network, found.weights)
            check_overflow(found, [*by_tally, *by_signal, *by_state.arrays().values()])
            starts = {name: trained.start for name, trained in tape.trained.items()}
            by_parameter = parameter_gradients(tape.trained, starts, found.constants)
            return RunGradients(found.weights, by_parameter, found.currents, found.state or by_state)

    @property
    def held_network(self) -> Network:
        """The same network, whose edges come from memory if they are held."""
        return self._setup.network

    @ieee_mode()
    def task(self, duration_ms: float, **options: Unpack[RunOptions]) -> Task:
        """Check the arguments of a run on the network's own cells."""
        return make_task(self._setup.network, self.dtype, duration_ms, self._require_room, **options)

    def plan_for(
        self, request: Request, master_dtype: np.dtype, on_device: bool = False, like: Network | None = None
    ) -> PlannedNetwork:
        """Return a plan for backward passes that is the caller's to keep. Each rank has all of it."""
        network = self._for_gradients
        if like is not None and like is not self._setup.network:
            network = with_populations(network, like.populations)
        changes: dict[str, Any] = {"master_dtype": master_dtype, "on_device": on_device, "ranks": World()}
        return PlannedNetwork(replace(self._setup, network=network, **changes), request)

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan holds the addresses of its arrays, so a copy makes another.
        speed: dict[str, Any] = {
            "engine": self.engine,
            "surrogate": self._surrogates,
            "threads": self._setup.threads,
            "route": self._setup.route,
        }
        return partial(type(self), dtype=self.dtype, **speed), (self.network,)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if world().size != self._ranks.size:
            raise InputError(
                "this Simulator was made for other ranks; make and run it in one mpi_ranks block"
            )
        if not self._lock.acquire(blocking=not is_worker()):
            raise _called_from_its_run()
        try:
            if self._running:
                raise _called_from_its_run()
            try:
                self._running = True
                yield
            finally:
                self._running = False
        finally:
            self._lock.release()

    def _valued(
        self, weights: Mapping[str, ArrayLike] | None, parameters: Parameters | None
    ) -> tuple[Network, dict[str, np.ndarray]]:
        """Return the network with a run's cells, and the weights of each projection that a plan may lack."""
        network = self._setup.network
        values = checked_weights(network, {} if weights is None else weights)
        valued = network if parameters is None else with_parameters(network, parameters)
        self._built_weights = dict.fromkeys(values) | self._built_weights
        return valued, self._completed(values)

    def _completed(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Add the network's own weights for the projections that other runs have given others."""
        completed = dict(weights)
        for name, built in self._built_weights.items():
            if name not in weights:
                projection = self._setup.network.projections[name]
                completed[name] = self._built_weights[name] = (
                    projection.all_weights() if built is None else built
                )
        return completed

    def _result(
        self,
        valued: Network,
        outputs: Outputs,
        spikes: Mapping[str, Spikes],
        state: State,
        collected: Any,
        *clock: float,
    ) -> Result:
        """`clock` has the times at which the run began, and at which its plan was ready."""
        task, (kept, named) = outputs.task, collected
        seconds = {"compile": clock[1] - clock[0], "simulate": time.perf_counter() - clock[1]}
        played = partial(played_spikes, task.stimuli, task.trials, task.ticks)
        # The digest needs the run's cells. Held edges and given weights are too large to keep.
        is_as_built = valued is self._setup.network
        network = self.network if is_as_built else with_populations(self.network, valued.populations)
        ran, state = (network, len(task.trials), task.ticks), made_by(state, self.network)
        return Result(*ran, spikes, kept, state, self.engine, seconds, named, outputs.samplings, played)

    def _require_room(self, batch_size: int) -> None:
        if batch_size > self._largest_batch:
            network, ranks = self.network, self._setup.ranks
            needed = memory_needed_bytes(network, self.dtype, batch_size, self.engine, ranks.size)
            require_memory(
                ranks.local_size * needed,
                f"a batch of {batch_size:,} on {network.n_cells:,} cells and {network.n_edges:,} edges",
                "use a smaller network or batch, or a machine with more memory",
            )
            self._largest_batch = batch_size

    def _require_same_model(self, task: Task, options: RunOptions) -> None:
        if not self._is_same_on_all_ranks:
            require_same_network(self._ranks, self.network)
            self._is_same_on_all_ranks = True
        require_same_inputs(self._ranks, task, options)

    def _require_same_run(self, task: Task, seed: int, values_digest: str) -> None:
        network, recorded = self.network, [(p.variable, len(p.rows), p.every_ticks) for p in task.probes]
        recorded += [(p.variable, len(p.edges), p.every_ticks) for p in task.weight_probes]
        sizes = (network.n_cells, network.n_edges, network.seed, task.plasticity, len(task.sent_probes))
        run = (*sizes, task.ticks, task.trials, recorded, self.dtype.name, seed, self.engine, values_digest)
        if any(other != run for other in self._ranks.allgather(run)):
            raise InputError(
                "the ranks were given different networks, durations, seeds, values or options, but they "
                "share one run; give all the same, or run separate simulations outside mpi_ranks"
            )


def _plan_holding(
    plans: list[PlannedNetwork], network: Network, weights: Mapping[str, np.ndarray]
) -> PlannedNetwork:
    plan = next((plan for plan in plans if plan.fits(network, weights)), None)
    if plan is None:
        # A flag has changed the cells' function, or a weight's new sign has moved it to another port.
        plan = PlannedNetwork(
            replace(plans[0].setup, network=with_weights(network, weights)), plans[0].request
        )
    plan.set_values(network, weights)
    if plan not in plans:
        plans[1:] = [plan]
    return plan


def _cell_values(network: Network, populations: Sequence[str]) -> list[np.ndarray]:
    groups = [group for name in populations for group in network.populations[name].groups]
    return [np.asarray(value, np.float64) for g in groups for _, value in sorted(g.cell.parameters.items())]


def _called_from_its_run() -> InputError:
    return InputError(
        "a Simulator was called from a sink or `progress` while it runs; use a second Simulator"
    )
