"""xpmlp, through its public methods."""

from functools import partial

import numpy as np

import xpmlp
from benchmarks.workloads import MOMENTUM

OPTIMIZERS = {
    "sgd": xpmlp.SGD,
    "momentum": partial(xpmlp.SGD, momentum=MOMENTUM),
    "nesterov": partial(xpmlp.SGD, momentum=MOMENTUM, nesterov=True),
    "adam": xpmlp.Adam,
    "adamw": xpmlp.AdamW,
    "rmsprop": xpmlp.RMSprop,
}


class Model:
    def __init__(self, problem, shuffle, engine, loop=False, gpu=False, precision=None):
        self.problem, self.shuffle, self.engine = problem, shuffle, engine
        backend = xpmlp.get_backend("cupy" if gpu else "numpy")
        self.options = {"backend": backend, "engine": engine, "precision": precision}
        self.x, self.y = backend.asarray(problem.x), backend.asarray(problem.y)
        self.optimizer = OPTIMIZERS[problem.workload.optimizer](problem.workload.learning_rate)
        self.fit = self._loop if loop else self._fit

    def reset(self):
        self.net = self.problem.network(self.problem.start, **self.options)
        self.predict = self.net.predict

    def layers(self):
        net = self.net.to("numpy")
        return [
            (
                w,
                b,
                *(net.norms[name] for name in (f"scale[{i}]", f"shift[{i}]") if name in net.norms),
            )
            for i, (w, b) in enumerate(zip(net.weights, net.biases, strict=True))
        ]

    def _fit(self, epochs):
        # This reads the loss and checks the weights, so it has waited for the device.
        history = self.net.fit(
            self.x,
            self.y,
            optimizer=self.optimizer,
            epochs=epochs,
            batch_size=self.problem.workload.batch_size,
            shuffle=self.shuffle,
            progress=False,
        )
        assert history.engine == self.engine, f"the {history.engine} engine ran"

    def _loop(self, epochs):
        """The cross-entropy and its gradient are the user's own, in NumPy."""
        workload, net, rng = self.problem.workload, self.net, np.random.default_rng(0)
        each = np.arange(workload.batch_size)
        for _ in range(epochs):
            order = (rng.permutation if self.shuffle else np.arange)(workload.rows)
            for rows in order.reshape(workload.steps, -1):
                cache, labels = net.forward(self.x[rows]), self.y[rows]
                a = cache.a[-1]
                right, da = a[each, labels], np.zeros_like(a)
                self.loss = -np.log(right).sum() / len(rows)  # PyTorch computes it too.
                da[each, labels] = (-1 / len(rows)) / right
                net.update(net.backward(cache, da), self.optimizer)
