"""The ASE calculator."""

import contextlib
import math
import os
import reprlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, PropertyNotImplementedError, all_changes
from ase.data import chemical_symbols
from numpy.typing import ArrayLike

from tickwise.errors import InputError, SimulationError, naming
from tickwise.potential.compression import DEFAULT_STRIDE, build_tables, check_table_options, stored_tables
from tickwise.potential.evaluation import Evaluator, Prediction
from tickwise.potential.images import cell_volume, sorted_images
from tickwise.potential.model.definition import EmbeddingTable, PotentialModel
from tickwise.potential.model.files import read_model
from tickwise.potential.table.lookup import PackedTable
from tickwise.potential.table.quintics import checked_table
from tickwise.runtime.float_mode import ieee_mode
from tickwise.runtime.resources import thread_count

# For a file that does not record its closest pair. It is shorter than any chemical bond, in Å.
_DEFAULT_MIN_DISTANCE = 0.5

# Where the entries of a symmetric matrix lie among xx, yy, zz, yz, xz, xy.
_FROM_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


class DeepPotential(Calculator):
    """An ASE calculator for a DeePMD-kit model: energy, per-atom energies, forces and stress, in eV and Å.

    It runs on the CPU, in float64 even if the model was trained in float32. Time and memory grow in
    proportion to the number of atoms. A cell may be triclinic, or thinner than the cutoff, and atoms may lie
    outside it. Each axis follows its own `pbc`, so slabs, wires and clusters need no vacuum. Stress needs
    three cell vectors.

    A compressed graph runs from its own tables whatever `compress` is, and refuses `stride`, `min_distance`
    and `max_table_error`. Tables that are stored in a `.dp` file are not used.

    A model may have 256 elements, 8,192 slots (the sum of `sel`), 4,096 channels, 64 layers in a net, 2^26
    numbers in an array and a cutoff of 100 Å. An atom may have 16,384 neighbours, 100,000 periodic images and
    coordinates within 10^9 Å. YAML may have 256 MiB, be nested 64 deep, and repeat 10^7 values by aliases. A
    graph may have 2 GiB, 250,000 nodes and 10^6 inputs, with 1,024 in a node. Beside its raw constants it may
    have 64 MiB, with 2 MiB in a node, and its constants may repeat 2^24 numbers.

    Args:
        path: A frozen graph (`.pb`), or a `.dp` or `.yaml` file.
        compress: Whether tables replace the embedding nets.
        threads: The default is every core. It changes no result.
        stride: The widest that a table's fine rows may be: 1 divided by a whole number.
        min_distance: The closest pair that the fine rows must cover. The default is the file's
            `min_nbor_dist`, or else 0.5 Å.
        max_table_error: A bound on the error of each embedding and its slope, not of the forces. One that no
            table meets is an error, and `math.inf` keeps `stride` as it is. By default it is 1e-5, and a net
            that no table follows is evaluated itself, which is slower.
        fparam: The frame parameters, which a structure's `info["fparam"]` may give instead. If both do, they
            must agree. With neither, the model needs a `default_fparam`.
        type_map: The element of each type, such as `["O", "H"]`, for a file with no names or with others.

    Attributes:
        elements (Sequence[str]): The element of each type.
        cutoff (float): In Å.
        tables: For each table, its `table`, `table_info` and `stride`, and the measured `value_error` and
            `slope_error`, which are None for a compressed graph.

    Raises:
        InputError: For an unknown element, a position that is not finite, a flat periodic cell, or atoms
            within 1e-6 Å of each other or closer than the start of the pair table.

    Warns:
        RuntimeWarning: Once each, where the result is DeePMD-kit 3.2.0's but poor physics. If an atom has
            more neighbours than `sel`, the farthest are dropped, so energy is not conserved. If a distance
            leaves a compressed graph's table, that goes on as a straight line, where older releases, such as
            2.2.11, hold it constant.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        path: str | os.PathLike[str],
        compress: bool = True,
        *,
        threads: int | None = None,
        stride: float = DEFAULT_STRIDE,
        min_distance: float | None = None,
        max_table_error: float | None = None,
        fparam: ArrayLike | None = None,
        type_map: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        if compress not in (False, True):
            raise InputError(f"compress is {compress!r}; give True or False")
        check_table_options(stride, min_distance, max_table_error)
        n_threads, self._path, self._warned = thread_count(threads), Path(path), set[str]()
        with ieee_mode(), np.errstate(all="ignore"):
            self._model = model = read_model(self._path)
            with naming(str(path)):
                self.elements = _elements(model, type_map)
                self._fparam = None if fparam is None else _checked_fparam(model, "fparam", fparam)
                tables = stored_tables(model, stride, min_distance, max_table_error)
                if compress:
                    closest = min_distance or model.min_distance or _DEFAULT_MIN_DISTANCE
                    tables |= build_tables(model, stride, closest, max_table_error)
            packed = {
                net: PackedTable(checked_table(t.table, t.table_info, net.n_outputs))
                for net, t in tables.items()
            }
            self._evaluator = Evaluator(model, packed, n_threads)
        self.cutoff = model.switch.cutoff
        self.tables: tuple[EmbeddingTable, ...] = tuple(tables.values())
        self._type_of_number = np.array(
            [self.elements.index(s) if s in self.elements else -1 for s in chemical_symbols]
        )
        self._last_parameters, self._virial = np.zeros(0), np.zeros(6)

    def set(self, **options: Any) -> dict[str, Any]:
        """ASE's own method would store any option, and change nothing."""
        if options:
            raise InputError(f"{', '.join(options)} cannot be set on a DeepPotential; make a new calculator")
        return {}

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE does not look at `info`, and would answer other frame parameters with the last results."""
        is_same = np.array_equal(self._frame_parameters(atoms), self._last_parameters)
        return super().check_state(atoms, tol) + ([] if is_same else ["fparam"])

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Any = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results = {}
        structure: Any = self.atoms
        with ieee_mode(), np.errstate(all="ignore"):
            result = self._evaluate(structure)
            self._virial = result.virial
            energy = math.fsum(result.energies.tolist())
            self.results = {
                "energy": energy,
                "free_energy": energy,
                "energies": result.energies,
                "forces": result.forces,
            }
            if volume := cell_volume(structure.cell.array):
                self.results["stress"] = result.virial / -volume
            elif "stress" in properties:
                raise PropertyNotImplementedError(
                    "stress needs a cell with a volume; give the atoms three cell vectors"
                )

    def get_virial(self, atoms: Atoms | None = None) -> np.ndarray:
        """Return the 3 × 3 virial in eV. It needs no cell. ASE's writers would refuse it in `results`."""
        self.get_property("energy", atoms)
        return self._virial[_FROM_VOIGT]

    def _evaluate(self, atoms: Atoms) -> Prediction:
        model, types = self._model, self._type_of_number[atoms.numbers]
        self._last_parameters = self._frame_parameters(atoms)
        if not len(atoms):
            return Prediction(np.zeros(0), np.zeros((0, 3)), np.zeros(6), np.zeros(0))
        if types.min() < 0:
            are_named = set(self.elements) <= set(chemical_symbols)
            raise InputError(
                f"atom {types.argmin()} is {chemical_symbols[atoms.numbers[types.argmin()]]}, but "
                f"{self._path} knows only {', '.join(self.elements)}; "
                + ("use a model that was trained on it" if are_named else "give their elements as type_map")
            )
        result = self._evaluator.evaluate(
            sorted_images(atoms.positions, atoms.cell.array, atoms.pbc, self.cutoff),
            types,
            self._last_parameters,
        )
        if not (np.isfinite(result.energies).all() and np.isfinite(result.forces).all()):
            raise SimulationError(
                f"{self._path} gives NaN or infinity for this structure; check its shortest distances"
            )
        for name, slots, count in zip(self.elements, model.blocks, result.most_neighbours, strict=False):
            if count > len(slots):
                self._warn_once(
                    "sel",
                    f"an atom has {count} {'' if model.attention else f'{name} '}neighbours, but sel has "
                    f"room for {len(slots)}. The farthest are dropped, as in DeePMD-kit, so energy is not "
                    "conserved; use a model with a larger sel",
                )
        if result.beyond_table is not None:
            self._warn_once(
                "table",
                f"atom {result.beyond_table} has a neighbour so close that it leaves the table, which "
                "goes on as a straight line, as in DeePMD-kit. The model was not trained there; check "
                "the structure, or use the uncompressed graph",
            )
        return result

    def _frame_parameters(self, atoms: Atoms) -> np.ndarray:
        """Return them as the fitting nets take them."""
        scaling, values = self._model.frame_parameters, self._fparam
        if scaling is None:
            return np.zeros(0)
        if (given := atoms.info.get("fparam")) is not None:
            values = _checked_fparam(self._model, "the structure's fparam", given)
            if self._fparam is not None and not np.array_equal(values, self._fparam):
                raise InputError(
                    f"the structure's fparam is {values.tolist()}, but the calculator's is "
                    f"{self._fparam.tolist()}; give only one of them"
                )
        values = scaling.default if values is None else values
        if values is None:
            raise InputError(
                f"{self._path} needs {len(scaling.mean)} frame parameters; give them as fparam (--fparam), "
                'or in each structure\'s info["fparam"]'
            )
        return (values - scaling.mean) * scaling.inverse_spread

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warnings.warn(f"{self._path}: {message}", RuntimeWarning, stacklevel=3)


def _elements(model: PotentialModel, type_map: Sequence[str] | None) -> tuple[str, ...]:
    n_types = len(model.fittings)
    if type_map is None:
        if len(set(model.elements)) != n_types:
            raise InputError(
                f"type_map is missing, and the file does not name its {n_types} types; give their elements "
                "in order as type_map (--type-map)"
            )
        return model.elements
    names = tuple(type_map) if isinstance(type_map, list | tuple | np.ndarray) else ()
    if not all(name in chemical_symbols for name in names) or not len(set(names)) == len(names) == n_types:
        raise InputError(f"type_map is {reprlib.repr(type_map)}; give a list of {n_types} different elements")
    return tuple(map(str, names))


def _checked_fparam(model: PotentialModel, name: str, given: ArrayLike) -> np.ndarray:
    if model.frame_parameters is None:
        raise InputError(f"{name} is given, but the model has no frame parameters; leave it out")
    count = len(model.frame_parameters.mean)
    with contextlib.suppress(TypeError, ValueError):
        values = np.array(given, np.float64).ravel()
        if len(values) == count and np.isfinite(values).all():
            return values
    raise InputError(f"{name} is {reprlib.repr(given)}; give {count} finite numbers")
