"""Training and running many networks in one call: seeds, folds and settings by the hundred."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY, library_of, to_numpy
from xpmlp.data import checks
from xpmlp.data.ranks import Ranks
from xpmlp.data.readers import are_chunks
from xpmlp.data.sparse import compressed_rows, is_sparse
from xpmlp.engines import Launcher
from xpmlp.model import fitting
from xpmlp.model.mlp import MLP
from xpmlp.training.history import History
from xpmlp.training.progress_bar import progress_bar
from xpmlp.training.side_by_side import Tick, side_by_side
from xpmlp.training.state import DivergenceError
from xpmlp.validation import count, flag

DEFAULTS = dict(MLP.fit.__kwdefaults__ or {})


def fit_many(
    nets: Sequence[MLP],
    x: Array,
    y: Array,
    *,
    rows: Sequence[Array] | None = None,
    validation_rows: Sequence[Array] | None = None,
    progress: bool | None = None,
    comm: Any = None,
    **options: Any,
) -> list[History]:
    """Train each network to the bits that its own `fit` would give, and return their histories.

    On a CPU each thread takes whole networks, so callbacks run on those threads. On a GPU the
    networks take turns. One that diverges is left as it was, and its history says `diverged`.

    Args:
        rows: For each network, the numbers of the rows of `x` and `y` that it trains on.
        validation_rows: For each network, the numbers of the rows that it is scored on.
        comm: An mpi4py communicator, whose ranks all make this call with the same arguments.
            They share out the networks, and each ends with all of them.
        options: As for `MLP.fit`. A list gives each network its own: for `callbacks`, of lists.

    >>> nets = [MLP([1, 1], seed=0) for _ in range(2)]
    >>> histories = fit_many(nets, [[1.0]], [2.0], optimizer=[SGD(0.0), SGD(0.5)], epochs=[1, 3])
    >>> [len(history.loss) for history in histories]
    [1, 3]
    """
    nets, x, y = _checked(nets), _shared("x", x), _shared("y", y)
    if y.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"y has shape {y.shape}, but x has {x.shape}. Pass one entry for each row."
        )
    if validation_rows is not None and options.get("validation_data") is not None:
        raise ValueError("Both validation_rows and validation_data are given. Drop one.")
    settings, histories = _for_each(len(nets), options), dict[int, History]()
    kept = _row_numbers("rows", rows, len(nets), x)
    held = _row_numbers("validation_rows", validation_rows, len(nets), x)

    def train(i: int, launcher: Launcher, tick: Tick) -> None:
        given, done = _arguments(x, y, settings[i], kept[i], held[i]), 0.0

        def show(epochs: float, loss: float) -> None:
            nonlocal done
            tick(epochs - done, loss)
            done = epochs

        try:
            histories[i] = fitting.fit(nets[i], given, show, launcher.n_threads)
        except DivergenceError as error:
            histories[i] = error.history or History("", "")
            histories[i].diverged = True
        show(given.epochs, (histories[i].loss or [np.nan])[-1])

    with Ranks(comm) as ranks:
        ranks.check_alike(nets=len(nets))
        mine, launcher = range(ranks.rank, len(nets), ranks.size), nets[0]._launcher(x)
        if ranks.size > 1:
            threads = ranks.threads()  # Every rank must ask.
            launcher = Launcher(launcher.backend, n_threads=launcher.n_threads or threads)
        shown = False if ranks.rank else None if progress is None else flag("progress", progress)
        with progress_bar(
            sum(count("epochs", settings[i]["epochs"], 0) for i in mine), shown
        ) as bar:
            side_by_side([partial(train, i) for i in mine], launcher, bar)
        _share_out(nets, histories, ranks)
    if diverged := [i for i in sorted(histories) if histories[i].diverged]:
        message = f"{len(diverged)} of {len(nets)} networks diverged, and are as they were before"
        warnings.warn(f"{message}: {diverged[:10]}. Lower their rates.", RuntimeWarning, 2)
    return [histories[i] for i in range(len(nets))]


def predict_many(nets: Sequence[MLP], x: Array) -> Array:
    """Each network's `predict`, in one array of shape (networks, rows, outputs)."""
    nets, x = _checked(nets), _shared("x", x)
    if len(widths := {net.sizes[-1] for net in nets}) > 1:
        raise ValueError(f"The networks have {sorted(widths)} outputs. Pass those of one width.")
    with (library := library_of(x)).active():
        return library.xp.stack([net.predict(x) for net in nets])


