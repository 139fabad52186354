"""A network's derivatives along a direction of its input, carried forward beside the values.

With ' for d/dt of x + t * direction, each layer turns (x', x'') into (y', y''). A loss on those
comes back the same way, and leaves at each layer a gradient for x, which the usual way back adds.
None stands for zeros. `docs/maths.md` has the derivation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths import contracts
from xpmlp.maths.activations import back_through_activation
from xpmlp.maths.backprop import Backward, Forward, backward
from xpmlp.maths.layers import Activate, Layer, Parallel, Residual
from xpmlp.maths.layers.base import Pass, Place
from xpmlp.maths.layers.jets import Jet, plus
from xpmlp.maths.network import Network


class Trail(NamedTuple):
    """One layer's way forward along a direction: the jets in and out, and its inner layers'."""

    x: Jet
    y: Jet
    inner: Sequence["Trail"] = ()


def forward_along(
    network: Network, parameters: Arrays, there: Forward, direction: Array, xp: Namespace
) -> list[Trail]:
    """A trail for each layer, and one for the output activation. `direction` is shaped like x."""
    layers, passes, places = _with_output(network, there)
    start = Jet(direction if network.input_scale == 1 else direction * network.input_scale, None)
    return _Forward(parameters, xp).in_turn(layers, passes, places, start)


def backward_along(
    network: Network,
    parameters: Arrays,
    there: Forward,
    da: Array,
    directions: Sequence[tuple[list[Trail], Jet]],
    xp: Namespace,
) -> tuple[Forward, Backward]:
    """The way back from `da` and, for each direction's trails, the gradients for a' and a''.

    The `Forward` that it also gives has what the directions add to each layer's dx.
    """
    layers, passes, places = _with_output(network, there)
    way = _Back(parameters, {}, xp)
    for trails, dy in directions:
        _, passes = way.in_turn(layers, passes, places, trails, dy)
    dz = plus(back_through_activation(network.output, da, there.z, there.a, xp), passes[-1].extra)
    back = backward(network, parameters, passes[:-1], dz, xp)
    for name, gradient in way.gradients.items():
        back.gradients[name] = back.gradients[name] + gradient
    return there._replace(passes=passes[:-1]), back


def _with_output(network: Network, there: Forward) -> tuple[list[Layer], list[Pass], list[Place]]:
    last = Pass(there.z, there.a, (there.z, there.a))
    layers = [*network.layers, Activate(network.output)]
    return layers, [*there.passes, last], [*network.layout.root.inner, Place()]


class _Forward(NamedTuple):
    parameters: Arrays
    xp: Namespace

    def in_turn(self, layers: Any, passes: Any, places: Any, x: Jet) -> list[Trail]:
        trails: list[Trail] = []
        for layer, passed, place in zip(layers, passes, places, strict=True):
            trails.append(self.through(layer, passed, place, trails[-1].y if trails else x))
        return trails

    def through(self, layer: Any, passed: Pass, place: Place, x: Jet) -> Trail:
        xp = self.xp
        if not place.inner:
            given = contracts.lent(layer, xp, x, passed.saved, place.arrays(self.parameters))
            return Trail(x, Jet(*layer.forward_along(*given, xp=xp)))
        if not contracts.is_ours(layer):
            Layer.forward_along(layer, x, None, {}, xp=xp)
        if isinstance(layer, Parallel):
            parts = zip(layer.layers, passed.saved, place.inner, strict=True)
            trails = [self.through(*part, x) for part in parts]
            slopes = [trail.y.slope for trail in trails]
            bends = [plus(xp.zeros_like(trail.y.slope), trail.y.curvature) for trail in trails]
            return Trail(x, Jet(xp.concat(slopes, axis=1), xp.concat(bends, axis=1)), trails)
        trails = self.in_turn(layer.layers, passed.saved, place.inner, x)
        return Trail(
            x, trails[-1].y.plus(x) if isinstance(layer, Residual) else trails[-1].y, trails
        )


class _Back(NamedTuple):
    parameters: Arrays
    gradients: dict[str, Array]
    xp: Namespace

    def in_turn(self, layers: Any, passes: Any, places: Any, trails: Any, dy: Jet) -> Any:
        """The gradients for the first layer's jet, and the passes with their `extra`s."""
        passes = list(passes)
        for i in reversed(range(len(passes))):
            dy, passes[i] = self.through(layers[i], passes[i], places[i], trails[i], dy)
        return dy, passes

    def through(self, layer: Any, passed: Pass, place: Place, trail: Trail, dy: Jet) -> Any:
        xp = self.xp
        if not place.inner:
            p = place.arrays(self.parameters)
            given = contracts.lent(layer, xp, dy, trail.x, passed.saved, p)
            dx, extra, dp = layer.backward_along(*given, xp=xp)
            place.add_gradients(dp, self.gradients)
            return Jet(*dx), passed._replace(extra=plus(passed.extra, extra))
        if not isinstance(layer, Parallel):
            dx, inner = self.in_turn(layer.layers, passed.saved, place.inner, trail.inner, dy)
            return dx.plus(dy) if isinstance(layer, Residual) else dx, passed._replace(saved=inner)
        dx, inner, stop = Jet(None, None), [], 0
        for part in zip(layer.layers, passed.saved, place.inner, trail.inner, strict=True):
            start, stop = stop, stop + part[2].n_outputs
            own = Jet(*(None if d is None else d[:, start:stop] for d in dy))
            branch_dx, branch = self.through(*part, own)
            dx, inner = dx.plus(branch_dx), [*inner, branch]
        return dx, passed._replace(saved=inner)
