"""What the two estimators share: the course of a fit, and running the fitted network."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, get_backend, to_numpy
from xpmlp.engines import Launcher
from xpmlp.estimators import lbfgs
from xpmlp.estimators.epochs import Epochs, Progress, learning_rate
from xpmlp.estimators.holdout import split_rows
from xpmlp.estimators.inputs import check_x
from xpmlp.estimators.orders import Randomness
from xpmlp.estimators.parameters import Parameters
from xpmlp.estimators.recipe import Recipe, recipe_of
from xpmlp.maths.network import Network
from xpmlp.sparse import Sparse, take_rows
from xpmlp.training import checks
from xpmlp.training.architecture import dtype_name
from xpmlp.training.options import asks_to_stop, check_callbacks, check_launcher
from xpmlp.training.predict import evaluate, hidden_activations, predict
from xpmlp.training.session import Descent, Session
from xpmlp.training.state import DivergenceError, Memory
from xpmlp.training.weighting import mean_of_one

Rows = tuple[Array, Array, Array]
"""X, y and sample weights, as the user passed them."""


class BaseMLP(Parameters, BaseEstimator, ABC):
    def fit(
        self,
        X: Array,
        y: Array,
        sample_weight: Array = None,
        *,
        X_val: Array = None,
        y_val: Array = None,
        sample_weight_val: Array = None,
    ) -> Self:
        """Train, from new weights unless `warm_start` is set.

        `X_val` and `y_val` are scored after each epoch. Early stopping then watches them, and
        holds no rows of `X` out. A call that fails leaves the estimator as it was.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("Only one of X_val and y_val was given. Pass both, or neither.")
        held_out = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit((X, y, sample_weight), held_out, incremental=False)

    def hidden_activations(self, X: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width)."""
        return [to_numpy(a) for a in hidden_activations(*self._ready_for(X))]

    @abstractmethod
    def _learn_targets(self, y: Array, classes: Array, *, first: bool, incremental: bool) -> None:
        """On the `first` pass set `n_outputs_` and `out_activation_`; later, hold `y` to them."""

    @abstractmethod
    def _check_y(self, y: Array) -> Array: ...

    @abstractmethod
    def _score(self, a: Array, y: Array, s: Array) -> float:
        """What `score` gives, from the network's outputs and encoded targets."""

    def _encode(self, y: Array) -> Array:
        return y

    def _weigh(self, y: Array, s: Array, *, incremental: bool) -> Array:
        return s

    def _strata(self, y: Array) -> Array:
        return None

    def _has_epochs(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError(
                "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
            )
        return True

    def _fit(
        self, rows: Rows, held_out: Rows | None, *, incremental: bool, classes: Array = None
    ) -> Self:
        first = not hasattr(self, "coefs_") or not (self.warm_start or incremental)
        with self._all_or_nothing():
            x, y = check_x(self, rows[0], reset=first), self._check_y(rows[1])
            self._learn_targets(y, classes, first=first, incremental=incremental)
            recipe = recipe_of(
                self, x.shape[1], self.n_outputs_, self.out_activation_, self._dtype(x, first)
            )
            self._network, random = recipe.network, Randomness(self.random_state)
            check_callbacks(self.callbacks or ())
            data, held = self._datasets((x, y, rows[2]), held_out, incremental=incremental)
            if first:
                self._begin(recipe, random)
            if recipe.optimizer is None:
                self._minimise(data, held)
            else:
                self._descend(recipe, data, held, random, incremental=incremental)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A first fit that diverges has nothing to go back to but its starting weights."""
        before = dict(vars(self))
        curves = [
            (x, len(x))
            for x in (before.get("loss_curve_"), before.get("validation_scores_"))
            if x is not None
        ]
        try:
            yield
        except BaseException as error:
            if "coefs_" in before or not isinstance(error, DivergenceError):
                self.__dict__.clear()
                self.__dict__.update(before)
                for curve, length in curves:
                    del curve[length:]
            raise

    def _dtype(self, x: Array, first: bool) -> str:
        if self.dtype is not None:
            return dtype_name(self.dtype)
        if not first:
            return self._network.dtype
        return "float32" if (x.dtype.kind, x.dtype.itemsize) == ("f", 4) else "float64"

    def _datasets(
        self, rows: Rows, held_out: Rows | None, *, incremental: bool
    ) -> tuple[Arrays, Arrays | None]:
        """Checked, on the host. Classes are weighted in training alone."""
        data = self._dataset(*rows)
        if (
            s := self._weigh(data["y"], data.get("sample_weight"), incremental=incremental)
        ) is not None:
            data = {**data, "sample_weight": s.astype(self._network.dtype)}
        if held_out is None:
            return data, None
        x, y, s = held_out
        return data, self._dataset(check_x(self, x), self._check_y(y), s, "_val")

    def _dataset(self, x: Array, y: Array, s: Array, suffix: str = "") -> Arrays:
        network, n_rows = self._network, x.shape[0]
        data = {"x": checks.inputs(network, NUMPY, x, f"X{suffix}")}
        data["y"] = checks.targets(network, NUMPY, self._encode(y), f"y{suffix}", n_rows)
        if s is not None:
            s = np.full(n_rows, s) if isinstance(s, Real) else s
            data["sample_weight"] = checks.sample_weights(
                NUMPY, s, f"sample_weight{suffix}", n_rows
            )
        return checks.contiguous(data)

    def _begin(self, recipe: Recipe, random: Randomness) -> None:
        self.n_iter_, self.t_, self.n_layers_ = 0, 0, len(recipe.network.sizes)
        parameters = recipe.draw(random.state)
        self._keep(parameters, Memory(int(random.state.randint(2**31)) if recipe.is_random else 0))
        self._progress = Progress()
        for name in "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_":
            self.__dict__.pop(name, None)

    def _descend(
        self,
        recipe: Recipe,
        data: Arrays,
        held: Arrays | None,
        random: Randomness,
        *,
        incremental: bool,
    ) -> None:
        if self.early_stopping and held is None and not incremental:
            parts = split_rows(
                data["x"].shape[0], self._strata(data["y"]), self.validation_fraction, random.state
            )
            data, held = ({k: take_rows(x, rows, xp=np) for k, x in data.items()} for rows in parts)
        self._ready_the_records(validating=held is not None, incremental=incremental)
        n_rows, launcher = data["x"].shape[0], self._launcher()
        size = 200 if self.batch_size == "auto" else self.batch_size
        if self.batch_size != "auto" and size > n_rows:
            warnings.warn(
                "Got `batch_size` larger than sample size. It is going to be clipped", stacklevel=2
            )
        assert recipe.optimizer is not None
        descent = Descent(
            recipe.optimizer,
            int(size),
            self.shuffle and random.orders(n_rows, single_batch=size >= n_rows),
            learning_rate(self, self._progress.cuts),
            recipe.schedule,
            self._memory.epochs if incremental else 0,
            self.max_iter,
        )
        parameters, data = self._parameters(launcher.backend), _placed(data, launcher.backend)
        session = Session(self._network, parameters, self._memory, data, descent, launcher)
        score = (
            None
            if held is None
            else partial(self._validate, held, _placed(held, launcher.backend), launcher)
        )
        Epochs(self, session, n_rows, score, incremental=incremental).run()

    def _ready_the_records(self, *, validating: bool, incremental: bool) -> None:
        """Curves go on growing. The best so far is forgotten, or a warm start could stop early."""
        if not hasattr(self, "loss_curve_"):
            self.loss_curve_: list[float] = []
            self.validation_scores_: Any = None
            self.best_loss_: float | None = None
            self.best_validation_score_: float | None = None
        if not incremental:
            self.best_loss_, self._progress = None, Progress()
        if validating:
            self.validation_scores_ = self.validation_scores_ or []
            self.best_validation_score_ = -math.inf

    def _validate(
        self, held: Arrays, placed: Arrays, launcher: Launcher, parameters: Arrays
    ) -> float:
        """Higher is better, so a loss is negated."""
        network, s = self._network, held.get("sample_weight")
        if s is not None and not s.any():
            raise ValueError("Every validation row has a sample weight of 0. Drop such rows.")
        if self.scoring == "loss":
            if s is not None:
                s = launcher.backend.asarray(mean_of_one(s, network.dtype, NUMPY))
                placed = {**placed, "sample_weight": s}
            return -evaluate(network, parameters, placed, launcher)
        a = to_numpy(predict(network, parameters, placed["x"], launcher))
        return (
            self._score(a, held["y"], None if s is None else s[:, 0])
            if np.isfinite(a).all()
            else math.nan
        )

    def _minimise(self, data: Arrays, held: Arrays | None) -> None:
        if held is not None:
            raise ValueError(
                'solver="lbfgs" has no use for X_val. Drop it, or use "adam" or "sgd".'
            )

        def each_iteration(parameters: Arrays, loss: float) -> bool:
            self._keep(parameters, self._memory)
            self.n_iter_, self.loss_ = self.n_iter_ + 1, loss
            if self.verbose:
                print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")
            return any([asks_to_stop(callback(self)) for callback in self.callbacks or ()])  # noqa: C419

        launcher, self.n_iter_ = self._launcher(), 0
        parameters, self.loss_, self.n_iter_ = lbfgs.minimise(
            self._network,
            self._parameters(launcher.backend),
            _placed(data, launcher.backend),
            launcher,
            {"maxfun": self.max_fun, "maxiter": self.max_iter, "gtol": self.tol},
            each_iteration if self.verbose or self.callbacks else None,
        )
        self._keep(parameters, self._memory)

    def _outputs(self, x: Array) -> Array:
        return to_numpy(predict(*self._ready_for(x)))

    def _ready_for(self, x: Array) -> tuple[Network, Arrays, Array, Launcher]:
        if not hasattr(self, "_network"):
            check_is_fitted(self, "_network")
        launcher = self._launcher()
        x = checks.inputs(self._network, launcher.backend, check_x(self, x), "X")
        return self._network, self._parameters(launcher.backend), x, launcher

    def _launcher(self) -> Launcher:
        backend, dtype = get_backend(self.backend), self._network.dtype
        return check_launcher(backend, self.engine, self.n_threads, self.precision, dtype)

    def _parameters(self, backend: Backend) -> Arrays:
        lists = {"coefs_": self.coefs_, "intercepts_": self.intercepts_}
        return checks.parameters(self._network, backend, lists)

    def _keep(self, parameters: Arrays, memory: Memory) -> None:
        """Fitted arrays are NumPy's whatever the backend, so a pickle opens anywhere."""
        arrays = [to_numpy(parameters[p.name]) for p in self._network.parameters]
        self.coefs_, self.intercepts_, self._memory = arrays[0::2], arrays[1::2], memory.to(NUMPY)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _placed(data: Arrays, backend: Backend) -> Arrays:
    return {k: x if isinstance(x, Sparse) else backend.asarray(x) for k, x in data.items()}
