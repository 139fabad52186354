"""NVRTC needs no GPU. It compiles the benchmark's kernels for three generations of card."""

import re
from importlib.util import find_spec

import pytest

import xpmlp
from tests.cuda.builds import (
    SHARED_LIMITS,
    WORKLOADS,
    blocks_that_fit,
    built,
    launches_of,
    ptxas_log,
)
from tests.helpers import problem, row_weights
from xpmlp import MLP
from xpmlp.compiler.graph import BATCH
from xpmlp.engines import Launcher
from xpmlp.engines.cuda.build import build
from xpmlp.maths.schedules import WarmUp


@pytest.fixture(scope="module")
def nvrtc(needs):
    needs(find_spec("cuda") and find_spec("cuda.bindings"), "needs the nvrtc dependency group")
    from cuda.bindings import nvrtc

    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        needs(False, f"needs NVRTC: {error}")
    return nvrtc


def assert_compiles_with_no_spills(card, source):
    log, launches = ptxas_log(source, card), launches_of(source)
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert len(spills) > len(launches), log
    # CUDA's own float64 cosine has a frame, which it uses only for huge angles.
    allowed = {("40", "0")} if "trig_reduction_slowpathd" in log else set()
    assert set(spills) - allowed == {("0", "0")}, log
    assert max(launch.shared_bytes for launch in launches) <= SHARED_LIMITS[card]
    return log


@pytest.mark.parametrize("card", SHARED_LIMITS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_training_compiles_with_no_spills(nvrtc, name, card):
    assert_compiles_with_no_spills(card, built(name, card).source)


@pytest.mark.parametrize("name", ["tiny", "mnist", "wide", "field"])
@pytest.mark.parametrize(
    "options", [{"dtype": "float64"}, {"precision": "bfloat16", "training": False}], ids=str
)
def test_other_precisions_and_prediction_compile_with_no_spills(nvrtc, name, options):
    assert_compiles_with_no_spills("sm_90", built(name, **options).source)


class Built(Exception):
    """Carries a build out of the fit that asked for it."""


class BuildOnly:
    def start(self, job, traced):
        raise Built(build(traced, job.batch_size, None, SHARED_LIMITS["sm_90"]))

    function = start


def fit_with_sparse_input(x, y):
    x = pytest.importorskip("scipy.sparse").csr_array(x)
    MLP([300, 100, 3], loss="cross_entropy", engine="compiled").fit(x, y, batch_size=200)


def fit_with_dropout(x, y, schedule="one_cycle"):
    options = {"loss": "cross_entropy", "dropout": 0.5, "label_smoothing": 0.1}
    MLP([300, 100, 3], **options, engine="compiled").fit(x, y, batch_size=200, schedule=schedule)


def fit_with_a_nested_schedule(x, y):
    fit_with_dropout(x, y, WarmUp(then="step"))


def fit_with_more_parts(x, y, normalization="layer"):
    options = {"loss": "cross_entropy", "normalization": normalization, "residual": True}
    net = MLP([300, 64, 64, 3], **options, frozen=[0], engine="compiled")
    optimizer = xpmlp.RMSprop(clip_norm=1.0, ema=0.99)
    net.fit(x, y, optimizer=optimizer, batch_size=200, diagnostics=True)


def fit_with_batch_normalisation(x, y):
    fit_with_more_parts(x, y, "batch")


def input_gradients(x, y):
    MLP([300, 100, 3], loss="cross_entropy", engine="compiled").input_gradients(x)


def fit_with_given_orders_and_weight_sums(x, y):
    pytest.importorskip("sklearn")
    xpmlp.MLPClassifier(engine="compiled").fit(x, y, sample_weight=row_weights(len(x)))


@pytest.mark.parametrize(
    "fit",
    [
        fit_with_sparse_input,
        fit_with_dropout,
        fit_with_a_nested_schedule,
        fit_with_given_orders_and_weight_sums,
        fit_with_more_parts,
        fit_with_batch_normalisation,
        input_gradients,
    ],
)
def test_each_training_option_compiles_with_no_spills(nvrtc, monkeypatch, fit):
    monkeypatch.setattr(Launcher, "_compiled", lambda _: BuildOnly())
    with pytest.raises(Built) as stopped:
        fit(*problem("labels", 500, 300))
    assert_compiles_with_no_spills("sm_90", stopped.value.args[0].source)


@pytest.mark.parametrize(
    ("name", "launches", "products"),
    [
        ("tiny", 1, 0),
        ("tabular", 2, 0),
        ("deep", 6, 0),
        ("mnist", 5, 0),
        ("photos", 2, 0),
        ("field", 2, 0),
        ("wide", 6, 5),
        ("big", 8, 8),
    ],
)
def test_narrow_networks_are_fused_whole_and_wide_layers_go_to_cublaslt(name, launches, products):
    source = built(name).source
    fused = len(launches_of(source))
    assert (fused, len(source.sequence) - fused) == (launches, products)


@pytest.mark.parametrize("precision", [None, "tf32", "bfloat16"])
def test_two_of_fields_blocks_fit_a_multiprocessor_with_no_spills(nvrtc, precision):
    source = built("field", precision=precision).source
    log = assert_compiles_with_no_spills("sm_90", source)
    assert min(blocks_that_fit(launch, log) for launch in launches_of(source)) >= 2


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_tensor_cores_compile_for_the_first_card_that_has_them(nvrtc, precision):
    source = built("field", "sm_80", precision=precision).source
    assert_compiles_with_no_spills("sm_80", source)
    assert "multiply_on_tensor_cores<" in source.text


@pytest.mark.parametrize("name", ["deep", "mnist"])
def test_every_phase_with_a_product_has_100_blocks(name):
    partition = built(name).layout._partition
    cuts = [[partition.cuts[stage] for stage in phase] for phase in partition.phases]
    multiplying = [
        sum(cut.n_blocks for cut in phase if any(node.op == "fused" for node in cut.schemes))
        for phase in cuts
    ]
    assert multiplying.count(0) == 1  # It takes the last split product through the activation.
    assert min(filter(None, multiplying)) >= 100


@pytest.mark.parametrize(("name", "n_operands"), [("wide", 4), ("big", 6)])
def test_in_bfloat16_each_wide_activation_and_gradient_is_stored_once(name, n_operands):
    """Each wide layer has an x and a dz. Only cuBLASLt's own results are kept in float32."""
    plan = built(name, precision="bfloat16").plan
    kept = [node for node in plan.shared if node.rows is BATCH and node.cols >= 1000]
    rounded = [node for node in kept if node.dtype == "bfloat16"]
    assert len(rounded) == n_operands
    assert not {node.args[0] for node in rounded} & plan.shared
