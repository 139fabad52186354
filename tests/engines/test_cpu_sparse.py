"""Sparse products and dropout, held to the dense reference in poisoned, fenced memory."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.jobs import fenced
from tests.engines.test_cpu_networks import WIDTHS, Experiment, assert_matches_reference
from tests.helpers import assert_same_bits, problem
from xpmlp import SGD, Adam

sparse = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.usefixtures("cpu", "guarded")


def with_sparse_input(experiment):
    x = sparse.csr_array(experiment.x)
    x.data, x.indices = fenced(x.data), fenced(x.indices)
    return replace(experiment, x=x)


def thinned(sizes, n_rows, filled, batch_size, optimizer, **model):
    """An experiment whose input is mostly zeros, and whose first row is all zeros."""
    x, y = problem("reals", n_rows, sizes[0], sizes[-1])
    x[0] = x[np.random.default_rng(0).random(x.shape) >= filled] = 0
    activations = ["tanh"] * (len(sizes) - 2) + ["identity"]
    fit = {"optimizer": optimizer, "epochs": 2, "batch_size": batch_size}
    return Experiment(sizes, activations, model, x.astype(model["dtype"]), y, fit)


@st.composite
def experiments(draw):
    n_rows = draw(st.integers(1, 70) | st.just(301))
    return thinned(
        [draw(WIDTHS), *draw(st.lists(WIDTHS, min_size=1, max_size=2))],
        n_rows,
        draw(st.sampled_from([0.2, 0.02, 1.0, 0.0])),
        draw(st.none() | st.integers(-(-n_rows // 4), n_rows)),
        draw(st.sampled_from([SGD(0.01), Adam(eps=0.01)])),
        dtype=draw(st.sampled_from(["float32", "float64"])),
        dropout=draw(st.sampled_from([0.0, 0.6])),
    )


@settings(max_examples=10)
@given(experiments())
def test_any_sparse_input_matches_the_dense_reference_with_the_same_bits_on_any_threads(
    eager_threads, experiment
):
    thin = with_sparse_input(experiment)
    alone = thin.outcome(engine="compiled", n_threads=1)
    assert_matches_reference(experiment, alone)
    assert_same_bits(thin.outcome(engine="compiled", n_threads=3), alone)


@pytest.mark.parametrize("sizes", [[1, 1], [1, 17, 2], [9001, 1, 2], [9001, 100, 2]], ids=str)
def test_the_narrowest_and_widest_layers_match_the_dense_reference(sizes):
    experiment = thinned(sizes, 90, 0.5 / sizes[0] ** 0.5, 64, SGD(0.01, 0.9), dtype="float64")
    outcome = with_sparse_input(experiment).outcome(engine="compiled", n_threads=2)
    assert_matches_reference(experiment, outcome)
