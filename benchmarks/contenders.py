"""Who takes part. A contender is a library with one choice of settings, in a process of its own.

Thread pools are sized when a library loads, so only separate processes can try several sizes.
This module imports no array library, because a new process loads it before setting them.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks import avx2

# XLA sizes its pool by NPROC.
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC"
# These can pin OpenBLAS to an older, slower kernel than the one it would choose.
HANDICAPS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
JAX_CACHE = Path(__file__).parents[1] / ".jax_cache"
BLOCKS = 512, 8_192
"""Peers predict many rows a block at a time, which is faster than all at once."""


class Failure(Exception):
    """A contender's task raised an error, or its process died."""

    def __init__(self, contender: "Contender", error: Exception) -> None:
        super().__init__(f"{contender} failed with {error!r:.300}")
        self.contender = contender


class Contender:
    """`settings` go to the `Model` in `benchmarks/models/with_<library>.py`."""

    def __init__(self, library: str, threads: int, held: bool = False, **settings: object) -> None:
        """If `held`, it may use nothing newer than AVX2."""
        self.library, self.threads, self.held, self.settings = library, threads, held, settings
        self._process: ProcessPoolExecutor | None = None

    def run(self, task: Callable, *arguments: object):
        """Call `task(library, settings, *arguments)` in this contender's process."""
        if not self._process:
            setup = self.library, self.threads, self.held, self.settings.get("precision")
            self._process = ProcessPoolExecutor(1, get_context("spawn"), _configure, setup)
        settings = tuple(self.settings.items())
        try:
            return self._process.submit(task, self.library, settings, *arguments).result()
        except Exception as error:
            self.stop()  # After a fault on the card, every later CUDA call would fail too.
            raise Failure(self, error) from error

    def stop(self) -> None:
        """The next task gets a new process."""
        if self._process:
            self._process.shutdown()
            self._process = None

    @property
    def column(self) -> str:
        """Contenders that share a column of the table show only their best time."""
        is_peer_on_cpu = self.library != "xpmlp" and not self.settings.get("gpu")
        if is_peer_on_cpu and self.settings.get("precision"):
            return f"{self.library}+bf16"
        return "+graph" if self.settings.get("graph") else self.library

    def __str__(self) -> str:
        words = [name for name in ("fused", "graph") if self.settings.get(name)]
        if not self.settings.get("gpu"):
            words += filter(None, [self.settings.get("precision")])
            words.append(f"{self.threads} thread{'s' * (self.threads > 1)}")
        return ", ".join([self.library, *words])


# In each field, xpmlp chooses for itself how many of the threads to use. Peers try one, and all.


def trainers(threads: int, engine: str, held: bool = False, loop: bool = False) -> list[Contender]:
    """With `loop`, the steps are a loop in Python, as only xpmlp and PyTorch are meant for."""
    field = [Contender("xpmlp", threads, held, engine=engine, **{"loop": True} if loop else {})]
    for n in sorted({1, threads}):
        field += [] if loop else [Contender(library, n, held) for library in ("sklearn", "jax")]
        field += [Contender("torch", n, held), Contender("torch", n, held, fused=True)]
    return field


def in_bfloat16(threads: int, engine: str) -> list[Contender]:
    """Peers try float32 too. On layers this large, they gain from every thread."""
    field = [Contender("xpmlp", threads, engine=engine, precision="bfloat16")]
    for precision in None, "bfloat16":
        field += [Contender("jax", threads, precision=precision)]
        field += [Contender("torch", threads, fused=True, precision=precision)]
    return field


def predictors(threads: int, engine: str) -> list[Contender]:
    return [Contender("xpmlp", threads, engine=engine)] + [
        Contender(library, n, block=block)
        for library in ("numpy", "onnxruntime")
        for n in sorted({1, threads})
        for block in BLOCKS
    ]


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


def environment(threads: int) -> dict[str, str]:
    """This process's, as a contender should have it."""
    kept = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    return kept | dict.fromkeys(THREAD_VARIABLES, str(threads))


def _configure(library: str, threads: int, held: bool, precision: str | None) -> None:
    wanted = environment(threads)
    os.environ.clear()
    os.environ.update(
        wanted, XLA_PYTHON_CLIENT_PREALLOCATE="false", CUPY_TF32=str(int(precision == "tf32"))
    )
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    if precision is None:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # Whatever a library asks of cuBLAS.
    # JAX takes seconds to compile a drawn network, so later runs get its code from here.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(JAX_CACHE / f"{threads}-threads{'-avx2' * held}")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    if held:
        avx2.hold(library)
