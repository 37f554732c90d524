"""Neuron models. Call one with its parameters, such as `iaf_psc_exp(tau_m=20.0)`.

A number may be one value, one for each cell, or an initialiser of `tickwise.network`. A list, such as
`tau_syn`, may be one list, whose members may be initialisers, or one list for each cell. A flag holds for the
whole group. An unknown name or an unusable value is an error.

Parameters have the peer's names. NEST's and DPointNet's cells are in ms, mV, pA, pF and nS. As in NEST,
voltages are absolute: setting `E_L` moves no other default. `docs/reference/cells.md` has the equations and
the states.
"""

from tickwise.cells import ops, surrogates
from tickwise.cells.adaptive import adlif, alif
from tickwise.cells.alpha_basis import fit_basis
from tickwise.cells.custom import cell_model
from tickwise.cells.dpointnet_glif3 import glif3
from tickwise.cells.dpointnet_nest import glif3_nest
from tickwise.cells.multispike import leaky_multispike
from tickwise.cells.nest_aeif import (
    aeif_cond_alpha,
    aeif_cond_alpha_multisynapse,
    aeif_cond_beta_multisynapse,
    aeif_cond_exp,
    aeif_psc_alpha,
    aeif_psc_exp,
)
from tickwise.cells.nest_glif import glif_psc, glif_psc_double_alpha
from tickwise.cells.nest_glif_cond import glif_cond
from tickwise.cells.nest_hh import hh_psc_alpha
from tickwise.cells.nest_iaf import (
    iaf_psc_alpha,
    iaf_psc_alpha_multisynapse,
    iaf_psc_delta,
    iaf_psc_exp,
    iaf_psc_exp_multisynapse,
)
from tickwise.cells.nest_iaf_cond import iaf_cond_alpha, iaf_cond_exp
from tickwise.cells.nest_izhikevich import izhikevich
from tickwise.cells.nest_mat2 import mat2_psc_exp
from tickwise.cells.nest_parrot import parrot_neuron
from tickwise.cells.nir import nir_neuron
from tickwise.cells.readout import leaky_readout
from tickwise.cells.snnlab import coba_adex, coba_alif, coba_lif, cuba_adex, cuba_alif, cuba_lif
from tickwise.cells.snntorch import leaky, synaptic

__all__ = [
    "adlif",
    "aeif_cond_alpha",
    "aeif_cond_alpha_multisynapse",
    "aeif_cond_beta_multisynapse",
    "aeif_cond_exp",
    "aeif_psc_alpha",
    "aeif_psc_exp",
    "alif",
    "cell_model",
    "coba_adex",
    "coba_alif",
    "coba_lif",
    "cuba_adex",
    "cuba_alif",
    "cuba_lif",
    "fit_basis",
    "glif3",
    "glif3_nest",
    "glif_cond",
    "glif_psc",
    "glif_psc_double_alpha",
    "hh_psc_alpha",
    "iaf_cond_alpha",
    "iaf_cond_exp",
    "iaf_psc_alpha",
    "iaf_psc_alpha_multisynapse",
    "iaf_psc_delta",
    "iaf_psc_exp",
    "iaf_psc_exp_multisynapse",
    "izhikevich",
    "leaky",
    "leaky_multispike",
    "leaky_readout",
    "mat2_psc_exp",
    "nir_neuron",
    "ops",
    "parrot_neuron",
    "surrogates",
    "synaptic",
]
