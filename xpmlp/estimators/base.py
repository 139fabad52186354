"""The stages of a fit, which the two estimators share."""

from abc import ABC, abstractmethod
from typing import Any, Self

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend
from xpmlp.estimators import lbfgs
from xpmlp.estimators.epochs import AUTO_BATCH_SIZE, Carried, Epochs
from xpmlp.estimators.fitted import Snapshot
from xpmlp.estimators.holdout import Scorer, hold_out
from xpmlp.estimators.inputs import check_x, dataset, for_training, is_float32
from xpmlp.estimators.orders import Randomness
from xpmlp.estimators.recipe import Recipe, recipe_of
from xpmlp.estimators.saving import Saving
from xpmlp.model.placing import launcher_for
from xpmlp.training.parameters import Parameters
from xpmlp.training.state import DivergenceError, RandomState, TrainState
from xpmlp.training.steps import Train
from xpmlp.validation import check_callbacks, dtype_name

Rows = tuple[Array, Array, Array]
"""X, y and sample weights, as the user passed them."""

RECORDS = "loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"
NONFINITE_WEIGHTS = (  # Programs, and scikit-learn's own tests, look for these words.
    "Solver produced non-finite parameter weights. "
    "The input data may contain large values and need to be preprocessed"
)


class BaseMLP(Saving, ABC):
    n_outputs_: int
    out_activation_: str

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
        holds no rows of `X` out. A call that fails leaves the estimator as it was, except that a
        first fit that diverges keeps its starting weights.
        """
        held_out = None
        if any(part is not None for part in (X_val, y_val, sample_weight_val)):
            if X_val is None or y_val is None:
                raise ValueError("The validation set is incomplete. Pass both X_val and y_val.")
            if self.solver == "lbfgs":
                raise ValueError(
                    'solver="lbfgs" cannot use X_val. Drop it, or use "adam" or "sgd".'
                )
            held_out = X_val, y_val, sample_weight_val
        return self._fit((X, y, sample_weight), held_out, incremental=False)

    @abstractmethod
    def _check_y(self, y: Array) -> Array: ...

    @abstractmethod
    def _learn_targets(self, y: Array, classes: Array, *, first: bool, incremental: bool) -> None:
        """On the `first` pass set `n_outputs_` and `out_activation_`; later, hold `y` to them."""

    @abstractmethod
    def _score(self, a: Array, y: Array, s: Array) -> float:
        """What `score` gives, from the network's outputs and encoded targets."""

    def _encode(self, y: Array) -> Array:
        return y

    def _weigh(self, y: Array, s: Array, *, incremental: bool) -> Array:
        """The weights of the training rows, from their sample weights `s`."""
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
        fitted, going_on = self.__sklearn_is_fitted__(), incremental or self.warm_start
        first, random = not (fitted and going_on), Randomness(self.random_state)
        before = untrained = Snapshot(self)
        try:
            x, y = check_x(self, rows[0], reset=first), self._check_y(rows[1])
            self._learn_targets(y, classes, first=first, incremental=incremental)
            dtype = self._dtype(x, first=first)
            recipe = recipe_of(self, x.shape[1], self.n_outputs_, self.out_activation_, dtype)
            if first:
                self._begin(recipe, random, keep_weights=going_on and "coefs_" in vars(self))
            else:
                self._resume(recipe)
            self._architecture = recipe.architecture
            if not fitted:  # It has no finite weights to go back to but these.
                untrained = Snapshot(self)
            self._fit_rows(recipe, (x, y, rows[2]), held_out, random, incremental=incremental)
        except BaseException as error:
            if is_divergence := isinstance(error, DivergenceError):
                error.args = (f"{error.args[0]}. {NONFINITE_WEIGHTS}",)
            (untrained if is_divergence else before).restore()
            raise
        return self

    def _dtype(self, x: Array, *, first: bool) -> str:
        if self.dtype is not None:
            return dtype_name(self.dtype)
        if not first:
            return self._network.dtype
        return "float32" if is_float32(x) else "float64"

    def _begin(self, recipe: Recipe, random: Randomness, *, keep_weights: bool) -> None:
        """Start a new network, from weights that are drawn, or were assigned before any fit."""
        if keep_weights and not hasattr(self, "intercepts_"):
            raise ValueError("coefs_ was assigned without intercepts_. Assign both, or neither.")
        if keep_weights:
            lists = [self.__dict__.pop(name) for name in ("coefs_", "intercepts_")]
            assigned = Parameters(recipe.network.layout, *lists, others={})  # type: ignore[misc]
            parameters = assigned.checked(recipe.network.dtype, NUMPY, self._names)
        else:
            parameters = dict(recipe.draw(random.state))
        self._network, self._carried = recipe.network, Carried()
        self.n_iter_, self.t_, self.n_layers_ = 0, 0, len(recipe.network.layout.sizes)
        seed = int(random.state.randint(2**31)) if recipe.is_random else 0
        self._keep(TrainState(parameters, None, RandomState(seed)))
        for name in RECORDS:
            self.__dict__.pop(name, None)

    def _resume(self, recipe: Recipe) -> None:
        """Go on with the weights, and with the optimizer's state unless shapes or dtype differ."""
        old, new, (held, optimizer, random) = self._network, recipe.network, self._state
        if old is not new:
            if (old.layout.sizes, old.dtype) != (new.layout.sizes, new.dtype):
                optimizer, random = None, RandomState(random.seed)
            self._network, self.n_layers_ = new, len(new.layout.sizes)
            parameters = Parameters(new.layout, held.weights, held.biases, {})
            self._held = TrainState(parameters, optimizer, random)

    def _fit_rows(
        self, recipe: Recipe, rows: Rows, held_out: Any, random: Randomness, *, incremental: bool
    ) -> None:
        check_callbacks(self.callbacks or (), "estimator")
        launcher = self._launcher(rows[0])
        if recipe.optimizer is not None and not incremental:
            step = Train(recipe.network, recipe.optimizer, recipe.schedule)
            size = AUTO_BATCH_SIZE if self.batch_size == "auto" else int(self.batch_size)
            fewest_epochs = int(min(self.max_iter, self.n_iter_no_change + 1))
            launcher = launcher_for(self.backend, launcher, step, rows[0], size, fewest_epochs)
        backend, network = launcher.backend, self._network
        data, held = self._dataset(backend, *rows), None
        if held_out is not None:
            x, y, s = held_out
            held = self._dataset(backend, check_x(self, x), self._check_y(y), s, "_val")
        elif self.early_stopping and recipe.optimizer is not None and not incremental:
            strata = self._strata(data["y"])
            data, held = hold_out(data, strata, self.validation_fraction, random.state, backend)
        s = self._weigh(data["y"], data.get("sample_weight"), incremental=incremental)
        data = for_training(network, backend, data, s)
        if recipe.optimizer is None:
            lbfgs.fit(self, data, launcher)
            return
        score = None if self.scoring == "loss" else self._score
        scorer = None if held is None else Scorer(network, held, launcher, score)
        Epochs(self, recipe, data, scorer, random, launcher, incremental=incremental).run()

    def _dataset(self, backend: Backend, x: Array, y: Array, s: Array, suffix: str = "") -> Arrays:
        return dataset(self._network, backend, x, self._encode(y), s, suffix)
