"""What a model remembers of its training, beside its parameters."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import Backend, library_of
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import AVERAGE, Optimizer, slot_name, slots_of
from xpmlp.training.checks import is_finite


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed. The model is as it was before the call."""

    def __str__(self) -> str:
        return (
            f"Training diverged: {self.args[0]}. The model is as it was before this call. "
            "Lower the learning rate, or scale the inputs and targets to about ±1."
        )


@dataclass(frozen=True)
class Memory:
    seed: int
    """With the counts of epochs and steps, it fixes the order of the rows and the dropout masks."""
    epochs: int = 0
    optimizer: Arrays = field(default_factory=dict)
    """The count of steps, "t", and each parameter's slots."""

    def to(self, backend: Backend) -> "Memory":
        if not self.optimizer or library_of(self.optimizer["t"]) is backend:
            return self
        moved = {name: backend.asarray(array) for name, array in self.optimizer.items()}
        return Memory(self.seed, self.epochs, moved)

    def noise(self, backend: Backend) -> Arrays:
        """What dropout's masks depend on."""
        t = self.optimizer.get("t", np.int64(0))
        return {"seed": backend.asarray(np.int64(self.seed)), "t": backend.asarray(t)}

    def averages(self, parameters: Iterable[str]) -> Arrays | None:
        """The moving average of each of these, if the optimizer has kept one."""
        names = {name: f"{name}.{AVERAGE}" for name in parameters}
        if not self.optimizer.keys() >= set(names.values()):
            return None
        return {name: self.optimizer[slot] for name, slot in names.items()}

    def with_averages(self, averages: Arrays) -> "Memory":
        slots = {f"{name}.{AVERAGE}": array for name, array in averages.items()}
        return replace(self, optimizer={**self.optimizer, **slots})

    def slots_for(
        self, network: Network, parameters: Arrays, optimizer: Optimizer, backend: Backend
    ) -> Arrays:
        """An optimizer with other slots than the last one had starts afresh.

        An average is no part of that: one that is newly asked for starts at `parameters`.
        """
        # A cache would compare networks, and a user's formula may hold an array, which cannot be.
        shapes = _slot_shapes if network.is_built_in else _slot_shapes.__wrapped__
        slots, kept = shapes(network, slots_of(optimizer)), self.to(backend).optimizer
        if kept and kept.keys() - {"t"} == slots.keys():
            return kept
        own = {name: x for name, x in kept.items() if not name.endswith(f".{AVERAGE}")}
        if own and own.keys() - {"t"} == shapes(network, tuple(optimizer.slots)).keys():
            averages = {} if optimizer.ema is None else parameters
            return replace(self, optimizer=own).with_averages(averages).optimizer
        zero = backend.asarray(np.zeros((), network.dtype))
        zeros = {name: backend.xp.broadcast_to(zero, shape) for name, shape in slots.items()}
        return {**zeros, "t": backend.asarray(np.int64(0))}


@lru_cache
def _slot_shapes(network: Network, slots: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    return {slot_name(p, slot): p.shape for slot in slots for p in network.parameters}


def check_converged(state: Arrays, backend: Backend) -> None:
    """The loss comes before the update, so it does not show an overflow in the last step."""
    for name, value in state.items():
        if not is_finite(value, backend):
            raise DivergenceError(f"{name} is no longer finite")
