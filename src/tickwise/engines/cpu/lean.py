"""Lean ticks: those in which steady variables are stored as they are, which saves four operations on each.

Before each window, a guard tests that a span's steady variables are safe. If one is not, the span keeps its
ordinary kernel for that window. A part that little reaches has quiet kernels in place of lean ones.
"""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tickwise.compiler.steady import Bounds, steady_states
from tickwise.compiler.vector import Kernel, Variable
from tickwise.compiler.zeros import reads_signs_of_zero, with_zero_inputs
from tickwise.engines.cpu.abreast import field_address
from tickwise.engines.cpu.cell_kernel import cell_kernel_address
from tickwise.engines.cpu.constants import Constants
from tickwise.engines.cpu.layout import Layout, Stretch
from tickwise.engines.cpu.parts import TYPICAL_SPIKES_PER_MS, Span, SumForm
from tickwise.engines.cpu.quiet_kernel import quiet_kernel_address
from tickwise.engines.cpu.synapses import Synapses
from tickwise.engines.plan.interface import Task
from tickwise.engines.plan.tracing import of_kind
from tickwise.numerics.exact import sum_bounds
from tickwise.runtime.machine_code import kernel_address

# Only a long run repays two more kernels.
FEWEST_CELL_TICKS = 5 * 10**7
NO_LEAN_WORDS: tuple[int, ...] = (0,) * 6
_MOST_ARRIVALS_IF_QUIET = 0.05
# Many threads mean many spans, whose sums have few distinct bounds.
_STEADY: WeakKeyDictionary[Constants, dict[tuple[Stretch, Bounds], Any]] = WeakKeyDictionary()


def is_worth_compiling(layout: Layout, task: Task) -> bool:
    """What plastic edges deliver has no bounds that hold for a window."""
    n_cell_ticks = layout.n_cells * task.ticks.stop * len(task.trials)
    return n_cell_ticks >= FEWEST_CELL_TICKS and not layout.network.plastic_projections


def is_mostly_quiet(synapses: Synapses, part: int, dt_ms: float) -> bool:
    """Whether nothing reaches a part in most ticks, as in a small network with a very short `dt`."""
    n_rows = synapses.first_row[part, -1] - synapses.first_row[part, 0]
    return not len(synapses.places[part]) and n_rows * TYPICAL_SPIKES_PER_MS * dt_ms < _MOST_ARRIVALS_IF_QUIET


def lean_words(
    span: Span, constants: Constants, form: SumForm, synapses: Synapses, is_quiet: bool
) -> tuple[int, ...]:
    """Return the words of a span's row from its lean kernel on. A quiet kernel takes that one's place."""
    placed, stretch = span.placed, span.stretch
    slots = slice(span.first_slot, span.first_slot + len(span.blocks) * placed.slots_per_block)
    ports = {("port", index) for index in of_kind(stretch.program.inputs, "port")}
    bounds = Bounds(*sum_bounds(synapses.step_exponents(slots), form.n_limbs))
    known = _STEADY.setdefault(constants, {})
    if (stretch, bounds) not in known:
        given = dict.fromkeys(ports, bounds)
        known[stretch, bounds] = steady_states(stretch.program, placed.dtype, constants.values, given)
    if (steady := known[stretch, bounds]) is None:
        return NO_LEAN_WORDS
    if is_quiet:
        finite = {key for key, values in constants.values.items() if values.bounds.most < np.inf}
        program = stretch.program
        program = program if reads_signs_of_zero(program) else with_zero_inputs(program, ports, finite)
        kernels = (0, quiet_kernel_address(placed, program, constants.form, steady.keys))
    else:
        kernels = (cell_kernel_address(placed, stretch, constants.form, form, steady.keys), 0)
    return (
        *kernels,
        kernel_address(_guard_kernel(placed.state_block, tuple(sorted(name for _, name in steady.keys)))),
        len(span.blocks),
        *np.array(steady.safe, placed.dtype).view(f"i{placed.dtype.itemsize}").tolist(),
    )


@functools.cache
def _guard_kernel(record: np.dtype, names: tuple[str, ...]) -> str:
    """Return a kernel of (state, number of blocks, the bits of each bound), which gives 1 if all are safe."""
    kernel, (lanes,) = Kernel(4), record[names[0]].shape
    states, n_blocks, least, most = kernel.arguments
    word = np.dtype(f"i{record[names[0]].base.itemsize}")
    unsafe = Variable(kernel.constant(0, np.int64))
    with kernel.loop(0, n_blocks) as block:
        for name in names:
            bits = kernel.load(field_address(states, record, name, block), word, lanes)
            magnitude = bits & int(np.iinfo(word).max)
            is_unsafe = (bits != 0) & ((magnitude < least.to(word)) | (magnitude > most.to(word)))
            unsafe.set(unsafe.get() | is_unsafe.lane_bits())
    return kernel.finish((unsafe.get() == 0).to(np.int64))
