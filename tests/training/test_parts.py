"""Normalisation, residuals, clipping, RMSprop, averages, frozen layers and the quantile loss."""

import numpy as np
import pytest

from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    central_differences,
    parameters,
    problem,
    with_biases,
)
from xpmlp import MLP, SGD, Adam, AdamW, RMSprop
from xpmlp.backend import to_numpy
from xpmlp.maths.losses import Quantile

X, Y = problem("reals")
RECIPES = {
    "layer": ({"normalization": "layer", "residual": True}, RMSprop(eps=0.01, clip_norm=1.0)),
    "batch": ({"normalization": "batch", "loss": Quantile(0.8)}, Adam(eps=1e-4, ema=0.9)),
    "frozen": ({"normalization": "batch", "residual": True, "frozen": [1]}, SGD(0.02, ema=0.5)),
}


def model(dtype="float64", **options):
    net = with_biases(
        MLP([5, 6, 6, 3], ["tanh", "tanh", "identity"], dtype=dtype, seed=0, **options)
    )
    rng = np.random.default_rng(3)
    net.norms = {name: rng.uniform(0.5, 1.5, 6).astype(dtype) for name in net.norms}
    return net


def trained(recipe, where, fits, batch_size, dtype="float64"):
    options, optimizer = RECIPES[recipe]
    net = model(dtype, **options, **where)
    for epochs in fits:
        history = net.fit(X, Y, optimizer=optimizer, epochs=epochs, batch_size=batch_size)
        assert history.engine == where["engine"]
    return [
        *parameters(net),
        net.predict(X),
        *(parameters(net.averaged()) if optimizer.ema else []),
    ]


