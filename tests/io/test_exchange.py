"""Models that leave for other libraries, or arrive from them, predict the same."""

import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn import neural_network
from sklearn.exceptions import NotFittedError

import xpmlp
from tests import array_code
from tests.helpers import REFERENCE, assert_close, assert_same_bits, classifier, problem
from tests.io.cases import Sine, Wrapped, everything, unsettled
from xpmlp import MLP, MLPClassifier, MLPRegressor
from xpmlp.maths.activations import ACTIVATIONS, ELU, LeakyReLU

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = problem()
OPTIONS = [{"normalization": "layer"}, {"normalization": "batch", "dropout": 0.3, "input_scale": 3}]
DTYPES = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])


def network(activation="tanh", **options):
    names = [activation, "tanh", activation]
    return unsettled(MLP([5, 6, 6, 3], names, seed=0, **options, **REFERENCE))


def in_onnx(net, path, x=X):
    net.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session.run(["a"], {"x": x.astype(net.dtype)})[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [{"activation": g} for g in (*ACTIVATIONS, Sine(3.0))] + [*OPTIONS, {"residual": True}],
    ids=str,
)
def test_onnxruntime_predicts_the_same_for_any_number_of_rows(tmp_path, options, dtype):
    net = network(**options, dtype=dtype)
    for x in X, X[:1]:
        assert_close(in_onnx(net, tmp_path / "net.onnx", x), net.predict(x), 1e-5)


NO_MODULE = "exp", "sin", "top_k"
FORMULAS = {
    "tiny log1p": lambda xp, z: xp.log1p(1e-7 * z),
    "tiny expm1": lambda xp, z: xp.expm1(1e-7 * z),
    "rounding": lambda xp, z: xp.trunc(z) + xp.floor(z) * xp.ceil(z) + xp.round(z),
    "signs": lambda xp, z: xp.copysign(z + 1, z * 0) + xp.sign(z),
    "masks": lambda xp, z: xp.where(xp.greater(z, 0) & ~xp.greater_equal(z, 1) | (z != z), z, 2.0),
    "rows": lambda xp, z: xp.cos(z) - xp.min(z, axis=1, keepdims=True) + xp.ones_like(z),
    "units": lambda xp, z: xp.abs(z) ** 1.5 * xp.arange(z.shape[1], dtype=z.dtype),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_own_formulas_are_exported(tmp_path, name):
    net = MLP([5, 3], [Wrapped(FORMULAS[name])], seed=0, **REFERENCE)
    assert_close(in_onnx(net, tmp_path / "net.onnx"), net.predict(X), 1e-5)


@pytest.mark.parametrize("name", array_code.BY_ROWS)
def test_array_code_is_exported(tmp_path, name):
    def formula(xp, z):
        columns = array_code.BY_ROWS[name](xp, z)
        mixing = np.random.default_rng(0).normal(size=(columns.shape[1], 24))
        return xp.astype(columns @ mixing, z.dtype)

    net = MLP([5, 24], [Wrapped(formula)], seed=0, **REFERENCE)
    for x in X, X[:1]:
        assert_close(in_onnx(net, tmp_path / "net.onnx", x), net.predict(x), 1e-5)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [(lambda xp, z: np.sinc(z), "np.sinc"), (lambda xp, z: z - xp.max(z, axis=0), "other rows")],
)
def test_a_formula_that_cannot_be_exported_leaves_no_file(tmp_path, formula, reason):
    with pytest.raises(ValueError, match=f"cannot be exported.*{reason}"):
        MLP([5, 3], [Wrapped(formula)]).to_onnx(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@DTYPES
@pytest.mark.parametrize(
    "options",
    [{"activation": g} for g in (*ACTIVATIONS, ELU(0.5), LeakyReLU(0.3)) if g not in NO_MODULE]
    + OPTIONS,
    ids=str,
)
def test_pytorch_predicts_the_same_there_and_back(torch, options, dtype, tolerance):
    net = network(**options, dtype=dtype)
    model = net.to_torch()
    assert_close(model(torch.from_numpy(X.astype(dtype))), net.predict(X), tolerance)
    back = MLP.from_torch(model, **REFERENCE)
    assert (back.dtype, back._architecture.dropout) == (dtype, net._architecture.dropout)
    assert_close(back.predict(X), net.predict(X), tolerance)


def test_pytorch_shares_no_memory_draws_nothing_and_keeps_layers_frozen(torch):
    net, state = network(frozen=[0]), torch.get_rng_state()
    model, before = net.to_torch(), [np.array(x) for x in everything(net)]
    assert torch.equal(torch.get_rng_state(), state)
    assert [p.requires_grad for p in model.parameters()] == [False] * 2 + [True] * 4
    back = MLP.from_torch(model)
    for p in model.parameters():
        p.detach().zero_()
    assert_same_bits(everything(net), before)
    assert_same_bits(back.weights, net.weights)


def test_a_nested_model_of_logits_arrives_with_its_softmax(torch):
    nn = torch.nn
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(5, 4, bias=False), nn.BatchNorm1d(4, affine=False), nn.ReLU())
    model, x = nn.Sequential(nn.Flatten(), block, nn.Linear(4, 3)), torch.tensor(X).float()
    model(x)  # Moves the running statistics.
    net = MLP.from_torch(model, loss="cross_entropy", **REFERENCE)
    assert_close(net.predict(X), model.eval()(x).softmax(1), 1e-5)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda nn: nn.PReLU(), "PReLU.* has no place"),
        (lambda nn: nn.GELU(), "approximate='tanh'"),
        (lambda nn: nn.Softmax(0), "differs"),
        (lambda nn: nn.Softplus(2), "differs"),
        (lambda nn: nn.LayerNorm(4, 1e-3), "eps"),
        (lambda nn: nn.BatchNorm1d(4, track_running_stats=False), "running statistics"),
        (lambda nn: nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4)), "one kind of normalisation"),
        (lambda nn: nn.Linear(9, 4), "shape"),
        (lambda nn: [x := nn.ReLU(), x.register_forward_hook(print)][0], "hooks"),
    ],
)
def test_a_pytorch_model_that_would_change_is_refused(torch, middle, reason):
    nn = torch.nn
    with pytest.raises(ValueError, match=reason):
        MLP.from_torch(nn.Sequential(nn.Linear(5, 4), middle(nn), nn.Linear(4, 3)))


