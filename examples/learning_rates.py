"""Accuracy against learning rate, with error bars: 20 seeds at each of 8 rates, in one call.

python examples/learning_rates.py
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import xpmlp

RATES, SEEDS = np.geomspace(1e-4, 0.3, 8), 20


def main(output="learning_rates.png"):
    """Plot the accuracies on held-out digits, and return their mean at each rate."""
    x, y = load_digits(return_X_y=True)
    options = {"loss": "cross_entropy", "input_scale": 1 / 16}
    nets = [xpmlp.MLP([64, 32, 10], seed=seed, **options) for _ in RATES for seed in range(SEEDS)]
    optimizers = [xpmlp.Adam(rate) for rate in RATES for _ in range(SEEDS)]
    xpmlp.fit_many(nets, x[::2], y[::2], optimizer=optimizers, epochs=30)

    is_right = xpmlp.predict_many(nets, x[1::2]).argmax(axis=2) == y[1::2]
    accuracies = is_right.mean(axis=1).reshape(len(RATES), SEEDS)
    figure, axes = plt.subplots(figsize=(5, 3.5), layout="constrained")
    axes.errorbar(RATES, means := accuracies.mean(axis=1), accuracies.std(axis=1), capsize=3)
    axes.set(xscale="log", xlabel="learning rate", ylabel="accuracy, ± a deviation")
    figure.savefig(output)
    plt.close(figure)
    print(f"The best rate is {RATES[means.argmax()]:.2g}, with {means.max():.1%} right")
    return means


if __name__ == "__main__":
    main()
