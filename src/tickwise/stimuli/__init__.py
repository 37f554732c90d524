"""Spikes for a run's `inputs`, and currents for its `clamps`.

Each is a function of the seed, the trial, the tick and the node id. So a node gets the same in any batch, on
any threads or ranks, and in a run that is cut into pieces. Arrays are copied.

`Clamp`, `WhiteNoise`, `OrnsteinUhlenbeck`, `AlternatingCurrent` and `CurrentArray` are currents, in pA for
every cell model. All currents into a cell add in float64, and round once.
"""

from tickwise.stimuli.base import Superposition
from tickwise.stimuli.clamps import Clamp
from tickwise.stimuli.delayed_cue import DelayedCue
from tickwise.stimuli.lgn.cells import LGN
from tickwise.stimuli.lgn.gratings import DriftingGratings, GreyScreen
from tickwise.stimuli.lgn.movies import Movie
from tickwise.stimuli.noise import OrnsteinUhlenbeck, WhiteNoise
from tickwise.stimuli.one_of import OneOf
from tickwise.stimuli.random_spikes import Bernoulli, Poisson
from tickwise.stimuli.spike_counts import SpikeCounts
from tickwise.stimuli.spike_trains import SpikeTrains
from tickwise.stimuli.varying_poisson import InhomogeneousPoisson, SinusoidalPoisson
from tickwise.stimuli.waveforms import AlternatingCurrent, CurrentArray

__all__ = [
    "LGN",
    "AlternatingCurrent",
    "Bernoulli",
    "Clamp",
    "CurrentArray",
    "DelayedCue",
    "DriftingGratings",
    "GreyScreen",
    "InhomogeneousPoisson",
    "Movie",
    "OneOf",
    "OrnsteinUhlenbeck",
    "Poisson",
    "SinusoidalPoisson",
    "SpikeCounts",
    "SpikeTrains",
    "Superposition",
    "WhiteNoise",
]
