"""A view inside: input gradients, snapshots, the history, diagnostics, the table and the plan."""

import itertools

import numpy as np
import pytest

from tests.formulas import Charbonnier, Sine
from tests.helpers import (
    REFERENCE,
    assert_close,
    assert_same_bits,
    central_differences,
    classifier,
    problem,
    regressor,
    row_weights,
)
from xpmlp import MLP, SGD, History
from xpmlp.maths.schedules import StepDecay
from xpmlp.training import limits, trainer
from xpmlp.training.trainer import Trainer

X, Y = problem()


@pytest.mark.parametrize("of", ["loss", "one output", "the largest"])
def test_input_gradients_are_those_of_predict_in_any_batches(where, monkeypatch, of):
    monkeypatch.setattr(limits, "MOST_ROWS", 32)
    options = {"normalization": "batch", "dropout": 0.5, "input_scale": 0.5, "dtype": "float64"}
    (x, y), reference = problem(rows=35), classifier(**options, **REFERENCE)
    figure, arguments = {
        "loss": (lambda a: -np.log(a[np.arange(35), y]), {"y": y}),
        "one output": (lambda a: a[:, 1], {"output": np.uint8(1)}),
        "the largest": (lambda a: a.max(axis=1), {}),
    }[of]

    dx = classifier(**options, **where).input_gradients(x, **arguments)

    assert_close(dx, central_differences(lambda: figure(reference.predict(x)).sum(), x), 1e-6)
    assert_close(dx, reference.input_gradients(x, **arguments), 1e-12)


def test_of_equal_outputs_the_first_has_its_gradient_taken(where):
    net = MLP([1, 3], **where)
    net.weights = [[[2, 3, 4]]]
    assert net.input_gradients([[0], [1]]).tolist() == [[2], [4]]
    assert net.input_gradients(np.empty((0, 1))).shape == (0, 1)


@pytest.mark.parametrize("arguments", [{"output": 3}, {"output": -1}, {"output": 0, "y": Y}])
def test_an_impossible_output_is_refused(arguments):
    with pytest.raises(ValueError, match="output="):
        classifier().input_gradients(X, **arguments)


def test_snapshots_hold_the_parameters_of_their_epochs_and_are_copied_only_then(where, monkeypatch):
    copied, copy = [], Trainer.state
    monkeypatch.setattr(Trainer, "state", lambda t: copied.append(t.epochs) or copy(t))
    history = classifier(**where).fit(X, Y, epochs=7, batch_size=8, snapshots=3)
    assert (copied, list(history.snapshots)) == ([3, 6, 7], [3, 6])

    net = classifier(**where)
    for snapshot in history.snapshots.values():
        net.fit(X, Y, epochs=3, batch_size=8)
        assert_same_bits([snapshot[f"weights[{i}]"] for i in range(2)], net.weights)


@pytest.mark.parametrize("kind", ["labels", "shares", "bits"])
def test_accuracy_is_the_weighted_share_of_right_labels(where, kind):
    (x, y), s = problem(kind), row_weights()
    net = MLP([5, 3], ["sigmoid" if kind == "bits" else "softmax"], seed=1, **where)
    right = net.classify(x) == (y.argmax(axis=1) if kind == "shares" else y)
    right = right.reshape(22, -1).mean(axis=1)
    options = {"sample_weight": s, "validation_data": (x, y), "epochs": 1, "batch_size": 8}

    history = net.fit(x, y, optimizer=SGD(0.0), **options)

    assert 0 < right.mean() < 1
    assert_close(history.accuracy, [np.average(right, weights=s)], 1e-6)
    assert_close(history.validation_accuracy, [right.mean()], 1e-6)


def test_a_network_that_cannot_tell_the_classes_apart_is_not_called_right(where):
    net = classifier(**where)
    net.weights[1] = np.zeros((7, 3))
    assert net.fit(X, Y, optimizer=SGD(0.0), epochs=1, batch_size=8).accuracy == [0]


