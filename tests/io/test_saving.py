"""A saved model comes back whole."""

import json
import os
import signal
import subprocess
import sys
from collections import OrderedDict, namedtuple
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import xpmlp
from tests.helpers import HEADS, REFERENCE, assert_same_bits, classifier, problem
from tests.io.cases import Sine, Wrapped, everything, opened, unsettled
from xpmlp import MLP, MLPClassifier, MLPRegressor, activations, losses, schedules
from xpmlp.io import architecture, values
from xpmlp.io.state import BY_LAYER, CURVES
from xpmlp.maths.architecture import Architecture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = problem()
SMALL = {"hidden_layer_sizes": (4,), "max_iter": 3, "random_state": 0, "engine": "reference"}
OPTIMIZERS = [xpmlp.SGD(0.01), xpmlp.SGD(0.01, 0.9, ema=0.9), xpmlp.AdamW(), xpmlp.RMSprop()]


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.safetensors"

    def again(model, **options):
        model.save(path)
        return xpmlp.load(path, **options)

    return again


@settings(max_examples=60)
@given(
    head=st.sampled_from(HEADS),
    hidden=st.sampled_from(sorted(activations.ACTIVATIONS.keys() - {"exp"})),
    optimizer=st.sampled_from(OPTIMIZERS),
    epochs=st.integers(0, 2),
    options=st.fixed_dictionaries(
        {
            "l2": st.floats(0, 0.1),
            "dropout": st.sampled_from([0, 0.25, [0.5, 0]]),
            "normalization": st.sampled_from([None, "layer", "batch"]),
            "residual": st.booleans(),
            "frozen": st.sets(st.integers(0, 2)),
            "input_scale": st.floats(0.01, 0.5),
            "dtype": st.sampled_from(["float32", "float64"]),
            "seed": st.integers(0, 2**40),
        }
    ),
)
def test_any_network_predicts_and_trains_on_with_the_same_bits(
    again, head, hidden, optimizer, epochs, options
):
    (output, loss, kind), smoothing = head, 0.1 * ("entropy" in head[1])
    net = MLP(
        [5, 4, 4, 3],
        [hidden, "tanh", output],
        loss=loss,
        label_smoothing=smoothing,
        **options,
        **REFERENCE,
    )
    x, y = problem(kind)
    net.fit(x, y, optimizer=optimizer, epochs=epochs, batch_size=8)
    twin = again(net)
    assert twin._architecture == net._architecture
    assert_same_bits([twin.predict(x)], [net.predict(x)])
    first, second = (m.fit(x, y, optimizer=optimizer, epochs=2, batch_size=8) for m in (net, twin))
    assert first == second
    assert_same_bits(everything(twin), everything(net))


def test_a_model_is_saved_from_any_backend_and_loaded_onto_any(again, where):
    net = classifier(**where)
    net.fit(X, Y, optimizer=(adam := xpmlp.Adam(ema=0.9)), epochs=2)
    twin = again(net, backend=where["backend"])
    assert (twin.engine, type(twin.weights[0])) == (
        where["engine"],
        type(net.to(net.backend).weights[0]),
    )
    for model in net, twin:
        model.fit(X, Y, optimizer=adam, epochs=2)
    assert_same_bits(everything(twin.averaged()), everything(net.averaged()))


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda w: w[::-1].copy()[::-1],
        lambda w: np.repeat(w, 2, axis=-1)[..., ::2],
        lambda w: w.astype(w.dtype.newbyteorder()),
        np.ndarray.tolist,
    ],
    ids=["fortran", "reversed", "strided", "swapped", "lists"],
)
def test_weights_in_any_memory_order_come_back_the_same(again, layout):
    net, model = unsettled(classifier(dtype="float64")), MLPRegressor(**SMALL).fit(X, Y)
    arrays, coefs = everything(net), model.coefs_
    net.weights, net.biases = [*map(layout, net.weights)], [*map(layout, net.biases)]
    model.coefs_ = [*map(layout, coefs)]
    assert_same_bits(everything(again(net)), arrays)
    assert_same_bits(again(model).coefs_, coefs)


