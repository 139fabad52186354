"""scikit-learn's `MLPClassifier`."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.workloads import LEARNING_RATE


class Model:
    def __init__(self, problem, shuffle):
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.problem, self.shuffle = problem, shuffle and problem.workload.steps > 1
        # Given labels, it would use one output for two classes, and none for an absent class.
        self.y = np.eye(problem.workload.sizes[-1], dtype=bool)[problem.y]

    def reset(self):
        workload, start = self.problem.workload, self.problem.start
        self.net = net = MLPClassifier(
            workload.sizes[1:-1],
            solver="adam" if workload.adam else "sgd",
            learning_rate_init=LEARNING_RATE,
            momentum=0.0,
            alpha=0.0,
            batch_size=workload.batch_size,
            shuffle=self.shuffle,
            random_state=0,
            n_iter_no_change=np.inf,
            max_iter=1,
            warm_start=True,
        )
        # Weights can only be set once a fit has made some.
        net.fit(self.problem.x[: workload.batch_size], self.y[: workload.batch_size])
        net.coefs_, net.intercepts_ = [w.copy() for w, _ in start], [b.copy() for _, b in start]
        net.out_activation_ = "softmax"

    def fit(self, epochs):
        self.net.max_iter = epochs
        self.net.fit(self.problem.x, self.y)
        assert len(self.net.loss_curve_) == 1 + epochs, "it stopped early"

    def predict(self, x):
        return self.net.predict_proba(x)

    def layers(self):
        return list(zip(self.net.coefs_, self.net.intercepts_, strict=True))
