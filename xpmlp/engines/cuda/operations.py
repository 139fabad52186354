"""The graph's elementwise operations, in CUDA C. `{0}` is an operand, and `{T}` the type."""

import math

from xpmlp.compiler.graph import REDUCTIONS, neutral

FUNCTIONS = ["pow", "copysign", "floor", "ceil", "trunc", "sqrt", "exp", "expm1", "log", "log1p"]
FUNCTIONS += ["tanh", "sin", "cos", "maximum", "minimum", "floor_divide"]
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "==", "less": "<"}
SIGNS |= {"not_equal": "!=", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
SIGNS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}

OPERATIONS = {
    **{name: f"{name}({{all}})" for name in FUNCTIONS},
    **{name: f"{{0}} {sign} {{1}}" for name, sign in SIGNS.items()},
    "copy": "{0}",
    "cast": "({T}){0}",
    "negative": "-{0}",
    "abs": "fabs({0})",
    "round": "rint({0})",
    "where": "{0} ? {1} : {2}",
    "remainder": "{1} == 0 ? 0 : u64({0}) - u64(floor_divide({0}, {1})) * u64({1})",
    "bitwise_invert": "~{0}",
    "bitwise_left_shift": "shift_left({all})",
    "bitwise_right_shift": "shift_right({all})",
}

# C leaves the overflow of signed integers undefined, so it is done on unsigned ones.
ON_INTEGERS = {
    name: f"u64({{0}}) {SIGNS[name]} u64({{1}})" for name in ("add", "subtract", "multiply")
}
ON_INTEGERS |= {"negative": "0 - u64({0})", "abs": "{0} < 0 ? 0 - u64({0}) : u64({0})"}
SPECIAL = {("bool", "bitwise_invert"): "!{0}", ("bfloat16", "cast"): "to_bfloat16({0})"}


def neutral_in_c(reduction: str, dtype: str) -> str:
    if math.isinf(number := neutral(reduction, dtype)):
        return f"{'-' * (number < 0)}__int_as_float(0x7f800000)"
    return f"{number % 2**64}ull"


def merge_in_c(reduction: str, c_type: str) -> str:
    return f"[]({c_type} x, {c_type} y) {{ return {REDUCTIONS[reduction]}(x, y); }}"


def expression(op: str, dtype: str, c_type: str, operands: list[str]) -> str:
    form = ON_INTEGERS[op] if "int" in dtype and op in ON_INTEGERS else OPERATIONS[op]
    return SPECIAL.get((dtype, op), form).format(*operands, all=", ".join(operands), T=c_type)
