"""cuBLASLt's products with nothing between them: the floor for a wide network on a GPU."""

from functools import cache, lru_cache
from itertools import pairwise

import cupy
import numpy as np

from benchmarks import graphs
from benchmarks.workloads import Workload
from xpmlp.engines.cuda import cublaslt

KINDS = "z", "dw", "da"
RANDOM = np.random.default_rng(0)


class Product:
    """One of a layer's three products, on random operands. Calling it launches it.

    z = a @ w        dw = a.T @ dz        da = dz @ w.T
    """

    def __init__(self, kind: str, rows: int, inputs: int, outputs: int, precision: str | None):
        a, w, z = (rows, inputs), (inputs, outputs), (rows, outputs)
        left, right, result = {"z": (a, w, z), "dw": (a, z, w), "da": (z, w, a)}[kind]
        dtype = "bfloat16" if precision == "bfloat16" else "float32"
        self.a, self.b = _random(left, dtype), _random(right, dtype)
        self.c = cupy.empty(result, "float32")
        self.arguments = (
            cupy.cuda.Device().id,
            cublaslt.Matrix(*left, dtype, kind == "dw"),
            cublaslt.Matrix(*right, dtype, kind == "da"),
            cublaslt.Matrix(*result, "float32"),
            precision == "tf32",
        )
        self.multiply = cublaslt.Product(*self.arguments)
        self._workspace = _workspace()

    def __call__(self) -> None:
        addresses = (x.data.ptr for x in (self.a, self.b, self.c, self._workspace))
        self.multiply(*addresses, cupy.cuda.get_current_stream().ptr)


def time_epochs(workload: Workload, precision: str | None, epochs: int) -> float:
    graph, _products = _step(workload, precision)
    return graphs.seconds(graph.launch, epochs * workload.steps)


@lru_cache(maxsize=1)
def _step(workload: Workload, precision: str | None) -> tuple[cupy.cuda.Graph, list[Product]]:
    """The graph holds no arrays, so the products that own them come with it."""
    products = [
        Product(kind, workload.batch_size, *sizes, precision)
        for layer, sizes in enumerate(pairwise(workload.sizes))
        for kind in KINDS
        if layer or kind != "da"
    ]
    return graphs.captured(lambda: [product() for product in products]), products


def _random(shape: tuple[int, int], dtype: str) -> cupy.ndarray:
    x = cupy.asarray(RANDOM.standard_normal(shape, dtype="float32"))
    # A bfloat16 is the upper half of a float32.
    return (x.view("uint32") >> 16).astype("uint16") if dtype == "bfloat16" else x


@cache
def _workspace() -> cupy.ndarray:
    return cupy.empty(cublaslt.WORKSPACE_BYTES, "uint8")
