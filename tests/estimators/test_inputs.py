"""Whatever holds the data, the fit is the same, and the caller's arrays are left alone."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.estimators.cases import (
    assert_same_weights,
    data,
    ours,
    outputs,
    short_fits,
    step,
    theirs,
    weights,
)
from tests.helpers import assert_close, assert_same_bits, row_weights
from xpmlp.backend import library_of, to_numpy

pytestmark = short_fits


def read_only(array, folder):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def mapped(array, folder):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return np.load(path, mmap_mode="r")


def unaligned(array, folder):
    memory = bytearray(b"\0" + array.tobytes())
    return np.frombuffer(memory, array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "fortran": lambda array, _: np.asfortranarray(array),
    "backwards": lambda array, _: np.flip(np.flip(array).copy()),
    "big-endian": lambda array, _: array.astype(array.dtype.newbyteorder(">")),
    "read-only": read_only,
    "mapped": mapped,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("kind", "solver", "dtype"), [("multiclass", "adam", "float32"), ("reals", "lbfgs", "float64")]
)
def test_any_layout_of_data_and_weights_works(kind, solver, dtype, layout, engine, tmp_path):
    x, y = data(kind)
    plain = x.astype(dtype), y, row_weights(70)
    odd = [LAYOUTS[layout](array, tmp_path) for array in plain]
    options = {"engine": engine, "solver": solver, "warm_start": True}
    model, expected = ours(kind, **options).fit(*odd), ours(kind, **options).fit(*plain)
    assert_same_bits(weights(model), weights(expected))
    model.coefs_ = [LAYOUTS[layout](w, tmp_path) for w in model.coefs_]
    model.intercepts_ = [LAYOUTS[layout](b, tmp_path) for b in model.intercepts_]
    tolerance = 1e-5 if dtype == "float32" else 1e-10
    assert_close(outputs(model, odd[0]), outputs(expected, plain[0]), tolerance)
    assert_same_weights(model.fit(*odd), expected.fit(*plain), tolerance)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_no_array_passed_in_or_handed_out_is_ever_changed(solver, where):
    x, y, s = *data("reals"), row_weights(70)
    model = ours("reals", **where, solver=solver, warm_start=True, early_stopping=True)
    seen, copies = [], []

    def remember(*arrays):
        seen.extend(arrays)
        copies.extend(array.copy() for array in arrays)

    remember(x, y, s)
    model.callbacks = [lambda m: remember(*m.coefs_, *m.intercepts_)]
    for shift in 0, 1:
        model.fit(x, y, s)
        remember(*model.coefs_, model.predict(x + shift), *model.hidden_activations(x + shift))
    model.set_params(solver="sgd").partial_fit(x, y, s)
    assert_same_bits(seen, copies)


@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_float32_stays_float32(solver, holder, engine):
    x, y = data()
    narrow = holder(x.astype("float32"))
    model = ours(engine=engine, solver=solver).fit(narrow, y, row_weights(70))
    arrays = *weights(model), model.predict_proba(narrow), model.predict_proba(x)
    assert {array.dtype.name for array in arrays} == {"float32"}
    assert_same_weights(model, theirs(solver=solver).fit(x, y, row_weights(70)), 1e-4)


@pytest.mark.parametrize("dtype", [bool, "uint8", "int16", "uint64", "float16", "g", object])
def test_other_numbers_are_computed_in_float64(dtype, engine):
    x, y = (abs(3 * array).astype(dtype) for array in data("real"))
    model = ours("real", engine=engine).fit(x, y)
    expected = theirs("real").fit(x.astype(float), y.astype(float))
    assert_same_weights(model, expected)
    assert_close(model.predict(x), expected.predict(x.astype(float)), 1e-8)


def test_a_data_frames_names_are_kept_and_checked(engine):
    x, y = data()
    frame = pd.DataFrame(x, columns=list("abcde")).astype({"a": "Float64", "b": int, "c": bool})
    labels = pd.Series(np.array(["low", "mid", "high"])[y], dtype="category")
    model, expected = ours(engine=engine).fit(frame, labels), theirs().fit(frame, labels)
    assert_same_weights(model, expected)
    assert model.predict(frame).tolist() == expected.predict(frame).tolist()
    assert model.feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(frame[list("edcba")], labels)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(x)
    assert not hasattr(model.fit(x, y), "feature_names_in_")


@pytest.mark.parametrize("kind", ["binary", "real"])
def test_another_librarys_arrays_come_back_as_its_own(kind, backend):
    host = x, y, s = *data(kind), row_weights(70)
    given = [backend.asarray(array) for array in host]
    options = {"engine": "reference", "early_stopping": True}
    model, expected = ours(kind, **options).fit(*given), ours(kind, **options).fit(*host)
    assert_same_weights(model, expected)
    for result in model.predict(given[0]), outputs(model, given[0]):
        assert library_of(result) == backend
    assert library_of(model.hidden_activations(given[0])[0]) == backend
    assert_close(to_numpy(outputs(model, given[0])), outputs(expected, x), 1e-8)
    assert model.score(*given) == pytest.approx(expected.score(x, y, s))
    assert model.fit(backend.asarray(x, "float32"), y).coefs_[0].dtype == np.float32
    with pytest.raises(ValueError, match="4 features"):
        model.predict(given[0][:, :4])


@pytest.mark.parametrize("index", [-1, 10**6])
@pytest.mark.parametrize(
    ("layout", "part"),
    [(f, p) for f in ("csr", "csc", "bsr") for p in ("indices", "indptr")] + [("coo", "col")],
)
def test_damaged_sparse_indices_are_refused(layout, part, index, engine):
    x, y = data()
    model, matrix = ours(engine=engine).fit(x, y), sparse.csr_array(x).asformat(layout)
    getattr(matrix, part)[1] = index
    for call in (
        lambda: model.fit(matrix, y),
        lambda: model.fit(x, y, X_val=matrix, y_val=y),
        lambda: model.partial_fit(matrix, y),
        lambda: model.predict(matrix),
    ):
        with pytest.raises(ValueError, match="damaged sparse matrix"):
            call()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_input_is_never_made_dense(solver, engine):
    rows, columns = 4000, 10_000
    x = sparse.random_array((rows, columns), density=2e-4, format="coo", rng=0)
    model = ours(engine=engine, solver=solver, hidden_layer_sizes=2, batch_size=200, max_iter=1)
    model.set_params(early_stopping=True).fit(x, y := np.arange(rows) % 3).predict(x)
    tracemalloc.start()  # Only now, since tracing slows the compiler down.
    try:
        model.fit(x, y).predict(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < rows * columns * 8 / 10


@pytest.mark.parametrize("part", [0, 1, 2])
def test_masked_values_are_refused(part):
    arrays = [*data("real"), row_weights(70)]
    arrays[part] = np.ma.masked_greater(arrays[part], 1)
    with pytest.raises(ValueError, match="masked"):
        ours("real", engine="reference").fit(*arrays)


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "not negative"), (1e300, "fit in float32"), (1e-300, "weight of 0 in float32")],
)
def test_unusable_sample_weights_are_refused(weight, message):
    with pytest.raises(ValueError, match=message):
        ours(engine="reference", dtype="float32").fit(*data(), np.full(70, weight))


def test_a_batch_of_no_weight_does_no_harm(engine):
    x, y = data()
    model = ours(engine=engine, shuffle=False, alpha=0, solver="sgd", momentum=0)
    model.fit(x, y, np.arange(70) >= 16)
    expected = theirs(shuffle=False, alpha=0, solver="sgd", momentum=0).fit(x[16:], y[16:])
    assert_same_weights(model, expected)


def test_classes_are_held_to_those_first_given():
    x, y = data()
    model = ours(engine="reference", warm_start=True)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(x, y)
    with pytest.raises(ValueError, match="numbers of the columns"):
        model.partial_fit(*data("multilabel"), classes=[0, 1])
    step(model, x, y).partial_fit(x, y % 2)
    for unknown in y + 1, y.astype(str), y + 0.5:
        with pytest.raises(ValueError, match=r"classes not in `self\.classes_`"):
            model.partial_fit(x, unknown)
    with pytest.raises(ValueError, match="not the same as on last call"):
        model.partial_fit(x, y, classes=[0, 1, 2, 3])
    with pytest.raises(ValueError, match="warm_start can only be used"):
        model.fit(x, y % 2)
