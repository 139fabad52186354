"""Running a function on symbolic arrays, to get its graph."""

import linecache
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.graph import BATCH, LEAVES, Batches, Graph, Node, Untraceable, in_order, tracing
from xpmlp.compiler.namespace import SymbolicNamespace
from xpmlp.compiler.numbers import Arithmetic, Number, plain
from xpmlp.compiler.promotion import DTYPES
from xpmlp.compiler.sparse import SparseSymbol
from xpmlp.compiler.symbolic import Symbol, leaf
from xpmlp.forks import cached_property
from xpmlp.sparse import take_rows
from xpmlp.validation import FormulaError

RESULT = "result"
"""Outputs whose names begin so are neither state nor logs, and may have any shape."""


class Input(NamedTuple):
    kind: Literal["data", "sparse", "state", "borrowed"]
    """What is borrowed is read like state, but where it lies, and is never written."""
    name: str
    shape: tuple[Any, ...]
    """Data has `Size.DATA` rows, so that one trace serves for any number."""
    dtype: str


class Output(NamedTuple):
    kind: Literal["state", "log", "rows", "array"]
    """An "array" is a result that every step writes whole."""
    name: str
    ndim: int


@dataclass(frozen=True)
class SymbolicBatch:
    xp: SymbolicNamespace
    positions: Symbol
    sweep: Symbol

    def rows_of(self, data: Any) -> Any:
        return take_rows(data, self.positions, xp=self.xp)

    def order(self, function: Callable[[Symbol, Symbol], Symbol]) -> Symbol:
        return function(self.positions, self.sweep)


def trace(
    program: Callable[..., Arrays], inputs: tuple[Input, ...], graph: Graph | None = None
) -> list[Node]:
    """The "store" nodes of one step of `program`.

    Every Python number that it uses becomes a "constant" node, whose value engines pass to their
    kernels at run time. So a new learning rate, say, needs no new kernel.
    """
    graph = graph or Graph()
    xp = SymbolicNamespace(graph)
    for given in inputs:
        if given.dtype not in DTYPES or 0 in given.shape:
            raise Untraceable(f"{given.name} is {given.dtype}, of shape {given.shape}")
    values: dict[str, Any] = {
        name: SparseSymbol.of_data(xp, graph, name, shape[1], dtype)
        if kind == "sparse"
        else leaf(graph, "data" if kind == "data" else "state", shape, dtype, name)
        for kind, name, shape, dtype in inputs
    }
    positions, sweep = (
        leaf(graph, "positions", (BATCH,), "int64"),
        leaf(graph, "sweep", (), "int64"),
    )
    try:
        with tracing():
            outputs = program(values, SymbolicBatch(xp, positions, sweep), xp=xp)
    except FormulaError:
        raise
    except Exception as error:
        # Real arrays can do more than symbols. If it is a bug, the reference engine will show it.
        reason = str(error) if isinstance(error, Untraceable) else f"tracing it raised {error!r}"
        raise Untraceable(reason + _users_line(error)) from error
    if not outputs:
        raise Untraceable("it gives no results")
    first: dict[Hashable, Node] = {}  # Results that are the same are one array.
    stores = [_store(graph, name, x, values.get(name)) for name, x in outputs.items()]
    stores = [
        first.setdefault((store.args[0], store.attr.ndim), store) if is_result(name) else store
        for name, store in zip(outputs, stores, strict=True)
    ]
    for node in in_order(stores):
        _check(node)
    return stores


def is_result(name: str) -> bool:
    return name.partition(".")[0] == RESULT


