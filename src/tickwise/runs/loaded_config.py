"""A loaded config: a network, what to train and simulate on it, and the files that it names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tickwise.errors import InputError
from tickwise.network.network import Network
from tickwise.network.result import Result, digest_of
from tickwise.runs.final_weights import PlasticEdgeFile
from tickwise.runs.same_files import require_same_files
from tickwise.runs.simulation import Simulation
from tickwise.runtime.agreement import require_agreement
from tickwise.runtime.ranks import world
from tickwise.sonata.edges import EdgeReader
from tickwise.sonata.nodes import Nodes

if TYPE_CHECKING:
    from tickwise.runs.training_files import TrainingFiles
    from tickwise.training import Trainer, Training


@dataclass(eq=False)
class LoadedConfig:
    """`simulator` names the peer whose conventions hold."""

    config_path: Path
    simulator: str
    network: Network
    simulations: list[Simulation]
    dtype: np.dtype
    seed: int
    # A spike or sample of tick t has the time (t + stamp_offset_ticks) × dt.
    stamp_offset_ticks: int
    _notes: list[str] = field(repr=False)
    load_seconds: float = 0.0
    # For a peer with several versions: whose defaults hold, and why. It is also the first of the notes.
    version_note: str = field(default="", repr=False, kw_only=True)
    training: Training | None = None
    training_files: TrainingFiles | None = field(default=None, repr=False)
    nodes: Mapping[str, Nodes] = field(default_factory=dict, repr=False)
    # The edge populations that have plastic edges.
    plastic_edges: Mapping[str, PlasticEdgeFile] = field(default_factory=dict, repr=False)
    # What loading read. No output may replace one of these.
    input_files: set[Path] = field(default_factory=set, repr=False)
    # Their sizes and times when they were read.
    input_versions: Mapping[Path, tuple[int, int]] = field(default_factory=dict, repr=False)
    # The SHA-256 of each plugin that was run, and whether the model calls a function of the user's.
    plugins: Mapping[Path, str] = field(default_factory=dict, repr=False)
    calls_functions: bool = field(default=False, repr=False)
    # A digest of the keys that a simulation depends on, the files that hold them, and what functions gave.
    settings: str = field(default="", repr=False)
    config_files: Set[Path] = field(default=frozenset(), repr=False)
    function_results: Sequence[np.ndarray] = field(default=(), repr=False)
    # Where the last run kept its training's checkpoint.
    checkpoint_path: Path | None = field(default=None, repr=False)
    _run_notes: list[str] = field(default_factory=list, repr=False)
    _is_same_on_all_ranks: bool = field(default=False, init=False, repr=False)

    @property
    def notes(self) -> list[str]:
        """Everything that was rounded, capped, ignored or kept as a peer's convention.

        Before the first run this reads through the edges, and so checks them.
        """
        readers = [projection.read for projection in self.network.projections.values()]
        of_edges = [note for reader in readers if isinstance(reader, EdgeReader) for note in reader.notes()]
        return list(dict.fromkeys([*self._notes, *of_edges, *self._run_notes]))

    def simulate(self, name: str | None = None, **overrides: Any) -> Result:
        """Run the config's simulation, or the inference called `name`. It neither trains nor writes.

        Args:
            **overrides: `duration_ms` and the keywords of `tickwise.simulate`, in place of the config's
                choices. It records only what `recordings` asks for. `clamps` and `inputs` add to the
                config's. An input replaces that of its population, and None in its place silences the
                population.
        """
        self._require_same_on_all_ranks()
        return self.simulation(name).simulate(
            self.network, **{"dtype": self.dtype, "seed": self.seed, **overrides}
        )

    def trainer(self, **overrides: Any) -> Trainer:
        """Return the config's training before its first update. It writes nothing unless it is told to.

        The keywords are `dtype`, `seed`, `engine`, `threads` and `route`.
        """
        from tickwise.training import Trainer

        if self.training is None:
            raise InputError(f"{self.config_path} has no training section; add one")
        self._require_same_on_all_ranks()
        options: dict[str, Any] = {"dtype": self.dtype, "seed": self.seed} | overrides
        return Trainer(self.network, self.training, **options)

    def simulation(self, name: str | None = None) -> Simulation:
        for simulation in self.simulations:
            if name in (None, simulation.name):
                return simulation
        known = ", ".join(simulation.name for simulation in self.simulations)
        if not known:
            raise InputError(f"{self.config_path} only trains; add an inference section to simulate")
        raise InputError(f"{self.config_path} has no simulation named {name!r}; use one of {known}")

    def _require_same_on_all_ranks(self) -> None:
        if (ranks := world()).size == 1 or self._is_same_on_all_ranks:
            return
        require_same_files(ranks, {self.config_path, *self.input_files})
        facts = {"config": self.settings, "result of the model's functions": digest_of(self.function_results)}
        remedy = "give all the same config, and load it inside mpi_ranks"
        require_agreement(ranks, {key: digest.encode() for key, digest in facts.items()}, remedy)
        self._is_same_on_all_ranks = True
