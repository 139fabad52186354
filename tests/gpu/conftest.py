"""Every test here needs CuPy, and a GPU or the software card."""

import pytest

from xpmlp.engines.cuda.engine import CudaEngine


@pytest.fixture(autouse=True)
def cupy(gpu):
    import cupy

    return cupy


@pytest.fixture
def tensor_cores(cupy):
    if int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("needs compute capability 8.0")


@pytest.fixture
def runs(monkeypatch):
    """Each run that the CUDA engine starts."""
    started, start = [], CudaEngine.start

    def recorded(*arguments):
        started.append(start(*arguments))
        return started[-1]

    monkeypatch.setattr(CudaEngine, "start", recorded)
    return started
