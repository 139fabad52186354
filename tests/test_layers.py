"""Networks made from layers, built in or a user's, do all that `MLP(sizes)` does."""

import copy
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmlp
from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    parameters,
    problem,
    row_weights,
)
from xpmlp import MLP, SGD, FormulaError, GradientError, check_gradients
from xpmlp.activations import Sin, TopK
from xpmlp.layers import (
    GLU,
    BatchNorm,
    Columns,
    Dense,
    Dropout,
    Embedding,
    FourierFeatures,
    LayerNorm,
    Parallel,
    Residual,
    RMSNorm,
)

X, Y = problem("reals")
X[:, :2] = np.random.default_rng(0).integers(6, size=(22, 2))


class Gate(xpmlp.Layer):
    def init(self, n_inputs, rng):
        return {"g": rng.uniform(0.5, 1.5, n_inputs)}

    def forward(self, x, p, context, *, xp):
        return x * p["g"], x

    def backward(self, dy, x, p, *, xp):
        return dy * p["g"], {"g": xp.sum(dy * x, axis=0)}


class Noisy(xpmlp.Layer):
    """It draws, keeps a running mean, has a scalar parameter, and adds both kinds of penalty."""

    untrained = ("level",)

    def __init__(self, strength=0.1):
        self.strength = strength

    def init(self, n_inputs, rng):
        return {"spread": 0.3, "level": np.zeros(n_inputs)}

    def forward(self, x, p, context, *, xp):
        noise = context.random.normal(x.shape) if context.training else xp.zeros_like(x)
        context.keep("level", 0.9 * p["level"] + 0.1 * xp.mean(x, axis=0))
        by_row = context.add_penalty(self.strength * x * x / 2)
        whole = context.add_penalty(p["spread"] ** 2)
        return x + p["spread"] * noise, (x, noise, by_row, whole)

    def backward(self, dy, saved, p, *, xp):
        x, noise, by_row, whole = saved
        dspread = xp.sum(dy * noise) + whole * 2 * p["spread"]
        return dy + by_row * self.strength * x, {"spread": dspread}


def tied():
    return [first := Dense(7), TopK(3), Dense(5, tied=first), Dense(3, bias=False, rate=0.5)]


def tabular():
    ids, numbers = [Columns(0, 2), table := Embedding(6, 4)], [Columns(2, 5), FourierFeatures(3)]
    return [Parallel([ids, numbers]), Dense(4), "tanh", Dense(6, tied=table), Dense(3)]


NETWORKS = {
    "design": lambda: [
        Gate(),
        Dense(6),
        Residual([LayerNorm(), Dense(9), "gelu", Dense(6)]),
        Dense(3),
    ],
    "gated": lambda: [Dropout(0.2), Dense(8), GLU("silu"), RMSNorm(), Dense(3), Sin(2.0)],
    "shared": lambda: [Dense(4), *[Dense(4), "tanh"] * 2, BatchNorm(), Dense(3)],
    "own": lambda: [Parallel([Noisy(), "identity", [Dense(2), Noisy(0.5)]]), Dense(3)],
    "tied": tied,
    "tabular": tabular,
}
FORMULAS = {"Gate": Gate, "Noisy": Noisy}
each_network = pytest.mark.parametrize("name", NETWORKS)


def made(name, **options):
    return MLP.from_layers(5, NETWORKS[name](), **{"seed": 0, "dtype": "float64", **options})


@each_network
def test_gradients_match_central_differences(name):
    assert check_gradients(made(name, l2=0.1)) < 1e-6


@each_network
def test_every_call_matches_the_numpy_reference(name, elsewhere):
    def outcome(net):
        options = {"sample_weight": row_weights(), "validation_data": (X, Y), "diagnostics": True}
        history = net.fit(X, Y, optimizer=SGD(0.01, 0.9), epochs=2, batch_size=8, **options)
        for _ in range(2):
            step = net.backward(cache := net.forward(X), cache.a[-1] - Y)
            net.update(whole := net.backprop(X, Y), SGD(0.01))
        figures = history.loss, history.validation_loss, whole.loss, *step.gradients.values()
        seen = net.predict(X), net.input_gradients(X, Y), *net.hidden_activations(X)
        return [*parameters(net), *figures, *seen]

    found, expected = outcome(made(name, **elsewhere)), outcome(made(name, **REFERENCE))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(xpmlp.backend.to_numpy(one), other, 1e-9, 1e-10)


