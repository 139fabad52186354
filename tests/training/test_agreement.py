"""One seed is one experiment, on every backend and engine."""

import pickle

import numpy as np
import pytest

from tests.helpers import (
    HEADS,
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    classifier,
    parameters,
    problem,
    row_weights,
    with_biases,
)
from xpmlp import MLP, SGD, Adam, AdamW, Muon
from xpmlp.maths.activations import ACTIVATIONS
from xpmlp.maths.losses import LOSSES

# Between them, these use every activation, loss and optimizer.
RECIPES = [
    ([], HEADS[0], SGD(0.1)),
    (["relu", "gelu"], HEADS[1], Adam(0.01)),
    (["leaky_relu"], HEADS[2], AdamW(0.01, weight_decay=0.1)),
    (["silu", "softmax"], HEADS[3], SGD(0.02, 0.9)),
    (["elu"], HEADS[4], SGD(0.05, 0.9, nesterov=True)),
    (["selu"], HEADS[5], SGD(0.02)),
    (["mish"], HEADS[6], Adam(0.01)),
    (["sigmoid", "tanh"], HEADS[7], Adam(0.01)),
    (["softplus"], HEADS[8], SGD(0.02, 0.5)),
    (["sin", "top_k"], ("identity", "quantiles", "a number"), Muon(0.01)),
    ([], ("identity", "gaussian", "a number"), SGD(0.01)),
]
every_recipe = pytest.mark.parametrize(
    "recipe", RECIPES, ids=["-".join([*hidden, *head[:2]]) for hidden, head, _ in RECIPES]
)
ONE_STEP = [("float64", 1e-12), ("float32", 1e-5)]


def fit(net, *data, **options):
    """The losses, from a fit that is known to have run on the engine that `net` names."""
    history = net.fit(*data, **options)
    assert history.engine == net.engine
    return history.loss


def build(recipe, dtype, place):
    hidden, (output, loss, kind), _ = recipe
    sizes = [5, *[7, 18][: len(hidden)], 2 if loss == "gaussian" else 3]
    net = MLP(sizes, [*hidden, output], loss=loss, l2=0.01, dtype=dtype, seed=0, **place)
    return with_biases(net), *problem(kind)


def outcome(recipe, dtype, place, **options):
    net, x, y = build(recipe, dtype, place)
    losses = fit(net, x, y, optimizer=recipe[2], sample_weight=row_weights(), **options)
    arrays = [*parameters(net), net.predict(x)]
    assert {array.dtype.name for array in arrays} == {dtype}
    return [losses, *arrays]


def test_the_recipes_leave_no_formula_out():
    assert {name for hidden, head, _ in RECIPES for name in (*hidden, head[0])} == {*ACTIVATIONS}
    assert {head[1] for _, head, _ in RECIPES} == {*LOSSES}


@every_recipe
@pytest.mark.parametrize(("dtype", "tolerance"), ONE_STEP)
def test_one_step_matches_the_numpy_reference(recipe, dtype, tolerance, elsewhere):
    actual, expected = (
        outcome(recipe, dtype, place, epochs=1, batch_size=None) for place in (elsewhere, REFERENCE)
    )
    assert_all_close(actual, expected, tolerance)


@every_recipe
def test_200_shuffled_steps_match_the_numpy_reference(recipe, elsewhere):
    # 22 rows make three batches of 6 and a short one.
    actual, expected = (
        outcome(recipe, "float64", place, epochs=50, batch_size=6)
        for place in (elsewhere, REFERENCE)
    )
    assert_all_close(actual, expected, 1e-8)


@every_recipe
@pytest.mark.parametrize(("dtype", "tolerance"), ONE_STEP)
def test_backprop_matches_numpy_in_float64(recipe, dtype, tolerance, backend):
    net, x, y = build(recipe, dtype, {"backend": backend})
    step, expected = net.backprop(x, y), build(recipe, "float64", REFERENCE)[0].backprop(x, y)

    for name in ("z", "a", "dz", "da", "dw", "db"):
        assert_all_close(getattr(step, name), getattr(expected, name), tolerance)
        assert {array.dtype.name for array in getattr(step, name)} == {dtype}
    assert_close(step.dx, expected.dx, tolerance)
    assert_close(step.loss, expected.loss, tolerance)


