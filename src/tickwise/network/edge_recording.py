"""Recordings of plastic edges: samples of their state, and what each spike sent."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from tickwise.network.recording import Recording
from tickwise.network.snapshots import snapshot_fields
from tickwise.synapses.model import WEIGHT


@dataclass(frozen=True, eq=False)
class WeightRecording:
    """Samples of a plastic projection, as [trial, sample, edge], for the `recordings` of a run.

    The interval and the `sink` are those of a `Recording`.

    Args:
        projection: Its name.
        variable: `"w"`, the weight, or a state of the synapse model, such as `"u"`.
        edges: Places in the order of the projection's edges. The default is all.
    """

    projection: str
    variable: str = WEIGHT
    _: KW_ONLY
    edges: ArrayLike | None = None
    every_ms: float | None = None
    every_ticks: int | None = None
    sink: Callable[[int, int, np.ndarray], None] | None = None

    def __post_init__(self) -> None:
        snapshot_fields(self, "edges")


@dataclass(frozen=True, eq=False)
class SentRecording:
    """What each presynaptic spike sent over each edge, as NEST's `weight_recorder` has it.

    Args:
        projection: The name of a plastic projection.
        sink: Called as `sink(trial, ticks, edges, amounts)` for one stretch after another, sorted by the
            spike's tick and the edge.
    """

    projection: str
    sink: Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]


AnyRecording = Recording | WeightRecording | SentRecording
