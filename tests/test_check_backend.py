"""A compiled engine is checked against NumPy in another process, and a card only once."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import pytest

from tests.helpers import REFERENCE, assert_all_close, classifier, parameters, problem
from xpmlp import BackendError, EngineError, EngineWarning, check_backend, engines
from xpmlp.cli import main
from xpmlp.engines import check

TRIAL = "import runpy; runpy.run_module('xpmlp.trial', run_name='__main__')"
PASSES = """print('{"resident": 2e-7}')"""
WRONG_SUMS = f"""
from xpmlp.engines.cuda import operations
operations.OPERATIONS["add"] = "{{0}} + 1.01f * {{1}}"
{TRIAL}
"""
WILD_WRITE = f"""
from xpmlp.engines.cuda import operations
operations.OPERATIONS["tanh"] = "(*(volatile float*)256 = {{0}})"
{TRIAL}
"""


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch, tmp_path):
    monkeypatch.setenv("XPMLP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(check, "_failures", {})
    engines._say_once.cache_clear()


@pytest.fixture
def trial(monkeypatch):
    """Gives the child process this code to run."""
    return lambda code: monkeypatch.setattr(check, "TRIAL", ("-c", code))


@pytest.fixture
def children(monkeypatch):
    """The command of each trial that is started."""
    started, run = [], subprocess.run

    def recorded(command, **options):
        started.append(command)
        return run(command, **options)

    monkeypatch.setattr(check.subprocess, "run", recorded)
    return started


def engine_on(backend):
    return classifier(backend=backend).fit(*problem(), epochs=1).engine


def test_the_cpu_engine_passes_from_any_folder(tmp_path, monkeypatch):
    pytest.importorskip("llvmlite")
    (tmp_path / "json.py").write_text("raise SystemExit('the current folder was searched')")
    monkeypatch.setattr(sys, "path", list(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    assert 0 < check_backend("numpy") < 1e-5


def test_the_cuda_engine_passes(gpu):
    assert 0 < check_backend("cupy") < 1e-5


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("""print('{"a": 1e-7, "b": 0.0002}')""", r"differs from NumPy by 0.0002 on 'b'\)"),
        ("""print('{"a": NaN, "b": 1e-7}')""", "by nan on 'a'"),
        ("raise MemoryError('the card is full')", "MemoryError: the card is full"),
        ("import os; os._exit(7)", "exit status 7"),
        ("pass", "Expecting value"),
    ],
)
def test_a_failure_gives_its_reason(trial, code, reason):
    trial(code)
    with pytest.raises(EngineError, match=f"failed its check on numpy .*{reason}"):
        check_backend("numpy")


def test_a_trial_that_hangs_is_ended(trial, monkeypatch):
    trial("import time; time.sleep(1000)")
    monkeypatch.setattr(check, "MOST_SECONDS", 0.1)
    with pytest.raises(EngineError, match="no answer in"):
        check_backend("numpy")


def test_a_frozen_program_is_not_started_again(children, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(EngineError, match="no Python"):
        check_backend("numpy")
    assert not children


def test_a_backend_with_no_compiled_engine_fails():
    with pytest.raises(EngineError, match="no compiled engine for the array_api_strict"):
        check_backend(array_api_strict)


def test_without_cupy_there_is_no_working_gpu_and_no_trial(children, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match="CuPy cannot be imported"):
        check_backend("cupy")
    assert (check.working_gpu(), children) == (None, [])


def test_a_card_is_checked_once_by_all_threads_and_not_by_the_next_process(gpu, trial, children):
    trial(PASSES)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(engine_on, [gpu] * 4)) == ["compiled"] * 4
    check._failures.clear()
    assert (check.working_gpu(), len(children)) == (gpu, 1)


@pytest.mark.parametrize("changed", ["card", "driver", "cupy", "xpmlp"])
def test_a_pass_does_not_outlive_a_change(changed, gpu, trial, children, monkeypatch, tmp_path):
    import cupy

    trial(PASSES)
    runtime, source = cupy.cuda.runtime, tmp_path / "xpmlp" / "engines" / "source.py"
    source.parent.mkdir(parents=True)
    source.write_text("one")
    monkeypatch.setattr(check, "files", lambda package: tmp_path / package)
    check.working_gpu()
    check._failures.clear()

    if changed == "card":
        other = runtime.getDeviceProperties(0) | {"uuid": b"other"}
        monkeypatch.setattr(runtime, "getDeviceProperties", lambda card: other)
    elif changed == "driver":
        monkeypatch.setattr(runtime, "driverGetVersion", lambda: 99_000)
    elif changed == "cupy":
        monkeypatch.setattr(cupy, "__version__", "99.0.0")
    else:
        source.write_text("two")
    assert (check.working_gpu(), len(children)) == (gpu, 2)


@pytest.mark.parametrize(
    ("code", "reason"),
    [(WRONG_SUMS, "differs from NumPy"), (WILD_WRITE, r"cuda\w*(LaunchFailure|IllegalAddress)")],
    ids=["wrong", "fault"],
)
def test_after_a_failure_the_reference_engine_runs_with_one_warning(
    code, reason, gpu, trial, children
):
    trial(code)
    nets = classifier(backend=gpu), classifier(backend=gpu), classifier(**REFERENCE)
    with pytest.warns(EngineWarning, match=reason) as said:
        histories = [net.fit(*problem(), epochs=2) for net in nets]

    assert [history.engine for history in histories] == ["reference"] * 3
    assert_all_close(parameters(nets[0]), parameters(nets[2]), 1e-5)
    assert (len(said), len(children), check.working_gpu()) == (1, 1, None)


def test_auto_follows_the_latest_verdict_and_the_next_process_tries_again(gpu, trial, children):
    trial(PASSES)
    assert engine_on(gpu) == "compiled"
    trial("raise MemoryError")
    with pytest.raises(EngineError):
        check_backend(gpu)
    with warnings.catch_warnings(action="ignore", category=EngineWarning):
        assert engine_on(gpu) == "reference"
    trial(PASSES)
    check._failures.clear()
    assert (engine_on(gpu), len(children)) == ("compiled", 3)


def test_an_engine_that_is_named_needs_no_check(gpu, children):
    for engine in "reference", "compiled":
        assert classifier(backend=gpu, engine=engine).fit(*problem(), epochs=1).engine == engine
    assert not children


@pytest.mark.parametrize(
    ("code", "words"),
    [(PASSES, "works, and agrees with NumPy to 2e-07"), ("1 / 0", "ZeroDivisionError")],
)
def test_info_shows_the_verdict_for_each_card(code, words, gpu, trial, capsys):
    trial(code)
    main(["info"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("cupy:")]
    assert [words in line for line in lines] == [True] * gpu.xp.cuda.runtime.getDeviceCount()
