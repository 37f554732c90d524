"""A network: populations, and the projections between them."""

import graphlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tickwise.cells.model import Cell
from tickwise.errors import InputError, naming
from tickwise.network import wiring
from tickwise.network.attributes import Attributes
from tickwise.network.initialisers import Initialiser, with_drawn_parameters
from tickwise.network.plastic_edges import with_synapse
from tickwise.network.population import CellGroup, Population
from tickwise.network.projection import Edges, GivenEdges, Projection
from tickwise.network.recording import MEMBRANE_POTENTIAL, SPIKES, Readout, Recording
from tickwise.network.rules import Rule
from tickwise.network.selection import Where
from tickwise.network.wiring import MAX_BASES as MAX_BASES
from tickwise.numerics.dtypes import compute_dtype
from tickwise.numerics.random import check_seed
from tickwise.synapses.model import Synapse

MAX_NODES = 2**30


class Network:
    """Populations, the projections between them, and what is read out of them.

    An unknown name, an unusable value or an option that would have no effect is an `InputError` that names
    the population or projection. A network holds up to 2^30 nodes.

    Args:
        dt_ms: The length of a tick.
        seed: Fixes what initialisers and rules draw. Without one it is 0, but each `NetworkModule` then draws
            its weights anew from PyTorch's generator.

    Attributes:
        populations: Each `Population`, by name.
        projections: Each projection, by name.

    Examples:
        ```python
        from tickwise import Network, cells
        from tickwise.network import InDegree, LogNormal, Normal, Uniform

        network = Network(dt_ms=0.5, seed=7)
        network.add_input("in", 10)
        network.add_population("E", 40, cells.cuba_alif(bias_na=1.0))
        network.add_population("I", 10, cells.cuba_lif(tau_mem_ms=Uniform(8.0, 12.0)))
        network.connect_dense("in", "E", 0.1)
        network.connect_sparse("E", "I", InDegree(8), LogNormal(0.5, 1.0), delay_ms=Normal(1.5, 0.5))
        network.connect_dense("I", "E", 0.3, port="inhibitory", delay_ms=1.5)
        assert list(network.projections) == ["in_to_E", "E_to_I", "I_to_E"]
        ```
    """

    def __init__(self, dt_ms: float, *, seed: int | None = None) -> None:
        if not isinstance(dt_ms, SupportsFloat):
            raise InputError(f"dt_ms is {dt_ms!r:.60}; it must be a number")
        if not 0 < dt_ms < math.inf:
            raise InputError(f"dt is {dt_ms} ms; it must be above zero")
        self.dt_ms, self.seed = float(dt_ms), check_seed(0 if seed is None else seed)
        self.has_seed = seed is not None
        self.populations: dict[str, Population] = {}
        self.projections: dict[str, Projection] = {}
        self.readouts: dict[str, Readout] = {}
        self.recordings: dict[str, Recording] = {}

    def add_input(
        self, name: str, nodes: int | ArrayLike, *, attributes: Mapping[str, Any] | None = None
    ) -> Population:
        """Add spike sources, which a stimulus drives. The arguments are those of `add_population`."""
        return self._add_nodes(name, self._node_ids(name, nodes), (), None, attributes)

    def add_population(
        self,
        name: str,
        nodes: int | ArrayLike,
        cells: Cell | Sequence[tuple[Cell, ArrayLike]],
        *,
        dtype: DTypeLike | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Population:
        """Add cells.

        Args:
            name: What projections, recordings and results call the population.
            nodes: Their number, or their distinct ids. Calls name a node by its row, its position here. Ids,
                by default the rows, appear in files and errors, and key the random streams and the digest.
            cells: A model of `tickwise.cells` with its parameters, such as `iaf_psc_exp(tau_m=20.0)`. For
                several models, give pairs `(cell, rows)` that together take each row once.
            dtype: That of its state, its current and its summed input, whatever the run's is.
            attributes: A dict or a DataFrame of numbers, flags or texts to choose nodes by, such as their
                layer: one value for all, or one for each row. No attribute changes a result.
        """
        node_ids = self._node_ids(name, nodes)
        if isinstance(cells, str):
            raise InputError(f"population {name!r} has the text {cells!r:.60}; give a cell, such as leaky()")
        every_row = np.arange(len(node_ids))
        given = cells if isinstance(cells, Iterable) else [(cells, every_row)]
        pairs = [(cell, np.array(rows)) for cell, rows in given]
        if not all(isinstance(c, Cell) and r.size and r.ndim == 1 and r.dtype.kind in "iu" for c, r in pairs):
            raise InputError(f"population {name!r}: give each group a cell, such as iaf_psc_exp(), and rows")
        if not pairs or not np.array_equal(np.sort(np.concatenate([rows for _, rows in pairs])), every_row):
            raise InputError(f"population {name!r}: the groups must take each of its rows exactly once")
        with naming(f"population {name!r}"):
            pairs = [
                (with_drawn_parameters(c, name, len(node_ids), rows, self.seed), rows) for c, rows in pairs
            ]
            groups = tuple(
                CellGroup(cell, rows, cell.dynamics(len(rows), self.dt_ms)) for cell, rows in pairs
            )
        return self._add_nodes(
            name, node_ids, groups, None if dtype is None else compute_dtype(dtype), attributes
        )

    def connect(
        self,
        source: str,
        target: str,
        edges: Edges | Callable[[], Iterable[Edges]],
        *,
        n_edges: int | None = None,
        basis: ArrayLike | None = None,
        name: str | None = None,
        same_tick: bool = False,
        sign: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        synapse: Synapse | None = None,
    ) -> Projection:
        """Add explicit edges. The same edges give the same bits, whichever call made them.

        Args:
            source: The name of a population.
            target: The name of a population of cells.
            edges: One `Edges`, or a function that yields them in chunks, so that a large projection is never
                in memory twice. It may be called several times, and must give the same edges each time. They
                are checked when a run first reads them.
            n_edges: Their number, which saves one call of the function.
            basis: [synapse type, basis], with up to 16 bases. A spike then adds
                `weight × basis[synapse_type]` to the port.
            name: By default `SOURCE_to_TARGET`, with `_2` for a second one.
            same_tick: Whether edges from cells may have no delay, as those from inputs may. The target then
                steps after the source within each tick. A cycle of such projections is an error.
            sign: Dale's law: 1 or -1, or 1, -1 or 0 (free) for each source row. A given weight on the wrong
                side of zero is an error, a drawn one takes the sign, and training keeps to it. An inhibitory
                port already subtracts, so projections onto it take 1.
            dtype: Rounds the weights, to nearest even. Their sum stays exact.
            synapse: A model of `tickwise.synapses` with its parameters, which makes the edges plastic. They
                need a delay of a tick or more, and take no `basis`. Those that learn take no `sign` or
                `dtype`.
        """
        ends = self._ends(source, target, name)
        if n_edges is None:
            n_edges = sum(map(_count_edges, edges() if callable(edges) else [edges]))
        read = edges if callable(edges) else GivenEdges(edges, n_edges)
        projection = ends.projection(read, n_edges, basis, same_tick, sign, dtype)
        return self._add(projection, synapse, checks_now=not callable(edges))

    def connect_dense(
        self,
        source: str,
        target: str,
        weight: ArrayLike | Initialiser,
        *,
        source_where: Where | None = None,
        target_where: Where | None = None,
        delay_ms: ArrayLike | Initialiser | None = None,
        port: int | str = 0,
        sign: ArrayLike | None = None,
        self_connections: bool = True,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        synapse: Synapse | None = None,
    ) -> Projection:
        """Connect every pair.

        `sign`, `dtype`, `name` and `synapse` are those of `connect`. With a condition, or with a `synapse`
        and no `self_connections`, the projection is a list of edges, and its weights come back as one.

        Args:
            source: The name of a population.
            target: The name of a population of cells.
            weight: In the target model's unit: a number, an initialiser, or an array of [source, target].
            source_where: A condition, as `Population.rows_where` takes it. Arrays are then over the chosen
                nodes, but `sign` still has an entry for each row.
            target_where: The same for the targets.
            delay_ms: Multiples of `dt_ms`, in the forms of `weight`. Drawn delays go to the nearest tick, and
                are at least one. The default is one tick within a population or with a `synapse`. Otherwise
                it is none: the target steps after the source within each tick, and a cycle of such
                projections is an error.
            port: The receptor, from 0, or a name such as `"inhibitory"` if the cell has names.
            self_connections: If false, the diagonal is held at 0.
        """
        ends = self._ends(source, target, name, source_where, target_where)
        if synapse is not None:
            delay_ms = self.dt_ms if delay_ms is None else delay_ms
        listed = synapse is not None and not self_connections
        projection = wiring.dense(ends, weight, delay_ms, port, sign, self_connections, dtype, listed)
        return self._add(projection, synapse)

    def connect_sparse(
        self,
        source: str,
        target: str,
        rule: Rule,
        weight: ArrayLike | Initialiser,
        *,
        source_where: Where | None = None,
        target_where: Where | None = None,
        delay_ms: ArrayLike | Initialiser | None = None,
        port: int | str = 0,
        sign: ArrayLike | None = None,
        self_connections: bool = True,
        dtype: DTypeLike | None = None,
        basis: ArrayLike | None = None,
        synapse_type: wiring.SynapseTypes | None = None,
        name: str | None = None,
        synapse: Synapse | None = None,
    ) -> Projection:
        """Connect the pairs that a rule picks.

        The other arguments are those of `connect_dense`. Arrays have one value for each edge.

        Args:
            rule: Such as `InDegree` or `Probability`. Under a condition, it picks among the chosen nodes.
            self_connections: If false, the rule skips them.
            basis: As for `connect`.
            synapse_type: The row of `basis`: one for all, one for each edge, or a function of the edges'
                source and target rows. It is needed if there are several rows.
        """
        ends = self._ends(source, target, name, source_where, target_where)
        if synapse is not None:
            delay_ms = self.dt_ms if delay_ms is None else delay_ms
        projection = wiring.sparse(
            ends, rule, weight, delay_ms, port, sign, self_connections, dtype, basis, synapse_type
        )
        return self._add(projection, synapse)

    def add_readout(
        self, name: str, population: str, variable: str = SPIKES, *, over_time: str | None = None
    ) -> None:
        """Add an output that gradients pass through.

        A run has it in `result.outputs`, as float64 [trial, tick, cell], or [trial, cell] if it is reduced. A
        `NetworkModule` returns it.

        snnlab's `MeanVoltage` is the mean of `v` of `leaky_readout(threshold=1)`. Its `SpikeCount`,
        `SpikeRate` and `FinalVoltage` are the sum, mean or last of the spikes, before a `torch.nn.Linear`.
        Its `CumulativePotential` is every tick's spikes, a `Linear`, and `cumsum(0)`.

        Args:
            name: Its key among the outputs.
            population: The cells, all of which are read.
            variable: `"spikes"`, or a state such as `"v"`.
            over_time: `"sum"`, `"mean"` or `"last"`, which keep no values per tick. A sum is taken in
                float64, from the first tick to the last.
        """
        self._require_free_output(name)
        self.cell_rows(population, None, f"readout {name!r}")
        readout = Readout(population, variable, over_time)
        readout.check(name, self.populations[population])
        self.readouts[name] = readout

    def add_recording(
        self,
        name: str,
        population: str,
        variable: str = MEMBRANE_POTENTIAL,
        *,
        rows: ArrayLike | None = None,
        where: Where | None = None,
        every_ms: float | None = None,
        every_ticks: int | None = None,
    ) -> None:
        """Add a `Recording` that every run makes, as `result.outputs[name]`. It has no gradient."""
        self._require_free_output(name)
        chosen = self.cell_rows(population, rows, f"recording {name!r}", where)
        interval = Recording(population, every_ticks=every_ticks, every_ms=every_ms).interval_ticks(
            self.dt_ms
        )
        recording = Recording(population, variable, chosen, interval)
        recording.check(self.populations[population], chosen)
        self.recordings[name] = recording

    def population(self, name: str) -> Population:
        _require_name(name)
        if name not in self.populations:
            raise InputError(f"there is no population {name!r}; there are: {', '.join(self.populations)}")
        return self.populations[name]

    def cell_rows(
        self, name: str, rows: ArrayLike | None, user: str, where: Where | None = None
    ) -> np.ndarray:
        """Check a choice of cells, where None means all. `user` says in an error who chose them."""
        population = self.population(name)
        if population.is_input:
            raise InputError(f"{user} names {name!r}, an input; it needs a population of cells")
        return population.chosen_rows(rows, where, user)

    @property
    def cell_populations(self) -> list[Population]:
        return [population for population in self.populations.values() if not population.is_input]

    @property
    def plastic_projections(self) -> list[Projection]:
        return [projection for projection in self.projections.values() if projection.synapse]

    def plastic_projection(self, name: str, variable: str | None = None) -> Projection:
        """Return one, which must have the variable if one is named."""
        projection = self.projections.get(name) if isinstance(name, str) else None
        if not (projection and projection.synapse):
            known = ", ".join(plastic.name for plastic in self.plastic_projections) or "none"
            raise InputError(f"there is no plastic projection {name!r}; there are: {known}")
        model = projection.synapse.model
        if variable not in (None, *model.variables):
            raise InputError(
                f"the {model.name} of {name!r} changes no variable {variable!r}; it changes "
                f"{', '.join(model.variables) or 'none'}"
            )
        return projection

    @property
    def stages(self) -> dict[str, int]:
        """Each population of cells steps, within a tick, after those of lower stages."""
        return _stages(self.cell_populations, self.projections.values())

    @property
    def n_cells(self) -> int:
        """The number of cells, without the inputs."""
        return sum(population.size for population in self.cell_populations)

    @property
    def n_edges(self) -> int:
        """The number of edges in all projections."""
        return sum(projection.n_edges for projection in self.projections.values())

    def _add_nodes(
        self,
        name: str,
        node_ids: np.ndarray,
        groups: tuple[CellGroup, ...],
        dtype: np.dtype | None,
        given: Mapping[str, Any] | None,
    ) -> Population:
        attributes = Attributes(name, len(node_ids))
        attributes.add(given)
        self.populations[name] = Population(name, node_ids, groups, dtype, attributes=attributes)
        return self.populations[name]

    def _ends(self, source: str, target: str, name: str | None, *where: Where | None) -> wiring.Ends:
        name = name or self._free_name(f"{source}_to_{target}")
        if name in self.projections:
            raise InputError(f"there are two projections named {name!r}; rename one")
        if self.population(target).is_input:
            raise InputError(f"projection {name!r} ends on {target!r}, an input; it must end on cells")
        return wiring.Ends(
            name, self.population(source), self.population(target), self.dt_ms, self.seed, *where
        )

    def _add(self, projection: Projection, synapse: Synapse | None, checks_now: bool = True) -> Projection:
        if synapse is not None:
            projection = with_synapse(projection, synapse, self.populations, self.seed)
            if checks_now:
                projection.check()
        if projection.same_tick:
            _stages(self.cell_populations, [*self.projections.values(), projection])
        self.projections[projection.name] = projection
        return projection

    def _require_free_output(self, name: str) -> None:
        if name in self.readouts or name in self.recordings:
            raise InputError(f"there are two readouts or recordings named {name!r}; rename one")

    def _free_name(self, stem: str) -> str:
        names = [stem, *(f"{stem}_{number}" for number in range(2, len(self.projections) + 2))]
        return next(name for name in names if name not in self.projections)

    def _node_ids(self, name: str, nodes: int | ArrayLike) -> np.ndarray:
        _require_name(name)
        if name in self.populations:
            raise InputError(f"there are two populations named {name!r}; rename one")
        given = np.asarray(nodes)
        if given.dtype.kind not in "iu" or given.ndim > 1:
            raise InputError(f"population {name!r}: nodes must be a whole number or a list of whole ids")
        size = given.size if given.ndim else int(given)
        if not 0 < size <= MAX_NODES - sum(population.size for population in self.populations.values()):
            raise InputError(f"population {name!r} has {size} nodes; it needs one, and a network holds 2^30")
        node_ids = given.astype(np.int64) if given.ndim else np.arange(size)
        if node_ids.min() < 0 or (given.ndim and len(np.unique(node_ids)) < size):
            raise InputError(f"population {name!r}: node ids must be distinct, and from 0 to 2^63 - 1")
        return node_ids


def _require_name(name: object) -> None:
    if not isinstance(name, str):
        raise InputError(f"a population goes by its name, which is text; this is {name!r:.40}")


def _stages(populations: list[Population], projections: Iterable[Projection]) -> dict[str, int]:
    sources: dict[str, list[str]] = {population.name: [] for population in populations}
    for projection in projections:
        if projection.same_tick and not projection.source.is_input:
            sources[projection.target.name].append(projection.source.name)
    stages: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(sources).static_order():
            stages[name] = max((stages[source] + 1 for source in sources[name]), default=0)
    except graphlib.CycleError as error:
        cycle = " → ".join(map(repr, error.args[1]))
        raise InputError(
            f"the projections {cycle} form a cycle with no delay; give one of them a delay"
        ) from None
    return stages


def _count_edges(edges: Edges) -> int:
    return max({np.size(column) for column in vars(edges).values()} - {1}, default=1)
