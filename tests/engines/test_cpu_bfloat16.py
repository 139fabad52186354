"""`precision="bfloat16"` rounds the operands of wide products, and nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmlp
from tests.engines.jobs import fenced, graph_of
from tests.engines.test_cpu_networks import Experiment
from tests.helpers import assert_all_close, assert_close, assert_same_bits, parameters, problem
from xpmlp import MLP, SGD
from xpmlp.engines.cpu import pairs, target
from xpmlp.engines.cpu.engine import CpuEngine
from xpmlp.engines.interface import Job
from xpmlp.layers import Dense, Embedding, FourierFeatures

pytestmark = pytest.mark.usefixtures("guarded")

HALF = {"engine": "compiled", "precision": "bfloat16"}
SIZES = st.integers(32, 70) | st.sampled_from([95, 96, 97, 129, 1031])


@pytest.fixture(scope="module")
def instructions():
    if not pairs.has_instructions(target.host_target()):
        pytest.skip("this processor has no instructions for bfloat16")


def rounded(x):
    """To the nearest number with 8 significant bits, and in float64."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(256 * fraction) / 256, exponent)


def check_a_layers_three_products(n_rows, batch_size, inputs, outputs, kind):
    rng = np.random.default_rng(0)
    shapes = (n_rows, inputs), (n_rows, outputs), (inputs, outputs)
    x, dz, w = (fenced(rng.standard_normal(shape, np.float32)) for shape in shapes)

    def layer(values, batch, *, xp):
        x, dz = batch.rows_of(values["x"]), batch.rows_of(values["dz"])
        w, sums = values["w"], {"dw": values["dw"] + x.T @ dz} if kind == "state" else {}
        return {"z": x @ w, "dx": dz @ w.T, **sums, **({"w": w + 0} if sums else {})}

    def outcome(n_threads):
        job = Job(layer, {"x": x, "dz": dz}, {"w": w, "dw": 0 * w}, n_rows, batch_size)
        engine = CpuEngine(target.host_target(), n_threads, "bfloat16")
        run = engine.start(job, traced := graph_of(job, kind))
        run.set_constants(traced.constants)
        run.advance(job.steps_per_sweep)
        return [*run.results().values(), *run.state(["dw"] * (kind == "state")).values()]

    expected = [rounded(x) @ rounded(w), rounded(dz) @ rounded(w).T, rounded(x).T @ rounded(dz)]
    assert_all_close(alone := outcome(1), expected[: 3 if kind == "state" else 2], 1e-6)
    assert_same_bits(outcome(3), alone)


@settings(max_examples=15)
@given(SIZES, st.integers(0, 40), SIZES, SIZES, st.sampled_from(["state", "state", "borrowed"]))
def test_products_are_sums_in_float32_of_rounded_operands(
    instructions, eager_threads, batch_size, more_rows, inputs, outputs, kind
):
    check_a_layers_three_products(batch_size + more_rows, batch_size, inputs, outputs, kind)


@pytest.mark.parametrize(
    "parts", [{}, {"normalization": "batch", "residual": True, "dropout": 0.2}]
)
def test_training_stays_near_float32_with_the_same_bits_on_any_threads(
    instructions, eager_threads, parts
):
    x, y = problem("labels", 150, 37, 3)
    fit = {"optimizer": SGD(0.05), "epochs": 2, "batch_size": 67}
    experiment = Experiment([37, 65, 65, 3], ["gelu", "tanh", "softmax"], parts, x, y, fit)
    half, full = experiment.outcome(**HALF, n_threads=1), experiment.outcome(engine="compiled")
    assert_all_close(half, full, 1e-2)
    assert not np.array_equal(half[0], full[0])
    assert_same_bits(experiment.outcome(**HALF, n_threads=3), half)


def test_a_table_that_a_wide_layer_shares_is_read_right(instructions):
    def trained(**where):
        table = Embedding(301, 33)
        net = MLP.from_layers(1, [table, Dense(301, tied=table), "softmax"], seed=0, **where)
        ids = np.arange(301)
        net.fit(ids[:, None], ids, optimizer=SGD(0.1), epochs=1, batch_size=45)
        return [*net.parameters.values(), net.predict(ids[:, None])]

    assert_all_close(trained(**HALF), trained(engine="compiled"), 1e-2)


