"""The raster picture: a sample of each group's spikes, beside its mean rate and above the rate over time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tickwise.network.result import Result
from tickwise.numerics.ticks import to_ms
from tickwise.report.activity import Activity
from tickwise.report.overview import KINDS, Band, Overview, overview
from tickwise.report.pictures import save_picture
from tickwise.report.style import GREY, KIND_COLOURS, RULE, label, new_figure, styled

if TYPE_CHECKING:
    from tickwise.models.model import Model


def plot_raster(groups: Result | Sequence[Activity]) -> Figure:
    """Draw the first trial's spikes and rate over time, and each group's mean rate over all trials.

    The raster shows about 900 evenly spaced cells, until about 60,000 dots are drawn. Times are those
    of the run, unless the groups start at different ones: then they count from each group's start.

    Args:
        groups: A result, whose populations are then the groups, or groups of one length.
    """
    if isinstance(groups, Result):
        groups = [Activity.of(groups, cells.name) for cells in groups.network.cell_populations]
    return raster_of(overview(groups))


@styled()
def save_raster(model: "Model", result: Result, path: Path) -> None:
    save_picture(raster_figure(model, result), path, dpi=150)


@styled()
def raster_figure(model: "Model", result: Result) -> Figure:
    network = model.network
    whole = {cells.name: Activity.of(result, cells.name) for cells in network.cell_populations}
    figure = plot_raster(
        [replace(whole[c.population].cells(c.rows, c.name), excitatory=c.excitatory) for c in model.classes]
    )
    title = f"{label(model.name)}: {network.n_cells:,} cells, {network.n_edges:,} synapses"
    figure.axes[0].set_title(title, fontsize=12, fontweight="bold")
    return figure


@styled()
def raster_of(seen: Overview) -> Figure:
    rows = np.array([band.raster.n_cells for band in seen.bands])
    height_inches = np.clip(
        max(3.0 + rows.sum() / 150, 2.0 + 0.26 * len(rows)), 3.5, 10 if len(rows) > 18 else 7
    )
    figure = new_figure(height_inches)
    axes = figure.subplot_mosaic(
        [["spikes", "means"], ["activity", "."]],
        width_ratios=(7, 1),
        height_ratios=(height_inches - 1.9, 1.1),
    )
    axes["means"].sharey(axes["spikes"])
    # A small group is stretched, to leave room for its name.
    heights = rows
    for _ in range(8):
        heights = np.maximum(rows, heights.sum() * 0.19 / (height_inches - 1.9))
    borders = np.cumsum([0, *heights])
    _draw_spikes(axes["spikes"], seen.bands, borders, seen.start_ms)
    _draw_mean_rates(axes["means"], seen.bands, borders)
    _draw_activity(axes["activity"], seen)
    shown_ms, n_cells = seen.bands[0].raster.duration_ms, sum(len(band.rates_hz) for band in seen.bands)
    extent = f"{rows.sum():,} of {n_cells:,} cells" if rows.sum() < n_cells else f"all {n_cells:,} cells"
    if shown_ms < seen.edges_ms[-1]:
        axes["activity"].axvspan(seen.start_ms, seen.start_ms + shown_ms, color=GREY, alpha=0.3, linewidth=0)
        extent += f", first {shown_ms:,g} ms (shaded below)"
    axes["spikes"].tick_params(labelbottom=shown_ms < seen.edges_ms[-1])
    axes["spikes"].set_title(extent, loc="right")
    return figure


def _draw_spikes(axes: Axes, bands: list[Band], borders: np.ndarray, start_ms: float) -> None:
    n_dots, n_rows = sum(len(band.raster.tick) for band in bands), sum(band.raster.n_cells for band in bands)
    area = np.clip(min(5e4 / max(n_dots, 1), 3e3 / n_rows), 1.5, 14.0)
    for band, top, bottom in zip(bands, borders, borders[1:], strict=False):
        raster = band.raster
        height = top + (raster.cell + 0.5) * (bottom - top) / raster.n_cells
        colour = KIND_COLOURS[raster.excitatory]
        time_ms = start_ms + to_ms(raster.tick, raster.dt_ms)
        axes.scatter(time_ms, height, s=area, c=colour, linewidths=0, rasterized=True)
    end_ms = start_ms + bands[0].raster.duration_ms
    axes.hlines(borders[1:-1], start_ms, end_ms, colors=RULE, linewidths=0.6, zorder=0)
    axes.set(xlim=(start_ms, end_ms), ylim=(borders[-1], 0))
    axes.set_yticks((borders[:-1] + borders[1:]) / 2, [label(band.raster.name) for band in bands])
    axes.tick_params(left=False)


def _draw_mean_rates(axes: Axes, bands: list[Band], borders: np.ndarray) -> None:
    means_hz = [band.rates_hz.mean() for band in bands]
    colours = [KIND_COLOURS[band.raster.excitatory] for band in bands]
    thickness = min(0.7 * np.diff(borders).min(), 0.03 * borders[-1])
    bars = axes.barh((borders[:-1] + borders[1:]) / 2, means_hz, thickness, color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(xlim=(0, 1.4 * max(means_hz) or 1.0), xticks=[], title="mean rate (Hz)")
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False, labelleft=False)


def _draw_activity(axes: Axes, seen: Overview) -> None:
    edges_ms = seen.start_ms + seen.edges_ms
    for kind, rate_hz in seen.course_hz.items():
        colour, zorder = KIND_COLOURS[kind], 2 + bool(kind)
        axes.stairs(rate_hz, edges_ms, baseline=None, label=KINDS[kind], color=colour, lw=0.8, zorder=zorder)
    axes.set(xlabel="time (ms)", ylabel="rate (Hz)", xlim=(edges_ms[0], edges_ms[-1]), ylim=(0, None))
    axes.legend(loc="center left", bbox_to_anchor=(1.0, 0.5)).set_in_layout(False)
