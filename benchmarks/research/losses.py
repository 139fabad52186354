"""The losses of the examples' networks, written for an autodiff library.

Each takes xpmlp's parameters by name, a batch, and `f`, which is `in_torch()` or `in_jax()`.
"""

import math
from functools import partial
from types import SimpleNamespace

from examples import hash_grid as grid
from examples import mixture_density as mixture
from examples import sparse_autoencoder as autoencoder


def in_torch():
    import torch
    from torch.nn import functional

    def top_k(z, k):
        values, places = z.topk(k, sorted=False)
        return torch.zeros_like(z).scatter(1, places, values)

    return SimpleNamespace(
        **{
            name: getattr(torch, name)
            for name in ("tanh", "relu", "exp", "floor", "stack", "where")
        },
        **{name: getattr(torch, name) for name in ("logsumexp", "log_softmax", "arange")},
        **{name: getattr(torch, name) for name in ("log1p", "concat", "minimum")},
        silu=functional.silu,
        largest=lambda z: z.amax(1, keepdim=True),
        logistic_loss=partial(functional.binary_cross_entropy_with_logits, reduction="sum"),
        top_k=top_k,
        dense=lambda x, w, b: torch.addmm(b, x, w),
        rows=lambda table, ids: table.index_select(0, ids.ravel()).reshape(*ids.shape, -1),
        cross_entropy=functional.cross_entropy,
        integers=lambda x: x.long(),
        constant=lambda array, like: torch.asarray(array, dtype=like.dtype),
    )


def in_jax():
    import jax
    import jax.numpy as jnp

    def top_k(z, k):
        least = jax.lax.top_k(jax.lax.stop_gradient(z), k)[0].min(axis=1, keepdims=True)
        return jnp.where(z >= least, z, 0)

    return SimpleNamespace(
        **{
            name: getattr(jnp, name)
            for name in ("tanh", "exp", "floor", "stack", "where", "arange")
        },
        **{name: getattr(jax.nn, name) for name in ("logsumexp", "log_softmax", "relu", "silu")},
        log1p=jnp.log1p,
        concat=jnp.concatenate,
        minimum=jnp.minimum,
        largest=lambda z: z.max(1, keepdims=True),
        logistic_loss=lambda z, y: (jax.nn.softplus(z) - y * z).sum(),
        top_k=top_k,
        dense=lambda x, w, b: x @ w + b,
        rows=lambda table, ids: table.at[ids].get(mode="promise_in_bounds"),
        cross_entropy=lambda z, y: (
            -(jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[1])).sum() / len(z)
        ),
        integers=lambda x: x.astype(jnp.int32),
        constant=lambda array, like: jnp.asarray(array, like.dtype),
    )


def layers(p, x, activation, f):
    """Through all the dense layers, with `activation` between them."""
    for i in range(sum(name.startswith("weights") for name in p)):
        x = f.dense(activation(x) if i else x, p[f"weights[{i}]"], p[f"biases[{i}]"])
    return x


def squared_error(a, y):
    return ((a - y) ** 2).sum() / (2 * len(a))


def mixture_density(p, x, y, f):
    a, k = layers(p, x, f.tanh, f), mixture.COMPONENTS
    m, s = a[:, k : 2 * k], a[:, 2 * k :]
    joint = f.log_softmax(a[:, :k], 1) - ((y - m) * f.exp(-s)) ** 2 / 2 - s
    return math.log(2 * math.pi) / 2 - f.logsumexp(joint, 1).mean()


def sparse_autoencoder(p, x, y, f):
    latents = f.top_k(f.dense(x, p["weights[0]"], p["biases[0]"]), autoencoder.K)
    return squared_error(f.dense(latents, p["weights[0]"].T, p["biases[1]"]), y)


def grokking(p, x, y, f):
    return f.cross_entropy(layers(p, f.rows(p["table[0]"], x).reshape(len(x), -1), f.relu, f), y)


def hash_grid(p, x, y, f):
    scales = f.constant(grid.HashGrid.resolutions, x)
    u, v = x[:, :1] * scales, x[:, 1:] * scales
    i, j, u, v = f.integers(f.floor(u)), f.integers(f.floor(v)), u - f.floor(u), v - f.floor(v)
    hashes = [((i + a) ^ ((j + b) * 40503)) & (grid.SIZE - 1) for a in (0, 1) for b in (0, 1)]
    features = f.rows(p["table[0]"], f.stack(hashes, 1) + grid.SIZE * f.arange(grid.LEVELS))
    weights = f.stack([a * b for a in (1 - u, u) for b in (1 - v, v)], 1)
    encoded = (weights[..., None] * features).sum(1).reshape(len(x), -1)
    return squared_error(layers(p, encoded, f.relu, f), y)


large_embedding = grokking
