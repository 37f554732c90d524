"""Synapse models. Call one with its parameters, as in `connect(..., synapse=stdp_synapse(Wmax=90.0))`.

Names, units and defaults are NEST's, with `lambda_` for `lambda`. States and presynaptic traces, such as
`Kplus`, take their start values. A value is a number, an initialiser, or an array with an entry for each
edge. A trace's time constant and start value belong to a node, so their array has an entry for each source or
target. `docs/reference/synapses.md` has the equations.
"""

from tickwise.synapses import ops
from tickwise.synapses.custom import synapse_model
from tickwise.synapses.dopamine import stdp_dopamine_synapse
from tickwise.synapses.model import VolumeTransmitter
from tickwise.synapses.power_law import stdp_pl_synapse_hom
from tickwise.synapses.stdp import stdp_synapse
from tickwise.synapses.triplet import stdp_triplet_synapse
from tickwise.synapses.tsodyks import tsodyks2_synapse, tsodyks_synapse
from tickwise.synapses.vogels import vogels_sprekeler_synapse

__all__ = [
    "VolumeTransmitter",
    "ops",
    "stdp_dopamine_synapse",
    "stdp_pl_synapse_hom",
    "stdp_synapse",
    "stdp_triplet_synapse",
    "synapse_model",
    "tsodyks2_synapse",
    "tsodyks_synapse",
    "vogels_sprekeler_synapse",
]
