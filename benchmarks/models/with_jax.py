"""JAX: an epoch is one `scan` under `jit`, which updates its state in place."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import BETA1, BETA2, EPS, LEARNING_RATE, logits

PRODUCTS = {None: "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


def loss(layers, x, y):
    log_a = jax.nn.log_softmax(logits(layers, x, jax.nn.relu))
    return -jnp.sum(log_a * jax.nn.one_hot(y, log_a.shape[1])) / len(y)


def sgd(state, gradients):
    return (jax.tree.map(lambda w, dw: w - LEARNING_RATE * dw, state[0], gradients),)


def adam(state, gradients):
    layers, m, v, t = state
    t = t + 1
    size = LEARNING_RATE * jnp.sqrt(1 - BETA2**t) / (1 - BETA1**t)
    m = jax.tree.map(lambda m, dw: BETA1 * m + (1 - BETA1) * dw, m, gradients)
    v = jax.tree.map(lambda v, dw: BETA2 * v + (1 - BETA2) * dw * dw, v, gradients)
    layers = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + EPS), layers, m, v)
    return layers, m, v, t


@partial(jax.jit, static_argnames="update", donate_argnames="state")
def epoch(update, state, x, y, batches):
    def step(state, x, y):
        # Every other library computes each step's loss too.
        value, gradients = jax.value_and_grad(loss)(state[0], x, y)
        return update(state, gradients), value

    def gather_and_step(state, rows):
        return step(state, *(a.at[rows].get(mode="promise_in_bounds") for a in (x, y)))

    if len(batches) == 1:
        return step(state, x, y)
    return jax.lax.scan(gather_and_step, state, batches)


@partial(jax.jit, static_argnames="n_rows")
def permutation_on_device(seed, n_rows):
    return jax.random.permutation(jax.random.key(seed), n_rows)


class Model:
    def __init__(self, problem, shuffle, gpu=False, precision=None):
        jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
        if gpu:
            jax.config.update("jax_default_matmul_precision", PRODUCTS[precision])
        self.problem, self.shuffle, self.gpu = problem, shuffle, gpu
        self.x, self.y = jnp.asarray(problem.x), jnp.asarray(problem.y, jnp.int32)

    def reset(self):
        self.state = (jax.tree.map(jnp.array, self.problem.start),)
        if self.problem.workload.adam:
            m, v = (jax.tree.map(jnp.zeros_like, self.state[0]) for _ in range(2))
            self.state += (m, v, jnp.zeros((), jnp.float32))
        jax.block_until_ready(self.state)

    def fit(self, epochs):
        workload, rng = self.problem.workload, np.random.default_rng(0)
        order, update = np.arange(workload.rows, dtype=np.int32), adam if workload.adam else sgd
        for i in range(epochs):
            if self.shuffle and workload.steps > 1:
                # JAX shuffles by sorting, which on a CPU is far slower than NumPy's way.
                order = permutation_on_device(i, len(order)) if self.gpu else rng.permutation(order)
            batches = order.reshape(workload.steps, -1)
            self.state, _ = epoch(update, self.state, self.x, self.y, batches)
        jax.block_until_ready(self.state)

    def layers(self):
        return jax.tree.map(np.asarray, self.state[0])
