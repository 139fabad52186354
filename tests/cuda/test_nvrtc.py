"""NVRTC needs no GPU. It compiles the benchmark's kernels for three generations of card."""

import re
from importlib.util import find_spec

import numpy as np
import pytest

import xpmlp
from benchmarks.workloads import GPU
from tests.engines.jobs import graph_of
from tests.helpers import problem, row_weights
from xpmlp import MLP, SGD, Adam
from xpmlp.engines import Launcher, trees
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.build import build
from xpmlp.engines.cuda.engine import OPTIONS
from xpmlp.engines.interface import Job
from xpmlp.engines.traces import FlatProgram
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.maths.random import Deck
from xpmlp.maths.schedules import WarmUp
from xpmlp.training.steps import Predict, Train

SHARED_LIMITS = {"sm_75": 64 * 2**10, "sm_80": 163 * 2**10, "sm_90": 227 * 2**10}
WORKLOADS = {workload.name: workload for workload in GPU}


@pytest.fixture(scope="module")
def nvrtc(needs):
    needs(find_spec("cuda") and find_spec("cuda.bindings"), "needs the nvrtc dependency group")
    from cuda.bindings import nvrtc

    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        needs(False, f"needs NVRTC: {error}")
    return nvrtc


def built(name, card="sm_90", dtype="float32", precision=None, training=True):
    def like(*shape, dtype=dtype):
        return np.broadcast_to(np.zeros((), dtype), shape)

    workload = WORKLOADS[name]
    network = Architecture(workload.sizes, loss="cross_entropy", dtype=dtype).network()
    optimizer = Adam() if workload.adam else SGD()
    data = {"x": like(workload.rows, workload.sizes[0]), "y": like(workload.rows, 1, dtype="int32")}
    count, parameters = (
        like(dtype="int64"),
        {p.name: like(*p.shape) for p in network.layout.parameters},
    )
    state = {"parameters": parameters, "seed": count, "epoch": count}
    state["optimizer"] = OptimizerState(None, count, dict.fromkeys(optimizer.slots, parameters), {})
    state |= {"deck": Deck(count, count, count)} if workload.steps > 1 else {}
    step = Train(network, optimizer, accuracy=True) if training else Predict(network)
    job = Job(
        FlatProgram(step, state), data, trees.flatten(state), workload.rows, workload.batch_size
    )
    return build(graph_of(job), job.batch_size, precision, SHARED_LIMITS[card])


def assert_compiles_with_no_spills(nvrtc, card, source):
    # CuPy always adds the flag for denormals.
    options = [*OPTIONS, f"-arch={card}", "-ftz=true", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    log = log.decode()

    launches = [item for item in source.sequence if isinstance(item, Launch)]
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert len(spills) > len(launches), log
    # CUDA's own float64 cosine has a frame, which it uses only for huge angles.
    allowed = {("40", "0")} if "trig_reduction_slowpathd" in log else set()
    assert set(spills) - allowed == {("0", "0")}, log
    assert max(launch.shared_bytes for launch in launches) <= SHARED_LIMITS[card]


@pytest.mark.parametrize("card", SHARED_LIMITS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_training_compiles_with_no_spills(nvrtc, name, card):
    assert_compiles_with_no_spills(nvrtc, card, built(name, card).source)


@pytest.mark.parametrize("name", ["tiny", "mnist", "wide", "field"])
@pytest.mark.parametrize(
    "options", [{"dtype": "float64"}, {"precision": "bfloat16", "training": False}], ids=str
)
def test_other_precisions_and_prediction_compile_with_no_spills(nvrtc, name, options):
    assert_compiles_with_no_spills(nvrtc, "sm_90", built(name, **options).source)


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
    assert_compiles_with_no_spills(nvrtc, "sm_90", stopped.value.args[0].source)


@pytest.mark.parametrize(
    ("name", "launches", "products"),
    [
        ("tiny", 1, 0),
        ("tabular", 2, 0),
        ("deep", 2, 0),
        ("mnist", 2, 0),
        ("photos", 2, 0),
        ("field", 2, 0),
        ("wide", 6, 5),
        ("big", 8, 8),
    ],
)
def test_narrow_networks_are_fused_whole_and_wide_layers_go_to_cublaslt(name, launches, products):
    sequence = built(name).source.sequence
    fused = sum(isinstance(item, Launch) for item in sequence)
    assert (fused, len(sequence) - fused) == (launches, products)
