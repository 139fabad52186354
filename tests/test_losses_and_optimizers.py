"""Losses with their own targets, missing labels, and an optimizer's state in the user's hands."""

import copy

import numpy as np
import pytest

import xpmlp
from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    parameters,
    problem,
    regressor,
)
from xpmlp import MLP, SGD, Adam, Muon
from xpmlp.backend import to_numpy
from xpmlp.losses import Gaussian, Quantiles

X, Y = problem("reals")
NOISE = np.random.default_rng(0).normal(3.0, 2.0, 4000)


def test_a_gaussian_finds_the_mean_and_the_deviation(where):
    net = MLP([1, 2], loss="gaussian", dtype="float64", seed=0, **where)
    history = net.fit(
        np.zeros((200, 1)), NOISE[:200], optimizer=SGD(0.1, 0.8), epochs=200, batch_size=None
    )
    mean, deviation = NOISE[:200].mean(), NOISE[:200].std()
    assert_close(net.biases[0], [mean, np.log(deviation)], 1e-4)
    assert_close(history.loss[-1], np.log(2 * np.pi * np.e * deviation**2) / 2, 1e-6)


def test_several_quantiles_are_found_at_once():
    net = MLP([1, 3], loss=Quantiles([0.1, 0.5, 0.9]), seed=0)
    net.fit(np.zeros((4000, 1)), NOISE, optimizer=Adam(0.05), schedule="cosine", epochs=10)
    assert_close(net.biases[0], np.quantile(NOISE, [0.1, 0.5, 0.9]), 0.01)


class Distance(xpmlp.Loss):
    """One term a row, for two targets that the first two outputs, times the third, should hit."""

    target_width = 2

    def forward(self, z, a, y, *, xp):
        return xp.sum((a[:, :2] * a[:, 2:] - y) ** 2, axis=1) / 2

    def backward(self, a, y, *, xp):
        r = a[:, :2] * a[:, 2:] - y
        return xp.concat([r * a[:, 2:], xp.sum(r * a[:, :2], axis=1, keepdims=True)], axis=1)


@pytest.mark.parametrize(("loss", "outputs"), [(Distance(), 3), (Gaussian(2), 4), (Quantiles(), 3)])
def test_a_loss_with_its_own_target_width_trains_and_saves(loss, outputs, elsewhere, tmp_path):
    y, options = Y[:, : loss.target_width], {"loss": loss, "dtype": "float64"}
    nets = [regressor(outputs, **options, **where) for where in (elsewhere, REFERENCE)]
    fits = [net.fit(X, y, epochs=2, batch_size=8, validation_data=(X, y)) for net in nets]
    nets[0].save(tmp_path / "net")

    assert_close(*(history.validation_loss for history in fits), 1e-12)
    loaded = xpmlp.load(tmp_path / "net", formulas={"Distance": Distance})
    assert_close(loaded.backprop(X, y).loss, nets[1].backprop(X, y).loss, 1e-12)
    assert xpmlp.check_gradients(nets[1]) < 1e-6
    with pytest.raises(ValueError, match="target_width"):
        nets[0].fit(X, Y)


def test_a_loss_that_needs_other_outputs_is_refused():
    with pytest.raises(ValueError, match="needs 2 outputs, but the network has 3"):
        regressor(loss="gaussian")


@pytest.mark.parametrize(("output", "kind"), [("sigmoid", "bits"), ("identity", "reals")])
@pytest.mark.parametrize("in_chunks", [False, True])
def test_each_output_learns_from_its_own_labels_alone(output, kind, in_chunks, where):
    (x, y), options = (
        problem(kind),
        {"dtype": "float64", "init": lambda rng, shape: np.zeros(shape)},
    )
    known = np.arange(22)[:, None] % [2, 3, 4] > 0
    data = x, np.where(known, y, np.nan), known
    net, fit = MLP([5, 3], [output], **options, **where), {"epochs": 3, "batch_size": 22}
    given = (
        {"x": [data]} if in_chunks else dict(zip(["x", "y", "sample_weight"], data, strict=True))
    )
    history = net.fit(**given, optimizer=SGD(0.1), validation_data=data, **fit)

    total = 0
    for j, rows in enumerate(known.T):
        alone, share = MLP([5, 1], [output], **options), rows.mean() / known.mean()
        total += share * alone.fit(x[rows], y[rows, j], optimizer=SGD(0.1 * share), **fit).loss[-1]
        assert_close(net.weights[0][:, j], alone.weights[0][:, 0], 1e-12)
    assert_all_close([history.loss[-1], history.validation_loss[-2]], [total] * 2, 1e-12)


