"""Who takes part. A contender is a library with one choice of settings, in a process of its own.

Thread pools are sized when a library loads, so only separate processes can try several sizes.
This module imports no array library, because a new process loads it before setting them.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

# XLA sizes its pool by NPROC.
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC"
# These can pin OpenBLAS to an older, slower kernel than the one it would choose.
HANDICAPS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
ON_GPU = {"NVIDIA_TF32_OVERRIDE": "0", "CUPY_TF32": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Contender:
    """`settings` go to the `Model` in `benchmarks/models/with_<library>.py`."""

    def __init__(self, library: str, threads: int, **settings: object) -> None:
        self.library, self.threads, self.settings = library, threads, settings
        self._process = ProcessPoolExecutor(1, get_context("spawn"), _configure, (threads,))

    def run(self, task: Callable, *arguments: object):
        """Call `task(library, settings, *arguments)` in this contender's process."""
        settings = tuple(self.settings.items())
        return self._process.submit(task, self.library, settings, *arguments).result()

    def __str__(self) -> str:
        words = [name for name in ("fused", "graph") if self.settings.get(name)]
        if not self.settings.get("gpu"):
            words.append(f"{self.threads} thread{'s' * (self.threads > 1)}")
        return ", ".join([self.library, *words])


def on_cpu(threads: int, engine: str) -> list[Contender]:
    """xpmlp chooses for itself how many of the threads to use. Peers try one, and all."""
    contenders = [Contender("xpmlp", threads, engine=engine)]
    for n in sorted({1, threads}):
        contenders += [Contender(library, n) for library in ("numpy", "sklearn", "jax", "torch")]
        contenders += [Contender("torch", n, fused=True)]
    return contenders


def on_gpu(threads: int, engine: str) -> list[Contender]:
    return [
        Contender("xpmlp", threads, gpu=True, engine=engine),
        Contender("jax", threads, gpu=True),
        Contender("torch", threads, gpu=True, fused=True),
        Contender("torch", threads, gpu=True, fused=True, graph=True),
    ]


def _configure(threads: int) -> None:
    os.environ.update(ON_GPU | dict.fromkeys(THREAD_VARIABLES, str(threads)))
    for name in HANDICAPS:
        os.environ.pop(name, None)
