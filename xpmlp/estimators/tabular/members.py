"""Training the networks of an ensemble, side by side."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.engines import Launcher
from xpmlp.estimators.inputs import placed
from xpmlp.estimators.tabular.designs import Design
from xpmlp.forks import cached_property
from xpmlp.machine import default_threads
from xpmlp.maths.layers import Context, Dense
from xpmlp.maths.network import Network
from xpmlp.training.architecture import Architecture
from xpmlp.training.history import History
from xpmlp.training.predict import evaluate
from xpmlp.training.session import Descent, Session
from xpmlp.training.state import Memory


@dataclass
class Member:
    """One network in training. At any moment it holds the best that it has been."""

    design: Design
    architecture: Architecture
    sources: Array
    descent: Descent
    training: Arrays
    validation: Arrays | None
    seed: int
    history: History = field(default_factory=lambda: History("", ""))
    best: Arrays | None = None

    def train(self, launcher: Launcher, tick: Callable[[int, float], None]) -> None:
        """`tick` hears of epochs that are done or will not be needed, and may raise to stop."""
        network, first = self.design.network(self.architecture)
        rng, epochs = np.random.default_rng(self.seed), self.descent.epochs_in_schedule
        start = placed(self.design.start(network, self.sources, rng), launcher.backend)
        memory = Memory(int(rng.integers(2**32)))
        session = Session(network, start, memory, self.training, self.descent, launcher)
        self.history = History(launcher.backend.name, session.engine, loss=session.losses)
        for epoch in range(1, epochs + 1):
            session.train(1, lambda _, loss: tick(0, loss))
            best_epoch = self._judge(epoch, session.memory().averages(start) or {}, first, launcher)
            if epoch > 2 * best_epoch + epochs // 5:  # It is past hope of a better one.
                tick(1 + epochs - epoch, session.losses[-1])
                return
            tick(1, session.losses[-1])

    def _judge(self, epoch: int, averages: Arrays, first: Dense, launcher: Launcher) -> int:
        """Keep the averages, as a plain network's, if they are the best. Give the best epoch."""
        weights = {p.name: averages[p.name] for p in self._plain.parameters}
        with launcher.backend.active():
            weights[first.w.name] = first.weights(Context(launcher.backend.xp, averages))
        losses = self.history.validation_loss
        if self.validation is not None:
            losses.append(evaluate(self._plain, weights, self.validation, launcher)["loss"])
        best_epoch = 1 + int(np.argmin(losses)) if losses else epoch
        if best_epoch == epoch:
            self.best = {name: to_numpy(array) for name, array in weights.items()}
        return best_epoch

    @cached_property
    def _plain(self) -> Network:
        return self.architecture.network()


class _Stopped(Exception):
    """Another thread has met an error, or Ctrl-C."""


def train_all(
    members: Sequence[Member], launcher: Launcher, show: Callable[[float, float], None]
) -> None:
    """A thread for each network gains more than several threads for each step."""
    threads = 1 if launcher.backend.on_gpu else launcher.n_threads or default_threads()
    n_workers = min(threads, len(members))
    alone = replace(launcher, n_threads=threads // n_workers)
    stop, lock, done = threading.Event(), threading.Lock(), 0

    def tick(epochs: int, loss: float) -> None:
        nonlocal done
        if stop.is_set():
            raise _Stopped
        with lock:
            done += epochs
            show(done, loss)

    pool = ThreadPoolExecutor(n_workers)
    try:
        for future in [pool.submit(member.train, alone, tick) for member in members]:
            future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
