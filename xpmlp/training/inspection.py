"""One pass with everything it computed on show, for people who write a loop of their own."""

from dataclasses import dataclass, fields, replace
from typing import Self

from xpmlp.arrays import Array
from xpmlp.backend import Backend
from xpmlp.maths.layers import Context, Forward, Sequential
from xpmlp.maths.network import Network


@dataclass(frozen=True)
class Cache:
    """A forward pass. The lists have an entry for each layer, like `MLP.weights`."""

    x: Array
    """The input as the first layer saw it, after `input_scale`."""
    z: list[Array]
    a: list[Array]
    """`a[-1]` is the network's output."""

    def to(self, backend: Backend, dtype: str | None = None) -> Self:
        """The same, with every array on `backend`."""
        moved = {}
        for name in (field.name for field in fields(self) if field.name != "loss"):
            value = getattr(self, name)
            if isinstance(value, list):
                moved[name] = [backend.asarray(array, dtype) for array in value]
            else:
                moved[name] = backend.asarray(value, dtype)
        return replace(self, **moved)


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


def forward(network: Network, x: Array, context: Context) -> Cache:
    kept, a = network.forward(x, context)
    outputs = [layer.y for layer in kept.inner] + [a]  # Dense layers alternate with activations.
    return Cache(kept.x, z=outputs[0::2], a=outputs[1::2])


def backprop(network: Network, x: Array, y: Array, s: Array | None, context: Context) -> Step:
    xp, cache = context.xp, forward(network, x, context)
    z, a = cache.z[-1], cache.a[-1]
    targets = network.targets(a, y, s, xp=xp)
    loss = network.mean_loss(z, a, targets, xp=xp) + network.penalty(targets, context)
    da, dz = network.da(a, targets, xp=xp), network.dz(z, a, targets, xp=xp)
    return _step(network, cache, float(loss), da, dz, context)


def backward(network: Network, cache: Cache, da: Array, context: Context) -> Step:
    dz = network.output.backward(da, cache.z[-1], cache.a[-1], xp=context.xp)
    return _step(network, cache, None, da, dz, context)


def _step(
    network: Network, cache: Cache, loss: float | None, da: Array, dz: Array, context: Context
) -> Step:
    chain = [cache.x, *(array for pair in zip(cache.z, cache.a, strict=True) for array in pair)]
    inner = (
        # What a nested layer, such as one with dropout, keeps inside is not in the cache.
        layer.forward(x, context) if isinstance(layer, Sequential) else Forward(x, y)
        for layer, x, y in zip(network.body.layers, chain[:-2], chain[1:-1], strict=True)
    )
    kept = Forward(cache.x, cache.z[-1], tuple(inner))
    back = network.backward(dz, kept, dz.shape[0], context, need_dx=True)
    slopes = [layer.dx for layer in back.inner[1:]] + [dz, da]
    gradients = [back.gradients[p.name] for p in network.parameters]
    return Step(
        cache.x,
        cache.z,
        cache.a,
        loss,
        dz=slopes[0::2],
        da=slopes[1::2],
        dw=gradients[0::2],
        db=gradients[1::2],
        dx=back.dx * network.input_scale,
    )