def test_a_repeated_fit_gives_the_same_bits(where):
    nets = classifier(**where), classifier(**where)
    losses = [fit(net, *problem(), epochs=4, batch_size=8) for net in nets]
    assert_same_bits([losses[0], *parameters(nets[0])], [losses[1], *parameters(nets[1])])


@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.1, 0.9)], ids=["adam", "momentum"])
def test_a_resumed_fit_gives_the_same_bits_even_through_a_pickle(optimizer, where):
    whole, parts = classifier(**where), classifier(**where)
    options = {"optimizer": optimizer, "batch_size": 8}

    expected = fit(whole, *problem(), epochs=6, **options)
    losses = fit(parts, *problem(), epochs=1, **options)
    losses += fit(parts, *problem(), epochs=2, **options)
    parts = pickle.loads(pickle.dumps(parts))
    losses += fit(parts, *problem(), epochs=3, **options)

    assert_same_bits([losses, *parameters(parts)], [expected, *parameters(whole)])


def regularised(place, dtype="float32", **options):
    """A network with dropout and label smoothing."""
    options |= {"dropout": [0.2, 0.6], "label_smoothing": 0.1, "dtype": dtype, "seed": 0}
    return with_biases(MLP([5, 7, 18, 3], ["gelu", "tanh", "softmax"], **options, **place))


@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("dtype", "tolerance", "epochs", "batch_size"),
    [*((*limits, 1, None) for limits in ONE_STEP), ("float64", 1e-8, 50, 6)],
)
def test_all_the_training_options_at_once_match_the_numpy_reference(
    dtype, tolerance, epochs, batch_size, is_sparse, elsewhere
):
    x, y = problem()
    x = pytest.importorskip("scipy.sparse").csr_array(x * (x > 0)) if is_sparse else x
    options = {"optimizer": SGD(0.1, 0.9, weight_decay=0.1), "schedule": "one_cycle"}
    options |= {"class_weight": "balanced", "sample_weight": row_weights()}

    def result(place):
        net = regularised(place, dtype, l2=0.01)
        losses = fit(net, x, y, epochs=epochs, batch_size=batch_size, **options)
        return [losses, *parameters(net), net.predict(x), *net.hidden_activations(x)]

    assert_all_close(result(elsewhere), result(REFERENCE), tolerance)


@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.1)], ids=["adam", "no slots"])
def test_dropout_resumes_with_the_same_bits_even_through_a_pickle(optimizer, where):
    whole, parts = regularised(where), regularised(where)
    fit(whole, *problem(), optimizer=optimizer, epochs=4, batch_size=8)
    for epochs in 1, 3:
        parts = pickle.loads(pickle.dumps(parts))
        fit(parts, *problem(), optimizer=optimizer, epochs=epochs, batch_size=8)

    assert_same_bits(parameters(parts), parameters(whole))


@pytest.mark.parametrize("batch_size", [128, None])
def test_the_number_of_threads_changes_no_bit(batch_size):
    pytest.importorskip("llvmlite")
    x, y = problem(rows=700, inputs=100, outputs=10)  # Enough work for threads to be used.

    def result(n_threads):
        options = {"seed": 0, "backend": "numpy", "engine": "compiled", "n_threads": n_threads}
        net = MLP([100, 200, 130, 10], loss="cross_entropy", l2=1e-3, **options)
        losses = fit(net, x.astype(np.float32), y, epochs=2, batch_size=batch_size)
        return [losses, *parameters(net), net.predict(x)]

    expected = result(1)
    assert_same_bits(result(2), expected)
    assert_same_bits(result(3), expected)