@each_network
def test_a_checkpoint_resumes_to_the_same_bits_and_shares_what_it_shared(name, tmp_path):
    options = {"optimizer": xpmlp.Muon(0.01, ema=0.9), "batch_size": 8}
    (whole := made(name, frozen=[0], **REFERENCE)).fit(X, Y, epochs=4, **options)
    made(name, frozen=[0], **REFERENCE).fit(X, Y, epochs=2, checkpoint=tmp_path / "net", **options)
    (net := xpmlp.load(tmp_path / "net", formulas=FORMULAS)).fit(
        X, Y, epochs=4, resume=True, **options
    )

    assert (str(net), [*net.parameters]) == (str(whole), [*whole.parameters])
    for twin in net, pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        twin.frozen = []
        assert_same_bits(parameters(twin), parameters(whole))
        assert_same_bits([twin.predict(X)], [whole.predict(X)])


@each_network
def test_onnx_predicts_the_same(name, tmp_path):
    runtime, net = pytest.importorskip("onnxruntime"), made(name, dtype="float32")
    net.to_onnx(path := tmp_path / "net.onnx")
    [a] = runtime.InferenceSession(path).run(None, {"x": X.astype("float32")})
    assert_close(a, net.predict(X), 1e-5)


def test_a_list_of_dense_layers_is_the_same_model_as_their_sizes(where):
    nets = (
        MLP([5, 7, 4, 3], ["relu", "tanh", "softmax"], seed=0, **where),
        MLP.from_layers(
            5, [Dense(7), "relu", Dense(4), "tanh", Dense(3), "softmax"], seed=0, **where
        ),
    )
    for net in nets:
        net.frozen = [1]
        net.fit(*problem(), epochs=2, batch_size=8)
    assert nets[0].sizes == nets[1].sizes
    assert_same_bits(*map(parameters, nets))


LEAVES = st.sampled_from([Gate, LayerNorm, RMSNorm, Noisy, lambda: "tanh", lambda: Dropout(0.3)])
BLOCKS = st.recursive(
    LEAVES.map(lambda kind: kind()),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(Residual)
        | st.lists(inner, min_size=1, max_size=3).map(lambda parts: [Parallel(parts), Dense(5)])
        | inner.filter(lambda part: "Noisy" not in repr(part)).map(lambda part: [part, part])
    ),
    max_leaves=4,
)


@settings(max_examples=15)
@given(BLOCKS)
def test_any_nesting_has_the_right_gradients(block):
    assert check_gradients(MLP.from_layers(5, [Dense(5), block, Dense(2)], seed=0)) < 1e-6


def test_chunks_and_sparse_input_train_as_arrays_do():
    sparse, options = pytest.importorskip("scipy.sparse"), {"epochs": 2, "shuffle": False}
    nets = [made("tied") for _ in range(3)]
    for net, data in zip(
        nets, [(X, Y), ([(X[:9], Y[:9]), (X[9:], Y[9:])],), (sparse.csr_array(X), Y)], strict=True
    ):
        net.fit(*data, **options)
        assert_all_close(parameters(net), parameters(nets[0]), 1e-10)
    with pytest.raises(TypeError, match="only a Dense layer reads"):
        made("design").predict(sparse.csr_array(X))


def test_a_penalty_is_part_of_the_training_loss_alone():
    net = MLP.from_layers(5, [Noisy(0.2), Dense(3)], dtype="float64", seed=0)
    net.parameters["spread[0]"], s = np.array(0.0), row_weights()
    history = net.fit(
        X, Y, optimizer=SGD(0.0), epochs=1, sample_weight=s, validation_data=(X, Y, s)
    )
    penalty = np.average(0.1 * (X * X).sum(axis=1), weights=s)
    assert_close(history.loss[0] - history.validation_loss[0], penalty, 1e-12)
    assert_close(net.parameters["level[0]"], 0.1 * X.mean(axis=0), 1e-12)


