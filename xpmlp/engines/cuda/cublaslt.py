"""Products by cuBLASLt, through ctypes: CuPy's own calls to cuBLAS cannot be captured in a graph.

Each call says its own precision, so no setting of the process is changed. The numbers below are
those of `cublasLt.h`, `cublas_api.h` and `library_types.h`.
"""

import ctypes
import weakref
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, lru_cache
from typing import Any, NamedTuple

DATA_TYPES = {"float32": 0, "float64": 1, "bfloat16": 14}
COMPUTE_TYPES = {"float32": 68, "float64": 70, "tf32": 77}
TRANSPOSE_A, TRANSPOSE_B = 3, 4
MOST_WORKSPACE = 1
NOT_SUPPORTED = 15
WORKSPACE_BYTES = 32 * 2**20


class Heuristic(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", ctypes.c_float),
        ("reserved", c_int * 4),
    )


class Matrix(NamedTuple):
    """A matrix for cuBLASLt, as it is stored: by rows, with no padding."""

    rows: int
    cols: int
    dtype: str
    transposed: bool = False


class Product:
    """c = a @ b on the current card, for matrices that are aligned to 256 bytes."""

    def __init__(self, card: int, a: Matrix, b: Matrix, c: Matrix, tf32: bool) -> None:
        self._handle = _handle(card)
        compute = COMPUTE_TYPES["tf32" if tf32 else c.dtype]
        self._operation = self._create("MatmulDesc", c_int(compute), c_int(DATA_TYPES[c.dtype]))
        # cuBLAS reads by columns, so to it these are transposes, and it computes c.T = b.T @ a.T.
        _set("MatmulDesc", self._operation, TRANSPOSE_A, c_int(b.transposed))
        _set("MatmulDesc", self._operation, TRANSPOSE_B, c_int(a.transposed))
        self._a, self._b, self._c = map(self._layout, (a, b, c))
        scalar = ctypes.c_double if c.dtype == "float64" else ctypes.c_float
        self._one, self._zero = scalar(1), scalar(0)

        preference = self._create("MatmulPreference")
        _set("MatmulPreference", preference, MOST_WORKSPACE, c_uint64(WORKSPACE_BYTES))
        self._choice, found = Heuristic(), c_int()
        problem = self._handle, self._operation, self._b, self._a, self._c, self._c
        answer = c_int(1), byref(self._choice), byref(found)
        _call("MatmulAlgoGetHeuristic", *problem, preference, *answer, allowed=NOT_SUPPORTED)
        if not found.value:
            raise RuntimeError(
                f"cuBLASLt cannot multiply {a} by {b} on this card. "
                'Pass precision=None, or else engine="reference".'
            )

    def __call__(self, a: int, b: int, c: int, workspace: int, stream: int) -> None:
        """Everything is an address on the card."""
        operands = byref(self._one), c_void_p(b), self._b, c_void_p(a), self._a, byref(self._zero)
        result = c_void_p(c), self._c
        room = c_void_p(workspace), c_size_t(WORKSPACE_BYTES)
        how = byref(self._choice), *room, c_void_p(stream)  # The algorithm is the first field.
        _call("Matmul", self._handle, self._operation, *operands, *result, *result, *how)

    def _layout(self, x: Matrix) -> c_void_p:
        shape = c_uint64(x.cols), c_uint64(x.rows), c_int64(x.cols)
        return self._create("MatrixLayout", c_int(DATA_TYPES[x.dtype]), *shape)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        descriptor = c_void_p()
        _call(f"{kind}Create", byref(descriptor), *arguments)
        weakref.finalize(self, getattr(library(), f"cublasLt{kind}Destroy"), descriptor)
        return descriptor


product = lru_cache(maxsize=256)(Product)


@cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # By its path, which gives the copy that is loaded. Some Pythons ignore CDLL's `handle`.
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


@cache
def _handle(card: int) -> c_void_p:
    handle = c_void_p()
    _call("Create", byref(handle))
    return handle


def _set(kind: str, descriptor: c_void_p, attribute: int, value: Any) -> None:
    size = c_size_t(ctypes.sizeof(value))
    _call(f"{kind}SetAttribute", descriptor, c_int(attribute), byref(value), size)


def _call(name: str, *arguments: Any, allowed: int = 0) -> None:
    status = getattr(library(), f"cublasLt{name}")(*arguments)
    if status and status != allowed:
        raise RuntimeError(f'cublasLt{name} failed with status {status}. Pass engine="reference".')
