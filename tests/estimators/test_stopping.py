"""Early stopping, validation sets, and training that goes wrong."""

import copy

import numpy as np
import pytest
from sklearn.metrics import log_loss

from tests.estimators.cases import data, ours, short_fits, step, theirs, weights
from tests.helpers import assert_close, assert_same_bits, central_differences, row_weights
from xpmlp import DivergenceError
from xpmlp.estimators.holdout import split_rows

pytestmark = short_fits


@pytest.mark.parametrize("counts", [(69, 1), (40, 27, 2, 1)])
@pytest.mark.parametrize("dtype", [str, object])
def test_early_stopping_takes_text_labels_and_rare_classes(dtype, counts, engine):
    x, numbers = data()[0], np.repeat(np.arange(len(counts)), counts)
    words = np.array(["ant", "bee", "cat", "dog"], dtype)[numbers]
    model, expected = (ours(engine=engine, early_stopping=True).fit(x, y) for y in (words, numbers))
    assert model.validation_scores_ == expected.validation_scores_
    assert model.predict(x).tolist() == model.classes_[expected.predict(x)].tolist()


@pytest.mark.parametrize("counts", [(90, 10), (99, 1), (98, 2), (50, 30, 17, 2, 1)])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_each_class_keeps_its_share_and_a_row_to_train_on(fraction, counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    for seed in range(10):
        kept, held = split_rows(100, labels, fraction, np.random.RandomState(seed))
        assert (sorted([*kept, *held]), len(held)) == (list(range(100)), 100 * fraction)
        assert set(labels[kept]) == set(labels)
        shares = np.bincount(labels[held], minlength=len(counts))
        assert abs(shares - fraction * np.array(counts)).max() <= 2


@pytest.mark.parametrize(
    ("rows", "fraction", "fault"), [(10, 0.1, "small"), (70, 0.0, "small"), (10, 0.95, "large")]
)
@pytest.mark.parametrize("kind", ["multiclass", "real"])
def test_too_few_rows_are_refused_with_the_numbers(kind, rows, fraction, fault):
    model = ours(kind, engine="reference", early_stopping=True, validation_fraction=fraction)
    with pytest.raises(ValueError, match=f"too {fault}: .* of n_samples={rows} rows"):
        model.fit(*data(kind, rows))


@pytest.mark.parametrize("scoring", [None, "loss"])
@pytest.mark.parametrize(("patience", "epochs"), [(np.inf, 9), (2, 4)])
def test_the_best_weights_come_back_however_the_run_ends(patience, epochs, scoring, where):
    x, y = data("real")
    seen = []
    model = ours("real", **where, early_stopping=True, scoring=scoring, learning_rate_init=0.01)
    model.set_params(max_iter=9, n_iter_no_change=patience)
    model.set_params(callbacks=[lambda m: seen.append(weights(m))]).fit(x, y, X_val=x, y_val=-y)
    assert (model.n_iter_, model.t_) == (epochs, epochs * 70)
    assert model.best_validation_score_ == model.validation_scores_[0]
    assert_same_bits(weights(model), seen[0])


@pytest.mark.parametrize("scoring", [None, "loss"])
def test_your_own_validation_set_is_scored_after_each_epoch(scoring, where):
    (x, y), s = data(), row_weights(30)
    model = ours(**where, scoring=scoring, alpha=1, class_weight={0: 5})
    model.fit(x[:40], y[:40], X_val=x[40:], y_val=y[40:], sample_weight_val=s)
    loss = log_loss(y[40:], model.predict_proba(x[40:]), sample_weight=s)
    expected = -loss if scoring else model.score(x[40:], y[40:], s)
    assert len(model.validation_scores_) == 5
    assert model.validation_scores_[-1] == pytest.approx(expected)


def test_class_weights_do_not_weigh_the_rows_held_out(engine):
    options = {"early_stopping": True, "scoring": "loss", "learning_rate_init": 1e-14}
    plain = ours(engine=engine, **options).fit(*data())
    weighted = ours(engine=engine, **options, class_weight={0: 9}).fit(*data())
    assert weighted.validation_scores_ == pytest.approx(plain.validation_scores_)


@pytest.mark.parametrize("given", ["X_val", "y_val", "sample_weight_val"])
def test_part_of_a_validation_set_is_refused(given):
    with pytest.raises(ValueError, match="both X_val and y_val"):
        ours(engine="reference").fit(*data(), **{given: np.ones(70)})


@pytest.mark.parametrize("kind", ["reals", "counts"])
def test_with_several_outputs_the_step_is_the_gradient_of_the_loss(kind, engine):
    x, y = data(kind)
    model = ours(kind, engine=engine, solver="sgd", momentum=0, batch_size=70, alpha=0.5)
    model.fit(x, y)
    w = model.coefs_[1]
    slope = central_differences(lambda: copy.deepcopy(model).partial_fit(x, y).loss_, w)
    assert_close((w - model.partial_fit(x, y).coefs_[1]) / 0.001, slope, 1e-6)


def test_the_loss_of_several_outputs_is_scikit_learns_times_their_number(engine):
    model = ours("reals", engine=engine, alpha=0).fit(*data("reals"))
    assert model.loss_ == pytest.approx(3 * theirs("reals", alpha=0).fit(*data("reals")).loss_)


WILD = {"solver": "sgd", "activation": "identity", "learning_rate_init": 10.0, "max_iter": 50}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"early_stopping": True},
        {"early_stopping": True, "scoring": "loss"},
        {"callbacks": [id]},
    ],
    ids=str,
)
def test_a_first_fit_that_diverges_says_so_and_keeps_its_starting_weights(options, where):
    x, y = data("real")
    model = ours("real", **where, **WILD, **options)
    with pytest.raises(DivergenceError, match="diverged"):
        model.fit(x, y)
    assert (model.n_iter_, model.t_) == (0, 0)
    start = ours("real", **where, learning_rate_init=1e-300).fit(x, y)
    assert_same_bits(weights(model), weights(start))


