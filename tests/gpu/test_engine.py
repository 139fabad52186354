"""The CUDA engine under suspicion: in memory that shows any trespass, and in any thread order."""

from contextlib import nullcontext
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tests import card
from tests.engines import test_array_code as code
from tests.engines import test_cpu_operations as operations
from tests.engines.jobs import advance, run, start
from tests.engines.test_cpu_networks import Experiment, assert_matches_reference, experiments
from tests.engines.test_cpu_programs import (  # noqa: F401
    test_a_program_gives_what_it_does_on_the_reference_engine,
    test_an_index_out_of_range_reads_the_last_row,
    test_assigned_state_is_used_by_the_next_step_and_the_rest_is_kept,
    test_new_layers_compile_with_no_change_to_the_compiler,
    test_two_states_can_swap,
)
from tests.engines.test_cpu_sparse import thinned, with_sparse_input
from tests.helpers import (
    CUDA,
    REFERENCE,
    assert_same_bits,
    classifier,
    parameters,
    problem,
    relative_error,
)
from tests.training.streams import assert_same_fit, cut, network
from tests.training.test_trainer import assert_follows_a_plain_loop
from xpmlp import MLP, SGD, Adam, RMSprop
from xpmlp.backend import NUMPY
from xpmlp.compiler.graph import ELEMENTWISE
from xpmlp.engines import Launcher
from xpmlp.engines.cuda import build, engine, launches, layout, methods
from xpmlp.engines.cuda.operations import OPERATIONS
from xpmlp.engines.interface import Job
from xpmlp.maths.schedules import StepDecay, WarmUp

GUARD, POISON = 256, 0xFF


@pytest.fixture(autouse=True)
def _guarded(cupy, monkeypatch):
    """Each array is allocated alone and full of NaN, and guards part the buffers of the arena."""
    aligned, usual_advance = layout.Layout._aligned, engine.CudaRun.advance

    def poisoned(size):
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
        memory.memset_async(POISON, size)
        return memory

    def checked(run, steps):
        usual_advance(run, steps)
        placed, arena = run._built.layout, run._arena.get()
        buffers = [*placed.named.values(), *placed._buffers.values()]
        for end in {placed.arena_bytes, *(b.offset for b in buffers if b.size and b.offset)}:
            assert (arena[end - GUARD : end] == POISON).all()

    monkeypatch.setattr(layout.Layout, "_aligned", lambda self, size: aligned(self, size) + GUARD)
    monkeypatch.setattr(engine.CudaRun, "advance", checked)
    build.build.cache_clear()
    usual = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(poisoned)  # For every thread, unlike `using_allocator`.
    yield
    cupy.cuda.set_allocator(usual)
    build.build.cache_clear()


@pytest.fixture(autouse=True)
def _host_jobs_on_the_card(gpu, monkeypatch):
    """The programs that test the CPU engine are started on the host. Compiled, they go here."""
    compiled = Launcher._compiled

    def chosen(launcher):
        if launcher.backend.on_gpu:
            return compiled(launcher)
        return FromHost(compiled(replace(launcher, backend=gpu)), gpu)

    monkeypatch.setattr(Launcher, "_compiled", chosen)


class FromHost:
    """An engine or a run on a card, whose methods take and give host arrays."""

    def __init__(self, inner, gpu):
        self._inner, self._gpu = inner, gpu

    def __getattr__(self, name):
        def method(*arguments):
            result = getattr(self._inner, name)(*(moved(x, self._gpu) for x in arguments))
            return FromHost(result, self._gpu) if name == "start" else moved(result, NUMPY)

        return method


def moved(value, backend):
    if isinstance(value, Job):
        return replace(
            value, **{x.name: moved(getattr(value, x.name), backend) for x in fields(Job)}
        )
    return {k: backend.asarray(x) for k, x in value.items()} if isinstance(value, dict) else value


@pytest.fixture
def builds(monkeypatch):
    """What the engine has built during the test."""
    monkeypatch.setattr(build.Build, "__repr__", object.__repr__)  # It would take hours to print.
    made = []
    monkeypatch.setattr(engine, "build", lambda *a: made.append(build.build(*a)) or made[-1])
    return made


