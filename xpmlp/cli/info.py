"""`xpmlp info`."""

import platform
from argparse import Namespace
from importlib.metadata import PackageNotFoundError, version

import numpy as np

from xpmlp import MLP, BackendError, EngineError, check_backend, get_backend, load
from xpmlp.cli.jobs import KINDS, job_for
from xpmlp.cli.printing import say
from xpmlp.machine import default_threads, memory_bytes


def run(options: Namespace) -> None:
    if options.model is None:
        say(*_machine())
        return
    model = load(options.model, backend="numpy")
    name = type(model).__name__
    say(f"{options.model}: {name}, {options.model.stat().st_size:,} bytes")
    if name in KINDS:
        say(*job_for(KINDS[name], options).describe(model))
    elif name == "MLP":
        say(*str(model).splitlines())
    else:
        say(*repr(model).splitlines(), *str(MLP.from_sklearn(model)).splitlines())


def _machine() -> list[str]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    memory = f", {memory_bytes() / 2**30:,.1f} GiB" if np.isfinite(memory_bytes()) else ""
    return [
        f"xpmlp {_version()}, on {system}",
        f"numpy   NumPy {np.__version__}; threads: {default_threads()}{memory}; {_cpu_engine()}",
        *_cards(),
    ]


def _version() -> str:
    try:
        return version("xpmlp")
    except PackageNotFoundError:
        return "(not installed)"


def _cpu_engine() -> str:
    """A line that says whether the CPU engine works, found by running a tiny model."""
    try:
        MLP([1, 1], backend="numpy", engine="compiled").predict(np.zeros((1, 1)))
    except EngineError as error:
        return f"only the reference engine runs, since {error.__cause__}"
    return "the compiled engine works"


def _cards() -> list[str]:
    try:
        get_backend("cupy")
    except BackendError as error:
        return [f"cupy    not usable. {' '.join(str(error).partition(', or pass')[0].split())}"]
    import cupy

    runtime = cupy.cuda.runtime
    cards = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [
        f"cupy:{i}  CuPy {cupy.__version__}; {card['name'].decode()}, "
        f"{card['totalGlobalMem'] / 2**30:,.1f} GiB; {_cuda_engine(i)}"
        for i, card in enumerate(cards)
    ]


def _cuda_engine(card: int) -> str:
    try:
        error = check_backend(f"cupy:{card}")
    except BackendError as failure:
        return f"not usable, since {failure.__cause__}"
    except EngineError as failure:
        return f"only the reference engine runs, since {failure}"
    return f"the compiled engine works, and agrees with NumPy to {error:.0e}"
