"""A gradient that outgrows its dtype is an error, unless a loss scaler is waiting for it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from tickwise.errors import GradientOverflowError
from tickwise.nn.casts import dtype_name

# Not a context variable, since autograd runs a GPU's backward pass on a thread of its own.
_is_allowed = False


@contextmanager
def allow_overflow() -> Iterator[None]:
    """Let backward passes in the block give infinite gradients, as `torch.amp.GradScaler` expects.

    Examples:
        ```python
        import torch

        from tickwise.nn import allow_overflow, dense, sequential

        model = sequential(4, dense(2, dtype="float16"))
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
        with allow_overflow():
            scaler.scale(model(torch.randn(8, 4)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        ```
    """
    global _is_allowed
    outer, _is_allowed = _is_allowed, True
    try:
        yield
    finally:
        _is_allowed = outer


def check_gradient(gradient: Tensor, what: str, arrived: Iterable[Tensor | None] = ()) -> None:
    """`arrived` are the gradients that it came from. If those are not finite either, it passes."""
    if _is_allowed or _is_finite(gradient) or not all(_is_finite(g) for g in arrived if g is not None):
        return
    raise GradientOverflowError(
        f"the gradient of {what} is not finite in {dtype_name(gradient.dtype)}, which ends at "
        f"{torch.finfo(gradient.dtype).max:.5g}; scale the loss down, or use a dtype with a wider range. "
        "With a GradScaler, call backward() inside `with tickwise.nn.allow_overflow():`"
    )


def watched(tensor: Tensor, what: str) -> Tensor:
    """Have a float16 tensor's gradient checked. The hook stays on it, so it must not be the caller's."""
    if is_watchable(tensor):
        tensor.register_hook(lambda gradient: None if gradient is None else check_gradient(gradient, what))
    return tensor


def watched_view(tensor: Tensor, what: str) -> Tensor:
    return watched(tensor.view_as(tensor), what) if is_watchable(tensor) else tensor


def is_watchable(tensor: Tensor) -> bool:
    # An export runs without gradients, and would refuse a look at the tensor, so that comes last.
    if not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return tensor.dtype == torch.float16 and tensor.requires_grad and not (tensor.is_meta or tensor.is_sparse)


def _is_finite(tensor: Tensor) -> bool:
    if not tensor.numel():
        return True
    # The extremes take far less time than `isfinite` on every value, and unlike `all`, this works in `vmap`.
    return bool(torch.stack([tensor.min(), tensor.max()]).isfinite()._is_all_true())
