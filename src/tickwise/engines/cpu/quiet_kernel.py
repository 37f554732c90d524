"""The kernel for a row of ticks in which nothing arrives. A few blocks stay in registers through them all."""

from functools import partial
from typing import Any

import numpy as np

from tickwise.compiler.graph import Program
from tickwise.compiler.lowering import Lowering, flushed
from tickwise.compiler.vector import Kernel, Variable, Vector
from tickwise.engines.cpu.abreast import Abreast, blocks_abreast, count_blocks
from tickwise.engines.cpu.cell_kernel import SPAN_ARGUMENTS, known_without_spikes, log_spikes
from tickwise.engines.cpu.constants import ConstantsForm
from tickwise.engines.cpu.layout import PlacedGroup
from tickwise.engines.plan.tracing import CURRENT, SPIKE, of_kind
from tickwise.numerics.dtypes import FLUSH_BELOW, at_least_float32, is_float
from tickwise.runtime.machine_code import kernel_by_key

NO_FAILURE = 2**63 - 1


def quiet_kernel_address(
    placed: PlacedGroup, program: Program, constants: ConstantsForm, steady: frozenset[Any]
) -> int:
    return kernel_by_key(
        ("quiet", placed.form, program.signature, constants, steady),
        partial(quiet_kernel, placed, program, constants, steady),
    )


def quiet_kernel(
    placed: PlacedGroup, program: Program, constants: ConstantsForm, steady: frozenset[Any]
) -> str:
    """Return a kernel of (span arguments, state, currents, first tick, stop tick, log).

    It returns the number of spikes that it logged or, for the first cell to stop being finite,
    -1 - (tick << 32 | cell). Blocks stop in the tick in which they fail, and so each at its own.
    """
    kernel = Kernel(6)
    arguments, states, currents, start, stop, log = kernel.arguments
    span, outputs = kernel.load_words(arguments, SPAN_ARGUMENTS), of_kind(program.outputs, "state")
    shared, n_abreast = constants.load_shared(span), blocks_abreast(program)
    n_spikes, failure = (Variable(kernel.constant(first, np.int64)) for first in (0, NO_FAILURE))
    watched = [
        name for name, node in outputs.items() if is_float(node.dtype) and ("state", name) not in steady
    ]

    with kernel.loop(0, count_blocks(placed, span), n_abreast) as first:
        cells = Abreast(placed, constants, span, states, first, n_abreast)
        variables = {
            name: Variable(cells.load(cells.state(name), at_least_float32(node.dtype)))
            for name, node in outputs.items()
        }
        current = Variable(kernel.constant(0, at_least_float32(placed.dtype), cells.lanes))
        with kernel.when(currents != 0):
            current.set(cells.current(currents))
        next_tick = Variable(start)

        def finish(lowering: Lowering, tick: Vector) -> None:
            new = dict(zip(outputs, lowering.emit(outputs.values()), strict=True))
            is_odd = is_failing = kernel.constant(0, bool, cells.lanes)
            for name, value in new.items():
                variables[name].set(value)
                if name in watched:
                    is_odd |= _is_odd(value, outputs[name].dtype)
            # As a branch, the flush is no link in the chain that the next tick waits for.
            with kernel.when(is_odd.lane_bits() != 0, likely=False):
                for name in watched:
                    variables[name].set(flushed(new[name], outputs[name].dtype))
                    is_failing |= ~(abs(new[name]) < np.inf)
                failing = (is_failing & cells.is_cell()).lane_bits()
                with kernel.when(failing != 0):
                    found = (tick << 32) | (cells.first_cell + failing.lowest_bit())
                    failure.set(kernel.where(found < failure.get(), found, failure.get()))
                    next_tick.set(stop)

        with kernel.repeat_while(lambda: next_tick.get() < stop):
            tick, old = next_tick.get(), {name: variable.get() for name, variable in variables.items()}
            next_tick.set(tick + 1)

            def read(key: Any, held: np.dtype) -> Vector:
                match key:
                    case "state", name:
                        return old[name] if name in old else cells.load(cells.state(name), held)
                    case "constant", name:
                        return cells.constant(name, shared, held)
                return current.get() if key == CURRENT else kernel.constant(0, held, cells.lanes)

            lowering = cells.lowering(program, read)
            (spike,) = lowering.emit([program.outputs[SPIKE]])
            with kernel.either((spike != 0).lane_bits() != 0, likely=False) as (with_spikes, without):
                with with_spikes:
                    log_spikes(spike, cells, placed.group.dynamics.most_spikes, tick, log, n_spikes)
                    finish(lowering.branch((), {}), tick)
                with without:
                    finish(lowering.branch((), known_without_spikes(program, spike)), tick)
        for name, variable in variables.items():
            cells.store(cells.state(name), variable.get())
    return kernel.finish(kernel.where(failure.get() == NO_FAILURE, n_spikes.get(), -1 - failure.get()))


def _is_odd(value: Vector, dtype: np.dtype) -> Vector:
    """Whether it is not finite, or the flush would change it."""
    word = np.dtype(f"u{value.dtype.itemsize}")
    least, beyond = np.array([FLUSH_BELOW.get(dtype, 0.0), np.inf], value.dtype).view(word).tolist()
    return (value.view(word) != 0) & (abs(value).view(word) - least >= beyond - least)
