"""Each way of multiplying, at awkward sizes, in guarded memory and in any order of threads.

The sizes at which the engine changes its method are lowered, so that small matrices reach each.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests import card
from tests.engines.jobs import advance, start
from tests.engines.test_cpu_networks import Experiment
from tests.engines.test_cpu_sparse import thinned, with_sparse_input
from tests.gpu.test_engine import _guarded, assert_right_in_any_order, builds  # noqa: F401
from tests.helpers import assert_same_bits, problem
from xpmlp import SGD, Adam
from xpmlp.engines import Launcher
from xpmlp.engines.cuda import build, methods, partition
from xpmlp.engines.cuda.tiling import Panels
from xpmlp.engines.interface import Job
from xpmlp.exactness import exact_products


@pytest.fixture
def _few_blocks(monkeypatch):
    """A batch of 150 rows then goes as a huge one does: in chunks, and 64 rows at a time."""
    for module in methods, partition:
        monkeypatch.setattr(module, "BLOCKS_WANTED", 2)
    monkeypatch.setattr(methods, "MOST_CHUNKS", 2)
    monkeypatch.setattr(methods, "ONE_BLOCK_READS", 0)
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda *_: False)
    monkeypatch.setattr(build, "is_small", lambda *_: False)


@pytest.fixture
def _any_product_is_split(monkeypatch):
    monkeypatch.setattr(methods, "SPLIT_BYTES", 0)
    monkeypatch.setattr(build, "is_small", lambda *_: False)


@pytest.fixture
def cuts(builds):  # noqa: F811
    return lambda: list(builds[0].layout._partition.cuts.values())


def products(values, batch, *, xp):
    """A dense layer's three products, and the sums of its rows."""
    x, dz, w = batch.rows_of(values["x"]), batch.rows_of(values["dz"]), values["w"]
    sums = {"dw": values["dw"] + x.T @ dz, "db": values["db"] + xp.sum(dz, axis=0)}
    return {"z": x @ w, "dx": dz @ w.T, **sums}


def multiplied(gpu, x, dz, w, batch_size, precision=None):
    state = {"w": w, "dw": np.zeros_like(w), "db": np.zeros_like(w[0])}
    data, state = ({k: gpu.asarray(a) for k, a in d.items()} for d in ({"x": x, "dz": dz}, state))
    job = Job(products, data, state, len(x), batch_size)
    run = start(job, Launcher(gpu, "compiled", precision=precision))
    advance(run, job.steps_per_sweep)
    found = run.results() | run.state()
    return [found[name].get() for name in ("z", "dx", "dw", "db")]


def assert_exact(gpu, inputs, outputs, n_rows, batch_size, dtype="float32", precision=None):
    """Small whole numbers are exact in every precision, and their sums in any order."""
    rng = np.random.default_rng(0)
    shapes = (n_rows, inputs), (n_rows, outputs), (inputs, outputs)
    x, dz, w = (rng.integers(-9, 10, shape).astype(dtype) for shape in shapes)
    for order in card.ORDERS:
        with card.in_order(order) if card.is_present() else nullcontext():
            found = multiplied(gpu, x, dz, w, batch_size, precision)
        for actual, expected in zip(found, [x @ w, dz @ w.T, x.T @ dz, dz.sum(0)], strict=True):
            np.testing.assert_array_equal(actual, expected, order, strict=True)


WIDTHS = st.integers(1, 70) | st.integers(1, 18).map(lambda n: 4 * n)


@pytest.mark.usefixtures("_few_blocks")
@settings(
    max_examples=6,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(WIDTHS, WIDTHS, st.integers(1, 150), st.integers(0, 9), st.sampled_from(["f4", "f8"]))
def test_any_product_is_exact(gpu, inputs, outputs, batch_size, more, dtype):
    assert_exact(gpu, inputs, outputs, batch_size + more, batch_size, dtype)


@pytest.mark.usefixtures("_few_blocks")
@pytest.mark.parametrize(
    ("inputs", "outputs", "dtype"),
    [(64, 64, "float32"), (36, 19, "float32"), (17, 68, "float32"), (34, 22, "float64")],
)
def test_products_with_weights_in_shared_memory_are_exact(gpu, cuts, inputs, outputs, dtype):
    assert_exact(gpu, inputs, outputs, 153, 150, dtype)
    assert sum(x.staged_bytes > 0 for cut in cuts() for x in cut.schemes.values()) == 2


def on_tensor_cores(cuts):
    return sum(isinstance(x.tiling, Panels) for cut in cuts for x in cut.schemes.values())


@pytest.mark.usefixtures("_few_blocks", "tensor_cores")
@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "batch_size"),
    [(64, 32, 150), (67, 70, 150), (16, 21, 37), (36, 132, 131)],
)
def test_products_on_tensor_cores_are_exact(gpu, cuts, inputs, outputs, batch_size, precision):
    assert_exact(gpu, inputs, outputs, batch_size + 3, batch_size, precision=precision)
    assert on_tensor_cores(cuts()) == 3


@pytest.mark.usefixtures("_few_blocks", "tensor_cores")
@pytest.mark.parametrize(("precision", "bits"), [("tf32", 11), ("bfloat16", 8)])
def test_tensor_cores_round_to_the_nearest_and_keep_a_nan_in_its_row(gpu, precision, bits):
    x = np.random.default_rng(0).standard_normal((40, 16), np.float32)
    x[7] = np.nan
    z, *_ = multiplied(gpu, x, x, np.eye(16, dtype="float32"), 40, precision)
    fraction, exponent = np.frexp(x)
    np.testing.assert_array_equal(z, np.ldexp(np.rint(fraction * 2**bits), exponent - bits))


