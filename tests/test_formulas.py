"""A user's own activation, loss, optimizer and schedule run everywhere, and are never stale."""

import inspect
from dataclasses import dataclass

import numpy as np
import pytest

from tests import formulas
from tests.formulas import Adagrad, Charbonnier, InverseTime, Sine, Widening
from tests.helpers import REFERENCE, assert_all_close, assert_close, parameters, problem
from xpmlp import MLP, SGD, EngineWarning, Optimizer, Schedule, engines
from xpmlp.backend import to_numpy
from xpmlp.maths.losses import BinaryCrossEntropy
from xpmlp.maths.schedules import WarmUp

X, Y = problem("reals")


class Study:
    """A model and four formulas."""

    def __init__(self, where, dtype="float64"):
        self.activation, self.loss = Sine(), Charbonnier()
        self.optimizer, self.schedule = Adagrad(), InverseTime()
        options = {"loss": self.loss, "dtype": dtype, "seed": 0, **where}
        self.net = MLP([5, 7, 3], [self.activation, "identity"], **options)

    def outcome(self, epochs=2, batch_size=8, **options):
        options |= {"optimizer": self.optimizer, "schedule": WarmUp(0.5, self.schedule)}
        options |= {"epochs": epochs, "batch_size": batch_size, "validation_data": (X, Y)}
        net, history = self.net, self.net.fit(X, Y, **options)
        assert history.engine == net.engine
        curves = history.loss, history.validation_loss, history.learning_rate
        return [*parameters(net), net.predict(X), net.input_gradients(X, Y), *map(np.array, curves)]


CHANGES = {
    "activation": lambda study: (study.activation, "frequency"),
    "loss": lambda study: (study.loss, "width"),
    "optimizer": lambda study: (study.optimizer, "learning_rate"),
    "schedule": lambda study: (study.schedule, "speed"),
    "class attribute": lambda study: (Sine, "phase"),
    "global": lambda study: (formulas, "GAIN"),
}


@pytest.fixture
def jit():
    return pytest.importorskip("xpmlp.engines.cpu.jit")


@pytest.mark.parametrize(
    ("dtype", "epochs", "batch_size", "tolerance"),
    [("float64", 1, None, 1e-12), ("float32", 1, None, 1e-5), ("float64", 50, 6, 1e-8)],
)
def test_plain_classes_match_the_reference(elsewhere, dtype, epochs, batch_size, tolerance):
    outcomes = [Study(x, dtype).outcome(epochs, batch_size) for x in (elsewhere, REFERENCE)]
    assert_all_close(*outcomes, tolerance)


def test_a_step_of_plain_classes_follows_their_equations(where):
    net = MLP([5, 3], [Sine()], loss=Charbonnier(), dtype="float64", seed=0, **where)
    w = to_numpy(net.weights[0]).copy()
    net.fit(X, Y, optimizer=Adagrad(), epochs=1, batch_size=None)

    angle = 1.5 * X @ w + 0.1
    miss = np.sin(angle) - Y
    dw = X.T @ (miss / np.hypot(miss, 0.5) * 1.5 * np.cos(angle)) / len(X)
    assert_close(net.weights[0], w - 0.05 * dw / np.hypot(dw, 0.1), 1e-12)


