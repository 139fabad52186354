"""The passes of an `MLP` one at a time, for a training loop of the user's own.

Each first tries the shortcut that an earlier call left, and otherwise checks its arrays in Python.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, get_backend, library_of
from xpmlp.data import checks
from xpmlp.data.sparse import dense_only
from xpmlp.engines import Launcher, trees
from xpmlp.engines.step import CompiledStep
from xpmlp.maths.optimizers import Optimizer, OptimizerState, check_optimizer
from xpmlp.model.base import Model
from xpmlp.model.parameters import Parameters
from xpmlp.training.passes import (
    Backprop,
    BackwardPass,
    Cache,
    ForwardPass,
    Saved,
    Step,
    TrainOnce,
    Update,
)
from xpmlp.training.state import (
    DivergenceError,
    RandomState,
    TrainState,
    check_converged,
    optimizer_state_for,
)

NO_STEPS = np.zeros((), np.int64)


class Kept(NamedTuple):
    """What a `Cache` holds for `backward`, beside what it shows."""

    statistics: Arrays
    outputs: list[Array]
    """Of each layer that holds no others."""
    saved: Saved | None
    counters: tuple[Array, Array]
    """The seed and the count of steps that dropout's masks came from."""


def forward(net: Model, x: Array) -> Cache:
    """The work of `MLP.forward`."""
    state, step = net._state, net._steps.get(ForwardPass)
    counters = _counters(state)
    arrays = x, *state.parameters.unchecked(), *counters
    if step and type(x) is np.ndarray and (found := step.again(x.shape, arrays)):
        return _cache(found, counters, NUMPY)
    launcher = net._launcher(x)
    data = {"x": checks.inputs(net._network, launcher.backend, dense_only(x))}
    step, values = net._compiled(ForwardPass(net._network)), _values(net, launcher, counters)
    return _cache(step.call(data, values, launcher, key=data["x"].shape), counters, library_of(x))


def backward(net: Model, cache: Cache, da: Array) -> Step:
    """The work of `MLP.backward`."""
    _check_type("cache", cache, Cache, "forward")
    x, (_, outputs, saved, counters), step = cache.x, cache._kept, net._steps.get(BackwardPass)
    arrays = x, *outputs, da, *net._state.parameters.unchecked(), *counters
    if step and type(x) is np.ndarray and (found := step.again(x.shape, arrays)):
        return _step(cache, found, None, NUMPY)
    network, launcher = net._network, net._launcher(x)
    backend, shapes = launcher.backend, [(x.shape[0], width) for width in network.layout.sizes]
    if (found := [tuple(array.shape) for array in (x, *cache.a)]) != shapes:
        raise ValueError(f"cache has layers of shapes {found}. Pass one from this model's forward.")
    da = checks.matrix("da", da, x.shape[0], backend)
    checks.check_finite("da", da, network.dtype, backend)
    given = {"x": x, **{str(i): y for i, y in enumerate(outputs)}}
    given["da"] = checks.shaped("da", da, shapes[-1], backend)
    data = {name: backend.asarray(array, network.dtype) for name, array in given.items()}
    # What a forward pass on the reference engine saved, only that engine can read.
    is_usable = saved and net.engine != "compiled" and library_of(outputs[0]) == backend
    values = _values(net, launcher, counters) | {"saved": saved if is_usable else None}
    launcher = replace(launcher, engine="reference") if is_usable else launcher
    found = net._compiled(BackwardPass(network)).call(data, values, launcher, key=x.shape)
    return _step(cache, found, None, library_of(x))


def backprop(net: Model, x: Array, y: Array, sample_weight: Array) -> Step:
    """The work of `MLP.backprop`."""
    state, step, library = net._state, net._steps.get(Backprop), library_of(x)
    backend, counters = get_backend(net.backend, x), _counters(state)
    data = checks.dataset(net._network, backend, dense_only(x), y, sample_weight)
    key = tuple((array.shape, array.dtype) for array in data.values()) if backend is NUMPY else None
    arrays = *data.values(), *state.parameters.unchecked(), *counters
    if not (step and (found := step.again(key, arrays))):
        step, launcher = net._compiled(Backprop(net._network)), net._launcher(x)
        found = step.call(data, _values(net, launcher, counters), launcher, key=key)
    there, back, loss = found
    return _step(_cache(there, counters, library), back, float(loss), library)


