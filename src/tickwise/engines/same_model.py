"""Each rank simulates its cells from its own copy of the model. Unlike copies would give a blend of them."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from tickwise.engines.plan.interface import Task
from tickwise.engines.plan.unread import packed_form
from tickwise.engines.tasks import RunOptions
from tickwise.network.network import Network
from tickwise.runtime.agreement import require_agreement
from tickwise.runtime.ranks import World
from tickwise.stimuli.base import Context, Stimulus, Superposition
from tickwise.stimuli.one_of import OneOf
from tickwise.stimuli.random_spikes import RandomSpikes
from tickwise.stimuli.spike_counts import SpikeCounts
from tickwise.stimuli.spike_trains import SpikeTrains

_REMEDY = "build it from the same files and random seeds on all"
_SAMPLED_TICKS = 8


def require_same_network(ranks: World, network: Network) -> None:
    facts: dict[str, object] = {"dt_ms": network.dt_ms}
    for name, population in network.populations.items():
        groups = [(group.cell.model.name, group.rows, group.cell.parameters) for group in population.groups]
        facts[f"population {name!r}"] = _checksum((population.node_ids, population.dtype, groups))
    for name, projection in network.projections.items():
        # Of a file, a rank reads only its own edges. A job compares the files themselves.
        edges = () if hasattr(projection.read, "onto") else iter(projection.read())
        synapse = projection.synapse and (projection.synapse.model.name, projection.synapse.parameters)
        ends = projection.source.name, projection.target.name
        facts[f"projection {name!r}"] = _checksum((ends, edges, projection.basis, projection.dtype, synapse))
    require_agreement(ranks, facts, _REMEDY)


def require_same_inputs(ranks: World, task: Task, options: RunOptions) -> None:
    facts = {f"input of {name!r}": _checksum(_traits(*bound, task)) for name, bound in task.stimuli.items()}
    facts["injected current"] = _checksum((options.get("clamps"), options.get("currents")))
    # A state that is still packed is as the ranks' last run left it.
    if (state := options.get("state")) and not packed_form(state.cells):
        facts["start state"] = _checksum(state.cells)
    # Rank 0 alone may have looked at a state, and so have unpacked it.
    if not all(ranks.allgather("start state" in facts)):
        facts.pop("start state", None)
    require_agreement(ranks, facts, _REMEDY)


def _traits(stimulus: Stimulus, context: Context, task: Task) -> Iterator[Any]:
    """Yield all that a stimulus was given to play. Of one that computes its spikes, yield the first."""
    yield stimulus.draws(context)
    if isinstance(stimulus, Superposition | OneOf):
        yield from (_traits(part, context, task) for part in stimulus.parts)
    elif isinstance(stimulus, SpikeTrains):
        yield from (stimulus.events(context, trial, task.ticks) for trial in task.trials)
    elif isinstance(stimulus, RandomSpikes):
        yield stimulus.rate_hz
    elif isinstance(stimulus, SpikeCounts):
        for start in range(0, len(task.ticks), step := 1 + 2**24 // context.population.size):
            yield from (stimulus.counts(context, trial, task.ticks[start:][:step]) for trial in task.trials)
    else:
        yield stimulus.counts(context, task.trials[0], task.ticks[:_SAMPLED_TICKS])


def _checksum(value: Any) -> bytes:
    """It guards against accidents, and must take far less time than planning the edges does."""
    checksum = 0
    for piece in _pieces(value):
        checksum = zlib.crc32(piece, checksum)
    return checksum.to_bytes(4)


def _pieces(value: Any) -> Iterator[Any]:
    """Functions and other objects are left out, since their text differs from process to process."""
    if isinstance(value, Number | str | range | np.dtype):
        yield str(value).encode()
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple | Iterator):
        for member in value:
            yield from _pieces(member)
    elif dataclasses.is_dataclass(value):
        yield from _pieces([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif hasattr(value, "__array__") and not (array := np.asarray(value)).dtype.hasobject:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
