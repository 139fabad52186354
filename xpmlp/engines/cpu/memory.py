"""Generated code's access to memory, and to the arguments of its call."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from xpmlp.engines.cpu.ir import BITS, ELEMENT, Function, Value, type_of


@dataclass(frozen=True)
class Pointer:
    """An address, and the dtype found there. Offsets count elements, in 64 bits."""

    address: Value
    dtype: str = "int64"

    @classmethod
    def at(cls, address: Value, dtype: str = "int64") -> "Pointer":
        return cls(address.reinterpret("ptr", "inttoptr"), dtype)

    def __add__(self, offset: Value | int) -> "Pointer":
        f = self.address.f
        (offset,) = f.alike(offset)
        text = f"getelementptr {ELEMENT[self._stored]}, {self.address}, {offset}"
        return Pointer(f.emit("ptr", offset.lanes, text), self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Any, value: Any) -> None:
        (self + offset).store(self.address.f.alike(value)[0])

    def load(self, lanes: int = 1, left: Value | None = None) -> Value:
        """`lanes` elements. If only `left` are there, the rest are not touched, and read as 0."""
        if left is None:
            return self.load_first(None, lanes)
        branches = (partial(self.load_first, count, lanes) for count in (None, left))
        return self.address.f.either(left >= lanes, *branches)  # type: ignore[no-any-return]

    def load_first(self, count: Value | None, lanes: int) -> Value:
        """Load the first `count` of `lanes` elements, or all for None, with no branch."""
        f, stored = self.address.f, self._stored
        if count is None:
            text = f"load {type_of(stored, lanes)}, {self.address}, align {BITS[stored] // 8}"
            return f.emit(stored, lanes, text).cast(self.dtype)
        zeros = f.constant(0, stored, lanes)
        args = [self.address, first_lanes(count, lanes), zeros]
        return f.call(f"llvm.masked.load.{zeros.mangled}.p0", args, stored, lanes).cast(self.dtype)

    def store(self, value: Value, left: Value | None = None) -> None:
        f, value = self.address.f, value.cast(self._stored)

        def plain() -> None:
            f.lines.append(f"store {value}, {self.address}, align {BITS[value.dtype] // 8}")

        def masked() -> None:
            args = [value, self.address, first_lanes(left, value.lanes)]
            f.call(f"llvm.masked.store.{value.mangled}.p0", args)

        # Masked access is slow on most processors without AVX-512, so only a row's end pays it.
        plain() if left is None else f.either(left >= value.lanes, plain, masked)

    def prefetch(self, *, to_write: bool) -> None:
        """A hint to bring its line near. It cannot fault, wherever it points."""
        f = self.address.f
        options = (f.constant(option, "int32") for option in (to_write, 3, 1))
        f.call("llvm.prefetch.p0", [self.address, *options])

    def gather(self) -> Value:
        """One element from each of a vector of addresses."""
        f, lanes = self.address.f, self.address.lanes
        zeros = f.constant(0, self._stored, lanes)
        name = f"llvm.masked.gather.{zeros.mangled}.{self.address.mangled}"
        args = [self.address, f.constant(1, "bool", lanes), zeros]
        return f.call(name, args, self._stored, lanes).cast(self.dtype)

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype


def first_lanes(count: Any, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    f: Function = count.f
    limit: Value = count.call("smin", lanes).cast("int32")
    return f.vector(range(lanes), "int32") < limit


@dataclass(frozen=True)
class Matrix:
    start: Pointer
    stride: Value

    def row(self, index: Value | int) -> Pointer:
        return self.start + self.stride * index


@dataclass(frozen=True)
class Table:
    """A matrix whose rows are chosen by indices. None of them can reach beyond its last row."""

    matrix: Matrix
    last: Value

    def row(self, index: Value) -> Pointer:
        index = (index < 0).where(index + self.last + 1, index)
        return self.matrix.row(index.call("umin", self.last))


class KernelFunction(Function):
    """A kernel's LLVM function. It reads its arguments in turn, as `tape.py` wrote them."""

    def __init__(self) -> None:
        super().__init__("ptr", "ptr")
        self._arguments, self._frame = map(Pointer, self.parameters)
        self._taken = 0

    def word(self, dtype: str = "int64") -> Value:
        """An argument that is the same in every call."""
        self._taken += 1
        return Pointer((self._arguments + (self._taken - 1)).address, dtype).load()

    def varying(self) -> Value:
        """An argument that depends on the block, the step or the run: a `tape.Varying`."""
        offset, origin, scale, counter = (self.word() for _ in range(4))
        return offset + self._frame[origin] + scale * self._frame[counter]

    def matrix(self, dtype: str) -> Matrix:
        return Matrix(Pointer.at(self.varying(), dtype), self.word())

    def table(self, dtype: str) -> Table:
        return Table(self.matrix(dtype), self.varying())
