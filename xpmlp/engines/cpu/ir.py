"""Writing LLVM IR as Python expressions.

This writes text directly. The text is the key of the disk cache, so it is made on every start,
and `llvmlite.ir` takes longer to build it than LLVM takes to load the cached code.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

ELEMENT = {"bool": "i1", "float32": "float", "float64": "double", "ptr": "ptr"}
ELEMENT |= {f"{u}int{n}": f"i{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
# A bfloat16 is moved about as its bits. Only a few instructions take LLVM's own type for it.
ELEMENT |= {"bfloat16": "i16", "bfloat": "bfloat"}
MANGLED = ELEMENT | {"float32": "f32", "float64": "f64", "ptr": "p0", "bfloat": "bf16"}
BITS = {dtype: int(name.lstrip("bfip")) for dtype, name in MANGLED.items()}


def type_of(dtype: str, lanes: int) -> str:
    return ELEMENT[dtype] if lanes == 1 else f"<{lanes} x {ELEMENT[dtype]}>"


def _operator(*names: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    """A method and its reflection, from instructions for floats, signed and unsigned integers."""

    def apply(f: "Function", *operands: Any) -> "Value":
        x, y = f.alike(*operands)
        name = names[0 if x.is_float else 1 if x.is_signed else 2]
        return f.emit("bool" if "cmp" in name else x.dtype, x.lanes, f"{name} {x}, {y.name}")

    return lambda x, y: apply(x.f, x, y), lambda x, y: apply(x.f, y, x)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `lanes`. Scalars and Python numbers are broadcast as needed."""

    f: "Function"
    name: str
    dtype: str
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    @property
    def mangled(self) -> str:
        """The value's type, as it is spelt in the name of an intrinsic."""
        return (f"v{self.lanes}" if self.lanes > 1 else "") + MANGLED[self.dtype]

    __add__, __radd__ = _operator("fadd", "add", "add")
    __sub__, __rsub__ = _operator("fsub", "sub", "sub")
    __mul__, __rmul__ = _operator("fmul", "mul", "mul")
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv", "udiv")
    __and__, __rand__ = _operator("", "and", "and")
    __or__, __ror__ = _operator("", "or", "or")
    __xor__, __rxor__ = _operator("", "xor", "xor")
    __lshift__, __rlshift__ = _operator("", "shl", "shl")
    __rshift__, __rrshift__ = _operator("", "ashr", "lshr")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__, __ge__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    equals = _operator("fcmp oeq", "icmp eq", "icmp eq")[0]
    differs = _operator("fcmp une", "icmp ne", "icmp ne")[0]

    def __neg__(self) -> "Value":
        return self.f.emit(self.dtype, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def where(self, yes: Any, no: Any) -> "Value":
        yes, no = (x.splat(max(x.lanes, self.lanes)) for x in self.f.alike(yes, no))
        return self.f.emit(yes.dtype, yes.lanes, f"select {self}, {yes}, {no}")

    def call(self, intrinsic: str, *others: Any) -> "Value":
        """An intrinsic whose arguments and result all have one type."""
        args = self.f.alike(self, *others)
        return self.f.call(f"llvm.{intrinsic}.{args[0].mangled}", args, self.dtype, args[0].lanes)

    def splat(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        empty = f"{type_of(self.dtype, lanes)} poison"
        first = self.f.emit(self.dtype, lanes, f"insertelement {empty}, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        """Chosen lanes of this vector followed by `other`."""
        if len(picks) == 1:
            source, lane = (self, other)[picks[0] // self.lanes], picks[0] % self.lanes
            if self.lanes == 1:
                return source
            return self.f.emit(self.dtype, 1, f"extractelement {source}, i32 {lane}")
        mask = self.f.vector(picks, "int32")
        return self.f.emit(self.dtype, len(picks), f"shufflevector {self}, {other}, {mask}")

    def split(self, n_parts: int) -> list["Value"]:
        size = self.lanes // n_parts
        starts = range(0, self.lanes, size)
        return [self.shuffle(self, range(i, i + size)) for i in starts] if n_parts > 1 else [self]

    def reinterpret(self, dtype: str, instruction: str = "bitcast") -> "Value":
        """The result of a conversion instruction. A bitcast may change the number of lanes."""
        keeps_lanes = instruction != "bitcast"
        lanes = self.lanes if keeps_lanes else self.lanes * BITS[self.dtype] // BITS[dtype]
        return self.f.emit(dtype, lanes, f"{instruction} {self} to {type_of(dtype, lanes)}")

    def cast(self, dtype: str) -> "Value":
        """The value as `dtype`. A float too large for an integer saturates; NaN is the least."""
        result = Value(self.f, self.name, dtype, self.lanes)
        if result.type == self.type:
            return result
        if dtype == "bool":
            return self.differs(0)
        if dtype == "bfloat16":
            return self.reinterpret("bfloat", "fptrunc").reinterpret(dtype)
        if self.is_float and not result.is_float:
            # LLVM's own saturating conversion takes one lane at a time.
            end = 2 ** (BITS[dtype] - result.is_signed)
            least = -end * result.is_signed
            whole = (self > least).where(self, least)
            whole = whole.reinterpret(dtype, "fptosi" if result.is_signed else "fptoui")
            too_large: Value = self >= end
            return too_large.where(end - 1 if result.is_signed else -1, whole)
        widens = BITS[dtype] > BITS[self.dtype]
        if self.is_float:
            return self.reinterpret(dtype, "fpext" if widens else "fptrunc")
        if result.is_float:
            return self.reinterpret(dtype, "sitofp" if self.is_signed else "uitofp")
        return self.reinterpret(
            dtype, ("sext" if self.is_signed else "zext") if widens else "trunc"
        )


def joined(vectors: list[Value]) -> Value:
    """A power of two of vectors as one. LLVM gives it several registers, and takes them in turn."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [x.shuffle(y, range(2 * x.lanes)) for x, y in pairs]
    return vectors[0]


class Variable:
    """A value that a loop or branch can change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._like, f = initial, initial.f
        self._slot = f"%slot{len(f.slots)}"
        f.slots.append(f"{self._slot} = alloca {initial.type}")
        self.set(initial)

    def get(self) -> Value:
        like = self._like
        return like.f.emit(like.dtype, like.lanes, f"load {like.type}, ptr {self._slot}")

    def set(self, value: Any) -> None:
        self._like.f.lines.append(
            f"store {self._like.f.alike(value, self._like)[0]}, ptr {self._slot}"
        )


class Function:
    """A function that returns nothing, written one instruction at a time."""

    def __init__(self, *parameters: str) -> None:
        self.parameters = [Value(self, f"%arg{i}", dtype) for i, dtype in enumerate(parameters)]
        self.slots: list[str] = []
        self.lines: list[str] = []
        self._declarations: dict[str, None] = {}

    def source(self) -> str:
        header = f"define void @kernel({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([header, *self.slots, *self.lines, "ret void", "}", *self._declarations])

    def emit(self, dtype: str, lanes: int, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, name, dtype, lanes)

    def call(
        self, callee: str | Value, args: Sequence[Value], dtype: str = "", lanes: int = 1
    ) -> Value:
        """Call a function by name or address. Without a `dtype` it returns nothing."""
        result = type_of(dtype, lanes) if dtype else "void"
        if isinstance(callee, str):
            self._declarations[f"declare {result} @{callee}({', '.join(x.type for x in args)})"] = (
                None
            )
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {result} {name}({', '.join(map(str, args))})"
        if dtype:
            return self.emit(dtype, lanes, instruction)
        self.lines.append(instruction)
        return self.constant(0)

    def constant(self, number: float, dtype: str = "int64", lanes: int = 1) -> Value:
        if dtype.startswith("float"):
            if dtype == "float32":
                (number,) = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex()
        else:
            text = str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({ELEMENT[dtype]} {text})", dtype, lanes)

    def vector(self, integers: Sequence[int], dtype: str) -> Value:
        items = ", ".join(f"{ELEMENT[dtype]} {integer}" for integer in integers)
        return Value(self, f"<{items}>", dtype, len(integers))

    def alike(self, *operands: Any) -> list[Value]:
        """Values and Python numbers, all with the dtype of the first value and the most lanes."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype = values[0].dtype if values else "int64"
        lanes = max((x.lanes for x in values), default=1)
        return [
            x.splat(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        yes, end = f"yes{len(self.lines)}", f"end{len(self.lines)}"
        self.lines += [f"br {condition}, label %{yes}, label %{end}", f"{yes}:"]
        yield
        self.lines += [f"br label %{end}", f"{end}:"]

    def either(self, condition: Value, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Run one of two branches, and return the value that it gives, if it gives one."""
        here, results = len(self.lines), []
        self.lines.append(f"br {condition}, label %yes{here}, label %no{here}")
        for label, branch in (f"yes{here}", yes), (f"no{here}", no):
            self.lines.append(f"{label}:")
            results.append(branch())
            self.lines += [f"br label %{label}.end", f"{label}.end:", f"br label %end{here}"]
        self.lines.append(f"end{here}:")
        if (first := results[0]) is not None:
            sources = f"[{first.name}, %yes{here}.end], [{results[1].name}, %no{here}.end]"
            return self.emit(first.dtype, first.lanes, f"phi {first.type} {sources}")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        test, body, end = (f"{label}{len(self.lines)}" for label in ("test", "body", "done"))
        self.lines += [f"br label %{test}", f"{test}:"]
        going_on = condition()
        self.lines += [f"br {going_on}, label %{body}, label %{end}", f"{body}:"]
        yield
        self.lines += [f"br label %{test}", f"{end}:"]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """A loop in the generated code, whose index goes as in Python's `range`."""
        counter = Variable(self.alike(start)[0])
        with self.repeat(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)
