"""JAX: an epoch is one `scan` under `jit`, which updates its state in place."""

from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import BETA1, BETA2, EPS, MOMENTUM, RHO, WEIGHT_DECAY

PRODUCTS = {None: "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}

# On a CPU, dropout is faster with this than with the default, with Philox or with rbg.
jax.config.update("jax_threefry_partitionable", False)


def huber(z, y):
    inner = jnp.minimum(abs(z - y), 1)
    return inner * (abs(z - y) - 0.5 * inner)


LOSSES = {
    "cross_entropy": lambda z, y: (
        -jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[1], dtype=z.dtype)
    ),
    "binary_cross_entropy": lambda z, y: jax.nn.softplus(z) - y * z,
    "poisson": lambda z, y: jnp.exp(z) - y * z,
    "squared_error": lambda z, y: 0.5 * (z - y) ** 2,
    "absolute_error": lambda z, y: abs(z - y),
    "huber": huber,
    "quantile": lambda z, y: 0.5 * abs(z - y),
}
SLOTS = {"sgd": 0, "momentum": 1, "nesterov": 1, "rmsprop": 1, "adam": 2, "adamw": 2}


class Formulas(NamedTuple):
    activation: str
    loss: str
    optimizer: str
    normalization: str | None
    dropout: bool
    in_bfloat16: bool = False


class State(NamedTuple):
    layers: list
    slots: list
    running: list
    """Batch normalisation's means and variances."""
    t: jax.Array


class Keep(NamedTuple):
    """Dropout's rate. It is data, so that the check of the losses needs no other program."""

    threshold: jax.Array
    gain: jax.Array


@jax.custom_vjp
def in_bfloat16(a, w):
    """`a @ w`. On a CPU, XLA multiplies in bfloat16 only if both operands already are."""
    return _forward(a, w)[0]


def _forward(a, w):
    a, w = a.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return _product(a, w), (a, w)


def _backward(saved, dz):
    (a, w), dz = saved, dz.astype(jnp.bfloat16)
    return _product(dz, w.T), _product(a.T, dz)


_product = partial(jnp.matmul, preferred_element_type=jnp.float32)
in_bfloat16.defvjp(_forward, _backward)


def loss(layers, formulas, a, y, keep, key):
    """Also each layer's statistics, for batch normalisation."""
    statistics, by_batch = [], formulas.normalization == "batch"
    times = in_bfloat16 if formulas.in_bfloat16 else jnp.matmul
    for i, (w, b, *affine) in enumerate(layers[:-1]):
        z = times(a, w) if by_batch else times(a, w) + b
        if affine:
            mean, variance = (f(z, int(not by_batch), keepdims=True) for f in (jnp.mean, jnp.var))
            z = (z - mean) * (jax.lax.rsqrt(variance + 1e-5) * affine[0]) + affine[1]
            statistics += [(mean, variance * (len(z) / (len(z) - 1)))] if by_batch else []
        a = getattr(jax.nn, formulas.activation)(z)
        if formulas.dropout:
            bits = jax.random.bits(jax.random.fold_in(key, i), a.shape, jnp.uint32)
            a = jnp.where(bits <= keep.threshold, a * keep.gain, 0)
    w, b = layers[-1]
    return jnp.sum(LOSSES[formulas.loss](times(a, w) + b, y)) / len(y), statistics


def update(optimizer, rate, t, w, dw, slots):
    """The new `w` and slots. With a rate of 0, `w` stays as it is."""
    match optimizer, *slots:
        case ("sgd",):
            return w - rate * dw, ()
        case "rmsprop", v:
            v = RHO * v + (1 - RHO) * dw * dw
            return w - rate * dw / (jnp.sqrt(v) + EPS), (v,)
        case _, v:
            v = MOMENTUM * v + dw
            return w - rate * (MOMENTUM * v + dw if optimizer == "nesterov" else v), (v,)
    m, v = BETA1 * slots[0] + (1 - BETA1) * dw, BETA2 * slots[1] + (1 - BETA2) * dw * dw
    size = rate * jnp.sqrt(1 - BETA2**t) / (1 - BETA1**t)
    w = w * (1 - rate * WEIGHT_DECAY) if optimizer == "adamw" else w
    return w - size * m / (jnp.sqrt(v) + EPS), (m, v)


