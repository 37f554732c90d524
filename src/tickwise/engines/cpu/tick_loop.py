"""The compiled loop over ticks.

Each member of a team advances its own parts through an epoch, which is at most the shortest delay, and
logs their spikes. Then all meet, and each part enters the new spikes in its calendar: a list, for every
tick, of the rows of edges that are due then. Where edges have no delay, they meet after each stage too.
With several ranks, member 0 then trades spikes with the others, and the team meets again to enter those.
"""

from typing import Any, NamedTuple

import numpy as np

from tickwise.compiler.steady import WINDOW_TICKS
from tickwise.engines.cpu.cell_kernel import NON_FINITE
from tickwise.engines.cpu.edge_sorting import ROW
from tickwise.engines.cpu.exchange import CROWDED, Exchange, trade
from tickwise.engines.cpu.plastic.loops import Plastic, advance_bundles, list_spikes, take_arrivals
from tickwise.engines.cpu.quiet_kernel import NO_FAILURE
from tickwise.runtime.loops import address_of, call_kernel, inlined, loop, prefetch
from tickwise.runtime.threads import feels_crowded, meet, message_from


def _words(names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names.split()])


PART = _words(
    "first_span stop_span first_cell stop_cell scatter scattered table gather gathered places n_gathered "
    "is_mostly_quiet"
)
SPAN = _words(
    "kernel arguments first_cell state_offset sums_offset tape_offset "
    "lean_kernel quiet_kernel guard n_blocks least most"
)
PROBE = _words("every_ticks first_sample n_cells")
# `index` counts elements of the state, in the view of it that `kind` names.
TAP = _words("kind index column")
TAP_VIEWS = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.int32))
# A spike on its way through its source's rows. `next` links the entries of one tick.
PENDING = np.dtype([(name, np.int32) for name in ("row", "stop_row", "count", "next")])
# A failure is `tick << 32 | cell`: the first cell from there on that is not finite became so in that tick.
OUTCOME = _words("reached_tick n_spikes n_received failure")
MOST_DUE_ROWS = 512
_ROW_BYTES = ROW.itemsize


class LoopPlan(NamedTuple):
    parts: np.ndarray
    spans: np.ndarray
    schedule: np.ndarray
    first_turn: np.ndarray
    n_stages: int
    bucket_of_source: np.ndarray
    source_mask: int
    delay_bits: int
    first_row: np.ndarray
    rows: np.ndarray
    basis: int
    epoch_ticks: int
    most_spikes_per_epoch: int


class Scratch(NamedTuple):
    """The first five are by member, and the calendar's three arrays by part."""

    sums: np.ndarray
    due: np.ndarray
    log: np.ndarray
    n_read: np.ndarray
    outcomes: np.ndarray
    heads: np.ndarray
    pending: np.ndarray
    n_pending: np.ndarray
    currents: np.ndarray
    # By span: whether its guard passed at the start of this window.
    is_safe: np.ndarray


class Chunk(NamedTuple):
    """Some ticks of one trial. `events` are (tick, source, count) of the inputs and of spikes in flight."""

    start: int
    stop: int
    state: int
    events: np.ndarray
    counts: int
    n_columns: int
    tape: int
    tape_bytes: int


class Clamps(NamedTuple):
    ticks: np.ndarray
    levels: np.ndarray
    columns: np.ndarray


class LoopSampling(NamedTuple):
    probes: np.ndarray
    first_tap: np.ndarray
    taps: np.ndarray
    views: tuple[np.ndarray, np.ndarray, np.ndarray]
    samples: np.ndarray