def test_the_history_has_each_epochs_rate_and_no_time_spent_in_callbacks(where, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(trainer, "perf_counter", lambda: next(clock))
    options = {"optimizer": SGD(0.1), "schedule": StepDecay(2, 0.5), "epochs": 5}

    def dawdle(net, history):
        list(itertools.islice(clock, 1000))

    history = regressor(**where).fit(*problem("reals"), **options, callbacks=[dawdle])

    assert_close(history.learning_rate, [0.1, 0.1, 0.05, 0.05, 0.025], 1e-15)
    assert (history.seconds, history.accuracy) == ([1] * 5, [])


def test_diagnostics_give_the_norms_and_dead_units_of_each_epoch_and_change_nothing(where):
    def make():
        net = MLP([5, 4, 3], ["relu", "softmax"], dtype="float64", seed=0, **where)
        net.biases[0] = np.array([0, 0, 0, -99.0])
        return net

    def kill(net, history):
        net.biases[0] = np.array([0, 0, -99.0, -99.0])

    watched, plain, step = make(), make(), make().backprop(X, Y)
    options = {"epochs": 2, "batch_size": None, "callbacks": [kill]}
    history = watched.fit(X, Y, **options, diagnostics=True)

    assert history.dead_units == [[0.25, 0], [0.5, 0]]
    assert_close(history.gradient_norms[0], [np.linalg.norm(dw) for dw in step.dw], 1e-12)
    assert plain.fit(X, Y, **options).gradient_norms == []
    assert_close(watched.weights[0], plain.weights[0], 1e-12)


@pytest.fixture(scope="module")
def history():
    return classifier(**REFERENCE).fit(X, Y, epochs=3, validation_data=(X, Y), diagnostics=True)


def test_the_frame_has_a_row_an_epoch_and_a_column_for_what_was_recorded(history):
    pytest.importorskip("pandas")
    frame = history.to_frame()
    assert (frame.index.tolist(), frame.shape[1]) == ([1, 2, 3], 10)
    assert frame["validation_loss"].tolist() == history.validation_loss
    assert frame.loc[2, "gradient_norms[1]"] == history.gradient_norms[1][1]
    assert list(History("", "", loss=[1.0]).to_frame()) == ["loss"]
    assert History("", "").to_frame().empty


def test_the_plot_draws_each_curve(history):
    pytest.importorskip("matplotlib").use("Agg")
    figure = history.plot()
    pytest.importorskip("matplotlib.pyplot").close(figure)
    drawn = {x.get_ylabel(): [list(line.get_ydata()) for line in x.lines] for x in figure.axes}
    assert drawn == {
        "loss": [history.loss, history.validation_loss],
        "accuracy": [history.accuracy, history.validation_accuracy],
    }


def test_a_model_prints_as_a_table():
    options = {"normalization": "layer", "residual": True, "dropout": [0, 0.1], "frozen": [0]}
    assert str(MLP([784, 8, 8, 2], ["relu", Sine(), "softmax"], **options)).splitlines() == [
        "layer  inputs  outputs  parameters  then",
        "    0     784        8       6,296  layer normalisation, ReLU, (frozen)",
        "    1       8        8          88  layer normalisation, Sine, residual, dropout 0.1",
        "    2       8        2          18  Softmax",
        "6,402 parameters in float32, of which 106 are trained; loss: CrossEntropy",
    ]


def test_a_users_loss_is_shown_by_its_name():
    assert repr(MLP([5, 3], loss=Charbonnier())) == "<MLP 5-3, Charbonnier, float32>"


def test_explain_shows_the_plan_and_the_source_and_trains_nothing():
    pytest.importorskip("llvmlite")
    net = classifier(backend="numpy", engine="compiled")
    before = [w.copy() for w in net.weights]
    plan, everything = net.explain(source=False), net.explain()

    assert "tanh" in plan
    assert "slots.m.weights[0]" in plan
    assert "define " in everything.removeprefix(plan)
    assert "define " not in plan
    assert net.explain(SGD(clip_norm=1.0), source=False).count("phase ") > plan.count("phase ")
    assert_same_bits(net.weights, before)


def test_explain_says_so_when_nothing_is_compiled():
    assert "reference" in classifier(**REFERENCE).explain()
