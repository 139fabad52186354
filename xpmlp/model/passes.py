"""The passes of an `MLP` one at a time, for a training loop of the caller's own.

Each tries the function that an earlier call left, and otherwise checks its arrays: see `calls.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, library_of
from xpmlp.maths.optimizers import Optimizer
from xpmlp.maths.settings import is_built_in
from xpmlp.model.core import Core
from xpmlp.training import checks, inspection
from xpmlp.training.calls import key_of, size_for
from xpmlp.training.inspection import Cache, Step
from xpmlp.training.options import check_optimizer
from xpmlp.training.passes import Backprop, BackwardPass, ForwardPass, Update
from xpmlp.training.sparse import dense_only
from xpmlp.training.state import Memory, check_converged


class Passes(Core):
    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        """One forward and backward pass, with no update. Dropout applies, as in `fit`.

        >>> step = MLP([2, 3, 1], seed=0).backprop([[1.0, 2.0]], [0.5])
        >>> [dw.shape for dw in step.dw]
        [(2, 3), (3, 1)]
        """
        network, launcher = self._network, self._launcher(x)
        data = checks.dataset(network, launcher.backend, dense_only(x), y, sample_weight)
        key, state = ("backprop", size_for(data["x"].shape), *data), self._state(launcher.backend)
        results = self._calls.run(key, Backprop(network), data, state, launcher)
        return inspection.whole_step(network, results).to(library_of(x))

    def forward(self, x: Array) -> Cache:
        """The first half of `backprop`."""
        network = self._network
        if type(x) is np.ndarray and (results := self._again("forward", x)):
            return inspection.cache_of(network, results)
        launcher = self._launcher(x)
        data = {"x": checks.inputs(network, launcher.backend, dense_only(x))}
        key, state = key_of("forward", network, data["x"]), self._state(launcher.backend)
        results = self._calls.run(key, ForwardPass(network), data, state, launcher)
        return inspection.cache_of(network, results).to(library_of(x))

    def backward(self, cache: Cache, da: Array) -> Step:
        """The second half, for a loss of your own: `da` is its gradient for `cache.a[-1]`."""
        checks.check_type("cache", cache, Cache, "forward")
        network = self._network
        x, *ys = inspection.resumed_from(network, cache)
        if type(cache.x) is np.ndarray and (results := self._again("backward", x, *ys, da)):
            return inspection.step_of(network, cache, results, None)
        launcher = self._launcher(cache.x)
        backend = launcher.backend
        da = checks.output_gradient(network, backend, cache, da)
        if len(ys) != inspection.count_layers(network.body):
            raise ValueError("cache has other layers. Pass one from this model's forward.")
        kept = {"x": x, **{str(i): y for i, y in enumerate(ys)}, "da": da}
        data = {name: backend.asarray(array, network.dtype) for name, array in kept.items()}
        key, state = key_of("backward", network, x), self._state(backend)
        results = self._calls.run(key, BackwardPass(network), data, state, launcher)
        return inspection.step_of(network, cache, results, None).to(library_of(cache.x))

    def update(self, step: Step, optimizer: Optimizer) -> None:
        """Move the parameters by `step.dw` and `step.db`, as one step of `fit` would."""
        checks.check_type("step", step, Step, "backprop or backward")
        memory, names = self._memory, self._network.listed
        rule, rate = _rule_and_rate(check_optimizer(optimizer), self._network.dtype)
        slots, others = memory.optimizer, {**step.dnorms, **step.statistics}
        parameters = *self.weights, *self.biases, *self.norms.values()
        arrays = *parameters, *slots.values(), *step.dw, *step.db, *others.values(), rate
        results = self._calls.again((rule, *self.norms, *others, *slots), arrays)
        if results is None:
            slots, results = self._checked_update(step, others, optimizer)
        new = dict(zip(names, results, strict=False))
        slots = dict(zip(slots, results[len(names) :], strict=True))
        self._keep(new, Memory(memory.seed, memory.epochs, slots))

    def _checked_update(
        self, step: Step, others: Arrays, optimizer: Optimizer
    ) -> tuple[Arrays, Sequence[Array]]:
        """The optimizer's slots, and the next value of each parameter and then of each slot."""
        network, launcher = self._network, self._launcher(step.x)
        backend, values = launcher.backend, self._values(launcher.backend)
        slots = self._memory.slots_for(network, values, optimizer, backend)
        # A gradient that has overflowed is divergence, and is reported as that below.
        with np.errstate(all="ignore"):
            lists = {"dw": step.dw, "db": step.db}
            given = checks.parameters(network, backend, lists, others, finite=False)
            order = *(name for name in given if name not in others), *others
            state = {**values, **slots, **{f"d{name}": given[name] for name in order}}
            rule, rate = _rule_and_rate(optimizer, network.dtype)
            if rule and launcher.has_functions and self._calls.admits(rule):
                optimizer, state["rate"] = rule, rate
            else:
                launcher = replace(launcher, engine="reference")
            key = rule, *(p.name for p in network.others), *others, *slots
            update = Update(network, optimizer, (*values, *slots))
            results = self._calls.run(key, update, {}, state, launcher)
        check_converged(dict(zip(update.names, results, strict=True)), backend)
        return slots, results

    def _again(self, name: str, *data: Array) -> Sequence[Array] | None:
        noise = self._memory.noise(NUMPY).values()
        arrays = *data, *self.weights, *self.biases, *self.norms.values(), *noise
        return self._calls.again((name, size_for(data[0].shape), *self.norms), arrays)

    def _state(self, backend: Backend) -> Arrays:
        return {**self._values(backend), **self._memory.noise(backend)}


def _rule_and_rate(optimizer: Optimizer, dtype: str) -> tuple[Optimizer | None, Array]:
    """With its learning rate apart, one compiled update serves a whole schedule.

    A user's own optimizer may change unseen, so it has no rule to be known by.
    """
    return _split(optimizer, dtype) if is_built_in(optimizer) else (None, None)


@lru_cache
def _split(optimizer: Any, dtype: str) -> tuple[Optimizer, Array]:
    with np.errstate(over="ignore"):
        return replace(optimizer, learning_rate=1.0), np.asarray(optimizer.learning_rate, dtype)
