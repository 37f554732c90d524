"""Cells as a PyTorch layer, to stand between any others."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tickwise.cells.model import NOISE, Cell
from tickwise.cells.noise import KEY_WORDS
from tickwise.cells.surrogates import Surrogate
from tickwise.engines.gradients.readouts import require_traceable
from tickwise.errors import InputError
from tickwise.network.recording import SPIKES
from tickwise.nn.casts import cast
from tickwise.nn.cell_parameters import CellParameters
from tickwise.nn.identity import Identified, cell_identity
from tickwise.nn.layer.operator import BACKENDS, Fused, LayerCall, LayerOperator, TrainedConstants
from tickwise.nn.layer.sweeps import Key, step_program
from tickwise.nn.layer.values import CellValues, ShapedCell
from tickwise.nn.tracers import refuse_tracing
from tickwise.numerics.dtypes import FLOAT32


class _Link(NamedTuple):
    """The way from a call to the trained parameters. Holding them keeps their ids in `form` unique."""

    form: object
    parameters: list[Tensor]
    constants: tuple[Tensor, ...]


class CellState(dict[str, Tensor]):
    """A dict of a layer's states, each with the shape of one tick. Gradients pass through it.

    `state.v` is `state["v"]`, to read or to set.
    """

    _link: _Link | None = None

    def __getattr__(self, name: str) -> Tensor:
        if name not in self:
            raise AttributeError(f"the state has no variable {name!r}; it has {', '.join(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_link":
            vars(self)[name] = value
        else:
            getattr(self, name)
            self[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return CellState, (dict(self),)

    def detach(self) -> "CellState":
        """Return the same values, through which no gradient passes."""
        return CellState({name: tensor.detach() for name, tensor in self.items()})


# So that `torch.load` takes a checkpoint with a state in it.
torch.serialization.add_safe_globals([CellState])


class CellLayer(Identified):
    """A layer of neurons for any PyTorch model: current as [tick, *shape] goes in, and spikes come out.

    It has one cell for each element of a tick, so it needs no size. The input is the cell's injected current,
    or goes to its first port if it reads none. Cells that need the adaptive solver are refused.
    `docs/reference/pytorch.md` has the other limits.

    Args:
        cell: A built-in model or your own, with its parameters. They broadcast against `shape`: for images,
            one value for each channel is [channel, 1, 1].
        dt_ms: The length of a tick, for cells that have time constants.
        train_parameters: The cell's parameters that become PyTorch parameters.
        surrogate: The slope of a spike, by default the model's own. Unlike the other arguments,
            `layer.surrogate` may be replaced between calls, which compiles a kernel.
        output: `"spikes"`, or a state such as `"v"`. A list of them gives a tuple of tensors.

    Attributes:
        cell_parameters: The trained parameters, by name, in the shapes in which the cell got them.

    Examples:
        ```python
        import torch

        from tickwise import cells
        from tickwise.nn import CellLayer

        layer = CellLayer(cells.leaky(beta=torch.full((12, 1, 1), 0.9)), train_parameters=["beta"])
        layer(torch.rand(25, 4, 12, 8, 8)).sum().backward()
        assert layer.cell_parameters["beta"].grad.shape == (12, 1, 1)
        ```
    """

    cell: Cell
    dt_ms: float
    surrogate: Surrogate
    output: str | Sequence[str]
    cell_parameters: CellParameters
    _outputs: list[str]
    _trained: list[str]
    _operators: dict[tuple[torch.dtype, str], LayerOperator]

    def __init__(
        self,
        cell: Cell,
        *,
        dt_ms: float = 1.0,
        train_parameters: Sequence[str] = (),
        surrogate: Surrogate | None = None,
        output: str | Sequence[str] = SPIKES,
    ) -> None:
        super().__init__()
        if not isinstance(cell, Cell):
            raise InputError(f"a CellLayer takes a cell, such as cells.leaky(beta=0.9); it got {cell!r:.60}")
        if not (isinstance(dt_ms, Real) and 0 < dt_ms < math.inf):
            raise InputError(f"dt_ms is {dt_ms!r:.60}; it must be a number above zero")
        self.cell, self.dt_ms = cell, float(dt_ms)
        self.surrogate = surrogate or cell.model.surrogate
        self.output, self._outputs = output, _names("output", output)
        self._trained = _names("train_parameters", train_parameters)
        self._prepare()
        known = [SPIKES, *self._shaped.dynamics.float_states]
        if not self._outputs or not set(self._outputs) <= set(known):
            raise InputError(f"output is {output!r:.60}; choose among {', '.join(known)}")
        step_program(self._shaped.dynamics, FLOAT32, self._outputs)
        self.cell_parameters = CellParameters(
            {name: cell.parameters[name] for name in self._trained}, FLOAT32
        )

    def forward(self, current: Tensor, state: CellState | None = None, *, return_state: bool = False) -> Any:
        """Run all ticks, from `state` or afresh. With `return_state`, return the final state as well.

        The backward pass runs the cells again from `current`, so do not change that in place after the call.
        NaN and infinity pass through, and a NaN membrane does not fire.
        """
        outputs, final = self._run(current, state, True)
        return (outputs, final) if return_state else outputs

    def step(self, current: Tensor, state: CellState | None = None) -> tuple[Any, CellState]:
        """Run one tick, whose current has no axis of time. Return its output and the new state.

        Forward hooks do not see this method. For those, and behind a `PrecisionBoundary`, call the layer on
        one tick.
        """
        return self._run(current, state, False)

    def to_cell(self) -> Cell:
        """Return the cell with the present values of its parameters."""
        return Cell(self.cell.model, {**self.cell.parameters, **self._parameters_in_range()})

    def identity(self) -> dict[str, str]:
        return {"dt_ms": repr(self.dt_ms)} | cell_identity(self.cell, self._trained)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._parameters_in_range()
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        return f"{self.cell.model.name}, dt_ms={self.dt_ms:g}, output={self.output!r}"

    def __setattr__(self, name: str, value: Any) -> None:
        """Kernels are made once, so an assignment either reaches them or is refused."""
        if name == "surrogate":
            require_traceable(value, "the surrogate")
            self._operators = {}
        elif "cell_parameters" in vars(self).get("_modules", ()):
            if name in self.cell.parameters:
                raise InputError(
                    f"{name} is the cell's; list it in train_parameters, and change cell_parameters[{name!r}]"
                )
            if name in ("cell", "dt_ms", "output"):
                raise InputError(f"a CellLayer's {name} is fixed; make another layer")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_shaped", "_operators", "_latest")
        return {name: member for name, member in super().__getstate__().items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prepare()

    def _prepare(self) -> None:
        self._shaped = ShapedCell(self.cell, self.dt_ms, self._trained)
        self._operators = {}
        self._latest: tuple[list[bytes], CellValues] | None = None

    @torch.compiler.disable
    def _run(
        self, current: Tensor, state: Mapping[str, Tensor] | None, has_ticks: bool
    ) -> tuple[Any, CellState]:
        _check_current(current, has_ticks)
        # In 16 bits, a decay near 1 would round to 1 or stall.
        dtype = torch.float64 if current.dtype == torch.float64 else torch.float32
        returned = current.dtype if current.is_floating_point() else dtype
        if (form := (dtype, current.device.type)) not in self._operators:
            self._operators[form] = LayerOperator(self._shaped, self._outputs, self.surrogate, *form)
        operator, values = self._operators[form], self._values()
        tick_shape = current.shape[1:] if has_ticks else current.shape
        start = (
            [] if state is None else _checked_state(state, operator.state_dtypes, tick_shape, current.device)
        )
        tensors = values.tensors(tick_shape, dtype, current.device)
        if state is None and NOISE in self._shaped.dynamics.needs:
            tensors = tensors | _noise_keys(tick_shape, current.device)
        call = LayerCall(operator, tensors, len(current) if has_ticks else None, len(start))
        link = self._link(values, state, tick_shape, current.device) if self._trained else None
        results = Fused.apply(call, cast(current, dtype), *start, *(link.constants if link else ()))
        outputs = tuple(cast(tensor, returned) for tensor in results[: len(self._outputs)])
        final = CellState(zip(operator.state_dtypes, results[len(outputs) :], strict=True))
        final._link = link
        return outputs[0] if isinstance(self.output, str) else outputs, final

    def _link(self, values: CellValues, state: Any, tick_shape: torch.Size, device: torch.device) -> _Link:
        """Go on with the state's link, if it still leads to these parameters."""
        parameters = list(self.cell_parameters.tensors().values())
        form = (
            values,
            torch.is_grad_enabled(),
            [(id(tensor), tensor.requires_grad) for tensor in parameters],
        )
        if (link := getattr(state, "_link", None)) and link.form == form:
            return link
        return _Link(form, parameters, TrainedConstants.apply(values, tick_shape, device, *parameters))

    def _values(self) -> CellValues:
        """Derive the constants anew only when a parameter has changed."""
        if self._latest is None or (self._trained and self._latest[0] != self.cell_parameters.bits()):
            values = CellValues(self._shaped, self._parameters_in_range())
            self._latest = self.cell_parameters.bits(), values
        return self._latest[1]

    def _parameters_in_range(self) -> dict[str, np.ndarray]:
        return self.cell_parameters.keep_in_range(self._shaped.in_range)


