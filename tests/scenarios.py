"""Uses that would crash or hang if they went wrong, so each is run in a process of its own."""

import ctypes
import faulthandler
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest

import xpmlp
from tests.helpers import WINDOWS, assert_same_bits, problem
from xpmlp import MLP
from xpmlp.forks import cached_property
from xpmlp.pool import SECONDS_DEAF

SECONDS_TO_GIVE_UP = 120
PR_SET_MDWE, PR_GET_MDWE = 65, 66
SPARE_SIGNAL = signal.SIGBREAK if WINDOWS else signal.SIGUSR1


def assert_survives(scenario, **environment):
    finished = subprocess.run(
        [sys.executable, "-m", __name__, scenario.__name__],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        creationflags=subprocess.CREATE_NO_WINDOW if WINDOWS else 0,  # A console of its own.
    )
    assert (finished.returncode, finished.stdout) == (0, "survived\n"), finished.stderr[-6000:]


def threaded_fit(n_threads=2, epochs=2):
    """The weights and predictions of a fit with enough work for helper threads."""
    x, y = problem("reals", 512, 200, 3)
    net = MLP([200, 300, 3], seed=0, engine="compiled", n_threads=n_threads)
    net.fit(x, y, epochs=epochs, batch_size=256)
    return [*net.weights, net.predict(x)]


def in_a_fork(action):
    if not (child := os.fork()):
        signal.alarm(SECONDS_TO_GIVE_UP // 2)
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def signal_main_thread(number):
    """From another thread. Windows has no way to wake the main one."""
    if WINDOWS:
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident, number)


def is_interrupted(action):
    try:
        action()
    except KeyboardInterrupt:
        return True
    return False


def fork_while_another_thread_compiles():
    from xpmlp.engines.cpu import jit

    def install(pause):
        machine_code = jit.machine_code
        jit.machine_code = lambda *arguments: pause() or machine_code(*arguments)

    fork_while_another_thread_is_held_up(install, threaded_fit)


def fork_during_and_after_fits():
    from xpmlp import MLPRegressor

    def estimated():
        model = MLPRegressor(hidden_layer_sizes=300, random_state=0, engine="compiled")
        return model.partial_fit(*problem("reals", 512, 200, 3)).coefs_

    def keep_fitting():
        while not done.is_set():
            threaded_fit(epochs=20)

    def check():
        assert_same_bits([*threaded_fit(), *estimated()], expected)

    expected, done = [*threaded_fit(), *estimated()], threading.Event()
    in_a_fork(check)
    threading.Thread(target=keep_fitting, daemon=True).start()
    for _ in range(4):
        time.sleep(0.02)
        in_a_fork(check)
    done.set()


def many_threads_on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert_same_bits(threaded_fit(16, epochs=10), threaded_fit(1, epochs=10))


def numba_before_and_after():
    import numba

    def total(x):
        return np.tanh(x).sum()

    x, early = np.linspace(0, 1, 99), numba.njit(total)
    assert np.isclose(early(x), total(x))
    expected = threaded_fit()
    assert np.isclose(numba.njit(total)(2 * x), early(2 * x))
    assert_same_bits(threaded_fit(), expected)


def numba_only_after():
    threaded_fit()
    numba_before_and_after()


def ctrl_c_during_compilation():
    import llvmlite.binding as llvm

    enter, went_on = llvm.ModuleRef.__enter__, []

    def interrupted(module):
        signal.raise_signal(signal.SIGINT)
        went_on.append(True)
        return enter(module)

    llvm.ModuleRef.__enter__ = interrupted
    net, x = MLP([2, 1], seed=0, engine="compiled"), np.ones((1, 2))
    assert is_interrupted(lambda: net.predict(x))
    assert went_on, "llvmlite was left with an object half made"
    gc.collect()
    llvm.ModuleRef.__enter__ = enter
    assert np.allclose(net.predict(x), x @ net.weights[0])


def ctrl_c_twice_during_a_slow_step():
    expected, threads = threaded_fit(), make_every_step_slow()
    lead, ended = threads.Team._lead, []

    def slowly(team, steps):
        for _ in range(2):
            time.sleep(0.1)
            signal_main_thread(signal.SIGINT)
        time.sleep(0.2)
        lead(team, steps)
        ended.append(True)

    threads.Team._lead = slowly
    assert is_interrupted(threaded_fit)
    assert ended, "the call returned, and freed its memory, while a thread was still at work"
    threads.Team._lead = lead
    assert_same_bits(threaded_fit(), expected)


