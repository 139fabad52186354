"""A compiled function means what the plain one means, and follows every change."""

import copy
import functools
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import xpmlp
from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    parameters,
    problem,
)
from xpmlp import MLP, SGD, Adam, DivergenceError, FormulaError, Random
from xpmlp.backend import to_numpy
from xpmlp.engines import traces

X, Y = problem("reals", outputs=5)
SCALE = 1.0


def net(seed=0, **options):
    return MLP([5, 6, 5], ["tanh", "identity"], **{"seed": seed, "dtype": "float64", **options})


@xpmlp.compile
def learn(q, adam, x, y, weight=1.0, *, xp):
    cache = q.forward(x)
    error = SCALE * weight * (cache.a[-1] - y)
    q.update(q.backward(cache, error / x.shape[0]), adam)
    return xp.sum(error * error) / 2 / x.shape[0]


def plain(function, *arguments, **options):
    return function.__wrapped__(*arguments, **options, xp=np)


def train(p, q, optimizer, x, random, xp):
    cache = p.forward(x)
    p.update(p.backward(cache, xp.sin(cache.a[-1]) / x.shape[0]), optimizer)
    return xp.mean(cache.a[-1])


def chain(p, q, optimizer, x, random, xp):
    first = p.forward(x)
    second = q.backprop(first.a[-1], x)
    q.update(second, optimizer)
    p.update(p.backward(first, second.dx), optimizer)
    return second.loss


def add_two(p, q, optimizer, x, random, xp):
    noise = random.normal((3, 5), "float64")
    total = p.backprop(x, 2 * x, xp.abs(x[:, 0])) + p.backprop(noise, noise)
    p.update(total, optimizer)
    return total.loss


def track(p, q, optimizer, x, random, xp):
    p.parameters = {k: w + 0.1 * (q.parameters[k] - w) for k, w in p.parameters.items()}
    return xp.sum(p.weights[0])


def edit(p, q, optimizer, x, random, xp):
    step = p.backprop(x + random.uniform(x.shape, "float64"), x)
    step.dw[0] *= 0.5
    p.weights[1] -= 0.1 * step.dw[1]
    p.update(step, optimizer)
    return xp.max(step.dw[0])


def read(p, q, optimizer, x, random, xp):
    rows = xp.take(xp.asarray(Y), random.integers(0, 22, 4), axis=0)
    return xp.sum(p.predict(x) * q.forward(x).a[-1]) + xp.sum(p.predict(rows))


MOVES = [train, chain, add_two, track, edit, read]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(MOVES), st.integers(0, 1), st.integers(0, 1), st.integers(0, 1)),
    min_size=1,
    max_size=3,
)


def assert_means_the_same(program, options, optimizer, where):
    @xpmlp.compile
    def step(nets, optimizer, data, *, random, xp):
        return [move(nets[p], nets[q], optimizer, data[x], random, xp) for move, p, q, x in program]

    nets, twins = ([net(i, **options, **at) for i in (0, 1)] for at in (where, REFERENCE))
    data, (random, twin) = {0: X, 1: Y[:7]}, (Random(3), Random(3))
    found = [step(nets, optimizer, data, random=random) for _ in range(3)]
    found += zip(*step.repeat(3, nets, optimizer, data, random=random), strict=True)
    expected = [plain(step, twins, optimizer, data, random=twin) for _ in range(6)]

    np.testing.assert_allclose(found, expected, 1e-8, 1e-10)
    for one, other in zip(nets, twins, strict=True):
        for a, b in zip(parameters(one), parameters(other), strict=True):
            np.testing.assert_allclose(a, b, 1e-8, 1e-10)
        assert_close(one.forward(X).a[-1], other.forward(X).a[-1], 1e-8)
    assert random.uniform() == twin.uniform()


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    PROGRAMS,
    st.sampled_from([{}, {"dropout": 0.3, "l2": 0.1}, {"normalization": "batch", "frozen": [1]}]),
    st.sampled_from([SGD(0.01), Adam(0.01, eps=0.01, ema=0.9, clip_norm=1.0)]),
)
@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_any_step_gives_what_the_plain_function_gives(engine, program, options, optimizer):
    pytest.importorskip("llvmlite")
    assert_means_the_same(program, options, optimizer, {"engine": engine})


