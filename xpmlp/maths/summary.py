"""A network as a table, for printing."""

import math

from xpmlp.maths.architecture import Architecture
from xpmlp.maths.network import Network


def table(architecture: Architecture, network: Network) -> str:
    rows: list[tuple[str, ...]] = [("layer", "inputs", "outputs", "parameters", "then")]
    sizes = {p.name: math.prod(p.shape) for p in network.layout.parameters}
    for i, place in enumerate(network.layout.root.inner):
        size = sum(sizes[name] for name in place.all_names())
        figures = (f"{n:,}" for n in (i, *architecture.sizes[i : i + 2], size))
        rows.append((*figures, ", ".join(_parts(architecture, i))))
    room = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = [
        "  ".join([*(x.rjust(n) for x, n in zip(row, room, strict=False)), row[4]]) for row in rows
    ]
    trained = sum(sizes[p.name] for p in network.layout.parameters if not p.frozen)
    total = f"{network.layout.size:,} parameters in {network.dtype}, of which {trained:,} are"
    return "\n".join([*lines, f"{total} trained; loss: {name_of(network.loss)}"])


def name_of(formula: object) -> str:
    """A formula's `repr` if its class has one to offer, or else the name of that class."""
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