@loop
def run_ticks(
    plan: LoopPlan,
    scratch: Scratch,
    chunk: Chunk,
    clamps: Clamps,
    sampling: LoopSampling,
    exchange: Exchange | None,
    plastic: Plastic | None,
    member: int,
    barrier: np.ndarray,
) -> None:
    """Advance to the chunk's end. Stop early where a log could overflow, or the cores are crowded.

    Without an `exchange` or `plastic` edges, this compiles to a loop that has no trace of them.
    """
    turns = plan.first_turn[member * plan.n_stages :]
    parts = plan.schedule[turns[0] : turns[plan.n_stages]]
    for part in parts:
        scratch.n_pending[part, 0] = 0
        for index in range(chunk.stop - chunk.start):
            scratch.heads[part, index] = -1
        for index in range(len(chunk.events)):
            event = chunk.events[index]
            _enter_spike(plan, scratch, chunk, part, event[0], event[1], event[2])

    outcome, n_read, n_members = scratch.outcomes[member], scratch.n_read[member], len(barrier) - 1
    outcome.failure = NO_FAILURE
    for sender in range(n_members):
        n_read[sender] = 0
    start, n_spikes, n_all_spikes, first_level, failed = chunk.start, 0, 0, 0, False
    room, crowded, n_received, news = scratch.log.shape[1] - plan.most_spikes_per_epoch, False, 0, 0
    while start < chunk.stop and n_all_spikes <= room and not crowded:
        stop, level = min(start + plan.epoch_ticks, chunk.stop), first_level
        for stage in range(plan.n_stages):
            for part in plan.schedule[turns[stage] : turns[stage + 1]]:
                tick, level = start, first_level
                while tick < stop:
                    if level < len(clamps.ticks) and clamps.ticks[level] <= tick:
                        for cell in range(plan.parts[part].first_cell, plan.parts[part].stop_cell):
                            scratch.currents[cell] = clamps.levels[level, clamps.columns[cell]]
                        level += 1
                    currents = address_of(scratch.currents) if len(clamps.ticks) else 0
                    has_input = _deliver(plan, scratch, chunk, plastic, member, part, tick)
                    until = tick + 1
                    if plan.parts[part].is_mostly_quiet and not has_input:
                        until = min(stop, clamps.ticks[level]) if level < len(clamps.ticks) else stop
                        until = _end_of_quiet(scratch, chunk, sampling, part, tick, until)
                    sums = address_of(scratch.sums[member]) if has_input else 0
                    log = address_of(scratch.log[member]) + 8 * n_spikes
                    fired = _step_cells(plan, scratch, chunk, part, tick, until, sums, currents, log)
                    if fired < 0:
                        outcome.failure, failed = min(outcome.failure, -1 - fired), True
                        break
                    tick, n_spikes = until, n_spikes + fired
                    _sample(sampling, part, chunk.start, tick - 1)

            message = n_spikes + CROWDED * feels_crowded(barrier, member)
            if not meet(barrier, member, NON_FINITE if failed else message):
                return
            if exchange is not None and member == 0:
                news = trade(exchange, scratch.log, n_read, barrier, n_received)
            n_all_spikes = 0
            for sender in range(n_members):
                n_logged = message_from(barrier, sender, member)
                if n_logged == NON_FINITE:
                    return
                n_logged, crowded = n_logged % CROWDED, crowded or n_logged >= CROWDED
                for part in parts:
                    for index in range(n_read[sender], n_logged):
                        spike = scratch.log[sender, index]
                        _enter_spike(plan, scratch, chunk, part, spike[0], spike[1], 1)
                n_read[sender] = n_logged
                n_all_spikes += n_logged
            if exchange is not None:
                if not meet(barrier, member, news):
                    return
                news = message_from(barrier, 0, member)
                if news == NON_FINITE:
                    return
                for part in parts:
                    for index in range(n_received, news % CROWDED):
                        spike = exchange.log[index]
                        _enter_spike(plan, scratch, chunk, part, spike[0], spike[1], 1)
                n_received, crowded = news % CROWDED, crowded or news >= CROWDED
                n_all_spikes += n_received
        if plastic is not None:
            n_listed = 0
            for sender in range(n_members):
                n_listed = list_spikes(
                    plastic, member, sender, scratch.log[sender], n_read[sender], start, n_listed
                )
            if exchange is not None:
                list_spikes(plastic, member, n_members, exchange.log, n_received, start, n_listed)
            advance_bundles(plastic, member, parts, chunk.start, start, stop)
        start, first_level = stop, level
    outcome.reached_tick, outcome.n_spikes, outcome.n_received = start, n_spikes, n_received


@inlined
def _enter_spike(
    plan: LoopPlan, scratch: Scratch, chunk: Chunk, part: int, tick: int, source: int, count: int
) -> None:
    bucket = plan.bucket_of_source[source] if plan.source_mask else source
    row, stop_row = np.int64(plan.first_row[part, bucket]), np.int64(plan.first_row[part, bucket + 1])
    # The key of this source's row without delay.
    lowest = (source & plan.source_mask) << plan.delay_bits
    if plan.source_mask:
        row = _first_from(plan.rows, row, stop_row, lowest)
        stop_row = _first_from(plan.rows, row, stop_row, lowest + (1 << plan.delay_bits))
    while row < stop_row and tick + np.int64(plan.rows[row].key) - lowest < chunk.start:
        row += 1
    if row < stop_row:
        entry = scratch.n_pending[part, 0]
        scratch.n_pending[part, 0] = entry + 1
        pending = scratch.pending[part, entry]
        pending.row, pending.stop_row, pending.count = row, stop_row, count
        _schedule(scratch, chunk, part, entry, tick + np.int64(plan.rows[row].key) - lowest)


@inlined
def _first_from(rows: np.ndarray, start: Any, stop: Any, key: int) -> Any:
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if rows[middle].key < key else (start, middle)
    return start


@inlined
def _schedule(scratch: Scratch, chunk: Chunk, part: int, entry: int, tick: int) -> None:
    # What is due later comes back with the next chunk's events.
    if tick < chunk.stop:
        scratch.pending[part, entry].next = scratch.heads[part, tick - chunk.start]
        scratch.heads[part, tick - chunk.start] = entry


