"""Models share their process well: with threads, forks and Numba, and over hundreds of fits."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xpmlp
from tests import scenarios
from tests.helpers import assert_same_bits, on_posix, on_windows, problem
from tests.scenarios import assert_survives
from xpmlp import MLP, SGD, Adam

pytest.importorskip("llvmlite")
pytest.importorskip("sklearn")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux about the process")

X, Y = problem("labels", 400, 200, 3)


@pytest.fixture(params=["MLP", "MLPClassifier", "MLPRegressor"])
def fitted(request):
    """A function that fits a new model, with enough work for helper threads."""

    def fit(seed=0):
        if request.param == "MLP":
            net = MLP([200, 300, 3], loss="cross_entropy", seed=seed, engine="compiled")
            net.fit(X, Y, optimizer=Adam(1e-3), epochs=2, batch_size=200)
            return net
        options = {"max_iter": 2, "random_state": seed, "engine": "compiled", "dtype": "float32"}
        return getattr(xpmlp, request.param)(hidden_layer_sizes=300, **options).fit(X, Y)

    return fit


@pytest.fixture
def restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def outputs(model, x=X):
    return getattr(model, "predict_proba", model.predict)(x)


def test_many_threads_can_predict_with_one_model(fitted, restless_threads):
    model, inputs = fitted(), [X[i : i + (1, 7, 250)[i % 3]] for i in range(150)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda x: outputs(model, x), inputs))
    assert_same_bits(actual, [outputs(model, x) for x in inputs])


def test_many_threads_can_each_fit_a_model(fitted, restless_threads):
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda seed: outputs(fitted(seed)), range(8)))
    assert_same_bits(actual, [outputs(fitted(seed)) for seed in range(8)])


@on_posix
def test_a_fork_can_fit_even_if_it_came_in_the_middle_of_a_fit():
    assert_survives(scenarios.fork_during_and_after_fits)


@on_posix
def test_a_fork_can_fit_even_if_it_came_in_the_middle_of_a_compilation(tmp_path):
    assert_survives(scenarios.fork_while_another_thread_compiles, XPMLP_CACHE_DIR=str(tmp_path))


@on_posix
def test_a_fork_can_import_what_another_thread_was_importing():
    assert_survives(scenarios.fork_while_another_thread_imports)


@on_posix
def test_a_fork_can_compute_a_property_that_another_thread_was_computing():
    assert_survives(scenarios.fork_while_another_thread_computes_a_property)


def test_a_signal_handler_can_predict_while_fit_imports_and_compiles(tmp_path):
    scenario = scenarios.predict_in_a_signal_handler_while_fit_imports_and_compiles
    assert_survives(scenario, XPMLP_CACHE_DIR=str(tmp_path))


def test_no_signal_handler_runs_beside_the_threads_of_a_slow_step():
    assert_survives(scenarios.other_signals_during_a_slow_step)


def test_a_thread_can_fit_after_the_main_script_has_ended():
    assert_survives(scenarios.fit_after_the_main_script_has_ended)


@on_linux
@pytest.mark.parametrize(
    "scenario", [scenarios.no_executable_memory, scenarios.no_more_executable_memory]
)
def test_where_memory_may_not_be_executable_the_reference_runs(scenario):
    if scenarios.prctl(scenarios.PR_GET_MDWE) < 0:
        pytest.skip("needs Linux 6.3 or later")
    assert_survives(scenario)


@on_linux
def test_more_threads_than_cores_finish_with_the_same_bits():
    assert_survives(scenarios.many_threads_on_one_core)


@pytest.mark.parametrize("scenario", [scenarios.numba_before_and_after, scenarios.numba_only_after])
def test_numba_works_in_the_same_process_whichever_starts_first(scenario, tmp_path):
    pytest.importorskip("numba")
    assert_survives(scenario, XPMLP_CACHE_DIR=str(tmp_path))


def test_ctrl_c_during_compilation_does_no_harm(tmp_path):
    assert_survives(scenarios.ctrl_c_during_compilation, XPMLP_CACHE_DIR=str(tmp_path))


def test_a_second_ctrl_c_waits_for_the_threads_of_a_slow_step():
    assert_survives(scenarios.ctrl_c_twice_during_a_slow_step)


@on_windows
def test_ctrl_c_at_a_console_ends_a_fit_and_keeps_what_it_has_learnt():
    assert_survives(scenarios.ctrl_c_at_a_windows_console)


@on_linux
def test_no_worker_runs_between_calls(fitted):
    outputs(fitted())
    time.sleep(0.1)
    others = {thread.native_id for thread in threading.enumerate()} - {threading.get_native_id()}
    states = [Path(f"/proc/self/task/{other}/stat").read_text() for other in others]
    assert "R" not in [state.rpartition(")")[2].split()[0] for state in states]


@on_linux
def test_hundreds_of_fits_leak_no_memory_threads_or_files(fitted):
    def held_after(fits):
        for seed in range(fits):
            outputs(fitted(seed), X[:9])
        gc.collect()
        sys._clear_type_cache()  # It holds on to thousands of names.
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        files = len(os.listdir("/proc/self/fd"))
        return np.array([resident, sys.getallocatedblocks(), threading.active_count(), files])

    before = held_after(20)
    resident, objects, threads, files = held_after(200) - before

    assert resident < 20e6  # A copy of the weights for each fit would be 48 MB.
    assert objects < 200
    assert max(threads, files) <= 0


@pytest.mark.parametrize("optimizer", [Adam(0.01, 0.9, 0.9), SGD(0.1, 0.9)], ids=["adam", "sgd"])
@pytest.mark.parametrize("engine", ["compiled", "reference"])
def test_optimizer_state_decays_to_zero_and_not_to_denormals(optimizer, engine):
    (x, y), net = problem("reals"), MLP([5, 3], seed=0, engine=engine)
    net.fit(x, y, optimizer=optimizer, epochs=1)
    x[:, 0] = 0  # Like a dead unit's, these weights get no more gradient.
    net.fit(x, y, optimizer=optimizer, epochs=1200)

    for slot in optimizer.slots:
        state = net._state.optimizer.slots[slot]["weights[0]"]
        assert state[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_an_estimators_optimizer_state_decays_to_zero_and_not_to_denormals(solver):
    x, y = (array.astype(np.float32) for array in problem("reals"))
    options = {"solver": solver, "alpha": 0, "beta_2": 0.9, "batch_size": 1, "random_state": 0}
    model = xpmlp.MLPRegressor(hidden_layer_sizes=(), engine="compiled", **options).partial_fit(
        x, y
    )
    x[:, 0] = 0
    for _ in range(60):
        model.partial_fit(x, y)

    states = [slot["weights[0]"] for slot in model._state.optimizer.slots.values()]
    assert np.unique([state[0] for state in states]).tolist() == [0]
