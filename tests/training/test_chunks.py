"""`fit` and `predict` on chunks."""

import re
import threading
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import xpmlp
from tests.helpers import assert_close, assert_same_bits, parameters, problem, row_weights
from tests.training.streams import EVERYTHING, assert_same_fit, cut, network
from xpmlp import SGD, DivergenceError
from xpmlp.engines import Launcher
from xpmlp.engines.pacing import Pacer

X, Y = problem(rows=50)
S = row_weights(50)
IN_TURN = {"epochs": 2, "batch_size": 8, "shuffle": False}
CHUNKS = cut([13, 0, 3, 2, 24], X, Y)


class Counted:
    def __init__(self, chunks):
        self.chunks, self.passes = chunks, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.chunks)


def test_chunks_train_as_one_array_does_with_every_option(where):
    held_out = problem(seed=1)
    net, whole = network(**where), network()
    options = {**IN_TURN, **EVERYTHING}
    history = net.fit(cut([13, 0, 3], X, Y, S), validation_data=cut([5], *held_out), **options)
    expected = whole.fit(X, Y, sample_weight=S, validation_data=held_out, **options)

    assert history.engine == where["engine"]
    assert_same_fit(net, history, whole, expected)
    assert_close(net.averaged().weights[0], whole.averaged().weights[0], 1e-12)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 20), max_size=8), st.integers(1, 60))
def test_where_chunks_end_changes_no_bit(sizes, batch_size):
    net, whole, options = network(), network(), IN_TURN | {"batch_size": batch_size}
    net.fit(cut(sizes, X, Y), **options)
    whole.fit(X, Y, **options)
    assert_same_bits(parameters(net), parameters(whole))


def test_chunks_of_many_sizes_share_one_run(monkeypatch):
    started, start = [], Launcher.compile
    monkeypatch.setattr(Launcher, "compile", lambda *a: started.append(a) or start(*a))
    network().fit(CHUNKS, epochs=3, batch_size=4)
    assert len(started) == 1


def test_a_chunk_of_another_dtype_is_not_rounded_to_that_of_the_first(where):
    x = np.concatenate([X[:13].astype(np.int64), X[13:]])
    net, whole = network(**where), network()
    history = net.fit([(x[:13].astype(np.int8), Y[:13]), (x[13:], Y[13:] * 1.0)], **IN_TURN)
    assert_same_fit(net, history, whole, whole.fit(x, Y, **IN_TURN))


@pytest.mark.parametrize("engine", ["reference", "compiled"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_sparse_chunks_train_as_dense_ones_do(engine, shuffle):
    x, options = np.where(X > 0.3, X, 0), IN_TURN | {"shuffle": shuffle}
    net, dense = network(engine=engine, input_scale=0.5), network(input_scale=0.5)
    history = net.fit(cut([13, 3], sparse.csr_array(x), Y), **options)
    assert_same_fit(net, history, dense, dense.fit(cut([13, 3], x, Y), **options))


def test_a_source_may_refill_one_buffer():
    def refilled():
        x, y = np.empty((10, 5)), np.empty(10, int)
        for x[:], y[:] in cut([10] * 4, X, Y):
            yield x, y

    net, whole = network(), network()
    assert_same_fit(net, net.fit(refilled, **IN_TURN), whole, whole.fit(X, Y, **IN_TURN))


def test_the_next_chunk_is_read_while_this_one_trains(monkeypatch):
    training, second_read, advance = threading.Event(), threading.Event(), Pacer.advance

    def chunks():
        yield X[:24], Y[:24]
        assert training.wait(10)
        second_read.set()
        yield X[24:], Y[24:]

    def waiting(*arguments):
        training.set()
        assert second_read.wait(10)
        return advance(*arguments)

    monkeypatch.setattr(Pacer, "advance", waiting)
    assert len(network().fit(chunks(), epochs=1, batch_size=8).loss) == 1


@pytest.mark.parametrize(
    ("options", "extra"), [({}, 0), ({"schedule": "cosine"}, 1), ({"class_weight": {0: 2}}, 1)]
)
def test_chunks_are_counted_first_only_if_an_option_needs_it(options, extra):
    network().fit(source := Counted(CHUNKS), epochs=3, **options)
    assert source.passes == 3 + extra


def test_epochs_may_differ_in_length_unless_they_were_counted():
    def growing():
        lengths.append(lengths[-1] + 10)
        yield X[: lengths[-1]], Y[: lengths[-1]]

    lengths = [0]
    assert len(network().fit(growing, epochs=3).loss) == 3
    with pytest.raises(ValueError, match="had 40 rows when they were counted, but now have 50"):
        network().fit(growing, epochs=3, schedule="cosine")


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [(0, np.nan, "x[45, 0] is nan"), (1, 7, "y[45] is 7"), (2, -1, "sample_weight[45] is -1.0")],
)
def test_a_bad_value_in_a_late_chunk_is_reported_with_its_row(part, value, message):
    arrays = [X.copy(), Y.copy(), S.copy()]
    arrays[part][45] = value
    with pytest.raises(ValueError, match=re.escape(f"{message}. That is row 5 of chunk 2.")):
        network().fit(cut([20, 20], *arrays), batch_size=8)


def test_a_bad_value_in_a_sparse_chunk_is_reported_with_its_row():
    x = X.copy()
    x[45, 2] = np.inf
    with pytest.raises(ValueError, match=re.escape("x[45, 2] is inf. That is row 5 of chunk 2.")):
        network().fit(cut([20, 20], sparse.csr_array(x), Y))


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError, ValueError])
def test_the_model_keeps_what_it_learnt_before_a_chunk_failed(error):
    def failing():
        yield X[:40], Y[:40]
        if error is ValueError:
            yield X[40:] * np.nan, Y[40:]
        raise error

    net, expected, threads = network(), network(), threading.active_count()
    with pytest.raises(error):
        net.fit(failing, **IN_TURN)
    expected.fit(X[:40], Y[:40], **IN_TURN | {"epochs": 1})

    assert_same_bits(parameters(net), parameters(expected))
    assert threading.active_count() == threads