def methods_of(built):
    nodes = built.layout._partition.plan
    nodes = [node for phase in nodes.phases for stage in phase for node in stage.nodes]
    found = {"resident" if built.resident else "phases"}
    found |= {"library" for node in nodes if node.op == "library"}
    found |= {f"{node.op} in chunks" for node in nodes if node.chunks}
    found |= {"in place" for node in nodes if node.op == "fused" and node.attr.in_place}
    local = built.layout._partition.plan.local
    return found | {"too wide" for node in local if built.layout[node].origin == "arena"}


def assert_right_in_any_order(experiment):
    outcome = experiment.outcome(**CUDA)
    assert_matches_reference(experiment, outcome)
    for order in "forwards", "backwards":
        with card.in_order(order) if card.is_present() else nullcontext():
            assert_same_bits(experiment.outcome(**CUDA), outcome)


@settings(
    max_examples=8,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(experiments())
def test_any_network_matches_the_reference_whatever_order_threads_run_in(experiment):
    assert_right_in_any_order(experiment)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "batch_size", "dtype", "expected"),
    [
        ([20, 12, 5], 70, 32, "float32", {"resident"}),
        ([57, 100, 2], 250, 200, "float32", {"phases"}),
        ([5003, 3, 2], 45, None, "float64", {"phases", "in place"}),
        ([9, 6, 3], 4700, 4100, "float64", {"fused in chunks", "fold in chunks", "in place"}),
        ([400, 380, 370, 10], 9, 5, "float64", {"library"}),
        ([3, 15001, 2], 5, 3, "float64", {"too wide"}),
    ],
)
def test_each_method_matches_the_reference(builds, sizes, n_rows, batch_size, dtype, expected):
    x, y = problem("labels", n_rows, sizes[0], sizes[-1])
    activations = ["tanh"] * (len(sizes) - 2) + ["softmax"]
    model = {"dtype": dtype, "input_scale": 1 / 255}
    fit = {"optimizer": Adam(eps=0.01), "epochs": 2, "batch_size": batch_size}
    experiment = Experiment(sizes, activations, model, np.abs(40 * x).astype("uint8"), y, fit)

    assert_right_in_any_order(experiment)
    assert methods_of(builds[0]) >= expected


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [(None, 0, 1e-5), ("tf32", 1e-5, 2e-3), ("bfloat16", 1e-4, 2e-2)],
)
def test_precision_is_asked_for_in_each_product_and_weights_stay_float32(
    request, monkeypatch, precision, least, most
):
    if precision:
        request.getfixturevalue("tensor_cores")
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda self, node: True)
    nets = classifier(**CUDA, precision=precision), classifier(**REFERENCE)
    for net in nets:
        net.fit(*problem(), optimizer=SGD(0.5), epochs=3, batch_size=8)

    assert nets[0].weights[0].dtype == np.float32
    assert least < relative_error(nets[0].weights[0], nets[1].weights[0]) < most


@pytest.mark.parametrize("resident", [True, False])
def test_200_steps_match_the_reference_and_a_resumed_fit_every_bit(builds, monkeypatch, resident):
    monkeypatch.setattr(build, "is_small", lambda *_: resident)
    whole, resumed = (classifier(**CUDA, dtype="float64") for _ in range(2))
    reference = classifier(engine="reference", dtype="float64")
    for net, fits in (whole, [50]), (resumed, [1, 20, 29]), (reference, [50]):
        for epochs in fits:
            net.fit(*problem(), epochs=epochs, batch_size=6)

    assert builds[0].resident == resident
    assert max(map(relative_error, parameters(whole), parameters(reference))) < 1e-8
    assert_same_bits(parameters(resumed), parameters(whole))


@pytest.mark.parametrize(
    ("sizes", "filled", "dtype"), [([300, 9, 2], 0.05, "float32"), ([1, 1], 0.0, "float64")]
)
def test_sparse_products_match_the_reference(sizes, filled, dtype):
    experiment = thinned(sizes, 45, filled, 20, Adam(eps=0.01), dtype=dtype)
    assert_right_in_any_order(with_sparse_input(experiment))


