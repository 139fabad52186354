"""Everything about a model that training changes, as one value. To roll back is to keep it."""

from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import Backend
from xpmlp.data.checks import first_nonfinite
from xpmlp.maths.optimizers import Optimizer, OptimizerState


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed. The model is as it was before the call."""

    def __str__(self) -> str:
        return (
            f"Training diverged: {self.args[0]}. The model is as it was before this call. "
            "Lower the learning rate, or scale the inputs and targets to about ±1."
        )


class RandomState(NamedTuple):
    """With the optimizer's count of steps, these fix the order of the rows and dropout's masks."""

    seed: int
    epochs: int = 0
    """How many the model has begun, in all its fits."""


class TrainState(NamedTuple):
    """A model's parameters by name, its optimizer's state if it has trained, and its counters."""

    parameters: Any
    optimizer: OptimizerState | None
    random: RandomState


def optimizer_state_for(
    optimizer: Optimizer, state: TrainState, backend: Backend
) -> OptimizerState:
    """The state that `optimizer` goes on from, which is new if another kind wrote the last.

    An average is no part of the kind: one that is newly asked for starts at the parameters.
    """
    old, parameters, xp = state.optimizer, state.parameters, backend.xp
    if old is None or old.slots.keys() != set(optimizer.slots):
        with backend.active():
            zeros = {k: xp.zeros_like(w) for k, w in parameters.items()}
        slots = {slot: dict(zeros) for slot in optimizer.slots}  # Nothing writes into a state.
        old = OptimizerState(None, backend.asarray(np.int64(0)), slots)
    averages = None if optimizer.ema is None else old.averages or dict(parameters)
    return old if averages is old.averages else old._replace(averages=averages)


def check_converged(arrays: Arrays, backend: Backend) -> None:
    """Raise `DivergenceError` unless these are all finite. No loss shows a last bad update."""
    if name := first_nonfinite(arrays, backend):
        raise DivergenceError(f"{name.removeprefix('parameters.')} is no longer finite")
