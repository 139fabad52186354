"""Each network's part in `fit_many` and `predict_many`: on a thread, or in a lane of a card."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of
from xpmlp.data import checks
from xpmlp.data.ranges import BadValue
from xpmlp.data.shared import SharedRows
from xpmlp.data.sparse import is_sparse
from xpmlp.data.windows import is_too_large
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Picked
from xpmlp.engines.pacing import Waiting, finish
from xpmlp.engines.sharing import SharingLauncher
from xpmlp.model.fitting import Among, fitting
from xpmlp.model.mlp import MLP
from xpmlp.training.history import History
from xpmlp.training.in_step import in_step
from xpmlp.training.side_by_side import Tick, side_by_side, ticking
from xpmlp.training.state import DivergenceError


@dataclass
class Member:
    """One network's fit. `rows` and `held` number those that it trains and is scored on."""

    x: Array
    y: Array
    net: MLP
    settings: dict[str, Any]
    rows: Array
    held: Array
    history: History = field(init=False)
    _shown = 0.0

    def on_thread(self, share: Launcher, tick: Tick) -> None:
        """Train with a `share` of the threads."""
        launcher = replace(self.net._launcher(self.x), n_threads=share.n_threads)
        finish(self._fitting(self._own_copies(), launcher, None, tick))

    def in_lane(self, tick: Tick, lane: Any) -> Waiting:
        """Train in a `lane` of a card's queue if that can be done, and with None, alone."""
        if lane is None:
            yield from self._fitting(self._own_copies(), self.net._launcher(self.x), None, tick)
        elif (launcher := _in_lane(self.net, self.x, lane)) and (data := self._shared(launcher)):
            yield from self._fitting(self._arguments(), launcher, data, tick)
        else:
            yield  # With no run in its lane, it is left until the others are done.

    def _fitting(self, given: Any, launcher: Launcher, data: Any, tick: Tick) -> Waiting:
        def show(epochs: float, loss: float) -> None:
            tick(epochs - self._shown, loss)
            self._shown = epochs

        handled = sys.exception()
        try:
            yield from fitting(self.net, given, Among(show, launcher, data))
            self.history = given.history
        except DivergenceError as error:
            if (first := error.__context__) not in (None, handled):
                # It was already ending when that was found, as for Ctrl-C.
                raise first from first.__cause__
            self.history = error.history or History("", "")
            self.history.diverged = True
        show(given.epochs, (self.history.loss or [np.nan])[-1])

    def _arguments(self) -> Any:
        given = SimpleNamespace(**self.settings, x=self.x, y=self.y)
        given.progress = False
        if self.held is not None:
            given.validation_data = self.x, self.y, given.sample_weight
        return given

    def _own_copies(self) -> Any:
        """The arguments, with copies of the rows, which only the networks now in training have."""
        given, data = self._arguments(), [self.x, self.y]
        if given.sample_weight is not None and not (self.rows is None and self.held is None):
            data.append(checks.matrix("sample_weight", given.sample_weight, self.x.shape[0], NUMPY))
        if self.held is not None:
            given.validation_data = tuple(_taken(array, self.held) for array in data)
        if self.rows is not None:
            own = (_taken(array, self.rows) for array in data)
            vars(given).update(zip(checks.DATA, own, strict=False))
        return given

    def _shared(self, launcher: SharingLauncher) -> tuple[Arrays, Arrays | None] | None:
        """The rows to train on and those held out, if they can be read from the card's one copy."""
        given, once, card = self._arguments(), launcher.lane.queue.once, launcher.backend
        parts, held_out = (self.x, self.y, given.sample_weight), given.validation_data
        if is_sparse(self.x) and not (self.rows is None and self.held is None):
            return None
        for arrays in [parts] if held_out is None else [parts, held_out]:
            key = "whole", *map(id, arrays if isinstance(arrays, tuple | list) else [arrays])
            if not once(key, partial(_are_whole, arrays, card), arrays):
                return None
        rows = SharedRows(self.net._network, card, once)
        try:
            data = rows.dataset(parts, self.rows, "", given.class_weight)
            return data, held_out and rows.dataset(held_out, self.held, "validation_data's ")
        except BadValue:
            if self.rows is None:
                raise
            return None  # It may not be in a row that this network reads.


def train_all(
    members: Sequence[Member], launcher: Launcher, show: Callable[[float, float], None] | None
) -> None:
    """Train on the launcher's card, or on its threads. `show` hears of all the epochs."""
    if launcher.backend.on_gpu:
        tick = ticking(show)
        in_step([partial(member.in_lane, tick) for member in members], launcher.backend)
    else:
        side_by_side([member.on_thread for member in members], launcher, show)


def predict_in_step(nets: Sequence[MLP], x: Array, card: Backend) -> Array:
    """The work of `predict_many` on a card. Outputs for the host leave it after each turn."""
    library, fresh, numbers, stacks = library_of(x), dict[int, Array](), list[int](), []

    def predicting(i: int, lane: Any) -> Waiting:
        if lane is None:
            fresh[i] = card.asarray(nets[i]._outputs(x))
        elif launcher := _in_lane(nets[i], x, lane):
            rows = SharedRows(nets[i]._network, card, lane.queue.once).inputs(x)
            outputs = nets[i]._predict(rows, launcher)
            yield
            for rest in launcher.unfinished:
                yield from rest
            fresh[i] = outputs
        else:
            yield

    def gather() -> None:
        if fresh:
            with card.active():
                stacks.append(library.asarray(card.xp.stack([*fresh.values()])))
            numbers.extend(fresh)
            fresh.clear()

    in_step([partial(predicting, i) for i in range(len(nets))], card, gather)
    with library.active():
        outputs = stacks[0] if len(stacks) == 1 else library.xp.concat(stacks)
    return outputs if numbers == sorted(numbers) else _taken(outputs, np.argsort(numbers))


def _in_lane(net: MLP, x: Array, lane: Any) -> SharingLauncher | None:
    """The network's launcher, with this lane; or None unless it compiles for the lane's card."""
    settings = net.backend, net.engine, net.n_threads, net.precision, net._network.dtype
    own = lane.queue.once((Launcher, *map(repr, settings)), partial(net._launcher, x))
    if own.engine == "reference" or own.backend.name != lane.queue.backend.name:
        return None
    return SharingLauncher(own.backend, own.engine, own.n_threads, own.precision, lane)


def _are_whole(parts: Any, card: Backend) -> bool:
    """Whether these are x, y and perhaps weights, in arrays that need no windows."""
    if not (isinstance(parts, tuple | list) and len(parts) in (2, 3)):
        return False
    are_arrays = all(hasattr(x, "shape") for x in parts[:2])
    return are_arrays and not any(is_too_large(x, card) for x in parts)


def _taken(array: Array, rows: Array) -> Array:
    """Those rows of `array`. A run of them is a view, so folds can share one large table."""
    if library_of(array) is not NUMPY:
        return Picked(array, rows).gathered()
    is_a_run = np.array_equal(rows, int(rows[0]) + np.arange(len(rows)))
    return array[rows[0] : int(rows[-1]) + 1] if is_a_run else array[rows]
