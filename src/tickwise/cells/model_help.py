"""What `help` shows of a cell or synapse model. A model is an instance, and would show its class's text."""

import ast
import inspect
import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

_Model = TypeVar("_Model")


class _Docstring:
    """Made on demand, so that no import pays for it."""

    def __init__(self, of_class: str | None) -> None:
        self._of_class = of_class

    def __get__(self, model: Any, _: type | None = None) -> str | None:
        if model is None:
            return self._of_class
        signature = ", ".join(f"{name}={default!r}" for name, default in model.defaults.items())
        return f"{model.name}({signature})\n\n{inspect.cleandoc(model.explanation() or '')}".rstrip()


def with_help(kind: type[_Model]) -> type[_Model]:
    """Give each instance a docstring, made of its `name`, `defaults` and `explanation()`."""
    kind.__doc__ = _Docstring(kind.__doc__)  # type: ignore[assignment]
    return kind


def text_below_assignment(name: str, package: str) -> str | None:
    """Find the string that follows `name = ...` in a package's source, as the API pages do."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(f"{package}.") and name in vars(module):
            # A frozen application has no source.
            with suppress(OSError):
                for pair in pairwise(ast.parse(inspect.getsource(module)).body):
                    match pair:
                        case ast.Assign([ast.Name(target)]), ast.Expr(ast.Constant(str(text))):
                            if target == name:
                                return text
    return None
