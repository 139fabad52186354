"""A step of deep Q-learning, in the form of the examples."""

import numpy as np

import xpmlp

BATCH_SIZE, DISCOUNT, TRACKING = 64, 0.99, 0.01


@xpmlp.compile
def learn(q, target, adam, s, action, reward, after, *, xp):
    goal = reward + DISCOUNT * xp.max(target.predict(after), axis=1, keepdims=True)
    cache = q.forward(s)
    error = action * (cache.a[-1] - goal)  # Actions are one-hot.
    q.update(q.backward(cache, error / s.shape[0]), adam)
    target.parameters = {
        k: t + TRACKING * (q.parameters[k] - t) for k, t in target.parameters.items()
    }
    return xp.sum(error * error) / 2 / s.shape[0]


def networks(**options):
    return [xpmlp.MLP([8, 64, 64, 4], seed=0, **options) for _ in range(2)]


def batch():
    rng = np.random.default_rng(0)
    s, reward, after = (rng.normal(size=(BATCH_SIZE, n)).astype("float32") for n in (8, 1, 8))
    return s, np.eye(4, dtype="float32")[rng.integers(4, size=BATCH_SIZE)], reward, after
