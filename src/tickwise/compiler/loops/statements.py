"""A function's statements, emitted in place of a call of it."""

import ast
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tickwise.compiler.loops import arrays
from tickwise.compiler.loops.arrays import Array
from tickwise.compiler.loops.expressions import (
    OPERATORS,
    RESULT,
    Enumerated,
    Expressions,
    Range,
    plain_tuple,
    result_of,
)
from tickwise.compiler.loops.numbers import UINT64, binary, convert, truth
from tickwise.compiler.loops.paths import Meeting, Path, common_types, meet
from tickwise.compiler.loops.source import definition
from tickwise.compiler.vector import INT64, Kernel, Vector


class LoopError(TypeError):
    """A loop has something that is not compiled."""


def emit_call(kernel: Kernel, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Emit a function's body, and return its result."""
    given = inspect.signature(function).bind(*arguments, **keywords)
    given.apply_defaults()
    call = _Call(kernel, function, dict(given.arguments))
    call.run([*definition(function).body, ast.Return(lineno=function.__code__.co_firstlineno)])
    return result_of(kernel, call.returns)


class _Call(Expressions):
    """Methods that return a truth value say whether any path goes on behind the statement."""

    def __init__(self, kernel: Kernel, function: FunctionType, names: dict[str, Any]) -> None:
        super().__init__(kernel, function, names)
        self.returns: list[Path] = []
        # The paths that leave the innermost loop, and those that start its next turn.
        self._breaks: list[Path] = []
        self._continues: list[Path] = []

    def inline(self, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return emit_call(self.kernel, function, arguments, keywords)

    def run(self, statements: list[ast.stmt]) -> bool:
        for statement in statements:
            try:
                if not self._run(statement):
                    return False
            except LoopError:
                raise
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                place = f"{self.function.__code__.co_filename}, line {statement.lineno}"
                raise LoopError(f"{place}: {error}") from error
        return True

    def _run(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets, value):
                assigned = self.value(value)
                for target in targets:
                    self._assign(target, assigned)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.value(value))
            case ast.AugAssign(ast.Name(name) as target, sign, value):
                self.names[name] = binary(
                    self.kernel, OPERATORS[type(sign)], self.value(target), self.value(value)
                )
            case ast.AugAssign(target, sign, value):
                place = self._place(target)
                arrays.write(
                    place, binary(self.kernel, OPERATORS[type(sign)], arrays.read(place), self.value(value))
                )
            case ast.Expr(value):
                self.value(value)
            case ast.If():
                return self._if(statement)
            case ast.While(test, _, []):
                return self._repeat(statement, lambda: self.value(test))
            case ast.For(orelse=[]):
                return self._for(statement)
            case ast.Return(value):
                result = value and self.value(value)
                self.returns.append(Path(self.builder.block, {RESULT: result}))
                return False
            case ast.Break() | ast.Continue():
                (self._breaks if isinstance(statement, ast.Break) else self._continues).append(self.here())
                return False
            case ast.Pass():
                pass
            case _:
                raise TypeError(f"`{ast.unparse(statement).splitlines()[0]}` is not compiled")
        return True

    def _place(self, target: ast.expr) -> Array:
        if isinstance(target, ast.Attribute | ast.Subscript):
            found, is_place = self.locate(target)
            if is_place:
                return found
        raise TypeError(f"`{ast.unparse(target)}` cannot be assigned to")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Tuple):
            for pair in zip(target.elts, plain_tuple(value), strict=True):
                self._assign(*pair)
        else:
            arrays.write(self._place(target), value)

    def _go_on_from(self, paths: list[Path]) -> bool:
        if paths:
            self.names = meet(self.kernel, paths)
        return bool(paths)

    def _if(self, statement: ast.If) -> bool:
        condition = truth(self.kernel, self.value(statement.test))
        if isinstance(condition, bool):
            return self.run(statement.body if condition else statement.orelse)
        ends = []
        for path, body in zip(self.fork(condition), (statement.body, statement.orelse), strict=True):
            self._go_on_from([path])
            if self.run(body):
                ends.append(self.here())
        return self._go_on_from(ends)

    def _for(self, statement: ast.For) -> bool:
        walked, counter = self.value(statement.iter), f"the counter of line {statement.lineno}"
        items = walked.items if isinstance(walked, Enumerated) else walked
        if isinstance(walked, Range):
            start, stop, step = walked
        elif isinstance(items, Array):
            start, stop, step = convert(self.kernel, 0), convert(self.kernel, items.shape[0]), 1
        else:
            raise TypeError("`for` takes a range, an array, or an enumerated array")
        self.names[counter] = start

        def has_more() -> Vector:
            now = self.names[counter]
            if isinstance(step, int):
                return now < stop if step > 0 else now > stop
            return self.kernel.where(step > 0, now < stop, (now > stop) & (step < 0))

        def begin_turn() -> None:
            item = now = self.names[counter]
            flags = ["nsw" if now.dtype == INT64 else "nuw"]
            self.names[counter] = now.like(
                self.builder.add(now.ir, convert(self.kernel, step, now.dtype).ir, flags=flags)
            )
            if isinstance(items, Array):
                item = arrays.read(arrays.view(items, (now.to(UINT64),)))
            self._assign(statement.target, (now, item) if isinstance(walked, Enumerated) else item)

        return self._repeat(statement, has_more, begin_turn, counter)

    def _repeat(
        self,
        statement: ast.For | ast.While,
        test: Callable[[], Any],
        begin_turn: Callable[[], None] = lambda: None,
        *counters: str,
    ) -> bool:
        """Emit a loop, and again if a turn gives some name a wider type than it had before the loop."""
        assigned = {
            node.id
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }.union(counters)
        before, outer, blocks = self.here(), (self._breaks, self._continues), self.builder.function.blocks
        unchanged = {name: value for name, value in before.names.items() if name not in assigned}
        types = common_types([before], [name for name in before.names if name in assigned])
        n_blocks, n_returns = len(blocks), len(self.returns)
        while True:
            head, self._breaks, self._continues = Meeting(self.kernel, types), [], []
            self.names = unchanged | head.values
            condition = truth(self.kernel, test())
            if condition is not True:
                inside, outside = self.fork(convert(self.kernel, condition))
                self._breaks.append(outside)
                self._go_on_from([inside])
            begin_turn()
            if self.run(statement.body):
                self._continues.append(self.here())
            wider = common_types([Path(head.block, head.values), *self._continues], types)
            if wider == types:
                break
            types = wider
            del blocks[n_blocks:], self.returns[n_returns:]
        # LLVM finds a loop more easily if only one branch leads back.
        back = [self.here()] if self._go_on_from(self._continues) else []
        for path in (before, *back):
            head.enter_from(path)
        exits, (self._breaks, self._continues) = self._breaks, outer
        return self._go_on_from(exits)
