"""A network as a table, for printing."""

import math

from xpmlp.maths.network import Network
from xpmlp.training.architecture import Architecture


def table(architecture: Architecture, network: Network) -> str:
    rows = [("layer", "inputs", "outputs", "parameters", "then")]
    for i, layer in enumerate(network.body.layers):
        size = sum(math.prod(p.shape) for p in layer.parameters)
        widths = (f"{n:,}" for n in architecture.sizes[i : i + 2])
        rows.append(
            (str(i), next(widths), next(widths), f"{size:,}", ", ".join(_parts(architecture, i)))
        )
    room = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = [
        "  ".join([*(x.rjust(n) for x, n in zip(row, room, strict=False)), row[4]]) for row in rows
    ]
    trained = sum(math.prod(p.shape) for p in network.parameters if not p.frozen)
    total = f"{network.size:,} parameters in {network.dtype}, of which {trained:,} are trained"
    return "\n".join([*lines, f"{total}; loss: {name_of(network.loss)}"])


def name_of(formula: object) -> str:
    """Its `repr`, if its class has one to offer."""
    own = type(formula).__repr__ is not object.__repr__
    return repr(formula).removesuffix("()") if own else type(formula).__name__


def _parts(architecture: Architecture, i: int) -> list[str]:
    hidden = i < len(architecture.dropout)
    parts = [
        hidden and architecture.normalization and f"{architecture.normalization} normalisation",
        name_of(architecture.activations[i]),
        architecture.skips[i] and "residual",
        hidden and architecture.dropout[i] and f"dropout {architecture.dropout[i]:g}",
        i in architecture.frozen and "(frozen)",
    ]
    return [part for part in parts if part]
