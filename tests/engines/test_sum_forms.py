"""Weights that lie on their grids are summed as they are, to the same bits."""

import numpy as np
import pytest
from networks import assert_same_result, log_normal, meter

from tickwise import Edges, Network, Recording, Simulator
from tickwise.stimuli import Poisson

N_SOURCES, N_CELLS = 24, 37
WIDE = log_normal(np.random.default_rng(0), N_SOURCES * N_CELLS, 0.5) * np.resize(
    [1, 1, -1], N_SOURCES * N_CELLS
)
NARROW = WIDE.astype(np.float32).astype(float)
# A cell's large terms cancel, so that its sum shows how the small one was snapped.
CANCELLING = np.concatenate([np.repeat([1.0, -1.0] * 11 + [0.0], N_CELLS), 2.0**-30 * NARROW[:N_CELLS]])


@pytest.mark.parametrize("route", ["scatter", "gather", "dense"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_form_follows_the_weights(dtype, route):
    network = Network(1.0)
    network.add_input("in", N_SOURCES)
    network.add_population("cells", N_CELLS, meter())
    network.connect("in", "cells", Edges(*np.divmod(np.arange(len(WIDE)), N_CELLS), NARROW), name="edges")
    drive = {"inputs": {"in": Poisson(900.0)}, "recordings": [Recording("cells", "seen[0]")]}
    ours, reference = (
        Simulator(network, dtype=dtype, engine=engine, route=route, threads=2)
        for engine in ("cpu", "reference")
    )
    for weights, are_whole in [(NARROW, True), (WIDE, False), (NARROW / 2**40, True), (CANCELLING, False)]:
        assert_same_result(
            *(each.run(40.0, weights={"edges": weights}, **drive) for each in (ours, reference))
        )
        forms = ours._plans[None][0]._engines[0].engine.compiled.synapses.forms
        assert {form.on_grid for form in forms} == {are_whole or dtype == "float32"}
