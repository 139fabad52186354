"""Whole steps of a researcher's own, beside the same steps in PyTorch and JAX."""

from collections.abc import Callable
from functools import lru_cache, partial
from time import perf_counter
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import xpmlp
from benchmarks.race import Race, Table
from benchmarks.research import autodiff_steps as peers
from benchmarks.research import dqn
from benchmarks.targets import Targets, show
from benchmarks.tasks import finish
from examples import burgers, flow_matching, variational_autoencoder
from examples import soft_actor_critic as sac

CHECKED_STEPS, TOLERANCE, RLTOOLS_MICROSECONDS = 5, 1e-3, 122
RNG = np.random.default_rng


class Job(NamedTuple):
    learn: Callable
    networks: Callable
    """It gives the arguments of `learn` that come before the optimizer."""
    arrays: Callable
    peer: Callable
    trained: tuple[int, ...]
    draws: bool = True
    repeated: int = 0
    """If xpmlp uses `repeat`, the steps in one call of that, and in one `scan` of JAX's."""


JOBS = {
    "deep Q-learning": Job(dqn.learn, dqn.networks, dqn.batch, peers.deep_q, (0,), draws=False),
    "soft actor-critic": Job(
        sac.learn,
        sac.networks,
        lambda: [RNG(0).normal(size=(sac.BATCH_SIZE, 8)).astype("float32")],
        peers.soft_actor_critic,
        (0, 1, 2),
    ),
    "Burgers' equation": Job(
        burgers.learn,
        lambda **options: [burgers.network(**options)],
        partial(burgers.points, "float32"),
        peers.physics,
        (0,),
        draws=False,
        repeated=20,
    ),
    "variational autoencoder": Job(
        variational_autoencoder.learn,
        variational_autoencoder.networks,
        lambda: [RNG(0).integers(256, size=(variational_autoencoder.BATCH_SIZE, 784), dtype="u1")],
        peers.autoencoder,
        (0, 1),
    ),
    "flow matching": Job(
        flow_matching.learn,
        lambda **options: [flow_matching.network(**options)],
        lambda: [flow_matching.rings()],
        peers.flow,
        (0,),
        repeated=1000,
    ),
}


def report(_: object, race: Race) -> list[str]:
    """Print the table, and return a line for each peer that reached other losses."""
    race, faults = race.among(lambda peer: peer.library in ("jax", "torch")), []
    table = Table("Whole steps of one's own, µs a step", race)
    for name, job in JOBS.items():
        ours, *others = (contender.run(first_losses, name) for contender in race.contenders)
        faults += [f"{name}: {ours} and {x}" for x in others if not np.allclose(x, ours, TOLERANCE)]
        table.add(name, race.best(time_calls, name), job.repeated or 1)
    Targets(mean=2.5, minimum=1.5).report(dict(zip(JOBS, table.ratios, strict=False)))
    seconds = min(race.contenders[0].run(time_pendulum) for _ in range(race.rounds))
    show(
        "the pendulum, a step on one thread",
        1e6 * seconds,
        RLTOOLS_MICROSECONDS,
        "{:.0f} µs",
        upper=True,
    )
    return faults


def first_losses(library: str, settings: tuple, name: str) -> list[float]:
    """Those of a few single steps, in which every library gets xpmlp's random numbers."""
    call = MAKERS[library](JOBS[name], dict(settings), checked=True)
    return [float(call()) for _ in range(CHECKED_STEPS)]


def time_calls(library: str, settings: tuple, name: str, calls: int) -> float:
    call, began = _caller(library, settings, name), perf_counter()
    for _ in range(calls):
        loss = call()
    np.asarray(loss)  # JAX may still be at work.
    return finish(began)


def time_pendulum(library: str, settings: tuple, steps: int = 3000) -> float:
    """The whole example: the pendulum, acting, the memory and the update."""
    sac.train(3, n_threads=1, **dict(settings))
    began = perf_counter()
    sac.train(steps, n_threads=1, **dict(settings))
    return (perf_counter() - began) / steps


@lru_cache(maxsize=1)
def _caller(library: str, settings: tuple, name: str) -> Callable:
    call = MAKERS[library](JOBS[name], dict(settings), checked=False)
    call(), call()
    return call


def _in_xpmlp(job: Job, settings: dict, checked: bool) -> Callable:
    random = [xpmlp.Random(0)] * job.draws
    arguments = *job.networks(**settings), xpmlp.Adam(peers.RATE), *random, *job.arrays()
    learn = partial(job.learn.repeat, job.repeated) if job.repeated and not checked else job.learn
    return partial(learn, *arguments)


def _starts(job: Job) -> list[dict]:
    groups = (x if isinstance(x, list) else [x] for x in job.networks())
    return [dict(net.parameters) for group in groups for net in group]


def _as_xpmlps(convert: Callable) -> SimpleNamespace:
    random = xpmlp.Random(0)
    names = "normal", "uniform", "integers"
    return SimpleNamespace(**{k: lambda *a, k=k: convert(getattr(random, k)(*a)) for k in names})


def _in_torch(job: Job, settings: dict, checked: bool) -> Callable:
    import torch

    learner, random = peers.InTorch(_starts(job), **settings), _as_xpmlps(torch.from_numpy)
    if not checked:
        learner.hook = None
        random = SimpleNamespace(normal=torch.randn, uniform=torch.rand, integers=torch.randint)
    step = partial(job.peer, learner, random, *map(torch.from_numpy, job.arrays()))
    return (
        step if checked or not job.repeated else lambda: [step() for _ in range(job.repeated)][-1]
    )


def _in_jax(job: Job, settings: dict, checked: bool) -> Callable:
    import jax

    import benchmarks.models.with_jax  # noqa: F401  For its quicker random numbers.

    def step(carried, arrays, random=None):
        learner, keys = peers.InJax(carried[0]), iter(jax.random.split(carried[1], 4))
        random = random or SimpleNamespace(
            normal=lambda shape: jax.random.normal(next(keys), shape),
            uniform=lambda shape: jax.random.uniform(next(keys), shape),
            integers=lambda low, high, shape: jax.random.randint(next(keys), shape, low, high),
        )
        loss = job.peer(learner, random, *arrays)
        return (learner.state, next(keys) if job.draws else carried[1]), loss

    def scanned(carried, arrays):
        return jax.lax.scan(lambda x, _: step(x, arrays), carried, length=job.repeated)

    # A batch comes from the host at each call, as it does for xpmlp. Data to repeat on is put once.
    carried, arrays = (
        (peers.InJax.start(_starts(job), job.trained), jax.random.PRNGKey(0)),
        job.arrays(),
    )
    arrays = jax.device_put(arrays) if job.repeated else arrays
    function = jax.jit(scanned if job.repeated else step, donate_argnums=0)
    if checked and job.draws:
        function = partial(step, random=_as_xpmlps(jax.numpy.asarray))
    elif checked:
        function = jax.jit(step)

    def call():
        nonlocal carried
        carried, loss = function(carried, arrays)
        return loss

    return call


MAKERS = {"xpmlp": _in_xpmlp, "torch": _in_torch, "jax": _in_jax}