@pytest.mark.parametrize(("sizes", "batch_size"), [([31, 200, 31], 64), ([64, 64, 64], 31)])
def test_narrow_layers_and_small_batches_stay_in_float32(sizes, batch_size):
    x, y = problem("reals", 100, sizes[0], sizes[-1])
    nets = [MLP(sizes, seed=0, engine="compiled", precision=p) for p in (None, "bfloat16")]
    for net in nets:
        assert net.fit(x, y, epochs=1, batch_size=batch_size).precision == "float32"
    assert_same_bits(*map(parameters, nets))


def test_a_processor_without_the_instructions_stays_in_float32(monkeypatch):
    host = target.host_target()
    plain = target.Target(host.triple, "x86-64" if host.is_x86 else "generic", "", 16, 16, 2)
    monkeypatch.setattr(target, "host_target", lambda: plain)
    x, y = problem("reals", 100, 64, 64)
    nets = [MLP([64, 64], seed=0, engine="compiled", precision=p) for p in (None, "bfloat16")]
    for net in nets:
        assert net.fit(x, y, epochs=1, batch_size=50).precision == "float32"
    assert_same_bits(*map(parameters, nets))


def test_an_optimizers_own_products_stay_in_float32(instructions):
    x, y = problem("reals", 8, 64, 64)  # Too few rows for the layer's own products to be rounded.
    nets = [MLP([64, 64, 64], seed=0, engine="compiled", precision=p) for p in (None, "bfloat16")]
    for net in nets:
        net.fit(x, y, optimizer=xpmlp.Muon(), epochs=2)
        net.update(net.backprop(x, y), xpmlp.Muon())
    assert_same_bits(*map(parameters, nets))


def test_every_way_to_run_a_network_rounds(instructions):
    x = problem("reals", 64, 40, 48)[0].astype(np.float32)
    net = MLP([40, 48], ["identity"], seed=0, **HALF)
    expected = rounded(x) @ rounded(net.weights[0])

    @xpmlp.compile
    def forward(net, x, *, xp):
        return net.predict(x)

    for outputs in (
        net.predict(x),
        net.predict(np.tile(x, (100, 1)))[:64],
        net.forward(x).a[-1],
        forward(net, x),
        xpmlp.predict_many([net], x)[0],
    ):
        assert_close(outputs, expected, 1e-6)


def test_every_way_to_train_rounds_and_the_history_says_so(instructions):
    x, y = problem("reals", 64, 40, 48)
    alone, among, chunked = (MLP([40, 48], seed=0, **HALF) for _ in range(3))
    fit = {"epochs": 2, "batch_size": 32, "shuffle": False}
    histories = [alone.fit(x, y, **fit), *xpmlp.fit_many([among], x, y, **fit)]
    histories.append(chunked.fit([(x, y)], **fit))
    assert [history.precision for history in histories] == ["bfloat16"] * 3
    assert_same_bits(parameters(among), parameters(alone))
    assert MLP([40, 48], engine="compiled").fit(x, y, **fit).precision == "float32"


@pytest.mark.filterwarnings("ignore:.*Maximum iterations")
def test_an_estimator_rounds(instructions):
    pytest.importorskip("sklearn")
    x, y = (array.astype(np.float32) for array in problem("reals", 64, 40, 48))
    model = xpmlp.MLPRegressor(hidden_layer_sizes=(), max_iter=2, random_state=0, **HALF).fit(x, y)
    assert_close(
        model.predict(x), rounded(x) @ rounded(model.coefs_[0]) + model.intercepts_[0], 1e-6
    )


def test_a_tabular_estimator_rounds_and_is_saved_so(instructions, tmp_path):
    pytest.importorskip("sklearn"), pytest.importorskip("pandas")
    x, y = problem("reals", 300, 6, 1)
    model = xpmlp.TabularRegressor(epochs=1, n_members=1, **HALF).fit(x, y.ravel())
    model.save(path := tmp_path / "model")
    assert model.history_.precision == xpmlp.load(path).precision == "bfloat16"
    half, full = model.predict(x), model.set_params(precision=None).predict(x)
    assert 0 < np.abs(half - full).max() < 0.02


def test_the_angles_of_fourier_features_are_not_rounded(instructions):
    x, _ = problem("reals", 100, 37, 1)
    layers = [FourierFeatures(33, 10.0), Dense(33)]
    nets = [MLP.from_layers(37, layers, seed=0, **where) for where in (HALF, {})]
    assert_close(*(net.predict(x) for net in nets), 5e-3)
    assert [repr(net).endswith("float32, bfloat16 products>") for net in nets] == [True, False]
