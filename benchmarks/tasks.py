"""What a contender's process is asked to do. Each task starts from the same weights."""

import sys
from functools import lru_cache
from importlib import import_module
from time import perf_counter, process_time, sleep

import numpy as np

from benchmarks.models import Model
from benchmarks.workloads import Problem, Workload

_problem = lru_cache(maxsize=1)(Problem)


def loss_after(
    library: str, settings: tuple, workload: Workload, epochs: int, nudge: float = 0.0
) -> float:
    """Rows keep their order here, which gives every library the same batches.

    `nudge` is a relative error to add to the starting weights.
    """
    problem, rng = Problem(workload), np.random.default_rng(0)
    for w, *_ in problem.start if nudge else ():
        w *= 1 + nudge * rng.standard_normal(w.shape)
    if not epochs:
        return problem.loss(problem.start)
    model = _new_model(library, settings, problem, shuffle=False)
    model.reset()
    model.fit(epochs)
    return problem.loss(model.layers())


def time_fit(library: str, settings: tuple, workload: Workload, epochs: int) -> float:
    model = _model(library, settings, workload)
    began = perf_counter()
    model.fit(epochs)
    return finish(began)


def prediction(library: str, settings: tuple, workload: Workload, rows: int) -> np.ndarray:
    return _model(library, settings, workload).predict(_problem(workload).x[:rows])


def time_predict(library: str, settings: tuple, workload: Workload, rows: int, calls: int) -> float:
    predict, x = _model(library, settings, workload).predict, _problem(workload).x[:rows]
    predict(x)
    began = perf_counter()
    for _ in range(calls):
        predict(x)
    return finish(began)


def predict_many(
    library: str, settings: tuple, workload: Workload, rows: int, calls: int, patience: float
) -> tuple[float, int]:
    """The best seconds of the calls begun within `patience`, and their bytes beyond the input.

    The memory is right only in a new process, where the input sets the peak so far.
    """
    predict, sample = _model(library, settings, workload).predict, _problem(workload).x
    predict(sample[:1])
    x = np.resize(sample, (rows, sample.shape[1]))
    before, times = _peak_bytes(), []
    while len(times) < calls and sum(times) < patience:
        began = perf_counter()
        predict(x)
        times.append(finish(began))
    return min(times), _peak_bytes() - before


def time_products(library: str, settings: tuple, workload: Workload, epochs: int) -> float:
    from benchmarks import products  # It needs CuPy.

    return products.time_epochs(workload, dict(settings)["precision"], epochs)


def finish(began: float) -> float:
    """The seconds since `began`. Then wait, so that no spinning thread slows the next contender."""
    seconds = perf_counter() - began
    for _ in range(100):
        used = process_time()
        sleep(0.01)
        if process_time() - used < 0.001:
            break
    return seconds


def _model(library: str, settings: tuple, workload: Workload) -> Model:
    model = _kept_model(library, settings, _problem(workload), shuffle=True)
    model.reset()
    return model


def _new_model(library: str, settings: tuple, problem: Problem, shuffle: bool) -> Model:
    module = import_module(f"benchmarks.models.with_{library}")
    return module.Model(problem, shuffle, **dict(settings))


_kept_model = lru_cache(maxsize=1)(_new_model)


def _peak_bytes() -> int:
    import resource  # Windows has none.

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