def test_loaded_weights_can_be_edited_and_precision_is_kept(again):
    twin = again(classifier(precision="tf32"))
    twin.weights[0][:] = 0
    assert (twin.precision, again(twin).weights[0].any()) == ("tf32", False)


def test_every_built_in_formula_is_saved_with_all_its_constants():
    for name, formula in (activations.ACTIVATIONS | losses.LOSSES | schedules.SCHEDULES).items():
        others = {"then": "step", "k": 7, "target_width": 2, "qs": (0.25, 0.75)}
        constants = {f.name: others.get(f.name, 0.25) for f in fields(formula)}
        changed = type(formula)(**constants)
        saved = values.Encoder().value(changed)
        assert (saved["formula"][0], saved["formula"][1].keys()) == (name, constants.keys())
        assert values.decode(saved, {}) == changed


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.integers() | st.text(), x),
        max_leaves=6,
    )
)
def test_any_plain_value_passes_through_strict_json(value):
    text = json.dumps(values.Encoder().value(value), allow_nan=False)
    assert repr(values.decode(json.loads(text), {})) == repr(value)


def assert_same_estimator(twin, model):
    assert vars(twin).keys() == vars(model).keys()
    for name, value in vars(model).items():
        if name.endswith("_") or name == "_progress":
            np.testing.assert_equal(getattr(twin, name), value, err_msg=name)
    assert twin.get_params() == model.get_params()


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lbfgs", "hidden_layer_sizes": ()},
        {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "tol": 10},
        {"solver": "sgd", "learning_rate": "invscaling", "n_iter_no_change": np.inf},
        {"early_stopping": True, "validation_fraction": 0.3, "scoring": "loss"},
        {"dropout": [0.2], "weight_decay": 0.1, "schedule": schedules.WarmUp(2, "cosine")},
        {"activation": [activations.LeakyReLU(0.3)], "dtype": "float32", "alpha": np.float32(0.1)},
    ],
    ids=str,
)
def test_an_estimator_comes_back_whole_and_trains_on_with_the_same_bits(again, kind, options):
    model = kind(**SMALL | options, warm_start=True, batch_size=8).fit(X, Y)
    step = "fit" if model.solver == "lbfgs" else "partial_fit"
    for _ in range(3):
        twin = again(getattr(model, step)(X, Y))
        assert_same_estimator(twin, model)
        assert_same_estimator(getattr(twin, step)(X, Y), getattr(model, step)(X, Y))


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_only_three_settings_stay_behind(tmp_path, kind):
    model = kind(**SMALL, callbacks=[lambda model: None], n_threads=1).fit(X, Y)
    model.save(tmp_path / "m")
    left = model.get_params().keys() - opened(tmp_path / "m")[0]["settings"].keys()
    assert left == {"backend", "n_threads", "callbacks"}


@pytest.mark.parametrize(
    "y",
    [
        np.array(["é", "猫", 'a"\\'])[Y],
        np.array(["a", "bb", "ccc"], object)[Y],
        pd.Series(["a", "b", "c"], dtype="category")[Y],
        Y > 0,
        Y * 2.0 - 1,
        Y.astype("uint8"),
        Y + 2**60,
        Y * 0,
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]")[Y],
        problem("bits")[1],
    ],
    ids=range(10),
)
def test_labels_and_feature_names_keep_their_types(again, y):
    frame = pd.DataFrame(X, columns=["a", "b", "ç", "", "float"])
    model = MLPClassifier(**SMALL).fit(frame, y)
    twin = again(model)
    np.testing.assert_array_equal(twin.predict(frame), model.predict(frame), strict=True)
    np.testing.assert_array_equal(twin.feature_names_in_, model.feature_names_in_, strict=True)
    with pytest.raises(ValueError, match="feature names"):
        twin.predict(frame.iloc[:, ::-1])


