"""Looking inside a model: the gradients for its inputs, and the plan of its training step."""

import numpy as np

from xpmlp import validation
from xpmlp.arrays import Array
from xpmlp.backend import library_of
from xpmlp.data import checks
from xpmlp.data.sources import ArraySource
from xpmlp.data.sparse import dense_only
from xpmlp.engines.step import CompiledStep
from xpmlp.maths.activations import Softmax
from xpmlp.maths.optimizers import Adam, Optimizer, check_optimizer
from xpmlp.model.base import Model
from xpmlp.training.limits import rows_per_step
from xpmlp.training.steps import InputGradients, Train
from xpmlp.training.trainer import Trainer


def input_gradients(net: Model, x: Array, y: Array, output: int | None) -> Array:
    """The work of `MLP.input_gradients`."""
    network, launcher = net._network, net._launcher(x)
    data = {"x": checks.inputs(network, launcher.backend, dense_only(x))}
    if y is not None:
        data["y"] = checks.targets(network, launcher.backend, y, "y", data["x"].shape[0])
    output = None if output is None else validation.count("output", output, 0)
    if output is not None and (y is not None or output >= network.n_outputs):
        last = network.n_outputs - 1
        raise ValueError(f"output={output} is not valid. Pass either y, or 0 to {last}.")
    state = {"parameters": net._checked_state(launcher.backend).parameters}
    step, size = net._compiled(InputGradients(network, output)), rows_per_step(network, data["x"])
    dx = step.call(data, state, launcher, size, if_nonfinite=net._refuse_overflow)
    return library_of(x).asarray(dx)


def explain(net: Model, optimizer: Optimizer | None, batch_size: int) -> list[str]:
    """The plan of a training step on shuffled rows, and then any source generated for it."""
    network, launcher = net._network, net._launcher(next(iter(net._state.parameters.values())))
    backend, size = launcher.backend, validation.count("batch_size", batch_size)
    x = np.zeros((2 * size, network.n_inputs), network.dtype)
    labels = isinstance(network.output, Softmax)
    y = np.zeros((2 * size, 1 if labels else network.n_outputs), "int32" if labels else x.dtype)
    source = ArraySource({"x": backend.asarray(x), "y": backend.asarray(y)}, size)
    step = CompiledStep(Train(network, check_optimizer(optimizer or Adam()), accuracy=True))
    return Trainer(step, net._checked_state(backend), source, launcher).run.run.explain()
