"""What is timed: float32 networks with relu, softmax and cross-entropy, and data for them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

LEARNING_RATE = 1e-3
BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    sizes: tuple[int, ...]
    batch_size: int
    adam: bool = True
    """Otherwise plain SGD."""

    @property
    def steps(self) -> int:
        """In an epoch. Every batch is whole, because `scan` and CUDA graphs need one shape."""
        assert self.rows % self.batch_size == 0
        return self.rows // self.batch_size

    @property
    def flops(self) -> int:
        """In a step's products: `z` and `dw` for every layer, and `da` for all but the first."""
        cells = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        return 2 * self.batch_size * (3 * sum(cells) - cells[0])

    def cut_to(self, steps: int) -> "Workload":
        return replace(self, rows=min(self.steps, steps) * self.batch_size)

    def __str__(self) -> str:
        return f"{self.name:8}{'-'.join(map(str, self.sizes))} / {self.batch_size}"


CPU = (
    Workload("tiny", 3_840, (64, 32, 10), 32),
    Workload("tabular", 20_000, (57, 100, 2), 200),
    Workload("deep", 10_240, (54, 256, 256, 256, 7), 256),
    Workload("mnist", 12_800, (784, 256, 128, 10), 128),
    Workload("wide", 4_096, (1024, 1024, 1024, 10), 1_024),
    Workload("photos", 600, (49152, 3, 2), 600, adam=False),
)
GPU = (
    *CPU,
    Workload("field", 1_048_576, (32, 64, 64, 64, 4), 65_536),
    Workload("big", 65_536, (4096, 4096, 4096, 1000), 8_192),
)


def drawn(seed: int, count: int = 10) -> tuple[Workload, ...]:
    """One to three hidden layers; log-uniform widths of 4 to 1,024 and batches of 8 to 1,024."""
    rng = np.random.default_rng(seed)

    def log_uniform(low: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(1024))))

    def draw(name: str) -> Workload:
        sizes = tuple(log_uniform(4) for _ in range(rng.integers(3, 6)))
        batch_size = log_uniform(8)
        return Workload(name, batch_size * max(8, 4_096 // batch_size), sizes, batch_size)

    return tuple(draw(f"drawn{i}") for i in range(count))


Layers = list[tuple[np.ndarray, np.ndarray]]
"""Each layer's `w`, of shape (inputs, outputs), and `b`."""


class Problem:
    """A workload's data and starting weights, the same in every process."""

    def __init__(self, workload: Workload) -> None:
        rng, sizes = np.random.default_rng(0), workload.sizes
        self.workload = workload
        self.x = rng.standard_normal((workload.rows, sizes[0]), np.float32)
        # Labels can be learnt, but only in part, so that gradients keep an ordinary size.
        scores = self.x[:, :4] @ rng.standard_normal((4, sizes[-1]), np.float32)
        self.y = np.argmax(scores + rng.standard_normal(scores.shape, np.float32), axis=1)
        self.start: Layers = [
            (rng.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
            for m, n in pairwise(sizes)
        ]

    def loss(self, layers: Layers) -> float:
        """One judge for every library: the cross-entropy of the first rows, in float64."""
        x, y = self.x[:1024].astype(np.float64), self.y[:1024]
        z = logits(layers, x)
        return float(np.mean(np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), y]))


def logits(layers: Layers, a: np.ndarray, relu=lambda z: np.maximum(z, 0)) -> np.ndarray:
    for w, b in layers[:-1]:
        a = relu(a @ w + b)
    w, b = layers[-1]
    return a @ w + b