def test_settings_may_be_any_kind_of_collection(again):
    options = {"hidden_layer_sizes": range(3, 5), "class_weight": OrderedDict({np.int64(1): 2})}
    twin = again(MLPClassifier(**SMALL | options, label_smoothing=0.1).fit(X, Y))
    assert (twin.hidden_layer_sizes, twin.class_weight) == ((3, 4), {1: 2})


def test_a_random_state_goes_on_where_it_was(again):
    (state := np.random.RandomState(0)).normal()  # Which leaves a spare one.
    model = MLPRegressor(**SMALL | {"random_state": state}, loss="poisson", batch_size=4).fit(X, Y)
    twin = again(model)
    assert_same_bits(twin.partial_fit(X, Y).coefs_, model.partial_fit(X, Y).coefs_)
    assert twin.random_state.normal() == state.normal()


def test_the_format_has_a_place_for_every_field_of_an_architecture_and_a_history():
    assert {*architecture.FIELDS} == {field.name for field in fields(Architecture)}
    kept = {*CURVES, *BY_LAYER, "snapshots", "backend", "engine", "precision", "diverged"}
    assert kept == {field.name for field in fields(xpmlp.History)}


def test_a_loop_of_your_own_goes_on_with_the_same_bits(again):
    net = classifier(**REFERENCE)
    net.update(net.backprop(X, Y), xpmlp.Adam())
    for model in (twin := again(net)), net:
        model.update(model.backprop(X, Y), xpmlp.Adam())
    assert_same_bits(everything(twin), everything(net))


def test_no_file_is_written_that_loading_would_refuse(tmp_path):
    nets, models = [classifier(), classifier()], [MLPClassifier(**SMALL).fit(X, Y) for _ in "ab"]
    nets[0].weights[0][0, 0], nets[1].engine = np.nan, "fast"
    models[0].classes_, models[1].engine = np.arange(9), "fast"
    for model, reason in zip(nets + models, ["nan", "engine", "classes_", "engine"], strict=True):
        with pytest.raises(ValueError, match=reason):
            model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_saved_is_named(again):
    with pytest.raises(NotFittedError):
        again(MLPRegressor())
    model = MLPRegressor(**SMALL).fit(X, Y)
    with pytest.raises(TypeError, match="random_state cannot be saved"):
        again(model.set_params(random_state=np.random.RandomState(np.random.PCG64(0))))
    with pytest.raises(TypeError, match="alpha cannot be saved"):
        again(model.set_params(random_state=0, alpha=object()))


def test_a_subclass_comes_back_as_the_class_that_it_extends(again):
    class Net(MLP):
        pass

    class Narrow(MLPClassifier):
        def __init__(self, width=2):
            super().__init__(**SMALL | {"hidden_layer_sizes": (width,)})
            self.width = width

    assert type(again(Net([2, 1]))) is MLP
    twin = again(model := Narrow().fit(X, Y))
    assert (type(twin), twin.hidden_layer_sizes) == (MLPClassifier, (2,))
    assert_same_bits([twin.predict_proba(X)], [model.predict_proba(X)])


@pytest.mark.parametrize("omega", [3.0, np.float64(1.1), np.float32(1.1), np.linspace(1, 2, 4)])
def test_a_formula_passed_as_a_class_gets_each_layers_attributes_back(again, omega):
    net = MLP([5, 4, 4, 3], [Sine(omega), Sine(0.5), "identity"], seed=0, **REFERENCE)
    assert_same_bits([again(net, formulas={"Sine": Sine}).predict(X)], [net.predict(X)])
    with pytest.raises(ValueError, match=r'Pass formulas=\{"Sine": Sine\}'):
        again(net)


def test_an_object_with_other_attributes_than_were_saved_is_refused(again):
    net = MLP([5, 3], [Sine(3.0)], seed=0, **REFERENCE)
    assert_same_bits([again(net, formulas={"Sine": Sine(3.0)}).predict(X)], [net.predict(X)])
    with pytest.raises(ValueError, match="other attributes"):
        again(net, formulas={"Sine": Sine()})
    with pytest.raises(TypeError, match="Pass a dict"):
        again(net, formulas=[Sine])


