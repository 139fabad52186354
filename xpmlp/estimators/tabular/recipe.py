"""Which networks a tabular estimator trains, and for how long. `docs/tables.md` says why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.maths import settings
from xpmlp.maths.activations import ReLU
from xpmlp.maths.embeddings import Gated, Grouped
from xpmlp.maths.layers import Activate, Dense, Parameter, Sequential
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import AdamW
from xpmlp.maths.schedules import WarmUp
from xpmlp.training.architecture import Architecture
from xpmlp.training.session import Descent

FEWEST_FOLDS = 5
FEWEST_STEPS, FEWEST_EPOCHS, EPOCHS = 1000, 5, 40
MOST_EMBEDDED = 256
GATE_RATE = 6.0
AVERAGED = 0.1
"""The share of the steps that the moving average of the weights looks back over."""


@dataclass(frozen=True)
class Design:
    """One kind of network. Kinds that err differently gain more from blending than copies do."""

    hidden: tuple[int, ...]
    activation: str = "relu"
    fine: bool = False
    """Whether it gets the fine inputs too."""
    gated: bool = False
    embedded: int = 0
    """The most units that each variable has to itself, before they meet."""
    dropout: float = 0.1
    learning_rate: float = 1e-2
    weight_decay: float = 0.3

    def architecture(self, sources: Array, n_outputs: int, output: str) -> Architecture:
        """A plain network, which is what it becomes once trained."""
        own = [self.embedded * (int(sources.max()) + 1)] * bool(self.embedded)
        activations = [*[ReLU()] * len(own), *[self.activation] * len(self.hidden), output]
        dropout = [0.0] * len(own) + [self.dropout] * len(self.hidden)
        return Architecture(
            [len(sources), *own, *self.hidden, n_outputs], activations, None, 0, dropout
        )

    def first_layer(self, plain: Dense) -> Dense:
        n_inputs, n_outputs = plain.w.shape
        if self.embedded:
            sources = Parameter("sources", (n_inputs, 1), frozen=True)
            return Grouped(
                plain.w, plain.b, sources, Parameter("owners", (n_outputs,), frozen=True)
            )
        if self.gated:
            return Gated(plain.w, plain.b, Parameter("gates", (n_inputs, 1), 1.0, GATE_RATE))
        return plain

    def network(self, architecture: Architecture) -> tuple[Network, Dense]:
        """The network to train, and its first layer."""
        plain: Any = architecture.network()
        (dense, activate), rest = plain.body.layers[0].layers, plain.body.layers[1:]
        assert isinstance(activate, Activate)
        first = self.first_layer(dense)
        return replace(plain, body=Sequential((Sequential((first, activate)), *rest))), first

    def start(self, network: Network, sources: Array, rng: np.random.Generator) -> Arrays:
        """All of a variable's inputs have a variance of about 1 between them."""
        n_variables = int(sources.max()) + 1
        values = {p.name: np.full(p.shape, p.start) for p in network.parameters}
        for i, w in enumerate(network.weights):
            fan = 4 * self.embedded if i == 0 else 0
            fan = fan or (n_variables if i == bool(self.embedded) else w.shape[0])
            values[w.name] = rng.normal(0, 1 / math.sqrt(fan), w.shape)
        if self.embedded:
            values["sources"] = sources[:, None]
            values["owners"] = np.repeat(np.arange(n_variables), self.embedded)
        return {name: value.astype(network.dtype) for name, value in values.items()}


DESIGNS = (
    Design((256,), fine=True, gated=True),
    Design((128, 128), "silu"),
    Design((96, 96), fine=True, embedded=8, dropout=0.05, weight_decay=0.1),
)


@dataclass(frozen=True)
class Recipe:
    """An estimator's settings, where None leaves the choice to the size of the table."""

    hidden_layer_sizes: Any
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    dropout: float | None
    n_members: int | None

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "n_members":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, settings.count(name, getattr(self, name)))
        if self.learning_rate is not None:
            settings.check_field(self, "learning_rate", strict=True)
        if self.dropout is not None:
            settings.check_field(self, "dropout", 0, 1)
        if (sizes := self.hidden_layer_sizes) is not None:
            widths = tuple(settings.count("hidden_layer_sizes", n) for n in np.ravel(sizes))
            if not widths:
                raise ValueError("hidden_layer_sizes is empty. Pass widths, as in (128, 128).")
            object.__setattr__(self, "hidden_layer_sizes", widths)

    def designs(self, n_variables: int) -> Iterator[Design]:
        given = {"hidden": self.hidden_layer_sizes, "dropout": self.dropout}
        given["learning_rate"] = self.learning_rate
        for design in DESIGNS:
            units = min(design.embedded, MOST_EMBEDDED // n_variables)
            if not design.embedded or units >= 2:
                chosen = {name: value for name, value in given.items() if value is not None}
                yield replace(design, embedded=units, **chosen)

    def folds(self, n_rows: int) -> tuple[int, int]:
        """How many parts to cut the rows into, and how many of those a network is validated on."""
        n_members = self.n_members or (FEWEST_FOLDS if n_rows <= 100_000 else 2)
        n_folds = min(max(n_members, FEWEST_FOLDS if n_rows <= 100_000 else 20), n_rows)
        return n_folds, min(n_members, n_folds)

    def descent(self, design: Design, n_rows: int) -> Descent:
        """For a network that trains on this many rows."""
        size = self.batch_size or 64 << sum(n_rows > edge for edge in (1200, 8000, 80_000))
        per_epoch = -(-n_rows // size)
        epochs = self.epochs or max(
            int(EPOCHS * min(1, math.sqrt(8000 / n_rows))),
            min(FEWEST_STEPS // per_epoch, 5 * EPOCHS),
            FEWEST_EPOCHS,
        )
        ema = 1 - 1 / max(AVERAGED * epochs * per_epoch, 1)
        optimizer = AdamW(
            design.learning_rate, beta2=0.95, weight_decay=design.weight_decay, ema=ema
        )
        # Even batches, so that the last of an epoch is not a few rows with a full step.
        even = -(-n_rows // per_epoch)
        return Descent(optimizer, even, schedule=WarmUp(0.02 * epochs), epochs_in_schedule=epochs)
