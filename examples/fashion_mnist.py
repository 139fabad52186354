"""Sort Zalando's Fashion-MNIST pictures into ten kinds of clothing.

python examples/fashion_mnist.py FOLDER

FOLDER holds the four `*-ubyte.gz` files from github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path
from statistics import median

import numpy as np

import xpmlp


def read(folder, part):
    """Pixels, which stay `uint8`, and labels. The offsets skip the files' headers."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28 * 28)
    return x, np.frombuffer(labels, np.uint8, offset=8)


def train(x, y, seed):
    net = xpmlp.MLP([784, 256, 128, 10], loss="cross_entropy", input_scale=1 / 255, seed=seed)
    net.fit(x, y, optimizer=xpmlp.Adam(1e-3), epochs=10, batch_size=128)
    # A second fit goes on from the first. Smaller steps settle into the minimum.
    net.fit(x, y, optimizer=xpmlp.Adam(1e-4), epochs=3, batch_size=128)
    return net


def main(folder):
    (x, y), (x_test, y_test) = read(folder, "train"), read(folder, "t10k")
    accuracies = []
    for seed in range(3):
        accuracies.append((train(x, y, seed).classify(x_test) == y_test).mean())
        print(f"seed {seed}: {accuracies[-1]:.2%}")
    print(f"Median accuracy on the {len(y_test):,} test pictures: {median(accuracies):.2%}")
    return median(accuracies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the four *-ubyte.gz files")
    main(**vars(parser.parse_args()))
