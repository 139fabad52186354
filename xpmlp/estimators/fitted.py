"""An estimator's network and its arrays: keeping them, running them, and rolling them back."""

import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpmlp.arrays import Array
from xpmlp.backend import library_of, to_numpy
from xpmlp.estimators.inputs import check_x
from xpmlp.estimators.settings import Settings
from xpmlp.model.base import Model, portable
from xpmlp.training.state import TrainState


class Portable(BaseEstimator):
    """An estimator with a `backend`, which can be pickled and cloned whatever that is."""

    backend: Any

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | {"backend": portable(self.backend)}

    def __sklearn_clone__(self) -> Any:
        return BaseEstimator.__sklearn_clone__(copy.copy(self))  # By way of `__getstate__`.


def _fitted_list(name: str, holder: str) -> Any:
    """A property for `coefs_` or `intercepts_`. Before any fit, it is a plain attribute."""

    def read(model: "Fitted") -> Any:
        if "_held" in vars(model):
            return getattr(model._state.parameters, holder)
        if name not in vars(model):
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
        return vars(model)[name]

    def write(model: "Fitted", value: Any) -> None:
        if "_held" in vars(model):
            setattr(model._state.parameters, holder, value)
        model.__dict__[name] = value

    return property(read, write)


class Fitted(Settings, Model, Portable):
    """An estimator as a `Model`, whose arrays are NumPy's whatever the backend."""

    _stays_on_host = True
    _names = "coefs_", "intercepts_", "", "X"
    coefs_, intercepts_ = _fitted_list("coefs_", "weights"), _fitted_list("intercepts_", "biases")

    def hidden_activations(self, X: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width)."""
        x = self._checked_x(X)
        layers = self._predict(x, self._launcher(x), hidden=True)
        return [library_of(X).asarray(a) for a in layers]

    def _outputs(self, x: Array) -> Array:
        x = self._checked_x(x)
        if type(x) is np.ndarray and (a := self._predict_unchecked(x)) is not None:
            return a
        return to_numpy(self._predict(x, self._launcher(x)))

    def _checked_x(self, x: Array) -> Array:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return check_x(self, x)

    def _keep(self, state: TrainState) -> None:
        """scikit-learn's tools look for fitted attributes in `vars`."""
        super()._keep(state)
        held = self._held.parameters
        self.__dict__.update(coefs_=held.weights, intercepts_=held.biases)

    def __sklearn_is_fitted__(self) -> bool:
        return "_network" in vars(self)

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
        object.__setattr__(self._model, "__dict__", self._attributes)
        for curve, length in self._curves:
            del curve[length:]
