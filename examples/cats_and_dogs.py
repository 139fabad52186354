"""Tell cats from dogs with three hidden units, and see how little that generalises.

python examples/cats_and_dogs.py FOLDER

FOLDER is `Neural network` from github.com/trongnghia05/Deep-learning: it holds `label.json` and
`data/`. The network learns its 600 photos almost by heart. Its score on test cats alone would
flatter it, since answering "cat" every time gets them all, so this scores cats and dogs together.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import xpmlp

DOG, CAT = 0, 1
PIXELS = 128 * 128 * 3
# The sizes, activations and learning rate of each model. Logistic regression needs smaller
# steps: on raw pixels, larger ones make its cost jump about.
MODELS = {
    "49152-3-1 network": ([PIXELS, 3, 1], ["relu", "sigmoid"], 0.0015),
    "logistic regression": ([PIXELS, 1], ["sigmoid"], 0.0005),
}


def read(folder):
    """The training and the test set, each as `uint8` pixels and labels."""
    photos, labels = folder / "data/training_set/data_train", folder / "label.json"
    train = xpmlp.read_pictures(photos, labels=labels, size=128)
    test = xpmlp.read_pictures(folder / "data/test_set", size=128)
    is_cat = test.y == test.classes.index("cats")
    return (train.x, train.y), (test.x, np.where(is_cat, CAT, DOG))


def train(model, x, y, seed, epochs=10_000):
    """The trained model, and its cost in each epoch of full-batch descent."""
    sizes, activations, learning_rate = MODELS[model]
    net = xpmlp.MLP(sizes, activations, init="small_normal", input_scale=1 / 255, seed=seed)
    history = net.fit(x, y, optimizer=xpmlp.SGD(learning_rate), epochs=epochs, batch_size=None)
    return net, history.loss


def describe(name, said, y):
    """Print the accuracy and the count of each answer for each label, and return the accuracy."""
    counts = "; ".join(
        f"{kind} called cat {np.sum(said[y == label] == CAT):3}, "
        f"dog {np.sum(said[y == label] == DOG):3}"
        for kind, label in (("cats", CAT), ("dogs", DOG))
    )
    print(f"  {name:16} {np.mean(said == y):6.1%}   {counts}")
    return np.mean(said == y)


def main(folder, plot, epochs):
    (x, y), (x_test, y_test) = read(folder)
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "cost (binary cross-entropy)"})
    for i, model in enumerate(MODELS):
        print(model)
        accuracies = []
        for seed in range(3):
            net, cost = train(model, x, y, seed, epochs)
            on_training = describe(f"seed {seed}, training", net.classify(x), y)
            on_test = describe(f"seed {seed}, test", net.classify(x_test), y_test)
            accuracies.append((on_training, on_test))
            axes.plot(cost, f"C{i}", linewidth=0.8, alpha=0.7, label=None if seed else model)
        on_training, on_test = np.median(accuracies, axis=0)
        print(
            f"  median: {on_training:.1%} on the training photos, {on_test:.1%} on the test photos"
        )
    print(f"Guessing scores 50% on the test photos, give or take {0.5 / len(y_test) ** 0.5:.0%}.")
    axes.set_title("Cats and dogs: the training cost from three seeds")
    axes.legend()
    figure.savefig(plot)
    print(f"Plotted the cost in {plot}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds label.json and data/")
    parser.add_argument("--plot", type=Path, default="cats.png", help="by default %(default)s")
    parser.add_argument("--epochs", type=int, default=10_000, help="by default %(default)s")
    main(**vars(parser.parse_args()))