def update(net: Model, step: Step, optimizer: Optimizer) -> None:
    """The work of `MLP.update`."""
    _check_type("step", step, Step, "backprop or backward")
    network, (parameters, state, random) = net._network, net._state
    compiled = net._compiled(Update(network, check_optimizer(optimizer)))
    gradients = Parameters(network.layout, step.dw, step.db, {**step.dnorms, **step.statistics})
    arrays = *gradients.unchecked(), *parameters.unchecked()
    if not (found := state and compiled.again(_form(state, {}), (*arrays, *_arrays(state)))):
        launcher, labels = net._launcher(step.x), ("dw", "db", "dnorms")
        # A gradient that has overflowed is divergence, and is reported as that.
        given = gradients.checked(network.dtype, launcher.backend, labels, finite=False)
        found = _descend(net, compiled, {}, {"gradients": given}, launcher)
    vars(net)["_held"] = TrainState(Parameters(network.layout, *found[:3]), found[3], random)


def train_once(net: Model, data: Arrays, optimizer: Optimizer, launcher: Launcher) -> float:
    """Take one step of training on all of `data`, which is checked, and return its loss."""
    parameters, state, random = net._state
    step, seed = net._compiled(TrainOnce(net._network, optimizer)), np.asarray(random.seed, "int64")
    arrays = *data.values(), seed, *parameters.unchecked()
    if not (found := state and step.again(_form(state, data), (*arrays, *_arrays(state)))):
        found = _descend(net, step, data, {"seed": launcher.backend.asarray(seed)}, launcher)
    if not math.isfinite(loss := float(found.pop())):
        raise DivergenceError(f"the loss was {loss} in epoch 1")
    new = dict(zip(parameters, (*found[0], *found[1], *found[2].values()), strict=True))
    net._keep(TrainState(new, found[3], RandomState(random.seed, random.epochs + 1)))
    return loss


def _descend(
    net: Model, step: CompiledStep, data: Arrays, more: dict[str, Any], launcher: Launcher
) -> list[Any]:
    """The result of an `Update` or a `TrainOnce`, with all of the model's state checked first."""
    old = net._checked_state(backend := launcher.backend)
    state = optimizer_state_for(step.step.optimizer, old, backend)
    values = more | {"parameters": old.parameters, "optimizer": state}
    found: list[Any] = step.call(data, values, launcher, key=_form(state, data))
    new = dict(Parameters(net._network.layout, *found[:3]))
    check_converged(trees.flatten({"parameters": new, "optimizer": found[3]}), backend)
    return found


def _counters(state: TrainState) -> tuple[Array, Array]:
    steps = state.optimizer.t if state.optimizer else NO_STEPS
    return np.asarray(state.random.seed, np.int64), steps


def _values(net: Model, launcher: Launcher, counters: tuple[Array, Array]) -> dict[str, Any]:
    seed, t = map((backend := launcher.backend).asarray, counters)
    return {"parameters": net._checked_state(backend).parameters, "seed": seed, "t": t}


def _cache(found: list[Any], counters: tuple[Array, Array], library: Backend) -> Cache:
    """From the result of `ForwardPass`, with what it shows as arrays of the user's `library`."""
    if library is not NUMPY or type(found[0]) is not np.ndarray:
        found = [*trees.map_arrays(library.asarray, found[:4]), *found[4:]]
    x, z, a, statistics, outputs, saved = found
    return Cache(x, z, a, Kept(statistics, outputs, saved, counters))


def _step(cache: Cache, found: list[Any], loss: float | None, library: Backend) -> Step:
    """From the result of `BackwardPass`, as arrays of the user's `library`."""
    if library is not NUMPY or type(found[4]) is not np.ndarray:
        found = trees.map_arrays(library.asarray, found)
    kept, (dz, da, dw, db, dx, dnorms) = cache._kept, found
    shown = cache.x, [*cache.z], [*cache.a]
    return Step(*shown, kept, loss, dz, da, dw, db, dx, dnorms, dict(kept.statistics))


def _form(state: OptimizerState, data: Arrays) -> tuple[Any, ...]:
    """What tells apart two updates of one network, beside the values of their arrays."""
    rows = [(x.shape, x.dtype) for x in data.values()]
    return state.kind, state.averages is None, *state.slots, *rows


def _arrays(state: OptimizerState) -> list[Array]:
    """The arrays that `trees.flatten` gives of an optimizer's state, in a fraction of its time."""
    arrays = [state.t]
    for named in (*state.slots.values(), state.averages or {}):
        arrays += named.values()
    return arrays


def _check_type(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        found = type(value).__name__
        raise TypeError(f"{name} is a {found}. Pass the {kind.__name__} from {source}.")
