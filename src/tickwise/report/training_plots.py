"""Pictures of what training did: its losses and its time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tickwise.errors import InputError
from tickwise.report.style import (
    BLUE,
    INK,
    SERIES_COLOURS,
    label,
    panels,
    shared_legend,
    styled,
)
from tickwise.training.history import History, Record

MAX_POINTS, MAX_TERMS = 1000, 14


def points_stride(n_points: int) -> int:
    """Return how many consecutive values make one point of a curve."""
    return max(math.ceil(n_points / MAX_POINTS), 1)


def loss_terms(history: History) -> list[str]:
    return list(
        dict.fromkeys(
            name for record in history.updates for terms in record.losses.values() for name in terms
        )
    )


@styled()
def plot_losses(history: History) -> Figure:
    """Draw a trainer's `history` by condition: the sum, each term and the rate. Dots are validations."""
    if not history.updates:
        raise InputError("the history has no update to draw; train first")
    terms = loss_terms(history)[:MAX_TERMS]
    titles = ["sum of the losses", *terms, "mean rate (Hz)"]
    figure, grid = panels(len(titles), 4, 2.2, sharex=True)
    epochs = [record.epoch for record in history.updates]
    ends = np.searchsorted(epochs, [record.epoch for record in history.validations], side="right")
    for index, name in enumerate(dict.fromkeys(name for record in history.updates for name in record.losses)):
        colour = SERIES_COLOURS[index % len(SERIES_COLOURS)]
        updates = _columns(range(len(epochs)), history.updates, name, terms)
        validations = _columns(ends.tolist(), history.validations, name, terms)
        for column, axes in enumerate(grid, 1):
            marker = "." if len(updates) == 1 else ""
            axes.plot(
                updates[:, 0], updates[:, column], color=colour, lw=1.1, marker=marker, label=label(name)
            )
            axes.plot(validations[:, 0], validations[:, column], "o", color=colour, mfc="white", markersize=4)
    for axes, title in zip(grid, titles, strict=True):
        lowest, highest = axes.dataLim.intervaly
        if lowest > 0 and highest > 30 * lowest:
            axes.set_yscale("log")
        elif lowest >= 0:
            axes.set_ylim(0, 1.08 * highest or 1.0)
        axes.set_title(label(title))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    grid[-1].plot([], [], "o", color=INK, mfc="white", markersize=4, label="validation")
    figure.supxlabel("updates done")
    shared_legend(figure)
    return figure


def _columns(
    places: Sequence[int], records: Sequence[Record], condition: str, terms: list[str]
) -> np.ndarray:
    """Return a row for each point: its place, the sum, the terms and the rate."""
    rows = [
        [
            place,
            math.fsum(values.values()),
            *(values.get(name, np.nan) for name in terms),
            record.rates_hz[condition],
        ]
        for place, record in zip(places, records, strict=True)
        if (values := record.losses.get(condition)) is not None
    ]
    return _averaged(np.reshape(rows, (-1, len(terms) + 3)))


def _averaged(rows: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(rows), points_stride(len(rows)))
    return np.add.reduceat(rows, starts) / np.diff(starts, append=len(rows))[:, None] if len(rows) else rows


@styled()
def plot_timings(seconds: Mapping[str, float], update_seconds: Sequence[float] = ()) -> Figure:
    """Draw the duration of each phase of a run and, if they are given, of each update."""
    figure, grid = panels(1 + bool(len(update_seconds)), 2, 1.4)
    bars = grid[0].barh(range(len(seconds)), list(seconds.values()), 0.6, color=BLUE)
    grid[0].bar_label(bars, fmt="{:,.2f} s", padding=3)
    grid[0].set_yticks(range(len(seconds)), list(map(label, seconds)))
    grid[0].set(xticks=[], xmargin=0.15, ylim=(len(seconds) - 0.5, -0.5))
    grid[0].tick_params(left=False)
    grid[0].spines["bottom"].set_visible(False)
    if len(update_seconds):
        points = _averaged(np.array(list(enumerate(update_seconds, 1))))
        grid[1].plot(*points.T, ".", color=BLUE, markersize=4)
        grid[1].set(xlabel="update", ylabel="seconds", ylim=(0, 1.1 * points[:, 1].max() or 1.0))
        grid[1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
