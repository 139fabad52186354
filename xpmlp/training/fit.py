"""The epochs of `MLP.fit`, and what happens between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from xpmlp.arrays import Arrays
from xpmlp.interrupts import interrupts_held
from xpmlp.training.history import History
from xpmlp.training.patience import Patience
from xpmlp.training.progress import progress_bar
from xpmlp.training.session import BaseSession
from xpmlp.training.state import DivergenceError, Memory


@dataclass
class Course:
    """How far a call of `fit` has got. With the model, it is all that a checkpoint needs."""

    history: History
    patience: Patience | None = None
    stopped: bool = False

    @property
    def epochs(self) -> int:
        return len(self.history.loss)


@dataclass(frozen=True)
class Watchers:
    validate: Callable[[Arrays], dict[str, float]] | None = None
    """Gives the validation loss, and perhaps accuracy, of some parameters."""
    call_back: Callable[[History], bool] | None = None
    """Says whether to stop."""
    periodic: list[tuple[int, Callable[[], None]]] = field(default_factory=list)
    """Things to do, each after every so many epochs."""


def fit(
    session: BaseSession,
    course: Course,
    epochs: int,
    watchers: Watchers,
    progress: bool | None,
    keep: Callable[[Arrays, Memory], None],
) -> None:
    """Train until `course` has `epochs`. Unless it diverges, `keep` gets the outcome."""

    def finish() -> None:
        with interrupts_held():  # A second Ctrl-C would throw the training away.
            best, memory = course.patience or Patience(0), session.memory()
            if best.best_averages and session.descent.optimizer.ema is not None:
                memory = memory.with_averages(best.best_averages)
            keep(best.best_parameters or session.parameters(), memory)

    each_epoch = watchers.validate or watchers.call_back or session.descent.diagnostics
    periods = [1] if each_epoch else [period for period, _ in watchers.periodic]
    try:
        with progress_bar(epochs, progress) as show:
            report = _Recorder(session, course, show)
            while course.epochs < epochs and not course.stopped:
                ahead = [epochs - course.epochs, *(k - course.epochs % k for k in periods)]
                report.restart()
                session.train(min(ahead), report)
                _end_epoch(session, course, watchers)
    except DivergenceError:
        raise
    except BaseException:  # Ctrl-C, a callback's own error, or a full disk.
        finish()
        raise
    finish()


class _Recorder:
    """Copies each epoch that the session completes into the history."""

    def __init__(
        self, session: BaseSession, course: Course, show: Callable[[float, float], None]
    ) -> None:
        self._session, self._history, self._show = session, course.history, show
        self._earlier = course.epochs
        self.restart()

    def restart(self) -> None:
        self._clock = perf_counter()

    def __call__(self, done: float, loss: float) -> None:
        session, history = self._session, self._history
        if new := range(len(history.loss) - self._earlier, len(session.losses)):
            history.seconds += [(perf_counter() - self._clock) / len(new)] * len(new)
            history.learning_rate += session.descent.learning_rates(new)
            history.accuracy += session.logs["accuracy"][new.start :]
            history.loss += session.losses[new.start :]
            history.engine = session.engine
            self.restart()
        self._show(self._earlier + done, loss)


def _end_epoch(session: BaseSession, course: Course, watchers: Watchers) -> None:
    history, patience = course.history, course.patience
    if session.descent.diagnostics:
        norms, dead = session.diagnose()
        history.gradient_norms.append(norms)
        history.dead_units.append(dead)
    if watchers.validate:
        figures = watchers.validate(parameters := session.parameters())
        for name, figure in figures.items():
            getattr(history, f"validation_{name}").append(figure)
        if patience:
            if not math.isfinite(figures["loss"]):
                raise DivergenceError(f"the validation loss was {figures['loss']}")
            patience.observe(figures["loss"], parameters)
            if patience.waited == 0 and session.descent.optimizer.ema is not None:
                patience.best_averages = session.memory().averages(parameters)
    asked = watchers.call_back is not None and watchers.call_back(history)
    course.stopped = asked or (patience is not None and patience.left <= 0)
    for period, action in watchers.periodic:
        if course.epochs % period == 0:
            action()
