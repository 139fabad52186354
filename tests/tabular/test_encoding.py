"""Inputs stay bounded, and carry no row's own target."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from xpmlp.estimators.tabular.encoding import MOST_INDICATORS, learn_encoding


def encoded(v, *, category=False, y=None):
    variables, rows = np.array([v], float), np.arange(len(v))
    y = np.random.default_rng(0).normal(size=(len(v), 1)) if y is None else y
    encoding = learn_encoding(variables, [category], y, np.ones(len(v)))
    x = encoding.inputs(variables, rows)
    encoding.hide_own_targets(x, variables, rows, y, np.ones(len(v)))
    return encoding, x, y


@given(
    arrays(float, st.integers(1, 60), elements=st.floats(allow_infinity=False)),
    arrays(float, (1, 5), elements=st.floats(allow_infinity=False)),
)
def test_any_numbers_give_small_inputs(known, later):
    encoding, x, _ = encoded([0.0, *known])
    assert np.abs(x).max() <= 6
    assert np.abs(encoding.inputs(later, np.arange(5))).max() <= 6


def test_units_do_not_matter():
    v = np.random.default_rng(0).normal(size=300)
    for other in v * 1e-200, v * 1e200, v + 1e6:
        np.testing.assert_allclose(encoded(other)[1], encoded(v)[1], atol=1e-5)


def test_one_wild_value_does_not_flatten_the_rest():
    v = np.append(np.random.default_rng(0).normal(size=999), 1e12)
    assert 0.7 < encoded(v)[1][:-1, 0].std() < 1.1


def test_what_was_never_met_is_the_average():
    for v, category in (np.arange(100.0), False), (np.arange(100.0) % 20, True):
        encoding, _, _ = encoded(v, category=category)
        assert not encoding.inputs(np.array([[np.nan]]), np.arange(1)).any()


def test_a_hundred_thousand_levels_are_not_one_hot():
    encoding, x, _ = encoded(np.random.default_rng(0).permutation(200_000) // 2, category=True)
    assert x.shape[1] == MOST_INDICATORS + 1
    assert len(encoding.codes[0].keys) == 100_000


def test_a_mean_target_tells_of_its_level_and_not_of_its_row():
    rng = np.random.default_rng(0)
    v = rng.permutation(6000) // 3
    _, x, noise = encoded(v, category=True)
    assert abs(np.corrcoef(x[:, -1], noise[:, 0])[0, 1]) < 0.05
    _, x, signal = encoded(v, category=True, y=rng.normal(size=(2000, 1))[v])
    assert np.corrcoef(x[:, -1], signal[:, 0])[0, 1] > 0.9
