"""What a contender's process is asked to do. Each task starts from the same weights."""

from functools import lru_cache
from importlib import import_module
from time import perf_counter, process_time, sleep

from benchmarks.models import Model
from benchmarks.workloads import Problem, Workload

_problem = lru_cache(maxsize=1)(Problem)


def loss_after(library: str, settings: tuple, workload: Workload, epochs: int) -> float:
    """Rows keep their order here, which gives every library the same batches."""
    problem = _problem(workload)
    if not epochs:
        return problem.loss(problem.start)
    model = _model(library, settings, workload, shuffle=False)
    model.reset()
    model.fit(epochs)
    return problem.loss(model.layers())


def time_fit(library: str, settings: tuple, workload: Workload, epochs: int) -> float:
    model = _model(library, settings, workload, shuffle=True)
    model.reset()
    began = perf_counter()
    model.fit(epochs)
    return finish(began)


def time_predict(library: str, settings: tuple, workload: Workload, rows: int, calls: int) -> float:
    model, x = _model(library, settings, workload, shuffle=True), _problem(workload).x[:rows]
    model.reset()
    model.predict(x)
    began = perf_counter()
    for _ in range(calls):
        model.predict(x)
    return finish(began)


def time_products(library: str, settings: tuple, workload: Workload, epochs: int) -> float:
    from benchmarks import products  # It needs CuPy.

    return products.time_epochs(workload, dict(settings)["precision"], epochs)


@lru_cache(maxsize=1)
def _model(library: str, settings: tuple, workload: Workload, shuffle: bool) -> Model:
    module = import_module(f"benchmarks.models.with_{library}")
    return module.Model(_problem(workload), shuffle, **dict(settings))


def finish(began: float) -> float:
    """The seconds since `began`. Then wait, so that no spinning thread slows the next contender."""
    seconds = perf_counter() - began
    for _ in range(50):
        used = process_time()
        sleep(0.02)
        if process_time() - used < 0.002:
            break
    return seconds
