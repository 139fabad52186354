"""The loop over epochs, which every model trains in. All that it does between them is a hook."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpmlp.engines.pacing import Waiting
from xpmlp.training.trainer import Trainer


class Hook(NamedTuple):
    """Something to do between epochs. To end the fit, it sets `trainer.progress.stopped`."""

    action: Callable[[Trainer], Waiting | None]
    """If it waits for a GPU, it should be a generator that yields first."""
    epochs_ahead: Callable[[Trainer], float] = lambda trainer: 1
    """How many epochs may pass before the action is next needed. It may be called sooner."""


def every(period: int, action: Callable[[Trainer], Waiting | None]) -> Hook:
    """A hook that acts after every `period` epochs."""
    return Hook(
        lambda trainer: None if trainer.epochs % period else action(trainer),
        lambda trainer: period - trainer.epochs % period,
    )


def training(trainer: Trainer, epochs: int, hooks: Sequence[Hook]) -> Waiting:
    """Train until the fit has had `epochs`, or a hook stops it. Unwatched epochs go in one call."""
    while trainer.epochs < epochs and not trainer.progress.stopped:
        ahead: float = epochs - trainer.epochs
        for hook in hooks:
            ahead = min(ahead, hook.epochs_ahead(trainer))
        yield from trainer.training(int(ahead))
        for hook in hooks:
            yield from hook.action(trainer) or ()
        yield
    trainer.prefetch("parameters", "optimizer")
    yield
    trainer.record()
