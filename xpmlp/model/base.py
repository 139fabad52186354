"""What `MLP` and the scikit-learn estimators share: a network, its state, and ways to run them."""

import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend, get_backend, library_of, to_numpy
from xpmlp.data import checks
from xpmlp.engines import Launcher, check_launcher, trees
from xpmlp.engines.pacing import finish
from xpmlp.engines.step import FEW_ROWS, CompiledStep
from xpmlp.maths.layers import Embedding
from xpmlp.maths.layout import leaves
from xpmlp.maths.network import Network
from xpmlp.model.learning import learning
from xpmlp.sparse import Sparse
from xpmlp.training.inside import IS_INSIDE, refuse_outsider
from xpmlp.training.limits import rows_per_step
from xpmlp.training.loop import Hook
from xpmlp.training.parameters import Parameters
from xpmlp.training.state import TrainState
from xpmlp.training.steps import Predict
from xpmlp.training.trainer import Trainer
from xpmlp.validation import asks_to_stop

WHERE_IT_RUNS = frozenset(["backend", "engine", "precision", "n_threads", "_network"])


def holder_of(name: str) -> Any:
    """A property for the `weights`, the `biases` or the `others` of a model's `Parameters`."""

    read = attrgetter(f"_state.parameters.{name}")
    return property(read, lambda net, value: setattr(net._state.parameters, name, value), doc="")


