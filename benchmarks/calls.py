"""Calls as users make them: with new settings, validation, callbacks and their own formulas.

Each row is a ratio to the plainest such call. The two take turns in one process.
"""

import gc
import os
import tempfile
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from time import perf_counter

import numpy as np

import xpmlp
from benchmarks.formulas import Momentum, Squares

RNG, NEW = np.random.default_rng(0), count(1)
X, Y = RNG.normal(size=(320, 4)).astype("float32"), RNG.integers(3, size=320)
WIDE, TARGETS = (RNG.normal(size=(32, n)).astype("float32") for n in (64, 10))


class ReLU(xpmlp.Activation):
    def forward(self, z, *, xp):
        return xp.maximum(z, 0.0)

    def backward(self, dy, z, y, *, xp):
        return xp.where(y > 0, dy, 0.0)


def report(rounds: int) -> None:
    print(f"\n{'Calls as users make them, µs':58}{'plain':>9}{'this':>9}  ratio  target")
    for label, (plain, other, target) in _cases().items():
        times = [[_seconds(call) for call in (plain, other)] for _ in range(4 * rounds)]
        plain, other = 1e6 * np.min(times, axis=0)
        print(f"{label:58}{plain:9,.1f}{other:9,.1f}{other / plain:6.2f}x{target:7}x", flush=True)
    print(f"The first update of 50 layers, with no kernels cached: {_alone(first_update):.2f} s")
    print(f"Memory kept by 200 models after a predict and a backprop: {_alone(kept):.0f} MiB")


def small_fit(rate=0.01, rows=320, epochs=40, l2=0.0, dropout=0.0, **options) -> None:
    """400 steps of 4-16-3."""
    net = xpmlp.MLP([4, 16, 3], ["relu", "softmax"], l2=l2, dropout=dropout, seed=0)
    net.fit(X[:rows], Y[:rows], optimizer=xpmlp.Adam(rate), epochs=epochs, **options)


def own_loop(activation="relu", loss=None, kind=xpmlp.SGD) -> Callable:
    net = xpmlp.MLP([64, 128, 10], [activation, "identity"], loss=loss, seed=0)
    optimizer = kind(1e-3, 0.9)
    return lambda: net.update(net.backprop(WIDE, TARGETS), optimizer)


def one_row(activation) -> Callable:
    net, row = xpmlp.MLP([64, 128, 10], [activation, "softmax"], seed=0), WIDE[:1]
    return lambda: net.predict(row)


def first_update() -> float:
    net = xpmlp.MLP([64] * 51, seed=0)
    step, began = net.backprop(WIDE, WIDE), perf_counter()
    net.update(step, xpmlp.Adam())
    return perf_counter() - began


def kept() -> float:
    x, nets = RNG.normal(size=(1000, 64)).astype("float32"), []
    tracemalloc.start()
    for seed in range(200):
        nets.append(net := xpmlp.MLP([64, 128, 64], seed=seed))
        net.predict(x), net.backprop(x, x)
    gc.collect()
    return tracemalloc.get_traced_memory()[0] / 2**20


def _cases() -> dict[str, tuple[Callable, Callable, float]]:
    def fit_with(new: Callable = dict, **fixed) -> Callable:
        return lambda: small_fit(**fixed | new())

    def near(name: str, value: float) -> tuple[Callable, Callable, float]:
        return fit_with(**{name: value}), fit_with(lambda: {name: value + next(NEW) * 1e-7}), 1.3

    plain, held_out = fit_with(), {"validation_data": (X[:64], Y[:64])}
    idle, short = {"callbacks": [lambda net, history: None]}, {"rows": 128, "epochs": 100}
    return {
        "A small fit with a new learning rate": near("rate", 0.01),
        "with a new l2": near("l2", 1e-3),
        "with a new dropout rate": near("dropout", 0.1),
        "with a new row count": (plain, fit_with(lambda: {"rows": 320 - next(NEW) % 31}), 1.3),
        "with validation_data, 40 epochs of 10 steps": (plain, fit_with(**held_out), 1.6),
        "with an idle callback": (plain, fit_with(**idle), 2.5),
        "with validation_data, 100 epochs of 4 steps": (
            fit_with(**short),
            fit_with(**short, **held_out),
            1.6,
        ),
        "with an idle callback, likewise": (fit_with(**short), fit_with(**short, **idle), 2.5),
        "One row predicted with your own relu": (one_row("relu"), one_row(ReLU()), 1.5),
        "A loop of your own, with your own activation": (own_loop(), own_loop(ReLU()), 1.2),
        "with your own loss": (own_loop(), own_loop(loss=Squares()), 1.2),
        "with your own optimizer": (own_loop(), own_loop(kind=Momentum), 1.2),
    }


def _seconds(call: Callable) -> float:
    """For one call, as the mean over ten milliseconds."""
    call()
    began, calls = perf_counter(), 0
    while (seconds := perf_counter() - began) < 0.01:
        for _ in range(10):
            call()
        calls += 10
    return seconds / calls


def _alone(task: Callable[[], float]) -> float:
    """The figure from a new process, whose kernel cache is empty."""
    with tempfile.TemporaryDirectory() as folder:
        context = get_context("spawn")
        with ProcessPoolExecutor(1, context, _use_cache, (folder,)) as pool:
            return pool.submit(task).result()


def _use_cache(folder: str) -> None:
    os.environ["XPMLP_CACHE_DIR"] = folder
