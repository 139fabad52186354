"""The epochs of `sgd` and `adam`, by scikit-learn's rules for the learning rate and stopping."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Arrays
from xpmlp.data.sources import ArraySource
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep
from xpmlp.estimators.holdout import Scorer
from xpmlp.estimators.orders import Randomness
from xpmlp.estimators.recipe import Recipe
from xpmlp.model.own_loop import train_once
from xpmlp.training.history import FitProgress, Patience
from xpmlp.training.loop import Hook
from xpmlp.training.steps import Train
from xpmlp.training.trainer import Trainer
from xpmlp.validation import number

AUTO_BATCH_SIZE, LOWEST_ADAPTIVE_RATE = 200, 1e-6


@dataclass(frozen=True)
class Carried:
    """What carries over from one `partial_fit` to the next."""

    waited: int = 0
    cuts: int = 0
    """How many times the adaptive rule has divided the rate by 5."""
    calls: int = 0
    """The place in the schedule, which lasts `max_iter` calls and then begins again."""


class Epochs:
    """One call's epochs. Its hook keeps the estimator's fitted attributes up to date."""

    def __init__(
        self,
        model: Any,
        recipe: Recipe,
        data: Arrays,
        scorer: Scorer | None,
        random: Randomness,
        launcher: Launcher,
        *,
        incremental: bool,
    ) -> None:
        _ready_the_records(model, validating=scorer is not None, incremental=incremental)
        self._model, self._scorer, self._incremental = model, scorer, incremental
        self._by_score = scorer is not None and model.early_stopping
        self._n_rows, carried = data["x"].shape[0], model._carried
        self._patience = Patience(model.n_iter_no_change + 1, model.tol, waited=carried.waited)
        if not self._by_score and model.best_loss_ is not None:
            self._patience.best = model.best_loss_
        self._cuts = carried.cuts

        self._recipe, self._data, self._launcher = recipe, data, launcher
        self._size = size = _batch_size(model, self._n_rows)
        is_whole = size >= self._n_rows
        self._order = model.shuffle and random.orders(self._n_rows, single_batch=is_whole)

    def run(self) -> None:
        """Train, and leave what the next `partial_fit` goes on from."""
        model, recipe = self._model, self._recipe
        assert recipe.optimizer is not None
        step = self._at_its_rate(Train(recipe.network, recipe.optimizer, recipe.schedule))
        is_one_step = self._incremental and self._size >= self._n_rows
        if is_one_step and not (recipe.schedule or model.callbacks):
            if callable(self._order):  # The generator must move on as scikit-learn's does.
                self._order()
            self._record(train_once(model, self._data, step.optimizer, self._launcher))
            self._is_out_of_patience()
        else:
            self._loop(model._compiled(step))
        if self._incremental:
            model._carried = Carried(self._patience.waited, self._cuts, model._carried.calls + 1)

    def _loop(self, step: CompiledStep) -> None:
        model, launcher = self._model, self._launcher
        source = ArraySource(self._data, self._size, self._order)
        progress = FitProgress(patience=self._patience)
        schedule = model.max_iter, model._carried.calls % model.max_iter
        state = model._checked_state(launcher.backend)
        self._trainer = trainer = Trainer(step, state, source, launcher, progress, *schedule)
        watched = self._scorer or model.callbacks or model.verbose or _rule(model) == "invscaling"
        # No stop can come before patience runs out, so those epochs go in one call.
        hook = Hook(self._end_epochs, lambda _: 1 if watched else max(self._patience.left, 1))
        try:
            model._train(trainer, 1 if self._incremental else model.max_iter, [hook])
        except KeyboardInterrupt:
            trainer.progress.stopped = True
            trainer.record()
            for loss in trainer.history.loss[model.n_iter_ :]:
                self._record(loss)
            warnings.warn("Training interrupted by user.", stacklevel=2)
        if not (self._incremental or trainer.progress.stopped):
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _end_epochs(self, trainer: Trainer) -> None:
        model = self._model
        trainer.record()
        for loss in trainer.history.loss[model.n_iter_ :]:
            self._record(loss)
        if self._scorer:
            self._validate(self._scorer)
        trainer.progress.stopped = self._is_out_of_patience()
        if model.callbacks:
            model._call_back(trainer, model.callbacks)
        step = trainer.step.step
        if not self._incremental and (new := self._at_its_rate(step)) is not step:
            trainer.switch_to(trainer.step.renewed(new))

    def _at_its_rate(self, step: Train) -> Train:
        """`step`, with the learning rate that the estimator's rule or a callback has set."""
        rate, optimizer = _learning_rate(self._model, self._cuts), step.optimizer
        if rate == optimizer.learning_rate:  # type: ignore[attr-defined]
            return step
        rate = number("learning_rate_init", rate)
        return step._replace(optimizer=replace(optimizer, learning_rate=rate))  # type: ignore[type-var]

    def _record(self, loss: float) -> None:
        model = self._model
        vars(model).update(n_iter_=model.n_iter_ + 1, t_=model.t_ + self._n_rows, loss_=loss)
        model.loss_curve_.append(loss)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        if not self._by_score:
            self._observe(loss)
            model.best_loss_ = self._patience.best

    def _validate(self, scorer: Scorer) -> None:
        model, parameters = self._model, self._trainer.run.state("parameters")["parameters"]
        model.validation_scores_.append(figure := scorer(parameters))
        model.best_validation_score_ = max(model.best_validation_score_, figure)
        if model.verbose:
            print(f"Validation score: {figure:f}")
        if self._by_score and self._observe(-figure):
            self._patience.best_parameters = parameters

    def _observe(self, figure: float) -> bool:
        """`Patience.observe`, but a gain of exactly `tol` is enough, as it is to scikit-learn."""
        just_enough = figure == self._patience.best - self._patience.tolerance
        is_best = self._patience.observe(figure)
        if just_enough:
            self._patience.waited = 0
        return is_best

    def _is_out_of_patience(self) -> bool:
        """Whether to stop. When patience runs out, the adaptive rule may cut the rate instead."""
        if self._patience.left > 0:
            return False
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


def _ready_the_records(model: Any, *, validating: bool, incremental: bool) -> None:
    """Give the model its curves, and forget its best score, which could end a new fit."""
    model.n_iter_ = 0
    if not hasattr(model, "loss_curve_"):
        model.loss_curve_ = []
        model.best_loss_ = model.validation_scores_ = model.best_validation_score_ = None
    if not incremental:
        model.best_loss_, model._carried = None, Carried()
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
        return AUTO_BATCH_SIZE
    if model.batch_size > n_rows:
        message = "Got `batch_size` less than 1 or larger than sample size."
        warnings.warn(f"{message} It is going to be clipped", stacklevel=2)
    return int(model.batch_size)
