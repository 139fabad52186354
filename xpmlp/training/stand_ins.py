"""A model as a compiled function sees it: the same calls, on values of its own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import Batch
from xpmlp.maths import along as derivatives
from xpmlp.maths import backprop, objective
from xpmlp.maths.activations import Softmax
from xpmlp.maths.backprop import Backward, Forward
from xpmlp.maths.contracts import copied, extents
from xpmlp.maths.descent import descend
from xpmlp.maths.layers import Context
from xpmlp.maths.layers.jets import Jet
from xpmlp.maths.losses import CrossEntropy
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, check_optimizer
from xpmlp.maths.random import StepRandom, seed_after
from xpmlp.training import passes
from xpmlp.training.parameters import Parameters
from xpmlp.training.passes import Cache, Step
from xpmlp.training.state import optimizer_state_for
from xpmlp.validation import FormulaError

METHODS = "predict, forward, backward, backprop, update, its parameters and its sizes"


class Kept(NamedTuple):
    """What the `Cache` of a `StandIn` holds for `backward`."""

    net: "StandIn"
    parameters: Arrays
    statistics: Arrays
    there: Forward
    trails: list[list[derivatives.Trail]]

    def like(self, name: str, gradient: Array) -> tuple[Array, Namespace]:
        """A parameter as the pass read it, and the namespace of its `gradient`."""
        return self.parameters[name], self.net._xp


def positions_of(rows: Any, batch: Batch, device: Any, xp: Namespace) -> Array:
    """The numbers of so many `rows`: a whole number, or the size of the batch in a trace."""
    return xp.arange(rows, dtype=xp.int64, device=device) if type(rows) is int else batch.positions


class StandIn:
    """An `MLP` inside a compiled function. It changes only its own `state`, and never in place.

    That has the "parameters" and "optimizer" and, if the network draws, its "seed" and "draws".
    """

    def __init__(
        self, network: Network, state: dict[str, Any], batch: Batch, xp: Namespace
    ) -> None:
        vars(self).update(_network=network, _state=dict(state), _batch=batch, _xp=xp, _shown=None)
        vars(self)["watched"] = []  # Arrays that are finite only if all that it was given is.
        vars(self)["contexts"] = []  # Those of its passes for training.

    _network: Network
    _state: dict[str, Any]
    _shown: Parameters | None
    _batch: Batch
    _xp: Namespace

    def __getattr__(self, name: str) -> Any:
        if name in ("weights", "biases", "norms"):
            return getattr(self.parameters, "others" if name == "norms" else name)
        if name in ("dtype", "l2", "input_scale", "loss"):
            return getattr(self._network, name)
        kind = AttributeError if name.startswith("_") or name == "shape" else FormulaError
        raise kind(f"A model in a compiled function has no {name}. It has {METHODS}.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "parameters":
            if strays := set(value) ^ set(self.parameters):
                raise FormulaError(f"parameters lacks, or cannot have, {min(strays)}.")
            layout = self._network.layout
            vars(self)["_shown"] = Parameters(layout, *layout.by_kind(value))
        elif name in ("weights", "biases", "norms"):
            setattr(self.parameters, "others" if name == "norms" else name, value)
        else:
            raise FormulaError(f"A compiled function cannot set {name}. Set it before the call.")

    @property
    def sizes(self) -> list[int]:
        return list(self._network.layout.sizes)

    @property
    def parameters(self) -> Parameters:
        """Copies, which the function may edit in place."""
        if (shown := self._shown) is None:
            layout, copies = self._network.layout, copied(self._state["parameters"], self._xp)
            vars(self)["_shown"] = shown = Parameters(layout, *layout.by_kind(copies))
        return shown

    @property
    def state(self) -> dict[str, Any]:
        """The state as the calls so far have left it."""
        if self._shown is not None:
            self._state["parameters"] = copied(self._checked(self._shown, ""), self._xp)
        return self._state

    def predict(self, x: Array) -> Array:
        context = Context(self._xp, self._network.layout.root)
        return self._forward(self.state["parameters"], self._inputs(x), context).a

    def forward(self, x: Array, *, along: Sequence[Any] = (), order: int = 1) -> Cache:
        network, xp, parameters = self._network, self._xp, self.state["parameters"]
        x, context = self._inputs(x), self._context(x)
        there = self._forward(parameters, x, context)
        directions = [self._direction(item, x) for item in check_along(along, order, network)]
        trails = [derivatives.forward_along(network, parameters, there, v, xp) for v in directions]
        ends = [trail[-1].y for trail in trails]
        cache = self._cache(parameters, there, context, trails)
        cache.slopes = [end.slope for end in ends]
        bends = [xp.zeros_like(y.slope) if y.curvature is None else y.curvature for y in ends]
        cache.curvatures = bends if order == 2 else []
        return cache

    def backward(
        self, cache: Cache, da: Array = None, *, dslopes: Any = None, dcurvatures: Any = None
    ) -> Step:
        if not isinstance(cache, Cache) or cache._kept.net != self or cache.x is None:
            raise FormulaError(
                "cache is not this model's. Pass one from its forward, in this call."
            )
        network, xp, (_, parameters, _, there, trails) = self._network, self._xp, cache._kept
        da = xp.zeros_like(there.a) if da is None else self._like("da", da, there.a)
        pairs = zip(*gradients_along(cache, dslopes, dcurvatures), strict=True)
        jets = [
            Jet(*(d if d is None else self._like("a gradient", d, da) for d in x)) for x in pairs
        ]
        directions = [*zip(trails, jets, strict=True)]
        there, back = derivatives.backward_along(network, parameters, there, da, directions, xp)
        backprop.penalize(network, parameters, back.gradients, da.shape[0], xp)
        return self._step_of(cache, there, back, da, None)

    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        network, xp, parameters = self._network, self._xp, self.state["parameters"]
        x, context = self._inputs(x), self._context(x)
        rows = objective.Rows(x, self._targets(y, x), self._weights(sample_weight, x))
        loss, there, back = backprop.backprop(network, parameters, rows, context)
        self.watched.extend([loss, *self._sentinels(there)])
        targets = objective.targets(network, there.a, rows.y, rows.s, xp=xp)
        da = objective.da(network, there.a, targets, xp=xp)
        return self._step_of(self._cache(parameters, there, context, []), there, back, da, loss)

    def update(self, step: Step, optimizer: Optimizer) -> None:
        if not isinstance(step, Step):
            raise FormulaError(f"step is a {type(step).__name__}. Pass the Step from backward.")
        layout, state, xp = self._network.layout, self.state, self._xp
        named = Parameters(layout, step.dw, step.db, {**step.dnorms, **step.statistics})
        given, values = self._checked(named, "the gradient for "), state["parameters"]
        old = optimizer_state_for(
            check_optimizer(optimizer), state["optimizer"], values, layout, xp
        )
        moved, state["optimizer"] = descend(optimizer, layout.parameters, values, given, old, xp=xp)
        state["parameters"] = {**moved, **{name: given[name] for name in layout.untrained}}
        if "draws" in state:
            state["draws"] = xp.zeros_like(state["draws"])
        vars(self)["_shown"] = None

    def _forward(self, parameters: Arrays, x: Array, context: Context) -> Forward:
        network = self._network
        there = backprop.forward(
            network, parameters, backprop.scaled(network, x, self._xp), context
        )
        self.watched.extend(self._sentinels(there))
        return there

    def _sentinels(self, there: Forward) -> list[Array]:
        return [there.passes[0].x, there.z, *there.penalties]

    def _context(self, x: Array) -> Context:
        network, state, xp, random = self._network, self._state, self._xp, None
        if "draws" in state:
            seed, state["draws"] = seed_after(state["seed"], state["draws"]), state["draws"] + 1
            t = state["optimizer"].t if state["optimizer"] else xp.zeros_like(seed)
            positions = positions_of(x.shape[0], self._batch, x.device, xp)
            random = StepRandom(xp, seed, t, positions, dtype=network.dtype)
        context = Context(xp, network.layout.root, True, random)  # type: ignore[arg-type]
        self.contexts.append(context)
        return context

    def _cache(self, parameters: Arrays, there: Forward, context: Context, trails: Any) -> Cache:
        x, z, a, statistics = passes.shown_forward(self._network, parameters, there, context)
        return Cache(x, z, a, Kept(self, parameters, statistics, there, trails))

    def _step_of(self, cache: Cache, there: Forward, back: Backward, da: Array, loss: Any) -> Step:
        shown = passes.shown_backward(self._network, there, back, da, self._xp)
        return passes.step_of(cache, shown, loss)

    def _checked(self, arrays: Parameters, prefix: str) -> dict[str, Array]:
        wanted, found = self._network.layout.parameters, arrays.unchecked()
        if len(found) != len(wanted) or any(x is None for x in found):
            raise FormulaError(f"Give {prefix}each of {[p.name for p in wanted]}, and no more.")
        pairs = zip(wanted, found, strict=True)
        return {p.name: self._like(prefix + p.name, x, p.shape) for p, x in pairs}

    def _like(self, name: str, value: Array, like: Any) -> Array:
        """`value` in the network's dtype, if it has the shape of `like`: a tuple or an array."""
        xp, shape = self._xp, like if isinstance(like, tuple) else extents(like)
        device = next(iter(self._state["parameters"].values())).device
        value = xp.asarray(value, dtype=getattr(xp, self._network.dtype), device=device)
        if value.ndim == 1 and not isinstance(like, tuple) and shape[1:] == (1,):
            value = value[:, None]
        if extents(value) != shape:
            wanted = like if isinstance(like, tuple) else like.shape
            raise FormulaError(f"{name} has shape {value.shape}. Give it the shape {wanted}.")
        return value

    def _inputs(self, x: Array) -> Array:
        if getattr(x, "ndim", 0) != 2 or x.shape[1] != self._network.n_inputs:
            n, found = self._network.n_inputs, getattr(x, "shape", type(x).__name__)
            cure = "" if hasattr(x, "shape") else " Pass np.asarray(x) to the compiled function."
            raise FormulaError(f"x is {found}, but this model takes an array of (rows, {n}).{cure}")
        return self._xp.asarray(x, copy=True)

    def _direction(self, item: Any, x: Array) -> Array:
        xp, dtype = self._xp, getattr(self._xp, self._network.dtype)
        if type(item) is not int:
            return self._like("a direction", item, x)
        is_chosen = xp.arange(x.shape[1], dtype=xp.int32, device=x.device) == item
        return xp.zeros_like(x, dtype=dtype) + xp.astype(is_chosen, dtype)

    def _targets(self, y: Array, x: Array) -> Array:
        """`y` as a matrix. A value that does not suit the loss makes a watched array NaN."""
        network, xp, loss = self._network, self._xp, self._network.loss
        y, (low, high) = y[:, None] if y.ndim == 1 else y, loss.targets
        are_labels = (
            isinstance(network.output, Softmax) and not loss.target_width and y.shape[1] == 1
        )
        width = 1 if are_labels else loss.target_width or network.n_outputs
        if extents(y) != (extents(x)[0], width):
            raise FormulaError(f"y has shape {y.shape}. Give it {width} for each row of x.")
        y = xp.astype(y, getattr(xp, network.dtype))
        low, high = (0, network.n_outputs - 1) if are_labels else (low, high)
        fits = (y >= low) & (y <= high) & (y == xp.floor(y) if are_labels else True)
        if isinstance(loss, CrossEntropy) and not are_labels:
            fits = fits & (xp.abs(xp.sum(y, axis=1, keepdims=True) - 1) <= 1e-3)
        self.watched.append(xp.where(fits, y, xp.nan))
        return y

    def _weights(self, s: Array, x: Array) -> Array:
        if s is None:
            return None
        s = self._like("sample_weight", s, x[:, :1])
        return self._xp.where(s >= 0, s, self._xp.nan) / self._xp.mean(s)


