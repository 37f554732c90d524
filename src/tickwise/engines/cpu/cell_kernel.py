"""The kernel that advances a span of cells by one tick, made from the cell's program."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tickwise.compiler.graph import Node, Program, ancestors
from tickwise.compiler.lowering import Lowering, flushed, rounded
from tickwise.compiler.small_arguments import shortenable
from tickwise.compiler.vector import Kernel, Variable, Vector, joined, unzipped
from tickwise.engines.cpu.abreast import Abreast, blocks_abreast, count_blocks, field_address
from tickwise.engines.cpu.constants import CONSTANT_ARGUMENTS, ConstantsForm
from tickwise.engines.cpu.finite_watch import FiniteWatch
from tickwise.engines.cpu.layout import PlacedGroup, Stretch
from tickwise.engines.cpu.parts import SumForm, padded_width
from tickwise.engines.cpu.tape import as_taped
from tickwise.engines.plan.tracing import CURRENT, SPIKE, of_kind
from tickwise.numerics.dtypes import FLOAT64, at_least_float32, is_float
from tickwise.runtime.machine_code import has_float16, kernel_by_key

# What a span's kernel needs on every tick. The last four are addresses.
SPAN_ARGUMENTS = ("first_cell", "n_cells", "scales", *CONSTANT_ARGUMENTS)
NON_FINITE = -1


def cell_kernel_address(
    placed: PlacedGroup,
    stretch: Stretch,
    constants: ConstantsForm,
    form: SumForm,
    steady: frozenset[Any] = frozenset(),
) -> int:
    return kernel_by_key(
        (placed.form, stretch.idle_ports, stretch.program.signature, constants, form, steady),
        partial(cell_kernel, placed, stretch, constants, form, steady),
    )


def cell_kernel(
    placed: PlacedGroup, stretch: Stretch, constants: ConstantsForm, form: SumForm, steady: frozenset[Any]
) -> str:
    """Return a kernel of (span arguments, state, sums, currents, tape, tick, log).

    It takes and clears the sums, appends (tick, cell) to the log for each spike, and returns their number
    or NON_FINITE. An address of 0 stands for sums or currents that are all zero, or for no tape.
    The `steady` variables are neither flushed nor watched.
    """
    kernel = Kernel(7)
    arguments, states, sums, currents, tapes, tick, log = kernel.arguments
    span, outputs = kernel.load_words(arguments, SPAN_ARGUMENTS), stretch.program.outputs
    shared, n_blocks = constants.load_shared(span), count_blocks(placed, span)
    # Without an `expm1` the chain is short, and the core overlaps blocks well enough by itself.
    n_abreast = blocks_abreast(stretch.program) if shortenable(stretch.program) else 1
    lanes = n_abreast * placed.lanes
    n_spikes, watch = Variable(kernel.constant(0, np.int64)), FiniteWatch(kernel, placed, stretch.program)
    early = _states_ahead_of_the_spike(stretch.program)

    # Inputs wait here, so that they take no register, and cost nothing in a tick that has none.
    held_dtype = at_least_float32(placed.dtype)
    inputs = {
        key: kernel.scratch(lanes * held_dtype.itemsize)
        for key in [CURRENT, *(("port", index) for index in range(placed.group.dynamics.n_inputs))]
    }
    for address in inputs.values():
        kernel.store(address, kernel.constant(0, held_dtype, lanes))

    with kernel.loop(0, n_blocks, n_abreast) as first:
        cells = Abreast(placed, constants, span, states, first, n_abreast)
        with kernel.when(sums != 0):
            for key, value in _take_sums(placed, form, stretch.idle_ports, sums, span["scales"], cells):
                kernel.store(inputs[key], value)
        with kernel.when(currents != 0):
            kernel.store(inputs[CURRENT], cells.current(currents))

        def read(key: Any, held: np.dtype) -> Vector:
            match key:
                case "state", name:
                    return cells.load(cells.state(name), held)
                case "constant", name:
                    return cells.constant(name, shared, held)
            return kernel.load(inputs[key], held, lanes)

        def store(lowering: Lowering, names: Iterable[str]) -> None:
            """Store each variable as soon as it is known, which frees its registers."""
            for name in names:
                node = outputs["state", name]
                # The old value is read before it is overwritten, in case another variable needs it.
                value, _ = lowering.emit([node, stretch.program.inputs.get(("state", name), node)])
                needs_care = is_float(node.dtype) and ("state", name) not in steady
                cells.store(cells.state(name), flushed(value, node.dtype) if needs_care else value)
                if needs_care:
                    watch.add(value)

        def finish(lowering: Lowering) -> None:
            store(lowering, [name for name in of_kind(outputs, "state") if name not in early])
            tape = of_kind(outputs, "tape")
            taped = list(map(as_taped, tape.values(), lowering.emit(tape.values())))
            with kernel.when(tapes != 0):
                for name, value in zip(tape, taped, strict=True):
                    cells.store(partial(field_address, tapes, placed.tape_block, name), value)

        # Most blocks have no spike. Their code has no reset, and does not wait for the threshold's test.
        lowering = cells.lowering(stretch.program, read)
        (spike,) = lowering.emit([outputs[SPIKE]])
        store(lowering, early)
        loaded = stretch.program.inputs.values()
        with kernel.either((spike != 0).lane_bits() != 0, likely=False) as (with_spikes, without):
            with with_spikes:
                finish(lowering.branch(loaded, {}))
                log_spikes(spike, cells, placed.group.dynamics.most_spikes, tick, log, n_spikes)
            with without:
                finish(lowering.branch(loaded, known_without_spikes(stretch.program, spike)))
    failed = watch.has_failed(states, n_blocks, span["n_cells"])
    return kernel.finish(kernel.where(failed, NON_FINITE, n_spikes.get()))


def log_spikes(
    spike: Vector, cells: Abreast, most_spikes: int, tick: Vector, log: Vector, n_spikes: Variable
) -> None:
    with _each_spike(spike, cells.is_cell(), most_spikes) as lane:
        spike.kernel.store(log + 8 * n_spikes.get(), tick.to(np.int32))
        spike.kernel.store(log + 8 * n_spikes.get() + 4, (cells.first_cell + lane).to(np.int32))
        n_spikes.set(n_spikes.get() + 1)


def known_without_spikes(program: Program, spike: Vector) -> dict[int, Vector]:
    node = program.outputs[SPIKE]
    return {node.index: spike.kernel.constant(0, spike.dtype, spike.lanes)} if _is_zero_or_one(node) else {}


@contextmanager
def _each_spike(spike: Vector, is_cell: Vector, most_spikes: int) -> Iterator[Vector]:
    """Loop over the lanes of the cells that fire, as often as each does."""
    kernel = spike.kernel
    with kernel.each_lane(is_cell & (spike > 0)) as lane:
        if most_spikes == 1:
            yield lane
            return
        counts = kernel.scratch(4 * (spike.lanes or 1))
        kernel.store(counts, spike.to(np.int32))
        with kernel.loop(0, kernel.load(counts + 4 * lane, np.int32).to(np.int64)):
            yield lane


def _states_ahead_of_the_spike(program: Program) -> list[str]:
    """Return those that need no spike, and whose old values nothing reads once the spike is known.

    Their work fills the time in which the voltage's long chain of additions keeps the core waiting.
    """
    spike, states = program.outputs[SPIKE], of_kind(program.outputs, "state")
    known = {node.index for node in ancestors([spike])}
    early = [
        name for name, node in states.items() if all(ancestor is not spike for ancestor in ancestors([node]))
    ]
    while True:
        late = [node for key, node in program.outputs.items() if key not in {("state", n) for n in early}]
        read = {node.payload for node in ancestors(late, known) if node.op == "input"}
        if not any(("state", name) in read for name in early):
            return early
        early = [name for name in early if ("state", name) not in read]


def _is_zero_or_one(node: Node) -> bool:
    """Whether a value that equals zero is sure to be +0."""
    if node.op == "where":
        return all(map(_is_zero_or_one, node.args[1:]))
    return node.op == "spike" or (node.op == "literal" and repr(node.payload) in ("0.0", "1.0"))


def _take_sums(
    placed: PlacedGroup,
    form: SumForm,
    idle_ports: frozenset[int],
    sums: Vector,
    scales: Vector,
    cells: Abreast,
) -> Iterator[tuple[Any, Vector]]:
    """Round the sums once, and clear them. Yield each with its key among the program's inputs."""
    kernel, lanes, n_ports = sums.kernel, placed.lanes, placed.group.dynamics.n_ports
    width, port_bytes = padded_width(form.port_width), lanes * form.slot_bytes

    def sums_at(offset: int) -> Callable[[Vector], Vector]:
        return lambda block: sums + block * (n_ports * port_bytes) + offset

    def step_of(port: int) -> Vector:
        exponent = cells.load(lambda block: scales + (block * n_ports + port) * (2 * lanes), np.uint16)
        return (exponent.to(np.int64) << 52).view(FLOAT64)

    for port in sorted(set(range(n_ports)) - idle_ports):
        places = [sums_at(port * port_bytes + offset) for offset in range(0, port_bytes, 8 * lanes)]
        by_block = [
            unzipped([kernel.load(place(block), FLOAT64, lanes) for place in places])
            for block in cells.blocks
        ]
        for place in places:
            cells.store(place, kernel.constant(0, FLOAT64, cells.lanes))
        limbs = [joined(pieces) for pieces in zip(*by_block, strict=True)]
        step = None if form.on_grid else step_of(port)
        for basis in range(form.port_width):
            total = limbs[basis] if form.n_limbs == 1 else limbs[basis] + limbs[width + basis]
            total = total if step is None else total * step
            yield ("port", port * form.port_width + basis), rounded(total, placed.dtype, has_float16())