def ctrl_c_at_a_windows_console():
    def press(net, history):
        if len(history.loss) == 3:
            os.kill(0, signal.CTRL_C_EVENT)  # To every process on this console.

    kernel = ctypes.windll.kernel32
    assert kernel.SetConsoleCtrlHandler(None, False)  # A parent may have turned Ctrl-C off.
    net, (x, y) = MLP([200, 300, 3], seed=0, engine="compiled"), problem("reals", 512, 200, 3)
    before = net.backprop(x, y).loss
    assert is_interrupted(lambda: net.fit(x, y, epochs=10**9, batch_size=256, callbacks=[press]))
    assert net.backprop(x, y).loss < before


def fork_while_another_thread_is_held_up(install, action):
    """`install(pause)` puts a pause somewhere in `action`, which the child then repeats."""
    parent, paused = os.getpid(), threading.Event()

    def pause():
        if os.getpid() == parent and not paused.is_set():
            paused.set()
            time.sleep(0.3)

    install(pause)
    (other := threading.Thread(target=action)).start()
    assert paused.wait(SECONDS_TO_GIVE_UP // 4)
    in_a_fork(action)
    other.join()


def when_importing(module, action):
    class Finder:
        @staticmethod
        def find_spec(name, path, target=None):
            spec = PathFinder.find_spec(name, path) if name == module else None
            if spec:
                execute = spec.loader.exec_module
                spec.loader.exec_module = lambda loaded: (action(), execute(loaded))
            return spec

    sys.meta_path.insert(0, Finder)


def fork_while_another_thread_imports():
    for module, action in {
        "xpmlp.engines.cpu.ir": threaded_fit,
        "xpmlp.io.pictures": lambda: xpmlp.read_pictures,
    }.items():
        fork_while_another_thread_is_held_up(partial(when_importing, module), action)


def fork_while_another_thread_computes_a_property():
    class Slow:
        @cached_property
        def answer(self):
            return self.pause() or 42

    fork_while_another_thread_is_held_up(
        lambda pause: setattr(Slow, "pause", staticmethod(pause)), lambda: Slow().answer
    )


def predict_in_a_signal_handler_while_fit_imports_and_compiles():
    net, x, answers = MLP([2, 3, 1], seed=0, engine="compiled"), np.ones((1, 2)), []
    signal.signal(SPARE_SIGNAL, lambda *_: answers.append(net.predict(x)))
    when_importing("xpmlp.engines.cpu.ir", lambda: signal.raise_signal(SPARE_SIGNAL))
    threaded_fit()

    from xpmlp.engines.cpu import jit

    def signalled(*arguments):
        jit.machine_code = machine_code
        signal.raise_signal(SPARE_SIGNAL)
        return machine_code(*arguments)

    machine_code, jit.machine_code = jit.machine_code, signalled
    net = MLP([2, 3, 1], ["tanh"] * 2, seed=0, engine="compiled")
    MLP([2, 3, 1], ["gelu"] * 2, engine="compiled").fit(x, x[:, :1], epochs=1)
    assert len(answers) == 2
    assert_same_bits(answers[1:], [net.predict(x)])


def make_every_step_slow():
    from xpmlp.engines.cpu import threads

    threads.SLOW_STEP = threads.SURE_TO_GAIN = threads.WORTH_STARTING_THREADS = 0
    return threads


def other_signals_during_a_slow_step():
    expected, threads = threaded_fit(), make_every_step_slow()
    lead, working, seen = threads.Team._lead, [], []
    numbers = [signal.SIGTERM, *[SPARE_SIGNAL] * 99]

    def signalled(team, steps):
        working.append(True)
        signal_main_thread(numbers.pop(0))
        time.sleep(4 * SECONDS_DEAF if WINDOWS else 0.02)
        lead(team, steps)
        working.pop()

    for number in set(numbers):
        signal.signal(number, lambda *_: seen.append(bool(working)))
    threads.Team._lead = signalled
    assert_same_bits(threaded_fit(), expected)
    assert seen == [False] * (100 - len(numbers))
    assert 5 <= len(seen) < 10, "a step was given up for a timer, or handlers waited for many"


def fit_after_the_main_script_has_ended():
    def late():
        threading.main_thread().join()
        try:
            expected = threaded_fit()
            make_every_step_slow()
            assert_same_bits(threaded_fit(), expected)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=late).start()


def prctl(option, value=0):
    return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def no_executable_memory():
    assert prctl(PR_SET_MDWE, 1) == 0
    with pytest.raises(xpmlp.EngineError, match="may not make memory executable"):
        MLP([5, 7, 3], ["tanh"] * 2, engine="compiled").fit(*problem("reals"), epochs=1)
    with pytest.warns(xpmlp.EngineWarning, match="may not make memory executable"):
        assert MLP([5, 7, 3], ["tanh"] * 2).fit(*problem("reals"), epochs=1).engine == "reference"


def no_more_executable_memory():
    threaded_fit()
    no_executable_memory()


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_TO_GIVE_UP, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    globals()[sys.argv[1]]()
    gc.collect()
    print("survived")
