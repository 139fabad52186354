"""Grokking (Power et al., 2022): a network learns a + b mod p by heart, and much later by rule.

python examples/grokking.py
"""

import numpy as np

import xpmlp
from xpmlp.layers import Dense, Embedding

P, BATCH_SIZE = 53, 128


def problem(held_out=False):
    """Half of the table of sums, or the other half."""
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.ones((P, P))))
    x = pairs[1408:] if held_out else pairs[:1408]
    return x, x.sum(axis=1) % P


def network(**options):
    """One table embeds both numbers."""
    layers = [Embedding(P, 32), Dense(128), "relu", Dense(P), "softmax"]
    return xpmlp.MLP.from_layers(2, layers, seed=0, **options)


def main():
    """Return the epochs at which the training half, and then the other half, are 95% right."""
    history = network().fit(
        *problem(),
        optimizer=xpmlp.AdamW(3e-3, beta2=0.98, weight_decay=1.0),
        epochs=1000,
        batch_size=BATCH_SIZE,
        validation_data=problem(held_out=True),
    )
    curves = history.accuracy, history.validation_accuracy
    learnt, understood = (1 + int(np.argmax(np.array(curve) > 0.95)) for curve in curves)
    print(f"Learnt by epoch {learnt}, with {curves[1][learnt - 1]:.0%} of the other half right")
    print(f"Understood by epoch {understood}, on the {history.engine} engine")
    return learnt, understood


if __name__ == "__main__":
    main()
