"""One pass with everything it computed on show, for people who write a loop of their own."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, library_of
from xpmlp.maths.layers import Backward, Context, Forward, as_dtype_of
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
    _kept: Forward = field(repr=False)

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


def forward(network: Network, x: Array, context: Context) -> Cache:
    return _cache(*network.forward(x, context))


def backprop(network: Network, x: Array, y: Array, s: Array | None, context: Context) -> Step:
    xp, cache = context.xp, forward(network, x, context)
    z, a = cache.z[-1], cache.a[-1]
    targets = network.targets(a, y, s, xp=xp)
    loss = network.mean_loss(z, a, targets, xp=xp) + network.penalty(targets, context)
    da, dz = network.da(a, targets, xp=xp), network.dz(z, a, targets, xp=xp)
    return _step(network, cache, float(loss), da, dz, context)


def backward(network: Network, cache: Cache, da: Array, context: Context) -> Step:
    xp, kept, backend = context.xp, cache._kept, library_of(da)
    if library_of(kept.x) != backend or kept.x.dtype != da.dtype:  # The model has moved since.
        kept = network.body.forward(backend.asarray(kept.x, network.dtype), context)
    cache = _cache(kept, as_dtype_of(da, network.output.forward(kept.y, xp=xp), xp))
    dz = as_dtype_of(da, network.output.backward(da, kept.y, cache.a[-1], xp=xp), xp)
    return _step(network, cache, None, da, dz, context)


def _cache(kept: Forward, a: Array) -> Cache:
    hidden = kept.inner[:-1]
    z = [*(layer.inner[0].y for layer in hidden), kept.y]
    return Cache(kept.x, z, [*(layer.y for layer in hidden), a], kept)


def _step(
    network: Network, cache: Cache, loss: float | None, da: Array, dz: Array, context: Context
) -> Step:
    back = network.backward(dz, cache._kept, dz.shape[0], context, need_dx=True)
    dw, db, dnorms = network.sorted_out(back.gradients)
    return Step(
        cache.x,
        cache.z,
        cache.a,
        cache._kept,
        loss,
        dz=slopes_at_z(back, dz),
        da=[*(layer.dx for layer in back.inner[1:]), da],
        dw=dw,
        db=db,
        dx=back.dx * network.input_scale,
        dnorms=dnorms,
        statistics=dict(cache._kept.state),
    )


def slopes_at_z(back: Backward, dz: Array) -> list[Array]:
    """Each layer's dz, given the last one's."""
    return [*(layer.inner[1].dx for layer in back.inner[:-1]), dz]
