"""The passes of an `MLP` one at a time, for a training loop of the user's own.

Each first tries the shortcut that an earlier call left, and otherwise checks its arrays in Python.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.backend import NUMPY, Backend, get_backend, library_of
from xpmlp.data import checks
from xpmlp.data.sparse import dense_only
from xpmlp.engines import Launcher, trees
from xpmlp.engines.step import CompiledStep
from xpmlp.maths.contracts import copied
from xpmlp.maths.optimizers import Optimizer, OptimizerState, check_optimizer
from xpmlp.maths.random import seed_after
from xpmlp.model.base import Model
from xpmlp.training.parameters import Parameters
from xpmlp.training.passes import (
    Backprop,
    BackwardPass,
    Cache,
    ForwardPass,
    Saved,
    Step,
    TrainOnce,
    Update,
    step_of,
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

    net: Model
    state: tuple[Array, ...]
    """Copies of the parameters that the pass read, and then the seed and step of its masks."""
    statistics: Arrays
    outputs: list[Array]
    """The output of each layer that holds no others."""
    saved: Saved | None
    along: tuple[Any, ...] = ()
    """For derivatives along the inputs: the data and the step of the way forward."""

    def like(self, name: str, gradient: Array) -> tuple[Array, Namespace]:
        """A parameter as the pass read it, in the library of its `gradient`; and that `xp`."""
        library, names = library_of(gradient), [*self.net._state.parameters]
        return library.asarray(self.state[names.index(name)]), library.xp


def forward(net: Model, x: Array) -> Cache:
    """The work of `MLP.forward`."""
    found, state = _draw(net, ForwardPass, {"x": x}, x.shape if type(x) is ndarray else None)
    return _cache(net, found, state, library_of(x))


def backprop(net: Model, x: Array, y: Array, sample_weight: Array) -> Step:
    """The work of `MLP.backprop`."""
    backend = get_backend(net.backend, x) if type(x) is ndarray else net._launcher(x).backend
    library = library_of(x)
    data = checks.dataset(net._network, backend, dense_only(x), y, sample_weight)
    key = tuple([(x.shape, x.dtype) for x in data.values()]) if backend is NUMPY else None
    (there, back, loss), state = _draw(net, Backprop, data, key)
    return _step(_cache(net, there, state, library), back, float(loss), library)


def _draw(net: Model, kind: Any, data: Arrays, key: Any) -> tuple[Any, tuple[Array, ...]]:
    """The result of a `ForwardPass` or a `Backprop` with new masks, and the state that it read."""
    (parameters, optimizer, random), step = net._state, net._steps.get(kind)
    seed = np.asarray(seed_after(random.seed, random.draws), np.int64)
    counters, arrays = (seed, optimizer.t if optimizer else NO_STEPS), parameters.unchecked()
    if step and (found := step.call_unchecked(key, (*data.values(), *arrays, *counters))):
        arrays = tuple([array.copy() for array in arrays])
    else:
        network, launcher = net._network, net._launcher(data["x"])
        backend = launcher.backend
        if kind is ForwardPass:
            data = {"x": checks.inputs(network, backend, dense_only(data["x"]))}
        checked = parameters.checked(network.dtype, backend, net._names).values()
        with backend.active():
            arrays = copied(tuple(checked), backend.xp)
        values = values_of(net, backend, (*arrays, *counters))
        found = net._compiled(kind(network)).call(data, values, launcher, key=key)
    random = RandomState(random.seed, random.epochs, random.draws + 1)
    vars(net)["_held"] = TrainState(parameters, optimizer, random)
    return found, (*arrays, *counters)


def check_cache(net: Model, cache: Cache) -> None:
    """Refuse anything but the cache of one of this model's passes."""
    _check_type("cache", cache, Cache, "forward")
    if cache._kept.net is not net or cache.x is None:
        raise ValueError("cache is another model's, or a sum. Pass one from this model's forward.")


def backward(net: Model, cache: Cache, da: Array) -> Step:
    """The work of `MLP.backward`."""
    x, (_, state, _, outputs, saved, _), step = cache.x, cache._kept, net._steps.get(BackwardPass)
    if (
        step
        and type(x) is ndarray
        and (found := step.call_unchecked(x.shape, (x, *outputs, da, *state)))
    ):
        return _step(cache, found, None, NUMPY)
    network, launcher = net._network, net._launcher(x)
    backend, shapes = launcher.backend, [(x.shape[0], width) for width in network.layout.sizes]
    if (found := [tuple(array.shape) for array in (x, *cache.a)]) != shapes:
        raise ValueError(f"cache has layers of shapes {found}. Pass one from this model's forward.")
    given = {"x": x, **{str(i): y for i, y in enumerate(outputs)}}
    given["da"] = checks.finite_matrix("da", da, shapes[-1], network.dtype, backend)
    data = {name: backend.asarray(array, network.dtype) for name, array in given.items()}
    # What a forward pass on the reference engine saved, only that engine can read.
    is_usable = saved and net.engine != "compiled" and library_of(outputs[0]) == backend
    values = values_of(net, backend, state) | {"saved": saved if is_usable else None}
    launcher = replace(launcher, engine="reference") if is_usable else launcher
    found = net._compiled(BackwardPass(network)).call(data, values, launcher, key=x.shape)
    return _step(cache, found, None, library_of(x))


