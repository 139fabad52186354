"""The training loop: batches, history, validation, divergence and Ctrl-C."""

import io
import signal
import sys
import threading
from itertools import product

import numpy as np
import pytest

from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    classifier,
    parameters,
    problem,
    regressor,
    row_weights,
)
from xpmlp import MLP, SGD, Adam, DivergenceError


@pytest.mark.parametrize("batch_size", [1, 8, None])
def test_one_row_mini_batch_and_full_batch_descent_all_learn(batch_size, where):
    (x, y), net = problem(), classifier(**where)
    epochs = {1: 4, 8: 15, None: 30}[batch_size]

    history = net.fit(x, y, optimizer=Adam(0.03), epochs=epochs, batch_size=batch_size)

    assert [type(loss) for loss in history.loss] == [float] * epochs
    assert history.loss[-1] < history.loss[0] / 2
    assert (net.classify(x) == y).mean() > 0.9
    assert (history.backend, history.engine) == (where["backend"].name, where["engine"])


def test_linear_regression_reaches_the_ridge_solution(where):
    (x, y), net = problem("reals"), MLP([5, 3], l2=0.5, dtype="float64", seed=0, **where)
    ones, penalty = np.c_[x, np.ones(22)], np.diag([0.5] * 5 + [0.0])
    exact = np.linalg.solve(ones.T @ ones / 22 + penalty, ones.T @ (y + 3) / 22)

    net.fit(x, y + 3, optimizer=SGD(0.5, 0.3), epochs=80, batch_size=None)

    assert_all_close(parameters(net), [exact[:5], exact[5]], 1e-8)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epochs_loss_counts_each_row_once_by_its_weight_and_adds_the_penalty(shuffle, where):
    net, s = classifier(l2=0.1, **where), row_weights()
    options = {"epochs": 2, "batch_size": 8, "shuffle": shuffle, "sample_weight": s}

    history = net.fit(*problem(), optimizer=SGD(0.0), **options)

    assert_close(history.loss, [net.backprop(*problem(), s).loss] * 2, 1e-6)


def test_each_epoch_takes_the_rows_in_a_new_order(where):
    # At this rate a bias jumps to the latest target, and the loss adds up the squared jumps.
    net, x, y = MLP([1, 1], seed=0, **where), np.zeros((12, 1)), np.arange(12)
    options = {"optimizer": SGD(1.0), "epochs": 6, "batch_size": 1}

    assert len(set(net.fit(x, y, **options).loss[1:])) == 5
    assert len(set(net.fit(x, y, shuffle=False, **options).loss[1:])) == 1


def test_a_batch_larger_than_the_data_is_the_full_batch(where):
    large, full = classifier(**where), classifier(**where)
    large.fit(*problem(), epochs=2, batch_size=10**12)
    full.fit(*problem(), epochs=2, batch_size=None)
    assert_same_bits(parameters(large), parameters(full))


def test_no_epochs_change_nothing(where):
    net = classifier(**where)
    assert net.fit(*problem(), epochs=0).loss == []
    assert_same_bits(parameters(net), parameters(classifier()))


def test_an_optimizer_of_another_kind_starts_afresh(where):
    used, fresh = classifier(**where), classifier(**where)
    used.fit(*problem(), optimizer=SGD(0.1, 0.9), epochs=2, batch_size=None)
    fresh.weights, fresh.biases = used.weights, used.biases

    for net in (used, fresh):
        net.fit(*problem(), optimizer=Adam(), epochs=2, batch_size=None)

    assert_same_bits(parameters(used), parameters(fresh))


@pytest.mark.parametrize("weights", [(), (row_weights(9),)], ids=["plain", "weighted"])
def test_validation_scores_each_epoch_without_the_penalty_and_changes_nothing(weights, where):
    held_out = *problem(rows=9, seed=1), *weights
    net, twin, judge = classifier(l2=0.1, **where), classifier(l2=0.1, **where), classifier()
    options = {"optimizer": Adam(0.05), "batch_size": 8}

    history = net.fit(*problem(), epochs=3, validation_data=held_out, **options)

    expected = []
    for _ in range(3):
        assert twin.fit(*problem(), epochs=1, **options).validation_loss == []
        judge.weights, judge.biases = twin.weights, twin.biases
        expected.append(judge.backprop(*held_out).loss)
    assert_close(history.validation_loss, expected, 1e-5)
    assert_same_bits(parameters(net), parameters(twin))


@pytest.mark.parametrize(
    "reckless",
    [
        {"optimizer": SGD(1e3, 0.9), "epochs": 100, "batch_size": 8},
        {"optimizer": SGD(3e38, 0.9), "epochs": 1, "batch_size": None},
        {"optimizer": Adam(1e30), "epochs": 100, "batch_size": 8},
    ],
    ids=["in the loss", "in the last update", "with another optimizer"],
)
def test_divergence_rolls_back_the_weights_the_optimizer_and_the_order(reckless, where):
    (x, y), net, twin = problem("reals"), regressor(**where), regressor(**where)
    careful = {"optimizer": SGD(0.01, 0.9), "epochs": 2, "batch_size": 8}
    net.fit(x, y, **careful)
    twin.fit(x, y, **careful)

    with pytest.raises(DivergenceError, match="Lower the learning rate, or scale the inputs"):
        net.fit(x, 100 * y, **reckless)

    assert_same_bits(parameters(net), parameters(twin))
    assert net.fit(x, y, **careful).loss == twin.fit(x, y, **careful).loss
    assert_same_bits(parameters(net), parameters(twin))


class Impatient(io.StringIO):
    """A screen whose user presses Ctrl-C just after the loss first shows."""

    def write(self, text):
        if "loss" in text and "loss" not in self.getvalue():
            threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        return super().write(text)


@pytest.mark.parametrize("validation", [None, problem(seed=1)], ids=["plain", "validated"])
def test_ctrl_c_keeps_what_was_learnt_and_the_model_trains_on(validation, where, monkeypatch):
    (x, y), net = problem(), classifier(**where)
    options = {"optimizer": Adam(0.01), "batch_size": 8, "validation_data": validation}
    before = net.backprop(x, y).loss
    monkeypatch.setattr(sys, "stderr", Impatient())

    with pytest.raises(KeyboardInterrupt):
        net.fit(x, y, epochs=10**9, progress=True, **options)

    assert net.backprop(x, y).loss < before
    assert net.fit(x, y, epochs=2, **options).loss[-1] < before


def test_ctrl_c_in_the_middle_of_a_step_leaves_the_last_whole_one(monkeypatch):
    net, twin = classifier(**REFERENCE), classifier(**REFERENCE)
    twin.fit(*problem(), epochs=3, batch_size=None)
    update, calls = Adam.update, product(range(5), range(4))

    def interrupted(*arguments, xp):
        if next(calls) == (3, 2):  # The third of four parameters, in the fourth step.
            raise KeyboardInterrupt
        return update(*arguments, xp=xp)

    monkeypatch.setattr(Adam, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        net.fit(*problem(), epochs=5, batch_size=None)
    monkeypatch.undo()

    assert_same_bits(parameters(net), parameters(twin))
    for model in (net, twin):
        model.fit(*problem(), epochs=1, batch_size=8)
    assert_same_bits(parameters(net), parameters(twin))
