"""scikit-learn's checks on X and y, with a short way round for plain arrays.

`validate_data` takes longer than a small prediction. Values are checked later, in `training`.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from xpmlp.arrays import Array
from xpmlp.training.checks import ORDINARY
from xpmlp.training.sparse import compressed_rows, is_sparse


def check_x(estimator: Any, x: Array, *, reset: bool = False) -> Array:
    """`reset` records the number and the names of the features. Otherwise they must match."""
    plain = type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype in ORDINARY
    unnamed = not reset and not hasattr(estimator, "feature_names_in_")
    if plain and unnamed and x.shape[1] == estimator.n_features_in_:
        return x
    if is_sparse(x) and x.dtype.kind != "c":
        x = compressed_rows("X", x)  # Before scikit-learn converts it, trusting its indices.
    if hasattr(x, "mask") and np.ma.is_masked(x):
        raise ValueError("X has masked values. Fill them in or drop their rows.")
    return validate_data(estimator, x, reset=reset, accept_sparse="csr", ensure_all_finite=False)


def check_y(estimator: Any, y: Array, *, numeric: bool) -> Array:
    """A vector, or a matrix of two or more columns."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if is_sparse(y):
        y = compressed_rows("y", y).toarray()
    if not (type(y) is np.ndarray and y.ndim in (1, 2) and y.size and y.dtype in ORDINARY):
        dtype = "numeric" if numeric else None
        y = check_array(y, dtype=dtype, ensure_2d=False, input_name="y", estimator=estimator)
        y = y.astype(float) if numeric and y.dtype == object else y
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