def test_divergence_leaves_the_model_as_it_was():
    net = network()
    with pytest.raises(DivergenceError):
        net.fit(CHUNKS, optimizer=SGD(1e200), batch_size=4)
    assert_same_bits(parameters(net), parameters(network()))


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_callbacks_can_freeze_edit_and_stop(engine):
    def meddle(net, history):
        net.frozen, net.biases[1] = [0], net.biases[1] + 1
        return len(history.loss) == 2

    net, whole = network(engine=engine), network()
    options = IN_TURN | {"epochs": 5, "callbacks": [meddle]}
    assert_same_fit(net, net.fit(CHUNKS, **options), whole, whole.fit(X, Y, **options))


def test_a_shuffled_fit_resumes_to_the_same_bits(tmp_path):
    def crash(net, history):
        if len(history.loss) == 3:
            raise OSError

    options = {"epochs": 4, "batch_size": 8, "checkpoint": tmp_path / "net", **EVERYTHING}
    expected = (whole := network()).fit(CHUNKS, **options)
    with pytest.raises(OSError, match=r"^$"):
        network().fit(CHUNKS, callbacks=[crash], **options)
    net = xpmlp.load(tmp_path / "net")
    assert_same_fit(net, net.fit(CHUNKS, resume=True, **options), whole, expected, 0.0)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {}, "y is missing"),
        (X.tolist(), {}, "y is missing"),
        (iter(CHUNKS), {}, "can be read only once"),
        (iter(CHUNKS), {"epochs": 1, "schedule": "cosine"}, "can be read only once"),
        (CHUNKS, {"batch_size": None}, "With chunks, pass a number"),
        (CHUNKS, {"sample_weight": S}, "Yield (x, y, sample_weight)"),
        (CHUNKS, {"validation_data": iter(CHUNKS)}, "validation_data's chunks come from"),
        (CHUNKS, {"comm": "world"}, "comm='world' is not valid"),
        (lambda: [], {}, "x gave no rows"),
        ([X, X], {}, "Yield (x, y) or"),
        ([(X, Y, 0 * S)], {}, "sample_weight is 0 for every row"),
        ([(X[:9], Y[:9]), (X[:, :4], Y)], {}, "chunk 1's x has 4 features"),
        ([(X[:9], Y[:9]), (X, Y[:3])], {}, "chunk 1's y has shape (3,)"),
        ([(X[:9], Y[:9]), (X, Y, S)], {}, "Make them alike"),
        ([(X[:9], Y[:9]), (X, np.eye(3)[Y])], {}, "Make them alike"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(x, options, message):
    net = network()
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        net.fit(x, **options)
    assert_same_bits(parameters(net), parameters(network()))


@pytest.mark.parametrize(
    "chunks",
    [
        lambda: CHUNKS,
        lambda: tuple((x.tolist(), y.tolist()) for x, y in CHUNKS if len(x)),
        lambda: deque(X.tolist()),
        lambda: (x for x, _ in CHUNKS),
        lambda: [sparse.csr_array(x) for x, _ in CHUNKS],
        lambda: lambda: (x.tolist() for x, _ in CHUNKS if len(x)),
    ],
)
def test_predict_joins_the_results_of_chunks(chunks, where):
    net = network(**where)
    assert_close(net.predict(chunks()), net.predict(X), 1e-12)
    assert (net.classify(chunks()) == net.classify(X)).all()


def test_no_chunks_give_no_predictions():
    assert network().predict(iter([])).shape == (0, 3)


def test_a_pair_is_not_taken_for_two_chunks_of_x():
    with pytest.raises(ValueError, match=r"x has shape \(2, 50, 5\)"):
        xpmlp.MLP([5, 2, 5]).predict((X, X))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([(X, Y)], {}, "y is missing"),
        ([[X[:25], X[25:]], Y], {}, r"x has shape \(2, 25, 5\)"),
        ([lambda: CHUNKS, Y], {}, "x is chunks, so leave out y"),
        ([[]], {}, "x gave no rows"),
        ([iter(cut([5], X, Y, S))], {"epochs": 1}, "so does the count that a schedule, weights"),
        ([X, Y], {"validation_data": (X,)}, r"Pass \(x, y\)"),
    ],
)
def test_a_slip_in_passing_chunks_is_named(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        network().fit(*arguments, **options)
