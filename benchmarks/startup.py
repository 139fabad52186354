"""The whole life of a new process that reads digits from a file and trains a network on them."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter

import numpy as np

from benchmarks.contenders import Contender, environment
from benchmarks.race import Race, Table
from benchmarks.targets import Targets

READ = """
import sys
import numpy as np
table = np.load(sys.argv[1])
x, y = table[:, :-1], table[:, -1].astype(int)
"""
TRAIN = {
    "xpmlp": """
import xpmlp
net = xpmlp.MLP([64, 128, 10], ["relu", "softmax"], seed=0, engine={engine!r})
print(net.fit(x, y, epochs=30, batch_size=32).loss[-1])
""",
    "sklearn": """
from sklearn.neural_network import MLPClassifier
net = MLPClassifier(128, alpha=0, batch_size=32, max_iter=30, n_iter_no_change=30, random_state=0)
print(net.fit(x, y).loss_)
""",
}
MOST_LOSS = 0.1
"""The two start from different weights, so each need only have learnt."""


def report(race: Race, targets: Targets) -> None:
    from sklearn.datasets import load_digits

    race, (x, y) = race.among(lambda c: c.library == "sklearn"), load_digits(return_X_y=True)
    (ours, *peers), table = race.contenders, Table("A new process trains on digits, µs", race)
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "digits.npy", np.column_stack([x / 16, y]).astype(np.float32))
        for c in race.contenders[:2]:  # This fills the kernel cache, and Python's of bytecode.
            _seconds(c, folder, folder)
        rounds = [
            [_seconds(ours, folder, Path(mkdtemp(dir=folder)))]
            + [_seconds(c, folder, folder) for c in race.contenders]
            for _ in range(race.rounds)
        ]
    cold, warm, *theirs = np.min(rounds, axis=0)
    best = {"sklearn": min(zip(theirs, peers, strict=True), key=lambda b: b[0])} if peers else {}
    for label, seconds in ("cold", cold), ("warm", warm):
        table.add(f"with a {label} kernel cache", {"xpmlp": (seconds, ours), **best})
    targets.report(dict(zip(("cold", "warm"), table.ratios, strict=False)))


def _seconds(c: Contender, folder: Path, kernels: Path) -> float:
    # Both libraries have bytecode, as they do once pip has installed them.
    variables = environment(c.threads) | {
        "XPMLP_CACHE_DIR": str(kernels),
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    code = READ + TRAIN[c.library].format(**c.settings)
    command = [sys.executable, "-W", "ignore", "-c", code, folder / "digits.npy"]
    began = perf_counter()
    loss = float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=variables))
    seconds = perf_counter() - began
    assert loss < MOST_LOSS, f"{c} only reached a loss of {loss}"
    return seconds
