"""A run is driven in short calls, whose length never shows in the results."""

import numpy as np
import pytest

from tests.helpers import assert_close
from xpmlp.engines import pacing
from xpmlp.engines.interface import Job


class SteadyRun:
    """Steps take a fixed time on a clock of its own, and step i has the loss 1 / (i + 1)."""

    def __init__(self, seconds_per_step):
        self.seconds_per_step, self.calls = seconds_per_step, []
        self.steps = self.read = 0

    def advance(self, steps):
        self.steps += steps
        self.calls.append(steps * self.seconds_per_step)

    def logs(self):
        first, self.read = self.read, self.steps
        return {"loss": 1 / (np.arange(first, self.steps) + 1)}


def drive(seconds_per_step, sweeps, monkeypatch):
    run = SteadyRun(seconds_per_step)
    monkeypatch.setattr(pacing, "perf_counter", lambda: run.steps * seconds_per_step)
    pacer = pacing.Pacer(Job(None, {}, {}, n_rows=10, batch_size=4), run)
    losses = []
    pacer.advance(sweeps, lambda: losses.extend(pacer.means().get("loss", ())))
    return run, losses + pacer.means().get("loss", [])


@pytest.mark.parametrize("seconds_per_step", [1e-4, 3e-3, 0.04])
def test_python_gets_control_about_ten_times_a_second(seconds_per_step, monkeypatch):
    run, _ = drive(seconds_per_step, 1000, monkeypatch)

    assert run.steps == 3000
    assert 0.05 < min(run.calls[1:-1]) <= max(run.calls) < 0.11


def test_losses_do_not_depend_on_where_calls_end(monkeypatch):
    slow, medium, fast = (drive(seconds, 20, monkeypatch)[1] for seconds in (5, 0.019, 1e-9))

    assert slow == medium == fast
    assert_close(slow, (1 / np.arange(1, 61)).reshape(20, 3) @ [0.4, 0.4, 0.2], 1e-15)
