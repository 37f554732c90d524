"""How far several models disagree on one structure: the measure by which active learning picks frames.

Zhang et al. 2019, Phys. Rev. Materials 3, 023804.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from ase import Atoms

from tickwise.errors import InputError
from tickwise.potential.calculator import DeepPotential
from tickwise.runtime.float_mode import ieee_mode


@dataclass(frozen=True, eq=False)
class ModelDeviation:
    """The columns of `dp model-devi`: standard deviations over the models.

    Attributes:
        max_devi_v: The largest among the nine entries of the virial, in eV per atom.
        min_devi_v: The smallest.
        avg_devi_v: Their root mean square.
        max_devi_f: The largest among the atoms' forces, in eV/Å.
        min_devi_f: The smallest.
        avg_devi_f: Their mean.
        devi_e: That of the energy, in eV per atom.
        atom_devi_f: That of each atom's force.
    """

    max_devi_v: float
    min_devi_v: float
    avg_devi_v: float
    max_devi_f: float
    min_devi_f: float
    avg_devi_f: float
    devi_e: float
    atom_devi_f: np.ndarray


def model_deviation(
    calculators: Sequence[DeepPotential],
    atoms: Atoms,
    *,
    relative: float | None = None,
    relative_v: float | None = None,
) -> ModelDeviation:
    """Return how far several models disagree on a structure, by which active learning picks frames.

    Args:
        calculators: Models that were trained from different seeds.
        atoms: The structure.
        relative: Each atom's deviation is divided by the size of its mean force plus this level.
        relative_v: The virial's is divided by the norm of the mean virial per atom plus this level.
    """
    if len(calculators) < 2 or not all(isinstance(each, DeepPotential) for each in calculators):
        raise InputError("a model deviation needs two or more calculators; give [DeepPotential(path), ...]")
    for name, level in (("relative", relative), ("relative_v", relative_v)):
        if level is not None and not (isinstance(level, Real) and 0 < level < math.inf):
            raise InputError(f"{name} is {level!r}; give a positive level")
    if not len(atoms):
        raise InputError("the structure has no atoms, so it has no model deviation")
    with ieee_mode():
        mean_forces, force_variances = _moments([each.get_property("forces", atoms) for each in calculators])
        mean_virial, virial_variances = _moments([each.get_virial() / len(atoms) for each in calculators])
        _, energy_variance = _moments([np.array(each.results["energy"]) / len(atoms) for each in calculators])
        forces, virial = np.sqrt(sum(force_variances.T)), np.sqrt(virial_variances).ravel()
        if relative is not None:
            forces /= np.sqrt(sum(np.square(mean_forces).T)) + relative
        if relative_v is not None:
            virial /= _norm(mean_virial) + relative_v
        return ModelDeviation(
            max_devi_v=float(virial.max()),
            min_devi_v=float(virial.min()),
            avg_devi_v=_norm(virial) / 3,
            max_devi_f=float(forces.max()),
            min_devi_f=float(forces.min()),
            avg_devi_f=math.fsum(forces) / len(atoms),
            devi_e=math.sqrt(energy_variance),
            atom_devi_f=forces,
        )


def _moments(values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return mean and variance, summed in the order of the models."""
    mean = np.cumsum(values, axis=0)[-1] / len(values)
    return mean, np.cumsum(np.square(values - mean), axis=0)[-1] / len(values)


def _norm(values: np.ndarray) -> float:
    return math.sqrt(math.fsum(np.square(values).ravel()))
