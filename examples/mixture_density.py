"""A mixture density network (Bishop, 1994), for inputs that have several right answers.

python examples/mixture_density.py
"""

import math

import numpy as np

import xpmlp
from xpmlp.layers import Dense

COMPONENTS, BATCH_SIZE = 5, 128


class Mixture(xpmlp.Loss):
    """-log Σ π N(y; m, exp(s)), where the outputs are the logits of π, then m, then s.

    With r = (y - m) exp(-s), and g each component's share of the likelihood:

    dlogits = π - g      dm = -g r exp(-s)      ds = g (1 - r²)
    """

    target_width = 1

    def forward(self, z, a, y, *, xp):
        return -self.parts(a, y, xp)[0]

    def backward(self, a, y, *, xp):
        _, pi, gamma, r, s = self.parts(a, y, xp)
        return xp.concat([pi - gamma, -gamma * r * xp.exp(-s), gamma * (1 - r * r)], axis=1)

    def parts(self, a, y, xp):
        logits, m, s = (a[:, i * COMPONENTS : (i + 1) * COMPONENTS] for i in range(3))
        log_pi, r = xpmlp.activations.log_softmax(logits, xp=xp), (y - m) * xp.exp(-s)
        joint = log_pi - r * r / 2 - s - math.log(2 * math.pi) / 2
        log_gamma = xpmlp.activations.log_softmax(joint, xp=xp)
        log_likelihood = xp.max(joint, axis=1) - xp.max(log_gamma, axis=1)
        return log_likelihood, xp.exp(log_pi), xp.exp(log_gamma), r, s


def problem(rows=8192):
    """A wave on its side: most values of x come from three values of y."""
    rng = np.random.default_rng(0)
    y = rng.uniform(-1, 1, (rows, 1))
    x = y + 0.6 * np.sin(2 * np.pi * y) + rng.normal(0, 0.05, y.shape)
    return x.astype("float32"), y.astype("float32")


def network(**options):
    layers = [Dense(64), "tanh", Dense(64), "tanh", Dense(3 * COMPONENTS)]
    return xpmlp.MLP.from_layers(1, layers, loss=Mixture(), seed=0, **options)


def main():
    """Return the negative log likelihoods of the mixture and of a single Gaussian."""
    (x, y), losses = problem(), []
    single = xpmlp.MLP([1, 64, 64, 2], ["tanh", "tanh", "identity"], loss="gaussian", seed=0)
    for name, net in ("a mixture", network()), ("one Gaussian", single):
        xpmlp.check_gradients(net, x[:8], y[:8])
        options = {"epochs": 100, "batch_size": BATCH_SIZE, "schedule": "cosine"}
        history = net.fit(x, y, optimizer=xpmlp.Adam(0.01), **options)
        losses.append(history.loss[-1])
        print(f"{name}: {losses[-1]:.2f} nats a row, on the {history.engine} engine")
    return losses


if __name__ == "__main__":
    main()
