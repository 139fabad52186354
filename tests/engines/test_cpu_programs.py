"""The compiler knows no network: any pure function of the right form runs, in the right order."""

import numpy as np
import pytest

from tests.engines.jobs import run, start
from tests.helpers import assert_close, problem
from xpmlp import SGD, EngineError
from xpmlp.backend import NUMPY
from xpmlp.engines import Launcher, trees
from xpmlp.engines.interface import Job
from xpmlp.engines.traces import FlatProgram
from xpmlp.maths.activations import Identity, Tanh
from xpmlp.maths.layers.base import Layer
from xpmlp.maths.layers.containers import Residual
from xpmlp.maths.layers.dense import Activate, Dense
from xpmlp.maths.layout import lay_out
from xpmlp.maths.losses import SquaredError
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.training.steps import Train

pytestmark = pytest.mark.usefixtures("guarded", "eager_threads")

RNG = np.random.default_rng(0)
X, W, V = RNG.normal(size=(45, 19)), RNG.normal(size=(19, 19)), RNG.normal(size=19)


def assert_engines_agree(program, data, state):
    options = {"batch_size": 20, "sweeps": 2, "n_threads": 3}
    expected = run(program, data, state, engine="reference", **options)
    actual = run(program, data, state, engine="compiled", **options)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(actual[name], value, 1e-12)


def clipped_step(xp, x, w, v):
    dw = x.T @ xp.tanh(x @ w + v)
    return {"w": w - dw / xp.maximum(xp.sqrt(xp.sum(dw * dw)), 1.0)}


PROGRAMS = {
    "clipping by norm": clipped_step,
    "state read whole, then replaced": lambda xp, x, w, v: {
        "w": xp.tanh(w @ w),
        "v": v * w.shape[0],
    },
    "transposed in place": lambda xp, x, w, v: {"w": w.T},
    "both transposed": lambda xp, x, w, v: {"w": xp.tanh(w.T @ (2 * w).T)},
    "rows to a vector": lambda xp, x, w, v: {"v": xp.sum(w, axis=1) + xp.max(x, axis=0)},
    "a vector as a column": lambda xp, x, w, v: {"w": w * v[:, None] + xp.reshape(v, (1, -1))},
    "old state in a result": lambda xp, x, w, v: {"v": v + 1, "r": x * v, "log": xp.sum(v)},
    "a vector of results": lambda xp, x, w, v: {"r": xp.mean(x - xp.mean(x, axis=0), axis=1)},
    "rows counted from the end": lambda xp, x, w, v: {
        "r": xp.take(w, xp.astype(xp.abs(xp.sum(x, axis=1)), xp.int32) % 19 - 19, axis=0),
    },
    "entries of a vector, with no axis": lambda xp, x, w, v: {
        "r": xp.take(v, xp.astype(xp.abs(xp.sum(x, axis=1)), xp.int32) % 38 - 19),
    },
    "a float power of bytes": lambda xp, x, w, v: {
        "r": xp.astype(xp.abs(50 * x), xp.uint8) ** 2.0 + xp.astype(xp.abs(x), xp.uint8) ** 3.0,
    },
    "rows of the state": lambda xp, x, w, v: {
        "r": xp.take(w, xp.astype(xp.abs(xp.sum(x, axis=1)), xp.int32) % 19, axis=0),
        "w": w + 1,
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_it_does_on_the_reference_engine(name):
    def program(values, batch, *, xp):
        return PROGRAMS[name](xp, batch.rows_of(values["x"]), values["w"], values["v"])

    assert_engines_agree(program, {"x": X}, {"w": W, "v": V})


def test_two_states_can_swap():
    def program(values, batch, *, xp):
        return {"a": values["b"], "b": values["a"]}

    swapped = run(program, {"x": X}, {"a": W, "b": 2 * W}, engine="compiled")
    assert (swapped["a"] == 2 * W).all()
    assert (swapped["b"] == W).all()


def test_an_index_out_of_range_reads_the_last_row():
    def program(values, batch, *, xp):
        return {"r": xp.take(values["x"], 10**12 * (2 * batch.positions - 45), axis=0)}

    assert (run(program, {"x": X}, engine="compiled")["r"] == X[-1]).all()


def test_take_from_a_matrix_with_no_axis_is_not_taken_for_rows():
    def program(values, batch, *, xp):
        return {"r": xp.take(values["x"], batch.positions)}

    with pytest.raises(EngineError, match="axis=0"):
        run(program, {"x": X}, engine="compiled")


def test_assigned_state_is_used_by_the_next_step_and_the_rest_is_kept():
    def program(values, batch, *, xp):
        return {"w": values["w"] + values["v"], "v": 2 * values["v"]}

    job = Job(program, {"x": X}, {"w": W, "v": V}, 45, 45)
    started = start(job, Launcher(NUMPY, "compiled"))
    started.advance(1)
    earlier = started.state(["v"])
    started.assign({"v": V[::-1]})
    started.advance(2)

    assert earlier.keys() == {"v"}
    assert_close(earlier["v"], 2 * V, 0)
    assert_close(started.state()["w"], W + V + 3 * V[::-1], 1e-15)


class Centre(Layer):
    """Subtracts the batch's mean, and keeps a running mean as untrained state."""

    untrained = ("mean",)

    def init(self, n_inputs, rng):
        return {"mean": np.zeros(n_inputs)}

    def forward(self, x, p, context, *, xp):
        context.keep("mean", 0.9 * p["mean"] + 0.1 * xp.mean(x, axis=0))
        return x - xp.mean(x, axis=0), None

    def backward(self, dy, saved, p, *, xp):
        return dy - xp.mean(dy, axis=0), {}


def test_new_layers_compile_with_no_change_to_the_compiler():
    layers = Dense(5), Residual((Dense(5), Activate(Tanh()), Centre())), Dense(3)
    layout = lay_out(layers, 5, frozen=[0])
    network = Network(layers, layout, Identity(), SquaredError(), l2=0.1, dtype="float64")
    state = {"parameters": {p.name: RNG.normal(size=p.shape) for p in layout.parameters}}
    state |= {"optimizer": OptimizerState(None, np.asarray(0), {}, {}), "seed": np.asarray(0)}
    x, y = problem("reals", rows=45)

    program = FlatProgram(Train(network, SGD(0.05)), state)
    assert_engines_agree(program, {"x": x, "y": y}, trees.flatten(state))
