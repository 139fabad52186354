"""The networks that `check_backend` trains, in a process of its own: `python -m xpmlp.trial cupy`.

For each it prints, as JSON, how far the compiled engine ends from the NumPy reference.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import to_numpy
from xpmlp.maths.optimizers import SGD
from xpmlp.model import MLP
from xpmlp.model.many import fit_many, predict_many


class Case(NamedTuple):
    sizes: tuple[int, ...]
    batch_size: int

    def data(self) -> tuple[Array, Array]:
        """Rows for two whole batches and a short one, and labels that depend on them."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((2 * self.batch_size + 3, self.sizes[0]), np.float32)
        return x, (x @ rng.standard_normal((self.sizes[0], self.sizes[-1]))).argmax(axis=1)

    def model(self, **options: Any) -> MLP:
        # At relu's kink, a rounding error would become a different gradient.
        activations = ["tanh"] * (len(self.sizes) - 2) + ["softmax"]
        return MLP(self.sizes, activations, **{"seed": 0, **options})

    def trained(self, data: tuple[Array, Array] | None = None, **options: Any) -> list[Array]:
        """The weights, biases and predictions, on the host.

        A callback parts the epochs, which then launch directly, capture a graph, and replay it.
        """
        net, (x, y) = self.model(**options), data or self.data()
        given: Any = {"optimizer": SGD(0.1, momentum=0.9), "callbacks": [lambda net, history: None]}
        net.fit(x, y, epochs=4, batch_size=self.batch_size, **given)
        return [to_numpy(array) for array in (*net.weights, *net.biases, net.predict(x))]

    def trained_again(self, **options: Any) -> list[Array]:
        """After `trained`, the same on other rows, by the graphs that were kept."""
        x, y = self.data()
        return self.trained((x[1:], y[1:]), **options)

    def trained_together(self, **options: Any) -> list[Array]:
        """The weights and predictions of two networks that differ in seed and rate, on the host.

        The second takes a step less in each epoch. Both are scored on rows picked for them.
        """
        nets, (x, y) = [self.model(seed=seed, **options) for seed in (0, 1)], self.data()
        rows, held = [np.arange(len(x))[::-1], np.arange(4, len(x))], [[0, 1, 2], [3, 2, 1]]
        given = {"optimizer": [SGD(0.1), SGD(0.2)], "epochs": 2, "batch_size": self.batch_size}
        histories = fit_many(nets, x, y, rows=rows, validation_rows=held, **given)  # type: ignore[arg-type]
        losses = np.array([history.loss + history.validation_loss for history in histories])
        weights = [to_numpy(array) for net in nets for array in net.weights]
        return [*weights, losses, predict_many(nets, x)]


def error(trained: Callable[..., list[Array]], backend: str) -> float:
    """The largest relative error of any array, in the 2-norm. NaN is the largest of all."""
    actual = trained(backend=backend, engine="compiled")
    pairs = zip(actual, trained(backend="numpy", engine="reference"), strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


CASES = {
    "resident": Case((13, 21, 3), 11),
    "phases": Case((57, 100, 33, 5), 70),
    "chunks": Case((9, 17, 3), 4099),
    "in_place": Case((4099, 3, 2), 45),
    "library": Case((392, 400, 5), 440),
    "split": Case((9, 260, 131, 3), 13),
    "staged": Case((16, 20, 3), 8067),
}
"""Small networks that reach each way in which the CUDA engine launches a step."""
TRIALS: dict[str, Callable[..., list[Array]]] = {name: x.trained for name, x in CASES.items()}
TRIALS["phases, again"] = CASES["phases"].trained_again
TRIALS |= {f"{name}, together": CASES[name].trained_together for name in ("resident", "phases")}

ON_TENSOR_CORES = Case((16, 20, 3), 4611)
ROUGHEST = {"tf32": 2e-3, "bfloat16": 2e-2}
"""The largest error that each precision may give it, beside the reference in float32."""


def check_tensor_cores(backend: str) -> None:
    for precision, most in ROUGHEST.items():
        found = error(partial(ON_TENSOR_CORES.trained, precision=precision), backend)
        if not found <= most:
            sys.exit(f"it differs from NumPy by {found:.2g} on tensor cores, in {precision}")


if __name__ == "__main__":
    errors = {name: error(trained, sys.argv[1]) for name, trained in TRIALS.items()}
    check_tensor_cores(sys.argv[1])
    print(json.dumps(errors))
