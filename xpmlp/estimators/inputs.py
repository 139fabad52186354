"""From the user's X, y and sample weights to the arrays that training reads.

scikit-learn's `validate_data` takes longer than a small prediction, so plain arrays go round it.
"""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of, to_numpy
from xpmlp.data import checks
from xpmlp.data.sparse import compressed_rows, is_sparse
from xpmlp.maths.network import Network
from xpmlp.sparse import Sparse


def check_x(estimator: Any, x: Array, *, reset: bool = False) -> Array:
    """A user's X, whose features must match the fit's, unless `reset` records them anew."""
    unnamed = not reset and not hasattr(estimator, "feature_names_in_")
    if unnamed and _is_plain(x) and x.shape[1:] == (estimator.n_features_in_,):
        return x
    if library_of(x) is not NUMPY and x.ndim == 2 and 0 not in x.shape:  # It stays where it is.
        return validate_data(estimator, x, reset=reset, skip_check_array=True)
    if is_sparse(x) and x.dtype.kind != "c":
        x = compressed_rows("X", x)  # Before scikit-learn converts it, trusting its indices.
    x = on_host("X", x)
    return validate_data(estimator, x, reset=reset, accept_sparse="csr", ensure_all_finite=False)


def check_y(estimator: Any, y: Array, *, numeric: bool) -> Array:
    """A user's y on the host, as a vector or a matrix of two or more columns."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if not (_is_plain(y) and y.ndim in (1, 2)):
        y = compressed_rows("y", y).toarray() if is_sparse(y) else on_host("y", y)
        dtype = "numeric" if numeric else None
        y = check_array(y, dtype=dtype, ensure_2d=False, input_name="y", estimator=estimator)
        y = y.astype(float) if numeric and y.dtype == object else y
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def on_host(name: str, value: Array) -> Array:
    """`value` in a form that scikit-learn can read: not masked, and not on a GPU."""
    checks.check_unmasked(name, value)
    return value if library_of(value) is NUMPY else to_numpy(value)


def like(x: Array, result: Array) -> Array:
    """`result` as the kind of array that `x` is. Only NumPy has arrays of text."""
    if (library := library_of(x)) is NUMPY or result.dtype.kind not in "biuf":
        return result
    return library.asarray(result)


def is_float32(x: Array) -> bool:
    if isinstance(x.dtype, np.dtype):  # In either byte order.
        return x.dtype.char == "f"
    return bool(x.dtype == library_of(x).xp.float32)


def dataset(
    network: Network, backend: Backend, x: Array, y: Array, s: Array, suffix: str
) -> Arrays:
    """Checked inputs on `backend`, and their targets and sample weights on the host."""
    n_rows = x.shape[0]
    data = {"x": checks.inputs(network, backend, x, f"X{suffix}")}
    data["y"] = checks.targets(network, NUMPY, y, f"y{suffix}", n_rows)
    if s is not None:
        name = f"sample_weight{suffix}"
        s = np.full(n_rows, s) if isinstance(s, Real) else on_host(name, s)
        data["sample_weight"] = checks.sample_weights(s, name, n_rows)
    return checks.contiguous(data)


def for_training(network: Network, backend: Backend, data: Arrays, s: Array) -> Arrays:
    """`data` on `backend`, with `s` as the weights of its rows."""
    if s is not None:
        checks.check_finite("sample_weight", s, network.dtype, NUMPY)
        if not (s := s.astype(network.dtype)).any():
            raise ValueError(
                f"Every training row has a sample weight of 0 in {network.dtype}. "
                "Drop such rows, or scale the weights to about 1."
            )
        data = {**data, "sample_weight": s}
    return placed(data, backend)


def placed(data: Arrays, backend: Backend) -> Arrays:
    if backend is NUMPY:
        return data
    return {k: x if isinstance(x, Sparse) else backend.asarray(x) for k, x in data.items()}


def _is_plain(x: Array) -> bool:
    return type(x) is np.ndarray and x.size > 0 and x.dtype in checks.ORDINARY
