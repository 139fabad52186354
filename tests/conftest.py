"""Fixtures that run a test on every backend."""

import os
import re
import signal
from functools import partial
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from hypothesis import settings

import xpmlp
from tests import card

PLACES = [
    "numpy-reference",
    "strict-reference",
    "cupy-reference",
    "numpy-compiled",
    "cupy-compiled",
]

SLOW = [
    "tests/arm/",
    "tests/cuda/",
    "tests/engines/test_cpu_networks.py",
    "tests/training/test_ranks.py",
    "tests/test_(benchmark_agreement|cluster_examples|examples|package|platforms|process).py",
    "tests/test_research_examples.py::test_(a_short|a_whole|an_example|the_autoencoder|the_flow)",
    r"tests/engines/.*\b(avx512|sse)\b",
]
"""Patterns for the start of a test's id."""

# JAX is only a check here. On a GPU it would take most of the memory from CuPy.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        places = [str(chosen.get(name)) for name in ("backend", "where", "elsewhere")]
        if "gpu" in item.fixturenames or any(place.startswith("cupy") for place in places):
            item.add_marker(pytest.mark.gpu)
        if re.match("|".join(SLOW), item.nodeid):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Keep the developer's settings out of the tests, and the tests out of their kernel cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XPMLP_BACKEND", raising=False)
        patch.setenv("XPMLP_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _hear_ctrl_c():
    """A job that a shell starts in the background ignores it, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def gpu(request):
    try:
        backend = xpmlp.get_backend("cupy")
    except xpmlp.BackendError as error:
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(str(error))
    with pytest.MonkeyPatch.context() as patch:
        for name in ["sort", "argsort"] if card.is_present() else []:
            patch.setattr(backend.xp, name, partial(_sorted_on_host, name, backend))
        yield backend
    if card.is_present():
        assert not card.take_fault()


def _sorted_on_host(name, backend, x, **options):
    """CuPy's sorts come as machine code, which the software card cannot run."""
    return backend.asarray(getattr(np, name)(x.get(), **options))


@pytest.fixture
def software_card(gpu):
    """The module `tests.card`, for a test that reads its counts or changes its settings."""
    if not card.is_present():
        pytest.skip("needs the software card")
    return card


def _backend(name, request):
    if name == "strict":
        # Arrays on this device refuse to turn into NumPy's, so a stray trip to the host fails.
        like = array_api_strict.empty(0, device=array_api_strict.Device("device1"))
        return xpmlp.get_backend(array_api_strict, like)
    return request.getfixturevalue("gpu") if name == "cupy" else xpmlp.get_backend(name)


@pytest.fixture(params=["numpy", "strict", "cupy"])
def backend(request):
    return _backend(request.param, request)


def _where(request):
    name, engine = request.param.split("-")
    if request.param == "numpy-compiled":
        pytest.importorskip("llvmlite")
    return {"backend": _backend(name, request), "engine": engine}


@pytest.fixture(params=PLACES)
def where(request):
    """The `backend` and `engine` arguments of `MLP`, for each pair that exists."""
    return _where(request)


@pytest.fixture(params=PLACES[1:])
def elsewhere(request):
    """The same without the NumPy reference, for tests that compare with it."""
    return _where(request)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("XPMLP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the real data sets: set XPMLP_DATA to their folder")
    return folder