def test_a_layers_random_numbers_have_their_distribution():
    random = xpmlp.maths.random.StepRandom(np, np.int64(1), np.int64(0), np.arange(2000))
    uniform, normal = random.uniform((2000, 500)), random.normal((2000, 500))
    assert 0 < uniform.min() < uniform.max() < 1
    assert np.abs(np.histogram(uniform, 10)[0] / 1e5 - 1).max() < 0.015
    moments = [np.mean(normal.astype(float) ** power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.03)


def test_a_dense_layers_rate_and_init_are_its_own():
    layers = [Dense(4, rate=0.5, init=lambda rng, shape: np.ones(shape)), Dense(3)]
    net = MLP.from_layers(5, layers, init="small_normal", dtype="float64")
    before, step = parameters(net), net.backprop(X, Y)
    net.update(step, SGD(0.1))
    assert (before[0] == 1).all()
    assert np.abs(before[1]).max() < 0.1
    assert_all_close(net.weights, [1 - 0.05 * step.dw[0], before[1] - 0.1 * step.dw[1]], 1e-12)


def test_parameters_show_the_same_arrays_as_the_lists_and_can_be_assigned():
    net, other = made("design"), made("design", seed=1)
    assert net.parameters["weights[1]"] is net.weights[1]
    assert net.parameters["g[0]"] is net.norms["g[0]"]
    net.parameters = {name: array.tolist() for name, array in other.parameters.items()}
    assert_same_bits([net.predict(X)], [other.predict(X)])
    with pytest.raises(ValueError, match=r"cannot have, g\[0\]"):
        net.parameters = {k: x for k, x in other.parameters.items() if k != "g[0]"}


def test_printing_numbers_the_layers_as_freezing_does():
    assert str(made("design", frozen=[1])).splitlines() == [
        "layer  inputs  outputs  parameters  is",
        "    0       5        5           5  Gate",
        "    1       5        6          36  Dense(6), (frozen)",
        "    2       6        6         135  Residual(LayerNorm, Dense(9), GELU, Dense(6))",
        "    3       6        3          21  Dense(3), Identity",
        "197 parameters in float64, of which 161 are trained; loss: SquaredError",
    ]


def spoilt(forward=lambda y, xp: y, backward=lambda dx, dp, xp: (dx, dp)):
    class Spoilt(Gate):
        def forward(self, x, p, context, *, xp):
            y, saved = super().forward(x, p, context, xp=xp)
            return forward(y, xp) if context.training else y, saved

        def backward(self, dy, x, p, *, xp):
            return backward(*super().backward(dy, x, p, xp=xp), xp)

    return Spoilt()


class Summing(xpmlp.Activation):
    def forward(self, z, *, xp):
        return z

    def backward(self, dy, z, y, *, xp):
        return xp.sum(dy, axis=1, keepdims=True)


class Stepping(Summing):
    def forward(self, z, *, xp):
        return z > 0


FAULTS = {
    "Spoilt.forward gave y of shape": spoilt(lambda y, xp: y[:, :2]),
    "Spoilt.forward gave y of dtype": spoilt(lambda y, xp: xp.astype(y, xp.int32)),
    "Spoilt.backward gave no pair": spoilt(backward=lambda dx, dp, xp: dx),
    "Spoilt.backward gave dx as None": spoilt(backward=lambda dx, dp, xp: (None, dp)),
    "Spoilt.backward gave dx of shape": spoilt(backward=lambda dx, dp, xp: (dp["g"], dp)),
    "gradients for ['h']. Return a dict with ['g']": spoilt(
        backward=lambda dx, dp, xp: (dx, {"h": dp["g"]})
    ),
    "Spoilt.backward gave the gradient 'g' of shape": spoilt(
        backward=lambda dx, dp, xp: (dx, {"g": dx})
    ),
    "Summing.backward gave dz of shape": Summing(),
    "Stepping.forward gave y of dtype": Stepping(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_broken_contract_is_named_before_any_weight_changes(message, where):
    before = parameters(net := MLP.from_layers(5, [Dense(4), FAULTS[message], Dense(3)], **where))
    with pytest.raises(FormulaError, match=re.escape(message)):
        net.fit(X, Y)
    assert_same_bits(parameters(net), before)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda dx, dp, xp: (2 * dx, dp), "dx"),
        (lambda dx, dp, xp: (dx, {"g": 0 * dp["g"]}), "gradient 'g'"),
    ],
)
def test_check_gradients_names_the_faulty_layer(backward, message):
    layer = spoilt(backward=backward)
    for subject in layer, MLP.from_layers(5, [Gate(), Residual([layer, "tanh"]), Dense(3)]):
        with pytest.raises(GradientError, match=f"^Spoilt.backward's {message} is wrong"):
            check_gradients(subject)


@pytest.mark.parametrize("bad", [6, -1, 2.5])
@pytest.mark.parametrize("rows", [22, 1100])
def test_an_id_out_of_range_is_an_error(bad, rows, where):
    net, x, y = made("tabular", **where), np.resize(X, (rows, 5)), np.resize(Y, (rows, 3))
    calls = net.predict, net.forward, lambda x: net.fit(x, y), lambda x: net.fit([(x, y)])
    net.predict(x), net.forward(x)
    x[-1, 1] = bad
    for call in calls:
        with pytest.raises(ValueError, match=rf"x\[{rows - 1}, 1\] is {bad}.*from 0 to 5"):
            call(x)