@pytest.mark.parametrize("call", ["fit", "warm start", "partial_fit", "lbfgs"])
def test_a_later_call_that_diverges_is_as_if_it_had_not_been_made(call, engine):
    x, y = data("real")
    options = {"engine": engine, "solver": "sgd", "early_stopping": True}
    model, expected = (ours("real", **options).fit(x, y) for _ in range(2))
    model.set_params(**WILD, warm_start=call == "warm start")
    model.set_params(solver="lbfgs" if call == "lbfgs" else "sgd")
    scale = 1e200 if call in ("partial_fit", "lbfgs") else 1
    with pytest.raises(DivergenceError):
        (model.partial_fit if call == "partial_fit" else model.fit)(x, y * scale)
    model.set_params(**expected.get_params())
    assert_same_bits(weights(step(model, x, y)), weights(step(expected, x, y)))
    for name in "t_", "loss_curve_", "validation_scores_":
        assert getattr(model, name) == getattr(expected, name)


def test_a_validation_score_that_overflows_is_divergence(engine):
    x, y = data("real")
    with pytest.raises(DivergenceError, match="validation score"):
        ours("real", engine=engine).fit(x, y, X_val=x * 1e200, y_val=y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_saturated_outputs_give_a_finite_loss_that_is_not_clipped(kind, dtype, engine):
    x, y = data(kind)
    model = ours(kind, engine=engine, dtype=dtype).fit(x * 1e6, y)
    assert model.predict_proba(x * 1e6).min() == 0
    assert 1e3 < model.loss_ < 1e8


def test_moments_that_die_away_never_become_denormal():
    """Arithmetic on denormals is what slows late epochs down."""
    pytest.importorskip("llvmlite")
    x, y = data()
    model = ours(engine="compiled", dtype="float32", alpha=0, warm_start=True).fit(x, y)
    x[:, 0] = 0  # From now on the gradient of its weights is 0.
    model.set_params(max_iter=250, n_iter_no_change=np.inf).fit(x, y)
    slots = model._state.optimizer.slots.values()
    state = abs(np.concatenate([x.ravel() for slot in slots for x in slot.values()]))
    assert (state == 0).any()
    assert state[state > 0].min() >= np.finfo("float32").tiny
