"""DPointNet's input modules, as stimuli."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from tickwise.bmtk.dpointnet.input_modules import FunctionSpikes
from tickwise.bmtk.dpointnet.lgn import visual_stimulus
from tickwise.bmtk.dpointnet.network import GlifCircuit
from tickwise.bmtk.dpointnet.seeded_cue import SeededCue
from tickwise.bmtk.dpointnet.versions import follows_line
from tickwise.bmtk.functions import SPIKES_FUNCTIONS
from tickwise.bmtk.spike_sources import RandomInput, by_population
from tickwise.errors import InputError, naming
from tickwise.numerics.ticks import first_tick_from, tick_containing
from tickwise.sonata.config import ConfigKeys, Entry, OneOrMore, Section, Seed
from tickwise.sonata.config_files import local_path
from tickwise.sonata.nodes import Nodes
from tickwise.sonata.spike_input import read_spikes
from tickwise.stimuli import Bernoulli, DelayedCue, OneOf, Poisson, SpikeTrains
from tickwise.stimuli.base import Stimulus
from tickwise.stimuli.random_spikes import RandomSpikes

# DPointNet draws these inside the cell, so they drive every run, whether it lists them or not.
_ALWAYS_ON = ("poisson_spikes_internal", "noisy_current")
FUNCTION_MODULE, CUE_MODULE = "custom_spikes_functions", "delayed_cue_spikes"


class _Scaled(Section):
    node_set: str
    weight_scale: float | None = None


class _InputSection(_Scaled):
    module: str
    input: Literal["spikes"] = "spikes"
    name: str | None = None
    trainable: bool = False


class _Files(_InputSection):
    unsupported = MappingProxyType(
        dict.fromkeys(
            ("jitter_var", "dropout_prob", "background_noise_rate"), "apply it to the files, and remove it"
        )
    )
    spikes_paths: OneOrMore[str] = Field(min_length=1)
    cache_spikes: bool = False
    count_spikes: bool | None = None


class _SpikesFunctionInput(_InputSection):
    passed_over = ("function_type", "target_dtype")
    function_name: str


class _Random(_InputSection, RandomInput):
    pass


class _Background(_Random):
    firing_rate: NonNegativeFloat = 250.0


class _RatesByTrial(_InputSection):
    firing_rate: list[NonNegativeFloat] = Field(min_length=1)
    seed: Seed | None = None


class _Cue(_InputSection):
    delays_ms: OneOrMore[NonNegativeFloat] = Field(min_length=1)
    background_rate_hz: NonNegativeFloat = 5.0
    cue_rate_hz: NonNegativeFloat = 80.0
    cue_duration_ms: NonNegativeFloat = 20.0
    probe_rate_hz: NonNegativeFloat = 0.0
    probe_duration_ms: NonNegativeFloat = 0.0
    seed: Seed | None = None


class _VisualInput(_InputSection):
    stimulus_type: str
    stimulus_options: Any
    # DPointNet keeps the filters in pickles. Here they take a moment to make.
    cache_enabled: Any = None
    cache_overwrite: Any = None
    cache_dir: Any = None
    cache_file: Any = None
    cache_key: Any = None


def listed_inputs(listing: Entry, config: ConfigKeys) -> dict[str, Entry]:
    """Return the enabled inputs of a list or an object. Each is written out, or named from `inputs`."""
    defined = config["inputs"].members()
    is_list = isinstance(listing.value, list)
    pairs = [(None, entry) for entry in listing.elements()] if is_list else list(listing.members().items())
    inputs = {name: entry for name, entry in defined.items() if entry.get("module").value in _ALWAYS_ON}
    for name, entry in pairs:
        if isinstance(entry.value, str):
            if entry.value not in defined:
                raise InputError(f"{entry} names the input {entry.value!r}; use one of {', '.join(defined)}")
            name, entry = entry.value, defined[entry.value]
        name = name or str(entry.get("name", entry.key).value)
        if inputs.setdefault(name, entry) != entry:
            raise InputError(f"{listing} has two inputs named {name!r}; rename one")
    return {name: entry for name, entry in inputs.items() if entry.enabled}


def weight_scales(inputs: Iterable[Entry]) -> dict[str, float]:
    """Return the `weight_scale` of each population whose inputs give one."""
    scales: dict[str, float] = {}
    for entry in inputs:
        options = entry.quietly().parse(_Scaled)
        scale = options.weight_scale
        if scale is not None and scales.setdefault(options.node_set, scale) != scale:
            raise InputError(
                f"{entry}.weight_scale is {scale}, but another input gives {options.node_set!r} "
                f"{scales[options.node_set]}; it scales the population's edges, so give one value"
            )
    return scales


@dataclass(frozen=True, eq=False)
class _InputRequest:
    entry: Entry
    nodes: Nodes
    model: GlifCircuit
    n_ticks: int
    stream: str
    trials: range
    phase: str


def build_stimuli(
    inputs: dict[str, Entry], model: GlifCircuit, n_ticks: int, phase: str = "", trials: range = range(0)
) -> dict[str, Stimulus]:
    """Return a stimulus per population. Random inputs of different `phase` are independent.

    `trials` are those that it will serve, if they are few and known.
    """
    virtual = {name: nodes for name, nodes in model.circuit.nodes.items() if nodes.is_virtual}
    stimuli = []
    for name, entry in inputs.items():
        build = entry.get("module").pick(_MODULES)
        population = entry.quietly().parse(_Scaled).node_set
        if population not in virtual:
            raise InputError(
                f"{entry}.node_set is {population!r}; name a virtual population: {', '.join(virtual)}"
            )
        stream = f"{phase}{population}/{name}"
        stimuli.append(
            (
                population,
                build(_InputRequest(entry, virtual[population], model, n_ticks, stream, trials, phase)),
            )
        )
    return by_population(stimuli, model.network, model.circuit.config.notes)


def matching_files(entry: Entry, patterns: list[str]) -> list[Path]:
    """Expand glob patterns, each in sorted order."""
    folder, paths = entry.folder, []
    for pattern in patterns:
        # The config's own folder is no pattern, even if its name has brackets.
        relative = str(local_path(pattern, folder)).removeprefix(f"{folder}{os.sep}")
        # Backslashes would sort otherwise.
        found = sorted(name.replace(os.sep, "/") for name in glob.glob(relative, root_dir=folder))
        if not found:
            raise InputError(f"{entry}: no file matches {folder / pattern}; check the path")
        paths += [folder / name for name in found]
    return paths


def _files(request: _InputRequest) -> Stimulus:
    entry, options = request.entry, request.entry.parse(_Files)
    paths = matching_files(entry, options.spikes_paths)
    trains = []
    for spikes in (read_spikes(path, request.nodes, entry.notes) for path in paths):
        ticks = tick_containing(spikes.time_ms, request.model.network.dt_ms)
        trains.append(spikes.train(ticks, request.n_ticks, entry.notes))
    entry.notes.append("As in DPointNet, a spike from a file acts in the tick that contains its time.")
    if len(paths) > 1:
        entry.notes.append(
            f"{entry.key}: the trials play the {len(paths)} files in turn, where DPointNet draws at random."
        )
    distinct = [np.unique(ticks * len(request.nodes) + rows) for ticks, rows in trains]
    n_repeats = sum(len(rows) for _, rows in trains) - sum(map(len, distinct))
    all_count = options.count_spikes
    if all_count is None:
        all_count = not follows_line(request.model.circuit.config)
    if n_repeats:
        fate = (
            "They all count, where DPointNet 1.2.0 would drop them."
            if all_count
            else "As in DPointNet, they are dropped; count_spikes true keeps them."
        )
        entry.notes.append(
            f"{entry.key}: {n_repeats:,} spikes share a tick with another of their node. {fate}"
        )
    return SpikeTrains(
        trains if all_count else [np.divmod(places, len(request.nodes)) for places in distinct]
    )


def _poisson(request: _InputRequest) -> Stimulus:
    if not isinstance(request.entry.get("firing_rate").value, list):
        return _random(Poisson, _Background, request)
    options = request.entry.parse(_RatesByTrial)
    key: dict[str, Any] = {"seed": options.seed, "stream": request.stream}
    return OneOf(*(Poisson(rate_hz, **key) for rate_hz in options.firing_rate), **key)


def _cue(request: _InputRequest) -> Stimulus:
    entry, options, dt_ms = request.entry, request.entry.parse(_Cue), request.model.network.dt_ms
    if first_tick_from(end_ms := options.cue_duration_ms + max(options.delays_ms), dt_ms) >= request.n_ticks:
        raise InputError(
            f"{entry}: the cue and the longest delay end at {end_ms:g} ms, which leaves nothing of a trial "
            f"of {request.n_ticks:,} ticks; shorten them, or lengthen seq_len"
        )
    shape: dict[str, Any] = {
        "background_hz": options.background_rate_hz,
        "cue_hz": options.cue_rate_hz,
        "cue_ms": options.cue_duration_ms,
        "probe_hz": options.probe_rate_hz,
        "probe_ms": options.probe_duration_ms,
        "stream": request.stream,
    }
    # A warm-up, and an inference after other trials, would repeat those if they began the sequence again.
    if options.seed is None or request.phase or request.trials.start:
        return DelayedCue(options.delays_ms, seed=options.seed, **shape)
    return SeededCue(request.n_ticks, options.delays_ms, seed=options.seed, **shape)


def _random(kind: type[RandomSpikes], schema: type[_Random], request: _InputRequest) -> Stimulus:
    options, noise_seed = request.entry.parse(schema), request.model.options.noise_seed
    stream = (
        f"{request.stream}/{noise_seed}" if noise_seed and options.module in _ALWAYS_ON else request.stream
    )
    return kind(options.firing_rate, seed=options.seed, stream=stream)


def _function(request: _InputRequest) -> Stimulus:
    name = request.entry.parse(_SpikesFunctionInput).function_name
    with naming(str(request.entry)):
        function = SPIKES_FUNCTIONS.require(name, "function_name")
    where = f"{request.entry}: the function {name}"
    return FunctionSpikes(function, where, request.n_ticks, request.stream, request.trials)


def _visual(request: _InputRequest) -> Stimulus:
    if any(name.startswith("cache_") for name in request.entry.parse(_VisualInput).model_fields_set):
        request.entry.notes.append("The LGN filters are made afresh, and no cache is read or written.")
    dt_ms = request.model.network.dt_ms
    return visual_stimulus(request.entry, request.nodes, request.n_ticks, dt_ms, request.stream)


_MODULES: dict[str, Any] = {
    "spikes_files": _files,
    FUNCTION_MODULE: _function,
    **dict.fromkeys(("lgn_tf", "lgn_generator"), _visual),
    **dict.fromkeys(("bernoulli_spikes", "random"), partial(_random, Bernoulli, _Random)),
    "poisson_spikes": _poisson,
    **dict.fromkeys(_ALWAYS_ON, partial(_random, Poisson, _Background)),
    CUE_MODULE: _cue,
}
