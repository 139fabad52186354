"""Every test here needs a CUDA card: they show what kernels run on the host cannot."""

import pytest

from xpmlp.engines.cuda.engine import CudaEngine


@pytest.fixture(autouse=True)
def cupy(gpu):
    import cupy

    return cupy


@pytest.fixture
def runs(monkeypatch):
    """Each run that the CUDA engine starts."""
    started, start = [], CudaEngine.start

    def recorded(engine, job):
        started.append(start(engine, job))
        return started[-1]

    monkeypatch.setattr(CudaEngine, "start", recorded)
    return started
