"""The factor of each schedule, and the steps that `fit` takes with it."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.helpers import assert_all_close, assert_close, classifier, parameters, problem
from xpmlp import MLP, SGD, AdamW
from xpmlp.backend import NUMPY
from xpmlp.maths.schedules import SCHEDULES, Cosine, OneCycle, Schedule, StepDecay, WarmUp

# The factor at some epochs out of 30.
BY_HAND = {
    Cosine(): {0: 1, 10: 0.75, 15: 0.5, 20: 0.25, 30: 0, 45: 0},
    Cosine(0.2): {0: 1, 15: 0.6, 30: 0.2, 60: 0.2},
    StepDecay(): {0: 1, 9.99: 1, 10: 0.1, 29: 0.01},
    StepDecay(2.5, 0.5): {2: 1, 2.5: 0.5, 7.5: 0.125},
    WarmUp(): {0: 0.01, 2.5: 0.505, 5: 1, 30: 1},
    WarmUp(6, "cosine", 0): {0: 0, 3: 0.5, 6: 1, 14: 0.75, 18: 0.5, 30: 0},
    WarmUp(40, "cosine", 0): {10: 0.25, 30: 0.75},
    OneCycle(): {0: 0.04, 3: 0.28, 9: 1, 16: 0.75, 30: 0, 40: 0},
    OneCycle(0.5, 0.2, 0.1): {7.5: 0.6, 15: 1, 22.5: 0.55, 30: 0.1},
}


def factors(schedule, at, epochs, backend=NUMPY):
    at, epochs = (backend.asarray(np.asarray(value, float)) for value in (at, epochs))
    return schedule.factor(at, epochs, xp=backend.xp)


@pytest.mark.parametrize("schedule", BY_HAND, ids=str)
def test_factors_are_those_worked_by_hand(schedule, backend):
    at, expected = zip(*BY_HAND[schedule].items(), strict=True)
    assert_close(factors(schedule, at, 30, backend), np.array(expected), 1e-15)


@pytest.mark.parametrize("schedule", [*SCHEDULES, WarmUp(4, StepDecay(3, 0.5))], ids=str)
def test_fit_scales_every_step_and_starts_the_schedule_anew_in_each_call(schedule, where):
    # Far below its target, the bias has a gradient of -1: it adds up the learning rates.
    net = MLP([1, 1], loss="absolute_error", dtype="float64", seed=0, **where)
    x, y, biases = np.zeros((5, 1)), np.full(5, 1e3), [0.0]
    options = {"optimizer": SGD(0.5), "epochs": 12, "batch_size": 2, "schedule": schedule}

    net.fit(x, y, **options, callbacks=[lambda net, _: biases.append(parameters(net)[1][0])])
    net.fit(x, y, **options)

    rates = 0.5 * factors(SCHEDULES.get(schedule, schedule), np.arange(36) / 3, 12)
    assert_close(np.diff(biases), rates.reshape(12, 3).sum(axis=1), 1e-13)
    assert_close(net.biases[0], [2 * rates.sum()], 1e-13)


@dataclass(frozen=True)
class Half(Schedule):
    def factor(self, epoch, epochs, *, xp):
        return xp.full_like(epoch, 0.5)


@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_a_new_schedule_is_one_class_and_scales_weight_decay_too(kind, where):
    scheduled, plain = classifier(**where), classifier(**where)
    scheduled.fit(*problem(), optimizer=kind(0.1, weight_decay=0.5), epochs=3, schedule=Half())
    plain.fit(*problem(), optimizer=kind(0.05, weight_decay=0.5), epochs=3)

    assert parameters(scheduled)[0].dtype == np.float32
    assert_all_close(parameters(scheduled), parameters(plain), 1e-5)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Cosine, "final", -1),
        (StepDecay, "every", 0),
        (StepDecay, "gamma", 0),
        (WarmUp, "epochs", 0),
        (WarmUp, "start", float("nan")),
        (WarmUp, "then", "linear"),
        (OneCycle, "peak", 0),
        (OneCycle, "peak", 1),
    ],
)
def test_a_bad_setting_is_refused(kind, name, value):
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        kind(**{name: value})


@pytest.mark.parametrize("schedule", ["linear", Cosine, 0.5])
def test_what_is_not_a_schedule_is_refused_with_the_choices(schedule):
    with pytest.raises(ValueError, match="one of: cosine, step, warm_up, one_cycle"):
        classifier().fit(*problem(), schedule=schedule)
