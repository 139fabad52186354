"""An `MLP` to and from a model file, and to an ONNX file."""

from typing import Any

import numpy as np

from xpmlp.backend import NUMPY
from xpmlp.compiler.graph import Untraceable
from xpmlp.engines import check_launcher, trees
from xpmlp.engines.interface import Job
from xpmlp.engines.signature import inputs_of
from xpmlp.engines.traces import StepReads
from xpmlp.io import architecture, model_file, onnx, state, values
from xpmlp.io.atomic import FilePath, write_atomically
from xpmlp.model.base import Model
from xpmlp.training.history import FitProgress
from xpmlp.training.state import TrainState
from xpmlp.training.steps import Predict


def write(
    path: FilePath,
    net: Model,
    train_state: TrainState,
    progress: FitProgress | None,
    more: model_file.Description | None = None,
) -> None:
    """Save `net` with this state and, in a checkpoint, `progress`. `more` joins the description."""
    check_launcher(NUMPY, net.engine, None, net.precision, net._network.dtype)  # As `load` will.
    training, tensors = state.pack(train_state, progress)
    description: dict[str, Any] = {"class": "MLP", "engine": net.engine, "precision": net.precision}
    description["architecture"] = architecture.describe(net._architecture, values.Encoder())
    model_file.write(path, description | {"training": training} | (more or {}), tensors)


def read(net: Any, file: model_file.ModelFile, formulas: values.Formulas) -> Any:
    """Fill in an empty `MLP` from a file, and return it."""
    net._build(architecture.read_either(file, formulas))
    net.backend, net.n_threads = "numpy", None
    net.engine, net.precision = file.description["engine"], file.description["precision"]
    net._launcher(None)
    train_state, net._progress = state.read(file, net._network)
    net._keep(train_state)
    return net


def write_onnx(path: FilePath, net: Model) -> None:
    """Write the traced graph of a model's `predict` as an ONNX model."""
    network, held = net._network, {"parameters": net._checked_state(NUMPY).parameters}
    step, x = Predict(network), np.zeros((1, network.n_inputs), network.dtype)
    job = Job(step, {"x": x}, trees.flatten(held), 1, 1)  # type: ignore[arg-type]
    try:
        trace, constants = StepReads(step).find_trace(held, inputs_of(job, "state"))
        content = onnx.to_onnx(trace.traced, constants, job.state)
    except Untraceable as error:
        message = f"This model cannot be exported: {error}. Rewrite that formula."
        raise ValueError(message) from error
    write_atomically(path, content)
