"""The arguments of a compiled function: sorting them by kind, and their state in and out."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import ndarray

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY, Backend, library_of
from xpmlp.data import checks
from xpmlp.engines import Launcher
from xpmlp.model.mlp import MLP
from xpmlp.model.own_loop import arrays_of_state, form_of_state
from xpmlp.training.generator import Random
from xpmlp.training.parameters import Parameters
from xpmlp.training.state import RandomState, TrainState

FORM = attrgetter("__class__", "shape", "dtype")
PLACE = attrgetter("backend", "engine", "n_threads", "precision")


class Arguments:
    """One call's models, generators, arrays and others, and the `tree` that puts them back."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.models: list[MLP] = []
        self.randoms: list[Random] = []
        self.arrays: list[Array] = []
        self.others: list[Any] = []
        named = self._sorted(kwargs) if kwargs else (dict, (), ())
        self.tree = tuple, (), ((tuple, (), tuple(map(self._sorted, args))), named)
        self._states = [net._state for net in self.models]

    def _sorted(self, x: Any) -> tuple[Any, ...]:
        kind = type(x)
        if kind is ndarray:
            self.arrays.append(x)
            return "array", len(self.arrays) - 1
        if isinstance(x, MLP):
            return "model", _place_among(self.models, x)
        if kind is dict:
            return dict, tuple(x), tuple(map(self._sorted, x.values()))
        if kind is tuple or kind is list or (isinstance(x, tuple) and hasattr(x, "_make")):
            return kind, (), tuple(map(self._sorted, x))
        if isinstance(x, Random):
            return "random", _place_among(self.randoms, x)
        if isinstance(x, np.generic):  # A float64 is a float already.
            self.others.append(x if kind is np.float64 else x.item())
            return "other", len(self.others) - 1
        if hasattr(x, "columns") and hasattr(x, "to_numpy"):
            x = x.to_numpy()
        name, group = ("array", self.arrays) if hasattr(x, "shape") else ("other", self.others)
        group.append(x)
        return name, len(group) - 1

    def objects(self) -> list[Any]:
        """What a trace reads beside arrays: each model's network, and then the other arguments."""
        return [net._network for net in self.models] + self.others

    def forms(self) -> tuple[Any, ...]:
        """For each model, what tells its optimizer's state from another with the same arrays."""
        return tuple([x.optimizer and form_of_state(x.optimizer, {}) for x in self._states])

    def key(self) -> Any:
        """Equal for two calls that one step serves, if the `objects` read the same."""
        return self.tree, self.forms(), *map(FORM, self.arrays), *map(PLACE, self.models)

    def launcher(self) -> Launcher:
        """Where the step runs: as the models say, which must agree."""
        if not self.models:
            raise TypeError("A compiled function got no model. Pass at least one as an argument.")
        like = next((x for x in self.arrays if library_of(x) is not NUMPY), None)
        like = next(iter(self._states[0].parameters.values())) if not self.arrays else like
        first, *others = (net._launcher(like) for net in self.models)
        if any(other != first for other in others):
            raise ValueError(
                "The models of one compiled function differ in backend, engine, precision or "
                "n_threads. Give them all the same."
            )
        return first

    def library(self) -> Backend:
        """The array library for the results: the arrays' own, or with no arrays, the step's."""
        libraries = (library_of(x) for x in self.arrays)
        usual = NUMPY if self.arrays else self.launcher().backend
        return next((library for library in libraries if library is not NUMPY), usual)

    def checked(self, backend: Backend) -> tuple[list[Array], dict[str, Any]]:
        """The arrays, and the state of the models and generators, on `backend`."""

        def moved(**counters: int) -> dict[str, Array]:
            return {name: backend.asarray(np.asarray(n, np.int64)) for name, n in counters.items()}

        models = []
        for net in self.models:
            parameters, optimizer, (seed, _, draws) = net._checked_state(backend)
            counters = moved(seed=seed, draws=draws) if net._network.layout.may_draw else {}
            models.append({"parameters": parameters, "optimizer": optimizer, **counters})
        randoms = [moved(seed=random._seed, count=random._count) for random in self.randoms]
        arrays = [checks.numeric("argument", x, backend) for x in self.arrays]
        return arrays, {"models": models, "randoms": randoms}

    def unchecked(self, data: tuple[int, ...]) -> tuple[Any, ...]:
        """The arrays of `checked` as they lie, in the step's order: those of `data` come first."""
        given = self.arrays
        arrays = [given[i] if given[i].ndim == 2 else given[i][:, None] for i in data]
        if len(data) < len(given):
            arrays += [x for i, x in enumerate(given) if i not in data]
        for net, (parameters, optimizer, random) in zip(self.models, self._states, strict=True):
            arrays += parameters.unchecked()
            if optimizer:
                arrays += arrays_of_state(optimizer)
            if net._network.layout.may_draw:
                arrays += np.asarray(random.seed, np.int64), np.asarray(random.draws, np.int64)
        for x in self.randoms:
            arrays += np.asarray(x._seed, np.int64), np.asarray(x._count, np.int64)
        return tuple(arrays)

    def keep(self, models: list[dict[str, Any]], randoms: list[dict[str, Array]]) -> None:
        """Give each model and generator the branches of its state that a step has changed."""
        for net, old, new in zip(self.models, self._states, models, strict=True):
            if new:
                parameters, optimizer, random = old
                if given := new.get("parameters"):  # By name, or already by kind.
                    layout = net._network.layout
                    given = layout.by_kind(given) if type(given) is dict else given
                    parameters = Parameters(layout, *given)
                if "draws" in new:
                    random = RandomState(random.seed, random.epochs, int(new["draws"]))
                state = TrainState(parameters, new.get("optimizer", optimizer), random)
                vars(net).update(_held=state, _progress=None)
        for generator, new in zip(self.randoms, randoms, strict=True):
            generator._count = int(new.get("count", generator._count))

    def undoer(self) -> Callable[[], None]:
        """A function that takes the models and generators back to what they are now."""
        counts, records = [x._count for x in self.randoms], [x._progress for x in self.models]

        def undo() -> None:
            for net, state, progress in zip(self.models, self._states, records, strict=True):
                vars(net).update(_held=state, _progress=progress)
            for generator, count in zip(self.randoms, counts, strict=True):
                generator._count = count

        return undo


def _place_among(items: list[Any], item: Any) -> int:
    """The index of `item`, which is added if it is new. One model may be passed twice."""
    if item not in items:
        items.append(item)
    return items.index(item)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Arguments with `function` applied to each that is not a list, a tuple or a dict."""
    if type(tree) is dict:
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([mapped(function, item) for item in tree])
    return function(tree)