def test_what_a_sequential_cannot_hold_is_refused(torch):
    for options in {"residual": True}, *({"activation": g} for g in ("exp", Sine(), ELU(1, 2))):
        with pytest.raises(ValueError, match="Use to_onnx"):
            network(**options).to_torch()
    with pytest.raises(TypeError, match=r"Pass a torch\.nn\.Sequential"):
        MLP.from_torch(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="Leave out sizes and normalization"):
        MLP.from_torch(network().to_torch(), normalization="layer")


@DTYPES
@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        (MLPClassifier, np.array(["a", "b", "c"])[Y], {"activation": "logistic"}),
        (MLPClassifier, Y > 0, {"early_stopping": True, "validation_fraction": 0.3}),
        (MLPClassifier, problem("bits")[1], {"activation": "identity", "solver": "lbfgs"}),
        (MLPRegressor, problem("reals")[1], {"activation": "tanh", "solver": "sgd"}),
        (MLPRegressor, Y, {"loss": "poisson"}),
    ],
    ids=["labels", "binary", "multi-label", "reals", "counts"],
)
def test_a_scikit_learn_model_predicts_the_same_is_saved_and_trains_on(
    tmp_path, kind, y, options, dtype, tolerance
):
    x = pd.DataFrame(X.astype(dtype), columns=[*"abcde"])
    theirs = getattr(neural_network, kind.__name__)(
        hidden_layer_sizes=(4, 3), max_iter=5, random_state=0, **options
    ).fit(x, y)
    method = "predict_proba" if kind is MLPClassifier else "predict"
    expected = getattr(theirs, method)(x)
    a = MLP.from_sklearn(theirs, **REFERENCE).predict(x)
    assert_close(a, expected.reshape(len(x), -1)[:, -a.shape[1] :], tolerance)

    kind.from_sklearn(theirs).set_params(engine="reference").save(tmp_path / "model")
    ours = xpmlp.load(tmp_path / "model")
    assert theirs.get_params().items() <= ours.get_params().items()
    assert_close(getattr(ours, method)(x), expected, tolerance)
    assert ours.score(x, y) == pytest.approx(theirs.score(x, y), abs=1e-5)
    assert not np.array_equal(
        ours.set_params(warm_start=True).fit(x, y).coefs_[0], theirs.coefs_[0]
    )


def test_only_a_fitted_model_of_the_right_kind_arrives():
    with pytest.raises(NotFittedError):
        MLP.from_sklearn(neural_network.MLPRegressor())
    with pytest.raises(TypeError, match="Pass scikit-learn's MLPClassifier"):
        MLPClassifier.from_sklearn(neural_network.MLPRegressor(max_iter=1).fit(X, Y))


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("onnx", lambda path: classifier().to_onnx(path)),
        ("torch", lambda path: classifier().to_torch()),
        ("torch", MLP.from_torch),
        ("sklearn", MLP.from_sklearn),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, tmp_path, name, action):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{name}\]"'):
        action(tmp_path / "net.onnx")
