"""Plain CuPy: backprop as one would write it by hand, a kernel for each operation.

It knows only relu, the cross-entropy, Adam and plain SGD.
"""

import cupy
import numpy as np

from benchmarks.workloads import BETA1, BETA2, EPS


class Model:
    def __init__(self, problem, shuffle, gpu, precision=None):
        self.problem, self.shuffle, self.operand = problem, shuffle, np.float32
        if precision == "bfloat16":
            from ml_dtypes import bfloat16

            self.operand = bfloat16
        self.x, self.y = cupy.asarray(problem.x), cupy.asarray(problem.y)
        self.classes = cupy.arange(problem.workload.sizes[-1])

    def reset(self):
        self.values = [cupy.array(array) for layer in self.problem.start for array in layer]
        self.m, self.v = ([cupy.zeros_like(p) for p in self.values] for _ in range(2))
        self.t = 0
        cupy.cuda.Device().synchronize()

    def fit(self, epochs):
        workload = self.problem.workload
        for _ in range(epochs):
            batches = [slice(None)]
            if workload.steps > 1:
                order = (cupy.random.permutation if self.shuffle else cupy.arange)(workload.rows)
                batches = order.reshape(workload.steps, -1)
            for rows in batches:
                gradients = self._gradients(self.x[rows], self.y[rows])
                (self._adam if workload.adam else self._sgd)(gradients)
        cupy.cuda.Device().synchronize()

    def layers(self):
        values = [cupy.asnumpy(p) for p in self.values]
        return list(zip(values[0::2], values[1::2], strict=True))

    def _gradients(self, x, y):
        weights, a = self.values[0::2], [x]
        for w, b in zip(weights, self.values[1::2], strict=True):
            z = self._dot(a[-1], w)
            z += b
            if w is not weights[-1]:
                a.append(cupy.maximum(z, 0, out=z))
        z -= z.max(axis=1, keepdims=True)
        z -= cupy.log(cupy.exp(z).sum(axis=1, keepdims=True))
        one_hot = y[:, None] == self.classes
        self.loss = -(z * one_hot).sum() / len(x)  # Every other library computes it too.
        dz, gradients = (cupy.exp(z) - one_hot) / len(x), []
        for w, before in zip(weights[::-1], a[::-1], strict=True):
            gradients[:0] = self._dot(before.T, dz), dz.sum(axis=0)
            if before is not x:
                dz = self._dot(dz, w.T)
                dz *= before > 0
        return gradients

    def _dot(self, a, b):
        a, b = (x.astype(self.operand, copy=False) for x in (a, b))
        return (a @ b).astype(np.float32, copy=False)

    def _sgd(self, gradients):
        for p, dp in zip(self.values, gradients, strict=True):
            p -= self.problem.workload.learning_rate * dp

    def _adam(self, gradients):
        self.t += 1
        size = (
            self.problem.workload.learning_rate * (1 - BETA2**self.t) ** 0.5 / (1 - BETA1**self.t)
        )
        for p, dp, m, v in zip(self.values, gradients, self.m, self.v, strict=True):
            m += (1 - BETA1) * (dp - m)
            v += (1 - BETA2) * (dp * dp - v)
            p -= size * m / (cupy.sqrt(v) + EPS)
