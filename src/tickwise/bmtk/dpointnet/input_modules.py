"""Inputs that a user's function makes, trial by trial."""

import random
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from tickwise.bmtk.functions import SPIKES_FUNCTIONS, Function, once_for_all_ranks, users_code
from tickwise.errors import InputError, naming
from tickwise.numerics.random import random_words
from tickwise.stimuli import SpikeCounts
from tickwise.stimuli.base import Context, Stimulus

__all__ = ["add_spikes_function", "spikes_function"]

spikes_function = SPIKES_FUNCTIONS.decorator
"""A decorator that registers the `function_name` of an input of the module `custom_spikes_functions`.

The function gets the keywords `seq_len`, `n_nodes`, `network`, `dtype` and `dt`, and returns counts as
[tick, node]. `np.random` and `random` are seeded for each trial, so that it gives the same in any batch. For
training, a function that gives something else when it is called again is refused.
"""

add_spikes_function = SPIKES_FUNCTIONS.add
"""`spikes_function` as a call: `add_spikes_function(func, name=None, overwrite=True)`."""

# Training reads each trial again for its backward pass.
_KEPT_BYTES = 2**28
# The global generators are seeded for each call, so calls must not overlap.
_LOCK = threading.Lock()


class FunctionSpikes(Stimulus):
    """Calls a function for each trial, with NumPy's and Python's global generators seeded for that trial.

    The `trials` of an inference are made once and in order, so there the function may keep a state.
    """

    def __init__(self, function: Function, where: str, n_ticks: int, stream: str, trials: range) -> None:
        self._function, self._where, self._n_ticks = function, where, n_ticks
        self._stream, self._trials = stream, trials
        self._planned: dict[int, dict[int, SpikeCounts]] = {}
        self._recent: OrderedDict[tuple[int, int], SpikeCounts] = OrderedDict()

    def check(self, context: Context) -> None:
        if context.seed not in self._planned:
            self._planned[context.seed] = once_for_all_ranks(lambda: self._plan(context))

    def counts(self, context: Context, trial: int, ticks: range) -> np.ndarray:
        return self._of_trial(context, trial).counts(context, 0, ticks)

    def mean_count(self, context: Context) -> float:
        return self._of_trial(context, self._trials.start).mean_count(context)

    def _plan(self, context: Context) -> dict[int, SpikeCounts]:
        with _LOCK:
            if self._trials:
                return {trial: self._call(context, trial) for trial in self._trials}
            first, again = (self._call(context, 0).counts(context, 0, range(self._n_ticks)) for _ in range(2))
        if not np.array_equal(first, again):
            raise InputError(
                f"{self._where} gives other spikes when it is called again for one trial, so training could "
                "not be repeated or resumed; draw from np.random or random, which are seeded for each trial"
            )
        return {}

    def _of_trial(self, context: Context, trial: int) -> SpikeCounts:
        if trial in self._planned.get(context.seed, ()):
            return self._planned[context.seed][trial]
        with _LOCK:
            if (context.seed, trial) not in self._recent:
                if len(self._recent) * self._n_ticks * context.population.size > _KEPT_BYTES:
                    self._recent.popitem(last=False)
                self._recent[context.seed, trial] = self._call(context, trial)
            return self._recent[context.seed, trial]

    def _call(self, context: Context, trial: int) -> SpikeCounts:
        name, shape = context.population.name, (self._n_ticks, context.population.size)
        network = SimpleNamespace(name=name, population_name=name, n_nodes=shape[1])
        words = random_words(context.seed, self._stream, trial, np.arange(1), range(4))
        with _seeded(words.ravel()), users_code(self._where):
            returned: Any = self._function(
                seq_len=shape[0], n_nodes=shape[1], network=network, dtype=np.float32, dt=context.dt_ms
            )
            # What follows the spikes is a target, which none of the losses reads.
            counts = np.asarray(returned[0] if isinstance(returned, list | tuple) else returned)
        if counts.shape != shape:
            raise InputError(
                f"{self._where} returned the shape {counts.shape}; give (seq_len, n_nodes) = {shape}"
            )
        with naming(self._where):
            return SpikeCounts(counts[None])


@contextmanager
def _seeded(words: np.ndarray) -> Iterator[None]:
    before = np.random.get_state(), random.getstate()
    np.random.seed(words.astype(np.uint32))
    random.seed(words.astype("<u4").tobytes())
    try:
        yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
