"""The least networks that reach each way of running a step."""

from typing import NamedTuple

from tests.helpers import parameters, problem
from xpmlp import MLP, SGD

COMPILED = {"backend": "cupy", "engine": "compiled"}


class Case(NamedTuple):
    sizes: tuple[int, ...]
    batch_size: int

    def data(self):
        """Two whole batches and a short one."""
        rows = 2 * self.batch_size + 3
        x, y = problem(rows=rows, inputs=self.sizes[0], outputs=self.sizes[-1])
        return x.astype("float32"), y

    def model(self, **options) -> MLP:
        # At relu's kink, a rounding error would become a different gradient.
        activations = ["tanh"] * (len(self.sizes) - 2) + ["softmax"]
        return MLP(self.sizes, activations, seed=0, **options)

    def trained(self, data=None, **options) -> list:
        """The parameters after enough epochs to launch directly, to capture, and to replay."""
        net, optimizer = self.model(**options), SGD(0.1, momentum=0.9)
        net.fit(*data or self.data(), optimizer=optimizer, epochs=4, batch_size=self.batch_size)
        return parameters(net)


CASES = {
    "resident": Case((13, 21, 3), 11),
    "phases": Case((57, 100, 33, 5), 70),
    "chunks": Case((9, 17, 3), 4099),
    "in_place": Case((4099, 3, 2), 45),
    "library": Case((392, 400, 5), 440),
}