def check_along(along: Any, order: Any, network: Network) -> list[Any]:
    """`forward`'s directions: each the number of a column, as an int, or an array."""
    if not isinstance(along, list | tuple | range) or order not in (1, 2):
        raise FormulaError("Pass along as a list, as in along=[0, 1], and order as 1 or 2.")
    items = [int(item) if isinstance(item, Integral) else item for item in along]
    for item in items:
        is_column = type(item) is int and item in range(network.n_inputs)
        if not is_column and getattr(item, "ndim", 0) == 0:
            found = item if isinstance(item, int | float) else f"a {type(item).__name__}"
            raise FormulaError(
                f"along has {found}. Use columns from 0 to {network.n_inputs - 1}, or for any "
                "other direction, an array of the shape of x."
            )
    return items


def gradients_along(cache: Cache, dslopes: Any, dcurvatures: Any) -> list[list[Any]]:
    """`backward`'s two lists, each with an entry, perhaps None, for each direction of `cache`."""
    for name, given in ("slopes", dslopes), ("curvatures", dcurvatures):
        n = len(getattr(cache, name))
        if given is not None and (not isinstance(given, list | tuple) or len(given) != n):
            raise FormulaError(
                f"d{name} must be a list of {n}, as cache.{name} is. Use None for zeros, and pass "
                "along and order to forward."
            )
    return [list(given or [None] * len(cache.slopes)) for given in (dslopes, dcurvatures)]