def _noise_keys(tick_shape: torch.Size, device: torch.device) -> dict[Key, Tensor]:
    """Each element's noise is a function of the tick and of a key.

    PyTorch's CPU generator gives the keys, so that one seed has one noise on every device.
    """
    draw = partial(torch.randint, -(2**31), 2**31, tick_shape, dtype=torch.int32, device="cpu")
    return {("state", name): draw().to(device) for name in KEY_WORDS}


def _names(what: str, given: str | Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else given
    is_list = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
    if not is_list or len(set(names)) < len(names):
        raise InputError(f"{what} is {given!r:.60}; give a name, or a list of distinct names")
    return list(names)


def _check_current(current: Any, has_ticks: bool) -> None:
    refuse_tracing("CellLayer")
    if not isinstance(current, Tensor) or current.layout != torch.strided or current.is_complex():
        raise InputError(f"the current is {current!r:.60}; it must be a dense tensor of real numbers")
    if current.device.type not in BACKENDS:
        raise InputError(f"the current is on {current.device}; move it to the CPU or a CUDA GPU")
    if has_ticks and not current.ndim:
        raise InputError("the current has no axis of ticks; give [tick, *shape], or call step for one tick")


def _checked_state(
    state: Any, dtypes: Mapping[str, torch.dtype], tick_shape: torch.Size, device: torch.device
) -> list[Tensor]:
    if not isinstance(state, Mapping) or state.keys() != dtypes.keys():
        raise InputError(
            f"state is {state!r:.60}; give None, the state that this layer returned, or a dict of tensors "
            f"for {', '.join(dtypes)}"
        )
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.shape != tick_shape or tensor.device != device:
            found = f"{list(tensor.shape)} on {tensor.device}" if isinstance(tensor, Tensor) else "no tensor"
            raise InputError(
                f"the state's {name} is {found}, and one tick's current is {list(tick_shape)} on {device}; "
                "for a new batch, start with state=None"
            )
    return [cast(state[name], dtype) for name, dtype in dtypes.items()]
