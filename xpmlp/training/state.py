"""Everything about a model that training changes, as one value. To roll back is to keep it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.backend import Backend
from xpmlp.data.checks import first_nonfinite
from xpmlp.maths.contracts import refuse
from xpmlp.maths.layout import Layout
from xpmlp.maths.optimizers import Optimizer, OptimizerState, kind_of
from xpmlp.training.history import History
from xpmlp.validation import FormulaError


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
    """The counters that, with the count of steps, fix the order of the rows and dropout's masks."""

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
    optimizer: Optimizer,
    old: OptimizerState | None,
    parameters: Arrays,
    layout: Layout,
    xp: Namespace,
    make_zeros: Callable[..., Array] | None = None,
) -> OptimizerState:
    """The state that `optimizer` goes on from, which is new if another kind wrote the `old` one.

    An average is no part of the kind: one that is newly asked for starts at the parameters.
    """
    like, kind = next(iter(parameters.values())), kind_of(optimizer)
    zeros = partial(make_zeros or partial(xp.zeros, device=like.device), dtype=like.dtype)
    shapes = {slot: _slot_shapes(optimizer, slot, layout) for slot in optimizer.slots}
    if old is None or (old.kind or kind) != kind or old.slots.keys() != shapes.keys():
        slots = {slot: {k: zeros(x) for k, x in shapes[slot].items()} for slot in shapes}
        old = OptimizerState(kind, zeros((), dtype=xp.int64), slots, {})
    for slot, named in shapes.items():
        for name, shape in named.items():
            if (found := tuple(old.slots[slot][name].shape)) != shape:
                raise FormulaError(
                    f"optimizer_state['{name}.{slot}'] has shape {found}, but {kind} needs "
                    f"{shape}. Assign that, or optimizer_state = None."
                )
    skipped = {k: zeros((), dtype=xp.int64) for k in layout.frozen if k not in old.skipped}
    averages = None if optimizer.ema is None else old.averages or dict(parameters)
    return OptimizerState(kind, old.t, old.slots, old.skipped | skipped, averages)


def _slot_shapes(optimizer: Optimizer, slot: str, layout: Layout) -> dict[str, tuple[int, ...]]:
    if slot in ("ema", "skipped"):
        refuse(optimizer, f"slots has {slot!r}, which xpmlp keeps for itself. Rename it")
    return {p.name: tuple(optimizer.slot_shape(slot, p)) for p in layout.parameters}


def check_converged(arrays: Arrays, backend: Backend) -> None:
    """Raise `DivergenceError` unless these are all finite. No loss shows a last bad update."""
    if name := first_nonfinite(arrays, backend):
        raise DivergenceError(f"{name.removeprefix('parameters.')} is no longer finite")
