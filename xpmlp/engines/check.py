"""Checking a compiled engine against NumPy, and remembering which cards have passed.

A fault on a card ends all use of it by the process, so the check runs in another: `xpmlp.trial`.
"""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from xpmlp.backend import NUMPY, Backend, BackendChoice, BackendError, get_backend
from xpmlp.engines import EngineError, disk_cache

TRIAL = "-m", "xpmlp.trial"
TOLERANCE = 1e-4
MOST_SECONDS = 300
PASSED = b"passed"

_lock = threading.RLock()  # A signal handler may predict while its own thread is checking.
_failures: dict[str, str | None] = {}
"""For each card that this process has asked about, why it failed, or None if it passed."""


def check_backend(backend: BackendChoice = "cupy") -> float:
    """Train a few small networks on a backend's compiled engine, and compare them with NumPy's.

    It returns the largest relative error in their weights and predictions. The work is done in
    another process, so not even a fault on the card harms this one. `engine="auto"` runs this
    check by itself before it first uses a card, and follows the latest verdict.

    Raises:
        BackendError: The backend cannot be used at all.
        EngineError: The engine failed, or an error is above 1e-4.
    """
    chosen = get_backend(backend)
    if not chosen.on_gpu:
        return _largest_error(chosen)
    with _lock:
        return _check_and_remember(chosen)


def failure_of(card: Backend) -> str | None:
    """Why the CUDA engine may not be trusted on a card. It is checked unless a pass is on file."""
    if card.name not in _failures:
        with _lock, suppress(EngineError):
            if card.name not in _failures and disk_cache.load(_key(card)) != PASSED:
                _check_and_remember(card)
    return _failures.setdefault(card.name, None)


def working_gpu() -> Backend | None:
    """CuPy's current card, if there is one and the CUDA engine has passed its check there."""
    try:
        card = get_backend("cupy")
    except BackendError:
        return None
    return None if failure_of(card) else card


def _check_and_remember(card: Backend) -> float:
    """A failure lasts only as long as the process: the card may just have been full."""
    try:
        error = _largest_error(card)
    except EngineError as failure:
        _failures[card.name] = str(failure)
        disk_cache.save(_key(card), b"")
        raise
    _failures[card.name] = None
    disk_cache.save(_key(card), PASSED)
    return error


def _largest_error(backend: Backend) -> float:
    if backend is not NUMPY and not backend.on_gpu:
        raise EngineError(f"there is no compiled engine for the {backend.name} backend")
    try:
        errors = _run_trial(backend.name)
    except subprocess.TimeoutExpired:
        reason = f"no answer in {MOST_SECONDS} seconds"
    except (OSError, ValueError) as error:
        reason = str(error)
    else:
        wrong = [f"{x:.2g} on {name!r}" for name, x in errors.items() if not x <= TOLERANCE]
        if not wrong:
            return max(errors.values())
        reason = f"it differs from NumPy by {', '.join(wrong)}"
    raise EngineError(f"the compiled engine failed its check on {backend.name} ({reason})")


def _run_trial(backend: str) -> dict[str, float]:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise ChildProcessError("this program has no Python to run the check in")
    done = subprocess.run(
        [sys.executable, "-P", "-W", "ignore", *TRIAL, backend],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=MOST_SECONDS,
    )
    if done.returncode:
        raise ChildProcessError(_last_error(done.stderr) or f"exit status {done.returncode}")
    errors: dict[str, float] = json.loads(done.stdout.strip().rpartition("\n")[2])
    return errors


def _last_error(stderr: str) -> str:
    """The line of `stderr` that names a fault, before CuPy's destructors repeat it."""
    return stderr.partition("Exception ignored")[0].strip().rpartition("\n")[2]


def _key(card: Backend) -> str:
    """A pass holds for one card, driver, CuPy, NVRTC and xpmlp."""
    import cupy
    from cupy_backends.cuda.libs import nvrtc

    properties = cupy.cuda.runtime.getDeviceProperties(card.device.id)
    facts = [properties[name] for name in ("name", "uuid", "major", "minor")]
    facts += [cupy.cuda.runtime.driverGetVersion(), cupy.__version__, nvrtc.getVersion()]
    with suppress(OSError):  # CUDA's own number is the same for every driver of a series.
        facts.append(Path("/proc/driver/nvidia/version").read_bytes())
    return hashlib.sha256(repr(facts).encode() + _digest(files("xpmlp"))).hexdigest()


def _digest(entry: Traversable) -> bytes:
    """A hash of a file or a folder. Unlike a version number, it tells one commit from the next."""
    if entry.is_file():
        return hashlib.sha256(entry.read_bytes()).digest()
    inside = (x for x in entry.iterdir() if x.name != "__pycache__")
    return hashlib.sha256(b"".join(sorted(map(_digest, inside)))).digest()
