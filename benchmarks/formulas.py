"""A user's own formulas beside the built-in ones that they copy."""

from collections.abc import Sequence
from time import perf_counter

import xpmlp
from benchmarks.race import Race
from benchmarks.tasks import finish
from benchmarks.workloads import Problem, Workload


class Tanh(xpmlp.Activation):
    def forward(self, z, *, xp):
        return xp.tanh(z)

    def backward(self, dy, z, y, *, xp):
        return dy * (1 - y * y)


class Squares(xpmlp.Loss):
    def forward(self, z, a, y, *, xp):
        return 0.5 * (a - y) ** 2

    def backward(self, a, y, *, xp):
        return a - y


class Momentum(xpmlp.Optimizer):
    slots = ("v",)

    def __init__(self, learning_rate, momentum):
        self.learning_rate, self.momentum = learning_rate, momentum

    def update(self, w, dw, slots, t, parameter, *, xp):
        v = self.momentum * slots["v"] - self.learning_rate * parameter.rate * dw
        return w + v, {"v": v}


class Wave(xpmlp.Schedule):
    def factor(self, epoch, epochs, *, xp):
        return 0.5 + 0.5 * xp.cos(xp.pi * epoch / epochs)


def report(workloads: Sequence[Workload], race: Race) -> None:
    """The two take turns in one process, on one thread: two threads' times vary by over 10%."""
    print(f"\n{'Four own formulas, µs a step':40}{'own':>9}{'built in':>9}  time taken")
    ours = race.contenders[0]
    for workload in workloads:
        ours.run(time_fit, workload, True, 1)
        epochs = max(
            round(race.seconds / min(ours.run(time_fit, workload, False, 1) for _ in "12")), 1
        )
        rounds = [
            [ours.run(time_fit, workload, own, epochs) for own in (True, False)]
            for _ in range(race.rounds)
        ]
        own, built_in = (
            min(times) / epochs / workload.steps * 1e6 for times in zip(*rounds, strict=True)
        )
        print(f"{workload!s:40}{own:9,.1f}{built_in:9,.1f}  {own / built_in:.0%}", flush=True)


def time_fit(library: str, settings: tuple, workload: Workload, own: bool, epochs: int) -> float:
    problem = Problem(workload)
    activation, loss, optimizer, schedule = (
        (Tanh(), Squares(), Momentum, Wave())
        if own
        else ("tanh", "squared_error", xpmlp.SGD, "cosine")
    )
    activations = [activation] * (len(workload.sizes) - 2) + ["softmax"]
    net = xpmlp.MLP(workload.sizes, activations, loss=loss, seed=0, n_threads=1, **dict(settings))
    descent = optimizer(workload.learning_rate, 0.9)
    options = {"optimizer": descent, "schedule": schedule, "progress": False}
    began = perf_counter()
    net.fit(problem.x, problem.y, epochs=epochs, batch_size=workload.batch_size, **options)
    return finish(began)
