"""Uses that would crash or hang if they went wrong, so each is run in a process of its own."""

import faulthandler
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from tests.helpers import assert_same_bits, problem
from xpmlp import MLP

SECONDS_TO_GIVE_UP = 120


def assert_survives(scenario, **environment):
    finished = subprocess.run(
        [sys.executable, "-m", __name__, scenario.__name__],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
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


def is_interrupted(action):
    try:
        action()
    except KeyboardInterrupt:
        return True
    return False


def fork_while_another_thread_compiles():
    from xpmlp.engines.cpu import jit

    machine_code, compiling = jit.machine_code, threading.Event()

    def slowly(*arguments):
        if not compiling.is_set():
            compiling.set()
            time.sleep(0.3)
        return machine_code(*arguments)

    jit.machine_code = slowly
    (other := threading.Thread(target=threaded_fit)).start()
    compiling.wait()
    in_a_fork(threaded_fit)
    other.join()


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
    from xpmlp.engines.cpu import threads

    lead, ended = threads.Team._lead, []

    def slowly(team, steps):
        for _ in range(2):
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        lead(team, steps)
        ended.append(True)

    expected = threaded_fit()
    threads.SLOW_STEP = threads.SURE_TO_GAIN = threads.WORTH_STARTING_THREADS = 0
    threads.Team._lead = slowly
    assert is_interrupted(threaded_fit)
    assert ended, "the call returned, and freed its memory, while a thread was still at work"
    threads.Team._lead = lead
    assert_same_bits(threaded_fit(), expected)


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_TO_GIVE_UP, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    globals()[sys.argv[1]]()
    gc.collect()
    print("survived")
