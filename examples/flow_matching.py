"""Flow matching (Lipman et al., 2023): learn the velocity that carries noise onto two rings.

python examples/flow_matching.py
"""

import numpy as np

import xpmlp

BATCH_SIZE = 256


@xpmlp.compile
def learn(net, adam, random, data, *, xp):
    """On the line from fresh noise to a row of the data, the velocity is their difference."""
    end = xp.take(data, random.integers(0, data.shape[0], BATCH_SIZE), axis=0)
    start, t = random.normal((BATCH_SIZE, 2)), random.uniform((BATCH_SIZE, 1))
    step = net.backprop(xp.concat([start + t * (end - start), t], axis=1), end - start)
    net.update(step, adam)
    return step.loss


def rings(rows=10_000):
    """Points at radius 1 and at radius 2."""
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, rows)
    return (np.c_[np.cos(angles), np.sin(angles)] * (1 + np.arange(rows) % 2)[:, None]).astype(
        "float32"
    )


def network(**options):
    return xpmlp.MLP([3, 64, 64, 64, 2], ["silu"] * 3 + ["identity"], seed=0, **options)


def main(steps=100):
    """Return the share of new samples that lie within 0.2 of a ring."""
    net, random = network(), xpmlp.Random(0)
    for rate in 3e-3, 3e-4:
        losses = learn.repeat(15_000, net, xpmlp.Adam(rate), random, rings())
    x = random.normal((5000, 2))
    for t in (np.arange(steps) + 0.5) / steps:
        x = x + net.predict(np.c_[x, np.full(len(x), t)]) / steps
    share = np.mean(np.abs(np.abs(np.linalg.norm(x, axis=1) - 1.5) - 0.5) < 0.2)
    print(f"Loss {losses[-1000:].mean():.3f}; {share:.0%} of new samples are on a ring")
    return share


if __name__ == "__main__":
    main()
