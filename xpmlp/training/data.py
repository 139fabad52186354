"""Choosing how the rows are read, all at once or by windows, and running a network over either."""

import reprlib
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.engines import Launcher
from xpmlp.maths.network import Network
from xpmlp.training import checks
from xpmlp.training.large.feed import Feed, ahead, rows_in
from xpmlp.training.large.parallel import ParallelSession
from xpmlp.training.large.ranks import Ranks
from xpmlp.training.large.sources import Chunks, Whole, are_chunks
from xpmlp.training.large.streaming import StreamSession
from xpmlp.training.large.windows import is_too_large
from xpmlp.training.predict import evaluate, predict
from xpmlp.training.session import BaseSession, Descent, Session
from xpmlp.training.sparse import is_sparse
from xpmlp.training.state import Memory
from xpmlp.training.weighting import ClassWeight

Data: TypeAlias = Arrays | Feed


def opened(
    network: Network,
    backend: Backend,
    ranks: Ranks,
    parts: tuple[Any, Array, Array],
    *,
    passes: int,
    prefix: str = "",
    class_weight: ClassWeight = None,
    counted: bool = False,
    at_once: bool = False,
) -> Data:
    """`parts` are x, y and the weights, or chunks and None twice, to be read `passes` times.

    Chunks are `counted` beforehand only if they must be. One process that needs all the rows
    `at_once` reads even a file where it lies.
    """
    x, y, weights = parts
    if y is None:
        _check_chunks(x, weights, prefix, at_once)
        counted = counted or class_weight is not None or ranks.size > 1
        (chunks := Chunks(network, backend, x, prefix)).check_passes(passes + counted)
        feed = Feed(chunks, ranks, class_weight)
    elif are_chunks(x) and not isinstance(x, Sequence):
        raise TypeError(f"{prefix}x is chunks, so leave out y. Yield (x, y) in each chunk.")
    elif ranks.size > 1 or (not at_once and not is_sparse(x) and _any_too_large(parts, backend)):
        feed, counted = Feed(Whole(network, backend, parts, prefix), ranks, class_weight), True
    else:
        return checks.dataset(network, backend, x, y, weights, prefix, class_weight)
    if counted:
        feed.survey()
    return feed


def validation_set(
    network: Network, backend: Backend, ranks: Ranks, given: Any, passes: int
) -> Data | None:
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
    return opened(network, backend, ranks, parts, passes=passes, prefix="validation_data's ")


def row_count(data: Data) -> int | None:
    """Over all ranks, if it is known."""
    return (sum(data.counts) or None) if isinstance(data, Feed) else rows_in(data)


def start_session(
    network: Network,
    parameters: Arrays,
    memory: Memory,
    data: Data,
    descent: Descent,
    launcher: Launcher,
) -> BaseSession:
    if not isinstance(data, Feed):
        return Session(network, parameters, memory, data, descent, launcher)
    if data.ranks.size == 1:
        return StreamSession(network, parameters, memory, data, descent, launcher)
    return ParallelSession(network, parameters, memory, data, descent, launcher)


def score(network: Network, parameters: Arrays, data: Data, launcher: Launcher) -> dict[str, float]:
    """`evaluate`, over all the windows of all the ranks."""
    if not isinstance(data, Feed):
        return evaluate(network, parameters, data, launcher)
    mine: Counter[str] = Counter()
    with closing(data.windows()) as windows:
        for window in windows:
            means = {**evaluate(network, parameters, window, launcher), "rows": 1}
            mine.update({name: mean * rows_in(window) for name, mean in means.items()})
    totals: Counter[str] = Counter()
    for theirs in data.ranks.gather(mine):
        totals.update(theirs)
    return {name: total / totals["rows"] for name, total in totals.items() if name != "rows"}


def needs_windows(x: Any, backend: Backend) -> bool:
    return is_too_large(x, backend) if isinstance(x, np.ndarray) else are_chunks(x)


def predict_by_windows(network: Network, parameters: Arrays, x: Any, launcher: Launcher) -> Array:
    """The result is on the host."""
    at = network, launcher.backend
    source = Chunks(*at, x, targets=False) if are_chunks(x) else Whole(*at, [x])
    parts = [np.empty((0, network.n_outputs), network.dtype)]
    with closing(ahead(source.windows(), launcher.backend)) as windows:
        parts += (to_numpy(predict(network, parameters, w["x"], launcher)) for w in windows)
    return np.concatenate(parts)


def _any_too_large(parts: tuple[Array, ...], backend: Backend) -> bool:
    return any(is_too_large(part, backend) for part in parts)


def _are_pairs(given: Any) -> bool:
    """A list of two or three chunks is no `(x, y)`."""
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
