"""A network as a table, for printing."""

import math

from xpmlp.maths.architecture import Architecture
from xpmlp.maths.layer_list import LayerList
from xpmlp.maths.layers.containers import Container, Sequential
from xpmlp.maths.layers.dense import Activate
from xpmlp.maths.network import Network


def table(architecture: Architecture | LayerList, network: Network) -> str:
    is_listed = isinstance(architecture, LayerList)
    last = "is" if is_listed else "then"
    rows: list[tuple[str, ...]] = [("layer", "inputs", "outputs", "parameters", last)]
    sizes = {p.name: math.prod(p.shape) for p in network.layout.parameters}
    for i, place in enumerate(network.layout.root.inner):
        size = sum(sizes[name] for name in place.all_names())
        figures = (f"{n:,}" for n in (i, *network.layout.sizes[i : i + 2], size))
        parts = _listed(network, i) if is_listed else _parts(architecture, i)  # type: ignore[arg-type]
        rows.append((*figures, ", ".join(parts + ["(frozen)"] * place.frozen)))
    room = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = [
        "  ".join([*(x.rjust(n) for x, n in zip(row, room, strict=False)), row[4]]) for row in rows
    ]
    trained = sum(sizes[p.name] for p in network.layout.parameters if not p.frozen)
    total = f"{network.layout.size:,} parameters in {network.dtype}, of which {trained:,} are"
    return "\n".join([*lines, f"{total} trained; loss: {name_of(network.loss)}"])


def name_of(formula: object) -> str:
    """A formula's `repr` if its class has one to offer, or else the name of that class."""
    if isinstance(formula, Activate):
        return name_of(formula.activation)
    if isinstance(formula, Container):
        return f"{type(formula).__name__}({', '.join(map(name_of, formula.layers))})"
    own = type(formula).__repr__ is not object.__repr__
    return repr(formula).removesuffix("()") if own else type(formula).__name__


def _listed(network: Network, i: int) -> list[str]:
    layer = network.layers[i]
    parts = [*layer.layers] if type(layer) is Sequential else [layer]
    return [*map(name_of, parts + [network.output] * (i == len(network.layers) - 1))]


def _parts(architecture: Architecture, i: int) -> list[str]:
    hidden = i < len(architecture.dropout)
    parts = [
        hidden and architecture.normalization and f"{architecture.normalization} normalisation",
        name_of(architecture.activations[i]),
        architecture.skips[i] and "residual",
        hidden and architecture.dropout[i] and f"dropout {architecture.dropout[i]:g}",
    ]
    return [part for part in parts if part]
