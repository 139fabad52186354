"""Checks on arrays that come from users. Each returns its array ready for the equations."""

import math

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of, to_numpy
from xpmlp.data.ranges import BadValue, check_range, first_bad
from xpmlp.data.sparse import is_sparse, sparse_inputs
from xpmlp.data.weights import ClassWeight, check_any_weight, relative_weights
from xpmlp.engines.interface import FINITE_PROOFS
from xpmlp.maths.activations import Softmax
from xpmlp.maths.losses import CrossEntropy
from xpmlp.maths.network import Network
from xpmlp.sparse import Sparse

DATA = "x", "y", "sample_weight"
"""The names of the matrices that a step reads rows of."""
ORDINARY = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64", "uint8", "bool")))


def dataset(
    network: Network,
    backend: Backend,
    x: Array,
    y: Array,
    weights: Array = None,
    prefix: str = "",
    class_weight: ClassWeight = None,
) -> Arrays:
    """Inputs, targets and sample weights, as matrices with the same number of rows."""
    if backend is not NUMPY and backend.on_gpu and _is_short(x) and _is_short(y):
        data = dataset(network, NUMPY, x, y, weights, prefix, class_weight)  # Nothing waits.
        return {name: backend.asarray(array) for name, array in data.items()}
    x = inputs(network, backend, x, f"{prefix}x")
    if not x.shape[0]:
        raise ValueError(f"{prefix}x has shape {x.shape}. Pass at least one row.")
    data, n_rows = {"x": x}, x.shape[0]
    if weights is not None:
        weights = sample_weights(weights, f"{prefix}sample_weight", n_rows, network=network)
    data["y"] = targets(network, backend, y, f"{prefix}y", n_rows, weights)
    if weights is not None:
        data["sample_weight"] = weights
    if weights is not None or class_weight is not None:
        data["sample_weight"] = backend.asarray(relative_weights(network, data, class_weight))
    return contiguous(data)


def _is_short(array: Array) -> bool:
    """Whether it is a host array that takes less time to check there than a GPU takes to answer."""
    return type(array) is np.ndarray and array.size <= 2**17


def contiguous(data: Arrays) -> Arrays:
    """`data` in C order. From a data frame's layout, `take` would copy it all at every step."""

    def is_awkward(x: Array) -> bool:
        return isinstance(x, np.ndarray) and not (x.flags.c_contiguous and x.flags.aligned)

    return {name: x.copy() if is_awkward(x) else x for name, x in data.items()}


def inputs(
    network: Network, backend: Backend, x: Array, name: str = "x", *, finite: bool = True
) -> Array:
    """A user's `x` as a matrix on `backend`. Unless `finite` is set, its values are not read."""
    if not isinstance(x, Sparse):  # One of xpmlp's own has been checked.
        x = sparse_inputs(network, name, x) if is_sparse(x) else numeric(name, x, backend)
    check_features(network, name, x)
    if finite and not isinstance(x, Sparse):
        check_inputs(network, name, x, backend)
    return x


def check_inputs(network: Network, name: str, x: Array, backend: Backend) -> None:
    """Refuse values in a dense `x` that are not finite, or are no ids where an embedding reads."""
    check_finite(name, x, network.dtype, backend)
    for start, stop, n_ids in network.layout.ids:
        with backend.active():
            ids = backend.asarray(x[:, start:stop], network.dtype) * network.input_scale
            bad = (ids < 0) | (ids >= n_ids) | (ids != backend.xp.floor(ids))
            if backend.xp.any(bad):
                row, column = np.argwhere(to_numpy(bad))[0].tolist()
                cure = f"Its Embedding takes whole numbers from 0 to {n_ids - 1}."
                value = to_numpy(x[row, start + column])
                raise BadValue(name, [row, start + column], value, cure)


