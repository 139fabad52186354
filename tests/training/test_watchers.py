"""What happens between epochs: patience and callbacks."""

import numpy as np
import pytest

from tests.helpers import assert_close, assert_same_bits, classifier, parameters, problem
from xpmlp import MLP, SGD, DivergenceError
from xpmlp.training.history import Patience


def walker(where):
    """Under `walk`, its bias rises by 1 an epoch, and does best in validation at 3."""
    return MLP([1, 1], loss="absolute_error", seed=0, **where)


def walk(net, epochs=20, **options):
    validation = [[0.0]], [3.0]
    return net.fit(
        [[0.0]], [99.0], optimizer=SGD(1.0), epochs=epochs, validation_data=validation, **options
    )


def bias(net):
    return parameters(net)[1].item()


def test_patience_counts_epochs_since_the_last_fall_beyond_the_tolerance():
    patience, left, is_best = Patience(3, tolerance=0.5), [], []
    for figure in [9, 9, 8, 7.9, 8, 7.8]:
        is_best.append(patience.observe(figure))
        left.append(patience.left)
    assert (left, patience.best) == ([3, 2, 3, 2, 1, 0], 7.8)
    assert is_best == [True, False, True, True, False, True]


@pytest.mark.parametrize(
    ("options", "losses", "end"),
    [
        ({"patience": 1}, [2, 1, 0, 1], 3),
        ({"patience": 3}, [2, 1, 0, 1, 2, 3], 3),
        ({"patience": 9, "epochs": 5}, [2, 1, 0, 1, 2], 3),
        ({"patience": 9, "callbacks": [lambda net, _: bias(net) == 4]}, [2, 1, 0, 1], 3),
        ({"patience": 9, "epochs": 0}, [], 0),
        ({"epochs": 5}, [2, 1, 0, 1, 2], 5),
    ],
)
def test_patience_stops_on_time_and_leaves_the_best_weights(options, losses, end, where):
    history = walk(net := walker(where), **options)
    assert (history.validation_loss, len(history.loss), bias(net)) == (losses, len(losses), end)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize(("patience", "end"), [(9, 3), (None, 5)])
def test_an_error_in_a_callback_keeps_what_was_learnt(error, patience, end, where):
    def fail(net, history):
        if len(history.loss) == 5:
            raise error

    with pytest.raises(error):
        walk(net := walker(where), patience=patience, callbacks=[fail])
    assert bias(net) == end


def test_a_model_that_stopped_early_goes_on_learning(where):
    walk(net := walker(where), patience=1)
    assert (walk(net, 2).validation_loss, bias(net)) == ([1, 2], 5)


def test_callbacks_see_every_epoch_in_turn_and_all_are_called_before_a_stop(where):
    seen = []

    def look(net, history):
        seen.append((bias(net), history.loss[-1], history.validation_loss[-1]))

    walk(walker(where), callbacks=[lambda net, _: bias(net) == 2, look])
    assert seen == [(1, 99, 2), (2, 98, 1)]


@pytest.mark.parametrize(("answer", "epochs"), [(True, 1), (np.True_, 1), (False, 3), (12, 3)])
def test_only_true_stops_training(answer, epochs):
    assert len(walk(walker({}), 3, callbacks=[lambda *_: answer]).loss) == epochs


def test_a_callback_that_only_looks_changes_no_bit_and_what_it_saw_is_never_overwritten(where):
    watched, plain, seen, copies = classifier(**where), classifier(**where), [], []

    def look(net, history):
        net.predict(problem()[0])
        seen.extend([*net.weights, *net.biases])
        copies.extend(parameters(net))

    watched.fit(*problem(), epochs=4, batch_size=8, callbacks=[look])
    plain.fit(*problem(), epochs=4, batch_size=8)

    assert_same_bits(parameters(watched), parameters(plain))
    assert_same_bits(seen, copies)


@pytest.mark.parametrize("in_place", [False, True])
def test_training_goes_on_from_the_weights_that_a_callback_leaves(in_place, where):
    def double(net, history):
        if in_place:
            net.biases[0] *= 2
        else:
            net.biases = [[2 * bias(net)]]

    walk(net := walker(where), 3, callbacks=[double])
    assert bias(net) == 14


def test_a_callback_that_edits_in_place_cannot_spoil_the_best_weights(where):
    def spoil(net, history):
        net.weights[0] += 1  # The input is 0, so no loss changes.

    start = parameters(net := walker(where))[0]
    walk(net, patience=2, callbacks=[spoil])
    assert_close(net.weights[0], start + 2, 1e-6)


def test_divergence_rolls_back_past_the_epochs_that_callbacks_saw(where):
    net, untouched, seen = *(MLP([5, 3], seed=0, **where) for _ in range(2)), []
    data, watch = problem("reals"), [lambda *_: seen.append(1)]
    with pytest.raises(DivergenceError):
        net.fit(*data, optimizer=SGD(1e4, 0.5), validation_data=data, patience=30, callbacks=watch)
    for model in net, untouched:
        model.fit(*data, optimizer=SGD(0.1, 0.5), epochs=2, batch_size=8)

    assert seen
    assert_same_bits(parameters(net), parameters(untouched))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"patience": 3}, ValueError, "Pass validation_data"),
        ({"patience": 0, "validation_data": problem()}, ValueError, "patience=0"),
        ({"callbacks": print}, TypeError, "list of functions"),
        ({"callbacks": ["print"]}, TypeError, "list of functions"),
        (
            {"callbacks": [lambda net, _: net.biases.reverse()]},
            ValueError,
            r"biases\[0\] has shape",
        ),
    ],
)
def test_bad_watchers_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        classifier().fit(*problem(), **options)