def test_formulas_that_hold_code_are_passed_as_objects_each_under_its_own_name(again):
    sin, cos = Wrapped(lambda xp, z: xp.sin(z)), Wrapped(lambda xp, z: xp.cos(z))
    net = MLP([5, 4, 4, 3], [sin, cos, sin], seed=0, **REFERENCE)
    with pytest.raises(ValueError, match=r'"Wrapped": Wrapped\(\.\.\.\)'):
        again(net, formulas={"Wrapped": Wrapped})
    with pytest.raises(ValueError, match="Wrapped#2"):
        again(net, formulas={"Wrapped": sin})
    twin = again(net, formulas={"Wrapped": sin, "Wrapped#2": cos})
    assert_same_bits([twin.predict(X)], [net.predict(X)])


def test_an_attribute_that_would_change_its_type_is_not_saved(again):
    with pytest.raises(ValueError, match=r"Sine\(\.\.\.\)"):
        again(MLP([5, 3], [Sine(namedtuple("Pair", "a b")(1, 2))]), formulas={"Sine": Sine})


def test_own_losses_and_schedules_are_passed_by_name_too(again):
    class Stiff(losses.Huber):
        pass

    class Slow(schedules.Cosine):
        pass

    assert again(MLP([5, 3], loss=Stiff(0.3)), formulas={"Stiff": Stiff})._network.loss == Stiff(
        0.3
    )
    options = {"activation": Sine(3.0), "schedule": schedules.WarmUp(1, Slow(0.5))}
    model = MLPRegressor(**SMALL | options).fit(X, Y)
    assert_same_estimator(again(model, formulas={"Sine": Sine, "Slow": Slow}), model)


SAVE_WITHOUT_ROOM = """
import resource, signal, sys, xpmlp
net = xpmlp.MLP([100, 100])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
net.save(sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("killed", [True, False])
def test_a_save_that_is_killed_or_out_of_room_midway_leaves_the_old_file_whole(tmp_path, killed):
    classifier().save(path := tmp_path / "net")
    old, handler = path.read_bytes(), "SIG_DFL" if killed else "SIG_IGN"
    command = [sys.executable, "-B", "-c", SAVE_WITHOUT_ROOM, path, handler]
    done = subprocess.run(command, capture_output=True, text=True)
    assert path.read_bytes() == old
    drafts = [draft.stat().st_size for draft in tmp_path.glob(".xpmlp-*.tmp")]
    assert (done.returncode, drafts) == ((-signal.SIGXFSZ, [10_000]) if killed else (1, []))
    assert killed or str(path) in done.stderr.splitlines()[-1]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_follows_a_link_and_keeps_a_file_private(tmp_path):
    (path := tmp_path / "net").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    classifier().save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert xpmlp.load(path).sizes == [5, 7, 3]


def test_a_bad_destination_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        classifier().save(tmp_path / "absent" / "net")
    with pytest.raises(OSError, match="is a folder"):
        classifier().save(tmp_path)


def test_no_built_in_formula_loses_the_name_or_the_constants_that_files_hold():
    released = {
        name: []
        for name in [
            "identity",
            "relu",
            "sigmoid",
            "tanh",
            "softmax",
            "gelu",
            "silu",
            "softplus",
            "mish",
            "exp",
        ]
    }
    released |= {
        name: []
        for name in [
            "binary_cross_entropy",
            "cross_entropy",
            "squared_error",
            "absolute_error",
            "poisson",
        ]
    }
    released |= {"leaky_relu": ["slope"], "elu": ["alpha", "scale"], "selu": ["alpha", "scale"]}
    released |= {
        "huber": ["delta"],
        "quantile": ["q"],
        "cosine": ["final"],
        "step": ["every", "gamma"],
    }
    released |= {"warm_up": ["epochs", "then", "start"], "one_cycle": ["peak", "start", "final"]}
    assert {k: [x.name for x in fields(values.BUILT_IN[k])] for k in released} == released
