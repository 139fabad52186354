"""The examples of layers and losses, trained with Adam by each library."""

from collections.abc import Callable
from functools import lru_cache, partial
from time import perf_counter

import numpy as np

import xpmlp
from benchmarks.race import Race, Table
from benchmarks.research import large_embedding, losses
from benchmarks.targets import Targets, show
from benchmarks.tasks import finish
from benchmarks.workloads import BETA1, BETA2, EPS
from examples import grokking, hash_grid, mixture_density, sparse_autoencoder
from xpmlp.layers import Dense

JOBS = mixture_density, sparse_autoencoder, grokking, hash_grid, large_embedding
JOBS = {module.__name__.rpartition(".")[2]: module for module in JOBS}
RATE, TOLERANCE = 1e-3, 1e-2


def report(_: object, race: Race) -> list[str]:
    """Print the table, and return a line for each peer that reached another loss."""
    race, faults = race.among(lambda peer: peer.library in ("jax", "torch")), []
    table = Table("Layers and losses of one's own, µs a step", race)
    for name, job in JOBS.items():
        ours, *peers = (contender.run(first_loss, name) for contender in race.contenders)
        faults += [f"{name}: {ours} and {x}" for x in peers if not abs(ours / x - 1) < TOLERANCE]
        table.add(name, race.best(time_epochs, name), len(job.problem()[0]) // job.BATCH_SIZE)
    if table.ratios:
        *examples, embedding = table.ratios
        Targets(mean=2, minimum=1.2).report(dict(zip(JOBS, examples, strict=False)))
        show("large_embedding", embedding, 1)
    times = [
        [race.contenders[0].run(time_dense, own) for own in (True, False)]
        for _ in range(4 * race.rounds)
    ]
    own, built_in = np.min(times, axis=0)
    show("a user's copy of Dense, time taken", own / built_in, 1.05, "{:.1%}", upper=True)
    return faults


def first_loss(library: str, settings: tuple, name: str) -> float:
    """The mean loss of the first epoch, with the rows in order."""
    return float(_trainer.__wrapped__(library, settings, name)(1, shuffle=False))


def time_epochs(library: str, settings: tuple, name: str, epochs: int) -> float:
    train, began = _trainer(library, settings, name), perf_counter()
    train(epochs, shuffle=True)
    return finish(began)


class OwnDense(xpmlp.Layer):
    def __init__(self, width):
        self.width = width

    def init(self, n_inputs, rng):
        return {
            "w": rng.normal(0, n_inputs**-0.5, (n_inputs, self.width)),
            "b": np.zeros(self.width),
        }

    def forward(self, x, p, context, *, xp):
        return x @ p["w"] + p["b"], x

    def backward(self, dz, x, p, *, xp):
        return dz @ p["w"].T, {"w": x.T @ dz, "b": xp.sum(dz, axis=0)}


def time_dense(library: str, settings: tuple, own: bool) -> float:
    x, kind = np.random.default_rng(0).normal(size=(4096, 64)), OwnDense if own else Dense
    layers = [kind(128), "relu", kind(128), "relu", kind(64)]
    net = xpmlp.MLP.from_layers(64, layers, seed=0, n_threads=1, **dict(settings))
    began = perf_counter()
    net.fit(x, x, epochs=10, batch_size=128, progress=False)
    return perf_counter() - began


@lru_cache(maxsize=1)
def _trainer(library: str, settings: tuple, name: str) -> Callable:
    """A function that trains on for some epochs, and gives the last one's loss."""
    job, (x, y) = JOBS[name], JOBS[name].problem()
    if library == "xpmlp":
        net, options = (
            job.network(**dict(settings)),
            {"batch_size": job.BATCH_SIZE, "progress": False},
        )
        fit = partial(net.fit, x, y, optimizer=xpmlp.Adam(RATE), **options)
        return lambda epochs, shuffle: fit(epochs=epochs, shuffle=shuffle).loss[-1]
    start, make = dict(job.network().parameters), {"torch": _in_torch, "jax": _in_jax}[library]
    epoch, rng = (
        make(getattr(losses, name), start, x, y, **dict(settings)),
        np.random.default_rng(0),
    )

    def train(epochs: int, shuffle: bool) -> float:
        for _ in range(epochs):
            order = rng.permutation(len(x)) if shuffle else np.arange(len(x))
            loss = epoch(order.reshape(-1, job.BATCH_SIZE))
        return float(loss)

    return train


def _in_torch(loss: Callable, start: dict, x, y, fused: bool = False) -> Callable:
    import torch

    from benchmarks.models.with_torch import match_eps

    p = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
    x, y, f = torch.from_numpy(x), torch.from_numpy(y), losses.in_torch()
    adam = torch.optim.Adam(p.values(), RATE, fused=fused or None)
    hook = adam.register_step_pre_hook(match_eps)

    def epoch(batches):
        total = 0
        for rows in torch.from_numpy(batches):
            adam.zero_grad()
            (value := loss(p, x.index_select(0, rows), y.index_select(0, rows), f)).backward()
            adam.step()
            total += value.item()
        hook.remove()  # Only the first epoch's loss is compared, and it is never timed.
        return total / len(batches)

    return epoch


def _in_jax(loss: Callable, start: dict, x, y) -> Callable:
    import jax

    gradient = jax.value_and_grad(partial(loss, f=losses.in_jax()))

    @partial(jax.jit, donate_argnums=0)
    def scanned(state, x, y, batches):
        def step(state, rows):
            value, g = gradient(
                state[0], *(a.at[rows].get(mode="promise_in_bounds") for a in (x, y))
            )
            return adam_in_jax(state, g, RATE), value

        return jax.lax.scan(step, state, batches)

    state, x, y = new_adam_in_jax(start), *jax.device_put((x, y))

    def epoch(batches):
        nonlocal state
        state, values = scanned(state, x, y, batches)
        return values.mean()

    return epoch


def new_adam_in_jax(parameters):
    """The parameters, Adam's two slots, and its count."""
    import jax

    zeros = (jax.tree.map(np.zeros_like, parameters) for _ in "mv")
    return jax.device_put(jax.tree.map(np.array, (parameters, *zeros, np.float32(0))))


def adam_in_jax(state, gradients, rate):
    import jax

    p, m, v, t = *state[:3], state[3] + 1
    m = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, m, gradients)
    v = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, v, gradients)
    size = rate * jax.numpy.sqrt(1 - BETA2**t) / (1 - BETA1**t)
    return jax.tree.map(lambda w, m, v: w - size * m / (jax.numpy.sqrt(v) + EPS), p, m, v), m, v, t
