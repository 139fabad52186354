"""Small problems for each kind of target, and estimators that share their compiled kernels."""

import numpy as np
import pytest
from sklearn import neural_network

import xpmlp
from tests.helpers import assert_all_close, problem

KINDS = ["binary", "multiclass", "multilabel", "real", "reals", "count", "counts"]
SMALL = {"hidden_layer_sizes": (7,), "batch_size": 16, "max_iter": 5, "random_state": 0}
short_fits = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def data(kind="multiclass", rows=70):
    names = {"binary": "bits", "multiclass": "labels", "multilabel": "bits", "real": "reals"}
    x, y = problem({**names, "count": "counts"}.get(kind, kind), rows)
    return x, y[:, 0] if kind in ("binary", "real", "count") else y


def estimator(library, kind, **options):
    if kind in ("binary", "multiclass", "multilabel"):
        return library.MLPClassifier(**{**SMALL, **options})
    loss = "poisson" if kind.startswith("count") else "squared_error"
    return library.MLPRegressor(**{"loss": loss, **SMALL, **options})


def ours(kind="multiclass", *, engine, **options):
    return estimator(xpmlp, kind, engine=engine, **options)


def theirs(kind="multiclass", **options):
    return estimator(neural_network, kind, **options)


def step(model, x, y, **options):
    """`partial_fit`, with the classes if it needs them."""
    if hasattr(model, "predict_proba"):
        options["classes"] = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
    return model.partial_fit(x, y, **options)


def weights(model):
    return [array.copy() for array in (*model.coefs_, *model.intercepts_)]


def outputs(model, x):
    return getattr(model, "predict_proba", model.predict)(x)


def assert_same_weights(model, other, tolerance=1e-8):
    __tracebackhide__ = True
    assert_all_close(weights(model), weights(other), tolerance)
