"""Laying a list of layers out as a network: the width of each, and a name for every array."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.maths.activations import Activation
from xpmlp.maths.layers.base import Layer, Parameter, Place, Shapes
from xpmlp.maths.layers.containers import Sequential
from xpmlp.maths.layers.dense import Activate, Dense


class Layout(NamedTuple):
    """The arrays of a network, and which layer has each."""

    root: Place
    """Its inner places are those of the network's layers."""
    sizes: tuple[int, ...]
    """The number of inputs, and then each layer's number of outputs."""
    parameters: tuple[Parameter, ...]
    """The weights of the dense layers, then their biases, then the other arrays."""
    weights: tuple[str, ...]
    biases: tuple[str, ...]
    others: tuple[str, ...]
    """The names of the `parameters` that are neither a dense layer's weights nor its biases."""
    untrained: tuple[str, ...]
    """The names of the `others` that have no gradient, such as running statistics."""
    frozen: tuple[str, ...]
    """The names of the `parameters` that would train, if their layers were not frozen."""
    size: int
    """How many numbers the parameters hold."""

    def is_constant(self) -> None:
        """Marks the class for the compiler, which may then compare layouts whole."""

    def by_kind(self, arrays: Arrays) -> tuple[list[Array], list[Array], dict[str, Array]]:
        """Arrays by name, as a list for the weights, one for the biases, and a dict of the rest."""
        others = {name: arrays[name] for name in self.others if name in arrays}
        return [arrays[name] for name in self.weights], [arrays[k] for k in self.biases], others


def lay_out(layers: Sequence[Layer], n_inputs: int, frozen: Collection[int] = ()) -> Layout:
    """The layout of `layers`, one after another. Those whose numbers are `frozen` do not train."""
    counts: Counter[str] = Counter()
    groups: dict[str, list[Parameter]] = {"weights": [], "biases": [], "others": []}
    untrained, held, places, sizes = [], [], [], [n_inputs]

    def place_of(layer: Layer, n_inputs: int, is_frozen: bool) -> tuple[Place, int]:
        inner, names = [], []

        def add(part: Layer, n_inputs: int) -> int:
            place, n_outputs = place_of(part, n_inputs, is_frozen)
            inner.append(place)
            return n_outputs

        shapes: Shapes = {}
        if isinstance(layer, Sequential):
            n_outputs = layer.wire(n_inputs, add)
        else:
            shapes, n_outputs = layer.outline(n_inputs)
        for own, shape in shapes.items():
            name, is_still = f"{own}[{counts[own]}]", is_frozen or own in layer.untrained
            parameter = Parameter(name, shape, 1.0, float(len(shape) == 2), is_still)
            group = own if own in ("weights", "biases") else "others"
            groups[group].append(layer.treat(own, parameter))
            untrained.extend([name] if own in layer.untrained and group == "others" else [])
            held.extend([name] if is_frozen and own not in layer.untrained else [])
            names.append((own, name))
            counts[own] += 1
        return Place(tuple(names), tuple(inner), n_inputs, is_frozen), n_outputs

    for i, layer in enumerate(layers):
        place, n_outputs = place_of(layer, sizes[-1], i in frozen)
        places.append(place)
        sizes.append(n_outputs)
    parameters = tuple(p for group in groups.values() for p in group)
    weights, biases, others = (tuple(p.name for p in group) for group in groups.values())
    size, root = sum(math.prod(p.shape) for p in parameters), Place((), tuple(places), n_inputs)
    still = tuple(untrained), tuple(held)
    return Layout(root, tuple(sizes), parameters, weights, biases, others, *still, size)


def leaves(layers: Sequence[Layer], place: Place) -> Iterator[tuple[Layer, Place]]:
    """Each layer that holds no others, with its place, from a container's `layers` and `place`."""
    for layer, inner in zip(layers, place.inner, strict=True):
        yield from leaves(layer.layers, inner) if inner.inner else [(layer, inner)]  # type: ignore[attr-defined]


def starting_values(
    layers: Sequence[Layer],
    layout: Layout,
    output: Activation,
    init: Any,
    rng: "np.random.Generator",
) -> Iterator[tuple[str, Array]]:
    """Each array of a network by name. A dense layer draws by `init`, or as its activation asks."""
    found = [*leaves(layers, layout.root), (Activate(output), Place())]
    for i, (layer, place) in enumerate(found):
        if type(layer).init is Dense.init:
            following = next(x for x, _ in found[i + 1 :] if isinstance(x, Activate | Dense))
            asked = getattr(following, "activation", Activation).init
            arrays = layer.init(place.n_inputs, rng, asked if init is None else init)  # type: ignore[call-arg]
        else:
            arrays = layer.init(place.n_inputs, rng)
        yield from ((name, arrays[own]) for own, name in place.names)
