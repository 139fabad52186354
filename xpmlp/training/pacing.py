"""Driving a run in short calls, so that Python keeps control: progress shows and Ctrl-C works."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines.interface import Job, Run

SECONDS_PER_CALL = 0.1
MOST_STEPS_PER_CALL = 2**14


class Pacer:
    """Advances a run, learning as it goes how many steps take `SECONDS_PER_CALL`."""

    def __init__(self, job: Job, run: Run) -> None:
        self._job, self._run = job, run
        self._stride = 1
        self._so_far: dict[str, float] = {}

    def load(self, job: Job) -> None:
        """Move the run to other rows, between sweeps. The pace is kept."""
        self._run.load(job)
        self._job = job

    def advance(self, sweeps: int) -> Iterator[Arrays]:
        """Go on until `sweeps` sweeps are complete, yielding the logs of each call."""
        while left := sweeps * self._job.steps_per_sweep - self._run.steps:
            steps, began = min(self._stride, left), perf_counter()
            # A GPU is waited for when a call ends, so where it can, that is at the end of a sweep.
            if steps >= self._job.steps_per_sweep:
                steps -= (self._run.steps + steps) % self._job.steps_per_sweep
            logs = self._run.advance(steps)
            rate = steps / max(perf_counter() - began, 1e-6)
            self._stride = min(max(int(rate * SECONDS_PER_CALL), 1), MOST_STEPS_PER_CALL)
            yield logs

    def means(self, sweeps: int) -> Iterator[tuple[float, dict[str, list[float]]]]:
        """The same, yielding a call's mean loss, and each log's mean in each sweep it completed."""
        for logs in self.advance(sweeps):
            losses = logs["loss"].tolist()
            yield (
                sum(losses) / len(losses),
                {name: self._by_sweep(name, log) for name, log in logs.items()},
            )

    def _by_sweep(self, name: str, log: Array) -> list[float]:
        job = self._job
        if job.steps_per_sweep == 1:
            return list(log.tolist())
        done = self._run.steps
        sweep, batch = np.divmod(np.arange(done - len(log), done), job.steps_per_sweep)
        rows = np.minimum(job.batch_size, job.n_rows - batch * job.batch_size)
        totals = np.zeros(done // job.steps_per_sweep - sweep[0] + 1)
        totals[0] = self._so_far.get(name, 0.0)
        with np.errstate(all="ignore"):
            # This adds in order, so a sweep's mean does not depend on where calls ended.
            np.add.at(totals, sweep - sweep[0], log * (rows / job.n_rows))
        *complete, self._so_far[name] = totals.tolist()
        return list(complete)
