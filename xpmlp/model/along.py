"""`MLP.forward` and `backward` with derivatives along the inputs, outside a compiled function."""

from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Namespace
from xpmlp.backend import library_of
from xpmlp.compiler.trace import RESULT
from xpmlp.data import checks
from xpmlp.data.sparse import dense_only
from xpmlp.engines import trees
from xpmlp.engines.interface import Batch
from xpmlp.maths.contracts import copied
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.maths.random import seed_after
from xpmlp.model.base import Model
from xpmlp.model.own_loop import NO_STEPS, Kept, values_of
from xpmlp.training.passes import Cache, Step, step_of
from xpmlp.training.stand_ins import StandIn, check_along, gradients_along
from xpmlp.training.steps import Tree


class Along(NamedTuple):
    """The way forward, or if the data has "da", that and the way back.

    The data has "x", and by their numbers any directions that are arrays and gradients not None.
    """

    network: Network
    columns: tuple[int | None, ...]
    """For each direction, its column of x, or None if it is an array."""
    order: int

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        def rows(name: str) -> Array:
            return batch.rows_of(values[name]) if name in values else None

        counters = {"seed": values["seed"], "draws": 0 * values["seed"]}
        state = {"parameters": values["parameters"], **counters}
        state["optimizer"] = OptimizerState(None, values["t"], {}, {})
        net, numbers = StandIn(self.network, state, batch, xp), range(len(self.columns))
        along = [rows(f"v{i}") if k is None else k for i, k in enumerate(self.columns)]
        cache = net.forward(rows("x"), along=along, order=self.order)
        if "da" not in values:
            shown = cache.x, cache.z, cache.a, cache._kept.statistics
            return {RESULT: [*shown, cache.slopes, cache.curvatures]}
        names = ("dslopes", "dcurvatures")[: self.order]
        lists = {name: [rows(f"{name}{i}") for i in numbers] for name in names}
        step = net.backward(cache, rows("da"), **lists)
        return {RESULT: [step.dz, step.da, step.dw, step.db, step.dx, step.dnorms]}


def forward(net: Model, x: Array, along: Any, order: int) -> Cache:
    """The work of `MLP.forward` with `along`."""
    network, backend = net._network, net._launcher(x).backend
    items, rows = check_along(along, order, network), checks.inputs(network, backend, dense_only(x))
    data = {f"v{i}": v for i, v in enumerate(items) if type(v) is not int}
    data = {"x": rows} | {
        k: checks.finite_matrix("a direction", v, rows.shape, network.dtype, backend)
        for k, v in data.items()
    }
    parameters, optimizer, random = net._checked_state(backend)
    seed = np.asarray(seed_after(random.seed, random.draws), np.int64)
    with backend.active():
        data, parameters = copied((data, parameters), backend.xp)
    state = *parameters.values(), seed, optimizer.t if optimizer else NO_STEPS
    step = Along(network, tuple(v if type(v) is int else None for v in items), order)
    shown, z, a, statistics, slopes, curvatures = _run(net, step, data, state, x)
    vars(net)["_held"] = net._state._replace(random=random._replace(draws=random.draws + 1))
    kept = Kept(net, state, statistics, [], None, (data, step))
    return Cache(shown, z, a, kept, slopes=slopes, curvatures=curvatures)


def backward(net: Model, cache: Cache, da: Array, dslopes: Any, dcurvatures: Any) -> Step:
    """The work of `MLP.backward` for a cache with `along`. It takes the way forward again."""
    (data, step), backend = cache._kept.along, net._launcher(cache.x).backend
    shape, dtype = (cache.x.shape[0], net._network.n_outputs), net._network.dtype
    given = {"da": np.zeros(shape) if da is None else da}
    lists = zip(
        ("dslopes", "dcurvatures"), gradients_along(cache, dslopes, dcurvatures), strict=True
    )
    given |= {f"{k}{i}": d for k, items in lists for i, d in enumerate(items) if d is not None}
    data = {name: backend.asarray(array) for name, array in data.items()}
    data |= {k: checks.finite_matrix(k, d, shape, dtype, backend) for k, d in given.items()}
    step = step._replace(network=net._network)
    return step_of(cache, _run(net, step, data, cache._kept.state, cache.x), None)


def _run(net: Model, step: Along, data: Any, state: tuple[Array, ...], like: Array) -> Any:
    launcher = net._launcher(like)
    found = net._compiled(step).call(data, values_of(net, launcher.backend, state), launcher)
    return trees.map_arrays(library_of(like).asarray, found)
