"""Calls that could give a wrong result in silence give the right one, or say what is wrong."""

import copy
import signal
import sys

import numpy as np
import pytest

import xpmlp
from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    classifier,
    parameters,
    problem,
    regressor,
)
from xpmlp import MLP, SGD, Adam, AdamW, DivergenceError, RMSprop
from xpmlp.backend import to_numpy
from xpmlp.maths.activations import LeakyReLU

(X, Y), (_, REALS) = problem(), problem("reals")


class InPlaceTanh(xpmlp.Activation):
    def forward(self, z, *, xp):
        z *= 0.5
        return xp.tanh(2 * z)

    def backward(self, dy, z, y, *, xp):
        y *= y
        dy *= 1 - y
        return dy


class InPlaceSquares(xpmlp.Loss):
    def forward(self, z, a, y, *, xp):
        a -= y
        return a * a / 2

    def backward(self, a, y, *, xp):
        y -= a
        return -y


class InPlaceMomentum(xpmlp.Optimizer):
    slots = ("v",)

    def __init__(self, rate):
        self.rate = rate

    def update(self, w, dw, slots, t, parameter, *, xp):
        dw *= self.rate
        slots["v"] *= 0.9
        slots["v"] -= dw
        w += slots["v"]
        return w, slots


def test_formulas_that_work_in_place_train_as_built_in_ones_and_spoil_nothing(where):
    options = {"dtype": "float64", "seed": 0, **where}
    own = MLP([5, 7, 3], [InPlaceTanh(), "identity"], loss=InPlaceSquares(), **options)
    plain, y = MLP([5, 7, 3], ["tanh", "identity"], **options), REALS.copy()
    given, start = [*own.weights, *own.biases], parameters(own)
    for net, optimizer in (own, InPlaceMomentum(0.05)), (plain, SGD(0.05, 0.9)):
        net.fit(X, y, optimizer=optimizer, epochs=2, batch_size=8, shuffle=False)
    steps = [net.backprop(X, y) for net in (own, plain)]

    assert_all_close(*[[*step.z, *step.a, *step.da, *step.dw] for step in steps], 1e-12)
    assert_same_bits([*given, y], [*start, REALS])
    before = parameters(own)
    with pytest.raises(DivergenceError):
        own.fit(X, y, optimizer=InPlaceMomentum(1e200))
    assert_same_bits(parameters(own), before)


def by_update(net):
    net.update(net.backprop(X, REALS), SGD(0.3))


def in_place(net):
    net.weights[1] *= 3


@pytest.mark.parametrize("change", [by_update, in_place, lambda net: net.fit(X, REALS, epochs=2)])
@pytest.mark.parametrize("method", ["forward", "backprop"])
def test_an_old_cache_gives_the_gradients_of_its_own_pass(change, method, where):
    net = regressor(dropout=0.3, normalization="layer", **where)
    for _ in range(2):  # The second goes by the shortcuts that the first has left.
        cache = net.forward(X) if method == "forward" else net.backprop(X, REALS)
        expected = net.backward(cache, REALS)
        change(net)
        step = net.backward(cache, REALS)
        assert_same_bits([*step.dw, step.dx], [*expected.dw, expected.dx])


def test_the_cache_of_another_model_is_refused():
    with pytest.raises(ValueError, match="another model's"):
        regressor(seed=1).backward(regressor().forward(X), REALS)


def test_each_pass_draws_new_masks_and_a_saved_model_goes_on_drawing(where, tmp_path):
    net = regressor(dropout=0.5, **where)
    samples = [net.forward(X).a[-1] for _ in range(10)] + [net.backprop(X, REALS).a[-1]]
    net.save(tmp_path / "net")

    assert len({sample.tobytes() for sample in samples}) == 11
    assert_close(xpmlp.load(tmp_path / "net").forward(X).a[-1], net.forward(X).a[-1], 1e-5)


def test_updates_made_by_hand_reach_every_unit():
    net = MLP([5, 40, 3], ["tanh", "identity"], dropout=0.5, seed=0)
    reached = sum(np.abs(net.backprop(X[:1], REALS[:1]).dw[1]).sum(axis=1) for _ in range(30))
    assert reached.all()


