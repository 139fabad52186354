"""`MLPRegressor`: one number a row, or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from xpmlp.arrays import Array
from xpmlp.estimators.base import BaseMLP
from xpmlp.estimators.inputs import check_y, like, on_host
from xpmlp.maths.activations import Activation
from xpmlp.validation import look_up


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):
    """scikit-learn's `MLPRegressor`, compiled, with more to offer: see `docs/scikit-learn.md`.

    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(1).tolist()
    [21.0]
    """

    loss: str = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation | Sequence[str | Activation] = "relu"

    @available_if(BaseMLP._has_epochs)
    def partial_fit(self, X: Array, y: Array, sample_weight: Array = None) -> Self:
        """Train for one epoch."""
        return self._fit((X, y, sample_weight), None, incremental=True)

    def predict(self, X: Array) -> Array:
        """Shape (rows,), or (rows, outputs) for several."""
        a = self._outputs(X)
        return like(X, a[:, 0] if a.shape[1] == 1 else a)

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """R², averaged over the outputs."""
        s = on_host("sample_weight", sample_weight)
        return self._score(self._outputs(X), on_host("y", y), s)

    def _check_y(self, y: Array) -> Array:
        return check_y(self, y, numeric=True)

    def _learn_targets(self, y: Array, classes: Array, *, first: bool, incremental: bool) -> None:
        links = {"squared_error": "identity", "poisson": "exp"}
        self.out_activation_ = look_up("loss", self.loss, links)
        if first:
            self.n_outputs_ = y.shape[1] if y.ndim == 2 else 1

    def _score(self, a: Array, y: Array, s: Array) -> float:
        return float(r2_score(y, a, sample_weight=s))
