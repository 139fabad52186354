"""From what a user passes as data to what training reads: checked arrays, or a `Feed`."""

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.data import checks
from xpmlp.data.feed import Feed, ahead
from xpmlp.data.ranks import Ranks
from xpmlp.data.readers import Chunks, Whole, are_chunks
from xpmlp.data.sparse import is_sparse
from xpmlp.data.weights import ClassWeight
from xpmlp.data.windows import is_too_large
from xpmlp.maths.network import Network

Data: TypeAlias = Arrays | Feed


def open_data(
    network: Network,
    backend: Backend,
    ranks: Ranks,
    parts: tuple[Any, Array, Array],
    passes: int,
    prefix: str,
    class_weight: ClassWeight = None,
    *,
    counted: bool = False,
    at_once: bool = False,
) -> Data:
    """Rows to read `passes` times. `parts` are x, y and the weights, or chunks and None twice.

    Chunks are `counted` beforehand only if they must be. One process that needs all the rows
    `at_once` reads even a file where it lies.
    """
    x, y, weights = parts
    is_large = not (at_once or is_sparse(x)) and any(is_too_large(part, backend) for part in parts)
    if y is None:
        _check_chunks(x, weights, prefix, at_once)
        counted = counted or class_weight is not None or ranks.size > 1
        (chunks := Chunks(network, backend, x, prefix)).check_passes(passes + counted)
        feed = Feed(chunks, ranks, class_weight)
    elif are_chunks(x) and not isinstance(x, Sequence):
        raise TypeError(f"{prefix}x is chunks, so leave out y. Yield (x, y) in each chunk.")
    elif ranks.size > 1 or is_large:
        feed, counted = Feed(Whole(network, backend, parts, prefix), ranks, class_weight), True
    else:
        return checks.dataset(network, backend, x, y, weights, prefix, class_weight)
    if counted:
        feed.survey()
    return feed


def validation_set(
    network: Network, backend: Backend, ranks: Ranks, given: Any, passes: int
) -> Data | None:
    """The rows of `fit`'s `validation_data`, which will be read `passes` times."""
    if given is None:
        return None
    if isinstance(given, tuple | list) and len(given) in (2, 3) and not _are_pairs(given):
        parts = given[0], given[1], given[2] if len(given) == 3 else None
    elif are_chunks(given):
        parts = given, None, None
    else:
        raise ValueError(
            f"validation_data={reprlib.repr(given)} is not valid. "
            "Pass (x, y), (x, y, sample_weight), or chunks."
        )
    return open_data(network, backend, ranks, parts, passes, "validation_data's ")


def needs_windows(x: Any, backend: Backend) -> bool:
    """Whether inputs to predict from are chunks, or too large to read at once."""
    return is_too_large(x, backend) if isinstance(x, np.ndarray) else are_chunks(x)


def input_windows(network: Network, backend: Backend, x: Any) -> Iterator[Array]:
    """The checked windows of inputs that `needs_windows`, on `backend`."""
    given = network, backend
    reader = Chunks(*given, x, targets=False) if are_chunks(x) else Whole(*given, [x])
    with closing(ahead(reader.windows(), backend)) as windows:
        yield from (window["x"] for window in windows)


def _are_pairs(given: Any) -> bool:
    """Whether a list of two or three items is of chunks, and so is no `(x, y)`."""
    return isinstance(given[0], tuple | list) and are_chunks(given)


def _check_chunks(x: Any, weights: Array, prefix: str, at_once: bool) -> None:
    if not are_chunks(x) and not (isinstance(x, list) and not x):
        raise TypeError(
            f"{prefix}y is missing. Pass it, or in place of x pass something that yields (x, y)."
        )
    if weights is not None:
        raise ValueError("With chunks, weights come in each one. Yield (x, y, sample_weight).")
    if at_once:
        raise ValueError("batch_size=None needs all the rows at once. With chunks, pass a number.")
