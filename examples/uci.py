"""Three UCI data sets, with relu against tanh, and a loss curve held against PyTorch's.

python examples/uci.py FOLDER

FOLDER holds `optdigits/`, `spambase/` and `mushroom/`, with the files as UCI publishes them.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xpmlp


def optdigits(folder):
    """Handwritten digits. The published test rows come from other writers."""
    train, test = (
        xpmlp.read_table(folder / "optdigits" / name).to_numpy(copy=True)
        for name in ("optdigits.tra", "optdigits.tes")
    )
    return train[:, :-1] / 16, test[:, :-1] / 16, train[:, -1], test[:, -1]


def spambase(folder):
    """Word counts of e-mails. Repeated rows go, so that no test row is also a training row."""
    table = np.unique(xpmlp.read_table(folder / "spambase" / "spambase.data"), axis=0)
    x, x_test, y, y_test = split(np.log1p(table[:, :-1]), table[:, -1].astype(int))
    scaler = StandardScaler().fit(x)
    return scaler.transform(x), scaler.transform(x_test), y, y_test


def mushroom(folder):
    """Poisonous or edible, from 22 categories. A missing value, `?`, is one more category."""
    table = xpmlp.read_table(folder / "mushroom" / "agaricus-lepiota.data", missing=[]).to_numpy()
    x, x_test, y, y_test = split(table[:, 1:], (table[:, 0] == "p").astype(int))
    encoder = OneHotEncoder(sparse_output=False, handle_unknown="ignore").fit(x)
    return encoder.transform(x), encoder.transform(x_test), y, y_test


def split(x, y):
    return train_test_split(x, y, test_size=0.25, stratify=y, random_state=0)


def score(activation, x, x_test, y, y_test):
    """The median over three seeds of the held-out accuracy, and of each epoch's loss."""
    # These settings won a five-fold cross-validation within the training rows.
    sizes, activations = [x.shape[1], 256, 256, y.max() + 1], [activation, activation, "softmax"]
    accuracies, curves = [], []
    for seed in range(3):
        net = xpmlp.MLP(sizes, activations, l2=1e-4, seed=seed)
        fast = net.fit(x, y, optimizer=xpmlp.Adam(3e-3), epochs=20)
        slow = net.fit(x, y, optimizer=xpmlp.Adam(3e-4), epochs=10)
        accuracies.append((net.classify(x_test) == y_test).mean())
        curves.append(fast.loss + slow.loss)
    return median(accuracies), np.median(curves, axis=0)


def main(folder, plot):
    figure, accuracies = Figure((12, 3.6), layout="constrained"), {}
    print("Accuracy on held-out rows, the median of three seeds")
    for read, axes in zip((optdigits, spambase, mushroom), figure.subplots(1, 3), strict=True):
        name, data = read.__name__, read(folder)
        for activation in ("relu", "tanh"):
            accuracy, curve = score(activation, *data)
            accuracies[name, activation] = accuracy
            print(f"  {name:10} {activation} {accuracy:8.2%}")
            axes.semilogy(range(1, len(curve) + 1), curve, label=f"{activation}: {accuracy:.1%}")
        axes.set(title=name, xlabel="epoch", ylabel="training loss, with L2")
        axes.legend(title="held-out accuracy")
    figure.savefig(plot)
    print(f"Plotted relu against tanh in {plot}")
    return accuracies


def curves_beside_pytorch(x, y, epochs=30, batch_size=32):
    """Each epoch's loss in xpmlp and in PyTorch, from the same weights and the same batches."""
    import torch

    sizes = [x.shape[1], 128, y.max() + 1]
    net = xpmlp.MLP(sizes, ["relu", "softmax"], seed=0, dtype="float64", backend="numpy")
    w1, w2, b1, b2 = start = [torch.tensor(a, requires_grad=True) for a in net.weights + net.biases]
    optimizer = torch.optim.SGD(start, lr=0.01, momentum=0.9)
    batches = [torch.from_numpy(array).split(batch_size) for array in (x, y)]
    theirs = np.zeros(epochs)
    for epoch in range(epochs):
        for rows, labels in zip(*batches, strict=True):
            loss = torch.nn.functional.cross_entropy((rows @ w1 + b1).relu() @ w2 + b2, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            theirs[epoch] += loss.item() * len(rows) / len(x)

    sgd = xpmlp.SGD(0.01, momentum=0.9)
    ours = net.fit(x, y, optimizer=sgd, epochs=epochs, batch_size=batch_size, shuffle=False).loss
    return np.array(ours), theirs


def compare_with_pytorch(folder):
    """The largest relative gap between the two loss curves, on any of the data sets."""
    gaps = []
    for read in (optdigits, spambase, mushroom):
        x, _, y, _ = read(folder)
        ours, theirs = curves_beside_pytorch(x, y)
        gaps.append(np.max(np.abs(ours / theirs - 1)))
        print(
            f"{read.__name__}: the loss goes from {ours[0]:.4f} to {ours[-1]:.4f}, "
            f"within {gaps[-1]:.0e} of PyTorch's in every epoch"
        )
    return np.max(gaps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds optdigits/, spambase/ and mushroom/")
    parser.add_argument("--plot", type=Path, default="uci.png", help="by default %(default)s")
    arguments = parser.parse_args()
    main(arguments.folder, arguments.plot)
    if find_spec("torch"):
        compare_with_pytorch(arguments.folder)
    else:
        print("Install PyTorch to compare the loss curves with its own.")
