"""On its defaults, a trainer trains, or says why it cannot."""

from dataclasses import replace

import numpy as np
import pytest

import tickwise
from tickwise import cells, models
from tickwise.cells.surrogates import arctangent, triangular
from tickwise.training import (
    SGD,
    Condition,
    EProp,
    ExponentiatedAdam,
    TargetFiringRate,
    Trainer,
    Training,
    train,
)

DRIVE = {"drive": tickwise.stimuli.Poisson(100.0)}


def layer(cell, weight=0.01, **options):
    network = tickwise.Network(dt_ms=1.0)
    network.add_input("drive", 3)
    network.add_population("cells", 2, cell)
    network.connect_dense("drive", "cells", weight, name="in", **options)
    return network


def plan(inputs=DRIVE, rate_hz=20.0, **options):
    return Training(
        [Condition("only", inputs, {"rate": TargetFiringRate("cells", rate_hz)}, 30)], ["in"], **options
    )


def gradient(network, **options):
    trainer = Trainer(network, plan(**options), engine="reference")
    trainer.update()
    return trainer.gradients["in"]


def test_each_group_of_cells_has_its_own_models_surrogate():
    far_below = layer(cells.leaky(threshold=3.0))
    assert not gradient(far_below, surrogate=triangular()).any()
    assert gradient(far_below).all()
    assert np.array_equal(gradient(far_below), gradient(far_below, surrogate=arctangent()))

    mixed = layer([(cells.iaf_psc_delta(), [0]), (cells.leaky(), [1])])
    expected = np.where(
        [1, 0] * 3, gradient(mixed, surrogate=triangular()), gradient(mixed, surrogate=arctangent())
    )
    assert expected.all()
    assert np.array_equal(gradient(mixed), expected)


@pytest.mark.parametrize(
    "options",
    [{"inputs": {}}, {"surrogate": triangular()}, {"rate_hz": 0.0}, {"inputs": {}, "n_epochs": 100}],
)
def test_a_training_without_any_gradient_is_an_error(options):
    training = plan(**options, steps_per_epoch=2)
    trainer = Trainer(layer(cells.leaky(threshold=3.0)), training, engine="reference")
    message = f"every gradient of 'in' was 0 in all {min(training.n_updates, 100)} updates"
    with pytest.raises(tickwise.SimulationError, match=message):
        train(trainer)


def test_a_gradient_counts_on_either_side_of_a_checkpoint(tmp_path):
    def resumed(inputs, n_epochs):
        trainer = Trainer(layer(cells.leaky()), plan(inputs, n_epochs=n_epochs), engine="reference")
        if (tmp_path / "checkpoint").exists():
            trainer.restore(tmp_path / "checkpoint")
        train(trainer, [tickwise.training.Checkpoints(tmp_path / "checkpoint")])
        return trainer.gradients["in"].any()

    for _ in range(2):
        with pytest.raises(tickwise.SimulationError, match="nothing was trained"):
            resumed({}, 1)
    assert [resumed(DRIVE, 2), resumed({}, 3)] == [True, False]


def test_weights_that_could_never_leave_zero_are_refused():
    with pytest.raises(tickwise.InputError, match="all trained weights are 0, and exponentiated Adam"):
        Trainer(layer(cells.leaky(), 0.0), plan(optimizer=ExponentiatedAdam()))


def test_weights_may_cross_zero_only_where_the_port_does_not_follow_their_sign():
    def trained(cell, weight, **options):
        downwards = plan(rate_hz=0.0, keep_signs=False, optimizer=SGD(), learning_rate=1e4)
        train(trainer := Trainer(layer(cell, weight, **options), downwards, engine="reference"))
        return trainer.weights["in"]

    assert (trained(cells.iaf_psc_delta(), 10.0) < 0).all()
    assert (trained(cells.iaf_psc_exp(), 2000.0, sign=1) == 0).any()
    with pytest.raises(
        tickwise.InputError, match=r"keep_signs is False, but the cells of 'cells' .* of 'in'"
    ):
        Trainer(layer(cells.iaf_psc_exp(), 2000.0), plan(keep_signs=False))


