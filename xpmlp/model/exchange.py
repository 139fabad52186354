"""An `MLP` leaving for other libraries, and arriving from them."""

from typing import Any, Self

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import NUMPY
from xpmlp.compiler.graph import Size, Untraceable
from xpmlp.compiler.trace import Input, Traced
from xpmlp.io import onnx, pytorch, scikit_learn
from xpmlp.io.atomic import FilePath, write_atomically
from xpmlp.maths import settings
from xpmlp.maths.activations import Identity
from xpmlp.maths.losses import LOSSES, Loss
from xpmlp.model.core import Core
from xpmlp.training.programs import Predict


class Exchange(Core):
    def to_onnx(self, path: FilePath) -> None:
        """Write `predict` as an ONNX model, with the input "x" and the output "a".

        It comes from the traced equations, so it may hold formulas of your own.
        """
        parameters, network = self._values(NUMPY), self._network
        x = Input("data", "x", (Size.DATA, network.n_inputs), self.dtype)
        state = (Input("state", p.name, p.shape, self.dtype) for p in network.parameters)
        try:
            content = onnx.to_onnx(Traced(Predict(network), (x, *state)), parameters)
        except Untraceable as error:
            raise ValueError(
                f"This model cannot be exported: {error}. Rewrite that formula."
            ) from error
        write_atomically(path, content)

    def to_torch(self) -> Any:
        """A `torch.nn.Sequential` that predicts the same, with copies of the weights."""
        return pytorch.to_sequential(self._architecture, self._values(NUMPY))

    @classmethod
    def from_torch(cls, model: Any, **options: Any) -> Self:
        """From a `torch.nn.Sequential`. `options` go to `MLP`, as in `loss="huber"`.

        If `model` gives logits, `loss="cross_entropy"` or `"binary_cross_entropy"` adds the
        softmax or sigmoid that xpmlp's losses follow, and `loss="poisson"` adds exp.
        """
        arguments, parameters = pytorch.from_sequential(model)
        if options.get("loss") is not None and arguments["activations"][-1] == Identity():
            needs = settings.formula("loss", options["loss"], Loss, LOSSES).outputs
            arguments["activations"][-1] = (*needs, "identity")[0]
        return cls._holding(parameters, arguments | options)

    @classmethod
    def from_sklearn(cls, estimator: Any, **options: Any) -> Self:
        """From a fitted `MLPClassifier` or `MLPRegressor`, scikit-learn's or xpmlp's.

        `classify` then gives places in its `classes_`.
        """
        if hasattr(estimator, "_architecture"):
            # An estimator's alpha is divided by the batch's size, so it is no value for l2.
            arguments = vars(estimator._architecture) | {"l2": 0.0}
            parameters = estimator._values(NUMPY)
        else:
            arguments, parameters = scikit_learn.from_estimator(estimator)
        return cls._holding(parameters, arguments | options)

    @classmethod
    def _holding(cls, parameters: Arrays, arguments: dict[str, Any]) -> Self:
        net = cls(**arguments)
        if {p.name for p in net._network.parameters} != parameters.keys():
            raise ValueError("The options add or drop layers. Leave out sizes and normalization.")
        net._keep({name: np.array(x, order="C") for name, x in parameters.items()}, net._memory)
        return net.to(net.backend)
