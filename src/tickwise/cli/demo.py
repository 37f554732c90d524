"""`tickwise demo`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwise.cli.report import with_voltages
from tickwise.cli.run import run_and_show
from tickwise.cli.v1 import demo_v1
from tickwise.errors import InputError, printable

if TYPE_CHECKING:
    from tickwise.models.model import Model

# The option that sets each model's size, and a size that runs in seconds.
_SIZES = {
    "microcircuit": ("--scale", 0.1),
    "cuba": ("--neurons", 4000),
    "coba": ("--neurons", 4000),
    "column": ("--neurons", 5000),
    "ping": ("--neurons", 1000),
    "plastic": ("--scale", 0.1),
    "train": ("--neurons", 2000),
    "cue": ("--neurons", 200),
}
# A tenth of the benchmark's, which keeps the files small.
_PLASTIC_IN_DEGREE = 1125


def demo(
    name: Annotated[
        str,
        typer.Argument(
            help="microcircuit, cuba, coba, column, ping or plastic simulate that model. train "
            "fits a column to 10 Hz, cue learns the delayed cue task by BPTT and by e-prop, and v1 fits a "
            "column to rates and tuning."
        ),
    ] = "microcircuit",
    output: Annotated[
        Path | None, typer.Option(help="The folder to write. The default is demo-NAME.")
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option(help="The share of their full size for microcircuit and plastic. The default is 0.1."),
    ] = None,
    neurons: Annotated[
        int | None,
        typer.Option(help="The number of cells of any other model."),
    ] = None,
    components: Annotated[
        Path | None, typer.Option(help="Real components for v1, in place of invented ones.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the network and its inputs.")] = 0,
) -> None:
    """Write a ready model as SONATA files, run them, and draw pictures and a report."""
    from tickwise.bmtk.loading import load
    from tickwise.cli.demo_folder import DemoFolder
    from tickwise.cli.demo_training import TRAINING, draw_training
    from tickwise.report.raster import save_raster

    name = name.lower()
    folder = output or Path(f"demo-{name}")
    if name == "v1":
        if scale is not None:
            raise InputError("v1 does not take --scale; set its size with --neurons")
        return demo_v1(components, folder, neurons, seed)
    if components:
        raise InputError(f"{name} does not take --components; only v1 does")
    model = _build(name, {"--scale": scale, "--neurons": neurons}, seed)
    if name == "cue":
        from tickwise.cli.demo_cue import demo_cue

        return demo_cue(model, folder)
    demo_folder = DemoFolder(folder, ["raster.png", *["loss.png"] * (name == "train")])
    print(f"Writing {model.name} as SONATA in {printable(folder)}", flush=True)
    config = model.write(folder, training=TRAINING if name == "train" else None)
    job = with_voltages(load(config))
    finished = run_and_show(job, None, restart=name == "train")
    pictures = {"raster.png": partial(save_raster, model, finished.result)}
    if finished.training:
        pictures["loss.png"] = partial(draw_training, model, job, finished)
    demo_folder.finish(finished, config, pictures)


def _build(name: str, sizes: dict[str, float | None], seed: int) -> "Model":
    from tickwise import models
    from tickwise.models.cue_task import cue_network

    if name not in _SIZES:
        raise InputError(f"there is no demo {name!r}; use one of {', '.join(_SIZES)}, v1")
    size_option, default_size = _SIZES[name]
    for option, size in sizes.items():
        if option != size_option and size is not None:
            raise InputError(f"{name} does not take {option}; set its size with {size_option}")
    builders = {
        "train": models.column,
        "cue": cue_network,
        "plastic": partial(models.plastic_balanced, in_degree=_PLASTIC_IN_DEGREE),
    }
    build: Any = builders.get(name) or getattr(models, name)
    return build(default_size if sizes[size_option] is None else sizes[size_option], seed=seed)
