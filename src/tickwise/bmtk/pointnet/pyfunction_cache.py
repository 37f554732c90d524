"""Registering the functions that a PointNet model names."""

from typing import Any

from tickwise.bmtk.functions import CELL_MODELS, SPIKES_GENERATORS, SYNAPSE_MODELS, WEIGHT_FUNCTIONS, Function
from tickwise.synapses.model import SynapseModel

__all__ = [
    "add_cell_model",
    "add_cell_processor",
    "add_spikes_generator",
    "add_synapse_model",
    "add_weight_function",
    "cell_model",
    "model_processing",
    "py_modules",
    "spikes_generator",
    "synapse_model",
    "synaptic_weight",
]

synaptic_weight = WEIGHT_FUNCTIONS.decorator
"""A decorator that registers `f(edges, sources, targets)` for the column `weight_function`.

It is called once for each edge type of each group, with three pandas frames that have a row for each edge.
They hold the groups' datasets and the type tables' columns, and `sources` and `targets` are indexed by node
id. A dataset `p` of two dimensions is `p.0`, `p.1` and so on.

It returns the final weights, by position, or one for all. They are not multiplied by `nsyns`, and are kept,
in 8 bytes for each edge. A function that draws random numbers must seed them itself. Under MPI, rank 0 calls
it for all.
"""

add_weight_function = WEIGHT_FUNCTIONS.add
"""`synaptic_weight` as a call: `add_weight_function(func, name=None, overwrite=True)`."""

spikes_generator = SPIKES_GENERATORS.decorator
"""A decorator that registers `f(node, sim)` as the `spikes_function` of an input of the module `function`.

It returns a node's times in ms. `node` has `node_id` and its columns. `sim` has `dt`, `tstop` and `n_steps`,
which are the simulator's whatever `run` is given.
"""

add_spikes_generator = SPIKES_GENERATORS.add
"""`spikes_generator` as a call: `add_spikes_generator(func, name=None, overwrite=True)`."""


def add_cell_model(
    func: Function, directive: str | None = None, model_type: str = "*", overwrite: bool = True
) -> None:
    """Register a model from `tickwise.cells.cell_model` for a `model_template`, by default under its name.

    Any other function builds NEST's cells. It is kept so that a model which needs it can be refused.
    """
    CELL_MODELS.add(func, directive, overwrite)


def cell_model(
    func: Function | str | None = None, *, directive: str | None = None, **options: Any
) -> Function:
    """`add_cell_model` as a decorator, to put above `@cells.cell_model(...)`."""
    if callable(func):
        return CELL_MODELS.decorator(func, name=directive or options.get("name"))
    return CELL_MODELS.decorator(name=directive or options.get("name") or func)


def add_synapse_model(func: Function, name: str | None = None, overwrite: bool = True) -> None:
    """Register a model of `tickwise.synapses` for a `model_template`, by default under its name.

    PointNet never calls any other function that is given here, so that is passed over.
    """
    if isinstance(func, SynapseModel):
        SYNAPSE_MODELS.add(func, name or func.name, overwrite)


def synapse_model(func: Function | None = None, *, name: str | None = None, **options: Any) -> Function:
    """`add_synapse_model` as a decorator, to put above `@synapses.synapse_model(...)`."""
    if not callable(func):
        return lambda model: synapse_model(model, name=name or func)
    add_synapse_model(func, name)
    return func


def _never_called(func: Function | None = None, *arguments: Any, **options: Any) -> Function:
    """A model that names a cell processor is refused."""
    return func or _never_called


model_processing = _never_called
"""A decorator that does nothing. A model that names a cell processor is refused."""

add_cell_processor = _never_called
"""`model_processing` as a call."""


class _Functions:
    """PointNet's registry itself, which older scripts call. Its methods take the name first."""

    add_cell_processor = staticmethod(_never_called)

    def add_synapse_model(self, name: str, func: Function, overwrite: bool = True) -> None:
        add_synapse_model(func, name, overwrite)

    def add_synaptic_weight(self, name: str, func: Function, overwrite: bool = True) -> None:
        add_weight_function(func, name, overwrite)

    def add_spikes_generator(self, name: str, func: Function, overwrite: bool = True) -> None:
        add_spikes_generator(func, name, overwrite)

    def add_cell_model(self, directive: str, model_type: str, func: Function, overwrite: bool = True) -> None:
        add_cell_model(func, directive, model_type, overwrite)


py_modules = _Functions()
"""PointNet's registry, for older scripts. Its `add_` methods take the name first."""
