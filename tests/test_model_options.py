"""Options that meet one another do what each promises."""

import numpy as np
import pytest

import xpmlp
from tests.helpers import assert_close, assert_same_bits, classifier, parameters, problem
from xpmlp import MLP, Adam

OVERFITTING = {"optimizer": Adam(0.1, ema=0.9), "batch_size": 8, "validation_data": problem(seed=1)}


def test_patience_takes_the_average_back_to_the_best_epoch_too(where, tmp_path):
    patient, exact, cut = (classifier(normalization="batch", **where) for _ in range(3))
    history = patient.fit(*problem(), epochs=50, patience=5, **OVERFITTING)
    best = int(np.argmin(history.validation_loss)) + 1
    exact.fit(*problem(), epochs=best, **OVERFITTING)

    def crash(net, history):
        if len(history.loss) == best + 3:
            raise KeyboardInterrupt

    options = {"epochs": 50, "patience": 5, "checkpoint": tmp_path / "run", **OVERFITTING}
    with pytest.raises(KeyboardInterrupt):
        cut.fit(*problem(), callbacks=[crash], **options)
    resumed = xpmlp.load(tmp_path / "run", backend=where["backend"])
    resumed.fit(*problem(), resume=True, **options)

    assert len(history.loss) == best + 5
    assert_same_bits(parameters(patient.averaged()), parameters(exact.averaged()))
    assert_same_bits(parameters(resumed.averaged()), parameters(exact.averaged()))


def test_turning_the_average_on_or_off_keeps_the_optimizers_state(where):
    plain, switched = classifier(**where, dtype="float64"), classifier(**where, dtype="float64")
    plain.fit(*problem(), optimizer=Adam(0.01), epochs=402)

    switched.fit(*problem(), optimizer=Adam(0.01), epochs=400)
    before = parameters(switched)[0]
    switched.fit(*problem(), optimizer=Adam(0.01, ema=0.9), epochs=1)
    average, after = parameters(switched.averaged())[0], parameters(switched)[0]
    switched.fit(*problem(), optimizer=Adam(0.01), epochs=1)

    assert_close(average - before, 0.1 * (after - before), 1e-9)
    assert_same_bits(parameters(switched), parameters(plain))


@pytest.mark.parametrize("name", ["dropout", "l2", "loss", "input_scale", "sizes", "dtype"])
def test_a_fixed_setting_cannot_be_assigned_to_no_effect(name):
    net = classifier(dropout=0.25, l2=0.5)
    with pytest.raises(AttributeError, match=f"{name} is fixed"):
        setattr(net, name, 0.1)
    assert (net.dropout, net.l2, net.loss) == ([0.25], 0.5, xpmlp.losses.CrossEntropy())


@pytest.mark.parametrize("added", [{"validation_data": problem()}, {"diagnostics": True}])
def test_a_resumed_fit_records_the_curves_that_it_began_with(added, tmp_path):
    classifier(engine="reference").fit(*problem(), epochs=2, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match=f"{next(iter(added))} was set in only one"):
        xpmlp.load(tmp_path / "run").fit(*problem(), epochs=4, resume=True, **added)


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        ({"checkpoint": True}, "path of a file"),
        ({"callbacks": [lambda net: None]}, "model, history"),
    ],
)
def test_a_mistaken_option_is_refused_before_any_training(mistake, cure):
    net = classifier(engine="reference")
    with pytest.raises(TypeError, match=cure):
        net.fit(*problem(), **mistake)
    assert_same_bits(parameters(net), parameters(classifier()))


def test_our_own_estimator_becomes_an_mlp():
    x, y = problem()
    model = xpmlp.MLPClassifier((4, 3), ["gelu", "tanh"], random_state=0, engine="reference")
    model.partial_fit(x, y, classes=[0, 1, 2])
    assert_same_bits(
        [MLP.from_sklearn(model, engine="reference").predict(x)], [model.predict_proba(x)]
    )
