"""What is timed: networks, how they are trained, and data for them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import xpmlp

BETA1, BETA2, EPS, RHO, MOMENTUM, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.9, 0.9, 0.01

RECTIFIERS = "relu", "leaky_relu", "gelu", "silu", "elu", "softplus", "mish"
HIDDEN = *RECTIFIERS, "identity", "sigmoid", "tanh", "softmax", "selu"
"""Every activation but exp, which overflows when stacked. It is the Poisson loss's output."""
OUTPUTS = {
    "cross_entropy": "softmax",
    "binary_cross_entropy": "sigmoid",
    "poisson": "exp",
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), "identity"),
}
"""Every loss, and the activation before it."""
DESCENTS = "sgd", "momentum", "nesterov"
OPTIMIZERS = *DESCENTS, "adam", "adamw", "rmsprop"


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    sizes: tuple[int, ...]
    batch_size: int
    optimizer: str = "adam"
    activation: str = "relu"
    loss: str = "cross_entropy"
    learning_rate: float = 1e-3
    dtype: str = "float32"
    dropout: float = 0.0
    normalization: str | None = None
    cut_from: int | None = None
    """The steps that an epoch had before `cut_to`."""

    @property
    def adam(self) -> bool:
        return self.optimizer == "adam"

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

    @property
    def formulas(self) -> str:
        words = self.activation, self.loss, self.optimizer, self.normalization
        return ", ".join(filter(None, words))

    def cut_to(self, steps: int) -> "Workload":
        return replace(self, rows=min(self.steps, steps) * self.batch_size, cut_from=self.steps)

    def __str__(self) -> str:
        return f"{self.name:8}{'-'.join(map(str, self.sizes))} / {self.batch_size}"


CPU = (
    Workload("tiny", 3_840, (64, 32, 10), 32),
    Workload("tabular", 20_000, (57, 100, 2), 200),
    Workload("deep", 10_240, (54, 256, 256, 256, 7), 256),
    Workload("mnist", 12_800, (784, 256, 128, 10), 128),
    Workload("wide", 4_096, (1024, 1024, 1024, 10), 1_024),
    Workload("photos", 600, (49152, 3, 2), 600, "sgd"),
)
GPU = (
    *CPU,
    Workload("field", 1_048_576, (32, 64, 64, 64, 4), 65_536),
    Workload("big", 65_536, (4096, 4096, 4096, 1000), 8_192),
)


