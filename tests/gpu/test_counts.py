"""How often the host launches and waits, by the software card's counts, and where "auto" trains."""

import numpy as np
import pytest

import xpmlp
from tests.formulas import Sine
from tests.helpers import CUDA, assert_all_close, classifier, parameters, problem
from xpmlp.engines import pacing
from xpmlp.model import placing

X, Y = problem(rows=64)


@pytest.fixture(autouse=True)
def _quick_card(monkeypatch):
    """Work that a GPU would finish at once must not look slow enough to show progress for."""
    monkeypatch.setattr(pacing, "perf_counter", lambda: 0.0)


def added_by_ten_epochs(card, net, **options):
    counts = []
    for epochs in 2, 2, 12:
        with card.counting() as counted:
            net.fit(X, Y, epochs=epochs, batch_size=8, **options)
        counts.append(np.array([counted.launches, counted.waits]))
    return counts[2] - counts[1]


@pytest.mark.parametrize(
    "options", [{}, {"patience": 99}, {"callbacks": [lambda *_: None]}], ids=str
)
def test_the_host_waits_at_most_twice_in_a_validated_epoch(options, software_card):
    _, waits = added_by_ten_epochs(
        software_card, classifier(**CUDA), validation_data=(X, Y), **options
    )
    assert waits <= 2 * 10


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize("on_card", [False, True])
def test_the_host_waits_at_most_twice_in_a_predict(rows, on_card, software_card, cupy):
    net, x = classifier(**CUDA), (cupy if on_card else np).asarray(problem(rows=rows)[0])
    net.predict(x)
    with software_card.counting() as counted:
        net.predict(x)
    assert counted.waits <= 2


def test_the_reference_engine_shuffles_once_for_many_steps(software_card):
    net = classifier(backend="cupy", engine="reference")
    shuffled, _ = added_by_ten_epochs(software_card, net)
    in_turn, _ = added_by_ten_epochs(software_card, net, shuffle=False)
    assert shuffled < 1.25 * in_turn


@pytest.fixture
def _any_fit_is_large(cupy, monkeypatch):
    monkeypatch.setattr(placing, "LEAST_FLOPS", 6 * 66 * 64 * 2)
    monkeypatch.setattr(placing, "LEAST_FLOPS_A_STEP", 6 * 66 * 32)


@pytest.mark.usefixtures("_any_fit_is_large")
def test_auto_takes_a_large_fit_to_the_card_and_shows_only_numpys_arrays(cupy):
    seen, net, expected = [], classifier(), classifier(backend="numpy")
    options = {
        "epochs": 2,
        "snapshots": 1,
        "callbacks": [lambda net, _: seen.append(net.weights[0])],
    }
    history, _ = net.fit(X, Y, **options), expected.fit(X, Y, **options)

    assert (history.backend, history.engine) == ("cupy:0", "compiled")
    shown = *seen, *net.weights, *net.optimizer_state.values(), *history.snapshots[1].values()
    assert set(map(type, shown)) == {np.ndarray}
    assert_all_close(parameters(net), parameters(expected), 1e-5)


@pytest.mark.usefixtures("_any_fit_is_large")
@pytest.mark.parametrize(
    ("model", "fit"),
    [
        ({}, {"epochs": 1}),
        ({}, {"batch_size": 16}),
        ({"dtype": "float64"}, {}),
        ({"engine": "reference"}, {}),
        ({"backend": "numpy"}, {}),
        ({"activations": [Sine(), "softmax"]}, {}),
    ],
    ids=str,
)
def test_auto_leaves_any_other_fit_on_the_host(model, fit, cupy):
    net = xpmlp.MLP([5, 7, 3], loss="cross_entropy", **model)
    assert net.fit(X, Y, **{"epochs": 2, **fit}).backend == "numpy"


@pytest.mark.usefixtures("_any_fit_is_large")
def test_auto_takes_an_estimators_large_fit_to_the_card(software_card):
    pytest.importorskip("sklearn")
    model = xpmlp.MLPClassifier((7,), n_iter_no_change=2, tol=9, random_state=0)
    with software_card.counting() as counted:
        model.fit(X.astype("float32"), Y)
    assert (counted.launches > 0, type(model.coefs_[0])) == (True, np.ndarray)
