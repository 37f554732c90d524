"""A NIR file or graph as a network."""

import math
import os
from collections.abc import Collection, Mapping
from numbers import Real
from pathlib import Path as FilePath
from typing import Any

import h5py
import nir
import numpy as np

from tickwise.errors import InputError, naming
from tickwise.network.network import Network
from tickwise.network.recording import SPIKES
from tickwise.network.rules import OneToOne, Pairs
from tickwise.nir.names import METADATA_VERSION, READABLE_VERSIONS, free_name
from tickwise.nir.neurons import MULTI_LIMITS, NEURONS, RESET_RULES, SPIKING, Reset, Stepped, stepped
from tickwise.nir.paths import Path, flattened, paths_into
from tickwise.nir.shapes import shapes_in
from tickwise.nir.steps import checked_step, guessed_step
from tickwise.runtime.resources import require_memory
from tickwise.sonata.hdf5 import open_hdf5

MAX_FILE_ENTRIES = 100_000

_NOTES = ("name", "reset", "reset_delay", *MULTI_LIMITS, "variable", "over_time")


def read_nir(
    source: Any,
    *,
    dt_ms: float | None = None,
    reset: str | None = None,
    reset_delay: bool | None = None,
    v_min: float | None = None,
    step: float | None = None,
) -> Network:
    """Turn a NIR graph into a network. It needs the `nir` extra, and no PyTorch.

    NIR stores neither a time step nor a reset rule, so `dt_ms` and `reset` are needed unless Tickwise wrote
    the file. `docs/reference/export.md` has the values for each framework.

    An `Input` takes spike counts, and each neuron node becomes a population that starts at 0. An `Output` is
    a readout of every tick: spikes, or `v` where there are none. Images are flattened in C order, and a dot
    in a name becomes `_`. A neuron whose fields are single numbers, or one for each channel, takes its shape
    from the node before it.

    Matrices, convolutions and pools with no neuron between are multiplied into one projection. A neuron's
    input gain, such as `r·step/τ`, moves into its weights; one within 2^-22 of 1 counts as 1, so snnTorch's
    weights keep their bits. A bias goes to the cells, and acts from the first tick. A cycle without a `Delay`
    takes one tick on the edge that leads back, as seen from the inputs.

    Args:
        source: A `.nir` file or a `nir.NIRGraph`, with up to 100,000 entries in a file, graphs nested 32
            deep, and 1,000 paths into a node.
        dt_ms: The length of a tick.
        reset: `"subtract"` and `"zero"` are snnTorch's, and give `leaky` or `synaptic` cells. `"multi"` is
            Sinabs', and gives `leaky_multispike`. `"v_reset"` is NIR's own, gives `nir_neuron`, and alone
            allows any `v_reset` and `v_leak`.
        reset_delay: snnTorch's: if false, a spike resets its own tick and not the next. Otherwise a `CubaLIF`
            that resets to zero drops the next tick's input.
        v_min: Sinabs' `min_v_mem`.
        step: One tick in the unit of the file's time constants and delays. By default they are in seconds,
            and an `IF` or `I` with `r = 1` adds its input whole. It is needed where another tool's file hints
            at other units: an `IF` or `I` with another `r` below 10; `r = τ / 1e-4` when `dt_ms` is not 0.1;
            or `r = 1` with `τ ≥ 1`, as Sinabs writes a LIF. With `step=1` that decays as Euler's rule has it,
            where Sinabs has exp(−1/τ).
    """
    if reset not in (None, *RESET_RULES):
        raise InputError(f"reset is {reset!r:.60}; it must be one of {', '.join(RESET_RULES)}")
    if not isinstance(reset_delay, bool | None):
        raise InputError(f"reset_delay is {reset_delay!r:.60}; it must be True or False")
    if not isinstance(v_min, Real | None):
        raise InputError(f"v_min is {v_min!r:.60}; it must be a number")
    rules = {"reset": reset, "reset_delay": reset_delay, "v_min": v_min}
    given = {key: rule for key, rule in rules.items() if rule is not None}
    step = None if step is None else checked_step(step)
    if not isinstance(source, str | os.PathLike):
        return _network(source, dt_ms, step, given)
    graph = _read_file(FilePath(source))
    with naming(str(source)):
        return _network(graph, dt_ms, step, given)


