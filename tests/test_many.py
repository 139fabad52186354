"""`fit_many` gives each network what its own `fit` would."""

import copy
import signal

import numpy as np
import pytest

import xpmlp
from tests.helpers import assert_same_bits, classifier, parameters, problem, regressor, row_weights
from xpmlp import MLP, SGD, Adam
from xpmlp.model import members

X, Y = problem()


@pytest.mark.parametrize("n_threads", [1, 3])
def test_each_network_ends_with_the_bits_and_history_of_its_own_fit(n_threads, where):
    options = {"n_threads": n_threads, **where}
    nets = [classifier(seed=i, l2=i / 10, dropout=0.1 + i / 10, **options) for i in range(3)]
    nets.append(MLP([5, 4, 4, 3], loss="cross_entropy", seed=0, **options))
    twins, rng, s = copy.deepcopy(nets), np.random.default_rng(0), row_weights()
    rows, held = ([rng.integers(22, size=size + i) for i in range(4)] for size in (15, 5))
    own = {"optimizer": [Adam(0.3 / (1 + i)) for i in range(4)], "patience": [1, 2, 3, None]}
    shared = {"epochs": 12, "batch_size": 8, "callbacks": [lambda net, history: None]}

    given = map(where["backend"].asarray, (X, Y))
    histories = xpmlp.fit_many(
        nets, *given, rows=rows, validation_rows=held, sample_weight=s, **own, **shared
    )

    for i, (twin, mine, theirs) in enumerate(zip(twins, rows, held, strict=True)):
        data = {"sample_weight": s[mine], "validation_data": (X[theirs], Y[theirs], s[theirs])}
        assert (
            twin.fit(X[mine], Y[mine], **data, **{k: x[i] for k, x in own.items()}, **shared)
            == histories[i]
        )
        assert_same_bits(parameters(nets[i]), parameters(twin))
    assert len({len(history.loss) for history in histories}) > 1
    assert_same_bits(xpmlp.predict_many(nets, X), [twin.predict(X) for twin in twins])


def test_a_run_of_rows_is_not_copied():
    x = np.arange(600.0).reshape(300, 2)
    for rows in np.arange(5, 256, dtype=np.uint8), np.array([4, 6, 5, 7]), np.array([2, 1]):
        np.testing.assert_array_equal(taken := members._taken(x, rows), x[rows])
        assert np.shares_memory(taken, x) == (len(rows) > 4)


def test_one_that_diverges_is_rolled_back_and_marked_and_the_rest_go_on(where):
    nets = [regressor(**where) for _ in range(3)]
    with pytest.warns(RuntimeWarning, match=r"1 of 3 networks diverged.*\[1\]"):
        histories = xpmlp.fit_many(nets, *problem("reals"), optimizer=[SGD(), SGD(1e9), SGD()])
    assert [(x.diverged, len(x.loss) == 30) for x in histories] == [(0, 1), (1, 0), (0, 1)]
    assert_same_bits(parameters(nets[1]), parameters(regressor()))


@pytest.mark.parametrize("n_threads", [1, 2])
def test_ctrl_c_leaves_every_network_usable(n_threads):
    def interrupt(net, history):
        if len(history.loss) == 3:
            signal.raise_signal(signal.SIGINT)

    nets = [classifier(n_threads=n_threads) for _ in range(4)]
    with pytest.raises(KeyboardInterrupt):
        xpmlp.fit_many(nets, X, Y, epochs=10**9, callbacks=[[interrupt], [], [], []])
    assert int(nets[0].optimizer_state["t"]) >= 3
    assert nets[3].optimizer_state is None
    assert len(xpmlp.fit_many(nets, X, Y, epochs=1)) == 4


@pytest.mark.parametrize("error", [StopIteration, KeyboardInterrupt])
def test_a_callbacks_error_comes_out_as_it_is_even_beside_divergence(error, where):
    def fail(net, history):
        raise error

    def spoil(net, history):
        net._trainer.run.assign({"parameters": {"biases[0]": np.full(7, np.nan, "float32")}})

    with pytest.raises(error):
        classifier(**where).fit(X, Y, callbacks=[fail])
    with pytest.raises(error):
        xpmlp.fit_many([classifier(**where)], X, Y, callbacks=[spoil, fail])


def test_one_bar_counts_all_the_epochs(capsys, where):
    xpmlp.fit_many([classifier(**where), classifier(**where)], X, Y, epochs=[2, 5], progress=True)
    assert "epoch 7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nets": [classifier()] * 2}, "one model twice"),
        ({"optimizer": [Adam()]}, "optimizer has 1 entries"),
        ({"rows": [[0], [22]]}, r"rows\[1\] is not valid"),
        ({"rows": [Y > 0] * 2}, r"rows\[0\] is not valid"),
        ({"checkpoint": "net"}, "one checkpoint"),
        ({"y": Y[1:]}, "one entry for each row"),
        ({"x": X * np.nan}, "is nan"),
        ({"rate": 0.1}, "no argument 'rate'"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(change, message):
    given = {"nets": [classifier(), classifier()], "x": X, "y": Y} | change
    with pytest.raises((ValueError, TypeError), match=message):
        xpmlp.fit_many(**given)
    assert [net.optimizer_state for net in given["nets"]] == [None, None]


def test_the_example_finds_a_rate_between_the_extremes(tmp_path):
    example, _ = map(pytest.importorskip, ("examples.learning_rates", "llvmlite"))
    means = example.main(tmp_path / "plot.png")
    assert max(means[0], means[-1]) + 0.03 < means.max() > 0.95