class Model:
    """A network, its `TrainState`, and the compiled steps that have been run on it."""

    backend: Any
    engine: str
    precision: str | None
    n_threads: int | None
    _architecture: Any
    _network: Network
    _held: TrainState
    _steps: dict[type, CompiledStep]
    _trainer: Trainer | None = None
    """While a fit runs, this has a newer state than the one held."""
    _stays_on_host = False
    """Whether the state that it holds is NumPy's, wherever it computes."""
    _names: ClassVar[tuple[str, ...]] = "weights", "biases", "norms", "x"
    """The user's names for the holders of the parameters, and for the input."""

    def __setattr__(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name in WHERE_IT_RUNS and "_network" in vars(self):
            vars(self)["_steps"] = {}

    @property
    def _state(self) -> TrainState:
        """The state as users may have left it, whose `parameters` are `Parameters`."""
        if IS_INSIDE():
            refuse_outsider("model")
        if (trainer := self._trainer) is not None:
            if trainer.lent_to != threading.get_ident():  # A signal handler, say, gets a copy.
                return self._holding(trainer.state())
            self._keep(trainer.state())
        return self._held

    def _keep(self, state: TrainState) -> None:
        vars(self).update(_held=self._holding(state), _trainer=None)

    def _holding(self, state: TrainState) -> TrainState:
        if self._stays_on_host and type(next(iter(state.parameters.values()))) is not np.ndarray:
            state = trees.map_arrays(to_numpy, state)
        parameters = Parameters(
            self._network.layout, *self._network.layout.by_kind(state.parameters)
        )
        return TrainState(parameters, state.optimizer, state.random)

    def _checked_state(self, backend: Backend) -> TrainState:
        """The state on `backend`, with a dict of parameters that are all as the network needs."""
        parameters, optimizer, random = self._state
        if optimizer is not None and library_of(optimizer.t) != backend:
            optimizer = trees.map_arrays(backend.asarray, optimizer)
        checked = parameters.checked(self._network.dtype, backend, self._names)
        return TrainState(checked, optimizer, random)

    def _launcher(self, x: Array) -> Launcher:
        if IS_INSIDE():
            refuse_outsider("model")
        backend, dtype = get_backend(self.backend, x), self._network.dtype
        return check_launcher(backend, self.engine, self.n_threads, self.precision, dtype)

    def _compiled(self, step: Any) -> CompiledStep:
        """`step`, with the shortcuts of the last of its kind wherever they still hold."""
        last = self._steps.get(type(step))
        self._steps[type(step)] = compiled = last.renewed(step) if last else CompiledStep(step)
        return compiled

    def _predict_unchecked(self, x: Array) -> Array | None:
        """The output for a NumPy array like an earlier call's, or None if it must be checked."""
        if (step := self._steps.get(Predict)) is None or self._trainer or IS_INSIDE():
            return None
        return step.call_unchecked(x.shape, (x,) + self._held.parameters.unchecked())  # noqa: RUF005

    def _predict(self, x: Array, launcher: Launcher, *, hidden: bool = False) -> Any:
        """The output, or those of the `hidden` layers, on the launcher's backend."""
        network, backend, held = self._network, launcher.backend, self._state.parameters
        rows = checks.inputs(network, backend, x, self._names[3], finite=False)

        def check_everything() -> None:
            if not isinstance(rows, Sparse):
                checks.check_inputs(network, self._names[3], rows, backend)
            held.checked(network.dtype, backend, self._names)
            self._refuse_overflow()

        # Looking for NaN beforehand would take as long as a narrow network does, so the step does.
        many = type(rows) is np.ndarray and len(rows) > FEW_ROWS
        parameters = held.checked(network.dtype, backend, self._names, finite=many)
        step = Predict(network, hidden, checked=many)
        is_usual = not (hidden or many)  # Only that is kept, for `_predict_unchecked`.
        kept = self._compiled(step) if is_usual else CompiledStep(step, self._steps.get(Predict))
        given, size = ({"x": rows}, {"parameters": parameters}), rows_per_step(network, rows)
        return kept.call(*given, launcher, size, key=rows.shape, if_nonfinite=check_everything)

    def _refuse_overflow(self) -> None:
        raise ValueError(
            f"{self._names[3]} is finite, but makes the network overflow {self._network.dtype} or "
            "give NaN. Drop or clip its extreme values, and scale it as the training data was."
            + self._note_on_ids()
        )

    def _note_on_ids(self) -> str:
        """Indices that a network computes are checked in its kernels, and give NaN."""
        network = self._network
        parts = [network.loss, *(x for x, _ in leaves(network.layers, network.layout.root))]
        if sum(isinstance(x, Embedding) for x in parts) > len(network.layout.ids):
            return " Or else an id for an Embedding is out of range."
        has_own = any(not type(x).__module__.startswith("xpmlp.") for x in parts)
        return " Or else an index in a layer or loss of your own is out of range." * has_own

    def _train(self, trainer: Trainer, epochs: int, hooks: Sequence[Hook]) -> None:
        finish(learning(self, trainer, epochs, hooks))

    def _finish(self, trainer: Trainer) -> None:
        vars(self)["_trainer"] = None
        (parameters, optimizer, random), best = trainer.state(), trainer.progress.patience
        if best and best.best_averages and optimizer and optimizer.averages:
            optimizer = optimizer._replace(averages=dict(best.best_averages))
        self._keep(TrainState((best and best.best_parameters) or parameters, optimizer, random))

    def _call_back(
        self, trainer: Trainer, callbacks: Sequence[Callable[..., Any]], *more: Any
    ) -> None:
        """Call each callback with the model and `more`, and train on with whatever they changed.

        The state is copied out of the engine only if one of them looks at it.
        """
        trainer.record()
        trainer.lent_to = threading.get_ident()
        answers = [callback(self, *more) for callback in callbacks]
        trainer.lent_to = None
        stop = asks_to_stop(answers)
        backend, ranks, was_read = trainer.launcher.backend, trainer.source.ranks, not self._trainer
        if ranks.size > 1:
            ranks.check_alike(frozen=self._architecture.frozen)
            stop, was_read = any(ranks.gather(stop)), ranks.first(was_read)
        if was_read:
            trainer.set_state(ranks.first_tree(self._checked_state(backend), backend))
        vars(self)["_trainer"] = trainer
        step = trainer.step.step
        step = step if step.network is self._network else step._replace(network=self._network)
        trainer.switch_to(trainer.step.renewed(step))
        trainer.progress.stopped |= stop

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no compiled code, no module, and nothing of a GPU."""
        attributes = vars(self) | {"backend": portable(self.backend)}
        if "_network" in attributes:
            held, optimizer, random = self._state
            parts = held.weights, held.biases, held.others, optimizer
            *holders, optimizer = trees.map_arrays(_off_the_gpu, parts)
            state = TrainState(Parameters(held.layout, *holders), optimizer, random)
            attributes.update(_held=state, _trainer=None, _steps={})
        return attributes


def _off_the_gpu(array: Array) -> Array:
    return to_numpy(array) if library_of(array).on_gpu else array


def portable(backend: Any) -> Any:
    """A `backend` setting in a form that can be pickled, and opened on a machine without CuPy."""
    if isinstance(backend, ModuleType | Backend):
        backend = get_backend(backend)
        return backend.name if backend.on_gpu else backend
    return backend