class Velocity(xpmlp.Optimizer):
    """It shares the name of its slot with RMSprop's squares, and ignores `parameter.rate`."""

    slots, learning_rate = ("v",), 0.05

    def update(self, w, dw, slots, t, parameter, *, xp):
        v = 0.9 * slots["v"] + dw
        return w - self.learning_rate * v, {"v": v}


class Heeding(Velocity):
    def update(self, w, dw, slots, t, parameter, *, xp):
        v = 0.9 * slots["v"] + dw
        return w - self.learning_rate * parameter.rate * v, {"v": v}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("by_fit", [False, True])
def test_another_kind_of_optimizer_inherits_no_slot(saved, by_fit, tmp_path):
    net, fresh = regressor(), regressor()
    net.fit(X, REALS, optimizer=RMSprop(), epochs=3)
    net.save(tmp_path / "net")
    net = xpmlp.load(tmp_path / "net") if saved else net
    fresh.weights, fresh.biases = net.weights.copy(), net.biases.copy()
    for model in net, fresh:
        if by_fit:
            model.fit(X, REALS, optimizer=Velocity(), epochs=1)
        else:
            model.update(model.backprop(X, REALS), Velocity())
    assert_same_bits(parameters(net), parameters(fresh))


def test_adamw_goes_on_from_adams_state():
    nets = regressor(), regressor()
    for net, second in zip(nets, (Adam(), AdamW(weight_decay=0)), strict=True):
        net.fit(X, REALS, epochs=2)
        net.fit(X, REALS, optimizer=second, epochs=2)
    assert_same_bits(*map(parameters, nets))


@pytest.mark.parametrize("saved", [False, True])
def test_a_layer_thawed_late_takes_a_first_step_of_the_learning_rate(saved, where, tmp_path):
    net, optimizer = regressor(frozen=[0], dtype="float64", **where), Adam(0.01, eps=1e-30)
    net.fit(X, REALS, optimizer=optimizer, epochs=99)
    net.update(net.backprop(X, REALS), optimizer)
    net.save(tmp_path / "net")
    net = xpmlp.load(tmp_path / "net") if saved else net
    net.frozen, before = [], to_numpy(net.weights[0])
    net.fit(X, REALS, optimizer=optimizer, epochs=1)
    assert_close(np.abs(to_numpy(net.weights[0]) - before), np.full((5, 7), 0.01), 1e-9)


def test_a_slot_of_the_wrong_shape_is_refused_before_any_weight_changes(where):
    class Factored(Velocity):
        def update(self, w, dw, slots, t, parameter, *, xp):
            return w - dw, {"v": xp.sum(dw * dw, axis=0)}

    before = parameters(net := regressor(**where))
    with pytest.raises(xpmlp.FormulaError, match=r"Factored.update gave weights\[0\] the slot 'v'"):
        net.fit(X, REALS, optimizer=Factored())
    assert_same_bits(parameters(net), before)


def test_a_schedule_acts_on_an_optimizer_that_ignores_its_rate(where):
    nets = [regressor(dtype="float64", **where) for _ in range(2)]
    for net, optimizer in zip(nets, (Velocity(), Heeding()), strict=True):
        net.fit(X, REALS, optimizer=optimizer, schedule="cosine", epochs=4)
    assert_all_close(*map(parameters, nets), 1e-12)


RESUMED = {"x": X, "y": Y, "epochs": 3, "schedule": "cosine", "validation_data": (X, Y)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X + np.eye(22, 5, -21)}, "the data is 22 rows"),
        ({"y": Y[::-1]}, "the data is 22 rows"),
        ({"x": X[1:], "y": Y[1:]}, "the data is 21 rows"),
        ({"sample_weight": np.arange(22)}, "the data is"),
        ({"validation_data": (X[1:], Y[1:])}, "validation_data is 21 rows"),
        ({"optimizer": SGD()}, "optimizer is SGD"),
        ({"optimizer": Adam(0.5)}, "learning_rate=0.5"),
        ({"epochs": 2}, "epochs is 2, but was 3"),
        ({"epochs": 4}, "epochs is 4, but was 3"),
        ({"batch_size": 5}, "batch_size is 5, but was 32"),
    ],
)
def test_resuming_with_other_arguments_is_refused(change, message, tmp_path):
    classifier().fit(**RESUMED, checkpoint=tmp_path / "net")
    with pytest.raises(ValueError, match=f"cannot resume.*{message}"):
        xpmlp.load(tmp_path / "net").fit(**RESUMED | change, resume=True)