@pytest.mark.parametrize("resident", [True, False])
def test_dropout_smoothing_and_a_schedule_match_the_reference(builds, monkeypatch, resident):
    monkeypatch.setattr(build, "is_small", lambda *_: resident)
    model = {"dtype": "float64", "dropout": 0.6, "label_smoothing": 0.1}
    fit = {"optimizer": SGD(0.1, 0.9, weight_decay=0.1), "epochs": 3, "batch_size": 8}
    fit["schedule"] = "one_cycle" if resident else WarmUp(1, StepDecay(1, 0.5))
    experiment = Experiment([5, 7, 3], ["tanh", "softmax"], model, *problem(), fit)

    assert_right_in_any_order(experiment)
    assert builds[0].resident == resident


@pytest.mark.parametrize(("resident", "normalization"), [(True, "layer"), (False, "batch")])
def test_more_parts_match_the_reference(builds, monkeypatch, resident, normalization):
    monkeypatch.setattr(build, "is_small", lambda *_: resident)
    model = {"dtype": "float64", "normalization": normalization, "residual": True, "frozen": [2]}
    optimizer = RMSprop(0.01, eps=0.01, clip_norm=0.5, ema=0.9)
    fit = {"optimizer": optimizer, "epochs": 2, "batch_size": 7, "diagnostics": True}
    experiment = Experiment([5, 7, 7, 3], ["tanh", "tanh", "softmax"], model, *problem(), fit)

    assert_right_in_any_order(experiment)
    assert builds[0].resident == resident


def test_input_gradients_match_the_reference():
    nets = [classifier(**where, dtype="float64") for where in (CUDA, REFERENCE)]
    assert relative_error(*(net.input_gradients(problem()[0]) for net in nets)) < 1e-12


@pytest.mark.parametrize("resident", [True, False])
def test_given_orders_weight_sums_and_a_new_rate_follow_a_plain_loop(
    gpu, builds, monkeypatch, resident
):
    monkeypatch.setattr(build, "is_small", lambda *_: resident)
    assert_follows_a_plain_loop(Launcher(gpu, "compiled"))
    assert builds[0].resident == resident


@pytest.mark.parametrize("resident", [True, False])
def test_a_run_moves_from_chunk_to_chunk_and_replays_no_stale_graph(builds, monkeypatch, resident):
    monkeypatch.setattr(build, "is_small", lambda *_: resident)
    chunks, options = cut([16, 16, 5], *problem(rows=50)), {"epochs": 2, "batch_size": 4}
    net, reference = network(**CUDA), network()

    assert_same_fit(net, net.fit(chunks, **options), reference, reference.fit(chunks, **options))
    assert [built.resident for built in builds] == [resident]


def test_a_thread_that_takes_several_cells_at_once_takes_each_once(builds):
    def program(values, batch, *, xp):
        return {"w": 2 * values["w"] + 1, "r": 3 * batch.rows_of(values["w0"])}

    w = np.arange(5.0 * 1301).reshape(5, 1301)
    results = run(program, {"w0": w}, {"w": w}, engine="compiled", batch_size=3)

    assert "base + u * THREADS" in builds[0].source.text
    assert_same_bits([results["w"], results["r"]], [4 * w + 3, 3 * w])


def test_many_steps_go_in_one_graph_with_no_wait_between(software_card, cupy, monkeypatch):
    def program(values, batch, *, xp):
        total = values["total"] + xp.sum(batch.rows_of(values["x"]))
        return {"total": total, "log": total}

    monkeypatch.setattr(build, "is_small", lambda *_: False)
    monkeypatch.setattr(launches, "MOST_LAUNCHES_A_GRAPH", 16)
    job = Job(program, {"x": np.ones((17, 1))}, {"total": np.zeros(())}, 17, 2)
    with cupy.cuda.Stream(non_blocking=True):
        started = start(job, Launcher(NUMPY, "compiled"))
        advance(started, 9)
        with software_card.counting() as few:
            logs = advance(started, 18)
        with software_card.counting() as many:
            advance(started, 34)

    assert (few.graphs, many.graphs, many.launches, many.waits) == (2, 5, 0, few.waits)
    assert logs["log"].tolist() == (17 + np.cumsum([*[2] * 8, 1] * 2)).tolist()