def drawn(seed: int, count: int = 30) -> list[Workload]:
    """One to eight hidden layers; log-uniform widths of 1 to 2,000 and batches of 1 to 4,096.

    Formulas are dealt like cards, so that every one comes up.
    """
    rng = np.random.default_rng(seed)

    def log_uniform(high: int) -> int:
        return round(np.exp(rng.uniform(0, np.log(high))))

    def draw(i: int, optimizer: str, activation: str, loss: str) -> Workload:
        layers = None, *[activation] * rng.integers(1, 9), OUTPUTS[loss]
        sizes = tuple(max(log_uniform(2_000), 1 + (g == "softmax")) for g in layers)
        size, rate = log_uniform(4_096), _stable_rate(sizes, optimizer)
        # An epoch takes about 10 ms. Updating a weight costs as much as 16 more rows would.
        steps = np.clip(2e9 // Workload("", 0, sizes, size + 16).flops, 2, 256)
        return Workload(
            f"drawn{i}", size * int(steps), sizes, size, optimizer, activation, loss, rate
        )

    decks = OPTIMIZERS, HIDDEN, list(OUTPUTS)
    hands = [rng.permutation(np.resize(rng.permutation(deck), count)).tolist() for deck in decks]
    return [draw(i, *formulas) for i, formulas in enumerate(zip(*hands, strict=True))]


def drawn_large(seed: int, count: int = 10) -> list[Workload]:
    """One to four hidden layers; log-uniform widths of 256 to 2,000 and batches of 32 to 2,048."""
    rng = np.random.default_rng([seed, 1])

    def log_uniform(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    def widened(i: int, small: Workload) -> Workload:
        sizes = tuple(log_uniform(256, 2_000) for _ in range(rng.integers(3, 7)))
        size, rate = log_uniform(32, 2_048), _stable_rate(sizes, small.optimizer)
        rows = size * int(np.clip(2e10 // Workload("", 0, sizes, size + 16).flops, 2, 256))
        shape = {"rows": rows, "sizes": sizes, "batch_size": size}
        return replace(small, name=f"large{i}", learning_rate=rate, **shape)

    return [widened(i, small) for i, small in enumerate(drawn(seed, count))]


def _stable_rate(sizes: tuple[int, ...], optimizer: str) -> float:
    """Small enough that no draw diverges. Plain descent is also bound by a rough curvature."""
    if optimizer not in DESCENTS:
        return min(1e-3, 0.05 / sum(sizes))
    return min(1e-3, 0.02 / sum(m * (1 + sizes[-1] / n) for m, n in pairwise(sizes)))


def in_float64(workloads: list[Workload]) -> list[Workload]:
    return [replace(workload, dtype="float64") for workload in workloads]


def regularised(workloads: list[Workload]) -> list[Workload]:
    """With dropout, and batch and layer normalisation in turn. The first needs two rows."""
    return [
        replace(w, dropout=0.1, normalization="batch" if i % 2 and w.batch_size > 1 else "layer")
        for i, w in enumerate(workloads)
    ]


Layers = list[tuple[np.ndarray, ...]]
"""Each layer's `w`, of shape (inputs, outputs), and `b`; then any scale and shift."""


class Problem:
    """A workload's data and starting weights, the same in every process."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self._rng = workload, np.random.default_rng(0)
        self.start: Layers = [self._layer(i) for i in range(len(workload.sizes) - 1)]
        self.x = self._normal(workload.rows, workload.sizes[0])
        self.y = self._targets()

    def network(self, layers: Layers, **options: object) -> xpmlp.MLP:
        work = self.workload
        activations = [work.activation] * (len(layers) - 1) + [OUTPUTS[work.loss]]
        given = {
            name: getattr(work, name) for name in ("loss", "dtype", "dropout", "normalization")
        }
        net = xpmlp.MLP(work.sizes, activations, seed=0, init=_zeros, **given | options)
        backend = xpmlp.get_backend(net.backend)
        for i, layer in enumerate(layers):
            net.weights[i], net.biases[i], *affine = (backend.asarray(a.copy()) for a in layer)
            net.norms |= zip((f"scale[{i}]", f"shift[{i}]"), affine, strict=False)
        return net

    def loss(self, layers: Layers) -> float:
        """One judge for every library: the reference's loss on the first rows, in float64."""
        net = self.network(layers, dtype="float64", backend="numpy", engine="reference")
        return float(net.backprop(self.x[:512], self.y[:512]).loss)

    def _layer(self, i: int) -> tuple[np.ndarray, ...]:
        work = self.workload
        (m, n), last = work.sizes[i : i + 2], i == len(work.sizes) - 2
        gain = 0.01 if last and work.loss == "poisson" else 1 + (work.activation in RECTIFIERS)
        w, zeros = self._normal(m, n) * (gain / m) ** 0.5, np.zeros(n, work.dtype)
        return (w, zeros, zeros + 1, zeros) if work.normalization and not last else (w, zeros)

    def _targets(self) -> np.ndarray:
        """They can be learnt, but only in part, so that gradients keep an ordinary size."""
        work, signal = self.workload, self.x[:, :4]
        scores = signal @ self._normal(signal.shape[1], work.sizes[-1])
        scores += self._normal(*scores.shape)
        match work.loss:
            case "cross_entropy":
                return np.argmax(scores, axis=1)
            case "binary_cross_entropy":
                scores[:2, 0] = -1, 1  # scikit-learn must see both classes.
                return (scores > 0).astype(work.dtype)
            case "poisson":
                return np.floor(abs(scores))
        return scores

    def _normal(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, self.workload.dtype)


def _zeros(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(shape)
