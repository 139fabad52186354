"""The hand-derived gradients of whole networks, against two checks that share no code with them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import (
    HEADS,
    REFERENCE,
    assert_all_close,
    assert_close,
    central_differences,
    classifier,
    problem,
    row_weights,
    with_biases,
)
from xpmlp import MLP, SGD
from xpmlp.maths.activations import ACTIVATIONS

L2, SCALE = 0.03, 0.5
EVERY_FORMULA = [
    *(pytest.param([name], HEADS[3], id=name) for name in ACTIVATIONS),
    *(pytest.param(["tanh"], head, id="-".join(head)) for head in HEADS),
    pytest.param([], HEADS[0], id="no hidden layer"),
    pytest.param(["relu", "gelu", "sigmoid"], HEADS[1], id="three hidden layers"),
]


def network(sizes, hidden, head, seed=0):
    options = {"l2": L2, "input_scale": SCALE, "dtype": "float64", "seed": seed, **REFERENCE}
    return with_biases(MLP(sizes, [*hidden, head[0]], loss=head[1], **options))


def check_against_differences(net, x, y, s):
    step = net.backprop(x, y, s)
    expected = [
        central_differences(lambda: net.backprop(x, y, s).loss, array, h=1e-5)
        for array in (*net.weights, *net.biases, x)
    ]
    assert_all_close([*step.dw, *step.db, step.dx], expected, 1e-6)


@pytest.mark.parametrize(("hidden", "head"), EVERY_FORMULA)
def test_gradients_match_central_differences(hidden, head):
    net = network([5, *[4] * len(hidden), 3], hidden, head)
    check_against_differences(net, *problem(head[2], rows=6), row_weights(6))


@settings(max_examples=25)
@given(
    layers=st.lists(st.tuples(st.integers(2, 4), st.sampled_from(list(ACTIVATIONS))), max_size=2),
    head=st.sampled_from([head for head in HEADS if head[1] not in ("absolute_error", "quantile")]),
    inputs=st.integers(1, 4),
    outputs=st.integers(2, 4),
    rows=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_gradients_match_central_differences_in_any_small_network(
    layers, head, inputs, outputs, rows, seed
):
    sizes = [inputs, *(width for width, _ in layers), outputs]
    net = network(sizes, [name for _, name in layers], head, seed)
    check_against_differences(net, *problem(head[2], rows, inputs, outputs, seed), None)


def jax_objective(jax, activations, loss, y, s):
    """The objective as a textbook writes it. Adding to `z` and `a` exposes their gradients."""
    jnp = jax.numpy
    own = {"identity": lambda z: z, "exp": jnp.exp, "sin": jnp.sin}
    own["top_k"] = lambda z: z * jax.nn.one_hot(z.argmax(axis=1), z.shape[1])
    terms = {
        "binary_cross_entropy": lambda a: -y * jnp.log(a) - (1 - y) * jnp.log(1 - a),
        "cross_entropy": lambda a: -y * jnp.log(a),
        "squared_error": lambda a: (a - y) ** 2 / 2,
        "absolute_error": lambda a: abs(a - y),
        "huber": lambda a: jnp.where(abs(a - y) < 1, (a - y) ** 2 / 2, abs(a - y) - 0.5),
        "quantile": lambda a: jnp.maximum(0.5 * (y - a), 0.5 * (a - y)),
        "poisson": lambda a: y * jnp.log(np.where(y > 0, y, 1) / a) - y + a,
    }[loss]

    def objective(arrays):
        weights, biases, x, to_z, to_a = arrays
        a = x * SCALE
        for name, w, b, dz, da in zip(activations, weights, biases, to_z, to_a, strict=True):
            a = (own.get(name) or getattr(jax.nn, name))(a @ w + b + dz) + da
        penalty = L2 / 2 * sum(jnp.sum(w**2) for w in weights)
        return jnp.average(terms(a).sum(axis=1), weights=s) + penalty

    return objective


@pytest.mark.parametrize(("hidden", "head"), EVERY_FORMULA)
def test_the_loss_and_every_gradient_match_jax(hidden, head):
    jax = pytest.importorskip("jax")
    net = network([5, *[4] * len(hidden), 3], hidden, head)
    (x, y), s = problem(head[2]), row_weights()

    step = net.backprop(x, y, s)

    dense = np.eye(3)[y] if head[2] == "labels" else y.astype(float)
    objective = jax_objective(jax, [*hidden, head[0]], head[1], dense, s)
    zeros = [np.zeros_like(z) for z in step.z]
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        arrays = net.weights, net.biases, x, zeros, zeros
        loss, gradients = jax.jit(jax.value_and_grad(objective))(arrays)
    assert_close(step.loss, loss, 1e-10)
    ours = [*step.dw, *step.db, step.dx, *step.dz, *step.da]
    assert_all_close(ours, jax.tree.leaves(gradients), 1e-10)


def test_a_step_worked_by_hand(where):
    net = MLP([2, 2, 1], ["relu", "sigmoid"], dtype="float64", **where)
    net.weights, net.biases = [[[1, -1], [0.5, 1]], [[2], [-1]]], [[0, 0.5], [-2.5]]
    x, y = [[1, 2], [2, -1.5]], [1, 0]
    # z[0] = [[2, 1.5], [1.25, -3]] and a[0] = [[2, 1.5], [1.25, 0]], so z[1] = 0 and a[1] = 1/2.
    # dz[1] = (a[1] - y) / 2 = [[-1/4], [1/4]], and dz[0] = [[-1/2, 1/4], [1/2, 0]].
    dw = [[[0.5, 0.25], [-1.75, 0.5]], [[-0.1875], [-0.375]]]

    step = net.backprop(x, y)
    history = net.fit(x, y, optimizer=SGD(2.0), epochs=1, batch_size=None)

    assert_all_close([*step.dw, *step.db], [*dw, [0, 0.25], [0]], 1e-15)
    assert_close(step.dx, [[-0.75, 0], [0.5, 0.25]], 1e-15)
    assert_close([step.loss, *history.loss], [math.log(2)] * 2, 1e-15)
    assert_all_close(net.weights, [[[0, -1.5], [4, 0]], [[2.375], [-0.25]]], 1e-15)
    assert_all_close(net.biases, [[0, 0], [-2.5]], 1e-15)
    assert history.engine == where["engine"]


def test_a_whole_sample_weight_is_that_many_copies_of_the_row(backend):
    (x, y), copies = problem(), np.arange(22) % 4
    net = classifier(l2=L2, dtype="float64", backend=backend)

    weighted = net.backprop(x, y, copies)
    repeated = net.backprop(x.repeat(copies, axis=0), y.repeat(copies))

    assert_close(weighted.loss, repeated.loss, 1e-12)
    assert_all_close(weighted.dw + weighted.db, repeated.dw + repeated.db, 1e-12)


@pytest.mark.parametrize("factor", [1e-300, 7.0, 1e307])
def test_only_the_ratios_of_sample_weights_matter(factor, backend):
    net, s = classifier(backend=backend), row_weights()
    assert_all_close(net.backprop(*problem(), factor * s).dw, net.backprop(*problem(), s).dw, 1e-6)


def test_labels_mean_their_one_hot_rows(backend):
    (x, y), net = problem(), classifier(backend=backend)
    assert_all_close(net.backprop(x, y).dw, net.backprop(x, np.eye(3)[y]).dw, 0.0)
