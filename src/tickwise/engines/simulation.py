"""Runs that need no other weights than the network's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from tickwise.engines.plan.unread import read_whole
from tickwise.engines.simulator import Simulator
from tickwise.network.edge_recording import AnyRecording
from tickwise.network.network import Network
from tickwise.network.result import Result, State
from tickwise.stimuli.base import Stimulus
from tickwise.stimuli.injection import Injected


class SimulatorAsBuilt(Simulator):
    """Takes no other weights, so it compiles less, and holds its own in float32 where that is exact."""

    _master_dtype = None


def simulate(
    network: Network,
    duration_ms: float,
    *,
    inputs: Mapping[str, Stimulus] | None = None,
    clamps: Sequence[Injected] = (),
    recordings: Sequence[AnyRecording] = (),
    plasticity: bool = True,
    batch_size: int = 1,
    first_trial: int = 0,
    seed: int = 0,
    dtype: DTypeLike = "float64",
    state: State | None = None,
    engine: str = "auto",
    threads: int | None = None,
    route: str = "auto",
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Run a network once. It plans anew on every call; a `Simulator` plans once for many runs.

    `engine`, `threads` and `route` change the speed, and never a bit of the result. Inside `mpi_ranks`, the
    ranks share the cells. Each gets the whole result; sinks run on rank 0 alone.

    Args:
        network: What to run.
        duration_ms: A multiple of the network's `dt_ms`.
        inputs: A stimulus of `tickwise.stimuli` for each input population. One that has none is silent.
        clamps: Injected currents, such as `Clamp` and `WhiteNoise`.
        recordings: Each is a `Recording`, a `WeightRecording` or a `SentRecording`.
        plasticity: If false, plastic edges keep their weights. Traces and short-term dynamics go on.
        batch_size: The number of trials. They differ in their stimuli and noise.
        first_trial: The number of the first. A trial has the same bits in any batch.
        seed: That of stimuli and noise, from 0 to 2^64 − 1.
        dtype: `"float64"`, `"float32"`, `"bfloat16"` or `"float16"`. Cells that would stall in 16 bits take
            float32, unless their population has a dtype.
        state: A result's `State`, to go on from. The default is the cells' start state.
        engine: `"cpu"` is compiled, `"cuda"` runs on a GPU, and `"reference"` is plain NumPy, is slow and
            defines the result. `docs/reference/cuda.md` says when `"auto"` takes a GPU.
        threads: The default is every core.
        route: How spikes reach their targets on the CPU: `"scatter"` follows them edge by edge, `"dense"` a
            vector of edges at a time, and `"gather"` walks all input edges. A GPU has routes of its own.
        progress: Called with the share that is done.

    Raises:
        InputError: If an argument cannot be used, or the run would not fit in memory.
        SimulationError: If a state becomes NaN or infinite.

    Examples:
        ```python
        from tickwise import Network, Recording, cells, simulate
        from tickwise.stimuli import Poisson

        network = Network(dt_ms=0.1)
        network.add_input("in", 50)
        network.add_population("cells", 20, cells.iaf_psc_exp())
        network.connect_dense("in", "cells", 60.0)

        inputs, voltage = {"in": Poisson(100.0)}, Recording("cells", rows=[0, 7], every_ms=1.0)
        batch = simulate(network, 50.0, inputs=inputs, recordings=[voltage], batch_size=4)
        assert batch.recordings[0].shape == (4, 50, 2)
        assert simulate(network, 50.0, inputs=inputs, first_trial=2).digest == batch.trial_digest(2)
        ```
    """
    result = SimulatorAsBuilt(network, dtype=dtype, engine=engine, threads=threads, route=route).run(
        duration_ms,
        inputs=inputs,
        clamps=clamps,
        recordings=recordings,
        plasticity=plasticity,
        batch_size=batch_size,
        first_trial=first_trial,
        seed=seed,
        state=state,
        progress=progress,
    )
    return replace(result, network=network, state=read_whole(result.state))