def test_a_step_of_every_move_gives_the_same_everywhere(where):
    program = [(move, i % 2, 1 - i % 2, i // 3) for i, move in enumerate(MOVES[:-1])]
    assert_means_the_same(program, {"dropout": 0.3, "l2": 0.1}, Adam(0.01, eps=0.01), where)


def test_two_passes_add_up_to_one_pass_over_both_with_one_penalty():
    model = net(l2=0.3)
    halves = [model.backprop(X[rows], Y[rows]) for rows in (np.s_[:11], np.s_[11:])]
    whole, total = model.backprop(X, Y), sum(halves)
    penalty = 0.15 * sum(np.sum(w * w) for w in model.weights)
    slopes = [2 * dw - 0.3 * w for dw, w in zip(whole.dw, model.weights, strict=True)]
    assert_all_close([total.loss, *total.dw], [2 * whole.loss - penalty, *slopes], 1e-12)
    with pytest.raises(ValueError, match="two models"):
        whole + net().backprop(X, Y)


CHANGES = {
    "weights": lambda given, patch: given["q"].weights[0].fill(0.1),
    "rate": lambda given, patch: setattr(given["adam"], "learning_rate", 0.5),
    "optimizer": lambda given, patch: given.update(adam=xpmlp.RMSprop()),
    "state": lambda given, patch: setattr(given["q"], "optimizer_state", None),
    "frozen": lambda given, patch: setattr(given["q"], "frozen", [0]),
    "global": lambda given, patch: patch.setitem(globals(), "SCALE", 3.0),
    "number": lambda given, patch: given.update(weight=2.0),
    "integer": lambda given, patch: given.update(weight=2),
    "rows": lambda given, patch: given.update(x=X[:9], y=Y[:9]),
    "layout": lambda given, patch: given.update(x=np.asfortranarray(Y)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_at_the_next_call(name, monkeypatch):
    given = {"q": net(), "adam": Adam(), "x": X, "y": Y, "weight": 1.0}
    for _ in range(3):
        learn(**given)
    CHANGES[name](given, monkeypatch)
    twin = copy.deepcopy(given)
    assert_close(learn(**given), plain(learn, **twin), 1e-12)
    assert_all_close(parameters(given["q"]), parameters(twin["q"]), 1e-10)


def test_new_numbers_need_no_new_trace(monkeypatch):
    pytest.importorskip("llvmlite")

    @xpmlp.compile
    def sample(q, random, high, gain, *, xp):
        return gain * random.integers(0, high, 1000)

    sample(q := net(), Random(0), 3, 1.0)
    monkeypatch.delattr(traces, "_trace")
    assert np.unique(sample(q, Random(0), 5, 0.5)).tolist() == [0, 0.5, 1, 1.5, 2]


def test_a_model_or_a_generator_in_a_closure_is_refused_with_the_cure(where):
    outsider, random, before = net(**where), Random(0), parameters(net())
    for use in (
        lambda x: outsider.predict(x),
        lambda x: outsider.weights[0],
        lambda x: random.normal(),
    ):
        step = xpmlp.compile(lambda q, x, *, xp, use=use: use(x))
        with pytest.raises(FormulaError, match="Pass it as an argument"):
            step(net(**where), X)
    assert_same_bits(parameters(outsider), before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X * np.nan}, ValueError, r"x\[0, 0\] is nan"),
        ({"x": X[:, :4]}, FormulaError, r"takes an array of \(rows, 5\)"),
        ({"adam": SGD(1e308), "weight": 1e10}, DivergenceError, "no longer finite"),
    ],
)
@pytest.mark.parametrize("repeated", [False, True])
def test_a_call_that_fails_changes_nothing(change, error, message, repeated, where):
    given = {"q": net(**where), "adam": SGD(0.01), "x": X, "y": Y, "weight": 1.0}
    learn(**given), learn(**given)
    before = parameters(given["q"])
    with pytest.raises(error, match=message):
        learn.repeat(5, **given | change) if repeated else learn(**given | change)
    assert_same_bits(parameters(given["q"]), before)


def test_a_repeat_that_diverges_late_changes_nothing(where):
    before = parameters(q := MLP([5, 5], dtype="float64", **where))
    with pytest.raises(DivergenceError, match=r"in step 1\d\d"):
        learn.repeat(400, q, SGD(100.0), X, Y)
    assert_same_bits(parameters(q), before)
    assert q.optimizer_state is None


def test_a_label_out_of_range_is_named_and_not_trained_on(where):
    step = xpmlp.compile(lambda q, x, y, *, xp: q.update(q.backprop(x, y), SGD()))
    with pytest.raises(ValueError, match=r"y\[0\] is 3"):
        step(MLP([5, 3], ["softmax"], **where), X, np.full(22, 3))


def test_ctrl_c_ends_a_repeat_and_keeps_its_steps():
    def interrupt():
        while q._held.optimizer is None:
            time.sleep(0.01)
        time.sleep(0.5)
        signal.raise_signal(signal.SIGINT)

    learn.repeat(2, net(), SGD(1e-9), X, Y)
    q = net()
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        learn.repeat(10**12, q, SGD(1e-9), X, Y)
    assert int(q.optimizer_state["t"]) > 1


def test_one_seed_draws_the_same_everywhere_and_each_draw_is_new(where):
    def draws(q, random, *, xp):
        return (
            random.uniform((4, 6)),
            random.integers(-3, 4, 500),
            random.normal(),
            random.normal(),
        )

    found = xpmlp.compile(draws)(net(**where), Random(2**40))
    outside = draws(None, Random(2**40, where["backend"]), xp=None)
    expected = draws(None, Random(2**40), xp=np)

    assert_all_close([*found, *outside], expected * 2, 1e-6)
    assert set(to_numpy(found[1])) == set(range(-3, 4))
    assert expected[2] != expected[3] != Random(0).normal()


def test_lbfgs_solves_a_least_squares_problem_and_spares_frozen_layers(where):
    pytest.importorskip("scipy")

    def objective(q, x, y, *, xp):
        step = q.backprop(x, y)
        return step.loss, step

    model = net(frozen=[0], **where)
    hidden, before = np.c_[model.hidden_activations(X)[0], np.ones(22)], parameters(model)
    losses = xpmlp.lbfgs(objective, model, X, Y, iterations=100, tolerance=1e-9)

    best = np.linalg.lstsq(hidden, Y)[0]
    assert_all_close(parameters(model), [before[0], best[:-1], before[2], best[-1]], 1e-5)
    assert losses == sorted(losses, reverse=True)
    assert_close(losses[-1], model.backprop(X, Y).loss, 1e-12)


def test_equal_results_are_separate_arrays(where):
    def step(q, target, *, xp):
        target.parameters = {k: 2 * w for k, w in q.parameters.items()}
        return 2 * q.weights[0], 2 * q.weights[0]

    q, target, compiled = net(**where), net(1, **where), xpmlp.compile(step)
    for _ in range(2):
        first, second = compiled(q, target)
        first[...] = 0
        assert_all_close([second, target.weights[0]], [2 * to_numpy(q.weights[0])] * 2, 0)


@pytest.mark.parametrize(
    "change", [lambda s: s.update(t=s["t"] + 1), lambda s: s["log"].append(1), dict.clear]
)
def test_changing_a_dict_or_list_that_it_was_given_is_refused(change, where):
    def step(q, x, s, *, xp):
        change(s)
        return q.predict(x)

    with pytest.raises(FormulaError, match="Return the new value"):
        xpmlp.compile(step)(net(**where), X, s := {"t": 0, "log": []})
    assert s == {"t": 0, "log": []}


@pytest.mark.filterwarnings("error")
def test_methods_numpy_scalars_frames_and_mappings_are_taken(where):
    class Agent:
        @xpmlp.compile
        def learn(self, q, x, rate, n, *, xp):
            for _ in range(n):
                q.update(step := q.backprop(x, x), SGD(rate))
            return step.loss

    pandas, q, expected = pytest.importorskip("pandas"), net(**where), net(**REFERENCE)
    Agent().learn(q, pandas.DataFrame(X), np.float64(0.25), np.int64(2))
    Agent().learn.repeat(2, q, X, np.float32(0.25), 1)
    Agent.learn(Agent(), expected, X, 0.25, 4, xp=np)
    found = xpmlp.compile(lambda q, *, xp: q.parameters)(q)
    assert_all_close(found.values(), expected.parameters.values(), 1e-12)


def squared_error(q, x, y, *, xp):
    step = q.backprop(x, y)
    return step.loss, step


def test_lbfgs_minimises_the_objective_as_decorated_on_every_mention_of_the_model():
    @functools.wraps(squared_error)
    def shifted(q, others, *, xp):
        return squared_error(others["net"], X, X + 10, xp=xp)

    xpmlp.lbfgs(shifted, q := MLP([5, 5], dtype="float64"), {"net": q})
    assert_close(q.predict(X), X + 10, 1e-6)


@pytest.mark.parametrize("options", [{"dropout": 0.5}, {"normalization": "batch"}])
def test_lbfgs_refuses_a_model_that_predicts_otherwise_than_it_trains(options, where):
    before = parameters(q := net(**where, **options))
    with pytest.raises(FormulaError, match="Leave out dropout, batch normalisation"):
        xpmlp.lbfgs(squared_error, q, X, Y)
    assert_same_bits(parameters(q), before)


@pytest.mark.parametrize("along", [[0.6, 0.8], [[0.0] * 5], [5], [-1]])
def test_along_takes_only_columns_and_arrays(along):
    with pytest.raises(FormulaError, match="Use columns from 0 to 4"):
        net().forward(X, along=along)


def test_an_action_out_of_range_is_numpys_error_and_changes_nothing():
    @xpmlp.compile
    def learn(net, sgd, x, action, *, xp):
        cache = net.forward(x)
        chosen = xp.take_along_axis(cache.a[-1], action[:, None], axis=1)
        net.update(net.backward(cache, chosen + 0 * cache.a[-1]), sgd)

    net = xpmlp.MLP([2, 3], seed=0)
    before = net.weights[0].copy()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        learn(net, xpmlp.SGD(0.1), np.ones((2, 2), np.float32), np.array([0, 3]))
    assert np.array_equal(net.weights[0], before)
