"""A forward pass of a planned network that gives what its request names, and can go back."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickwise.engines.gradients.checks import check_overflow, check_term_count, checked_seeds
from tickwise.engines.gradients.interface import POOLED_SPIKES, SPIKES, Gradients, Request
from tickwise.engines.plan.interface import Task
from tickwise.engines.plan.probes import Probe
from tickwise.engines.plan.states import made_by
from tickwise.engines.plan.weights import clear_diagonals
from tickwise.engines.planned import PlannedNetwork
from tickwise.errors import InputError, SimulationError
from tickwise.network.network import Network
from tickwise.network.recording import Recording
from tickwise.network.result import Result, StateGradient
from tickwise.runtime.float_mode import ieee_mode


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """`tallies` are float64 [trial, cell]. `signals` are [trial, tick, cell]: float64, or uint8 spikes.

    `backward(by_tally, by_signal)` takes the loss's derivatives by them, which may be broadcast. If the
    request is for the state, the derivative by the final one follows them.
    """

    result: Result
    tallies: list[np.ndarray]
    signals: list[np.ndarray]
    backward: Callable[..., Gradients]
    # By population, of the edges from it.
    longest_delay: Mapping[str, int] = field(default_factory=dict)


@ieee_mode()
def forward_pass(plan: PlannedNetwork, network: Network, task: Task, taped: bool) -> ForwardPass:
    """`network` is the one that the result names. Only a `taped` pass can go back."""
    started, request, batch_size = time.perf_counter(), plan.request, len(task.trials)
    assert request
    check_term_count(len(task.ticks), batch_size)
    sampled = [Recording(*signal) for signal in request.signals if signal[1] not in (SPIKES, POOLED_SPIKES)]
    probes = [Probe(network, recording, task.ticks, batch_size) for recording in sampled]
    engine = plan.engine_for(task)
    compiled, guard = time.perf_counter(), guard_of(plan, taped)
    spikes, state, tallies, go_back = engine.forward(replace(task, probes=task.probes + probes), taped)
    state = made_by(state, network)
    kept = [probe.kept for probe in task.probes]
    seconds = {"compile": compiled - started, "simulate": time.perf_counter() - compiled}
    result = Result(network, batch_size, task.ticks, spikes, kept, state, plan.setup.engine, seconds)
    signals = signals_of(request, result, [probe.kept for probe in probes if probe.kept is not None])
    shapes, go_back = ([t.shape for t in tallies], [s.shape for s in signals]), go_back if taped else None

    @ieee_mode()
    def backward(
        by_tally: Sequence[ArrayLike] = (),
        by_signal: Sequence[ArrayLike] = (),
        by_state: StateGradient | None = None,
    ) -> Gradients:
        guard()
        assert go_back
        tally_seeds, signal_seeds = checked_pass_seeds(request, by_tally, by_signal, shapes)
        gradients = go_back(tally_seeds, signal_seeds, by_state)
        clear_diagonals(network, gradients.weights)
        check_overflow(
            gradients, [*tally_seeds, *signal_seeds, *(by_state.arrays().values() if by_state else ())]
        )
        return gradients

    return ForwardPass(result, tallies, signals, backward, engine.longest_delay)


def guard_of(plan: PlannedNetwork, taped: bool) -> Callable[[], None]:
    """Return a function that raises unless a pass on the plan's present values can still go back."""
    n_changes = plan.n_changes

    def guard() -> None:
        if not taped:
            raise InputError("this pass kept no tape, so it has no backward pass; run it with taped=True")
        if n_changes != plan.n_changes:
            raise SimulationError("weights or constants have changed since this forward pass; run it again")

    return guard


def checked_pass_seeds(
    request: Request,
    by_tally: Sequence[ArrayLike],
    by_signal: Sequence[ArrayLike],
    shapes: Sequence[list[Any]],
) -> tuple[list[Any], list[Any]]:
    pooled = [index for index, (_, name) in enumerate(request.signals) if name == POOLED_SPIKES]
    return checked_seeds(by_tally, shapes[0], "tally"), checked_seeds(by_signal, shapes[1], "signal", pooled)


def signals_of(request: Request, result: Result, samples: list[np.ndarray]) -> list[np.ndarray]:
    """`samples` are those of the signals that are state variables."""
    remaining = iter(samples)
    return [
        _spike_signal(result, name, signal) if signal in (SPIKES, POOLED_SPIKES) else next(remaining)
        for name, signal in request.signals
    ]


def _spike_signal(result: Result, population: str, signal: str) -> np.ndarray:
    spikes = result.spikes[population]
    shape = (result.batch_size, len(result.ticks), result.network.populations[population].size)
    if signal == POOLED_SPIKES:
        # Only the shape, which takes no memory.
        return np.broadcast_to(np.nan, shape)
    dense = np.zeros(shape, np.uint8)
    dense[spikes.trial, spikes.tick - result.ticks.start, spikes.row] = 1
    return dense