def _read_file(path: FilePath) -> Any:
    with open_hdf5(path) as file:
        # The library reads all that it can reach, and a small file can describe a huge or an endless tree.
        pending, n_entries, n_bytes = [file], 0, 0
        while pending:
            group = pending.pop()
            n_entries += len(group)
            if n_entries > MAX_FILE_ENTRIES:
                raise InputError(f"{path} has more than {MAX_FILE_ENTRIES:,} entries; merge its nodes")
            members = [group[key] for key in group]
            pending += [member for member in members if isinstance(member, h5py.Group)]
            n_bytes += sum(member.nbytes for member in members if isinstance(member, h5py.Dataset))
    require_memory(4 * n_bytes, f"reading {path}", "use a smaller network")
    try:
        return nir.read(path, type_check=False)
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is no NIR graph that nir {nir.version} reads: {error!r:.200}") from None


def _network(graph: Any, dt_ms: float | None, step: float | None, rules: Mapping[str, Any]) -> Network:
    if not isinstance(graph, nir.NIRGraph):
        raise InputError(f"it is a {type(graph).__name__}; give a path or a nir.NIRGraph")
    version = _stored(graph, "tickwise_version")
    if version not in (None, *READABLE_VERSIONS):
        raise InputError(
            f"its metadata has version {version!r}, not 1 to {METADATA_VERSION}; use a later Tickwise"
        )
    dt_ms = _stored(graph, "dt_ms") if dt_ms is None and version else dt_ms
    if not isinstance(dt_ms, int | float | np.number):
        raise InputError("NIR stores no time step; pass dt_ms, which for snnTorch's files is 0.1")
    network, (nodes, edges) = Network(dt_ms), flattened(graph)
    step = step or (_stored_step(graph, network.dt_ms) if version else None)
    # What follows a node's standard fields means something only if Tickwise wrote it.
    notes = {name: {key: _stored(node, key) for key in _NOTES if version} for name, node in nodes.items()}
    # PyTorch allows no dot in the name of a parameter.
    stems = {name: str(notes[name].get("name") or name).replace(".", "_") for name in nodes}

    shapes, sizes, neurons = shapes_in(nodes, edges), {}, {}
    for name, node in sorted(nodes.items(), key=lambda entry: notes[entry[0]].get("name") or entry[0]):
        if isinstance(node, (nir.Input, *NEURONS)):
            sizes[name] = math.prod(shapes[name])
        if isinstance(node, NEURONS):
            with naming(f"node {name!r}"):
                neuron_step = step or guessed_step(node, network.dt_ms / 1000)
                neurons[name] = stepped(node, shapes[name], neuron_step, _reset(notes[name], rules))
    arriving = paths_into(nodes, edges, shapes, network.dt_ms, step or network.dt_ms / 1000)

    readouts = {}
    for name in (name for name, node in nodes.items() if isinstance(node, nir.Output)):
        first, *others = arriving[name]
        if others or not first.is_plain or first.source not in neurons:
            # The output is a weighted sum, which cells without a memory or a threshold can hold.
            neurons[name], sizes[name] = Stepped(np.ones(first.width), {"beta": 0.0}), first.width
        readouts[name] = name if name in neurons else first.source

    names: dict[str, str] = {}
    for name in sizes:
        names[name] = free_name(stems[name], set(names.values()))
        with naming(f"node {name!r}"):
            if name in neurons:
                _check_paths(arriving[name], sizes[name], nodes)
                bias = sum((path.bias for path in arriving[name]), np.zeros(sizes[name]))
                network.add_population(names[name], sizes[name], neurons[name].cell(bias))
            else:
                network.add_input(names[name], sizes[name])
    closing = _closing_cycles({name: arriving[name] for name in neurons}, sizes.keys() - neurons.keys())
    for target, neuron in neurons.items():
        for path in arriving[target]:
            ends, stem = (names[path.source], names[target]), path.matrix_node and stems[path.matrix_node]
            _connect(network, ends, stem, path, neuron.gain, path in closing)
    for name, source in readouts.items():
        variable = notes[name].get("variable") or (SPIKES if isinstance(nodes[source], SPIKING) else "v")
        network.add_readout(name, names[source], variable, over_time=notes[name].get("over_time"))
    return network