def test_resuming_takes_the_same_rows_in_another_form_and_more_epochs(backend, tmp_path):
    classifier().fit(X, Y, epochs=2, checkpoint=tmp_path / "net")
    net = xpmlp.load(tmp_path / "net", backend=backend)
    history = net.fit(X.astype("float32"), Y.tolist(), epochs=5, resume=True)
    assert_close(history.loss, classifier().fit(X, Y, epochs=5).loss, 1e-5)


@pytest.mark.parametrize("engine", ["reference", "auto"])
def test_saving_in_a_signal_handler_keeps_what_the_fit_has_learnt(engine, tmp_path, monkeypatch):
    def on_sigterm(*_):
        net.save(tmp_path / "net")
        sys.exit(1)

    def preempted(trainer, epochs):
        train(trainer, 3)
        signal.raise_signal(signal.SIGTERM)

    (expected := classifier(engine=engine)).fit(X, Y, epochs=3)
    net, training = classifier(engine=engine), xpmlp.training.trainer.Trainer.training

    def train(trainer, epochs):
        xpmlp.engines.pacing.finish(training(trainer, epochs))

    monkeypatch.setattr(xpmlp.training.trainer.Trainer, "training", preempted)
    usual = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        with pytest.raises(SystemExit):
            net.fit(X, Y)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert_same_bits(parameters(xpmlp.load(tmp_path / "net")), parameters(expected))


def test_a_callback_may_edit_built_in_formulas(where):
    def edit(net, history):
        adam.learning_rate /= 2
        net.activations[0].slope += 0.1

    nets = [MLP([5, 7, 3], ["leaky_relu", "softmax"], seed=0, **where) for _ in range(2)]
    history = nets[0].fit(X, Y, optimizer=(adam := Adam(0.1)), epochs=3, callbacks=[edit])
    for epoch in range(3):
        nets[1].activations[0].slope = 0.01 + 0.1 * epoch
        nets[1].fit(X, Y, optimizer=Adam(0.1 / 2**epoch), epochs=1)

    assert history.learning_rate == [0.1, 0.05, 0.025]
    assert_all_close(*map(parameters, nets), 1e-6)
    assert MLP([5, 3], ["leaky_relu"]).activations == [LeakyReLU(0.01)]


def test_an_edit_to_a_built_in_formula_is_checked():
    adam = Adam()
    with pytest.raises(ValueError, match=r"beta1=1\.5 is out of range"):
        adam.beta1 = 1.5
    with pytest.raises(AttributeError, match="Adam has no lr"):
        adam.lr = 0.1
    assert adam == Adam()


def test_estimators_with_equal_formulas_do_not_share_them():
    pytest.importorskip("sklearn")
    first, second = (
        xpmlp.MLPRegressor(activation=LeakyReLU(0.3), random_state=0).partial_fit(X, REALS)
        for _ in range(2)
    )
    before, first.activation.slope = second.predict(X), 0.9
    assert_same_bits([second.predict(X)], [before])
    assert not np.allclose(first.predict(X), before)


def test_a_steps_gradients_may_be_assigned():
    before, step = parameters(net := regressor()), net.backprop(X, REALS)
    step.dw, step.db = [np.ones_like(dw) for dw in step.dw], [np.ones_like(db) for db in step.db]
    net.update(step, SGD(0.5))
    assert_same_bits(parameters(net), [w - 0.5 for w in before])


def test_to_batch_normalisation_a_row_of_weight_0_is_not_there(where):
    options = {"normalization": "batch", "dtype": "float64", **where}
    net, expected = regressor(**options), regressor(**options)
    x, s = X + 1e3 * (np.arange(22) >= 15)[:, None], np.arange(22) < 15
    net.fit(x, REALS, sample_weight=s, optimizer=SGD(0.1), epochs=3)
    expected.fit(x[:15], REALS[:15], optimizer=SGD(0.1), epochs=3)
    assert_all_close(parameters(net), parameters(expected), 1e-12)


