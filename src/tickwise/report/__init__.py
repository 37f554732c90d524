"""Analyses and plots of results, and the HTML report of a run.

Analyses use NumPy's own sums and FFT, so their last bits may differ between machines. Each plot is a
Matplotlib `Figure`, and leaves pyplot and your settings alone.
"""

from tickwise.report.activity import Activity
from tickwise.report.analyses import (
    fano_factor,
    isi_cv,
    osi,
    population_osi,
    population_rate_hz,
    rates_hz,
    spectrum,
)
from tickwise.report.page import write_report
from tickwise.report.plots import plot_rate_distributions, plot_spectrum, plot_tuning, plot_voltages
from tickwise.report.raster import plot_raster
from tickwise.report.saved_run import read_activity
from tickwise.report.training_plots import plot_losses, plot_timings
from tickwise.report.weight_plots import plot_weights

__all__ = [
    "Activity",
    "fano_factor",
    "isi_cv",
    "osi",
    "plot_losses",
    "plot_raster",
    "plot_rate_distributions",
    "plot_spectrum",
    "plot_timings",
    "plot_tuning",
    "plot_voltages",
    "plot_weights",
    "population_osi",
    "population_rate_hz",
    "rates_hz",
    "read_activity",
    "spectrum",
    "write_report",
]
