"""A variational autoencoder (Kingma and Welling, 2014) that draws new Fashion-MNIST pictures.

python examples/variational_autoencoder.py FOLDER

FOLDER holds `train-images-idx3-ubyte.gz` from github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

import xpmlp

LATENTS, BATCH_SIZE = 16, 128


@xpmlp.compile
def learn(encoder, decoder, adam, random, pixels, *, xp):
    """One step on minus the evidence lower bound: a cross-entropy, plus KL(q ‖ N(0, 1)).

    With q = N(m, exp(s)²), that KL is the sum of (m² + exp(2s) - 1) / 2 - s.
    """
    x, n = xp.astype(pixels, xp.float32) / 255, pixels.shape[0]
    cache = encoder.forward(x)
    m, s = cache.a[-1][:, :LATENTS], cache.a[-1][:, LATENTS:]
    drawn = xp.exp(s) * random.normal(m.shape)
    step = decoder.backprop(m + drawn, x)
    doutputs = [step.dx + m / n, step.dx * drawn + (xp.exp(2 * s) - 1) / n]
    encoder.update(encoder.backward(cache, xp.concat(doutputs, axis=1)), adam)
    decoder.update(step, adam)
    return step.loss + xp.sum((m * m + xp.exp(2 * s) - 1) / 2 - s) / n


def networks(**options):
    encoder = xpmlp.MLP([784, 256, 2 * LATENTS], seed=0, **options)
    return encoder, xpmlp.MLP([LATENTS, 256, 784], ["relu", "sigmoid"], seed=1, **options)


def main(folder, output="samples.png", epochs=10):
    """Save 100 new pictures, and return the last epoch's loss in nats a picture."""
    content = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    pictures, rng = (
        np.frombuffer(content, np.uint8, offset=16).reshape(-1, 784),
        np.random.default_rng(0),
    )
    nets, adam, random = networks(), xpmlp.Adam(1e-3), xpmlp.Random(0)
    for epoch in range(epochs):
        order = rng.permutation(len(pictures))[: len(pictures) // BATCH_SIZE * BATCH_SIZE]
        losses = [
            learn(*nets, adam, random, pictures[rows]) for rows in order.reshape(-1, BATCH_SIZE)
        ]
        print(f"epoch {epoch + 1}: {np.mean(losses):.1f} nats")
    samples = nets[1].predict(random.normal((100, LATENTS))).reshape(10, 10, 28, 28)
    Image.fromarray((255 * samples.swapaxes(1, 2).reshape(280, 280)).astype("uint8")).save(output)
    return np.mean(losses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
