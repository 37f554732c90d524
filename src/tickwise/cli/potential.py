"""`tickwise potential`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tickwise.cli.terminal import show_notes
from tickwise.errors import InputError, TickwiseError, printable

# The formats that hold a calculator's results, by suffix.
_OUTPUT_FORMATS = {".extxyz": "extxyz", ".xyz": "extxyz", ".traj": "traj"}
# In every output, by which a later run knows that it may replace the file.
_MARK = "tickwise-potential"
_DEVIATION_TITLE = f"# Model deviation by {_MARK}, format 1\n"
_ROW = "{:>6} {:>8} {:>20} {:>22} {:>16}"


def potential(
    models: Annotated[
        list[Path],
        typer.Argument(help="A DeePMD-kit model: a .pb, .dp or .yaml file. Several give their deviation."),
    ],
    structures: Annotated[Path, typer.Argument(help="Any file of structures that ASE reads.")],
    output: Annotated[
        Path | None,
        typer.Option(
            help="A .extxyz or .traj file for the structures with all their results. With several models, "
            "a text file for the deviations."
        ),
    ] = None,
    file_format: Annotated[
        str | None,
        typer.Option("--format", help="ASE's name for the format of STRUCTURES, if it cannot guess it."),
    ] = None,
    types: Annotated[
        str | None, typer.Option(help="The elements of a LAMMPS file's types 1, 2, ..., such as O,H.")
    ] = None,
    type_map: Annotated[
        str | None, typer.Option(help="The elements of the model's types, if it does not name them.")
    ] = None,
    fparam: Annotated[
        str | None, typer.Option(help="The frame parameters, such as 300,0.5, if STRUCTURES has no fparam.")
    ] = None,
    compress: Annotated[bool, typer.Option(help="Replace the embedding nets by tables.")] = True,
    max_table_error: Annotated[
        float | None, typer.Option(help="A bound that every table must meet, in value and in slope.")
    ] = None,
    relative: Annotated[
        float | None, typer.Option(help="Divide each atom's deviation by its mean force plus this level.")
    ] = None,
    relative_v: Annotated[
        float | None, typer.Option(help="Divide the virial's deviation by its norm plus this level.")
    ] = None,
    atomic: Annotated[bool, typer.Option("--atomic", help="Add each atom's deviation to --output.")] = False,
    threads: Annotated[
        int | None, typer.Option(help="The default is every core. It changes no result.")
    ] = None,
) -> None:
    """Evaluate a Deep Potential, or the deviation of several, on each structure in a file."""
    try:
        from tickwise.potential import DeepPotential, model_deviation
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None

    if len(models) == 1 and (atomic or relative is not None or relative_v is not None):
        raise InputError("--relative, --relative-v and --atomic are for a deviation; give two or more models")
    if atomic and not output:
        raise InputError("--atomic adds columns to a file; name it with --output")
    if output:
        _check_output(output, models, structures)
    options: dict[str, Any] = {"threads": threads, "max_table_error": max_table_error}
    options |= {"type_map": _words(type_map), "fparam": _words(fparam)}
    with warnings.catch_warnings():
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = lambda message, *_: show_notes([str(message)])
        calculators = [DeepPotential(model, compress, **options) for model in models]
        source = (structures, file_format, types, calculators[0].elements)
        if len(models) > 1:
            deviate = functools.partial(
                model_deviation, calculators, relative=relative, relative_v=relative_v
            )
            results, write = _deviations(_each_frame(deviate, *source), atomic), _write_lines
        else:
            _show_tables(calculators[0].tables, compress)
            results, write = (
                _evaluated(calculators[0], _each_frame(calculators[0].calculate, *source)),
                _write_frames,
            )
        if output:
            _write(write, results, output)
        else:
            for _ in results:
                pass


def _words(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


def _check_output(output: Path, models: list[Path], structures: Path) -> None:
    for given in (*models, structures):
        if output.resolve() == given.resolve():
            raise InputError(f"--output would replace {given}; choose another name")
    if len(models) == 1 and output.suffix.lower() not in _OUTPUT_FORMATS:
        raise InputError(
            f"--output is {output}; end it in {', '.join(_OUTPUT_FORMATS)}, which can hold forces"
        )
    if len(models) > 1 and output.suffix.lower() in _OUTPUT_FORMATS:
        raise InputError(
            f"--output is {output}, but deviations are a table of text; name it like model_devi.out"
        )


def _show_tables(tables: Sequence[Any], compress: bool) -> None:
    if compress and not tables:
        print("No table is within the default error bound, so the nets themselves are evaluated")
    for number, table in enumerate(tables):
        quality = (
            "from the compressed graph"
            if table.value_error is None
            else f"largest error {table.value_error:.1e} in value and {table.slope_error:.1e} in slope"
        )
        print(f"Table {number}: {len(table.table):,} rows of stride {table.stride:g}, {quality}")


def _read(path: Path, file_format: str | None) -> Iterator[Any]:
    import ase.io

    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    try:
        yield from ase.io.iread(path, ":", file_format, parallel=False, do_not_split_by_at_sign=True)
    except Exception as error:  # Each of ASE's readers fails in its own way.
        raise InputError(
            f"ASE cannot read {path} ({type(error).__name__}: {error}); check the file, or name its --format"
        ) from None


def _name_elements(atoms: Any, types: str | None, known: tuple[str, ...]) -> None:
    """Where a LAMMPS file names no elements, ASE takes type 1 for hydrogen and type 2 for helium."""
    from ase.data import atomic_numbers

    numbers = atoms.arrays.get("type")
    if types is None:
        if numbers is not None and len(atoms) and numbers.tolist() == atoms.numbers.tolist():
            raise InputError(
                "its elements are only its LAMMPS type numbers; name them in order, such as "
                f"--types {','.join(known):.60}"
            )
        return
    symbols = _words(types) or []
    if not set(symbols) <= set(known) & atomic_numbers.keys():
        raise InputError(f"--types is {types!r}; give elements of the model: {', '.join(known)}")
    if numbers is None or numbers.dtype.kind not in "iu":
        raise InputError("it has no LAMMPS type numbers; leave --types out")
    if len(unnamed := numbers[(numbers < 1) | (numbers > len(symbols))]):
        raise InputError(f"it has type {unnamed[0]}, but --types is {types!r}; name an element for each type")
    atoms.symbols = [symbols[number - 1] for number in numbers]


def _each_frame(
    evaluate: Callable[[Any], Any],
    path: Path,
    file_format: str | None,
    types: str | None,
    known: tuple[str, ...],
) -> Iterator[tuple[Any, Any]]:
    """Yield each structure with what `evaluate` makes of it."""
    frame = -1
    for frame, atoms in enumerate(_read(path, file_format)):
        try:
            _name_elements(atoms, types, known)
            result = evaluate(atoms)
        except TickwiseError as error:
            raise InputError(f"{path}, frame {frame}: {error}") from None
        yield atoms, result
    if frame < 0:
        raise InputError(f"{path} holds no structure; check the file, or name its --format")


def _evaluated(calculator: Any, frames: Iterator[tuple[Any, Any]]) -> Iterator[Any]:
    """Print a line for each structure, and yield it with its results."""
    import numpy as np
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.units import GPa

    for frame, (atoms, _) in enumerate(frames):
        results = calculator.results
        force = np.sqrt((results["forces"] ** 2).sum(axis=1).max(initial=0))
        pressure = f"{-results['stress'][:3].mean() / GPa:.6f}" if "stress" in results else "none"
        if frame == 0:
            print(_ROW.format("Frame", "Atoms", "Energy (eV)", "Largest force (eV/Å)", "Pressure (GPa)"))
        print(
            _ROW.format(frame, len(atoms), f"{results['energy']:.8f}", f"{force:.8f}", pressure), flush=True
        )
        atoms.calc = SinglePointCalculator(atoms, **results)
        atoms.info["generator"] = _MARK
        yield atoms


def _deviations(frames: Iterator[tuple[Any, Any]], atomic: bool) -> Iterator[str]:
    """Print a line for each structure in the columns of `dp model-devi`, and yield the lines of its file."""
    for frame, (_, deviation) in enumerate(frames):
        columns = dict(vars(deviation))
        by_atom = columns.pop("atom_devi_f")
        if frame == 0:
            header = f"#{'step':>11}" + "".join(f"{name:>15}" for name in columns)
            print(header)
            yield _DEVIATION_TITLE + header + f"{'atm_devi_f(N)':>15}" * atomic
        line = f"{frame:12}" + "".join(f"{value:15.6e}" for value in columns.values())
        print(line, flush=True)
        yield line + "".join(f"{value:15.6e}" for value in (by_atom if atomic else ()))


def _write_lines(path: Path, results: Iterator[Any]) -> None:
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(f"{line}\n" for line in results)


def _write_frames(path: Path, results: Iterator[Any]) -> None:
    import ase.io

    ase.io.write(path, results, _OUTPUT_FORMATS[path.suffix.lower()], parallel=False)


def _write(write: Callable[..., None], results: Iterator[Any], output: Path) -> None:
    from tickwise.runtime.files import holds, replacing

    try:
        with replacing(output, "a result", lambda path: holds(path, _MARK.encode())) as temporary:
            write(temporary, results)
    except (OSError, KeyError) as error:
        raise InputError(f"{output} cannot be written: {error}; choose another path or format") from None
    print(f"Wrote {printable(output)}")