def test_a_weight_for_each_output_needs_a_term_for_each_and_hides_only_its_own_nan():
    with pytest.raises(ValueError, match="one weight per row"):
        regressor(loss="cross_entropy").fit(*problem(), sample_weight=np.ones((22, 3)))
    with pytest.raises(ValueError, match=r"y\[0, 0\] is nan"):
        regressor().fit(X, Y * np.nan, sample_weight=np.eye(22, 3))


def trained(optimizer=None, **options):
    (net := regressor(**options)).fit(X, Y, optimizer=optimizer, epochs=3, shuffle=False)
    return net


@pytest.mark.parametrize("carried", [lambda state: state, dict, copy.deepcopy])
def test_a_state_that_was_read_takes_training_back_to_then(carried, where):
    net = trained(Adam(ema=0.9), frozen=[0], **where)
    weights, state, ends = dict(net.parameters), carried(net.optimizer_state), []
    for model in net, net, regressor(seed=5, frozen=[0], **where):
        model.parameters, model.optimizer_state = weights, state
        model.fit(X, Y, optimizer=Adam(ema=0.9), epochs=2)
        ends.append(parameters(model) + parameters(model.averaged()))
    assert int(state["t"]) == 3
    assert_same_bits(ends[1] + ends[2], ends[0] + ends[0])


def test_resetting_the_state_by_none_or_by_its_entries_starts_afresh():
    by_none, by_entries, fresh = trained(), trained(), regressor()
    assert fresh.optimizer_state is None
    fresh.parameters, by_none.optimizer_state = by_none.parameters, None
    for name, array in (state := by_entries.optimizer_state).items():
        state[name] = 0 * array
    for net in fresh, by_none, by_entries:
        net.update(net.backprop(X, Y), Adam())
        assert_same_bits(parameters(net), parameters(fresh))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": -1}, "Pass an integer of 0 or more"),
        ({"weights[7].m": 0}, r"has 'weights\[7\].m'"),
        ({"weights[0].u": np.ones((5, 7))}, r"lacks 'biases\[0\].u'"),
        ({"biases[0].m": np.full(7, np.nan)}, "is nan"),
        ({"biases[0].m": np.ones(6)}, r"has shape \(6,\), but xpmlp.Adam needs \(7,\)"),
    ],
)
def test_a_bad_state_is_refused(change, message):
    before = parameters(net := trained())
    with pytest.raises(ValueError, match=message):  # noqa: PT012
        net.optimizer_state = net.optimizer_state | change
        net.fit(X, Y)
    assert_same_bits(parameters(net), before)


class RowWise(xpmlp.Optimizer):
    slots = ("v",)

    def slot_shape(self, slot, parameter):
        return (parameter.shape[0], 1) if len(parameter.shape) == 2 else ()

    def update(self, w, dw, slots, t, parameter, *, xp):
        v = slots["v"] + (
            xp.mean(dw * dw, axis=1, keepdims=True) if w.ndim == 2 else xp.mean(dw * dw)
        )
        return w - 0.1 * dw / xp.sqrt(v + 1e-9), {"v": v}


@pytest.mark.parametrize("optimizer", [RowWise(), Muon(0.02)], ids=["own", "muon"])
def test_slots_of_their_own_shapes_train_and_save(optimizer, elsewhere, tmp_path):
    trained(optimizer, dtype="float64", **elsewhere).save(tmp_path / "net")
    nets = xpmlp.load(tmp_path / "net"), trained(optimizer, dtype="float64", **REFERENCE)
    for net in nets:
        net.update(net.backprop(X, Y), optimizer)
    assert_all_close(*map(parameters, nets), 1e-10)
    assert nets[0].optimizer_state["weights[0].v"].size < 35


def test_muons_step_has_the_gradients_directions_at_nearly_one_size():
    net = regressor(dtype="float64")
    before, step = parameters(net), net.backprop(X, Y)
    net.update(step, Muon(0.1, weight_decay=0))
    for old, new, dw in zip(before, net.weights, step.dw, strict=False):
        u, _, vt = np.linalg.svd(dw, full_matrices=False)
        sizes = u.T @ (old - to_numpy(new)) @ vt.T / (0.1 * 0.2 * np.sqrt(7))
        assert_close(sizes, np.diag(np.diag(sizes)), 1e-10)
        assert 0.65 < np.diag(sizes).min() <= np.diag(sizes).max() < 1.25
    assert_close(net.biases[1], -0.1 * np.sign(step.db[1]), 1e-5)
