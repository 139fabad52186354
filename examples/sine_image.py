"""Fit a picture from its pixel coordinates, with a sine activation of our own and with ReLU.

python examples/sine_image.py [picture]

The activation and its starting weights follow SIREN (Sitzmann et al., 2020).
"""

import argparse

import numpy as np
from PIL import Image

import xpmlp


class Sine(xpmlp.Activation):
    """y = sin(frequency * z)"""

    def __init__(self, frequency=30.0, first=False):
        self.frequency, self.first = frequency, first

    def forward(self, z, *, xp):
        return xp.sin(self.frequency * z)

    def backward(self, dy, z, y, *, xp):
        return dy * self.frequency * xp.cos(self.frequency * z)

    def init(self, rng, shape):
        """The first layer spans many waves. Later ones keep the angle's variance at 1."""
        bound = 1 / shape[0] if self.first else np.sqrt(6 / shape[0]) / self.frequency
        return rng.uniform(-bound, bound, shape)


def read(path, size):
    if path is None:
        from sklearn.datasets import load_sample_image

        picture = Image.fromarray(load_sample_image("flower.jpg"))
    else:
        picture = Image.open(path).convert("RGB")
    picture.thumbnail((size, size))
    return np.asarray(picture) / 255


def main(path=None, output="sine_image.png", size=256, epochs=100):
    """Save the picture and the two fits side by side, and return their PSNRs."""
    picture = read(path, size)
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in picture.shape[:2]), indexing="ij")
    x, y = np.stack(axes, axis=-1).reshape(-1, 2), picture.reshape(-1, 3)
    xpmlp.check_gradients(Sine())

    panels, scores = [picture], {}
    for name, hidden in ("sine", [Sine(first=True), Sine(), Sine()]), ("relu", ["relu"] * 3):
        net = xpmlp.MLP([2, 64, 64, 64, 3], [*hidden, "identity"], seed=0)
        history = net.fit(x, y, epochs=epochs, batch_size=256, schedule="cosine")
        panels.append(net.predict(x).clip(0, 1).reshape(picture.shape))
        scores[name] = -10 * np.log10(np.mean((panels[-1] - picture) ** 2))
        seconds = sum(history.seconds)
        print(f"{name}: {scores[name]:.1f} dB in {seconds:.1f} s on the {history.engine} engine")
    Image.fromarray(np.round(255 * np.hstack(panels)).astype("uint8")).save(output)
    print(f"Saved the picture, the sine fit and the ReLU fit as {output}")
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="by default, scikit-learn's photo of a flower")
    parser.add_argument("--output", default="sine_image.png")
    parser.add_argument("--size", type=int, default=256, help="the longer side, in pixels")
    parser.add_argument("--epochs", type=int, default=100)
    main(**vars(parser.parse_args()))
