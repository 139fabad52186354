"""Running an `MLP` without changing it."""

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY, Backend, library_of
from xpmlp.maths import settings
from xpmlp.maths.activations import Sigmoid, Softmax
from xpmlp.maths.optimizers import Adam, Optimizer
from xpmlp.model.core import Core
from xpmlp.training import checks
from xpmlp.training.calls import size_for
from xpmlp.training.data import needs_windows, predict_by_windows
from xpmlp.training.options import check_optimizer
from xpmlp.training.predict import hidden_activations, input_gradients, predict_for_user
from xpmlp.training.session import Descent, Session
from xpmlp.training.sparse import dense_only


class Running(Core):
    def predict(self, x: Array) -> Array:
        """The last layer's output, of shape (rows, outputs), as the kind of array that `x` is.

        Like `fit`, it reads a large memory map by windows, and takes chunks: of `x`, or `(x, y)`.
        """
        if type(x) is np.ndarray:  # As an earlier call was, perhaps: see `calls.py`.
            arrays = x, *self.weights, *self.biases, *self.norms.values()
            if results := self._calls.again(("predict", size_for(x.shape), *self.norms), arrays):
                return results[0]
        return library_of(x).asarray(self._predict(x)[0])

    def classify(self, x: Array) -> Array:
        """Labels, of shape (rows,): the largest output, or whether a single output is above 0.5.

        Several sigmoid outputs are separate labels, and give shape (rows, outputs).
        """
        a, backend = (self.predict(x), NUMPY) if type(x) is np.ndarray else self._predict(x)
        with backend.active():
            if a.shape[1] == 1:
                labels = a[:, 0] > 0.5
            elif isinstance(self._network.output, Sigmoid):
                labels = a > 0.5
            else:
                labels = backend.xp.argmax(a, axis=1)
        return library_of(x).asarray(backend.asarray(labels, "int64"))

    def hidden_activations(self, x: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width), with no dropout."""
        launcher = self._launcher(x)
        rows = checks.inputs(self._network, launcher.backend, x)
        layers = hidden_activations(self._network, self._values(launcher.backend), rows, launcher)
        return [library_of(x).asarray(a) for a in layers]

    def input_gradients(self, x: Array, y: Array = None, *, output: int | None = None) -> Array:
        """For each row, the gradient for its inputs of one number, with the shape of `x`.

        That number is the row's loss if `y` is given, or else the chosen `output`, or else
        whichever output is largest. The network runs as in `predict`.

        >>> net = MLP([2, 1], seed=0)
        >>> net.weights[0][:, 0] = [3, -1]
        >>> net.input_gradients([[0.5, 0.5]]).tolist()
        [[3.0, -1.0]]
        """
        network, launcher = self._network, self._launcher(x)
        backend = launcher.backend
        data = {"x": checks.inputs(network, backend, dense_only(x))}
        if y is not None:
            data["y"] = checks.targets(network, backend, y, "y", data["x"].shape[0])
        output = None if output is None else settings.count("output", output, 0)
        if output is not None and (y is not None or output >= network.n_outputs):
            raise ValueError(
                f"output={output} is not valid. Pass either y, or 0 to {network.n_outputs - 1}."
            )
        dx = input_gradients(network, self._values(backend), data, output, launcher)
        return library_of(x).asarray(dx)

    def explain(
        self, optimizer: Optimizer | None = None, batch_size: int = 32, *, source: bool = True
    ) -> str:
        """The fused plan of a training step and, with `source`, the code generated for it.

        The plan has phases, between which threads meet. Each line within one is a kernel.
        """
        network, launcher = self._network, self._launcher(self.weights[0])
        backend, size = launcher.backend, settings.count("batch_size", batch_size)
        labels = isinstance(network.output, Softmax)
        x = np.zeros((2 * size, network.n_inputs), self.dtype)
        columns, dtype = (1, "int32") if labels else (network.n_outputs, self.dtype)
        y = np.zeros((2 * size, columns), dtype)
        data = {"x": backend.asarray(x), "y": backend.asarray(y)}
        descent = Descent(check_optimizer(optimizer or Adam()), size, accuracy=True)
        session = Session(network, self._values(backend), self._memory, data, descent, launcher)
        return "\n\n".join(session.explain()[: 2 if source else 1])

    def _predict(self, x: Array) -> tuple[Array, Backend]:
        launcher = self._launcher(x)
        backend, values = launcher.backend, self._values(launcher.backend)
        if needs_windows(x, backend):
            return predict_by_windows(self._network, values, x, launcher), NUMPY
        return predict_for_user(self._network, values, x, launcher, self._calls), backend