@pytest.mark.parametrize("during", [False, True], ids=["between calls", "in a callback"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_constant_takes_effect_and_compiles_nothing(jit, change, during):
    def outcome(engine, value):
        study = Study({"backend": "numpy", "engine": engine})
        study.outcome()
        with pytest.MonkeyPatch.context() as patch:

            def make_change(*_):
                if value:
                    patch.setattr(*CHANGES[change](study), value)

            patch.setattr(jit, "machine_code", lambda *_: pytest.fail("it compiled again"))
            if not during:
                make_change()
            return study.outcome(3, callbacks=[make_change] * during)

    expected = outcome("reference", 0.37)
    assert not np.allclose(expected[0], outcome("reference", None)[0])
    assert_all_close(outcome("compiled", 0.37), expected, 1e-12)


class Branching(Sine):
    def forward(self, z, *, xp):
        return xp.sin(z) if xp.max(z) < 1e9 else z  # Here.


class OnNumPy(Charbonnier):
    def backward(self, a, y, *, xp):
        return np.arctan(a - y)  # Here.


class Counting(Adagrad):
    def update(self, w, dw, slots, t, parameter, *, xp):
        return w - dw / (9 + int(t)), slots  # Here.


class Halving(InverseTime):
    def factor(self, epoch, epochs, *, xp):
        return 1.0 if epoch < 1 else 0.5  # Here.


@pytest.mark.parametrize("kind", [Branching, OnNumPy, Counting, Halving])
def test_an_untraceable_formula_falls_back_with_one_message_that_names_its_line(jit, kind):
    def of(usual):
        return kind() if issubclass(kind, usual) else usual()

    engines._say_once.cache_clear()
    net = MLP([5, 7, 3], [of(Sine), "identity"], loss=of(Charbonnier), backend="numpy", seed=0)
    options = {"optimizer": of(Adagrad), "schedule": of(InverseTime), "validation_data": (X, Y)}

    def use():
        net.predict(X)
        return [net.fit(X, Y, epochs=2, batch_size=size, **options).engine for size in (8, None)]

    with pytest.warns(EngineWarning) as said:
        ran_on = use()

    lines, first = inspect.getsourcelines(kind)
    assert (ran_on, len(said)) == (["reference"] * 2, 1)
    assert f"{__file__}, line {first + 2}: `{lines[2].strip()}`" in str(said[0].message)


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_a_numpy_constant_does_not_widen_float32(jit, engine):
    net = MLP([5, 7, 3], [Widening(), Widening()], backend="numpy", engine=engine, seed=0)
    net.fit(X, Y, epochs=1)
    step, own = net.backprop(X, Y), net.backward(net.forward(X), Y)
    arrays = *net.weights, net.predict(X), net.input_gradients(X), *step.dw, *own.dw, *own.a
    assert {array.dtype.name for array in arrays} == {"float32"}


def test_a_formula_may_hold_an_array():
    @dataclass
    class Chord(Sine):
        frequency: np.ndarray

    for _ in range(2):
        net = MLP([5, 3], [Chord(np.array([0.1, 0.2, 0.3]))], seed=0, **REFERENCE)
        losses = net.fit(X, Y, epochs=2, batch_size=None).loss
        assert losses[1] < losses[0]


def test_a_schedule_may_return_a_plain_number(where):
    class Half(Schedule):
        def factor(self, epoch, epochs, *, xp):
            return 0.5

    nets = [MLP([5, 3], seed=0, **where) for _ in range(2)]
    nets[0].fit(X, Y, optimizer=SGD(0.2), schedule=Half(), epochs=2)
    nets[1].fit(X, Y, optimizer=SGD(0.1), epochs=2)
    assert_all_close(*map(parameters, nets), 1e-6)


def test_an_optimizer_that_forgets_a_slot_is_told_so(where):
    class Forgetful(Optimizer):
        slots = ("m",)

        def update(self, w, dw, slots, t, parameter, *, xp):
            return w - dw, {}

    with pytest.raises(ValueError, match=r"Forgetful.update returned the slots \[\]"):
        MLP([5, 3], **where).fit(X, Y, optimizer=Forgetful())


def test_a_loss_built_on_a_cross_entropy_is_trained_with_its_own_derivative(where):
    class Doubled(BinaryCrossEntropy):
        def forward(self, z, a, y, *, xp):
            return 2 * super().forward(z, a, y, xp=xp)

        def backward(self, a, y, *, xp):
            return 2 * super().backward(a, y, xp=xp)

    outcomes = []
    for loss, rate in (Doubled(), 0.1), (BinaryCrossEntropy(), 0.2):
        net = MLP([5, 3], loss=loss, dtype="float64", seed=0, **where)
        net.fit(*problem("bits"), optimizer=SGD(rate), epochs=2)
        outcomes.append(parameters(net))
    assert_all_close(*outcomes, 1e-12)


def test_an_activation_draws_the_weights_that_feed_it():
    class Level(Sine):
        def init(self, rng, shape):
            return np.full(shape, self.frequency / shape[0])

    net = MLP([4, 2, 3], [Level(2.0), "identity"], seed=0)
    assert (net.weights[0] == 0.5).all()
    assert net.weights[1].std() > 0.1
