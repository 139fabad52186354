"""Who takes part. A contender is a library with one choice of settings, in a process of its own.

Thread pools are sized when a library loads, so only separate processes can try several sizes.
This module imports no array library, because a new process loads it before setting them.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

# XLA sizes its pool by NPROC.
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC"
# These can pin OpenBLAS to an older, slower kernel than the one it would choose.
HANDICAPS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"


class Failure(Exception):
    """A contender's task raised an error, or its process died."""

    def __init__(self, contender: "Contender", error: Exception) -> None:
        super().__init__(f"{contender} failed with {error!r:.300}")
        self.contender = contender


class Contender:
    """`settings` go to the `Model` in `benchmarks/models/with_<library>.py`."""

    def __init__(self, library: str, threads: int, **settings: object) -> None:
        self.library, self.threads, self.settings = library, threads, settings
        self._start()

    def run(self, task: Callable, *arguments: object):
        """Call `task(library, settings, *arguments)` in this contender's process."""
        settings = tuple(self.settings.items())
        try:
            return self._process.submit(task, self.library, settings, *arguments).result()
        except Exception as error:
            # After a fault on the card, every later CUDA call of that process would fail too.
            self._process.shutdown()
            self._start()
            raise Failure(self, error) from error

    def _start(self) -> None:
        arguments = self.threads, self.settings.get("precision")
        self._process = ProcessPoolExecutor(1, get_context("spawn"), _configure, arguments)

    @property
    def column(self) -> str:
        """Contenders that share a column of the table show only their best time."""
        return "+graph" if self.settings.get("graph") else self.library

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


def on_gpu(threads: int, engine: str, precision: str | None) -> list[Contender]:
    """Peers lower the precision of every product, and xpmlp only that of wide ones."""
    contender = partial(Contender, threads=threads, gpu=True, precision=precision)
    return [
        contender("xpmlp", engine=engine),
        contender("cupy"),
        contender("jax"),
        contender("torch", fused=True),
        contender("torch", fused=True, graph=True),
    ]


def _configure(threads: int, precision: str | None) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    os.environ.update(
        XLA_PYTHON_CLIENT_PREALLOCATE="false", CUPY_TF32=str(int(precision == "tf32"))
    )
    for name in (*HANDICAPS, "NVIDIA_TF32_OVERRIDE"):
        os.environ.pop(name, None)
    if precision is None:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # Whatever a library asks of cuBLAS.
