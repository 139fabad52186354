"""Many networks in one call, beside JAX's `vmap`. Making the models counts; compiling does not."""

from functools import lru_cache, partial
from importlib import import_module
from itertools import count
from time import perf_counter
from typing import NamedTuple

import numpy as np

import xpmlp
from benchmarks.race import Race, Table
from benchmarks.research import losses
from benchmarks.research.layers import adam_in_jax
from benchmarks.targets import Targets
from benchmarks.tasks import finish

STEPS, NEW = 40, count()


class Job(NamedTuple):
    n_nets: int
    sizes: tuple[int, ...]
    batch_size: int
    epochs: int = 10
    name: str = "sweep"

    def __str__(self) -> str:
        sizes, steps = "-".join(map(str, self.sizes)), STEPS * self.epochs
        return f"{self.n_nets} of {sizes}, batch {self.batch_size}, {steps} steps"


ON_A_GPU = [Job(1000, (64, 32, 10), 32, epochs, "thousand") for epochs in (10, 200)]
"""The host's work for each network weighs most in the first, and the kernel in the second."""


def jobs(seed: int) -> list[Job]:
    def drawn(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    rng, fixed = np.random.default_rng(seed), [Job(256, (4, 16, 3), 32), Job(64, (64, 32, 10), 32)]
    shapes = (
        [drawn(2, 100), *(drawn(8, 128) for _ in range(drawn(1, 3))), drawn(2, 10)]
        for _ in range(5)
    )
    return [
        *fixed,
        Job(32, (57, 100, 2), 200),
        *(Job(drawn(16, 128), tuple(x), drawn(16, 128)) for x in shapes),
    ]


def report(chosen: list[Job], race: Race, minimum: float = 2) -> list[str]:
    """Print the table, and return a line for each job on which JAX reached other losses."""
    race, faults = race.among(lambda peer: peer.library == "jax"), []
    table = Table("Many networks, µs a network", race, chosen)
    for job in chosen:
        ours, *peers = (contender.run(last_losses, job) for contender in race.contenders[:2])
        faults += [f"{job}: {ours} and {x}" for x in peers if not abs(ours / x - 1) < 1e-2]
        table.add(str(job), race.best(time_job, job), job.n_nets)
    Targets(mean=3, minimum=minimum).report(dict(zip(map(str, chosen), table.ratios, strict=False)))
    return faults


def last_losses(library: str, settings: tuple, job: Job) -> float:
    """The mean over the networks, from xpmlp's starting weights and with the rows in order."""
    short = job._replace(epochs=10)  # Rounding errors grow with the steps.
    return float(np.mean(TRAINERS[library](short, _rates(job, 0), dict(settings), checked=True)))


def time_job(library: str, settings: tuple, job: Job, repeats: int) -> float:
    began = perf_counter()
    for _ in range(repeats):
        TRAINERS[library](job, _rates(job, next(NEW)), dict(settings), checked=False)
    return finish(began)


def _rates(job: Job, turn: int):
    return np.geomspace(1e-4, 3e-3, job.n_nets) * (1 + 1e-6 * turn)


@lru_cache(maxsize=1)
def _data_on_card(job: Job, library: str):
    """It is there before the clock starts, for both libraries."""
    move = import_module("jax").device_put if library == "jax" else import_module("cupy").asarray
    return tuple(map(move, _data(job)))


@lru_cache(maxsize=1)
def _data(job: Job):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(STEPS * job.batch_size, job.sizes[0])).astype("float32")
    return x, np.argmax(x @ rng.normal(size=(job.sizes[0], job.sizes[-1])), axis=1).astype("int32")


def _nets(job: Job, **settings):
    return [
        xpmlp.MLP(job.sizes, loss="cross_entropy", seed=i, **settings) for i in range(job.n_nets)
    ]


def _in_xpmlp(job: Job, rates, settings: dict, checked: bool):
    data = _data_on_card(job, "xpmlp") if settings.pop("gpu", False) else _data(job)
    options = {"epochs": job.epochs, "batch_size": job.batch_size, "shuffle": not checked}
    optimizers, nets = [*map(xpmlp.Adam, rates.tolist())], _nets(job, **settings)
    histories = xpmlp.fit_many(nets, *data, optimizer=optimizers, progress=False, **options)
    return [history.loss[-1] for history in histories]


def _in_jax(job: Job, rates, settings: dict, checked: bool):
    """Each network has its own order of rows, as in xpmlp. On a CPU, NumPy draws it quickest."""
    if settings.get("gpu") and not checked:
        return np.asarray(_drawing(job)(rates.astype("float32"), *_data_on_card(job, "jax"))[1])
    (x, y), rng, start = _data(job), np.random.default_rng(0), {}
    for i, shape in enumerate(zip(job.sizes, job.sizes[1:], strict=False)):
        start[f"weights[{i}]"] = (
            rng.standard_normal((job.n_nets, *shape), "float32") / shape[0] ** 0.5
        )
        start[f"biases[{i}]"] = np.zeros((job.n_nets, shape[1]), "float32")
    orders = np.tile(np.arange(len(x)), (job.n_nets, job.epochs, 1))
    if checked:
        nets = _nets(job)
        start = {name: np.stack([net.parameters[name] for net in nets]) for name in start}
    else:
        rng.permuted(orders, axis=2, out=orders)
    batches = orders.astype("int32").reshape(job.n_nets, -1, job.batch_size)
    return np.asarray(_vmapped()(start, rates.astype("float32"), batches, x, y)[1])


@lru_cache(maxsize=1)
def _drawing(job: Job):
    """`_vmapped`, with the weights and the orders drawn on the device."""
    import jax

    @jax.jit
    def train(rates, x, y):
        key, *keys = jax.random.split(jax.random.key(0), len(job.sizes))
        start, shapes = {}, zip(job.sizes, job.sizes[1:], strict=False)
        for i, shape in enumerate(shapes):
            draws = jax.random.normal(keys[i], (job.n_nets, *shape), "float32")
            start[f"weights[{i}]"] = draws / shape[0] ** 0.5
            start[f"biases[{i}]"] = jax.numpy.zeros((job.n_nets, shape[1]), "float32")
        shuffle = jax.vmap(partial(jax.random.permutation, x=len(x)))
        orders = shuffle(jax.random.split(key, job.n_nets * job.epochs))
        return _vmapped()(start, rates, orders.reshape(job.n_nets, -1, job.batch_size), x, y)

    return train


@lru_cache(maxsize=1)
def _vmapped():
    import jax

    f = losses.in_jax()
    gradient = jax.value_and_grad(
        lambda p, x, y: f.cross_entropy(losses.layers(p, x, f.relu, f), y)
    )

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, 0, None, None))
    def train(p, rate, batches, x, y):
        def step(state, rows):
            value, g = gradient(
                state[0], *(a.at[rows].get(mode="promise_in_bounds") for a in (x, y))
            )
            return adam_in_jax(state, g, rate), value

        zeros = jax.tree.map(jax.numpy.zeros_like, p)
        state, values = jax.lax.scan(step, (p, zeros, zeros, np.float32(0)), batches)
        return state[0], values[-STEPS:].mean()

    return train


TRAINERS = {"xpmlp": _in_xpmlp, "jax": _in_jax}
