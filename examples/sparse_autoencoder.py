"""A top-k sparse autoencoder with tied weights finds the directions that its data is made of.

python examples/sparse_autoencoder.py
"""

import numpy as np

import xpmlp
from xpmlp.activations import TopK
from xpmlp.layers import Dense

WIDTH, DIRECTIONS, LATENTS, K, BATCH_SIZE = 128, 256, 512, 8, 256


def directions():
    vectors = np.random.default_rng(1).normal(size=(DIRECTIONS, WIDTH))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def problem(rows=16_384):
    """Each row is a sum of a few of the directions, and is its own target."""
    rng = np.random.default_rng(0)
    shape = rows, DIRECTIONS
    amounts = rng.uniform(0.5, 1.5, shape) * (rng.random(shape) < 4 / DIRECTIONS)
    x = (amounts @ directions()).astype("float32")
    return x, x


def network(**options):
    encoder = Dense(LATENTS)
    layers = [encoder, TopK(K), Dense(WIDTH, tied=encoder)]
    return xpmlp.MLP.from_layers(WIDTH, layers, seed=0, **options)


def main():
    """Return the share of the true directions that some latent has found."""
    net, options = network(), {"epochs": 30, "batch_size": BATCH_SIZE, "schedule": "cosine"}
    history = net.fit(*problem(), optimizer=xpmlp.Adam(0.01), **options)
    learnt = net.weights[0] / np.linalg.norm(net.weights[0], axis=0)
    found = np.mean(np.abs(directions() @ learnt).max(axis=1) > 0.9)
    print(f"{found:.0%} of the directions found, on the {history.engine} engine")
    return found


if __name__ == "__main__":
    main()