@inlined
def _deliver(
    plan: LoopPlan,
    scratch: Scratch,
    chunk: Chunk,
    plastic: Plastic | None,
    member: int,
    index: int,
    tick: int,
) -> bool:
    """Add what is due to the member's sums, and return whether there was anything."""
    part, sums, due = plan.parts[index], address_of(scratch.sums[member]), scratch.due[member]
    entry = scratch.heads[index, tick - chunk.start]
    has_input = entry >= 0 or part.n_gathered > 0
    while entry >= 0:
        n_due = 0
        # A large network's rows are far from the core, so a first walk only asks for them.
        while entry >= 0 and n_due < MOST_DUE_ROWS:
            pending = scratch.pending[index, entry]
            prefetch(address_of(plan.rows) + _ROW_BYTES * np.int64(pending.row))
            prefetch(address_of(plan.rows) + _ROW_BYTES * (np.int64(pending.row) + 1))
            due[n_due, 0], n_due, entry = entry, n_due + 1, pending.next
        for place in range(n_due):
            taken = due[place, 0]
            pending = scratch.pending[index, taken]
            row = plan.rows[pending.row]
            due[place, 0], due[place, 1] = row.first_edge, row.first_edge + row.n_edges
            due[place, 2] = pending.count
            pending.row += 1
            if pending.row < pending.stop_row:
                wait = np.int64(plan.rows[pending.row].key) - np.int64(row.key)
                _schedule(scratch, chunk, index, taken, tick + wait)
        call_kernel(part.scatter, (part.scattered, part.table, sums, address_of(due), n_due))
    if part.n_gathered:
        counts = chunk.counts + (tick - chunk.start) * chunk.n_columns
        call_kernel(part.gather, (part.gathered, plan.basis, sums, part.places, part.n_gathered, counts))
    if plastic is not None:
        has_input |= take_arrivals(plastic, index, tick, sums)
    return has_input


@inlined
def _end_of_quiet(
    scratch: Scratch, chunk: Chunk, sampling: LoopSampling, part: int, tick: int, stop: int
) -> int:
    """Return the next tick that has an arrival, begins a window or follows a sample; at most `stop`."""
    stop = min(stop, tick + WINDOW_TICKS - (tick - chunk.start) % WINDOW_TICKS)
    for index in range(len(sampling.probes)):
        if sampling.first_tap[index, part] < sampling.first_tap[index, part + 1]:
            every_ticks = sampling.probes[index].every_ticks
            stop = min(stop, tick + every_ticks - tick % every_ticks)
    tick += 1
    while tick < stop and scratch.heads[part, tick - chunk.start] < 0:
        tick += 1
    return tick


@inlined
def _step_cells(
    plan: LoopPlan,
    scratch: Scratch,
    chunk: Chunk,
    part: int,
    start: int,
    stop: int,
    sums: int,
    currents: int,
    log: int,
) -> int:
    """Return the number of spikes, or -1 less the earliest failure. Only a single tick can have `sums`."""
    n_spikes, failure = 0, NO_FAILURE
    for index in range(plan.parts[part].first_span, plan.parts[part].stop_span):
        span = plan.spans[index]
        state = chunk.state + span.state_offset
        if (start - chunk.start) % WINDOW_TICKS == 0:
            scratch.is_safe[index] = span.guard and call_kernel(
                span.guard, (state, span.n_blocks, span.least, span.most)
            )
        if span.quiet_kernel and scratch.is_safe[index] and not sums:
            fired = call_kernel(
                span.quiet_kernel, (span.arguments, state, currents, start, stop, log + 8 * n_spikes)
            )
            n_spikes, failure = n_spikes + max(fired, 0), min(failure, -1 - fired) if fired < 0 else failure
            continue
        kernel = span.lean_kernel if span.lean_kernel and scratch.is_safe[index] else span.kernel
        span_sums = sums + span.sums_offset if sums else 0
        for tick in range(start, stop):
            tape = (
                chunk.tape + (tick - chunk.start) * chunk.tape_bytes + span.tape_offset if chunk.tape else 0
            )
            fired = call_kernel(
                kernel, (span.arguments, state, span_sums, currents, tape, tick, log + 8 * n_spikes)
            )
            if fired == NON_FINITE:
                failure = min(failure, (tick << 32) + span.first_cell)
                break
            n_spikes += fired
    return n_spikes if failure == NO_FAILURE else -1 - failure


@inlined
def _sample(sampling: LoopSampling, part: int, start: int, tick: int) -> None:
    for index in range(len(sampling.probes)):
        probe = sampling.probes[index]
        if (tick + 1) % probe.every_ticks == 0:
            sample = (
                probe.first_sample + (tick // probe.every_ticks - start // probe.every_ticks) * probe.n_cells
            )
            for tap_index in range(sampling.first_tap[index, part], sampling.first_tap[index, part + 1]):
                tap = sampling.taps[tap_index]
                if tap.kind == 0:
                    sampling.samples[sample + tap.column] = sampling.views[0][tap.index]
                elif tap.kind == 1:
                    sampling.samples[sample + tap.column] = sampling.views[1][tap.index]
                else:
                    sampling.samples[sample + tap.column] = sampling.views[2][tap.index]
