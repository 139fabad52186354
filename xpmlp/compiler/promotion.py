"""The dtypes in which an elementwise operation is done, which NumPy itself is asked for."""

from functools import cache
from typing import Any

import numpy as np

from xpmlp.compiler.counts import Count
from xpmlp.compiler.graph import Untraceable
from xpmlp.compiler.numbers import plain

DTYPES = {name: np.dtype(name) for name in ("bool", "float32", "float64")}
DTYPES |= {f"{u}int{n}": np.dtype(f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)}

COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
ROUNDINGS = {"floor", "ceil", "trunc", "round"}
ON_MASKS = {"add": "bitwise_or", "maximum": "bitwise_or", "abs": "copy"}
ON_MASKS |= {"multiply": "bitwise_and", "minimum": "bitwise_and"}
"""What arithmetic on booleans comes to."""
INSTEAD = {
    "floor_divide": "Write xp.floor(x / y)",
    "remainder": "Write x - y * xp.floor(x / y)",
}


@cache
def name_of(dtype: Any) -> str:
    """The name of a dtype that kernels have, from anything that NumPy takes for one."""
    if (name := np.dtype(dtype).name) not in DTYPES:
        raise Untraceable(f"{name} cannot be compiled. Use float32 or float64")
    return str(name)


def kind_of(value: Any) -> Any:
    """The name of a value's dtype; or `int` or `float`, since those adapt to an array's dtype."""
    kind: Any = value.kind if type(value) is Count else type(plain(value))
    if kind is int or kind is float:
        return kind
    if issubclass(kind, np.generic | int | float):
        return name_of(np.dtype(kind) if type(value) is Count else np.asarray(plain(value)).dtype)
    if hasattr(kind, "extents"):
        return value.node.dtype
    raise Untraceable(f"a {kind.__name__} is neither a number nor an array")


def common_dtype(kinds: Any) -> str:
    return name_of(np.result_type(*(kind(0) if callable(kind) else kind for kind in kinds)))


@cache
def signature(op: str, kinds: tuple[Any, ...]) -> tuple[str, tuple[str, ...], str]:
    """The graph's operation for NumPy's function `op`, its operands' dtypes, and its result's."""
    if op == "where" and len(kinds) == 3:
        dtype = common_dtype(kinds[1:])
        return op, ("bool", dtype, dtype), dtype
    if op in COMPARISONS and len(kinds) == 2:
        dtype = common_dtype(kinds)
        if dtype == "float64" and not any(np.dtype(kind).kind == "f" for kind in kinds):
            raise _refusal(op, kinds)  # NumPy compares uint64 with signed integers exactly.
        return (
            op,
            ("uint8" if dtype == "bool" and "equal" not in (op, op[4:]) else dtype,) * 2,
            "bool",
        )

    function: Any = np.floor if op == "round" and kinds != ("bool",) else getattr(np, op)
    try:
        *_, dtype = function.resolve_dtypes((*(DTYPES.get(kind, kind) for kind in kinds), None))
    except (TypeError, AttributeError) as error:
        raise _refusal(op, kinds) from error
    is_float = dtype.kind == "f"
    if dtype.name not in DTYPES or op in (INSTEAD if is_float else ["pow"]):
        raise _refusal(op, kinds)
    if op == "positive" or (op in ROUNDINGS and not is_float):
        op = "copy"
    op = ON_MASKS.get(op, op) if dtype.kind == "b" else op
    return op, (dtype.name,) * len(kinds), dtype.name


def _refusal(op: str, kinds: tuple[Any, ...]) -> Untraceable:
    names = " and ".join(getattr(kind, "__name__", kind) for kind in kinds)
    cure = INSTEAD.get(op, "Convert with xp.astype")
    return Untraceable(f"{op} does not take {names}. {cure}")
