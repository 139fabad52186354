"""The estimators look like scikit-learn's, and work wherever those do."""

import inspect
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import array_api_strict
import joblib
import numpy as np
import pytest
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpmlp
from tests.estimators.cases import data, ours, outputs, short_fits, step, theirs, weights
from tests.helpers import assert_close, assert_same_bits

pytestmark = short_fits
NAMES = ["MLPClassifier", "MLPRegressor"]
BEST = "compiled" if find_spec("llvmlite") else "reference"
MANUAL = Path(__file__).parents[2] / "docs" / "scikit-learn.md"


def described(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", NAMES)
def test_signatures_begin_as_scikit_learns_and_add_only_documented_keywords(name):
    mine, original = getattr(xpmlp, name), getattr(neural_network, name)
    methods = [m for m in dir(original) if not m.startswith(("_", "set_")) or m == "set_params"]
    assert {"fit", "partial_fit", "predict", "score"} < set(methods)
    for method in "__init__", *methods:
        actual, expected = described(getattr(mine, method)), described(getattr(original, method))
        assert actual[: len(expected)] == expected
        for added, kind, _ in actual[len(expected) :]:
            assert kind is inspect.Parameter.KEYWORD_ONLY
            assert f"`{added}`" in MANUAL.read_text("utf-8")
    assert get_tags(mine()) == get_tags(original())


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
@pytest.mark.parametrize("kind", ["binary", "multilabel", "count"])
def test_every_public_attribute_is_there(kind, options):
    model = ours(kind, engine="reference", **options).fit(*data(kind))
    expected = theirs(kind, **options).fit(*data(kind))
    assert {name for name in dir(expected) if name[0] != "_"} - {"partial_fit"} <= set(dir(model))
    assert {n for n in vars(model) if n[-1] == "_"} == {n for n in vars(expected) if n[-1] == "_"}
    for name in "n_layers_", "n_outputs_", "n_features_in_", "out_activation_", "loss":
        assert getattr(model, name) == getattr(expected, name)
    assert hasattr(model, "partial_fit") == (model.solver != "lbfgs")


@parametrize_with_checks([getattr(xpmlp, name)(max_iter=100, engine=BEST) for name in NAMES])
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


def test_a_parallel_search_over_a_pipeline_finds_what_scikit_learn_finds():
    def search(model):
        grid = {"mlpclassifier__learning_rate_init": [1e-4, 0.05]}
        pipeline = make_pipeline(StandardScaler(), model)
        return GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, n_jobs=2).fit(*data())

    found, expected = (search(m).cv_results_ for m in (ours(engine=BEST), theirs()))
    assert_close(found["mean_test_score"], expected["mean_test_score"], 1e-8)


@pytest.mark.parametrize("kind", ["multiclass", "real"])
def test_clones_and_saved_models_give_the_same_bits(kind, where, tmp_path):
    x, y = data(kind)
    model = ours(kind, **where).fit(x, y)
    joblib.dump(model, tmp_path / "model")
    assert not hasattr(clone(model), "coefs_")
    copies = [clone(model).fit(x, y), pickle.loads(pickle.dumps(model))]
    copies += [joblib.load(tmp_path / "model", mmap_mode=mode) for mode in (None, "r")]
    expected = outputs(model, x)
    step(model, x, y)
    for copy in copies:
        assert_same_bits([outputs(copy, x)], [expected])
        assert_same_bits(weights(step(copy, x, y)), weights(model))


def test_a_backend_given_as_a_module_survives_clone_and_pickle():
    model = ours(engine="reference", backend=array_api_strict)
    for copy in clone(model), pickle.loads(pickle.dumps(model)):
        assert xpmlp.get_backend(copy.backend).xp is array_api_strict
    assert model.backend is array_api_strict


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_reaching_the_limit_warns(solver):
    with pytest.warns(ConvergenceWarning):
        ours(engine="reference", solver=solver).fit(*data())


def test_a_batch_larger_than_the_data_warns_in_scikit_learns_words():
    with pytest.warns(UserWarning, match="Got `batch_size` less than 1 or larger than sample"):
        step(ours(engine="reference", batch_size=71), *data())


BAD = {
    "hidden_layer_sizes": (4, 0),
    "activation": "rectifier",
    "solver": "newton",
    "alpha": -1,
    "batch_size": 0,
    "learning_rate": "cosine",
    "learning_rate_init": 0,
    "power_t": -1,
    "max_iter": 1.5,
    "shuffle": "no",
    "tol": np.nan,
    "verbose": "loud",
    "warm_start": "yes",
    "momentum": 1.1,
    "nesterovs_momentum": None,
    "early_stopping": "auto",
    "validation_fraction": 1,
    "beta_1": 1,
    "beta_2": -1,
    "epsilon": 0,
    "n_iter_no_change": 0,
    "max_fun": 0,
    "dropout": 1,
    "weight_decay": -1,
    "schedule": "linear",
    "scoring": "f1",
    "dtype": "int8",
    "backend": "abacus",
    "engine": "steam",
    "precision": "half",
    "n_threads": 0,
    "class_weight": "even",
    "label_smoothing": 1,
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_parameter_is_named_and_leaves_the_estimator_unfitted(name):
    x, y = data()
    model = ours(engine="reference").set_params(**{name: BAD[name]})
    with pytest.raises(ValueError, match=f"^{name}="):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(x)


@pytest.mark.parametrize("source", ["xpmlp", "xpmlp.estimators"])
def test_a_missing_scikit_learn_names_its_install_command(source):
    code = f"import sys; sys.modules['sklearn'] = None; from {source} import MLPRegressor"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert re.match(r'ImportError: .*pip install "\.\[sklearn\]"', errors.splitlines()[-1])


def test_the_manuals_snippets_give_a_good_model(tmp_path, monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S):
        exec(snippet, names)
    assert names["model"].score(names["X_test"], names["y_test"]) > 0.9
