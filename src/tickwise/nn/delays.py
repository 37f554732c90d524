"""Delays that are learnt, one for each channel."""

from numbers import Integral
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tickwise.errors import InputError
from tickwise.nn.cell_parameters import CellParameters
from tickwise.nn.identity import Identified
from tickwise.nn.layer.module import CellState
from tickwise.numerics.dtypes import FLOAT32


class DelayLayer(Identified):
    """Shifts [tick, *shape] later in time, by delays that are trained as `layer.delays["ticks"]`.

    A delay is rounded to whole ticks, so spikes stay spikes. Its gradient is that of a linear interpolation
    between the two ticks around it.

    Args:
        delay_ticks: The first delays, which broadcast against `shape`: one for each channel, not each weight.
        max_delay_ticks: They stay from 0 to this.
        interpolate: Whether the output is that interpolation too.
    """

    max_delay_ticks: int
    interpolate: bool
    delays: CellParameters

    def __init__(
        self, delay_ticks: ArrayLike | Tensor, max_delay_ticks: int, *, interpolate: bool = False
    ) -> None:
        super().__init__()
        if not (isinstance(max_delay_ticks, Integral) and max_delay_ticks >= 1):
            raise InputError(f"max_delay_ticks is {max_delay_ticks!r:.60}; it must be a whole number from 1")
        try:
            start = torch.as_tensor(delay_ticks).detach().cpu().double()
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"delay_ticks is {delay_ticks!r:.60}; it must be numbers") from None
        if len(outside := start[~((start >= 0) & (start <= max_delay_ticks))]):
            raise InputError(
                f"delay_ticks is {outside[0]:g}; it must be from 0 to max_delay_ticks, {max_delay_ticks}"
            )
        self.max_delay_ticks, self.interpolate = int(max_delay_ticks), interpolate
        self.delays = CellParameters({"ticks": start.numpy()}, FLOAT32)

    def forward(self, signal: Tensor, state: CellState | None = None, *, return_state: bool = False) -> Any:
        """Run all ticks. Before the first, the signal is what `state` remembers, or else zero."""
        delay, longest = self._delays_in_range(), self.max_delay_ticks
        shape = _tick_shape(signal, delay)
        if delay.is_cpu and not torch.compiler.is_compiling() and delay.isnan().any():
            raise InputError("a delay is NaN, so training has diverged; lower the learning rate")
        signal = signal if signal.is_floating_point() else signal.to(delay.dtype)
        past = signal.new_zeros((longest, *shape)) if state is None else _past(state, (longest, *shape))
        padded = torch.cat([past.to(signal.dtype), signal])
        places = torch.arange(longest, len(padded), device=signal.device).view(-1, *[1] * len(shape))

        def shifted(ticks: Tensor) -> Tensor:
            return padded.gather(0, (places - ticks.long()).expand(signal.shape))

        shorter = delay.detach().floor().clamp(max=longest - 1)
        if self.interpolate:
            output = torch.lerp(shifted(shorter), shifted(shorter + 1), (delay - shorter).to(signal.dtype))
        else:
            output = shifted(delay.detach().round())
            if delay.requires_grad and torch.is_grad_enabled():
                slope = (shifted(shorter + 1) - shifted(shorter)).detach()
                output = output + (slope * (delay - delay.detach())).to(signal.dtype)
        return (output, CellState(past=padded[-longest:])) if return_state else output

    def step(self, signal: Tensor, state: CellState | None = None) -> tuple[Tensor, CellState]:
        """Take one tick, which has no axis of time. Return its output and the new state."""
        output, final = self.forward(signal[None], state, return_state=True)
        return output[0], final

    def identity(self) -> dict[str, str]:
        return {"max_delay_ticks": str(self.max_delay_ticks), "interpolate": str(self.interpolate)}

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._delays_in_range()
        return super().state_dict(*args, **kwargs)

    def extra_repr(self) -> str:
        return f"max_delay_ticks={self.max_delay_ticks}, interpolate={self.interpolate}"

    def _delays_in_range(self) -> Tensor:
        # Through `data`, since a graph may still hold the parameter.
        (delay := self.delays["ticks"]).data.clamp_(0, self.max_delay_ticks)
        return delay


def _tick_shape(signal: Tensor, delay: Tensor) -> torch.Size:
    if not isinstance(signal, Tensor):
        raise InputError(f"the signal is {signal!r:.60}; it must be a tensor")
    pairs = zip(delay.shape[::-1], signal.shape[::-1], strict=False)
    if delay.ndim >= signal.ndim or any(size not in (1, other) for size, other in pairs):
        raise InputError(
            f"delay_ticks has the shape {list(delay.shape)}, and the signal {list(signal.shape)}; give "
            "[tick, *shape], and delays that broadcast to that shape"
        )
    return signal.shape[1:]


def _past(state: Any, shape: tuple[int, ...]) -> Tensor:
    past = state.get("past") if isinstance(state, dict) else None
    if not isinstance(past, Tensor) or past.shape != shape:
        raise InputError(
            f"state holds no past of the shape {list(shape)}; give the one that this layer returned, or None"
        )
    return past
