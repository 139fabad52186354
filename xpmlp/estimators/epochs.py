"""The epochs of `sgd` and `adam`, by scikit-learn's rules for the learning rate and stopping."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Arrays
from xpmlp.training.options import asks_to_stop
from xpmlp.training.patience import Patience
from xpmlp.training.session import Session
from xpmlp.training.state import DivergenceError

LOWEST_ADAPTIVE_RATE = 1e-6


@dataclass(frozen=True)
class Progress:
    """What carries over from one `partial_fit` to the next."""

    waited: int = 0
    cuts: int = 0
    """How many times the adaptive rule has divided the rate by 5."""


def learning_rate(model: Any, cuts: int) -> float:
    rule = model.learning_rate if model.solver == "sgd" else "constant"
    if rule == "invscaling":
        return float(model.learning_rate_init / (model.t_ + 1) ** model.power_t)
    return float(
        model.learning_rate_init / 5**cuts if rule == "adaptive" else model.learning_rate_init
    )


class Epochs:
    """Drives a session, and keeps the estimator's fitted attributes up to date."""

    def __init__(
        self,
        model: Any,
        session: Session,
        n_rows: int,
        score: Callable[[Arrays], float] | None,
        *,
        incremental: bool,
    ) -> None:
        self._model, self._session, self._n_rows, self._score = model, session, n_rows, score
        self._incremental = incremental
        self._by_score = score is not None and model.early_stopping
        self._cuts = model._progress.cuts
        self._patience = Patience(
            model.n_iter_no_change + 1, model.tol, waited=model._progress.waited
        )
        if not self._by_score and model.best_loss_ is not None:
            self._patience.best = model.best_loss_

    def run(self) -> None:
        model, session = self._model, self._session
        model.n_iter_, limit, stopped = 0, 1 if self._incremental else model.max_iter, False
        watched = self._score or model.callbacks or model.verbose
        watched = watched or (model.solver, model.learning_rate) == ("sgd", "invscaling")
        try:
            while not stopped and model.n_iter_ < limit:
                # No stop can come before patience runs out, so those epochs go in one call.
                ahead = min(limit - model.n_iter_, max(self._patience.left, 1))
                session.train(1 if watched else int(ahead))
                for loss in session.losses[model.n_iter_ :]:
                    stopped = self._end_epoch(loss)
        except KeyboardInterrupt:
            stopped = True
            warnings.warn("Training interrupted by user.", stacklevel=2)
        model._keep(self._patience.best_parameters or session.parameters(), session.memory())
        model._progress = (
            Progress(self._patience.waited, self._cuts) if self._incremental else Progress()
        )
        if not (stopped or self._incremental):
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({limit}) reached and the optimization "
                "hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _end_epoch(self, loss: float) -> bool:
        """Record an epoch, and say whether to stop."""
        model, rate = self._model, learning_rate(self._model, self._cuts)
        model.n_iter_, model.t_, model.loss_ = model.n_iter_ + 1, model.t_ + self._n_rows, loss
        model.loss_curve_.append(loss)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        if self._score:
            self._validate(self._score)
        if not self._by_score:
            self._patience.observe(loss)
            model.best_loss_ = self._patience.best
        stopped = self._patience.left <= 0 and self._give_up()
        if (new_rate := learning_rate(model, self._cuts)) != rate:
            self._session.set_rate(new_rate)
        return self._call_back() or stopped

    def _validate(self, score: Callable[[Arrays], float]) -> None:
        model, parameters = self._model, self._session.parameters()
        if not math.isfinite(figure := score(parameters)):
            raise DivergenceError(f"the validation score was {figure}")
        model.validation_scores_.append(figure)
        model.best_validation_score_ = max(model.best_validation_score_, figure)
        if model.verbose:
            print(f"Validation score: {figure:f}")
        if self._by_score:
            self._patience.observe(-figure, parameters)

    def _give_up(self) -> bool:
        """Patience has run out. The adaptive rule goes on at a lower rate while it can."""
        model = self._model
        adaptive = (model.solver, model.learning_rate) == ("sgd", "adaptive")
        going_on = adaptive and learning_rate(model, self._cuts) > LOWEST_ADAPTIVE_RATE
        if going_on:
            self._cuts, self._patience.waited = self._cuts + 1, 0
        if model.verbose:
            figure = "Validation score" if self._by_score else "Training loss"
            outcome = (
                f"Setting learning rate to {learning_rate(model, self._cuts):f}"
                if going_on
                else "Stopping."
            )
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
        session.set_parameters(model._parameters(session.backend))
        return any(map(asks_to_stop, answers))
