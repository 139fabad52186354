"""scikit-learn's `MLPClassifier` and `MLPRegressor`."""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.workloads import MOMENTUM


class Model:
    def __init__(self, problem, shuffle):
        for category in ConvergenceWarning, DataConversionWarning:
            warnings.simplefilter("ignore", category)
        workload, self.problem, self.y = problem.workload, problem, problem.y
        if workload.loss == "cross_entropy":
            # Given labels, it would use one output for two classes, and none for an absent class.
            self.y = np.eye(workload.sizes[-1], dtype=bool)[problem.y]
        classifies = workload.loss.endswith("cross_entropy")
        self.make = partial(
            MLPClassifier if classifies else partial(MLPRegressor, loss=workload.loss),
            hidden_layer_sizes=workload.sizes[1:-1],
            activation=workload.activation.replace("sigmoid", "logistic"),
            solver="adam" if workload.adam else "sgd",
            learning_rate_init=workload.learning_rate,
            momentum=0.0 if workload.optimizer == "sgd" else MOMENTUM,
            nesterovs_momentum=workload.optimizer == "nesterov",
            alpha=0.0,
            shuffle=shuffle and workload.steps > 1,
            random_state=0,
            n_iter_no_change=np.inf,
            max_iter=1,
            warm_start=True,
        )

    def reset(self):
        workload, start = self.problem.workload, self.problem.start
        # Weights can only be set once a fit has made some.
        self.net = net = self.make().fit(self.problem.x[:2], self.y[:2])
        net.coefs_, net.intercepts_ = [w.copy() for w, _ in start], [b.copy() for _, b in start]
        net.batch_size = workload.batch_size
        if workload.loss == "cross_entropy":
            net.out_activation_ = "softmax"

    def fit(self, epochs):
        self.net.max_iter = epochs
        self.net.fit(self.problem.x, self.y)
        assert len(self.net.loss_curve_) == 1 + epochs, "it stopped early"

    def layers(self):
        return list(zip(self.net.coefs_, self.net.intercepts_, strict=True))
