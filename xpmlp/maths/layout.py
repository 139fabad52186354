"""Laying a list of layers out as a network: the width of each, and a name for every array."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.maths.activations import Activation
from xpmlp.maths.contracts import is_ours
from xpmlp.maths.layers import Activate, Columns, Dense, Embedding, Layer, Parallel, Parameter
from xpmlp.maths.layers.base import Place
from xpmlp.maths.layers.containers import Container
from xpmlp.maths.layers.dropout import Dropout

GROUPS = "weights", "biases", "others"


class Layout(NamedTuple):
    """The arrays of a network, and which layer has each."""

    root: Place
    """A place whose inner places are those of the network's layers."""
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
    may_draw: bool
    """Whether any layer may ask for random numbers."""
    ids: tuple[tuple[int, int, int], ...]
    """For each embedding that reads inputs as they come: their start and stop, and its rows."""

    def is_constant(self) -> None:
        """Marks the class for the compiler, which may then compare layouts whole."""

    def by_kind(self, arrays: Arrays) -> tuple[list[Array], list[Array], dict[str, Array]]:
        """Arrays by name, as a list for the weights, one for the biases, and a dict of the rest."""
        others = {name: arrays[name] for name in self.others if name in arrays}
        return [arrays[name] for name in self.weights], [arrays[k] for k in self.biases], others


def lay_out(layers: Sequence[Layer], n_inputs: int, frozen: Collection[int] = ()) -> Layout:
    """The layout of `layers`, one after another. Those whose numbers are `frozen` do not train."""
    names, places, sizes = _Names(), [], [n_inputs]
    for i, layer in enumerate(layers):
        places.append(names.place(layer, sizes[-1], is_frozen=i in frozen))
        sizes.append(places[-1].n_outputs)
    groups = [[name for name in names.parameters if names.groups[name] == x] for x in GROUPS]
    still = set().union(*(place.all_names() for place in places if place.frozen))
    parameters = [names.parameters[name] for group in groups for name in group]
    untrained = tuple(name for name in groups[2] if names.parameters[name].frozen)
    held = tuple(p.name for p in parameters if p.name in still and not p.frozen)
    parameters = [p._replace(frozen=True) if p.name in still else p for p in parameters]
    root, size = Place((), tuple(places), n_inputs), sum(math.prod(p.shape) for p in parameters)
    weights, biases, others = map(tuple, groups)
    rest = weights, biases, others, untrained, held, size, names.may_draw
    return Layout(root, tuple(sizes), tuple(parameters), *rest, tuple(_ids(layers, n_inputs)))


class _Names:
    """Gives each layer's arrays their names in a network, the first time that the layer is met."""

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.groups: dict[str, str] = {}
        self.may_draw = False
        self._counts: dict[str, int] = {}
        self._known: dict[int, dict[str, str]] = {}

    def place(self, layer: Layer, n_inputs: int, *, is_frozen: bool) -> Place:
        self.may_draw |= isinstance(layer, Dropout) or not is_ours(layer)
        if isinstance(layer, Container):
            inner: list[Place] = []

            def add(part: Layer, n_inputs: int) -> int:
                inner.append(self.place(part, n_inputs, is_frozen=is_frozen))
                return inner[-1].n_outputs

            n_outputs = layer.wire(n_inputs, add)
            return Place((), tuple(inner), n_inputs, n_outputs, is_frozen)
        shapes, n_outputs = layer.outline(n_inputs)
        names = self._known.get(id(layer)) or self._borrowed(layer)
        for own, shape in shapes.items():
            if own not in names:
                names[own] = self._add(layer, own, shape)
            elif (old := self.parameters[names[own]].shape) != shape:
                raise ValueError(
                    f"{layer!r} shares {names[own]}, of shape {old}, but with {n_inputs} inputs it "
                    f"needs {shape}. Change the widths, or make a new layer for each place."
                )
        self._known[id(layer)] = names
        return Place(tuple(names.items()), (), n_inputs, n_outputs, is_frozen)

    def _add(self, layer: Layer, own: str, shape: tuple[int, ...]) -> str:
        self._counts[own] = (number := self._counts.get(own, 0)) + 1
        name, decay = f"{own}[{number}]", float(len(shape) == 2)
        parameter = Parameter(name, shape, 1.0, decay, own in layer.untrained)
        self.parameters[name] = layer.treat(own, parameter)
        self.groups[name] = own if own in GROUPS else "others"
        return name

    def _borrowed(self, layer: Layer) -> dict[str, str]:
        if not isinstance(layer, Dense) or layer.tied is None:
            return {}
        theirs = self._known.get(id(layer.tied), {})
        if not (name := theirs.get("weights") or theirs.get("table")):
            raise ValueError(f"{layer!r} is tied to no earlier Dense or Embedding of its network.")
        return {"weights": name}


def _ids(layers: Sequence[Layer], n_inputs: int, first: int = 0) -> Iterator[tuple[int, int, int]]:
    """`Layout.ids` for layers in a row, the first of which gets the columns from `first` on."""
    for layer in layers:
        if isinstance(layer, Columns):
            first, n_inputs = first + layer.start, layer.stop - layer.start
            continue
        if isinstance(layer, Embedding):
            yield first, first + n_inputs, layer.n_ids
        elif isinstance(layer, Container):
            rows = [[x] for x in layer.layers] if isinstance(layer, Parallel) else [layer.layers]
            yield from (found for row in rows for found in _ids(row, n_inputs, first))
        return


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
    found, drawn = [*leaves(layers, layout.root), (Activate(output), Place())], set[str]()
    for i, (layer, place) in enumerate(found):
        if not (wanted := [(own, name) for own, name in place.names if name not in drawn]):
            continue
        if type(layer).init is Dense.init:
            following = next(x for x, _ in found[i + 1 :] if isinstance(x, Activate | Dense))
            asked = getattr(following, "activation", Activation).init
            arrays = layer.init(place.n_inputs, rng, asked if init is None else init)  # type: ignore[call-arg]
        else:
            arrays = layer.init(place.n_inputs, rng)
        drawn.update(name for _, name in wanted)
        yield from ((name, arrays[own]) for own, name in wanted)
