"""A spiking network as a PyTorch module."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from tickwise.cells.surrogates import Surrogate
from tickwise.engines.choice import check_engine_options, engine_name
from tickwise.engines.differentiable import simulator_for_training
from tickwise.engines.gradients.readouts import checked_surrogates, trained_parameters
from tickwise.engines.plan.held_edges import can_hold, holding_edges
from tickwise.errors import InputError, naming
from tickwise.network.description import describe, parameter_key, rebuild, weight_key
from tickwise.network.network import Network
from tickwise.network.result import State
from tickwise.nn import network_arguments as arguments
from tickwise.nn.casts import torch_dtype
from tickwise.nn.cell_parameters import CellParameters
from tickwise.nn.identity import Identified
from tickwise.nn.network_on_gpu import GpuNetworkOperator
from tickwise.nn.network_operator import STATE, Key, NetworkOperator, PlanForm
from tickwise.nn.network_start import network_identity, with_pytorchs_draws, with_room_to_train
from tickwise.nn.tensors import NUMPY_DTYPES, to_array, to_tensor
from tickwise.numerics.dtypes import FLOAT32, FLOAT64, at_least_float32, round_to
from tickwise.runtime.cuda.tensors import device_of


class NetworkModule(Identified):
    """A whole `Network` as a PyTorch module, which runs a sequence as one operator and returns its readouts.

    It plans at its first call, and again only when its dtype or device changes, or when a gradient is wanted
    that was not before. `engine`, `threads` and `route` are those of `simulate`. `docs/reference/pytorch.md`
    has the limits.

    Args:
        network: If it has no `seed`, each module draws the weights anew, so `torch.manual_seed` fixes them.
            Wiring, delays, cell parameters and signs that choose a port stay as the network has them.
        inputs: The populations that a call's tensors go to, in order. The default is the network's inputs.
        train_parameters: By population, the cell parameters that become PyTorch parameters. One that sets a
            start value or a number of ticks is refused, and so is a population of several groups.
        surrogate: Replaces the cell models' slopes of a spike: one of `tickwise.cells.surrogates` for all, or
            some by population.
        dtype: That of cells, currents and readouts. Under a 16-bit dtype, parameters stay float32.

    Attributes:
        weights (torch.nn.ParameterDict): By projection: [source, target] if dense, else one for each edge.
            Freeze one with `requires_grad_(False)`.
        cell_parameters (torch.nn.ModuleDict): By population and name, in the shapes in which the cell got
            them. One number is shared by all cells.
        recordings: The network's recordings from the latest call, as float64 [sample, trial, cell].
    """

    _precision: Tensor

    def __init__(
        self,
        network: Network,
        *,
        inputs: Sequence[str] | None = None,
        train_parameters: Mapping[str, Sequence[str]] | None = None,
        surrogate: Surrogate | Mapping[str, Surrogate] | None = None,
        dtype: Any = torch.float32,
        engine: str = "auto",
        threads: int | None = None,
        route: str = "auto",
    ) -> None:
        super().__init__()
        arguments.check_network(network)
        engine_name(engine)
        check_engine_options(network, threads, route)
        self._engine_options: dict[str, Any] = {"engine": engine, "threads": threads, "route": route}
        self.network = network = with_pytorchs_draws(network)
        self._held = holding_edges(network) if can_hold(network) else self.network
        self.inputs = arguments.input_names(network, inputs)
        self._surrogates = checked_surrogates(network, surrogate)
        self._trained = trained_parameters(network, train_parameters or {})
        # Whatever converts a module's dtype converts this too, and so sets the dtype in which cells compute.
        self.register_buffer("_precision", torch.empty(0, dtype=torch_dtype(dtype)), persistent=False)

        master_dtype = at_least_float32(NUMPY_DTYPES[self.dtype])
        self.weights, self.cell_parameters = torch.nn.ParameterDict(), torch.nn.ModuleDict()
        self._limits: dict[Key, tuple[Tensor, Tensor]] = {}
        for name, projection in self._held.projections.items():
            edges = projection.all_edges()
            weight = _parameter(edges.weight.reshape(projection.weight_shape), master_dtype)
            _register(self.weights, "projection", name, weight)
            if limits := arguments.weight_limits(projection, edges):
                self._limits["weight", name] = limits
        for name, trained in self._trained.items():
            with naming(f"population {name!r}"):
                held = CellParameters(trained.start, master_dtype)
            _register(self.cell_parameters, "population", name, held)
        self.recordings: dict[str, Tensor] = {}
        self._operator: NetworkOperator | None = None
        self._identity: dict[str, str] | None = None

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of currents and readouts, and of cells that have none of their own."""
        return self._precision.dtype

    @torch.compiler.disable
    def forward(self, *inputs: Tensor, state: State | None = None, return_state: bool = False) -> Any:
        """Run a sequence. Its length and batch size may change from call to call.

        Args:
            *inputs: Each is [tick, trial, row]. Cells take current, in their model's unit and the module's
                dtype. An input takes whole spike counts from 0 to 255 in any dtype; `bool` and `uint8` are
                fastest.
            state: Where to go on from. Pieces give the bits of the whole. Gradients pass into the call that
                made it, until `state.detach()`. They pass through no copy or pickle of it, and from an
                input's spikes in flight they reach the weights but not the earlier call's counts.
            return_state: Whether to return the final state as well.

        Returns:
            The readout, or a dict if there are several: [tick, trial, cell], or [trial, cell] if it is
                reduced.
        """
        inputs = tuple(arguments.out_of_autocast(tensor, self.dtype) for tensor in inputs)
        arguments.check_call(self.network, self.inputs, inputs, state, self.dtype)
        tensors: dict[Key, Tensor] = {
            ("input", name): tensor for name, tensor in zip(self.inputs, inputs, strict=True)
        }
        tensors |= self._constrained_parameters()
        wanted = frozenset(key for key, tensor in tensors.items() if tensor.requires_grad)
        is_linked = (link := getattr(state, "link", None)) is not None and link.requires_grad
        taped = (bool(wanted) or is_linked) and torch.is_grad_enabled()
        wanted |= {STATE} if taped and (is_linked or return_state) else set()
        operator = self._operator_for(wanted, taped, inputs[0])
        readouts, self.recordings, final_state = operator(tensors, state, taped)
        outputs = readouts if len(readouts) > 1 else next(iter(readouts.values()))
        return (outputs, final_state) if return_state else outputs

    def to_network(self) -> Network:
        """Return a network with the present weights and cell parameters, to simulate or save."""
        outline, arrays = describe(with_room_to_train(self.network, self._trained, NUMPY_DTYPES[self.dtype]))
        for (kind, name, *parameter), tensor in self._constrained_parameters().items():
            key = weight_key(name) if kind == "weight" else parameter_key(name, 0, *parameter)
            values = to_array(tensor)
            arrays[key] = values.astype(at_least_float32(values.dtype))
        groups = [group for population in self.network.cell_populations for group in population.groups]
        return rebuild(outline, arrays, [group.cell.model for group in groups])

    def identity(self) -> dict[str, str]:
        self._identity = self._identity or network_identity(self._held, self._trained)
        return self._identity

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._constrained_parameters()
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        sizes = ", ".join(f"{name}: {nodes.size}" for name, nodes in self.network.populations.items())
        return (
            f"{{{sizes}}}, inputs={list(self.inputs)}, readouts={list(self.network.readouts)}, {self.dtype}"
        )

    def __getstate__(self) -> dict[str, Any]:
        # A plan holds the addresses of its own arrays, so a copy of the module makes another.
        return super().__getstate__() | {"_operator": None, "_held": self.network}

    def _constrained_parameters(self) -> dict[Key, Tensor]:
        """Put what an optimizer has moved past a limit back onto it."""
        tensors: dict[Key, Tensor] = {}
        for name, projection in self.network.projections.items():
            tensors["weight", name] = weight = self.weights[name]
            arguments.check_parameter(weight, projection.weight_shape, f"the weight of projection {name!r}")
            if not projection.self_connections:
                weight.data.fill_diagonal_(0.0)
        for name, trained in self._trained.items():
            held = cast(CellParameters, self.cell_parameters[name])
            with naming(f"population {name!r}"):
                held.keep_in_range(trained.in_range)
            tensors |= {("parameter", name, key): tensor for key, tensor in held.tensors().items()}
        for key, (low, high) in self._limits.items():
            tensors[key].data.clamp_(low.to(tensors[key]), high.to(tensors[key]))
        return tensors

    def _operator_for(self, wanted: frozenset[Key], taped: bool, first_input: Tensor) -> NetworkOperator:
        """Keep the plan as long as it can serve."""
        wide = self.dtype == torch.float64 or any(w.dtype == torch.float64 for w in self.weights.values())
        dtypes = (NUMPY_DTYPES[self.dtype], FLOAT64 if wide else FLOAT32)
        form = PlanForm(*dtypes, first_input.device)
        serves = self._operator if self._operator and self._operator.form == form else None
        if serves and (not taped or wanted <= serves.wanted):
            return serves
        options, on_gpu = self._engine_options, is_on_gpu(first_input)
        if on_gpu and options["engine"] not in ("auto", "cuda"):
            raise InputError(
                f"the input is on a GPU, and the engine is {options['engine']!r}; use auto or cuda"
            )
        with device_of(first_input) if on_gpu else nullcontext():
            if serves:
                simulator, wanted = serves.simulator, wanted | serves.wanted
            else:
                speed = options | {"engine": "cuda"} if on_gpu else options
                network = with_room_to_train(self._held, self._trained, form.dtype)
                simulator = simulator_for_training(network, form.dtype, **speed)
            operator = GpuNetworkOperator if on_gpu else NetworkOperator
            self._operator = operator(simulator, self._trained, self._surrogates, form, wanted)
        return self._operator


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _parameter(values: np.ndarray, dtype: np.dtype) -> torch.nn.Parameter:
    return torch.nn.Parameter(to_tensor(round_to(values, dtype)))


def _register(holder: Any, what: str, name: str, member: Any) -> None:
    with naming(f"{what} {name!r}"):
        if not name or "." in name or hasattr(holder, name):
            raise InputError("PyTorch cannot hold a member of this name; rename it")
    holder[name] = member