@pytest.mark.usefixtures("_few_blocks")
@pytest.mark.parametrize(("outputs", "dtype"), [(15, "float32"), (16, "float64")])
def test_a_narrow_or_float64_product_ignores_the_precision(gpu, outputs, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(x, dtype) for x in ((64, 32), (64, outputs), (32, outputs))]
    assert_same_bits(multiplied(gpu, *arrays, 64, "bfloat16"), multiplied(gpu, *arrays, 64))


@pytest.mark.usefixtures("_few_blocks")
def test_an_exact_product_ignores_the_precision(gpu):
    def program(values, batch, *, xp):
        with exact_products():
            return {"z": batch.rows_of(values["x"]) @ values["w"]}

    x = np.random.default_rng(0).standard_normal((64, 32), np.float32)
    job = Job(program, {"x": gpu.asarray(x)}, {"w": gpu.asarray(np.eye(32, dtype="f4"))}, 64, 64)
    advance(run := start(job, Launcher(gpu, "compiled", precision="bfloat16")), 1)
    np.testing.assert_array_equal(run.results()["z"].get(), x)


@pytest.mark.usefixtures("_any_product_is_split")
@pytest.mark.parametrize(
    ("inputs", "outputs", "batch_size", "dtype"),
    [(64, 36, 9, "float32"), (33, 131, 1, "float32"), (50, 47, 20, "float64")],
)
def test_split_products_are_exact(gpu, cuts, inputs, outputs, batch_size, dtype):
    assert_exact(gpu, inputs, outputs, batch_size + 2, batch_size, dtype)
    assert max(cut.parts for cut in cuts()) == max(inputs, outputs) // 16


def experiment_with(sizes, n_rows, batch_size, **model):
    activations = ["gelu"] * (len(sizes) - 2) + ["softmax"]
    fit = {"optimizer": Adam(eps=0.01), "epochs": 1, "batch_size": batch_size}
    return Experiment(sizes, activations, model, *problem("labels", n_rows, sizes[0], 3), fit)


@pytest.mark.usefixtures("_any_product_is_split")
@pytest.mark.parametrize(
    "model",
    [
        {"dtype": "float32", "dropout": 0.3, "normalization": "layer"},
        {"dtype": "float64", "residual": True, "normalization": "batch"},
    ],
    ids=str,
)
def test_a_network_with_split_products_matches_the_reference(cuts, model):
    assert_right_in_any_order(experiment_with([7, 12, 37, 37, 3], 27, 21, **model))
    assert sum(cut.parts > 1 for cut in cuts()) == 4  # Those that give 37 columns.


@pytest.mark.usefixtures("_any_product_is_split")
def test_split_products_share_a_stage_with_sums_in_chunks(cuts, monkeypatch):
    monkeypatch.setattr(methods, "ONE_BLOCK_READS", 0)
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda *_: False)
    assert_right_in_any_order(experiment_with([5, 36, 40, 3], 27, 22, dtype="float64"))
    assert any(cut.parts > 1 and any(k[0].chunks for k in cut.kernels) for cut in cuts())


@pytest.mark.usefixtures("_any_product_is_split")
def test_what_comes_before_a_split_product_can_be_a_result(gpu, cuts):
    def program(values, batch, *, xp):
        a = 2 * batch.rows_of(values["x"])
        return {"a": a, "z": a @ values["w"]}

    x, w = np.arange(90.0).reshape(9, 10), np.arange(400.0).reshape(10, 40)
    job = Job(program, {"x": gpu.asarray(x)}, {"w": gpu.asarray(w)}, 9, 9)
    advance(run := start(job, Launcher(gpu, "compiled")), 1)
    assert_same_bits([run.results()[name].get() for name in "az"], [2 * x, 2 * x @ w])
    assert cuts()[0].parts == 2


@pytest.mark.usefixtures("_few_blocks")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_network_that_goes_by_runs_of_cells_matches_the_reference(builds, dtype):  # noqa: F811
    assert_right_in_any_order(experiment_with([20, 32, 36, 3], 153, 150, dtype=dtype, dropout=0.2))
    first = len(builds)  # In float64, an sm_75 has room for runs only with fewer layers.
    assert_right_in_any_order(experiment_with([8, 64, 3], 153, 150, dtype=dtype, dropout=0.2))
    assert "w0.at[u]" in builds[first].source.text


def test_data_that_begins_anywhere_is_read_with_no_misaligned_run(gpu):
    def program(values, batch, *, xp):
        x = batch.rows_of(values["x"])
        return {"z": (x + 1) @ values["w"], "in place": x @ values["w"]}

    flat, w = np.arange(1 + 4 * 512, dtype="float32") % 7, np.ones((512, 4), "float32")
    data = {"x": gpu.asarray(flat)[1:].reshape(4, 512)}
    advance(
        run := start(Job(program, data, {"w": gpu.asarray(w)}, 4, 4), Launcher(gpu, "compiled")), 1
    )
    x = flat[1:].reshape(4, 512)
    assert_same_bits([run.results()[k].get() for k in ("z", "in place")], [(x + 1) @ w, x @ w])


@pytest.mark.parametrize(
    ("sizes", "n_rows", "filled", "optimizer"),
    [([261, 3], 290, 0.03, SGD(0.1)), ([5, 259], 7, 1.0, SGD(0.1, clip_norm=0.1))],
)
def test_sparse_gradients_match_the_reference_past_a_block_of_rows_or_of_units(
    sizes, n_rows, filled, optimizer
):
    experiment = thinned(sizes, n_rows, filled, n_rows - 2, optimizer, dtype="float64")
    experiment = replace(experiment, fit=experiment.fit | {"epochs": 1})
    assert_right_in_any_order(with_sparse_input(experiment))