def test_an_id_that_the_network_computes_is_checked_too(where):
    net = MLP.from_layers(2, ["relu", Embedding(5, 2), TopK(1), Dense(3)], **where)
    before = parameters(net)
    with pytest.raises(ValueError, match="id for an Embedding is out of range"):
        net.predict(X[:, :2])
    with pytest.raises(xpmlp.DivergenceError, match="id for an Embedding is out of range"):
        net.fit(X[:, :2], Y)
    assert_same_bits(parameters(net), before)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "Pass a list"),
        ([Dense], r"Pass Dense\(...\)"),
        ([8, "relu", 3], r"Pass Dense\(8\)"),
        (["relu"], "anything to train"),
        ([Dense(3), "rleu"], "'rleu' is unknown"),
        ([Dense(1), "softmax"], "softmax over 1 unit"),
        ([Residual([Dense(3)])], r"End it in Dense\(5\)"),
        ([Dense(8), "relu"] * 2, "make a new layer for each place"),
        ([Dense(5, tied=Dense(3))], "tied to no earlier"),
        ([GLU(), Dense(1)], "cannot halve 5"),
        ([Columns(2, 9), Dense(1)], "has only 5 inputs"),
    ],
)
def test_a_list_that_makes_no_network_is_refused(layers, message):
    with pytest.raises(ValueError, match=message):
        MLP.from_layers(5, layers)


class Shift(Gate):
    def forward(self, x, p, context, *, xp):
        return x + p["g"], None

    def backward(self, dy, saved, p, *, xp):
        return dy, {"g": xp.sum(dy, axis=0)}


def test_every_array_of_a_step_is_its_own(where):
    net = MLP.from_layers(5, [Dense(4), Shift(), "tanh", Dense(5)], dtype="float64", **where)
    for _ in range(2):
        step = net.backprop(X, X)
        arrays = [step.x, step.dx, *step.z, *step.a, *step.dz, *step.da, *step.gradients.values()]
        before = [array.copy() for array in arrays]
        for array in arrays:
            array *= 0.5
        assert_same_bits(arrays, [0.5 * array for array in before])


def test_backward_is_deaf_to_edits_of_the_outputs_and_of_the_batch(where):
    net = MLP([5, 4, 5], ["tanh", "sigmoid"], dtype="float64", **where)
    for _ in range(2):
        cache = net.forward(batch := X.copy())
        expected = net.backward(cache, X).gradients.values()
        for array in batch, *cache.z, *cache.a:
            array -= 1
        assert_same_bits(net.backward(cache, X).gradients.values(), expected)


def test_a_layer_that_keeps_statistics_may_stand_in_only_one_place(where):
    norm = BatchNorm()
    with pytest.raises(FormulaError, match="Make a new layer for each"):
        MLP.from_layers(5, [norm, Dense(5), norm], **where).fit(X, X, epochs=1)


def test_a_sum_of_steps_has_the_mean_of_their_statistics(where):
    net = MLP.from_layers(5, [BatchNorm()], dtype="float64", **where)
    net.update(sum(net.backprop(X + shift, X) for shift in (50, 10, 0)), SGD(0.0))
    assert_close(net.parameters["mean[0]"], 0.1 * (X.mean(axis=0) + 20), 1e-12)


class Jitter(xpmlp.Layer):
    def __init__(self, shape):
        self.shape = shape

    def forward(self, x, p, context, *, xp):
        if context.training:
            x = x + xp.sum(context.random.normal(self.shape(x)), axis=-1)
        return x, None

    def backward(self, dy, saved, p, *, xp):
        return dy, {}


def test_a_layers_noise_has_the_shape_asked_for_or_is_refused(where):
    def noise(shape, **options):
        return MLP.from_layers(5, [Jitter(shape), Dense(1)], seed=0, **options).forward(X).a[0]

    found = noise(lambda x: (*x.shape, 2), **where)
    assert_close(found, noise(lambda x: (*x.shape, 2), **REFERENCE), 1e-5)
    assert len(np.unique((found - X).round(4))) > 100
    for shape in (), (1, 5, 2):
        with pytest.raises(FormulaError, match="not for each row"):
            noise(lambda x, shape=shape: shape, **where)


def test_a_first_layer_that_builds_on_dense_gets_its_dx(where):
    class Doubled(Dense):
        def forward(self, x, p, context, *, xp):
            return super().forward(2 * x, p, context, xp=xp)

        def backward(self, dz, saved, p, *, xp):
            dx, gradients = super().backward(dz, saved, p, xp=xp)
            return 2 * dx, gradients

    nets = [MLP.from_layers(5, [kind(5)], seed=0, **where) for kind in (Doubled, Dense)]
    for net, x in zip(nets, (X, 2 * X), strict=True):
        net.fit(x, X, epochs=2)
    assert_all_close(*map(parameters, nets), 1e-5)