def test_averaged_weights_come_with_statistics_that_suit_them():
    x, y = problem("reals", 2000)
    x += 3
    net = MLP([5, 32, 32, 3], normalization="batch", seed=0)
    net.fit(x, y, optimizer=Adam(0.05, ema=0.995), epochs=10)
    averaged, mismatched = net.averaged(), net.averaged()
    mismatched.norms |= {k: x for k, x in net.norms.items() if k.startswith(("mean", "var"))}
    errors = [np.mean((model.predict(x) - y) ** 2) for model in (averaged, net, mismatched)]
    assert errors[0] < min(errors[1], errors[2] / 4)


@pytest.mark.parametrize("engine", ["reference", "auto"])
def test_sums_over_two_million_rows_keep_their_digits_in_float32(engine):
    x = np.random.default_rng(0).normal(1000, 1, (2_000_000, 2)).astype("float32")
    net = MLP([2, 2, 2], ["identity"] * 2, normalization="batch", engine=engine)
    net.weights = [np.eye(2), np.eye(2)]
    step = net.backprop(x, x)
    history = net.fit(x, x, optimizer=SGD(0.0), epochs=1, batch_size=None)

    variance = 0.9 + 0.1 * x.var(axis=0, dtype=float)
    assert_all_close(
        [step.statistics["variance[0]"], net.norms["variance[0]"]], [variance] * 2, 1e-5
    )
    assert_all_close([step.db[1], step.dnorms["shift[0]"]], [-x.mean(0, dtype=float)] * 2, 1e-5)
    assert_all_close([step.loss, history.loss[0]], [1000.0**2] * 2, 1e-5)


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize("method", ["predict", "classify", "hidden_activations", "input_gradients"])
def test_finite_inputs_that_overflow_are_refused(rows, method, where):
    net, x = MLP([5, 7, 3], ["relu", "softmax"], seed=0, **where), np.ones((rows, 5), "float32")
    net.weights = [np.full((5, 7), 9.0), np.ones((7, 3))]
    getattr(net, method)(x)
    x[-1] = 3e36
    with pytest.raises(ValueError, match="x is finite, but makes the network overflow float32"):
        getattr(net, method)(x)


@pytest.mark.parametrize("validated", [False, True])
def test_divergence_names_the_first_bad_epoch_and_carries_those_before_it(validated, where):
    options = {"optimizer": SGD(30.0), "validation_data": (X, REALS) if validated else None}
    with pytest.raises(DivergenceError) as raised:
        MLP([5, 3], seed=0, **where).fit(X, REALS, epochs=5000, **options)
    history = raised.value.history
    expected = MLP([5, 3], seed=0, **REFERENCE).fit(X, REALS, epochs=len(history.loss), **options)

    assert f"in epoch {len(history.loss) + 1}." in str(raised.value)
    assert history.loss[-1] > 1e34
    assert_close(history.loss, expected.loss, 1e-4)
    assert len(history.validation_loss) == len(expected.validation_loss)
    assert copy.deepcopy(raised.value).history == history


def test_a_models_formulas_are_checked_at_its_own_widths():
    class ThreeScales(xpmlp.Loss):
        scales = np.array([1.0, 2.0, 3.0])

        def forward(self, z, a, y, *, xp):
            return self.scales * (a - y) ** 2 / 2

        def backward(self, a, y, *, xp):
            return self.scales * (a - y)

    assert xpmlp.check_gradients(MLP([5, 300, 3], loss=ThreeScales(), seed=0)) < 1e-6
    assert xpmlp.check_gradients(ThreeScales(), width=3) < 1e-6


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_estimators_keep_the_phrases_that_scikit_learns_tests_expect():
    pytest.importorskip("sklearn")
    phrase = "Solver produced non-finite parameter weights. The input data may contain large values"
    with pytest.raises(ValueError, match=phrase):
        xpmlp.MLPRegressor().fit(np.abs(X) * 1e307, REALS)
    with pytest.raises(ValueError, match=r"only 1 member.*too few members are: \['True'\]"):
        xpmlp.MLPClassifier(early_stopping=True).fit(X[:4], [0, 0, 0, 1])


def test_a_callback_that_edits_the_weights_under_lbfgs_is_refused():
    pytest.importorskip("sklearn")
    model = xpmlp.MLPRegressor(solver="lbfgs", callbacks=[lambda model: model.coefs_[0].fill(0)])
    with pytest.raises(ValueError, match="cannot take edited weights"):
        model.fit(X, REALS)
