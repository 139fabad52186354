"""`xpmlp.compile`: from a call with models and arrays to a compiled step, and back."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xpmlp.backend import NUMPY, Backend
from xpmlp.engines import Launcher, trees
from xpmlp.engines.interface import NONFINITE
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.interrupts import interrupts_held
from xpmlp.model.arguments import Arguments, mapped
from xpmlp.model.mlp import MLP
from xpmlp.training.generator import Random
from xpmlp.training.own_step import Call, OwnStep
from xpmlp.training.state import DivergenceError, check_converged
from xpmlp.validation import count

MOST_FORMS = 256


def compile(function: Callable[..., Any]) -> "CompiledFunction":
    """Fuse a whole step of your own, which means just what the plain function means.

    It takes models, optimizers, `Random`s, arrays and numbers, alone or in lists and dicts, and
    then `xp` by keyword. It calls the models as a loop of your own does, and returns arrays. The
    models' `backend` and `engine` apply. A call that diverges or raises changes nothing.

    >>> @compile
    ... def learn(net, optimizer, x, y, *, xp):
    ...     step = net.backprop(x, y)
    ...     net.update(step, optimizer)
    ...     return step.loss
    >>> losses = learn.repeat(200, MLP([1, 1]), SGD(0.1), np.ones((1, 1)), np.ones(1))
    >>> losses.shape, bool(losses[-1] < 1e-9)
    ((200,), True)
    """
    return CompiledFunction(function)


class CompiledFunction:
    """What `compile` gives. Call it without `xp`; with `xp`, it is the plain function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._known: dict[Any, tuple[CompiledStep, tuple[int, ...]]] = {}
        """For each form of call, its step, and the numbers of the arrays that are its data."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "xp" in kwargs:  # As when one compiled function calls another.
            return self._function(*args, **kwargs)
        given = Arguments(args, kwargs)
        if known := self._known.get(key := given.key()):
            step, data = known
            # `call_unchecked` sees to what is inside the objects.
            if not all(map(operator.is_, objects := given.objects(), step.step[2:])):
                step = CompiledStep(OwnStep(*step.step[:2], *objects), step)
                self._known[key] = step, data
            if not (found := step.call_unchecked(0, arrays := given.unchecked(data))):
                self._known[key] = (step := step.renewed(step.step)), data
                found = step.call_unchecked(0, arrays)
            if found:
                given.keep(found[1], found[2])
                return found[0]
        step, data, state, launcher = self._prepared(given, is_repeated=False)
        flagged: list[bool] = []
        found = step.call(data, state, launcher, key=0, if_nonfinite=lambda: flagged.append(True))
        if flagged:
            self._explain(args, kwargs, launcher.backend)
        given.keep(*found[1:])
        return trees.map_arrays(given.library().asarray, found[0])

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        """As a method, it gets its `owner` first."""
        if owner is None:
            return self
        method: Any = functools.partial(self, owner)
        method.repeat = lambda times, /, *args, **kwargs: self.repeat(times, owner, *args, **kwargs)
        return method

    def repeat(self, times: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function so many `times` on the same arguments, with no Python in between.

        It may return only scalars, and for each this gives a NumPy array of its values. After
        Ctrl-C, the models keep the steps that were done.
        """
        times, given = count("times", times), Arguments(args, kwargs)
        undo = given.undoer()
        try:
            # The first step may give the optimizers a state, and every later one keeps its form.
            first = self(*args, **kwargs)
            logs = self._repeated(times - 1, Arguments(args, kwargs))
        except Exception:
            undo()
            raise
        values = {k: NUMPY.asarray(x) for k, x in trees.flatten(first, "logs").items()}
        joined = {k: np.array([x, *logs.get(k, ())], x.dtype) for k, x in values.items()}
        return trees.rebuild(first, joined, "logs")

    def _repeated(self, times: int, given: Arguments) -> dict[str, list[float]]:
        step, data, state, launcher = self._prepared(given, is_repeated=True)
        n_rows = next((x.shape[0] for x in data.values()), 1)
        run = StepRun(step, data, state, launcher, n_rows)

        def watch() -> None:
            if (flags := run.latest.get(NONFINITE)) is not None and flags.any():
                number = run.run.steps - len(flags) + int(np.argmax(flags != 0)) + 2
                raise DivergenceError(f"a pass was not finite in step {number}")

        def keep() -> None:
            check = functools.partial(check_converged, backend=launcher.backend)
            given.keep(*run.state("models", "randoms", check=check).values())

        try:
            run.advance(times, watch)
            logs = run.means()
        except KeyboardInterrupt:
            with interrupts_held():
                keep()
            raise
        watch()
        keep()
        return logs

    def _prepared(self, given: Arguments, *, is_repeated: bool) -> tuple[Any, Any, Any, Launcher]:
        """The step, its data and its state, with every array checked and on the backend.

        The arrays with the most rows are the batch, which is quicker, if the compiler allows it.
        """
        launcher = given.launcher()
        arrays, state = given.checked(launcher.backend)
        most = max((x.shape[0] for x in arrays if x.ndim in (1, 2)), default=0)
        batch = tuple(i for i, x in enumerate(arrays) if x.ndim in (1, 2) and x.shape[0] == most)
        for chosen in batch if most else (), ():
            vectors = tuple(i for i in chosen if arrays[i].ndim == 1)
            call = Call(given.tree, len(given.models), given.forms(), chosen, vectors, is_repeated)
            step = CompiledStep(OwnStep(self._function, call, *given.objects()))
            data = {f"a{i}": arrays[i][:, None] if i in vectors else arrays[i] for i in chosen}
            whole = {f"a{i}": x for i, x in enumerate(arrays) if i not in chosen} | state
            if launcher.engine != "reference" and step.can_be_traced(data, whole):
                break
        if not is_repeated:
            if len(self._known) >= MOST_FORMS:
                self._known.clear()
            self._known[given.key()] = step, chosen
        return step, data, whole, launcher

    def _explain(self, args: Any, kwargs: Any, backend: Backend) -> None:
        """Raise what the plain function raises, on copies of its models; or else divergence."""

        def copied(x: Any) -> Any:
            if isinstance(x, MLP):
                x = twins.setdefault(id(x), copy.deepcopy(x))
                x.backend, x.engine = backend, "reference"
            elif isinstance(x, Random):
                (x := twins.setdefault(id(x), copy.copy(x))).backend = backend
            return backend.asarray(x) if hasattr(x, "shape") and not np.isscalar(x) else x

        twins: dict[int, Any] = {}
        args, kwargs = mapped(copied, (args, kwargs))
        with backend.active(), np.errstate(all="ignore"):
            self._function(*args, **kwargs, xp=backend.xp)
        raise DivergenceError("a pass or a parameter is no longer finite")
