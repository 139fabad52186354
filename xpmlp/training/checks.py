"""Checks on arrays that come from users. Each returns its array ready for the equations."""

import math
import reprlib

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of, to_numpy
from xpmlp.maths.activations import Softmax
from xpmlp.maths.losses import CrossEntropy
from xpmlp.maths.network import Network
from xpmlp.training.inspection import Cache

CELLS_PER_SCAN = 2**17  # Few enough that the second look at them finds them in the cache.


def dataset(
    network: Network, backend: Backend, x: Array, y: Array, weights: Array = None, prefix: str = ""
) -> Arrays:
    """Inputs, targets and sample weights, as matrices with the same number of rows."""
    x = inputs(network, backend, x, f"{prefix}x")
    if not x.shape[0]:
        raise ValueError(f"{prefix}x has shape {x.shape}. Pass at least one row.")
    data = {"x": x, "y": _targets(network, backend, y, f"{prefix}y", x.shape[0])}
    if weights is not None:
        name = f"{prefix}sample_weight"
        data["sample_weight"] = _sample_weights(network, backend, weights, name, x.shape[0])
    if backend is NUMPY:
        # From any other layout, such as a data frame's, `take` copies all the data at every step.
        return {name: np.require(array, requirements=["C", "A"]) for name, array in data.items()}
    return data


def inputs(network: Network, backend: Backend, x: Array, name: str = "x") -> Array:
    x = numeric(name, x, backend)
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
    check_finite(name, x, network.dtype, backend)
    return x


def validation_set(
    network: Network, backend: Backend, parts: tuple[Array, ...] | None
) -> Arrays | None:
    if parts is None:
        return None
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise ValueError(
            f"validation_data={reprlib.repr(parts)} is not valid. "
            "Pass (x, y) or (x, y, sample_weight)."
        )
    x, y, weights, *_ = *parts, None
    return dataset(network, backend, x, y, weights, prefix="validation_data's ")


def check_type(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"{name} is a {type(value).__name__}. Pass the {kind.__name__} from {source}."
        )


def parameters(
    network: Network, backend: Backend, lists: dict[str, list[Array]], *, finite: bool = True
) -> Arrays:
    """Two lists, shaped like the weights and the biases, as arrays named for their parameters."""
    arrays = {}
    for offset, (label, values) in enumerate(lists.items()):
        wanted = network.parameters[offset::2]
        if len(values) != len(wanted):
            raise ValueError(
                f"{label} has {len(values)} arrays. Give it {len(wanted)}, one a layer."
            )
        for i, (p, value) in enumerate(zip(wanted, values, strict=True)):
            array = _shaped(f"{label}[{i}]", value, p.shape, backend)
            if finite:
                check_finite(f"{label}[{i}]", array, network.dtype, backend)
            arrays[p.name] = backend.asarray(array, network.dtype)
    return arrays


def output_gradient(network: Network, backend: Backend, cache: Cache, da: Array) -> Array:
    widths = [network.n_inputs, *(b.shape[0] for b in network.parameters[1::2])]
    shapes = [(cache.x.shape[0], width) for width in widths]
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
    if library_of(value) is NUMPY:
        value = _from_host(name, value)
        return value if backend is NUMPY else backend.asarray(value)
    array = backend.asarray(value)
    if not backend.xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    return array


def is_finite(array: Array, backend: Backend) -> bool:
    with backend.active():
        return bool(backend.xp.all(backend.xp.isfinite(array)))


def check_finite(name: str, array: Array, dtype: str, backend: Backend) -> None:
    """Refuse NaN, infinity, and numbers that would become infinite as `dtype`."""
    # One call clears most small arrays. On large ones it would wake the threads of the BLAS.
    if backend is NUMPY and array.size <= 2**13 and float(np.vdot(array, array)) < 1e38:
        return
    if backend.xp.isdtype(array.dtype, "real floating"):
        largest = float(np.finfo(dtype).max)
        cure = f"Every value must be finite and fit in {dtype}: fill in, rescale or drop it."
        _check_range(name, array, -largest, largest, cure, backend)


