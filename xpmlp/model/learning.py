"""Taking a model through the loop, so that it ends with what it has learnt."""

from collections.abc import Sequence
from typing import Any

from xpmlp.engines.pacing import Waiting
from xpmlp.interrupts import interrupts_held
from xpmlp.training.loop import Hook, training
from xpmlp.training.state import DivergenceError
from xpmlp.training.trainer import Trainer


def learning(net: Any, trainer: Trainer, epochs: int, hooks: Sequence[Hook]) -> Waiting:
    """Run the loop. Unless it diverges, the model then has what it learnt, however it ends."""
    try:
        vars(net)["_trainer"] = trainer
        yield from training(trainer, epochs, hooks)
        net._finish(trainer)
    except DivergenceError as error:
        vars(net)["_trainer"], error.history = None, trainer.history
        if note := net._note_on_ids():
            error.add_note(note.strip())
        raise
    except BaseException:  # Ctrl-C, a callback's own error, a full disk, or `close`.
        with interrupts_held():  # A second Ctrl-C would throw the training away.
            net._finish(trainer)
        raise
