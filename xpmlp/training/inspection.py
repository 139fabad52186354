"""One pass with everything it computed on show, for people who write a loop of their own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.maths.layers import Backward, Context, Forward, Layer, Sequential, as_dtype_of
from xpmlp.maths.network import Network


@dataclass(frozen=True)
class Cache:
    """A forward pass. The lists have an entry for each layer, like `MLP.weights`."""

    x: Array
    """The input as the first layer saw it, after `input_scale`."""
    z: list[Array]
    """What each activation was given, so after any normalisation."""
    a: list[Array]
    """Each layer's output, after any residual connection. `a[-1]` is the network's."""
    _kept: Sequence[Array] = field(repr=False)

    def to(self, backend: Backend) -> Self:
        """The same, with every array on `backend`."""

        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: backend.asarray(array) for name, array in value.items()}
            return (
                [*map(backend.asarray, value)]
                if isinstance(value, list)
                else backend.asarray(value)
            )

        names = (field.name for field in fields(self) if field.name not in ("loss", "_kept"))
        return replace(self, **{name: moved(getattr(self, name)) for name in names})


@dataclass(frozen=True)
class Step(Cache):
    """A forward and a backward pass. Each `d` name is the gradient of the loss for that name."""

    loss: float | None
    """None after `MLP.backward`, where the loss is the caller's own."""
    dz: list[Array]
    da: list[Array]
    dw: list[Array]
    db: list[Array]
    dx: Array
    """For the input as it was passed in, before `input_scale`."""
    dnorms: Arrays
    """For the scales and shifts among `MLP.norms`."""
    statistics: Arrays
    """The running means and variances among `MLP.norms`, as `update` will leave them."""


# A pass gives a flat list of arrays, which an engine can compute. Those classes then name them.


def forward(network: Network, x: Array, context: Context) -> list[Array]:
    return _listed(*network.forward(x, context))


def backward(
    network: Network, x: Array, ys: Iterable[Array], da: Array, context: Context
) -> list[Array]:
    """`x` and `ys` are a forward pass's, as `resumed_from` gives them."""
    xp, kept = context.xp, _restored(network.body, x, iter(ys))
    a = as_dtype_of(da, network.output.forward(kept.y, xp=xp), xp)
    dz = as_dtype_of(da, network.output.backward(da, kept.y, a, xp=xp), xp)
    return _gradients(network, kept, da, dz, context)


def backprop(
    network: Network, x: Array, y: Array, s: Array | None, context: Context
) -> list[Array]:
    """The two lists, and then the loss."""
    xp, (kept, a) = context.xp, network.forward(x, context)
    z, targets = kept.y, network.targets(a, y, s, xp=xp)
    loss = network.mean_loss(z, a, targets, xp=xp) + network.penalty(targets, context)
    da, dz = network.da(a, targets, xp=xp), network.dz(z, a, targets, xp=xp)
    return [*_listed(kept, a), *_gradients(network, kept, da, dz, context), loss]


def cache_of(network: Network, arrays: Sequence[Array]) -> Cache:
    n = len(network.weights)
    return Cache(arrays[0], [*arrays[1 : 1 + n]], [*arrays[1 + n : 1 + 2 * n]], arrays)


def resumed_from(network: Network, cache: Cache) -> list[Array]:
    """The input, and the output of every layer."""
    kept = cache._kept
    return [kept[0], *kept[1 + 2 * len(network.weights) : len(kept) - len(network.statistics)]]


def count_layers(layer: Layer) -> int:
    return 1 + sum(map(count_layers, layer.layers if isinstance(layer, Sequential) else ()))


def step_of(network: Network, cache: Cache, arrays: Sequence[Array], loss: float | None) -> Step:
    n, kept = len(network.weights), cache._kept
    dz, da, dw, db = [[*arrays[i : i + n]] for i in range(0, 4 * n, n)]
    dnorms = dict(zip(network.trained_norms, arrays[4 * n + 1 :], strict=True))
    statistics = dict(
        zip(network.statistics, kept[len(kept) - len(network.statistics) :], strict=True)
    )
    return Step(
        kept[0],
        [*cache.z],
        [*cache.a],
        kept,
        loss,
        dz,
        da,
        dw,
        db,
        arrays[4 * n],
        dnorms,
        statistics,
    )


def whole_step(network: Network, arrays: Sequence[Array]) -> Step:
    """From what `backprop` gave."""
    split = -(4 * len(network.weights) + len(network.trained_norms) + 2)
    return step_of(network, cache_of(network, arrays[:split]), arrays[split:-1], float(arrays[-1]))


def slopes_at_z(back: Backward, dz: Array) -> list[Array]:
    """Each layer's dz, given the last one's."""
    return [*(layer.inner[1].dx for layer in back.inner[:-1]), dz]


def inputs_of_activations(kept: Forward) -> list[Array]:
    """Each layer's z."""
    return [*(layer.inner[0].y for layer in kept.inner[:-1]), kept.y]


def _listed(kept: Forward, a: Array) -> list[Array]:
    def outputs(kept: Forward) -> list[Array]:
        return [kept.y, *(y for inner in kept.inner for y in outputs(inner))]

    hidden = (layer.y for layer in kept.inner[:-1])
    return [kept.x, *inputs_of_activations(kept), *hidden, a, *outputs(kept), *kept.state.values()]


def _restored(layer: Layer, x: Array, ys: Iterator[Array]) -> Forward:
    y, inner = next(ys), list[Forward]()
    for part in layer.layers if isinstance(layer, Sequential) else ():
        inner.append(_restored(part, inner[-1].y if inner else x, ys))
    return Forward(x, y, tuple(inner))


def _gradients(
    network: Network, kept: Forward, da: Array, dz: Array, context: Context
) -> list[Array]:
    back = network.backward(dz, kept, dz.shape[0], context, need_dx=True)
    dw, db, dnorms = network.sorted_out(back.gradients)
    hidden = (layer.dx for layer in back.inner[1:])
    dx = back.dx if network.input_scale == 1 else back.dx * network.input_scale
    return [*slopes_at_z(back, dz), *hidden, da, *dw, *db, dx, *dnorms.values()]
