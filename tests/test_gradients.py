"""`check_gradients` passes what is right, and names what is wrong."""

import numpy as np
import pytest

from tests.formulas import Charbonnier, Sine
from tests.helpers import HEADS, assert_same_bits, classifier, parameters, problem
from xpmlp import MLP, Activation, Adam, GradientError, check_gradients
from xpmlp.maths.activations import ACTIVATIONS
from xpmlp.maths.layers.containers import Residual, Sequential
from xpmlp.maths.layers.normalization import LayerNorm
from xpmlp.maths.losses import LOSSES, Quantile

BUILT_IN = [*ACTIVATIONS.values(), *LOSSES.values(), Quantile(0.9)]


class ReLU6(Activation):
    def forward(self, z, *, xp):
        return xp.clip(z, 0.0, 6.0)

    def backward(self, dy, z, y, *, xp):
        return xp.where((z > 0) & (z < 6), dy, 0.0)


def planted(formula, spoil):
    """The same formula, in a class named Wrong, with `spoil` applied to its derivative."""

    def backward(self, *arrays, xp):
        return spoil(formula.backward(*arrays, xp=xp), *arrays)

    methods = {"forward": staticmethod(formula.forward), "backward": backward}
    return type("Wrong", (type(formula),), methods)()


@pytest.mark.parametrize(
    "formula", [*BUILT_IN, Sine(30.0), Charbonnier(), ReLU6()], ids=lambda x: type(x).__name__
)
def test_a_right_formula_passes_and_one_that_is_out_by_1e_5_does_not(formula):
    wrong = planted(formula, lambda slope, *_: slope * (1 + 1e-5))
    for seed in range(25):
        assert check_gradients(formula, seed=seed) <= 1e-6
        with pytest.raises(GradientError, match=r"^Wrong\.backward.* is wrong at"):
            check_gradients(wrong, seed=seed)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dz, dy, z, y: dz / dy, "is wrong"),
        (lambda dz, dy, z, y: np.where(z > 6, dy, dz), r"At z = ([6-9]|1\d)\."),
        (lambda dz, dy, z, y: np.where(z < -6, dy, dz), r"At z = -([6-9]|1\d)\."),
        (lambda dz, dy, z, y: np.where(abs(z) < 0.05, 0.0, dz), r"At z = 0\.0"),
        (lambda dz, dy, z, y: np.where(z < 0, np.nan, dz), "it gives nan"),
        (lambda dz, dy, z, y: dz[:, :1], r"backward gives shape \(60, 1\)"),
    ],
    ids=["ignores dy", "far above", "far below", "near zero", "NaN", "shape"],
)
def test_a_mistake_in_one_branch_is_found_with_any_seed(spoil, message):
    for seed in range(25):
        with pytest.raises(GradientError, match=message):
            check_gradients(planted(ReLU6(), spoil), seed=seed)


def test_a_loss_that_adds_up_its_own_terms_is_told_so():
    class Summed(Charbonnier):
        def forward(self, z, a, y, *, xp):
            return xp.sum(super().forward(z, a, y, xp=xp))

    with pytest.raises(GradientError, match=r"Summed\.forward gives shape \(\)"):
        check_gradients(Summed())


def test_a_false_canonical_link_is_named():
    class Boastful(Charbonnier):
        link = "sigmoid"

    with pytest.raises(GradientError, match=r"Boastful\.link"):
        check_gradients(Boastful())


@pytest.mark.parametrize("normalization", [None, "layer", "batch"])
def test_right_models_pass_even_with_units_right_on_a_kink(normalization):
    # With biases of zero, a row that dies in one layer has z = 0 exactly in the next.
    for seed, (last, loss, _) in enumerate(HEADS):
        options = {"normalization": normalization, "residual": seed % 2, "dropout": 0.2, "l2": 0.01}
        net = MLP([3, 3, 3, 2], ["relu", "relu", last], loss=loss, seed=seed, **options)
        assert check_gradients(net, seed=seed) <= 1e-6


def test_checking_on_given_rows_leaves_the_model_as_it_was(where):
    net = classifier(normalization="batch", frozen=[0], **where)
    before = parameters(net)
    assert check_gradients(net, *problem()) <= 1e-6
    assert_same_bits(parameters(net), before)
    assert net.frozen == (0,)


@pytest.mark.parametrize("culprit", ["activation", "loss"])
def test_in_a_model_the_wrong_formula_is_named(culprit):
    parts = {"activation": Sine(), "loss": Charbonnier()}
    parts[culprit] = planted(parts[culprit], lambda slope, *_: 1.001 * slope)
    net = MLP([3, 4, 4, 2], ["tanh", parts["activation"], "identity"], loss=parts["loss"], seed=0)
    with pytest.raises(GradientError, match=r"^Wrong\.backward"):
        check_gradients(net)


def as_if_the_statistics_were_fixed(layer, dy, saved, p, *, xp):
    return super(LayerNorm, layer).backward(dy, (*saved[:2], lambda du, u: 0.0), p, xp=xp)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ((Residual, "backward", Sequential.backward), r"The gradient for shift\[0\]"),
        ((LayerNorm, "backward", as_if_the_statistics_were_fixed), "LayerNorm.backward's dx"),
    ],
)
def test_in_a_model_a_wrong_layer_is_named_or_shows_in_the_last_gradient_it_spoils(
    monkeypatch, fault, named
):
    monkeypatch.setattr(*fault)
    net = MLP([3, 4, 4, 2], normalization="layer", residual=True, seed=0)
    with pytest.raises(GradientError, match=f"^{named}"):
        check_gradients(net)


def test_a_fitted_estimator_can_be_checked():
    pytest.importorskip("sklearn")
    from xpmlp import MLPClassifier

    x, y = problem()
    model = MLPClassifier((4,), random_state=0, engine="reference").partial_fit(
        x, y, classes=[0, 1, 2]
    )
    assert check_gradients(model) <= 1e-6


@pytest.mark.parametrize("subject", [Sine, Adam(), "relu"])
def test_what_has_no_derivative_is_refused(subject):
    with pytest.raises(TypeError, match="has no derivative to check"):
        check_gradients(subject)
