"""Solve Burgers' equation with a physics-informed network (Raissi, Perdikaris, Karniadakis, 2017).

python examples/burgers.py

    u_t + u u_x = VISCOSITY u_xx,   u(x, 0) = -sin(πx),   u(±1, t) = 0,   for t from 0 to 1
"""

import numpy as np
from scipy.stats import qmc

import xpmlp

VISCOSITY = 0.01 / np.pi


def objective(net, inner, edge, known, *, xp):
    """The mean squares of the equation's residual f inside, and of the error on the edge.

    The network's inputs are x and s = 2t - 1, so u_t is twice its slope along s.
    """
    cache = net.forward(inner, along=[0, 1], order=2)
    u, (u_x, u_s), u_xx = cache.a[-1], cache.slopes, cache.curvatures[0]
    f = 2 * u_s + u * u_x - VISCOSITY * u_xx
    df = 2 * f / f.shape[0]
    step = net.backward(
        cache, df * u_x, dslopes=[df * u, 2 * df], dcurvatures=[-VISCOSITY * df, None]
    )

    cache = net.forward(edge)
    error = cache.a[-1] - known
    step += net.backward(cache, 2 * error / error.shape[0])
    return xp.mean(f * f) + xp.mean(error * error), step


@xpmlp.compile
def learn(net, optimizer, *points, xp):
    loss, step = objective(net, *points, xp=xp)
    net.update(step, optimizer)
    return loss


def points(dtype="float64"):
    """10,000 inner points, 100 on the edge, and u at those."""
    inner = 2 * qmc.LatinHypercube(2, rng=0).random(10_000) - 1
    start = np.c_[np.linspace(-1, 1, 50), np.full(50, -1)]
    sides = np.c_[np.repeat([-1, 1], 25), np.tile(np.linspace(-1, 1, 26)[1:], 2)]
    edge = np.vstack([start, sides])
    return [x.astype(dtype) for x in (inner, edge, -np.sin(np.pi * edge[:, :1]))]


def network(**options):
    return xpmlp.MLP([2, *[20] * 8, 1], ["tanh"] * 8 + ["identity"], seed=0, **options)


def exact(x, t):
    """The Cole-Hopf solution, with its two integrals by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    y = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
    terms = weights * np.exp(-np.cos(y) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(y) * terms, axis=-1) / np.sum(terms, axis=-1)


def main(output="burgers.png", iterations=10_000):
    """Plot the solution, and return its relative L2 error on the paper's grid."""
    import matplotlib.pyplot as plt

    net, given = network(dtype="float64"), points()
    learn.repeat(1000, net, xpmlp.Adam(1e-3), *given)
    losses = xpmlp.lbfgs(objective, net, *given, iterations=iterations)

    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.arange(100) / 100, indexing="ij")
    u, truth = net.predict(np.c_[x.ravel(), 2 * t.ravel() - 1]).reshape(x.shape), exact(x, t)
    error = np.linalg.norm(u - truth) / np.linalg.norm(truth)
    print(f"Loss {losses[-1]:.1e} after {len(losses):,} iterations; relative L2 error {error:.1e}")

    figure, (field, cuts) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    figure.colorbar(field.pcolormesh(t, x, u, cmap="coolwarm"), label="u")
    field.set(xlabel="t", ylabel="x")
    for k in 25, 50, 75:
        cuts.plot(x[:, k], u[:, k], label=f"t = {t[0, k]}")
    cuts.plot(x[:, 0], truth[:, [25, 50, 75]], "k:", label=["exact", None, None])
    cuts.set(xlabel="x", ylabel="u")
    cuts.legend()
    figure.savefig(output)
    plt.close(figure)
    return error


if __name__ == "__main__":
    main()
