"""Checks on arrays that come from users. Each returns its array ready for the equations."""

import math

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of, to_numpy
from xpmlp.maths.activations import Softmax
from xpmlp.maths.losses import CrossEntropy
from xpmlp.maths.network import Network
from xpmlp.sparse import Sparse
from xpmlp.training.inspection import Cache
from xpmlp.training.ranges import check_range, first_bad
from xpmlp.training.sparse import is_sparse, sparse_inputs
from xpmlp.training.weighting import ClassWeight, check_any_weight, mean_of_one, weigh_classes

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
    x = inputs(network, backend, x, f"{prefix}x")
    if not x.shape[0]:
        raise ValueError(f"{prefix}x has shape {x.shape}. Pass at least one row.")
    data = {"x": x, "y": targets(network, backend, y, f"{prefix}y", x.shape[0])}
    name = f"{prefix}sample_weight"
    if weights is not None:
        weights = sample_weights(backend, weights, name, x.shape[0])
    if class_weight is not None:
        weights = weigh_classes(network, backend, data["y"], class_weight, weights)
    if weights is not None:
        data["sample_weight"] = mean_of_one(weights, network.dtype, backend)
    return contiguous(data)


def contiguous(data: Arrays) -> Arrays:
    """From any other layout, such as a data frame's, `take` copies all the data at every step."""

    def is_awkward(x: Array) -> bool:
        return isinstance(x, np.ndarray) and not (x.flags.c_contiguous and x.flags.aligned)

    return {name: x.copy() if is_awkward(x) else x for name, x in data.items()}


def inputs(network: Network, backend: Backend, x: Array, name: str = "x") -> Array:
    x = sparse_inputs(network, name, x) if is_sparse(x) else numeric(name, x, backend)
    check_features(network, name, x)
    if not isinstance(x, Sparse):
        check_finite(name, x, network.dtype, backend)
    return x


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


def check_type(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} is a {type(value).__name__}. Pass the {kind.__name__} from {source}."
        )


def parameters(
    network: Network,
    backend: Backend,
    lists: dict[str, list[Array]],
    others: Arrays | None = None,
    *,
    finite: bool = True,
) -> Arrays:
    """Two lists, shaped like the weights and the biases, and `others`, all by parameter's name."""

    def checked(name: str, value: Array, shape: tuple[int, ...]) -> Array:
        array = _shaped(name, value, shape, backend)
        if finite:
            check_finite(name, array, network.dtype, backend)
        return backend.asarray(array, network.dtype)

    arrays = {}
    for (label, values), wanted in zip(
        lists.items(), (network.weights, network.biases), strict=True
    ):
        if len(values) != len(wanted):
            raise ValueError(
                f"{label} has {len(values)} arrays. Give it {len(wanted)}, one a layer."
            )
        for i, (p, value) in enumerate(zip(wanted, values, strict=True)):
            ready = backend is NUMPY and _is_small_and_tame(value) and value.shape == p.shape
            ready = ready and value.dtype == network.dtype
            arrays[p.name] = value if ready else checked(f"{label}[{i}]", value, p.shape)
    if network.others or others:
        names, others = [p.name for p in network.others], others or {}
        if others.keys() != set(names):
            raise ValueError(f"norms has the names {[*others]}. Give it {names}.")
        arrays |= {p.name: checked(p.name, others[p.name], p.shape) for p in network.others}
    return arrays


def output_gradient(network: Network, backend: Backend, cache: Cache, da: Array) -> Array:
    shapes = [(cache.x.shape[0], width) for width in network.sizes]
    if (found := [tuple(array.shape) for array in (cache.x, *cache.z)]) != shapes:
        raise ValueError(f"cache has layers of shapes {found}. Pass one from this model's forward.")
    da = _matrix("da", da, cache.x.shape[0], backend)
    check_finite("da", da, network.dtype, backend)
    return backend.asarray(_shaped("da", da, shapes[-1], backend), network.dtype)


def _shaped(name: str, value: Array, shape: tuple[int, ...], backend: Backend) -> Array:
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


def is_finite(array: Array, backend: Backend) -> bool:
    if _is_small_and_tame(array):
        return True
    with backend.active():
        return bool(backend.xp.all(backend.xp.isfinite(array)))


def check_finite(name: str, array: Array, dtype: str, backend: Backend) -> None:
    """Refuse NaN, infinity, and numbers that would become infinite as `dtype`."""
    if not _is_small_and_tame(array) and backend.xp.isdtype(array.dtype, "real floating"):
        largest = float(np.finfo(dtype).max)
        cure = (
            f"Values must be finite and fit in {dtype}: fill in, rescale or drop NaN and infinity."
        )
        check_range(name, array, -largest, largest, cure, backend)


def check_unmasked(name: str, value: Array) -> None:
    """NumPy and scikit-learn would ignore a mask, and use the values under it."""
    if hasattr(value, "mask") and np.ma.is_masked(value):  # `np.ma` is slow to load.
        raise ValueError(f"{name} has masked values. Fill them in or drop their rows.")


def _is_small_and_tame(array: Array) -> bool:
    """One call clears most small arrays. On large ones it would wake the threads of the BLAS."""
    if type(array) is not np.ndarray or array.size > 2**13:
        return False
    return array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and float(np.vdot(array, array)) < 1e38
    )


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
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def targets(network: Network, backend: Backend, y: Array, name: str, n_rows: int) -> Array:
    y, outputs = _matrix(name, y, n_rows, backend), network.n_outputs
    check_finite(name, y, network.dtype, backend)
    takes_labels = isinstance(network.output, Softmax)
    if takes_labels and y.shape[1] == 1:
        return _labels(name, y, outputs, backend)
    if y.shape[1] != outputs:
        raise ValueError(
            f"{name} has {y.shape[1]} per row, but the network has {outputs} outputs. Pass "
            f"targets of shape ({n_rows}, {outputs}), or class labels to a softmax output."
        )
    low, high = network.loss.targets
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


def sample_weights(backend: Backend, s: Array, name: str, n_rows: int) -> Array:
    s = some_weights(backend, s, name, n_rows)
    with backend.active():
        check_any_weight(name, float(backend.xp.max(s)))
    return s


def some_weights(backend: Backend, s: Array, name: str, n_rows: int) -> Array:
    """As a column of float64. Being only some of the weights, they may all be 0."""
    s = backend.asarray(_matrix(name, s, n_rows, backend), "float64")
    if s.shape[1] != 1:
        raise ValueError(f"{name} has shape {tuple(s.shape)}. Pass one weight per row.")
    largest = float(np.finfo(np.float64).max)
    check_range(name, s, 0, largest, "Weights must be finite and not negative.", backend)
    return s


def _matrix(name: str, value: Array, n_rows: int, backend: Backend) -> Array:
    """Shape (n,) means (n, 1), so that it can never broadcast along a row."""
    return as_rows(name, numeric(name, value, backend), n_rows)


def as_rows(name: str, array: Array, n_rows: int) -> Array:
    if array.ndim not in (1, 2) or array.shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but there are {n_rows} rows of inputs. "
            f"Pass one entry or one row for each."
        )
    return array[:, None] if array.ndim == 1 else array