def test_a_trainer_simulates_the_networks_readouts_and_recordings_on_its_present_weights(engine):
    network = layer(cells.leaky(), 0.4)
    network.add_readout("count", "cells", over_time="sum")
    network.add_recording("v", "cells", "v")
    train(trainer := Trainer(network, plan(learning_rate=0.1), seed=3, engine=engine))
    result = trainer.simulate(trainer.training.conditions[0], range(4, 6))
    options = {"inputs": DRIVE, "batch_size": 2, "first_trial": 4, "seed": 3, "dtype": "float32"}
    expected, untrained = (
        tickwise.simulate(weighted, 30.0, engine="reference", **options)
        for weighted in (trainer.trained_network(), network)
    )
    assert result.digest == expected.digest != untrained.digest
    assert result.outputs["count"].sum() == len(result.spikes["cells"]) > 0
    assert np.array_equal(result.outputs["v"], expected.outputs["v"])


def on_defaults(model, n_ticks=500, **options):
    losses = {p.name: TargetFiringRate(p.name, 20.0) for p in model.network.cell_populations}
    condition = Condition("only", model.inputs, losses, n_ticks)
    return Trainer(model.network, Training([condition], list(model.network.projections), **options))


def loss_on_validation_trials(trainer):
    [condition] = trainer.training.conditions
    result = trainer.simulate(condition, range(2**31, 2**31 + 1))
    seconds = condition.n_ticks * trainer.network.dt_ms / 1000
    return sum(
        np.mean((np.bincount(result.spikes[p.name].row, minlength=p.size) / seconds - 20.0) ** 2)
        for p in trainer.network.cell_populations
    )


@pytest.mark.parametrize(
    ("build", "n_ticks", "options"),
    [
        (lambda: models.column(1000), 500, {}),
        (lambda: models.ping(200), 2000, {}),
        # Adam's default step of 0.001 is too short to show on weights of many pA.
        (lambda: models.cuba(1000), 2000, {"optimizer": ExponentiatedAdam(), "learning_rate": 0.02}),
        (lambda: models.microcircuit(0.005), 1000, {"optimizer": ExponentiatedAdam(), "learning_rate": 0.04}),
    ],
    ids=["column", "ping", "cuba", "microcircuit"],
)
def test_the_ready_models_train(build, n_ticks, options, one_core):
    trainer = on_defaults(build(), n_ticks, steps_per_epoch=12, **options)
    before = loss_on_validation_trials(trainer)
    train(trainer)
    assert trainer.history.validations[0].total < 0.9 * before


def test_the_measured_scale_gives_the_bits_of_that_number_also_after_a_resume(tmp_path):
    model = models.column(100)
    first, second = (on_defaults(model, 200, steps_per_epoch=2) for _ in range(2))
    first.update()
    first.save(tmp_path / "checkpoint")
    assert second.restore(tmp_path / "checkpoint") == []
    assert second.spike_gradient_scale == first.spike_gradient_scale < 1
    given = Trainer(model.network, replace(first.training, spike_gradient_scale=first.spike_gradient_scale))
    for trainer in (first, second, given):
        train(trainer)
    assert first.digest() == second.digest() == given.digest()


@pytest.mark.parametrize("earlier", [{"learning_rule": EProp()}, {"spike_gradient_scale": 0.001}])
def test_a_resume_measures_the_scale_that_the_checkpoints_run_did_not(tmp_path, earlier):
    def resumed(**options):
        trainer = on_defaults(model, 200, steps_per_epoch=2, **options)
        trainer.restore(tmp_path / "checkpoint")
        trainer.update()
        return trainer.spike_gradient_scale, trainer.digest()

    first = on_defaults(model := models.column(100), 200, steps_per_epoch=2, **earlier)
    first.update()
    first.save(tmp_path / "checkpoint")
    scale, digest = resumed()
    assert 0.001 < scale < 1
    assert resumed(spike_gradient_scale=scale) == (scale, digest)


def test_a_calm_loop_keeps_its_true_gradient():
    network = layer(cells.leaky(), 0.4)
    network.connect_dense("cells", "cells", -0.2)
    assert np.array_equal(gradient(network), gradient(network, spike_gradient_scale=1.0))
    assert not np.array_equal(gradient(network), gradient(network, spike_gradient_scale=0.5))


@pytest.mark.parametrize(("n_ticks", "cause"), [(500, r"is -?\d.*e\+\d\d"), (1000, "overflowed")])
def test_a_gradient_that_explodes_names_what_damps_it(n_ticks, cause):
    trainer = on_defaults(models.column(100), n_ticks, spike_gradient_scale=1.0)
    with pytest.raises(
        tickwise.SimulationError, match=f"update 1: .* {cause}; .* lower spike_gradient_scale"
    ):
        trainer.update()
