import dataclasses

import matplotlib.image
import numpy as np
import pytest

from tickwise import models
from tickwise.network.result import Result, Spikes, State
from tickwise.report import Activity, overview, raster


def result_with(model, trial, tick, row):
    spikes = Spikes(
        *(np.array(column, np.int32) for column in (trial, tick, row)), np.ones(len(row), np.uint8)
    )
    return Result(model.network, 2, range(1000), {"cells": spikes}, [], State(1000, {}), "reference", {})


def test_spikes_of_the_first_trial_lie_at_their_time_and_cell():
    model = models.cuba(100)
    figure = raster.raster_figure(model, result_with(model, [0, 0, 0, 1], [5, 70, 999, 3], [0, 79, 80, 4]))
    spikes, means, activity = figure.axes
    excitatory, inhibitory = (dots.get_offsets().tolist() for dots in spikes.collections[:2])
    assert excitatory == [[0.5, 0.5], [7.0, 79.5]]
    assert inhibitory == [[99.9, 80.5]]
    assert [label.get_text() for label in spikes.get_yticklabels()] == ["E", "I"]
    assert [bar.get_width() for bar in means.patches] == pytest.approx([3 / 80 / 0.2, 1 / 20 / 0.2])
    assert [line.get_data().values.mean() for line in activity.patches] == pytest.approx([2 / 8, 1 / 2])


def test_a_result_is_drawn_by_population():
    result = result_with(models.cuba(100), [0, 0], [5, 999], [0, 80])
    spikes = raster.plot_raster(result).axes[0]
    assert spikes.collections[0].get_offsets().tolist() == [[0.5, 0.5], [99.9, 80.5]]
    assert [label.get_text() for label in spikes.get_yticklabels()] == ["cells"]


def test_a_window_keeps_the_times_of_the_run():
    whole = Activity.of(result_with(models.cuba(100), [0, 0], [5, 700], [0, 80]), "cells")
    for window in (whole.between(60, 80), whole.between(50).cells(slice(None)).between(60, 80)):
        spikes, _, activity = raster.plot_raster([window]).axes
        assert spikes.collections[0].get_offsets().tolist() == [[70.0, 80.5]]
        assert spikes.get_xlim() == activity.get_xlim() == (60, 80)
        assert window.tick.tolist() == [100]
    assert raster.plot_raster([whole.between(60, 80), whole.between(0, 20)]).axes[0].get_xlim() == (0, 20)


def test_a_large_network_is_sampled():
    model = models.cuba(5000)
    figure = raster.raster_figure(model, result_with(model, [0] * 5000, [0] * 5000, range(5000)))
    heights = np.concatenate([dots.get_offsets()[:, 1] for dots in figure.axes[0].collections[:2]])
    np.testing.assert_array_equal(heights, np.arange(len(heights)) + 0.5)
    assert len(heights) == pytest.approx(overview.MAX_ROWS, abs=2)


@pytest.mark.filterwarnings("error")
def test_a_silent_network_with_an_odd_name_still_gives_a_picture(tmp_path):
    model = dataclasses.replace(models.cuba(100), name=r"$\not{math$")
    raster.save_raster(model, result_with(model, [], [], []), tmp_path / "raster.png")
    assert [path.name for path in tmp_path.iterdir()] == ["raster.png"]
    assert matplotlib.image.imread(tmp_path / "raster.png").std() > 0
