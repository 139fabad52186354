"""Tracing a function, and running its graph on NumPy: thousands of times as quick as compiling."""

import numpy as np

from xpmlp.compiler.graph import BATCH, REDUCTIONS, Graph, count, in_order, tracing
from xpmlp.compiler.namespace import SymbolicNamespace
from xpmlp.compiler.numbers import plain
from xpmlp.compiler.symbolic import leaf, symbol

ROWS = 7
"""An array whose first axis is this long stands for a batch."""


def interpreted(function, *arrays):
    """`function(xp, *arrays)`, by way of its graph. Anything but an array is passed as it is."""
    graph = Graph()

    def stand_in(name, x):
        if not isinstance(x, np.ndarray):
            return x
        graph.arrays[name] = x
        return leaf(
            graph, "state", tuple(BATCH if n == ROWS else n for n in x.shape), x.dtype, name
        )

    inputs = [stand_in(f"x{i}", x) for i, x in enumerate(arrays)]
    with tracing():
        result = symbol(graph, function(SymbolicNamespace(graph), *inputs))
    values = {}
    for node in in_order([result.node]):
        shape = count(node.rows, ROWS), count(node.cols, ROWS)
        with np.errstate(all="ignore"):
            value = np.asarray(_value(node, graph, shape, *(values[arg] for arg in node.args)))
        assert (value.shape, value.dtype) == (shape, node.dtype), node.op
        values[node] = value
    shape = [n if type(n) is int else ROWS * n.times for n in result.shape]
    return values[result.node].reshape(shape)


def _value(node, graph, shape, *args):
    match node.op:
        case "state":
            return graph.arrays[node.attr].reshape(shape)
        case "constant":
            return np.full(shape, plain(graph.constants[node.attr][0]), node.dtype)
        case "batch_size":
            return np.full(shape, ROWS)
        case "arange":
            return np.arange(node.cols, dtype=node.dtype)[None]
        case "cast" | "copy":
            return np.broadcast_to(args[0], shape).astype(node.dtype)
        case "reshape":
            return args[0].reshape(shape)
        case "product":
            return np.matmul(
                *(x.T if flip else x for x, flip in zip(args, node.attr[:2], strict=True))
            )
        case "columns":
            return np.hstack([x[:, v.columns()] for x, v in zip(args, node.attr, strict=True)])
        case "take" | "lookup":
            return args[0][args[1].astype(int)].reshape(shape)
        case "pick":
            return np.take_along_axis(args[0], args[1].astype(int), axis=1)
        case "ranked":
            return np.sort(args[0], axis=1)[:, [node.attr]]
        case "groups":
            reduction, view, length, stride = node.attr
            terms = args[0][:, np.add.outer(view.columns(), stride * np.arange(length))]
            return getattr(np, reduction)(terms, axis=2)
        case "fold":
            return getattr(np, node.attr)(args[0], axis=0, keepdims=True)
    if node.op in REDUCTIONS:
        return getattr(np, node.op)(args[0], axis=1, keepdims=True)
    assert len({x.dtype for x in args[node.op == "where" :]}) == 1, "kernels do not promote"
    return getattr(np, node.op)(*args)
