"""Random numbers inside a cell, as a function of seed, population, trial, node id and tick.

A noisy cell carries its key and the tick as state, which each run sets at its start. So the engines need to
know nothing of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from tickwise.cells.model import NOISE, Dynamics, checked
from tickwise.numerics import ops, random
from tickwise.numerics.ops import Value

KEY, TICK = "noise_key", "noise_tick"
KEY_WORDS = [f"{KEY}[{index}]" for index in range(4)]


@dataclass
class StepDraws:
    """Numbers the draws of one step in the order of their calls."""

    key: list[Value]
    tick: Value
    dtype: np.dtype
    count: int = 0

    def pair(self) -> list[Value]:
        self.count += 1
        return [random.keyed_uniform(*self.key, self.tick, self.count, half) for half in range(2)]


_DRAWS = ContextVar[StepDraws | None]("draws", default=None)


@contextmanager
def drawing_from(draws: StepDraws | None) -> Iterator[None]:
    token = _DRAWS.set(draws)
    try:
        yield
    finally:
        _DRAWS.reset(token)


def _draws() -> StepDraws:
    if (draws := _DRAWS.get()) is None:
        raise TypeError(
            "random numbers are drawn once in a tick, by a cell's step function; keep one in a state if its "
            "derivatives need it"
        )
    return draws


def uniform() -> Value:
    """Draw a number strictly between 0 and 1, anew for each call, cell, tick and trial."""
    draws = _draws()
    form = ml_dtypes.finfo(draws.dtype)
    rounded = ops.cast(draws.pair()[0], draws.dtype)
    return ops.minimum(ops.maximum(rounded, float(form.smallest_normal)), 1.0 - float(form.epsneg))


def normal() -> Value:
    """Draw a number of mean 0 and variance 1, anew for each call, cell, tick and trial.

    Like `uniform`, it is drawn in float64 and rounded to the compute dtype, and gradients treat it as a
    constant. The cell gains the states `noise_key` and `noise_tick`, which digests leave out. In PyTorch,
    `torch.manual_seed` repeats the numbers.

    `derivatives` and `after_step` cannot draw: draw in the step, and keep the number in a state.
    `to_stablehlo` refuses a cell that draws.
    """
    draws = _draws()
    return ops.cast(random.normals_from(*draws.pair())[0], draws.dtype)


def with_noise(dynamics: Dynamics, n_cells: int) -> Dynamics:
    """Let the step function call `uniform` and `normal`."""

    def noisy_step(p: Any, s: Any, i: Any) -> Any:
        key, tick = getattr(s, KEY), getattr(s, TICK)
        with drawing_from(StepDraws(key, tick, i.current.dtype)):
            new, spike = checked(dynamics.step(p, s, i))
        return {**new, KEY: key, TICK: tick + 1}, spike

    zero = np.zeros(n_cells, int)
    return replace(
        dynamics,
        step=noisy_step,
        initial={**dynamics.initial, KEY: [zero] * len(KEY_WORDS), TICK: zero},
        observed=(*dynamics.observed, *KEY_WORDS, TICK),
        needs=(*dynamics.needs, NOISE),
    )


def noise_state(
    seed: int, population: str, trials: range, node_ids: np.ndarray, tick: int
) -> dict[str, np.ndarray]:
    """Return what noisy cells must hold at the start of a tick, as [trial, cell]."""
    words = random.node_keys(seed, f"cells of {population}", trials, node_ids)
    return dict(zip(KEY_WORDS, words, strict=True)) | {TICK: np.full(words[0].shape, tick, np.int32)}
