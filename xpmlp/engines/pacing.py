"""Driving a run in short calls, so that Python keeps control: progress shows and Ctrl-C works."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from time import perf_counter

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines.interface import LOG_LENGTH, Job, Pace, Run

SECONDS_BETWEEN_READS = 0.1

Waiting = Generator[None, None, None]
"""Work that yields before it waits for a GPU, so that others may first queue theirs beside it.

Its results are the same wherever it yields, and whatever is done in between.
"""


def finish(waiting: Waiting) -> None:
    """Do all of the work. The loop is in C, so Ctrl-C can only fall within the work itself."""
    try:
        deque(waiting, 0)
    except RuntimeError as error:
        raise _unwrapped(error)  # noqa: B904


def resume(waiting: Waiting) -> bool:
    """Do the work up to its next yield, and say whether there was one."""
    try:
        return next(waiting, True) is None
    except RuntimeError as error:
        raise _unwrapped(error)  # noqa: B904


def _unwrapped(error: RuntimeError) -> BaseException:
    """A callback's own `StopIteration`, which a generator turns into another error; or `error`."""
    is_wrapped = error.args == ("generator raised StopIteration",)
    return error.__cause__ if is_wrapped and error.__cause__ else error


class Pacer:
    """Advances a run, and reads its logs about ten times a second. Only reading waits for a GPU."""

    def __init__(self, job: Job, run: Run, pace: Pace | None = None) -> None:
        self.job, self.run, self._steps_per_sweep = job, run, job.steps_per_sweep
        self.latest: Arrays = {}
        """The logs that were last read."""
        self.lock = threading.RLock()
        """Held while steps are taken, for another thread that wants the run's state."""
        self._steps = self._unread = 0
        self._pace, self._stride = pace, pace.first_stride if pace else 1
        self._now, self._seconds_used = (pace and pace.clocks) or (perf_counter, perf_counter)
        self._began = self._used_before = 0.0
        self._pending: list[Arrays] = []
        """Logs that are read, and in no mean yet."""
        self._pending_steps = 0

    @property
    def sweeps_begun(self) -> int:
        return -(-self.run.steps // self._steps_per_sweep)

    def _load(self, job: Job) -> None:
        self.run.load(job)
        self.job, self._steps_per_sweep, self._steps = job, job.steps_per_sweep, 0

    def advance(self, sweeps: int, after_reading: Callable[[], object] | None = None) -> None:
        """Go through the data so many times more."""
        finish(self.advancing(sweeps, after_reading))

    def advancing(self, sweeps: int, after_reading: Callable[[], object] | None = None) -> Waiting:
        """The work of `advance`."""
        goal, per_sweep = self._steps + sweeps * self._steps_per_sweep, self._steps_per_sweep
        while left := goal - self._steps:
            if not self._unread:
                self._began, self._used_before = self._now(), self._seconds_used()
            room = self._stride - self._unread
            over = (self._steps + room) % per_sweep if self._stride >= per_sweep else 0
            if left > room > over:
                steps, is_due = room - over, True  # Where it can, it waits at the end of a sweep.
            else:
                steps, is_due = min(left, room), left >= room
            self._steps, self._unread = self._steps + steps, self._unread + steps
            with self.lock:
                self.run.advance(steps)
            if is_due or self._now() - self._began > SECONDS_BETWEEN_READS:
                yield
                self._read()
                if after_reading:
                    after_reading()

    def means(self) -> dict[str, list[float]]:
        """Each log's mean over the rows, in each sweep that has ended since the last call."""
        if self._unread:
            self._read()
        pending, per_sweep = self._pending, self._steps_per_sweep
        if self._pending_steps < per_sweep:
            return {}
        end, names = self._pending_steps - self._pending_steps % per_sweep, pending[0]
        if len(pending) > 1:
            pending = [{name: np.concatenate([logs[name] for logs in pending]) for name in names}]
        logs, left = pending[0].items(), self._pending_steps - end
        rest: list[Arrays] = [{name: log[end:] for name, log in logs}] if left else []
        means = {name: self._by_sweep(log[:end]) for name, log in logs}
        self._pending, self._pending_steps = rest, left
        return means

    def catch_up(self) -> None:
        """Read the logs of any steps that have been taken since they were last read."""
        if self._unread:
            self._read()

    def _read(self) -> None:
        self.latest = logs = self.run.logs()
        if logs:
            self._pending_steps += len(next(iter(logs.values())))
            self._pending += [logs]
        rate = self._unread / max(self._seconds_used() - self._used_before, 1e-6)
        self._stride = min(max(int(rate * SECONDS_BETWEEN_READS), 1), LOG_LENGTH)
        self._unread = 0
        if self._pace:  # The next run need not wait to time a step, if it is about as short.
            self._pace.first_stride = min(self._stride, 2 * self._steps)

    def _by_sweep(self, log: Array) -> list[float]:
        """Whole sweeps are added up at once, so no mean depends on where calls ended."""
        if self._steps_per_sweep == 1:
            return log.tolist()  # type: ignore[no-any-return]
        size, n_rows = self.job.batch_size, self.job.n_rows
        last, sweeps = (
            n_rows - (self._steps_per_sweep - 1) * size,
            log.reshape(-1, self._steps_per_sweep),
        )
        # Python's floats take infinities with no warning, and are quicker for the usual few.
        return [(size * sum(x[:-1]) + last * x[-1]) / n_rows for x in sweeps.tolist()]