def check_features(network: Network, name: str, x: Array) -> None:
    if x.ndim != 2:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but must be (rows, {network.n_inputs}). "
            f"Give it one row per sample, for instance with reshape(-1, {network.n_inputs})."
        )
    if x.shape[1] != network.n_inputs:
        raise ValueError(
            f"{name} has {x.shape[1]} features, but this network takes {network.n_inputs}. "
            "Pass one row per sample, with the columns that the network was built for."
        )


def shaped(name: str, value: Array, shape: tuple[int, ...], backend: Backend) -> Array:
    """`value` as an array of real numbers on `backend`, if it has this `shape`."""
    value = numeric(name, value, backend)
    if tuple(value.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}. Give it the shape {shape}.")
    return value


def numeric(name: str, value: Array, backend: Backend) -> Array:
    """`value` as an array of real numbers on `backend`."""
    if backend is NUMPY and type(value) is np.ndarray and value.dtype in ORDINARY:
        return value
    if library_of(value) is NUMPY:
        value = _from_host(name, value)
        return value if backend is NUMPY else backend.asarray(value)
    array = backend.asarray(value)
    if "bfloat16" in str(array.dtype):  # CuPy has it, but little that works on it.
        return backend.asarray(array, "float32")
    if not backend.xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    return array


def first_nonfinite(arrays: Arrays, backend: Backend) -> str | None:
    """The name of the first array that holds NaN or infinity, if any. A GPU is waited for once."""
    suspects = {name: x for name, x in arrays.items() if not _is_small_and_tame(x)}
    if not suspects or _are_proved_finite(suspects, backend):
        return None
    with backend.active():
        xp = backend.xp
        finite = to_numpy(xp.stack([xp.all(xp.isfinite(x)) for x in suspects.values()]))
    return None if finite.all() else [*suspects][finite.argmin()]


def check_finite(name: str, array: Array, dtype: str, backend: Backend) -> None:
    """Refuse NaN, infinity, and numbers that would become infinite as `dtype`."""
    if not _is_small_and_tame(array) and backend.xp.isdtype(array.dtype, "real floating"):
        if backend.on_gpu and array.dtype == dtype and _are_proved_finite({name: array}, backend):
            return
        largest = float(np.finfo(dtype).max)
        cure = (
            f"Values must be finite and fit in {dtype}: fill in, rescale or drop NaN and infinity."
        )
        check_range(name, array, -largest, largest, cure, backend)


def check_unmasked(name: str, value: Array) -> None:
    """Refuse masked values. NumPy and scikit-learn would use whatever lies under the mask."""
    if hasattr(value, "mask") and np.ma.is_masked(value):  # `np.ma` is slow to load.
        raise ValueError(f"{name} has masked values. Fill them in or drop their rows.")


def _are_proved_finite(arrays: Arrays, backend: Backend) -> bool:
    return backend.name in FINITE_PROOFS and FINITE_PROOFS[backend.name](arrays)


def _is_small_and_tame(array: Array) -> bool:
    """A quick proof that most small arrays are finite. On large ones it would wake the BLAS."""
    if type(array) is not np.ndarray or array.size > 2**13:
        return False
    return float(np.vdot(array, array)) < 1e38 if array.dtype.kind == "f" else True


