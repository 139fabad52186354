"""A job's arrays as the compiled engines see them: what goes in, and room for what comes out."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.graph import Node, Size
from xpmlp.compiler.trace import Input
from xpmlp.engines.interface import Job
from xpmlp.sparse import PARTS, SciPySparse

ZERO = bytes(8)
"""The `base` of all `zeros`."""


def inputs_of(job: Job, state: str) -> tuple[Input, ...]:
    """A job's arrays as a trace's inputs. `state` is the kind of input that its state is."""
    inputs = []
    for name, x in job.data.items():
        if x.ndim != 2 or x.shape[0] != job.n_rows:
            raise ValueError(f"{name} has shape {x.shape}: not a matrix of {job.n_rows} rows.")
        kind = "sparse" if isinstance(x, SciPySparse) else "data"
        inputs.append(_input(kind, name, (Size.DATA, x.shape[1]), x.dtype))
    return *inputs, *[_input(state, k, x.shape, x.dtype) for k, x in job.state.items()]


@lru_cache(maxsize=4096)
def _input(kind: Any, name: str, shape: tuple[Any, ...], dtype: Any) -> Input:
    return Input(
        kind, name, shape, dtype_for_kernels(dtype) if kind in ("data", "sparse") else dtype.name
    )


def arrays_of(job: Job) -> Arrays:
    """The data as kernels read it, by the names that `data_leaves` gives."""
    arrays = dict(job.data)
    for name, x in job.data.items():
        if isinstance(x, SciPySparse):
            arrays |= parts_of(name, arrays.pop(name))
    return arrays


def parts_of(name: str, matrix: Any) -> dict[str, Array]:
    """One matrix of the data, dense or sparse, as kernels read it."""
    if not isinstance(matrix, SciPySparse):
        return {name: matrix}
    return {f"{name}.{part}": array for part, array in matrix.parts().items()}


@lru_cache(maxsize=1024)
def zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that take no memory and cannot be written, which a card makes without an upload."""
    return np.ndarray(shape, dtype, ZERO, strides=(0,) * len(shape))


def data_leaves(inputs: tuple[Input, ...]) -> Iterator[tuple[str, int, str]]:
    """The name, columns and dtype of each."""
    for kind, name, shape, dtype in inputs:
        if kind == "sparse":
            yield from ((f"{name}.{part}", 1, x or dtype) for part, x in PARTS.items())
        elif kind == "data":
            yield name, shape[1], dtype


@cache
def dtype_for_kernels(dtype: Any) -> str:
    """The name of `dtype` in native byte order. Other sizes of float become float32 or float64."""
    if "float" in dtype.name and dtype.itemsize not in (4, 8):
        return "float32" if dtype.itemsize < 4 else "float64"
    return str(dtype.name)


def readable(array: Array) -> Array:
    """A host array as kernels read it: contiguous, aligned and of a C type. Copied if need be."""
    array = np.asarray(array, dtype_for_kernels(array.dtype), order="C")
    return array if array.flags.aligned else array.copy()


def outputs(
    stores: list[Node], kinds: tuple[str, ...], rows: int, empty: Callable[..., Array]
) -> dict[str, Array]:
    """New arrays for the outputs of these kinds. A log, or a result by rows, gets `rows` rows."""
    return {
        x.attr.name: empty((rows,) if x.attr.kind == "log" else shape_of(x, rows), x.dtype)
        for x in stores
        if x.attr.kind in kinds
    }


def shape_of(store: Node, n_rows: Any) -> tuple[Any, ...]:
    """The shape of a result, with `n_rows` for the batch's."""
    shape = n_rows if store.rows is Size.BATCH else store.rows, store.cols
    return (store.cols,) if store.attr.ndim == 1 and store.rows == 1 else shape[: store.attr.ndim]
