"""The CPU engine behind the interface for gradients."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial

import numpy as np

from tickwise.engines.cpu.backward.plan import BackwardPlan
from tickwise.engines.cpu.backward.taped_run import TapedRun
from tickwise.engines.cpu.engine import CpuEngine
from tickwise.engines.gradients.interface import Backward, Request
from tickwise.engines.gradients.programs import credit_dtype, derive_programs
from tickwise.engines.gradients.short_term.edges import ShortTermEdges
from tickwise.engines.gradients.short_term.sweep import with_copied_synapses
from tickwise.engines.plan.interface import Setup, Task
from tickwise.network.population import CellGroup
from tickwise.network.result import Spikes, State
from tickwise.runtime.resources import thread_count
from tickwise.runtime.threads import Workers

# With fewer edges than this to a thread, meeting twice per tick costs more than sharing saves.
_EDGES_PER_MEMBER = 4000


class CpuGradientEngine:
    def __init__(self, setup: Setup, request: Request, task: Task, short_term: ShortTermEdges | None) -> None:
        network, programs = setup.network, derive_programs(setup.network, setup.dtype, request)
        self._engine = CpuEngine(setup, task, {group: pair.forward for group, pair in programs.items()})
        self._compiled = self._engine.compiled
        self.longest_delay: Mapping[str, int] = self._compiled.synapses.longest_delay
        self._placed = {placed.group: placed for placed in self._compiled.layout.groups}
        adjoints = {placed: programs[group].adjoint for group, placed in self._placed.items()}
        n_members = thread_count(setup.threads)
        if setup.threads is None:
            n_members = max(1, min(n_members, network.n_edges // _EDGES_PER_MEMBER))
        assert setup.master_dtype is not None
        dtypes = (setup.master_dtype, credit_dtype(network, setup.dtype))
        self._plan = BackwardPlan(self._compiled, adjoints, request, dtypes, n_members, short_term)

    def set_weights(self, weights: np.ndarray) -> None:
        with Workers(self._plan.n_members) as workers:
            self._compiled.set_weights(weights, workers)
            workers.map(lambda share: self._plan.edges.set_weights(weights, share), self._plan.edge_shares)
        if self._plan.short_term:
            self._plan.short_term.set_weights(weights)

    def set_constants(self, group: CellGroup, constants: Mapping[str, np.ndarray]) -> None:
        self._compiled.set_constants(self._placed[group], constants)
        self._plan.set_constants(self._placed[group], constants)

    def forward(self, task: Task, taped: bool) -> tuple[dict[str, Spikes], State, list[np.ndarray], Backward]:
        will_sweep = taped and self._plan.short_term
        kept = with_copied_synapses(task) if will_sweep else task
        run = TapedRun(self._compiled, self._plan, kept, self._engine.n_threads, taped)
        spikes, state = self._engine.run(task, run.advance)
        return spikes, state, run.tallies, partial(run.backward, deepcopy(spikes) if will_sweep else {})