def _stored(node: Any, key: str) -> Any:
    value = node.metadata.get(key) if isinstance(node.metadata, Mapping) else None
    return value.item() if isinstance(value, np.generic) else value if np.isscalar(value) else None


def _stored_step(graph: Any, dt_ms: float) -> float:
    if _stored(graph, "tickwise_version") == 1:
        return dt_ms / 1000
    with naming("its metadata"):
        return checked_step(_stored(graph, "step")) * (dt_ms / Network(_stored(graph, "dt_ms")).dt_ms)


def _reset(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Reset:
    """What was stored with one rule says nothing about another."""
    rules = {**stored, **given} if given.get("reset") in (None, stored.get("reset")) else given
    limits = {name: rules[name] for name in MULTI_LIMITS if rules.get(name) is not None}
    return Reset(rules.get("reset"), rules.get("reset_delay") is not False, limits)


def _check_paths(paths: list[Path], size: int, nodes: Mapping[str, Any]) -> None:
    for path in paths:
        if path.width != size:
            raise InputError(f"it has {size} cells, but gets {path.width} values from {path.source!r}")
        if not isinstance(nodes[path.source], (nir.Input, *SPIKING)):
            raise InputError(
                f"it reads the voltage of {path.source!r}, and projections carry only spikes; end the graph "
                "there, and put the rest in PyTorch layers"
            )


def _closing_cycles(arriving: Mapping[str, list[Path]], inputs: Collection[str]) -> set[Path]:
    """Return the paths that lead back without a delay, as a depth-first walk from the inputs finds them."""
    onward: dict[str, list[tuple[str, Path]]] = {name: [] for name in (*sorted(inputs), *arriving)}
    for target, paths in arriving.items():
        for path in paths:
            if not path.is_delayed:
                onward[path.source].append((target, path))
    closing, seen = set(), set()
    for start in onward:
        walk = {} if start in seen else {start: iter(onward[start])}
        while walk:
            seen.add(name := next(reversed(walk)))
            if (step := next(walk[name], None)) is None:
                del walk[name]
            elif step[0] in walk:
                closing.add(step[1])
            elif step[0] not in seen:
                walk[step[0]] = iter(onward[step[0]])
    return closing


def _connect(
    network: Network, ends: tuple[str, str], stem: str | None, path: Path, gain: np.ndarray, closes: bool
) -> None:
    def delay_ms(ticks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(np.maximum(ticks, closes), shape) * network.dt_ms

    weight = path.weight if (gain == 1).all() else path.weight * gain
    if stem is None:
        network.connect_sparse(*ends, OneToOne(), weight, delay_ms=delay_ms(path.delay_ticks, weight.shape))
        return
    name = free_name(stem, network.projections)
    before, after = map(np.broadcast_to, (path.source_delay_ticks, path.delay_ticks), weight.shape)
    if isinstance(weight, np.ndarray):
        network.connect_dense(
            *ends, weight, delay_ms=delay_ms(before[:, None] + after, weight.shape), name=name
        )
    else:
        edges = weight.tocoo()
        delays = delay_ms(before[edges.row] + after[edges.col], edges.data.shape)
        network.connect_sparse(*ends, Pairs(edges.row, edges.col), edges.data, delay_ms=delays, name=name)