def _from_host(name: str, value: Array) -> Array:
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Fill them in or drop their rows.")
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


def _targets(network: Network, backend: Backend, y: Array, name: str, n_rows: int) -> Array:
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
    cure = f"{type(network.loss).__name__} needs targets from {low:g} to {high:g}."
    _check_range(name, y, low, high, cure, backend)
    if isinstance(network.loss, CrossEntropy):
        with backend.active():
            sums = backend.xp.sum(backend.asarray(y, network.dtype), axis=1)
        cure = "Each row of targets must sum to 1. For several labels a row, end in sigmoid."
        _check_range(f"{name}.sum(axis=1)", sums, 1 - 1e-3, 1 + 1e-3, cure, backend)
    return y


def _labels(name: str, y: Array, n_classes: int, backend: Backend) -> Array:
    cure = f"With {n_classes} outputs, labels must be integers from 0 to {n_classes - 1}."
    _check_range(name, y, 0, n_classes - 1, cure, backend)
    labels = backend.asarray(y, "int32")
    if backend.xp.isdtype(y.dtype, "real floating"):
        with backend.active():
            whole = bool(backend.xp.all(backend.xp.floor(y) == y))
        if not whole:
            raise _bad_value(name, to_numpy(y), to_numpy(y) != to_numpy(labels), 0, cure)
    return labels


def _sample_weights(network: Network, backend: Backend, s: Array, name: str, n_rows: int) -> Array:
    """Scaled to a mean of 1, so that only their ratios matter, whatever the batch size."""
    s = backend.asarray(_matrix(name, s, n_rows, backend), "float64")
    if s.shape[1] != 1:
        raise ValueError(f"{name} has shape {tuple(s.shape)}. Pass one weight per row.")
    largest = float(np.finfo(np.float64).max)
    _check_range(name, s, 0, largest, "Weights must be finite and not negative.", backend)
    with backend.active():
        if not (heaviest := float(backend.xp.max(s))):
            raise ValueError(f"{name} is 0 for every row. Give some row a positive weight.")
        s = s / heaviest
        return backend.asarray(s / backend.xp.mean(s), network.dtype)


def _matrix(name: str, value: Array, n_rows: int, backend: Backend) -> Array:
    """Shape (n,) means (n, 1), so that it can never broadcast along a row."""
    array = numeric(name, value, backend)
    if array.ndim not in (1, 2) or array.shape[0] != n_rows:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but there are {n_rows} rows of inputs. "
            f"Pass one entry or one row for each."
        )
    return array[:, None] if array.ndim == 1 else array


def _check_range(
    name: str, array: Array, low: float, high: float, cure: str, backend: Backend
) -> None:
    """NaN is in no range. The array is scanned in pieces, and nothing of its size is made."""
    xp, n_rows = backend.xp, array.shape[0]
    stride = n_rows if backend.on_gpu else CELLS_PER_SCAN // max(math.prod(array.shape[1:]), 1)
    with backend.active():
        for start in range(0, n_rows, stride or 1):
            piece = array[start : min(start + (stride or 1), n_rows), ...]
            if piece.dtype == xp.bool:
                piece = xp.astype(piece, xp.uint8)
            if (
                math.prod(piece.shape)
                and not low <= float(xp.min(piece)) <= float(xp.max(piece)) <= high
            ):
                values = to_numpy(piece)
                wide = values.astype(np.float64)
                raise _bad_value(name, values, ~((low <= wide) & (wide <= high)), start, cure)


def _bad_value(name: str, values: Array, bad: Array, first_row: int, cure: str) -> ValueError:
    row, *rest = where = np.argwhere(bad)[0].tolist()
    index = [row + first_row, *(rest if values.shape[1:] != (1,) else [])]
    return ValueError(f"{name}{index} is {values[tuple(where)]}. {cure}")
