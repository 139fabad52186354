"""The epochs of `sgd` and `adam`, by scikit-learn's rules for the learning rate and stopping."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Arrays
from xpmlp.engines import Launcher
from xpmlp.estimators.holdout import Validation
from xpmlp.estimators.orders import Randomness
from xpmlp.estimators.recipe import Recipe
from xpmlp.maths.settings import number
from xpmlp.training.options import asks_to_stop
from xpmlp.training.patience import Patience
from xpmlp.training.session import Descent, Session

LOWEST_ADAPTIVE_RATE = 1e-6


@dataclass(frozen=True)
class Progress:
    """What carries over from one `partial_fit` to the next."""

    waited: int = 0
    cuts: int = 0
    """How many times the adaptive rule has divided the rate by 5."""
    calls: int = 0
    """The place in the schedule, which lasts `max_iter` calls and then begins again."""


class Epochs:
    """Drives a session, and keeps the estimator's fitted attributes up to date."""

    def __init__(
        self,
        model: Any,
        recipe: Recipe,
        data: Arrays,
        validation: Validation | None,
        random: Randomness,
        launcher: Launcher,
        *,
        incremental: bool,
    ) -> None:
        _ready_the_records(model, validating=validation is not None, incremental=incremental)
        self._model, self._validation, self._incremental = model, validation, incremental
        self._by_score = validation is not None and model.early_stopping
        self._n_rows, progress = data["x"].shape[0], model._progress
        self._patience = Patience(model.n_iter_no_change + 1, model.tol, waited=progress.waited)
        if not self._by_score and model.best_loss_ is not None:
            self._patience.best = model.best_loss_
        self._cuts, self._rate = progress.cuts, _learning_rate(model, progress.cuts)

        size = _batch_size(model, self._n_rows)
        order = model.shuffle and random.orders(self._n_rows, single_batch=size >= self._n_rows)
        schedule = recipe.schedule, progress.calls % model.max_iter, model.max_iter
        assert recipe.optimizer is not None
        descent = Descent(recipe.optimizer, size, order, self._rate, *schedule)
        parameters = model._values(launcher.backend)
        self._session = Session(recipe.network, parameters, model._memory, data, descent, launcher)

    def run(self) -> None:
        model, session = self._model, self._session
        try:
            stopped = self._train(1 if self._incremental else model.max_iter)
        except KeyboardInterrupt:
            stopped = True
            for loss in session.losses[model.n_iter_ :]:
                self._record(loss)
            warnings.warn("Training interrupted by user.", stacklevel=2)
        model._keep(self._patience.best_parameters or session.parameters(), session.memory())
        if self._incremental:
            model._progress = Progress(self._patience.waited, self._cuts, model._progress.calls + 1)
        elif not stopped:
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _train(self, limit: int) -> bool:
        """Say whether it stopped for a reason other than the limit."""
        model, session, stopped = self._model, self._session, False
        watched = self._validation or model.callbacks or model.verbose
        watched = watched or _rule(model) == "invscaling"
        while not stopped and model.n_iter_ < limit:
            if model.n_iter_ and (rate := _learning_rate(model, self._cuts)) != self._rate:
                self._rate = number("learning_rate_init", rate)  # A callback may have set it.
                session.set_rate(rate)
            # No stop can come before patience runs out, so those epochs go in one call.
            ahead = min(limit - model.n_iter_, max(self._patience.left, 1))
            session.train(1 if watched else int(ahead))
            for loss in session.losses[model.n_iter_ :]:
                stopped = self._end_epoch(loss)
        return stopped

    def _end_epoch(self, loss: float) -> bool:
        """Say whether to stop."""
        self._record(loss)
        if self._validation:
            self._validate(self._validation)
        stopped = self._patience.left <= 0 and self._give_up()
        return self._call_back() or stopped

    def _record(self, loss: float) -> None:
        model = self._model
        model.n_iter_, model.t_, model.loss_ = model.n_iter_ + 1, model.t_ + self._n_rows, loss
        model.loss_curve_.append(loss)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        if not self._by_score:
            self._observe(loss)
            model.best_loss_ = self._patience.best

    def _validate(self, validation: Validation) -> None:
        model, parameters = self._model, self._session.parameters()
        model.validation_scores_.append(figure := validation(parameters))
        model.best_validation_score_ = max(model.best_validation_score_, figure)
        if model.verbose:
            print(f"Validation score: {figure:f}")
        if self._by_score:
            self._observe(-figure, parameters)

    def _observe(self, figure: float, parameters: Arrays | None = None) -> None:
        """To scikit-learn a gain of exactly `tol` is enough, so with `tol=0` a tie goes on."""
        just_enough = figure == self._patience.best - self._patience.tolerance
        self._patience.observe(figure, parameters)
        if just_enough:
            self._patience.waited = 0

    def _give_up(self) -> bool:
        """Patience has run out. The adaptive rule goes on at a lower rate while it can."""
        model = self._model
        adaptive = _rule(model) == "adaptive"
        going_on = adaptive and _learning_rate(model, self._cuts) > LOWEST_ADAPTIVE_RATE
        if going_on:
            self._cuts, self._patience.waited = self._cuts + 1, 0
        if model.verbose:
            figure = "Validation score" if self._by_score else "Training loss"
            outcome = "Learning rate too small. Stopping." if adaptive else "Stopping."
            if going_on:
                outcome = f"Setting learning rate to {_learning_rate(model, self._cuts):f}"
            print(
                f"{figure} did not improve more than tol={model.tol:f} "
                f"for {model.n_iter_no_change} consecutive epochs. {outcome}"
            )
        return not going_on

    def _call_back(self) -> bool:
        model, session = self._model, self._session
        if not model.callbacks:
            return False
        model._keep(session.parameters(), session.memory())
        answers = [callback(model) for callback in model.callbacks]
        session.set_parameters(model._values(session.backend))
        session.catch_up(model._network)
        return any(map(asks_to_stop, answers))


def _ready_the_records(model: Any, *, validating: bool, incremental: bool) -> None:
    """Curves go on growing. The best so far is forgotten, or a warm start could stop early."""
    model.n_iter_ = 0
    if not hasattr(model, "loss_curve_"):
        model.loss_curve_ = []
        model.best_loss_ = model.validation_scores_ = model.best_validation_score_ = None
    if not incremental:
        model.best_loss_, model._progress = None, Progress()
    if validating:
        model.validation_scores_ = model.validation_scores_ or []
        model.best_validation_score_ = -math.inf


def _rule(model: Any) -> str:
    return str(model.learning_rate) if model.solver == "sgd" else "constant"


def _learning_rate(model: Any, cuts: int) -> float:
    rule, rate = _rule(model), float(model.learning_rate_init)
    if rule == "invscaling":
        return float(rate * (model.t_ + 1) ** -float(model.power_t))
    return rate / 5.0**cuts if rule == "adaptive" else rate


def _batch_size(model: Any, n_rows: int) -> int:
    if model.batch_size == "auto":
        return 200
    if model.batch_size > n_rows:
        message = "Got `batch_size` less than 1 or larger than sample size."
        warnings.warn(f"{message} It is going to be clipped", stacklevel=2)
    return int(model.batch_size)