def epoch(formulas, state, x, y, batches, rates, keep):
    def step(state, x, y, rate):
        t = state.t + 1
        key = jax.random.key(t.astype(jnp.uint32)) if formulas.dropout else None
        # Every other library computes each step's loss too.
        (value, seen), gradients = jax.value_and_grad(loss, has_aux=True)(
            state.layers, formulas, x, y, keep, key
        )
        (values, tree), gradients = jax.tree.flatten(state.layers), jax.tree.leaves(gradients)
        moved = map(partial(update, formulas.optimizer, rate, t), values, gradients, state.slots)
        values, slots = zip(*moved, strict=True)
        running = jax.tree.map(lambda old, new: old + 0.1 * (new - old), state.running, seen)
        return State(tree.unflatten(values), list(slots), running, t), value

    def gather_and_step(state, rows_and_rate):
        rows, rate = rows_and_rate
        return step(state, *(a.at[rows].get(mode="promise_in_bounds") for a in (x, y)), rate)

    if len(batches) == 1:
        return step(state, x, y, rates[0])
    return jax.lax.scan(gather_and_step, state, (batches, rates))


@lru_cache(maxsize=1)
def compiled_epoch(formulas, sizes):
    """Only the latest network's code is kept."""
    return jax.jit(partial(epoch, formulas), donate_argnums=0)


@partial(jax.jit, static_argnames="n_rows")
def permutation_on_device(seed, n_rows):
    return jax.random.permutation(jax.random.key(seed), n_rows)


class Model:
    def __init__(self, problem, shuffle, gpu=False, precision=None):
        work, self.problem, self.shuffle, self.gpu = problem.workload, problem, shuffle, gpu
        jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
        jax.config.update("jax_enable_x64", work.dtype == "float64")
        if gpu:
            jax.config.update("jax_default_matmul_precision", PRODUCTS[precision])
        names = work.activation, work.loss, work.optimizer, work.normalization
        formulas = Formulas(*names, bool(work.dropout), bool(precision) and not gpu)
        self.epoch = compiled_epoch(formulas, work.sizes)
        # An epoch that was cut short is filled up with idle steps, and so is not compiled anew.
        self.steps = work.cut_from or work.steps
        rates = (work.learning_rate * (np.arange(self.steps) < work.steps)).astype(work.dtype)
        y = problem.y.astype(np.int32) if problem.y.ndim == 1 else problem.y
        x, y = (np.resize(a, (self.steps * work.batch_size, *a.shape[1:])) for a in (problem.x, y))
        share = 1 - work.dropout
        keep = Keep(np.uint32(round(share * (2**32 - 1))), np.asarray(1 / share, work.dtype))
        self.x, self.y, self.rates, self.keep = jax.device_put((x, y, rates, keep))

    def reset(self):
        work, start = self.problem.workload, self.problem.start
        slots = [(np.zeros_like(p),) * SLOTS[work.optimizer] for p in jax.tree.leaves(start)]
        by_batch = start[:-1] if work.normalization == "batch" else []
        running = [(zeros[None], ones[None]) for _, _, ones, zeros in by_batch]
        state = State(start, slots, running, np.zeros((), work.dtype))
        self.state = jax.block_until_ready(jax.device_put(jax.tree.map(np.array, state)))

    def fit(self, epochs):
        rng, order = np.random.default_rng(0), np.arange(len(self.x), dtype=np.int32)
        for i in range(epochs):
            if self.shuffle and self.steps > 1:
                # JAX shuffles by sorting, which on a CPU is far slower than NumPy's way.
                order = permutation_on_device(i, len(order)) if self.gpu else rng.permutation(order)
            batches = order.reshape(self.steps, -1)
            self.state, _ = self.epoch(self.state, self.x, self.y, batches, self.rates, self.keep)
        jax.block_until_ready(self.state)

    def layers(self):
        return jax.tree.map(np.asarray, self.state.layers)
