"""An estimator's network and its arrays: keeping them, running them, and copying them."""

import copy
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, get_backend, library_of, to_numpy
from xpmlp.engines import Launcher
from xpmlp.estimators.inputs import check_x
from xpmlp.estimators.parameters import Parameters
from xpmlp.maths.network import Network
from xpmlp.training import checks
from xpmlp.training.architecture import Architecture
from xpmlp.training.calls import Calls, key_of
from xpmlp.training.options import check_launcher
from xpmlp.training.predict import FEW_ROWS, hidden_activations, predict, predict_for_user
from xpmlp.training.state import Memory


class Portable(BaseEstimator):
    """An estimator with a `backend`, which can be pickled and cloned whatever that is."""

    backend: Any

    def __getstate__(self) -> dict[str, Any]:
        """A module cannot be pickled or copied, and a pickle holds nothing of a GPU."""
        state = dict(super().__getstate__())
        if isinstance(self.backend, ModuleType | Backend):
            backend = get_backend(self.backend)
            state["backend"] = backend.name if backend.on_gpu else backend
        return state

    def __sklearn_clone__(self) -> Any:
        return BaseEstimator.__sklearn_clone__(copy.copy(self))  # By way of `__getstate__`.


class Fitted(Parameters, Portable):
    _architecture: Architecture
    _network: Network

    def hidden_activations(self, X: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width)."""
        x, launcher = self._ready_for(X)
        layers = hidden_activations(*self._checked(x, launcher), launcher)
        return [library_of(X).asarray(a) for a in layers]

    def _outputs(self, x: Array) -> Array:
        x, launcher = self._ready_for(x)
        if not (type(x) is np.ndarray and len(x) <= FEW_ROWS and self._network.is_built_in):
            return to_numpy(predict(*self._checked(x, launcher), launcher))
        calls, arrays = self._calls_on(launcher), (x, *self.coefs_, *self.intercepts_)
        if results := calls.again(key_of("predict", self._network, x), arrays):
            return results[0]
        return to_numpy(predict_for_user(*self._checked(x, launcher), launcher, calls))

    def _ready_for(self, x: Array) -> tuple[Array, Launcher]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return check_x(self, x), self._launcher(x)

    def _checked(self, x: Array, launcher: Launcher) -> tuple[Network, Arrays, Array]:
        x = checks.inputs(self._network, launcher.backend, x, "X")
        return self._network, self._values(launcher.backend), x

    def _calls_on(self, launcher: Launcher) -> Calls:
        """Its functions read the weights in place, so they last as long as the key does."""
        kept: dict[object, Calls] = self.__dict__.setdefault("_calls", {})
        if (calls := kept.get(key := (self._network, launcher))) is None:
            kept.clear()
            calls = kept[key] = Calls()
        return calls

    def _launcher(self, x: Array) -> Launcher:
        backend, dtype = get_backend(self.backend, x), self._network.dtype
        return check_launcher(backend, self.engine, self.n_threads, self.precision, dtype)

    def _values(self, backend: Backend) -> Arrays:
        """By name. Users may have changed them, so they are checked each time."""
        lists = {"coefs_": self.coefs_, "intercepts_": self.intercepts_}
        return checks.parameters(self._network, backend, lists)

    def _keep(self, parameters: Arrays, memory: Memory) -> None:
        """Fitted arrays are NumPy's whatever the backend, so a pickle opens anywhere."""
        self.coefs_ = [to_numpy(parameters[p.name]) for p in self._network.weights]
        self.intercepts_ = [to_numpy(parameters[p.name]) for p in self._network.biases]
        self._memory = memory.to(NUMPY)
        self.__dict__.setdefault("_calls", {})  # To scikit-learn, `predict` may add no attribute.

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name != "_calls"}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_network")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Snapshot:
    """An estimator as it is now. Training replaces its attributes, but for the two curves."""

    def __init__(self, model: Fitted) -> None:
        self._model, self._attributes = model, dict(vars(model))
        curves = map(self._attributes.get, ("loss_curve_", "validation_scores_"))
        self._curves = [(curve, len(curve)) for curve in curves if curve is not None]

    def restore(self) -> None:
        self._model.__dict__ = self._attributes
        for curve, length in self._curves:
            del curve[length:]
