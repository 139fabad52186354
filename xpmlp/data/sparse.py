"""Checks on SciPy's sparse matrices. Neither SciPy's own C code nor a kernel checks an index."""

from typing import Any

import numpy as np

from xpmlp.data.ranges import BadValue
from xpmlp.maths.contracts import is_ours
from xpmlp.maths.layers import Dense, Sequential
from xpmlp.maths.network import Network
from xpmlp.sparse import SciPySparse

MOST_COLUMNS = 2**31 - 1


def is_sparse(value: object) -> bool:
    return hasattr(value, "tocsr")


def compressed_rows(name: str, matrix: Any) -> Any:
    """A matrix of any format as CSR with sorted, distinct indices. The caller's is not changed."""
    from scipy import sparse

    if type(matrix).__module__.startswith("cupyx"):  # Its indices are checked on the host.
        matrix = matrix.get()
    if matrix.ndim != 2 or matrix.shape[1] > MOST_COLUMNS:
        raise ValueError(f"{name} has shape {matrix.shape}. Pass a matrix of under 2^31 columns.")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {matrix.dtype}. Convert it to real numbers.")
    try:
        # Building it again from its parts checks them, and forgets what it claims of their order.
        if matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, (matrix.row, matrix.col)), matrix.shape)
        if matrix.format == "lil":  # SciPy's conversion trusts these lengths.
            lengths = [*map(len, matrix.rows)]
            if len(lengths) != matrix.shape[0] or lengths != [*map(len, matrix.data)]:
                raise ValueError("each row must have as many values as columns")
        if matrix.format not in ("csr", "csc", "bsr"):
            matrix = matrix.tocsr()
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():  # SciPy skips this if the last entry is 0.
            raise ValueError("indptr must never fall")
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix ({error}). Build it again.") from None
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def first_layer(network: Network) -> Any:
    """The layer that reads the inputs."""
    first = network.layers[0]
    while type(first) is Sequential:
        first = first.layers[0]
    return first


def sparse_inputs(network: Network, name: str, matrix: Any) -> SciPySparse:
    """A user's sparse `x`, checked. Its values are converted and scaled now, and not in a step."""
    if not (isinstance(first := first_layer(network), Dense) and is_ours(first)):
        raise TypeError(f"{name} is sparse, which only a Dense layer reads. Pass {name}.toarray().")
    matrix = compressed_rows(name, matrix)
    with np.errstate(over="ignore"):
        values = matrix.data.astype(network.dtype, copy=False)
        values = values if network.input_scale == 1 else values * network.input_scale
    if not np.isfinite(values).all():
        entry = np.argmin(np.isfinite(values))
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        cure = (
            f"Every value must fit in {network.dtype}, with no NaN or infinity: "
            "fill in, rescale or drop it."
        )
        raise BadValue(name, [int(row), int(matrix.indices[entry])], matrix.data[entry], cure)
    return SciPySparse(type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape))


def dense_only(x: Any) -> Any:
    if is_sparse(x):
        raise TypeError("x is a sparse matrix, whose gradient would be dense. Pass x.toarray().")
    return x