def _users_line(error: BaseException) -> str:
    """Where the program last was outside xpmlp and NumPy."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("xpmlp", "numpy")
    ]
    if not frames:
        return ""
    file, line = frames[-1]
    text = linecache.getline(file, line).strip()
    return f", at {file}, line {line}" + (f": `{text}`" if text else "")


def _store(graph: Graph, name: str, value: Symbol, old: Symbol | None) -> Node:
    if not isinstance(value, Symbol):
        raise Untraceable(f"{name} is not an array")
    if value.ndim > 2 or Batches in map(type, value.extents):
        raise Untraceable(f"{name} has shape {value.shape}. Reshape it to (rows, columns)")
    if old is not None:
        if (old.node.op, old.extents, old.dtype) != ("state", value.extents, value.dtype):
            raise Untraceable(f"{name} is not state, or changes its shape or dtype")
        output = Output("state", name, value.ndim)
    elif value.node.rows is BATCH:
        output = Output("rows", name, value.ndim)
    elif is_result(name) or not value.ndim:
        output = Output("array" if is_result(name) else "log", name, value.ndim)
    else:
        raise Untraceable(f"{name} is neither state, a scalar, nor a result for each row")
    # The copy lets two states swap: both are read before either is written.
    node = graph.copy(value.node) if value.node.op in LEAVES else value.node
    return graph.node("store", (node,), node.shape, node.dtype, output)


def _check(node: Node) -> None:
    if node.cols is BATCH:
        raise Untraceable("the batch runs along the columns of a result")
    if node.op == "sort":
        raise Untraceable("xp.sort cannot be compiled whole. Take one column, as in [:, -k]")
    for i, arg in enumerate(node.args):
        if arg.op == "data" and node.op != "sparse" and (node.op, i) != ("take", 0):
            raise Untraceable(f"{arg.attr} is used whole, and not a batch at a time")


class Traced:
    """A program's graph. Two are equal if they compute the same from the same constants.

    `arithmetic` is that of any `Number`s which the program holds.
    """

    def __init__(
        self,
        program: Callable[..., Arrays],
        inputs: tuple[Input, ...],
        arithmetic: Arithmetic | None = None,
    ) -> None:
        self.results = trace(program, inputs, graph := Graph())
        """A store for each output, which is the same one for results that are the same."""
        self.stores, self.arrays = list(dict.fromkeys(self.results)), graph.arrays
        kind: Any = "borrowed" if any(x.kind == "borrowed" for x in inputs) else "state"
        inputs += tuple(Input(kind, k, x.shape, x.dtype.name) for k, x in graph.arrays.items())
        self.inputs, self._arithmetic = inputs, arithmetic or Arithmetic()

        slots = [(slot, value, dtype) for slot, (value, dtype) in enumerate(graph.constants)]
        self._computed = [(slot, x.place, dtype) for slot, x, dtype in slots if type(x) is Number]
        present = [(slot, plain(value), dtype) for slot, value, dtype in slots]
        self.constants = _filled(np.zeros(len(slots), np.int64), present)
        """The bits of each constant, in an int64 of its own."""

    def constants_for(self, numbers: Sequence[float]) -> Array | None:
        """The `constants` for other numbers, or None if those need another trace."""
        if (values := self._arithmetic.replay(numbers)) is None:
            return None
        try:
            return _filled(self.constants.copy(), [(i, values[k], t) for i, k, t in self._computed])
        except (OverflowError, TypeError, ValueError):
            return None

    def gives_the_same(self, other: "Traced") -> bool:
        """Whether both compute the same as they stand, however their constants are numbered."""
        known: dict[Hashable, int] = {}

        def outcome(traced: Traced) -> object:
            numbered: dict[Node, int] = {}
            for n in in_order(traced.stores):
                attr = int(traced.constants[n.attr]) if n.op == "constant" else n.attr
                line = n.op, tuple(map(numbered.get, n.args)), n.rows, n.cols, n.dtype, attr
                numbered[n] = known.setdefault(line, len(known))
            arrays = [x.tobytes() for x in traced.arrays.values()]
            return [(numbered[x.args[0]], x.attr.kind) for x in traced.results], arrays

        return outcome(self) == outcome(other)

    @cached_property
    def _text(self) -> str:
        place = {node: i for i, node in enumerate(in_order(self.stores))}
        lines = [(n.op, [place[x] for x in n.args], n.shape, n.dtype, n.attr) for n in place]
        return repr((self.inputs, lines))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def _filled(bits: Array, entries: list[tuple[int, Any, str]]) -> Array:
    """`bits`, with each entry's value written into its slot as its dtype."""
    views = {dtype: bits[:, None].view(dtype)[:, 0] for dtype in {entry[2] for entry in entries}}
    with np.errstate(over="ignore"):
        for slot, value, dtype in entries:
            views[dtype][slot] = value
    return bits