def test_logs_longer_than_their_ring_come_back_whole(monkeypatch):
    def program(values, batch, *, xp):
        return {"log": xp.sum(batch.rows_of(values["x"]))}

    monkeypatch.setattr(engine, "LOG_LENGTH", 4)
    monkeypatch.setitem(layout.FIRST_ROWS, "log", "step.index % 4")
    job = Job(program, {"x": np.arange(11.0)[:, None]}, {}, 11, 1)
    started = start(job, Launcher(NUMPY, "compiled"))
    logs = [advance(started, steps)["log"].tolist() for steps in (3, 4, 4)]
    assert logs == [[0, 1, 2], [3, 4, 5, 6], [7, 8, 9, 10]]


def test_a_table_is_learnt_as_on_the_reference():
    tabular = pytest.importorskip("tests.tabular.cases")
    x, y = tabular.houses(100)
    found, expected = (
        tabular.regressor(epochs=2, n_threads=1, **where).fit(x, y).predict(x)
        for where in (CUDA, REFERENCE)
    )
    assert relative_error(found, expected) < 1e-3


def test_a_new_constant_needs_no_new_source(builds):
    for rate in 0.01, 0.02:
        MLP([5, 3], **CUDA).fit(*problem("reals"), optimizer=SGD(rate), epochs=1)
    assert builds[0].source.text == builds[1].source.text
    assert builds[0] is builds[1]


def test_every_operation_gives_what_numpys_does():
    def program(values, batch, *, xp):
        x, y, m, n = (batch.rows_of(values[name]) for name in data)
        results = {name: getattr(xp, name)(x) for name in operations.EXACT_UNARY + smooth}
        results |= {name: getattr(xp, name)(x, y) for name in [*operations.BINARY, *on_floats]}
        whole = operations.BINARY + operations.INTEGER
        results |= {f"whole {name}": getattr(xp, name)(m, n) for name in whole}
        return results | {"signs": xp.abs(~m) - -n, "masks": xp.where(~(x > 0) & (y > 0), x, y)}

    smooth, on_floats = (
        ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"],
        ["divide", "pow", "copysign"],
    )
    integers = np.array([0, 1, -1, 2, -7, 7, 31, 32, 64, 5, 99, -(2**31), 2**31 - 1])
    grids = *operations.pairs(operations.SPECIAL, "float32"), *operations.pairs(integers, "int32")
    data = dict(zip("xymn", grids, strict=True))

    actual, expected = (run(program, data, engine=name) for name in ("compiled", "reference"))

    assert OPERATIONS.keys() == ELEMENTWISE
    for name, value in expected.items():
        tolerance = 1e-6 if name in [*smooth, "pow"] else 0
        np.testing.assert_allclose(actual[name], value, rtol=tolerance, err_msg=name, strict=True)


@pytest.fixture(params=["resident", "phases"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr(build, "is_small", lambda *_: request.param == "resident")


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        *((code.test_array_code_gives_what_numpy_does, [name]) for name in code.BY_ROWS),
        (code.test_reductions_of_any_dtype_run_over_the_batch, []),
        (code.test_the_kth_largest_is_exact_among_ties_infinities_and_nan, [300, "float32"]),
        (code.test_the_kth_largest_is_exact_among_ties_infinities_and_nan, [3, "float64"]),
        *((code.test_a_table_trains_and_ids_out_of_range_add_to_no_row, x) for x in code.TABLES),
        (code.test_a_segment_sum_has_numpys_bits_on_any_number_of_threads, []),
        (code.test_an_index_out_of_range_stays_within_its_array, []),
        (code.test_state_can_be_rearranged_in_place, []),
    ],
)
def test_array_code_runs_as_on_the_cpu(check, arguments):
    check(*arguments)
