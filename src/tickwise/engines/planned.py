"""A network's structure, planned for an engine, and the weights and constants that the plan now holds."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from tickwise.engines.cpu.engine import CpuEngine
from tickwise.engines.cuda.engine import CudaEngine
from tickwise.engines.cuda.resident_weights import ResidentWeights
from tickwise.engines.gradients.checks import check_constants, check_request
from tickwise.engines.gradients.interface import GradientEngine, Request
from tickwise.engines.gradients.short_term.edges import ShortTermEdges
from tickwise.engines.plan.held_edges import can_hold, release_edges
from tickwise.engines.plan.interface import Engine, Setup, Task
from tickwise.engines.plan.needs import require_trainable_on_cuda
from tickwise.engines.plan.weights import MasterWeights
from tickwise.engines.reference.engine import ReferenceEngine
from tickwise.network.network import Network
from tickwise.network.population import CellGroup, Population
from tickwise.numerics.dtypes import round_to
from tickwise.runtime.cuda.device import open_device

Constants = Mapping[str, np.ndarray]

_ENGINES: dict[str, Callable[[Setup, Task], Engine]] = {
    "cpu": CpuEngine,
    "cuda": CudaEngine,
    "reference": ReferenceEngine,
}


@dataclass(eq=False)
class _Loaded:
    """An engine, and what it was last given."""

    engine: Any
    weights_version: int | None = 0
    constants: dict[CellGroup, Constants] = field(default_factory=dict)


class PlannedNetwork:
    """Plans at the first task; with a `request`, for backward passes. Values go in when a task needs them."""

    def __init__(self, setup: Setup, request: Request | None = None) -> None:
        self.setup, self.network, self.request = setup, setup.network, request
        if request:
            check_request(request, self.network)
            if setup.engine == "cuda":
                require_trainable_on_cuda(self.network)
        self._engines: list[_Loaded] = []
        self._weights_version, self._constants = 0, dict[CellGroup, Constants]()
        self._populations = dict(self.network.populations)
        # The arrays that `set_values` took last, so that a run which repeats them need not compare them.
        self._taken: WeakValueDictionary[str, np.ndarray] = WeakValueDictionary()
        self.n_changes = 0

    @cached_property
    def masters(self) -> Any:
        assert self.setup.master_dtype is not None
        masters = MasterWeights(self.network, self.setup.master_dtype)
        return ResidentWeights(open_device(), self.network, masters) if self.setup.on_device else masters

    @cached_property
    def short_term(self) -> ShortTermEdges | None:
        """The Tsodyks edges, for a backward pass."""
        if not (self.request and self.network.plastic_projections):
            return None
        return ShortTermEdges(self.network, self.request.inputs)

    def fits(self, valued: Network, weights: Mapping[str, np.ndarray]) -> bool:
        """Whether the cells of `valued`, and these weights, differ from the plan's in values alone."""
        return all(
            self._structure(population) == self._structure(self.network.populations[population.name])
            for population in valued.cell_populations
            if population is not self._populations[population.name]
        ) and not any(self.masters.crosses_zero(name, values) for name, values in self._new(weights).items())

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        if weights and self.masters.update(weights):
            self._weights_version, self.n_changes = self._weights_version + 1, self.n_changes + 1

    def set_constants(self, population: str, constants: Constants) -> None:
        """Replace some constants of a population's cells, each with one value per row."""
        cells = self.network.population(population)
        check_constants(cells, constants)
        for group in cells.groups:
            held = self._constants.get(group) or group.dynamics.rounded_constants(
                cells.dtype_under(self.setup.dtype)
            )
            new = {
                name: round_to(constants[name][group.rows], held[name].dtype)
                for name in constants.keys() & held
            }
            if any(values.tobytes() != held[name].tobytes() for name, values in new.items()):
                self._constants[group], self.n_changes = {**held, **new}, self.n_changes + 1

    def set_values(self, valued: Network, weights: Mapping[str, np.ndarray]) -> None:
        """Take the constants of a network, and weights that never change, if the plan `fits` them."""
        self.set_weights(new_weights := self._new(weights))
        self._taken.update(new_weights)
        for population in valued.cell_populations:
            if population is not self._populations[population.name]:
                dtype = population.dtype_under(self.setup.dtype)
                planned = self.network.populations[population.name].groups
                for group, new in zip(planned, population.groups, strict=True):
                    self._constants[group] = new.dynamics.rounded_constants(dtype)
                self._populations[population.name] = population

    def engine_for(self, task: Task) -> Any:
        """Return an `Engine` or, with a request, a `GradientEngine`, which holds the present values."""
        loaded = next((loaded for loaded in self._engines if self.request or loaded.engine.suits(task)), None)
        if loaded is None:
            # One other is kept, since batches may take turns, unless it is too large for that.
            del self._engines[1 if can_hold(self.network) else 0 :]
            self._engines.insert(0, loaded := self._planned(task))
        if loaded.weights_version != self._weights_version:
            # If this fails halfway, the engine holds no version.
            loaded.weights_version = None
            loaded.engine.set_weights(self.masters.as_computed())
            loaded.weights_version = self._weights_version
        for group, constants in self._constants.items():
            if loaded.constants.pop(group, None) is not constants:
                loaded.engine.set_constants(group, constants)
            loaded.constants[group] = constants
        return loaded.engine

    def _new(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values for name, values in weights.items() if self._taken.get(name) is not values}

    def _planned(self, task: Task) -> _Loaded:
        if self.request is None:
            return _Loaded(_ENGINES[self.setup.engine](self.setup, task))
        # A run without gradients should not wait for these.
        from tickwise.engines.cpu.backward.engine import CpuGradientEngine
        from tickwise.engines.cuda.backward.engine import CudaGradientEngine
        from tickwise.engines.reference.gradients import ReferenceGradientEngine

        kinds: dict[str, Callable[..., GradientEngine]] = {
            "cpu": partial(CpuGradientEngine, short_term=self.short_term),
            "cuda": CudaGradientEngine,
            "reference": partial(ReferenceGradientEngine, short_term=self.short_term),
        }
        engine = kinds[self.setup.engine](self.setup, self.request, task)
        engine.set_weights(self.masters.as_computed())
        if not can_hold(self.network):
            release_edges(self.network)
        return _Loaded(engine, self._weights_version)

    def _structure(self, population: Population) -> Hashable:
        dtype = population.dtype_under(self.setup.dtype)
        return dtype, *(group.dynamics.structure(dtype) for group in population.groups)
