"""The loop over epochs, which every model trains in. All that it does between them is a hook."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpmlp.training.trainer import Trainer


class Hook(NamedTuple):
    """Something to do between epochs. To end the fit, it sets `trainer.progress.stopped`."""

    action: Callable[[Trainer], None]
    epochs_ahead: Callable[[Trainer], float] = lambda trainer: 1
    """How many epochs may pass before the action is next needed. It may be called sooner."""


def every(period: int, action: Callable[[Trainer], None]) -> Hook:
    """A hook that acts after every `period` epochs."""
    return Hook(
        lambda trainer: None if trainer.epochs % period else action(trainer),
        lambda trainer: period - trainer.epochs % period,
    )


def train(trainer: Trainer, epochs: int, hooks: Sequence[Hook] = ()) -> None:
    """Train until the fit has had `epochs`, or a hook stops it. Unwatched epochs go in one call."""
    while trainer.epochs < epochs and not trainer.progress.stopped:
        ahead: float = epochs - trainer.epochs
        for hook in hooks:
            ahead = min(ahead, hook.epochs_ahead(trainer))
        trainer.train(int(ahead))
        for hook in hooks:
            hook.action(trainer)
    trainer.record()