def _from_host(name: str, value: Array) -> Array:
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    check_unmasked(name, value)
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:  # A data frame with columns of several types.
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} is not an array of numbers ({error}). Encode it as one."
        ) from None
    if array.dtype.kind not in "biuf":
        found = f"dtype {array.dtype}" if array.ndim else f"the value {value!r}"
        raise TypeError(f"{name} has {found}. Encode it as an array of real numbers.")
    if array.dtype.itemsize > 8:  # No other library has a long double.
        with np.errstate(over="ignore"):
            return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def targets(
    network: Network, backend: Backend, y: Array, name: str, n_rows: int, s: Array = None
) -> Array:
    """A user's `y` as a matrix: a column of int32 labels, or targets that suit the loss.

    With a weight in `s` for each output, a target of weight 0 may be anything, such as NaN.
    """
    y, outputs = matrix(name, y, n_rows, backend), network.loss.target_width or network.n_outputs
    low, high = network.loss.targets
    if s is not None and 1 < s.shape[1] == y.shape[1]:
        with backend.active():
            y, harmless = backend.asarray(y, network.dtype), float(min(max(0, low), high))
            y = backend.xp.where(backend.asarray(s > 0), y, harmless)
    check_finite(name, y, network.dtype, backend)
    takes_labels = isinstance(network.output, Softmax) and not network.loss.target_width
    if takes_labels and y.shape[1] == 1:
        return _labels(name, y, outputs, backend)
    if network.loss.target_width and y.shape[1] != outputs:
        loss = type(network.loss).__name__
        raise ValueError(f"{name} has {y.shape[1]} per row. Pass {outputs}: {loss}'s target_width.")
    if y.shape[1] != outputs:
        raise ValueError(
            f"{name} has {y.shape[1]} per row, but the network has {outputs} outputs. Pass "
            f"targets of shape ({n_rows}, {outputs}), or class labels to a softmax output."
        )
    if (low, high) != (-math.inf, math.inf):
        cure = f"{type(network.loss).__name__} needs targets from {low:g} to {high:g}."
        check_range(name, y, low, high, cure, backend)
    if isinstance(network.loss, CrossEntropy):
        with backend.active():
            sums = backend.xp.sum(backend.asarray(y, network.dtype), axis=1)
        cure = "Each row of targets must sum to 1. For several labels a row, end in sigmoid."
        check_range(f"{name}.sum(axis=1)", sums, 1 - 1e-3, 1 + 1e-3, cure, backend)
    return y


def _labels(name: str, y: Array, n_classes: int, backend: Backend) -> Array:
    cure = f"With {n_classes} outputs, labels must be integers from 0 to {n_classes - 1}."
    check_range(name, y, 0, n_classes - 1, cure, backend)
    labels = backend.asarray(y, "int32")
    if backend.xp.isdtype(y.dtype, "real floating"):
        with backend.active():
            whole = bool(backend.xp.all(backend.xp.floor(y) == y))
        if not whole:
            raise first_bad(name, to_numpy(y), to_numpy(y) != to_numpy(labels), 0, cure)
    return labels


def sample_weights(
    s: Array, name: str, n_rows: int, *, whole: bool = True, network: Network | None = None
) -> Array:
    """A user's weights in float64, on the host. If they are the `whole` data's, not all may be 0.

    It has one column; or one for each output of a `network` whose loss has a term for each.
    """
    s, widths = NUMPY.asarray(matrix(name, s, n_rows, NUMPY), "float64"), [1]
    if network and not (network.loss.target_width or isinstance(network.loss, CrossEntropy)):
        widths.append(network.n_outputs)
    if s.shape[1] not in widths:
        either = ", or one for each output" * (max(widths) > 1)
        raise ValueError(f"{name} has shape {tuple(s.shape)}. Pass one weight per row{either}.")
    largest = float(np.finfo(np.float64).max)
    check_range(name, s, 0, largest, "Weights must be finite and not negative.", NUMPY)
    if whole:
        check_any_weight(name, s.max())
    return s


def matrix(name: str, value: Array, n_rows: int, backend: Backend) -> Array:
    """`value` as numbers with `n_rows` rows, on `backend`."""
    return as_rows(name, numeric(name, value, backend), n_rows)


def finite_matrix(
    name: str, value: Array, shape: tuple[int, ...], dtype: str, backend: Backend
) -> Array:
    """`value` as a matrix of this `shape` and `dtype` on `backend`, if all of it is finite."""
    array = shaped(name, matrix(name, value, shape[0], backend), shape, backend)
    check_finite(name, array, dtype, backend)
    return backend.asarray(array, dtype)


def as_rows(name: str, array: Array, n_rows: int) -> Array:
    """`array` as a matrix. Shape (n,) means (n, 1), so that it can never broadcast along a row."""
    if array.ndim not in (1, 2) or array.shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but there are {n_rows} rows of inputs. "
            f"Pass one entry or one row for each."
        )
    return array[:, None] if array.ndim == 1 else array
