"""A job's arrays as the compiled engines see them: what goes in, and room for what comes out."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.graph import Node, Size
from xpmlp.compiler.trace import Input
from xpmlp.engines.interface import Job
from xpmlp.sparse import PARTS, SciPySparse


def inputs_of(job: Job) -> tuple[Input, ...]:
    inputs = []
    for name, x in job.data.items():
        if x.ndim != 2 or x.shape[0] != job.n_rows:
            raise ValueError(f"{name} has shape {x.shape}: not a matrix of {job.n_rows} rows.")
        kind: Any = "sparse" if isinstance(x, SciPySparse) else "data"
        inputs.append(Input(kind, name, (Size.DATA, x.shape[1]), dtype_for_kernels(x)))
    return *inputs, *[Input("state", k, x.shape, name_of(x.dtype)) for k, x in job.state.items()]


def arrays_of(job: Job) -> Arrays:
    """The data as kernels read it, by the names that `data_leaves` gives."""
    arrays = dict(job.data)
    for name, x in job.data.items():
        if isinstance(x, SciPySparse):
            arrays |= {f"{name}.{part}": array for part, array in arrays.pop(name).parts().items()}
    return arrays


def data_leaves(inputs: tuple[Input, ...]) -> Iterator[tuple[str, int, str]]:
    """The name, columns and dtype of each."""
    for kind, name, shape, dtype in inputs:
        if kind == "sparse":
            yield from ((f"{name}.{part}", 1, x or dtype) for part, x in PARTS.items())
        elif kind == "data":
            yield name, shape[1], dtype


def dtype_for_kernels(array: Array) -> str:
    """The array's own dtype, unless it is a float that C has no portable type for."""
    name = name_of(array.dtype)
    if "float" in name and array.dtype.itemsize not in (4, 8):
        return "float32" if array.dtype.itemsize < 4 else "float64"
    return name


def outputs(
    stores: list[Node], kind: str, rows: int, empty: Callable[..., Array]
) -> dict[str, Array]:
    return {
        store.attr.name: empty((rows, store.cols)[: max(store.attr.ndim, 1)], store.dtype)
        for store in stores
        if store.attr.kind == kind
    }


@cache
def name_of(dtype: Any) -> str:
    return str(dtype.name)  # NumPy works this out afresh each time, in Python.
