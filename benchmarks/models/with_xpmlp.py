"""xpmlp, through its public methods."""

import xpmlp
from benchmarks.workloads import LEARNING_RATE


class Model:
    def __init__(self, problem, shuffle, engine, gpu=False, precision=None):
        self.problem, self.shuffle, self.engine = problem, shuffle, engine
        self.backend = xpmlp.get_backend("cupy" if gpu else "numpy")
        self.options = {"backend": self.backend, "engine": engine, "precision": precision}
        self.x, self.y = self.backend.asarray(problem.x), self.backend.asarray(problem.y)
        self.optimizer = (xpmlp.Adam if problem.workload.adam else xpmlp.SGD)(LEARNING_RATE)

    def reset(self):
        sizes, start = self.problem.workload.sizes, self.problem.start
        self.net = xpmlp.MLP(sizes, loss="cross_entropy", seed=0, **self.options)
        self.net.weights = [self.backend.asarray(w) for w, _ in start]
        self.net.biases = [self.backend.asarray(b) for _, b in start]

    def fit(self, epochs):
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

    def predict(self, x):
        return self.net.predict(x)

    def layers(self):
        self.net.to("numpy")
        return list(zip(self.net.weights, self.net.biases, strict=True))
