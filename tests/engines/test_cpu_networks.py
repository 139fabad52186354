"""The compiled engine is held to the reference on whatever networks Hypothesis draws."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.jobs import fenced
from tests.helpers import (
    HEADS,
    assert_all_close,
    assert_close,
    assert_same_bits,
    parameters,
    problem,
)
from xpmlp import MLP, SGD, Adam, AdamW, RMSprop
from xpmlp.maths.activations import ACTIVATIONS

pytestmark = pytest.mark.usefixtures("cpu", "guarded")

# Around the edges of vectors, panels and blocks of the sum.
WIDTHS = st.integers(2, 20) | st.sampled_from([1, 1, 3, 31, 32, 33, 48, 64, 65, 100, 129, 530])
# Adam divides by the gradient's size, so with a tiny eps it would magnify rounding near zero.
OPTIMIZERS = [SGD(0.05), SGD(0.05, 0.9), SGD(0.05, 0.9, True), Adam(eps=0.01), AdamW(eps=0.01)]
OPTIMIZERS += [RMSprop(eps=0.01), SGD(0.05, clip_norm=0.1), Adam(eps=0.01, clip_norm=1.0, ema=0.9)]


@dataclass
class Experiment:
    sizes: list
    activations: list
    model: dict
    x: np.ndarray
    y: np.ndarray
    fit: dict

    def outcome(self, **where):
        net = MLP(self.sizes, self.activations, seed=0, **self.model, **where)
        net.biases = [np.linspace(0.1, 0.6, width) for width in self.sizes[1:]]
        net.norms = {name: array + 0.3 for name, array in net.norms.items()}
        history = net.fit(self.x, self.y, validation_data=(self.x, self.y), **self.fit)
        assert history.engine == where["engine"]
        losses = np.array(history.loss + history.validation_loss)
        averaged = parameters(net.averaged()) if self.fit["optimizer"].ema else []
        return [*parameters(net), *averaged, net.predict(self.x), losses]


@st.composite
def more_parts(draw, sizes, activations, batch_size):
    """Arguments of `MLP`. For a residual connection, it makes two of the `sizes` the same."""
    residual = len(sizes) > 3 and draw(st.booleans())
    if residual:
        sizes[1] = sizes[2] = max(sizes[1:3])
    # Standardising two or three numbers magnifies rounding without bound.
    kinds = [None, *["layer"] * (min(sizes[1:-1], default=0) > 3), *["batch"] * (batch_size > 3)]
    frozen = draw(st.sets(st.integers(0, len(activations) - 1), max_size=1))
    return {"residual": residual, "normalization": draw(st.sampled_from(kinds)), "frozen": frozen}


@st.composite
def experiments(draw):
    last, loss, kind = draw(st.sampled_from(HEADS))
    names = st.sampled_from([name for name in ACTIVATIONS if name != "exp"])
    activations = [*draw(st.lists(names, max_size=3)), last]
    sizes = [draw(WIDTHS), *(max(draw(WIDTHS), 1 + (g == "softmax")) for g in activations)]
    n_rows = draw(st.integers(1, 70) | st.sampled_from([150, 601]))
    x, y = problem(kind, n_rows, sizes[0], sizes[-1])
    stored = draw(st.sampled_from(["float32", "float64", "uint8", "int16", "bool"]))
    x = x > 0 if stored == "bool" else np.abs(40 * x).astype(stored)
    dtype = draw(st.sampled_from(["float32", "float64"]))
    model = {"loss": loss, "dtype": dtype, "l2": draw(st.sampled_from([0, 0.01]))}
    if last == "exp":  # Otherwise it starts in the hundreds, and a few steps can diverge.
        y, model["init"] = np.minimum(y, 2), "small_normal"
    model["input_scale"] = 1 if stored == "bool" else 1 / 255
    batch_size = draw(st.none() | st.integers(-(-n_rows // 4), n_rows))
    model |= draw(more_parts(sizes, activations, min(batch_size or n_rows, n_rows)))
    weights = draw(st.sampled_from([None, np.linspace(0.5, 2, n_rows)]))
    optimizer = draw(st.sampled_from(OPTIMIZERS))
    fit = {"optimizer": optimizer, "epochs": 1, "batch_size": batch_size, "sample_weight": weights}
    return Experiment(sizes, activations, model, fenced(x), fenced(y), fit)


def assert_matches_reference(experiment, outcome):
    tolerance = 1e-5 if experiment.model["dtype"] == "float32" else 1e-12
    assert_all_close(outcome, experiment.outcome(engine="reference"), tolerance)


@settings(max_examples=25)
@given(experiments())
def test_any_network_matches_the_reference_with_the_same_bits_on_any_threads(
    eager_threads, experiment
):
    alone = experiment.outcome(engine="compiled", n_threads=1)
    assert_matches_reference(experiment, alone)
    assert_same_bits(experiment.outcome(engine="compiled", n_threads=3), alone)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "batch_size", "stored"),
    [
        ([5003, 3, 2], 301, None, "uint8"),  # Read in place, in chunks.
        ([5003, 3, 2], 31, 20, "float32"),  # Read in place, whole.
        ([9, 20, 3], 20_001, 19_000, "float64"),  # A huge batch, and chunks left empty.
        ([1100, 700, 600, 10], 700, 600, "float32"),  # Every sum is longer than a block of it.
        ([700, 600, 500, 10], 7, 3, "float32"),  # Too few rows to be worth a transpose.
    ],
)
def test_large_shapes_match_the_reference(sizes, n_rows, batch_size, stored):
    x, y = problem("labels", n_rows, sizes[0], sizes[-1])
    activations = ["tanh"] * (len(sizes) - 2) + ["softmax"]
    model = {"dtype": "float64", "input_scale": 1 / 255}
    fit = {"optimizer": SGD(0.05), "epochs": 2, "batch_size": batch_size}
    large = Experiment(sizes, activations, model, fenced(np.abs(40 * x).astype(stored)), y, fit)

    outcome = large.outcome(engine="compiled", n_threads=2)

    assert_matches_reference(large, outcome)
    assert_same_bits(large.outcome(engine="compiled", n_threads=1), outcome)


def test_a_very_deep_network_compiles():
    x, y = problem("reals")
    nets = [
        MLP([5] * 400 + [3], seed=0, dtype="float64", engine=e) for e in ("compiled", "reference")
    ]
    for net in nets:
        net.weights[:-1] = [np.eye(5)] * 399
        net.fit(x, y, optimizer=SGD(1e-4), epochs=1)
    assert_close(nets[0].predict(x), nets[1].predict(x), 1e-12)


@pytest.mark.parametrize("sizes", [[1, 20, 1], [37, 70, 3], [16_400, 3, 2]])
def test_many_rows_are_read_in_place_and_no_further(cpu, sizes):
    x = fenced(np.random.default_rng(0).standard_normal((1003, sizes[0]), np.float32))
    nets = [MLP(sizes, seed=0, engine=name) for name in ("compiled", "reference")]
    for net in nets:
        net.fit(x, np.ones((1003, sizes[-1])), optimizer=SGD(1e-4), epochs=1, batch_size=None)
    assert_close(*(net.predict(x) for net in nets), 1e-4)
