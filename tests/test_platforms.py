"""Nothing assumes Linux or a writable home. Windows is real, and other machines are made up."""

import ctypes
import io
import os
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

pytest.importorskip("llvmlite")

import llvmlite.binding as llvm

from tests.helpers import REFERENCE, WINDOWS, classifier, on_posix, on_windows, problem
from tests.scenarios import threaded_fit
from xpmlp import machine, system
from xpmlp.engines.cpu import jit, target
from xpmlp.engines.cpu.ir import Function, Value
from xpmlp.engines.cpu.memory import Pointer
from xpmlp.pool import ThreadPool

ROUTINES = []
"""They are kept for good, since nobody knows when a thread has left one."""

USE = """
import warnings
import numpy as np
import xpmlp

x = np.random.default_rng(0).normal(size=(512, 200))
net = xpmlp.MLP([200, 300, 2], ["relu", "softmax"], seed=0)
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    history = net.fit(x, x[:, 0] > 0, epochs=10, batch_size=128)
    assert (net.classify(x) == (x[:, 0] > 0)).mean() > 0.95
print(history.engine, *(warning.category.__name__ for warning in said))
"""
SAVE = """
net.save("net.safetensors")
net.save("net.safetensors")
assert (xpmlp.load("net.safetensors").predict(x) == net.predict(x)).all()
"""
NO_PROC = """
import sys
def hide(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(arguments[0])
sys.addaudithook(hide)
"""
MACOS = f"""{NO_PROC}
import os
del os.sched_getaffinity, os.sched_setaffinity
"""
# File modes would not stop root.
READ_ONLY = """
import os, sys
def refuse(event, arguments):
    if event in ("os.mkdir", "os.remove", "os.rename") or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ):
        raise PermissionError(arguments[0])
sys.addaudithook(refuse)
"""
# As in a container that is run with `--user 12345`.
NO_USER = """
import os, pwd
os.environ.pop("HOME")
pwd.getpwuid = {}.__getitem__
"""
OLD_PLATFORMDIRS = """
import platformdirs
platformdirs.user_cache_dir = lambda name: os.path.expanduser(f"~/.cache/{name}")
"""


@pytest.fixture
def run(tmp_path):
    """Gives the words that the code prints. Its home and its folder are in `tmp_path`."""
    dropped = "XPMLP_CACHE_DIR", "XDG_CACHE_HOME", "OMP_NUM_THREADS"
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    variables |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(Path(__file__).parents[1])}

    def words(code):
        command = [sys.executable, "-B", "-X", "warn_default_encoding", "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return words


@pytest.mark.skipif(sys.platform != "linux", reason="takes away what Linux has")
def test_a_model_trains_and_saves_with_only_what_macos_offers(run):
    assert run(MACOS + USE + SAVE) == ["compiled"]


@on_posix
@pytest.mark.parametrize("machine", [NO_USER, NO_USER + OLD_PLATFORMDIRS], ids=["new", "old"])
def test_a_user_with_no_home_compiles_and_leaves_nothing_behind(machine, run, tmp_path):
    assert run(machine + USE) == ["compiled"]
    assert list(tmp_path.iterdir()) == []


@on_posix
def test_a_read_only_home_needs_no_cache_but_uses_one_that_is_there(run, tmp_path):
    no_compiler = "from xpmlp.engines.cpu import jit; jit.machine_code = None"

    assert run(READ_ONLY + USE) == ["compiled"]
    assert list(tmp_path.iterdir()) == []

    run(USE)
    assert run(READ_ONLY + no_compiler + USE) == ["compiled"]


class LargeFrame:
    """`kernel(words)`: put `words[1]` at place `words[0]` of 256 KiB of stack, and read it back."""

    def write(self, target):
        f = Function("ptr")
        f.slots.append("%cells = alloca [32768 x i64]")
        words, cells = Pointer(f.parameters[0]), Pointer(Value(f, "%cells", "ptr"))
        cells[words[0]] = words[1]
        words[3] = cells[words[2]]
        return f


def test_a_kernel_may_have_a_frame_of_many_pages():
    """A new thread on Windows has only the top of its stack, and must touch each page in turn."""
    host, kernel, words = target.host_target(), LargeFrame(), np.array([0, 42, 0, 0], np.int64)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.addresses([kernel], host)[kernel])
    with ThreadPool(1) as pool:
        pool.submit(call, words.ctypes.data).result()

    assert words[3] == 42
    assert not WINDOWS or b"__chkstk" in jit.machine_code(kernel.write(host).source(), host)


@on_windows
def test_kernels_call_pythons_c_library_even_if_another_is_loaded():
    ours, other = ctypes.CDLL("ucrtbase"), ctypes.CDLL("msvcrt")
    threaded_fit()
    for name in "pow", "sin", "_beginthreadex":
        addresses = [ctypes.cast(x[name], ctypes.c_void_p).value for x in (ours, other)]
        assert llvm.address_of_symbol(name) == addresses[0] != addresses[1]


class StartThread:
    """`kernel(words)`: run the function at `words[0]` on a new thread, and give it `words[1]`."""

    def write(self, target):
        f = Function("ptr")
        words = Pointer(f.parameters[0])
        routine, argument = (Pointer.at(words[i]).address for i in range(2))
        words[2] = system.start_thread(target.triple, routine, argument, words + 3).cast("int64")
        return f


def test_generated_code_starts_a_thread():
    """A leader does the work of helpers that never start, so no result would show their lack."""
    seen, kernel, form = SimpleQueue(), StartThread(), ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    ROUTINES.append(routine := form(lambda number: seen.put((number, threading.get_ident()))))
    words = np.zeros(4 + system.CORE_WORDS, np.int64)
    words[:2] = ctypes.cast(routine, ctypes.c_void_p).value, 42

    form(jit.addresses([kernel], target.host_target())[kernel])(words.ctypes.data)

    number, thread = seen.get(timeout=60)
    assert (words[2], number, thread != threading.get_ident()) == (1, 42, True)


@on_windows
def test_windows_tells_the_memory_and_the_cpus_that_a_process_may_use(run):
    one_cpu = """
import ctypes
from xpmlp.machine import default_threads
assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1))
print(default_threads())
"""
    assert (run(one_cpu), system.usable_cpus()) == (["1"], os.cpu_count())
    assert 2**30 < machine.memory_bytes() < 2**44


@pytest.mark.parametrize("encoding", ["cp1252", "cp437"])
def test_the_bar_and_a_summary_can_be_printed_in_a_code_page(encoding, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stderr", screen)
    (net := classifier(**REFERENCE)).fit(*problem(), epochs=3, progress=True)
    print(net, file=screen)
    assert b"epoch 3/3" in screen.buffer.getvalue()
