"""What a learning rule is: the term that one edge adds to its pseudo-gradient in one tick."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from tickwise.errors import InputError
from tickwise.numerics.ops import Value
from tickwise.training.rules.edge import RuleEdge


@dataclass(eq=False, kw_only=True)
class LearningRule:
    """The base of local rules, which give the optimizer a pseudo-gradient in place of backpropagation's.

    A subclass overrides `term`. Its sum over a trial, averaged over the batch, is the pseudo-gradient. The
    optimizer descends, so a positive term lowers the weight. `docs/reference/training.md` has the terms of
    the built-in rules, all of which take these arguments.

    Args:
        gradient_clip_norm: Limits the L2 norm over the edges from each population.
        min_weight: A bound, which acts after the optimizer and before the constraint on the sign.
        max_weight: The same from above.
    """

    gradient_clip_norm: float | None = None
    min_weight: float | None = None
    max_weight: float | None = None

    def term(self, edge: RuleEdge) -> Value:
        """Return one edge's term in one tick. It is traced like a cell, once for each target population.

        A term that is linear in `count`, `bases` and `count_times`, with any factors from the target, costs
        an edge work only where a spike crosses it. Any other, and one that reads `weight`, runs on every edge
        in every tick, which is far slower.

        Each state that it reads takes 8 bytes for each cell and tick of a trial. Where a batch's would exceed
        256 MiB, and on ranks, the trials run a second time, a few at once.
        """
        raise InputError("it has no term; define term(self, edge) in a subclass of LearningRule")

    def scaled(self, gradient: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the batch's mean with a factor that depends on the weight. That is faster than in `term`."""
        return gradient

    def check(self) -> None:
        """Refuse options. Those that are declared as numbers or as choices need no check of their type."""
        for name, kind in get_type_hints(type(self)).items():
            value: Any = getattr(self, name, None)
            if get_origin(kind) is Literal:
                self._require(value in get_args(kind), name, f"one of {', '.join(map(str, get_args(kind)))}")
            elif kind in (int, float) or (kind == float | None and value is not None):
                is_number = isinstance(value, int | np.integer if kind is int else Real)
                self._require(
                    is_number and math.isfinite(value), name, f"a finite {'whole ' * (kind is int)}number"
                )
        self._require_positive("gradient_clip_norm")
        if self.min_weight is not None and self.max_weight is not None:
            self._require(self.min_weight <= self.max_weight, "min_weight", "at most max_weight")

    def __str__(self) -> str:
        """This is equal in all processes, so that ranks and checkpoints can compare it."""
        options = (f"{name}={text}" for name, value in vars(self).items() if (text := _text(value)))
        return f"{type(self).__name__}({', '.join(options)})"

    def _require(self, holds: bool, name: str, rule: str) -> None:
        if not holds:
            raise InputError(f"{name} is {getattr(self, name, None)!r:.60}; it must be {rule}")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            self._require(getattr(self, name) is None or getattr(self, name) > 0, name, "above 0")


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return str({key: _text(member) for key, member in value.items()})
    if isinstance(value, set | frozenset):
        return _text(sorted(map(_text, value)))
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return hashlib.sha256(repr(list(map(_text, value))).encode()).hexdigest()[:12]
    # The text of a function or a plain object holds its address.
    return "" if value is None or " at 0x" in str(value) else str(value)
