"""The passes of an `MLP` one at a time, for a training loop of the caller's own."""

from dataclasses import replace

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend, get_backend, library_of
from xpmlp.maths.layers import Context
from xpmlp.maths.optimizers import Optimizer, descend
from xpmlp.model.core import Core
from xpmlp.training import checks, inspection
from xpmlp.training.inspection import Cache, Step
from xpmlp.training.options import check_optimizer
from xpmlp.training.sparse import dense_only
from xpmlp.training.state import check_converged


class Passes(Core):
    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        """One forward and backward pass, with no update. Dropout applies, as in `fit`.

        >>> step = MLP([2, 3, 1], seed=0).backprop([[1.0, 2.0]], [0.5])
        >>> [dw.shape for dw in step.dw]
        [(2, 3), (3, 1)]
        """
        backend = get_backend(self.backend, x)
        data = checks.dataset(self._network, backend, dense_only(x), y, sample_weight)
        with backend.active():
            batch = data["x"], data["y"], data.get("sample_weight")
            step = inspection.backprop(self._network, *batch, self._context(backend, data["x"]))
        return step.to(library_of(x))

    def forward(self, x: Array) -> Cache:
        """The first half of `backprop`."""
        backend = get_backend(self.backend, x)
        rows = checks.inputs(self._network, backend, dense_only(x))
        with backend.active():
            cache = inspection.forward(self._network, rows, self._context(backend, rows))
        return cache.to(library_of(x))

    def backward(self, cache: Cache, da: Array) -> Step:
        """The second half, for a loss of your own: `da` is its gradient for `cache.a[-1]`."""
        checks.check_type("cache", cache, Cache, "forward")
        backend = get_backend(self.backend, cache.x)
        da = checks.output_gradient(self._network, backend, cache, da)
        with backend.active():
            step = inspection.backward(self._network, cache, da, self._context(backend, da))
        return step.to(library_of(cache.x))

    def update(self, step: Step, optimizer: Optimizer) -> None:
        """Move the parameters by `step.dw` and `step.db`, as one step of `fit` would."""
        checks.check_type("step", step, Step, "backprop or backward")
        backend, network = get_backend(self.backend, step.x), self._network
        values = self._values(backend)
        slots = self._memory.slots_for(network, values, check_optimizer(optimizer), backend)
        state = {**values, **slots}
        with backend.active(), np.errstate(all="ignore"):
            # A gradient that has overflowed is divergence, and is reported as that below.
            lists, others = {"dw": step.dw, "db": step.db}, {**step.dnorms, **step.statistics}
            given = checks.parameters(network, backend, lists, others, finite=False)
            state |= descend(optimizer, network.parameters, state, given, xp=backend.xp)
        state |= {name: given[name] for name in step.statistics}
        check_converged(state, backend)
        self._keep(state, replace(self._memory, optimizer={name: state[name] for name in slots}))

    def _context(self, backend: Backend, x: Array) -> Context:
        xp, values = backend.xp, {**self._values(backend), **self._memory.noise(backend)}
        positions = xp.arange(x.shape[0], dtype=xp.int64, device=backend.device)
        return Context(xp, values, training=True, positions=positions)
