"""Train one model on several processes, each with its own share of scikit-learn's digits.

mpiexec -n 2 python examples/mpi_digits.py [CHECKPOINT]

If the job is killed, the same command goes on from the checkpoint.
"""

import argparse
from pathlib import Path

from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpmlp


def main(checkpoint=None):
    comm = MPI.COMM_WORLD
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.25, stratify=y, random_state=0)
    mine = slice(comm.rank, None, comm.size)  # A larger job would read a file of its own.

    net = xpmlp.MLP([64, 128, 10], ["relu", "softmax"], input_scale=1 / 16, seed=0)
    if checkpoint and checkpoint.exists():
        net = xpmlp.load(checkpoint)
    history = net.fit(
        x[mine],
        y[mine],
        optimizer=xpmlp.Adam(1e-2),
        epochs=30,
        batch_size=128,
        validation_data=(x_test[mine], y_test[mine]),
        checkpoint=checkpoint,
        resume=True,
        comm=comm,
    )
    if comm.rank == 0:
        accuracy = history.validation_accuracy[-1]
        print(f"{comm.size} ranks: {accuracy:.1%} right on {len(y_test)} held-out digits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", type=Path)
    main(**vars(parser.parse_args()))
