"""A job's arrays as the compiled engines see them: what goes in, and room for what comes out."""

from collections.abc import Callable
from functools import cache
from typing import Any

from xpmlp.arrays import Array
from xpmlp.compiler.graph import Node, Size
from xpmlp.compiler.trace import Input
from xpmlp.engines.interface import Job


def inputs_of(job: Job) -> tuple[Input, ...]:
    for name, array in job.data.items():
        if array.ndim != 2 or array.shape[0] != job.n_rows:
            raise ValueError(f"{name} has shape {array.shape}: not a matrix of {job.n_rows} rows.")
    data = (
        Input("data", k, (Size.DATA, x.shape[1]), dtype_for_kernels(x)) for k, x in job.data.items()
    )
    return *data, *(Input("state", k, x.shape, name_of(x.dtype)) for k, x in job.state.items())


def dtype_for_kernels(array: Array) -> str:
    """The array's own dtype, unless it is a float that C has no portable type for."""
    name = name_of(array.dtype)
    if "float" in name and array.itemsize not in (4, 8):
        return "float32" if array.itemsize < 4 else "float64"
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
