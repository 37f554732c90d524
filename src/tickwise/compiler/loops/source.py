"""A function's syntax tree, from the file that it was imported from."""

import ast
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from tickwise.errors import TickwiseError


def meaning(code: CodeType) -> tuple[Any, ...]:
    """Return all of some code but its place in its file."""
    constants = [meaning(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@functools.cache
def definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    trees, codes = _parsed("".join(inspect.findsource(code)[0]))
    # The cache names compiled code by what was imported, so it must not be made from anything else.
    if code.co_firstlineno not in trees or meaning(codes[code.co_firstlineno]) != meaning(code):
        raise TickwiseError(f"{code.co_filename} has changed since it was imported; start the program again")
    return trees[code.co_firstlineno]


@functools.cache
def _parsed(text: str) -> tuple[dict[int, ast.FunctionDef], dict[int, CodeType]]:
    """Return a module's functions and their code, by their first lines."""
    module = ast.parse(text)
    trees, statements = {}, list[ast.AST](module.body)
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            trees[min([node.lineno, *(each.lineno for each in node.decorator_list)])] = node
        statements.extend(getattr(node, "body", ()))
    codes = list(nested(compile(module, "", "exec", dont_inherit=True)))
    return trees, {code.co_firstlineno: code for code in codes if not code.co_name.startswith("<")}
