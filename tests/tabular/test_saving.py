"""A tabular model's file holds all of it, and a damaged one is refused.

The files in `format-1/` must open in every release. Never make them again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import xpmlp
from tests.io.cases import opened
from tests.tabular.cases import bands, classifier, houses, regressor

FOLDER = Path(__file__).with_name("format-1")
X, PRICE = houses()
X["street"] = [f"street {i % 40}" if i % 50 else None for i in range(len(X))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tabular") / "model"
    classifier(epochs=1).fit(X, bands(PRICE)).save(path)
    return path


@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (regressor(n_members=2), X, PRICE),
        (regressor(), X[["country"]], PRICE),
        (classifier(), X.to_numpy(), bands(PRICE)),
        (classifier(class_weight={True: 2}, threshold=0.3), X[:3], [True, False, True]),
    ],
)
def test_a_loaded_model_is_the_same(tmp_path, model, x, y):
    model.fit(x, y).notes_["source"] = {"rows": [1, 2.5]}
    model.save(tmp_path / "model")
    loaded = xpmlp.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    for name in "columns_", "history_", "notes_":
        assert getattr(loaded, name) == getattr(model, name)
    np.testing.assert_array_equal(loaded._outputs(x), model._outputs(x))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert loaded.n_rows_ == len(x)
    if hasattr(model, "predict_interval"):
        np.testing.assert_array_equal(loaded.predict_interval(x), model.predict_interval(x))
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d["columns"].pop(1),
        lambda d: d["columns"][1].update(kind="colour"),
        lambda d: d["columns"][3].update(levels=[[1]]),
        lambda d: d["columns"][1]["seen"].pop("low"),
        lambda d: d["columns"][1]["seen"].update(rows="all"),
        lambda d: d["columns"][1].update(style=["."]),
        lambda d: d["codes"].pop(),
        lambda d: d["codes"][0].reverse(),
        lambda d: d["codes"][0][0].append(10**12),
        lambda d: d["families"][0].update(members=10**12),
        lambda d: d["families"][0].update(share="most"),
        lambda d: d["families"].pop(),
        lambda d: d.update(outputs=3),
        lambda d: d["fitted"].update(classes_={"array": ["str", [3], ["a", "b", "c"]]}),
        lambda d: d["settings"].pop("epochs"),
        lambda d: d["fitted"].update(feature_importances_={"array": ["float64", [1], [1.0]]}),
        lambda d: d["fitted"].update(n_rows_="many"),
        lambda d: d.update(ramp_scale=None),
    ],
)
def test_a_damaged_description_is_refused(saved, tmp_path, damage):
    description, tensors = opened(saved)
    damage(description)
    safetensors.numpy.save_file(tensors, tmp_path / "bad", {"xpmlp": json.dumps(description)})
    with pytest.raises(ValueError, match="bad cannot be loaded"):
        xpmlp.load(tmp_path / "bad")


def test_a_model_that_would_not_load_is_not_saved(saved):
    model, before = xpmlp.load(saved), saved.read_bytes()
    model.classes_ = np.arange(5)
    with pytest.raises(ValueError, match="classes_"):
        model.save(saved)
    assert saved.read_bytes() == before


def test_a_file_does_not_grow_with_the_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=(8000, 2))
    for n in 1000, 8000:
        regressor(epochs=1).fit(x[:n], x[:n, 0]).save(tmp_path / str(n))
    assert (tmp_path / "8000").stat().st_size < 1.5 * (tmp_path / "1000").stat().st_size


def test_damaged_errors_are_refused(tmp_path):
    model = regressor(epochs=1).fit(X, PRICE)
    model._errors["quantiles"] = model._errors["quantiles"][1:]
    with pytest.raises(ValueError, match="does not fit"):
        model.save(tmp_path / "model")


def test_a_file_of_format_1_says_that_it_has_no_intervals():
    x = pd.DataFrame(json.loads((FOLDER / "expected.json").read_text())["x"])
    with pytest.raises(ValueError, match="Train it again"):
        xpmlp.load(FOLDER / "regressor.safetensors").predict_interval(x)


@pytest.mark.parametrize(
    ("name", "method"), [("classifier", "predict_proba"), ("regressor", "predict")]
)
def test_files_of_format_1_predict_as_they_did(tmp_path, name, method):
    expected = json.loads((FOLDER / "expected.json").read_text())
    model = xpmlp.load(path := FOLDER / f"{name}.safetensors")
    found = getattr(model, method)(pd.DataFrame(expected["x"]))
    np.testing.assert_allclose(found, expected[name], rtol=1e-5)
    model.save(tmp_path / "again")
    old = opened(path)[0]
    new = {"version": 2, "history": old["history"] | {"precision": "float32"}}
    assert opened(tmp_path / "again")[0] == old | new
