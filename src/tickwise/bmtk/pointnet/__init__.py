"""BMTK's PointNet: its configs, with the conventions of NEST, and the calls of its run scripts.

The decorators are also in its module `pyfunction_cache`. In a script, registering is global to the process.
The last function under a name wins, unless it comes with `overwrite=False`.
"""

from tickwise.bmtk.pointnet.pyfunction_cache import (
    add_cell_model,
    add_synapse_model,
    cell_model,
    spikes_generator,
    synapse_model,
    synaptic_weight,
)
from tickwise.bmtk.pointnet.script import PointNetwork, PointSimulator
from tickwise.bmtk.script_config import Config

__all__ = [
    "Config",
    "PointNetwork",
    "PointSimulator",
    "add_cell_model",
    "add_synapse_model",
    "cell_model",
    "spikes_generator",
    "synapse_model",
    "synaptic_weight",
]
