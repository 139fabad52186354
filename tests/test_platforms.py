"""Nothing assumes Linux or a writable home. Each machine is made up, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("llvmlite")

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
WINDOWS = f"""{MACOS}
import platform
platform.machine = lambda: "AMD64"
del os.fork, os.register_at_fork, os.O_NOFOLLOW, os.O_NONBLOCK, os.O_DIRECTORY
del os.getuid, os.geteuid, os.sysconf, os.fchmod, os.pread, os.pwrite
sys.modules |= dict.fromkeys(["llvmlite", "fcntl", "pwd", "resource", "termios"])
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
@pytest.mark.parametrize(
    ("machine", "words"),
    [(MACOS, ["compiled"]), (WINDOWS, ["reference", "EngineWarning"])],
    ids=["macos", "windows"],
)
def test_a_model_trains_and_saves_with_only_what_another_system_offers(machine, words, run):
    assert run(machine + USE + SAVE) == words


@pytest.mark.parametrize("machine", [NO_USER, NO_USER + OLD_PLATFORMDIRS], ids=["new", "old"])
def test_a_user_with_no_home_compiles_and_leaves_nothing_behind(machine, run, tmp_path):
    assert run(machine + USE) == ["compiled"]
    assert list(tmp_path.iterdir()) == []


def test_a_read_only_home_needs_no_cache_but_uses_one_that_is_there(run, tmp_path):
    no_compiler = "from xpmlp.engines.cpu import jit; jit.machine_code = None"

    assert run(READ_ONLY + USE) == ["compiled"]
    assert list(tmp_path.iterdir()) == []

    run(USE)
    assert run(READ_ONLY + no_compiler + USE) == ["compiled"]
