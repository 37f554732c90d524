"""Any PyTorch function as a term of a training run's loss."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tickwise.engines.gradients.interface import Tally
from tickwise.errors import InputError
from tickwise.training.losses.base import Batch, Evaluation, Loss, spike_count

_COUNTS, _WEIGHTS, _TRIALS = "spike_counts", "weights", "trials"


class TorchLoss(Loss):
    """A PyTorch function as a `Loss` of a `Condition`. Its bits may differ from machine to machine.

    The function's own parameters gather their gradients as usual. Step and save them in a `Callback`:
    checkpoints do not hold them.

    Args:
        function: It gets a keyword for each name in `reads`, with float64 tensors, and returns a scalar one.
        population: The cells that it reads.
        reads: `"spike_counts"` is [trial, cell]. `"spikes"`, or a state such as `"v"`, is
            [trial, tick, cell]. `"weights"` are the master weights by projection, and `"trials"` is the range
            of the trials' numbers, by which to look up labels.
    """

    def __init__(
        self, function: Callable[..., torch.Tensor], population: str, reads: Sequence[str] = ("spikes",)
    ) -> None:
        self._function, self._reads = function, [reads] if isinstance(reads, str) else list(reads)
        self.tallies = [Tally(population, spike_count)] if _COUNTS in self._reads else []
        self.signals = [
            (population, name) for name in self._reads if name not in (_COUNTS, _WEIGHTS, _TRIALS)
        ]

    def evaluate(self, batch: Batch) -> Evaluation:
        def leaf(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values.astype(np.float64)).requires_grad_(not batch.validating)

        tallies, signals = list(map(leaf, batch.tallies)), list(map(leaf, batch.signals))
        weights = {name: leaf(values) for name, values in batch.weights.items() if _WEIGHTS in self._reads}
        given: dict[str, Any] = {_COUNTS: next(iter(tallies), None), _WEIGHTS: weights, _TRIALS: batch.trials}
        given |= {name: signal for (_, name), signal in zip(self.signals, signals, strict=True)}
        with torch.set_grad_enabled(not batch.validating):
            value = self._function(**{name: given[name] for name in self._reads})
            if not (isinstance(value, torch.Tensor) and value.numel() == 1):
                raise InputError(f"a PyTorch loss returned {value!r:.60}; it must return a scalar tensor")
            if value.requires_grad:
                value.backward()
            elif not batch.validating:
                raise InputError("a PyTorch loss has no gradient; compute it from the tensors that it gets")
        return Evaluation(
            value.item(),
            [0.0 if tally.grad is None else tally.grad.numpy() for tally in tallies],
            [0.0 if signal.grad is None else signal.grad.numpy() for signal in signals],
            {name: weight.grad.numpy() for name, weight in weights.items() if weight.grad is not None},
        )
