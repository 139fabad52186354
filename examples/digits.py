"""Read handwritten digits: the 1,797 pictures of 8x8 pixels that ship with scikit-learn.

python examples/digits.py
"""

from statistics import median
from time import perf_counter

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpmlp


def main():
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.25, stratify=y, random_state=0)
    accuracies = []
    for seed in range(3):
        net = xpmlp.MLP([64, 128, 10], ["relu", "softmax"], input_scale=1 / 16, seed=seed)
        began = perf_counter()
        history = net.fit(x, y, optimizer=xpmlp.Adam(3e-3), epochs=50, batch_size=32)
        seconds = perf_counter() - began
        accuracies.append((net.classify(x_test) == y_test).mean())
        print(
            f"seed {seed}: loss {history.loss[0]:.3f} -> {history.loss[-1]:.3f} in {seconds:.2f} s "
            f"on the {history.engine} engine, {accuracies[-1]:.1%} right"
        )
    print(f"Median accuracy on {len(y_test)} held-out digits: {median(accuracies):.1%}")
    return median(accuracies)


if __name__ == "__main__":
    main()
