"""The estimators beside scikit-learn's: the same calls, with only the import changed."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from statistics import geometric_mean
from time import perf_counter

import numpy as np

from benchmarks.race import Race, Table
from benchmarks.tasks import finish
from benchmarks.workloads import Problem, Workload

TOLERANCE = 1e-3


def report(workloads: Sequence[Workload], race: Race) -> list[str]:
    """Print the tables, and return a line for each case where the two reached different losses."""
    race, faults = race.among(lambda peer: peer.library == "sklearn"), []

    def add(table: Table, label: str, case: tuple, per: int = 1) -> None:
        ours, *peers = (c.run(loss_after, case) for c in race.contenders[:2])
        faults.extend(
            f"{label}: {ours} and {x}" for x in peers if not abs(ours / x - 1) < TOLERANCE
        )
        table.add(label, race.best(time_case, case), per)

    for dtype in "float32", "float64":
        table = Table(f"MLPClassifier.fit, {dtype}, µs a step", race)
        for workload in workloads:
            add(table, str(workload), (fit_epochs, workload, dtype), workload.steps)
        if table.ratios:
            print(f"Geometric mean {geometric_mean(table.ratios):.2f}x")
    table = Table("Estimators, µs a call", race)
    for label, case in CASES.items():
        add(table, label, case)
    return faults


def time_case(library: str, settings: tuple, case: tuple, repeats: int) -> float:
    action = _prepare(library, settings, case)
    began = perf_counter()
    action(repeats)
    return finish(began)


def loss_after(library: str, settings: tuple, case: tuple) -> float:
    return _prepare(library, settings, case)(1).loss_


def _prepare(library: str, settings: tuple, case: tuple) -> Callable:
    warnings.simplefilter("ignore")
    module = import_module("xpmlp" if library == "xpmlp" else "sklearn.neural_network")

    def make(kind: str = "MLPClassifier", **options):
        return getattr(module, kind)(random_state=0, **dict(settings), **options)

    function, *arguments = case
    return function(make, *arguments)


# Each case sets itself up, and gives a function that does its work some times over.


def fit_epochs(make, workload: Workload, dtype: str):
    x, y = _workload_data(workload, dtype)
    options = {"hidden_layer_sizes": workload.sizes[1:-1], "batch_size": workload.batch_size}
    if not workload.adam:
        options |= {"solver": "sgd", "momentum": 0.0, "learning_rate_init": 1e-4}
    return lambda epochs: make(max_iter=epochs, n_iter_no_change=np.inf, **options).fit(x, y)


def whole_fit(make, name: str, **options):
    x, y = _dataset(name)
    return lambda times: [make(**options).fit(x, y) for _ in range(times)][-1]


def one_call(make, kind: str, method: str, rows: int):
    x, y = _dataset("digits")
    model = make(kind, max_iter=5).fit(x, y)
    arguments = (x[:rows], y[:rows]) if method == "partial_fit" else (x[:rows],)

    def repeat(times):
        for _ in range(times):
            getattr(model, method)(*arguments)
        return model

    return repeat


def text_prediction(make):
    x, y = _dataset("text")
    model = make(max_iter=1).fit(x, y)
    return lambda times: [model.predict(x) for _ in range(times)] and model


@lru_cache(maxsize=1)
def _workload_data(workload: Workload, dtype: str):
    problem = Problem(workload)
    problem.y[: workload.sizes[-1]] = range(workload.sizes[-1])  # Each class makes an output.
    return problem.x.astype(dtype), problem.y


@lru_cache
def _dataset(name: str):
    from scipy import sparse
    from sklearn import datasets

    if name != "text":
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    x = sparse.random_array((4_000, 20_000), density=0.005, format="csr", rng=0)
    return x, np.argmax(x @ np.random.default_rng(0).normal(size=(20_000, 4)), axis=1)


CASES = {
    "a default fit on iris": (whole_fit, "iris"),
    "a default fit on digits": (whole_fit, "digits"),
    "lbfgs on digits, 20 iterations": (partial(whole_fit, solver="lbfgs", max_iter=20), "digits"),
    "two epochs on sparse text": (partial(whole_fit, max_iter=2), "text"),
    "predict 4,000 rows of sparse text": (text_prediction,),
    "partial_fit of 32 rows, classifier": (one_call, "MLPClassifier", "partial_fit", 32),
    "partial_fit of 32 rows, regressor": (one_call, "MLPRegressor", "partial_fit", 32),
    "predict one row, classifier": (one_call, "MLPClassifier", "predict", 1),
    "predict one row, regressor": (one_call, "MLPRegressor", "predict", 1),
    "predict_proba of one row": (one_call, "MLPClassifier", "predict_proba", 1),
}
