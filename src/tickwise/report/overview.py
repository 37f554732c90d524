"""What the pictures need of any number of spikes: exact sums, and samples of a bounded size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tickwise.errors import InputError
from tickwise.numerics.ticks import to_ms
from tickwise.report.activity import Activity, joined, part
from tickwise.report.analyses import population_rate_hz, rates_hz, welch

# More rows than pixels, or more dots than these, would only blur.
MAX_ROWS, MAX_DOTS, MAX_BINS = 900, 60_000, 250
MAX_SAMPLED_SPIKES = 2_000_000
MAX_SPECTRUM_TRIALS, MAX_SPECTRUM_BINS, SEGMENT_MS = 16, 2**16, 500.0
KINDS = {True: "excitatory", False: "inhibitory", None: "cells"}

# Each block has some spikes of every group. There is at least one, and they are read twice.
Blocks = Callable[[], Iterable[Sequence[Activity]]]


@dataclass(frozen=True, eq=False)
class Band:
    """A group. `raster` has the spikes to draw, and `sample` all spikes of evenly spaced cells."""

    rates_hz: np.ndarray
    raster: Activity
    sample: Activity


@dataclass(frozen=True, eq=False)
class Overview:
    """`course_hz`, of the first trial, and `spectra` pool the groups by their `excitatory`."""

    bands: list[Band]
    # The borders of the bins of `course_hz`, from the groups' first tick, which is at `start_ms` of the run.
    edges_ms: np.ndarray
    course_hz: dict[bool | None, np.ndarray]
    spectra: dict[bool | None, tuple[np.ndarray, np.ndarray]]
    # The trials and the time that the spectra cover.
    spectrum_trials: int
    spectrum_ms: float
    start_ms: float


def overview(groups: Sequence[Activity], blocks: Blocks | None = None) -> Overview:
    """Summarise groups or, if `blocks` bring their spikes, groups of that form."""
    if len({(group.n_ticks, group.n_trials, group.dt_ms) for group in groups}) != 1:
        raise InputError("give one or more groups, all with the same n_ticks, n_trials and dt_ms")
    read, first = blocks or (lambda: [groups]), groups[0]
    coarse, fine = math.ceil(first.n_ticks / MAX_BINS), min(max(round(1.0 / first.dt_ms), 1), first.n_ticks)
    coarse_ms, fine_ms = to_ms([coarse, fine], first.dt_ms).tolist()
    n_fine, n_trials = min(first.n_ticks // fine, MAX_SPECTRUM_BINS), min(first.n_trials, MAX_SPECTRUM_TRIALS)
    edges = np.append(np.arange(0, first.n_ticks, coarse), first.n_ticks)
    kinds, rows = [group.excitatory for group in groups], _raster_rows(groups)
    sizes = {
        kind: sum(group.n_cells for group in groups if group.excitatory == kind)
        for kind in KINDS
        if kind in kinds
    }

    rates, dots = [np.zeros(group.n_cells) for group in groups], np.zeros(len(edges) - 1, np.int64)
    course = {kind: np.zeros(len(dots)) for kind in sizes}
    fine_hz = {kind: np.zeros((n_trials, n_fine)) for kind in sizes}
    for block in read():
        for group, kind, group_rates, group_rows in zip(block, kinds, rates, rows, strict=True):
            if len(group.tick):
                share, leading = group.n_cells / sizes[kind], part(group, range(group.n_ticks), 1)
                group_rates += rates_hz(group)
                course[kind] += share * population_rate_hz(leading, coarse_ms)[0]
                fine_hz[kind] += share * population_rate_hz(
                    part(group, range(n_fine * fine), n_trials), fine_ms
                )
                dots += np.bincount(leading.cells(group_rows).tick // coarse, minlength=len(dots))

    drawn = range(edges[np.count_nonzero(dots.cumsum() <= MAX_DOTS) or 1])
    every = slice(None, None, _stride(rates, first.n_trials * first.duration_ms / 1000.0))
    pieces: list[list[tuple[Activity, Activity]]] = [[] for _ in groups]
    for block in read():
        for group, group_rows, kept in zip(block, rows, pieces, strict=True):
            if len(group.tick) or not kept:
                kept.append((part(group, drawn, 1).cells(group_rows), group.cells(every)))
    bands = [Band(hz, *map(joined, zip(*kept, strict=True))) for hz, kept in zip(rates, pieces, strict=True)]
    varying = {kind: hz for kind, hz in fine_hz.items() if n_fine >= 4 and np.ptp(hz, axis=1).any()}
    spectra = {kind: welch(hz, fine_ms, max(SEGMENT_MS, 4 * fine_ms)) for kind, hz in varying.items()}
    # Windows from different times share no clock but that from their starts.
    start_ms = float(to_ms(first.first_tick, first.dt_ms)) * (len({g.first_tick for g in groups}) == 1)
    return Overview(bands, to_ms(edges, first.dt_ms), course, spectra, n_trials, n_fine * fine_ms, start_ms)


def _raster_rows(groups: Sequence[Activity]) -> list[np.ndarray]:
    """Choose evenly spaced cells. Bands grow with the root of a group's size, so that small ones show."""
    sizes = [group.n_cells for group in groups]
    per_root = MAX_ROWS / sum(map(math.sqrt, sizes)) if sum(sizes) > MAX_ROWS else MAX_ROWS
    counts = [min(size, math.ceil(per_root * math.sqrt(size))) for size in sizes]
    return [np.arange(count) * size // count for size, count in zip(sizes, counts, strict=True)]


def _stride(rates: list[np.ndarray], seconds: float) -> int:
    """Return a step between cells that leaves at most `MAX_SAMPLED_SPIKES`, or one cell in each group."""
    stride, largest = 1, max(map(len, rates))
    while stride < largest and round(sum(hz[::stride].sum() for hz in rates) * seconds) > MAX_SAMPLED_SPIKES:
        stride += 1 + stride // 8
    return stride