def update(net: Model, step: Step, optimizer: Optimizer) -> None:
    """The work of `MLP.update`."""
    _check_type("step", step, Step, "backprop or backward")
    network, (parameters, state, random) = net._network, net._state
    compiled = net._compiled(Update(network, check_optimizer(optimizer)))
    gradients = Parameters(network.layout, step.dw, step.db, {**step.dnorms, **step.statistics})
    arrays = *gradients.unchecked(), *parameters.unchecked()
    if not (
        found := state
        and compiled.call_unchecked(form_of_state(state, {}), (*arrays, *arrays_of_state(state)))
    ):
        launcher, labels = (
            net._launcher(arrays[0] if step.x is None else step.x),
            ("dw", "db", "dnorms"),
        )
        # A gradient that has overflowed is divergence, and is reported as that.
        given = gradients.checked(network.dtype, launcher.backend, labels, finite=False)
        found = _descend(net, compiled, {}, {"gradients": given}, launcher)
    random = RandomState(random.seed, random.epochs)
    vars(net)["_held"] = TrainState(Parameters(network.layout, *found[:3]), found[3], random)


def train_once(net: Model, data: Arrays, optimizer: Optimizer, launcher: Launcher) -> float:
    """Take one step of training on all of `data`, which is checked, and return its loss."""
    parameters, state, random = net._state
    step, seed = net._compiled(TrainOnce(net._network, optimizer)), np.asarray(random.seed, "int64")
    arrays = *data.values(), seed, *parameters.unchecked()
    if not (
        found := state
        and step.call_unchecked(form_of_state(state, data), (*arrays, *arrays_of_state(state)))
    ):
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
    given = step.step.optimizer, old.optimizer, old.parameters, net._network.layout
    with backend.active():
        state = optimizer_state_for(*given, backend.xp)
    values = more | {"parameters": old.parameters, "optimizer": state}
    found: list[Any] = step.call(data, values, launcher, key=form_of_state(state, data))
    new = dict(Parameters(net._network.layout, *found[:3]))
    check_converged(trees.flatten({"parameters": new, "optimizer": found[3]}), backend)
    return found


def values_of(net: Model, backend: Backend, state: tuple[Array, ...]) -> dict[str, Any]:
    """The state of a pass, on `backend`, from the arrays that `Kept` has of it."""
    *arrays, seed, t = map(backend.asarray, state)
    names = (p.name for p in net._network.layout.parameters)
    return {"parameters": dict(zip(names, arrays, strict=True)), "seed": seed, "t": t}


def _cache(net: Model, found: list[Any], state: tuple[Array, ...], library: Backend) -> Cache:
    """A `Cache` of a `ForwardPass` result, whose visible arrays are of the user's `library`."""
    if library is not NUMPY or type(found[0]) is not ndarray:
        found = [*trees.map_arrays(library.asarray, found[:4]), *found[4:]]
    return Cache(found[0], found[1], found[2], Kept(net, state, *found[3:]))


def _step(cache: Cache, found: list[Any], loss: float | None, library: Backend) -> Step:
    """A `Step` of a `BackwardPass` result, in arrays of the user's `library`."""
    if library is not NUMPY or type(found[4]) is not ndarray:
        found = trees.map_arrays(library.asarray, found)
    return step_of(cache, found, loss)


def form_of_state(state: OptimizerState, data: Arrays) -> tuple[Any, ...]:
    """What tells apart two updates of one network, beside the values of their arrays."""
    rows = [(x.shape, x.dtype) for x in data.values()] if data else ()
    return state.kind, state.averages is None, *state.slots, *state.skipped, *rows


def arrays_of_state(state: OptimizerState) -> list[Array]:
    """The arrays that `trees.flatten` gives of an optimizer's state, in a fraction of its time."""
    arrays = [state.t]
    for named in state.slots.values():
        arrays += named.values()
    return [*arrays, *state.skipped.values(), *(state.averages or {}).values()]


def _check_type(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        found = type(value).__name__
        raise TypeError(f"{name} is a {found}. Pass the {kind.__name__} from {source}.")
