"""What a run gives back: spikes, recordings, and the state from which another run can go on."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.population import Population
from tickwise.network.spikes import PopulationSpikes, Spikes, StoredSpikes
from tickwise.network.synapse_state import SynapseState, edge_hashes
from tickwise.numerics.ticks import to_ms
from tickwise.synapses.model import WEIGHT


class Sampling(NamedTuple):
    """What a recording holds: a variable of some nodes, after each of some ticks."""

    population: str
    variable: str
    node_ids: np.ndarray
    ticks: range


@dataclass(frozen=True, eq=False)
class State:
    """Everything that the next tick depends on. A run returns one, and never changes the one it is given.

    Resume with the same network, dtype and batch size, and pass the same stimuli, `seed` and `first_trial`
    again. Ticks count on. Weights and cell parameters may change between two parts.

    Attributes:
        tick: The next tick. Random inputs need no other state.
        cells: `cells[population][group][variable]` is [trial, cell], in the order of the group's rows.
        in_flight: By population, the spikes that some edge may still have to deliver.
        synapses: The variables and traces of plastic edges, and what they have sent. None is their start.
        origin: An outline of the network that made it, so that another one refuses it. To carry a state over
            on purpose, as after a lesion, pass `dataclasses.replace(state, origin=None)`.
    """

    tick: int
    cells: Mapping[str, list[dict[str, np.ndarray]]]
    in_flight: Mapping[str, Spikes] = field(default_factory=dict)
    synapses: SynapseState | None = None
    origin: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class StateGradient:
    """A loss's derivatives by a `State`. What is left out is zero.

    Args:
        cells: `cells[population][group][variable]` is [trial, cell], for the variables that are floats.
        in_flight: By population, [trial, tick, row], for the spikes of cells, fired or not, in as many of the
            last ticks as their longest delay.
        synapses: That of Tsodyks edges, as a backward pass gave it.
    """

    cells: Mapping[str, Sequence[Mapping[str, np.ndarray]]] = field(default_factory=dict)
    in_flight: Mapping[str, np.ndarray] = field(default_factory=dict)
    synapses: Mapping[str, np.ndarray] = field(default_factory=dict)

    def arrays(self) -> dict[Any, np.ndarray]:
        """Return them all, by (population, group, variable), by (population,) or by ("synapses", part)."""
        groups = [
            (name, index, group) for name, each in self.cells.items() for index, group in enumerate(each)
        ]
        by_variable = {(name, index, key): group[key] for name, index, group in groups for key in group}
        in_flight = {(name,): values for name, values in self.in_flight.items()}
        return {**by_variable, **in_flight, **{("synapses", part): v for part, v in self.synapses.items()}}


@dataclass(frozen=True, eq=False)
class Result:
    """What a run returns.

    Attributes:
        network: The network, with the run's cell parameters and the weights that it was built with.
        batch_size: The number of trials.
        ticks: The stretch that it holds. That of a resumed run does not start at 0.
        spikes: The `PopulationSpikes` of each population of cells.
        recordings: An array for each of the run's recordings, or None where a sink took the samples.
        state: The final `State`, from which another run can go on.
        engine: The engine that ran.
        seconds: The durations of `compile` (planning and kernels) and `simulate`.
        outputs: The network's own readouts and recordings, by name.
        samplings: The `population`, `variable`, `node_ids` and `ticks` of each recording, by its place in
            `recordings` or its name in `outputs`.
    """

    network: Network
    batch_size: int
    ticks: range
    spikes: Mapping[str, Spikes]
    recordings: Sequence[np.ndarray | None]
    state: State
    engine: str
    seconds: Mapping[str, float]
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    samplings: Mapping[int | str, Sampling] = field(default_factory=dict)
    replay: Callable[[str], Spikes] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if type(self.spikes) is dict:
            named = {name: self._named(name, spikes) for name, spikes in self.spikes.items()}
            object.__setattr__(self, "spikes", named)

    def rates_hz(self, population: str) -> np.ndarray:
        """Return each node's rate over this result's ticks, as [trial, node]."""
        size = self.network.population(population).size
        counts = np.zeros(self.batch_size * size)
        is_input = population not in self.spikes
        for piece in [{population: self.input_spikes(population)}] if is_input else self.spike_pieces():
            spikes = piece[population]
            counts += np.bincount(spikes.trial * np.int64(size) + spikes.row, spikes.count, len(counts))
        return counts.reshape(self.batch_size, size) / (len(self.ticks) * self.network.dt_ms / 1000.0)

    def weights(self, projection: str, variable: str = WEIGHT) -> np.ndarray:
        """Return a plastic projection's weights at the end, or another of its variables, as [trial, edge].

        Those of a dense projection are [trial, source, target].
        """
        shape = self.network.plastic_projection(projection, variable).weight_shape
        assert self.state.synapses
        return self.state.synapses.edges[projection][variable].reshape(self.batch_size, *shape)

    def input_spikes(self, population: str) -> PopulationSpikes:
        """Make again what an input population fired. Stimuli are functions of the trial and the tick."""
        if population in self.spikes or not self.network.population(population).is_input:
            raise InputError(f"{population!r} holds cells; their spikes are result.spikes[{population!r}]")
        if self.replay is None:
            raise InputError(
                "this result has no stimuli; simulate with the same inputs and seed to get their spikes"
            )
        return self._named(population, self.replay(population))

    def sample_times_ms(self, recording: int | str = 0) -> np.ndarray:
        """Return the times of the samples of the recording of this place or name. Each ends its tick."""
        if recording not in self.samplings:
            known = ", ".join(map(repr, self.samplings)) or "none"
            raise InputError(f"this result has no recording {recording!r}; it has {known}")
        return to_ms(np.array(self.samplings[recording].ticks, np.int64) + 1, self.network.dt_ms)

    @property
    def n_spikes(self) -> int:
        """The number of spikes of all cells and trials."""
        return sum(self.spike_counts().values())

    def spike_counts(self) -> Mapping[str, int]:
        if isinstance(self.spikes, StoredSpikes):
            return self.spikes.counts
        return {name: len(spikes) for name, spikes in self.spikes.items()}

    def spike_pieces(self) -> Iterable[Mapping[str, Spikes]]:
        """Yield the spikes of one stretch of ticks after another. Those on disk need not fit in memory."""
        return self.spikes.pieces() if isinstance(self.spikes, StoredSpikes) else [self.spikes]

    @cached_property
    def digest(self) -> str:
        """SHA-256 of this stretch's spikes, and of the final state of cells and plastic edges.

        It depends on names and ids, never on their order.
        """
        return self._digest(range(self.batch_size))

    def with_digest(self, digest: str) -> "Result":
        """Give it the digest that was computed where its spikes and cells are."""
        vars(self)["digest"] = digest
        return self

    def trial_digest(self, trial: int) -> str:
        """Return the digest that one trial of the batch has when it runs alone."""
        if trial not in range(self.batch_size):
            raise InputError(f"this result has no trial {trial!r}; give 0 to {self.batch_size - 1}")
        return self._digest([trial])

    def _named(self, population: str, spikes: Spikes) -> PopulationSpikes:
        return PopulationSpikes.of(spikes, self.network.populations[population], self.network.dt_ms)

    def _digest(self, trials: Iterable[int]) -> str:
        if not self.network.cell_populations:
            raise InputError(
                "a result that was read from a folder has only its recorded digest; simulate for others"
            )
        digest = hashlib.sha256()
        for trial in trials:
            for population in sorted(self.network.cell_populations, key=lambda population: population.name):
                _add(digest, [_text(population.name)])
                self._add_spikes(digest, population, trial)
                _add(digest, _state_by_node_id(population, self.state.cells[population.name], trial))
            if self.state.synapses:
                _add(digest, edge_hashes(self.network.plastic_projections, self.state.synapses, trial))
        return digest.hexdigest()

    def _add_spikes(self, digest: "hashlib._Hash", population: Population, trial: int) -> None:
        """Add the ticks and then the node ids, as two arrays that are sorted by both."""
        name = population.name
        streams = isinstance(self.spikes, StoredSpikes) and (self.batch_size, trial) == (1, 0)
        held = [] if streams else [self.spikes[name].of_trial(trial)]
        size = self.spike_counts()[name] if streams else len(held[0])
        ids_rise = bool((population.node_ids[1:] > population.node_ids[:-1]).all())
        for column in ("tick", "node_id"):
            digest.update(size.to_bytes(8, "little"))
            for spikes in held or (piece[name] for piece in self.spike_pieces()):
                values = spikes.tick.astype(np.int64) if column == "tick" else population.node_ids[spikes.row]
                if column == "node_id" and not ids_rise:
                    values = values[np.lexsort((values, spikes.tick))]
                digest.update(values.data)


def _state_by_node_id(
    population: Population, groups: list[dict[str, np.ndarray]], trial: int
) -> Iterable[np.ndarray]:
    observed = {name for group in population.groups for name in group.dynamics.observed}
    for variable in sorted({variable for state in groups for variable in state} - observed):
        holders = [
            (g, state) for g, state in zip(population.groups, groups, strict=True) if variable in state
        ]
        node_ids = np.concatenate([population.node_ids[group.rows] for group, _ in holders])
        values = np.concatenate([state[variable][trial].astype(np.float64) for _, state in holders])
        yield from (_text(variable), values[np.argsort(node_ids, kind="stable")])


def _text(name: str) -> np.ndarray:
    return np.frombuffer(name.encode(), np.uint8)


def digest_of(arrays: Iterable[np.ndarray]) -> str:
    """Hash the bytes of arrays, each after its length."""
    digest = hashlib.sha256()
    _add(digest, arrays)
    return digest.hexdigest()


def _add(digest: "hashlib._Hash", arrays: Iterable[np.ndarray]) -> None:
    for array in arrays:
        digest.update(array.size.to_bytes(8, "little"))
        digest.update(np.ascontiguousarray(array).data)
