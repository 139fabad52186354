"""The epochs of `MLP.fit`: validation, stopping, callbacks and the history."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from xpmlp.arrays import Arrays
from xpmlp.interrupts import interrupts_held
from xpmlp.training.patience import Patience
from xpmlp.training.progress import progress_bar
from xpmlp.training.session import Session
from xpmlp.training.state import DivergenceError, Memory


@dataclass
class History:
    """What one call of `fit` did."""

    backend: str
    engine: str
    loss: list[float] = field(default_factory=list)
    """For each epoch, the mean loss of its rows as they were trained on, L2 penalty included."""
    validation_loss: list[float] = field(default_factory=list)
    """The loss on the validation data after each epoch, without the penalty."""


@dataclass(frozen=True)
class Watchers:
    """What happens between epochs."""

    validate: Callable[[Arrays], float] | None
    """Gives the validation loss of some parameters."""
    patience: Patience | None
    call_back: Callable[[History], bool] | None
    """Says whether to stop."""


def fit(
    session: Session,
    history: History,
    epochs: int,
    watchers: Watchers,
    progress: bool | None,
    keep: Callable[[Arrays, Memory], None],
) -> None:
    """Train, and call `keep` with the outcome, even after Ctrl-C, unless it diverged."""
    history.loss = session.losses

    def finish() -> None:
        with interrupts_held():  # A second Ctrl-C would throw the training away.
            best = watchers.patience and watchers.patience.best_parameters
            keep(best or session.parameters(), session.memory())

    try:
        with progress_bar(epochs, progress) as report:
            stride = 1 if watchers.validate or watchers.call_back else max(epochs, 1)
            for _ in range(0, epochs, stride):
                session.train(stride, report)
                if _should_stop(session, history, watchers):
                    break
    except KeyboardInterrupt:
        finish()
        raise
    finish()


def _should_stop(session: Session, history: History, watchers: Watchers) -> bool:
    if watchers.validate:
        parameters = session.parameters()
        history.validation_loss.append(loss := watchers.validate(parameters))
        if watchers.patience:
            if not math.isfinite(loss):
                raise DivergenceError(f"the validation loss was {loss}")
            watchers.patience.observe(loss, parameters)
    asked = watchers.call_back is not None and watchers.call_back(history)
    return asked or (watchers.patience is not None and watchers.patience.left <= 0)