@pytest.mark.parametrize(
    ("dtype", "epochs", "batch_size", "tolerance"),
    [("float64", 1, None, 1e-12), ("float32", 1, None, 1e-5), ("float64", 50, 7, 1e-8)],
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_part_matches_the_reference(elsewhere, recipe, dtype, epochs, batch_size, tolerance):
    outcomes = [trained(recipe, x, [epochs], batch_size, dtype) for x in (elsewhere, REFERENCE)]
    assert_all_close(*outcomes, tolerance)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_fit_in_pieces_ends_on_the_same_bits(where, recipe):
    assert_same_bits(trained(recipe, where, [1, 2], 7), trained(recipe, where, [3], 7))


@pytest.mark.parametrize(("recipe", "rows"), [*((name, 6) for name in RECIPES), ("batch", 1)])
def test_gradients_match_central_differences(recipe, rows):
    net, x, y = model(**RECIPES[recipe][0], **REFERENCE), X[:rows], Y[:rows]
    step = net.backprop(x, y)
    # The batch's mean cancels the hidden biases, and zero has no relative error.
    first = 2 if recipe != "layer" and rows > 1 else 0
    arrays = *net.weights, *net.biases[first:], *(net.norms[name] for name in step.dnorms), x
    expected = [central_differences(lambda: net.backprop(x, y).loss, a, 1e-5) for a in arrays]
    assert_all_close([*step.dw, *step.db[first:], *step.dnorms.values(), step.dx], expected, 1e-6)


@pytest.mark.parametrize("normalization", ["layer", "batch"])
def test_gradients_steps_statistics_and_predictions_match_pytorch(normalization):
    torch = pytest.importorskip("torch")
    net = model(normalization=normalization, residual=True, loss=Quantile(0.8), **REFERENCE)
    w, b = ([torch.tensor(a, requires_grad=True) for a in x] for x in (net.weights, net.biases))
    norms = {k: torch.tensor(a, requires_grad=k.startswith("s")) for k, a in net.norms.items()}
    affine = [a for a in norms.values() if a.requires_grad]
    leaves = [*w, *b[2 * (normalization == "batch") :], *affine]

    def forward(a, training):
        for i in range(2):
            z, own = a @ w[i] + b[i], [norms[k] for k in norms if k.endswith(f"[{i}]")]
            if normalization == "layer":
                z = torch.nn.functional.layer_norm(z, [6], *own)
            else:
                z = torch.nn.functional.batch_norm(z, *own[2:], *own[:2], training)
            a = z.tanh() + (a if i else 0)
        return a @ w[2] + b[2]

    def plain(tensors):
        return [tensor.detach().numpy() for tensor in tensors]

    theirs = torch.optim.RMSprop(leaves, lr=0.01, alpha=0.9, eps=1e-3)
    for _ in range(5):
        theirs.zero_grad()
        miss = torch.tensor(Y) - forward(torch.tensor(X), True)
        torch.maximum(0.8 * miss, -0.2 * miss).sum(1).mean().backward()
        step = net.backprop(X, Y)
        assert_all_close(
            [*step.dw, *step.dnorms.values()], plain(a.grad for a in w + affine), 1e-10
        )
        theirs.step()
        net.update(step, RMSprop(0.01, eps=1e-3))

    assert_all_close(parameters(net), plain([*w, *b, *norms.values()]), 1e-10)
    assert_all_close([net.predict(X)], plain([forward(torch.tensor(X), False)]), 1e-10)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_loop_of_ones_own_takes_the_steps_of_fit_lone_last_row_included(where, recipe):
    options, optimizer = RECIPES[recipe]
    fitted, looped = model(**options, **where), model(**options, **where)
    fitted.fit(X, Y, optimizer=optimizer, epochs=1, batch_size=7, shuffle=False)
    for i in range(0, 22, 7):
        x, y = X[i : i + 7], Y[i : i + 7]
        looped.update(looped.backward(looped.forward(x), looped.backprop(x, y).da[-1]), optimizer)
    assert_all_close(parameters(fitted), parameters(looped), 1e-12)


def test_a_lone_row_is_trained_on_with_the_running_statistics_and_leaves_them_alone(backend):
    net = model(normalization="batch", backend=backend, engine="reference")
    step = net.backprop(X[:1], Y[:1])
    assert_close(step.a[-1], net.predict(X)[:1], 1e-12)
    assert_same_bits(step.statistics.values(), [net.norms[name] for name in step.statistics])
    assert step.dw[0].any()


def test_batch_normalisation_refuses_batches_of_one_row():
    with pytest.raises(ValueError, match="batches of one row"):
        model(normalization="batch").fit(X, Y, batch_size=1)


def test_adam_does_not_follow_the_rounding_noise_in_a_bias_that_the_batch_mean_cancels(where):
    net = model("float32", normalization="batch", **where)
    before = parameters(net)
    net.fit(X, Y, optimizer=Adam(), epochs=1, batch_size=None)
    assert_same_bits(net.biases[:2], [b.astype(np.float32) for b in before[3:5]])


@pytest.mark.parametrize("share", [0.5, 2.0])
def test_clipping_scales_the_trained_gradients_together_and_only_down(where, share):
    net = model(normalization="layer", frozen=[1], **where)
    step, before = net.backprop(X, Y), parameters(net)
    moving = *step.dw[::2], *step.db[::2], step.dnorms["scale[0]"], step.dnorms["shift[0]"]
    limit = share * np.sqrt(sum(np.sum(dw**2) for dw in moving))
    net.fit(X, Y, optimizer=SGD(1.0, clip_norm=limit), epochs=1, batch_size=None)
    after = parameters(net)
    moves = [before[i] - after[i] for i in (0, 2, 3, 5, 6, 7)]
    assert_all_close(moves, [min(share, 1) * dw for dw in moving], 1e-12)


def test_the_average_weighs_each_step_by_its_age_and_is_a_model_apart(where):
    net, optimizer = model(**where), SGD(0.1, ema=0.8)
    history = net.fit(X, Y, optimizer=optimizer, epochs=4, batch_size=None, snapshots=1)
    steps = [to_numpy(x["weights[0]"]) for x in history.snapshots.values()]
    twin = net.averaged()
    assert_close(twin.weights[0], np.average(steps, 0, 0.8 ** np.arange(4)[::-1]), 1e-12)
    twin.fit(X, Y, optimizer=optimizer, epochs=1, batch_size=None)
    assert_same_bits(net.weights[:1], steps[-1:])


def test_there_is_no_average_unless_one_was_kept():
    with pytest.raises(ValueError, match="ema="):
        model().averaged()


@pytest.mark.parametrize("frozen", [[1], [0, 1, -1]])
def test_a_frozen_layer_keeps_every_bit_and_the_others_move(where, frozen):
    net = model(normalization="batch", l2=0.1, frozen=frozen, **where)
    before = parameters(net)
    net.fit(X, Y, optimizer=AdamW(clip_norm=1.0), epochs=2, batch_size=None)
    same = [np.array_equal(*pair) for pair in zip(before, parameters(net), strict=True)]
    still = [i in net.frozen for i in range(3)]
    assert same == [*still, True, True, still[2], *[still[0]] * 4, *[still[1]] * 4]


def test_a_callback_can_thaw_a_layer(where):
    def thaw(net, history):
        net.frozen = []

    once, twice = model(frozen=[0], **where), model(frozen=[0], **where)
    once.fit(X, Y, epochs=3, batch_size=8, callbacks=[thaw])
    thaw(twice, twice.fit(X, Y, epochs=1, batch_size=8))
    twice.fit(X, Y, epochs=2, batch_size=8)
    for net in once, twice:
        net.fit(X, Y, epochs=1, batch_size=8)
    assert_same_bits(parameters(once), parameters(twice))


def test_the_quantile_loss_finds_its_quantile(where):
    y, net = np.linspace(0, 1, 101), MLP([1, 1], loss=Quantile(0.9), seed=0, **where)
    net.fit(0 * y[:, None], y, optimizer=SGD(0.5), epochs=40, batch_size=None)
    assert net.predict([[0.0]])[0, 0] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model(normalization="group"), "normalization='group'"),
        (lambda: MLP([5, 6, 7, 3], residual=True), "nothing to join"),
        (lambda: model(frozen=[3]), "from 0 to 2"),
        (lambda: model(frozen=1), "from 0 to 2"),
        (lambda: model(frozen=[[0]]), "from 0 to 2"),
        (lambda: SGD(clip_norm=0), "clip_norm=0"),
        (lambda: Adam(ema=1), "ema=1"),
        (lambda: RMSprop(rho=1), "rho=1"),
        (lambda: Quantile(1), "q=1"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
