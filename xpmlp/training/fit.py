"""The training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from xpmlp.arrays import Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job
from xpmlp.training.checks import is_finite
from xpmlp.training.pacing import Pacer
from xpmlp.training.predict import evaluate
from xpmlp.training.programs import Train
from xpmlp.training.progress import progress_bar


class DivergenceError(FloatingPointError):
    """Training overflowed. The model is as it was before the call."""

    def __str__(self) -> str:
        return (
            f"Training diverged: {self.args[0]}. The model is as it was before this call. "
            "Lower the learning rate, or scale the inputs and targets to about ±1."
        )


@dataclass
class History:
    """What one call of `fit` did."""

    backend: str
    engine: str
    loss: list[float] = field(default_factory=list)
    """For each epoch, the mean loss of its rows as they were trained on, L2 penalty included."""
    validation_loss: list[float] = field(default_factory=list)
    """The loss on the validation data after each epoch, without the penalty."""


def fit(
    program: Train,
    state: Arrays,
    data: Arrays,
    launcher: Launcher,
    *,
    epochs: int,
    batch_size: int,
    validation: Arrays | None,
    progress: bool | None,
    keep: Callable[[Arrays], None],
) -> History:
    """Train from `state`, and call `keep` with the new state, even after Ctrl-C.

    If training diverges, `keep` is not called.
    """
    job = Job(program, data, state, data["x"].shape[0], batch_size)
    run, engine = launcher.start(job)
    history, pacer = History(launcher.backend.name, engine), Pacer(job, run)

    def finish() -> None:
        state = run.state()
        check_converged(state, launcher.backend)
        begun = math.ceil(run.steps / job.steps_per_sweep)
        keep({**state, "epoch": to_numpy(state["epoch"]) + begun})

    try:
        with progress_bar(epochs, progress) as report:
            for pause in range(1, epochs + 1) if validation else [epochs]:
                for latest, losses in pacer.losses(pause):
                    history.loss += losses
                    if not math.isfinite(latest):
                        raise DivergenceError(f"the loss was {latest} by step {run.steps}")
                    report(run.steps / job.steps_per_sweep, losses[-1] if losses else latest)
                if validation:
                    loss = evaluate(program.network, run.state(), validation, launcher)
                    history.validation_loss.append(loss)
    except KeyboardInterrupt:
        finish()
        raise
    finish()
    return history


def check_converged(state: Arrays, backend: Backend) -> None:
    """The loss comes before the update, so it does not show an overflow in the last step."""
    for name, value in state.items():
        if not is_finite(value, backend):
            raise DivergenceError(f"{name} is no longer finite")