def _checked(nets: Any) -> list[MLP]:
    if not isinstance(nets, list | tuple) or not nets or not all(isinstance(x, MLP) for x in nets):
        raise TypeError("nets is not valid. Pass a list of one or more MLPs.")
    if len(set(map(id, nets))) < len(nets):
        raise ValueError("nets holds one model twice, as `[MLP(...)] * n` does. Make each anew.")
    return list(nets)


def _shared(name: str, array: Any) -> Array:
    """Data as an array, so that it is converted once and not for each network."""
    if is_sparse(array):
        return compressed_rows(name, array)
    if array is None or (are_chunks(array) and not isinstance(array, Sequence)):
        raise TypeError(f"{name} is not an array. For chunks, call each network's own method.")
    is_array = isinstance(array, np.ndarray) or library_of(array) is not NUMPY
    return array if is_array else checks.numeric(name, array, NUMPY)


def _for_each(n: int, options: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments of each network's fit."""
    if strays := options.keys() - DEFAULTS.keys():
        raise TypeError(f"fit_many has no argument {min(strays)!r}. Pass those of MLP.fit.")
    own = {name: value for name, value in options.items() if _is_for_each(name, value)}
    for name, values in own.items():
        if len(values) != n:
            raise ValueError(
                f"{name} has {len(values)} entries. Pass one for each of {n} networks."
            )
    settings = [DEFAULTS | options | {name: own[name][i] for name in own} for i in range(n)]
    paths = [os.path.abspath(x["checkpoint"]) for x in settings if x["checkpoint"] is not None]
    if len(set(paths)) < len(paths):
        raise ValueError("Two networks have one checkpoint. Pass a list, with a file for each.")
    return settings


def _is_for_each(name: str, value: Any) -> bool:
    """Whether a list has an entry for each network, and is not itself one network's argument."""
    if not isinstance(value, list):
        return False
    if name == "sample_weight":
        return all(item is None or getattr(item, "ndim", 0) for item in value)
    kinds = {"callbacks": list, "validation_data": tuple}
    return name not in kinds or bool(
        value and all(isinstance(x, kinds[name] | None) for x in value)
    )


def _row_numbers(name: str, lists: Any, n: int, x: Array) -> list[Any]:
    if lists is None:
        return [None] * n
    if len(arrays := [to_numpy(rows) for rows in lists]) != n:
        raise ValueError(f"{name} has {len(arrays)} entries. Pass one for each of {n} networks.")
    for i, rows in enumerate(arrays):
        is_list = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu"
        if not (is_list and 0 <= rows.min() <= rows.max() < x.shape[0]):
            raise ValueError(f"{name}[{i}] is not valid. List rows from 0 to {x.shape[0] - 1}.")
    return arrays


def _arguments(x: Array, y: Array, settings: dict[str, Any], rows: Any, held: Any) -> Any:
    """One network's arguments. Only the networks now in training have copies of their rows."""
    given, data = SimpleNamespace(**settings, x=x, y=y), [x, y]
    if given.sample_weight is not None and not (rows is None and held is None):
        data.append(checks.matrix("sample_weight", given.sample_weight, x.shape[0], NUMPY))
    if held is not None:
        given.validation_data = tuple(_taken(array, held) for array in data)
    if rows is not None:
        vars(given).update(zip(checks.DATA, (_taken(array, rows) for array in data), strict=False))
    given.progress = False
    return given


def _taken(array: Array, rows: Array) -> Array:
    """Those rows of `array`. A run of them is a view, so folds can share one large table."""
    if (library := library_of(array)) is NUMPY:
        return array[rows[0] : int(rows[-1]) + 1] if _is_a_run(rows) else array[rows]
    with library.active():
        return library.xp.take(array, library.asarray(rows), axis=0)


def _is_a_run(rows: Array) -> bool:
    return np.array_equal(rows, int(rows[0]) + np.arange(len(rows)))


def _share_out(nets: list[MLP], histories: dict[int, History], ranks: Ranks) -> None:
    """Give every rank the states and histories of the networks that the others have trained."""
    for first in range(0, len(nets), ranks.size) if ranks.size > 1 else ():
        i = first + ranks.rank
        mine = (nets[i]._checked_state(NUMPY), histories[i]) if i < len(nets) else None
        for j, theirs in enumerate(ranks.gather(mine), first):
            if theirs and j != i:
                nets[j]._keep(theirs[0])
                histories[j] = theirs[1]
