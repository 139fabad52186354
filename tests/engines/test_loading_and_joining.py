"""A run can move to other rows, and two runs on the CPU can share their state."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engines.jobs import start
from tests.helpers import assert_close
from xpmlp.backend import NUMPY
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job

X = np.arange(30.0).reshape(10, 3)
STATE = {"a": np.zeros(3), "w": np.ones((2, 3)), "b": np.zeros(3)}


def add_rows(values, batch, *, xp):
    x = batch.rows_of(values["x"])
    return {"a": values["a"] + xp.sum(x, axis=0), "r": 2 * x}


def double(values, batch, *, xp):
    return {"a": 2 * values["a"]}


ADD, DOUBLE = Job(add_rows, {"x": X}, STATE, 10, 4), Job(double, {}, STATE, 1, 1)


def compiled(job):
    pytest.importorskip("llvmlite")
    return start(job, Launcher(NUMPY, "compiled"))


def test_a_loaded_run_keeps_its_state_and_starts_at_the_first_new_row(where):
    move = where["backend"].asarray
    job = replace(ADD, data={"x": move(X[:3])}, state={"a": move(STATE["a"])}, n_rows=3)
    run = start(job, Launcher(**where))
    run.advance(1)
    run.load(replace(job, data={"x": move(X[3:])}, n_rows=7))
    run.advance(2)

    assert run.steps == 2
    assert_close(run.peek("a"), X.sum(axis=0), 0)
    assert_close(run.results()["r"], 2 * X[3:], 0)


@pytest.mark.parametrize(
    "change",
    [
        {"data": {"x": X[:, :2]}},
        {"data": {"x": X.astype("float32")}},
        {"data": {}},
        {"n_rows": 11},
        {"batch_size": 5},
    ],
)
def test_rows_that_the_kernels_were_not_made_for_are_refused(change):
    with pytest.raises(ValueError, match="cannot load"):
        compiled(ADD).load(replace(ADD, **change))


def test_joined_runs_see_each_others_steps_and_later_runs_do_not():
    host, guest = compiled(ADD), compiled(DOUBLE)
    guest.join(host)
    for run in host, guest, host:
        run.advance(1)
    del guest, run
    compiled(DOUBLE).advance(1)

    assert_close(host.peek("a"), 2 * X[:4].sum(axis=0) + X[4:8].sum(axis=0), 0)


def test_a_run_whose_state_lies_differently_keeps_its_own():
    host, guest = compiled(ADD), compiled(replace(DOUBLE, state=dict(reversed(STATE.items()))))
    guest.join(host)
    host.advance(1)
    assert not guest.peek("a").any()


def test_a_span_holds_what_was_asked_for_and_nothing_else():
    run = compiled(ADD)
    run.span(["w", "b"])[:] = 7

    assert [set(x.flat) for x in run.state().values()] == [{0}, {7}, {7}]
    assert run.span(["a", "b"]) is None
