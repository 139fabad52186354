"""Everything about a model that training changes, as one value. To roll back is to keep it."""

from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.data.checks import first_nonfinite
from xpmlp.maths.layout import Layout
from xpmlp.maths.optimizers import Optimizer, OptimizerState, kind_of
from xpmlp.training.history import History


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed. The model is as it was before the call."""

    history: History | None = None
    """After `fit`, the record of the epochs before the first whose loss was not finite."""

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
    draws: int = 0
    """How many passes a loop of the user's own has made since the last update."""


class TrainState(NamedTuple):
    """A model's parameters by name, its optimizer's state if it has trained, and its counters."""

    parameters: Any
    optimizer: OptimizerState | None
    random: RandomState


def optimizer_state_for(
    optimizer: Optimizer, state: TrainState, layout: Layout, backend: Backend
) -> OptimizerState:
    """The state that `optimizer` goes on from, which is new if another kind wrote the last.

    An average is no part of the kind: one that is newly asked for starts at the parameters.
    """
    old, parameters, kind, xp = state.optimizer, state.parameters, kind_of(optimizer), backend.xp
    zero = backend.asarray(np.int64(0))
    if old is None or old.kind not in (kind, None) or old.slots.keys() != set(optimizer.slots):
        with backend.active():
            zeros = {k: xp.zeros_like(w) for k, w in parameters.items()}
        old = OptimizerState(kind, zero, {slot: dict(zeros) for slot in optimizer.slots}, {})
    skipped = {**dict.fromkeys(layout.frozen, zero), **old.skipped}
    if old.kind is None and old.slots:  # A file of format 1 does not say since when.
        for name in layout.frozen:
            is_used = any(to_numpy(slot[name]).any() for slot in old.slots.values())
            skipped[name] = zero if is_used else old.t
    averages = None if optimizer.ema is None else old.averages or dict(parameters)
    return OptimizerState(kind, old.t, old.slots, skipped, averages)


def check_converged(arrays: Arrays, backend: Backend) -> None:
    """Raise `DivergenceError` unless these are all finite. No loss shows a last bad update."""
    if name := first_nonfinite(arrays, backend):
        raise DivergenceError(f"{name.removeprefix('parameters.')} is no longer finite")
