"""exp, log, tanh, sin and their kin, for vectors. LLVM has them only one lane at a time.

Each reduces its argument to a small range and sums a Taylor series there. All are within 4 ULPs
of the true value, and treat infinities and NaN as NumPy does.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from xpmlp.engines.cpu.ir import Value

LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996876")


class Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    odd_terms: int
    """How many terms bring a series, or one with every other power, below half an ULP."""


FORMATS = {"float32": Format("int32", 23, 127, 7, 4), "float64": Format("int64", 52, 1023, 13, 9)}


def exp(x: Value) -> Value:
    return _exponential(x, less_one=False)


def expm1(x: Value) -> Value:
    return _exponential(x, less_one=True)


def tanh(x: Value) -> Value:
    size = x.call("fabs")
    grown = expm1(2 * (size > 20).where(20, size))  # From 20 on, tanh rounds to 1.
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Value) -> Value:
    """x = m 2^n with m near 1, and log(m) = 2 atanh(s) where s = (m - 1) / (m + 1)."""
    form = FORMATS[x.dtype]
    bits = x.reinterpret(form.integer)
    n = (bits - x.f.constant(math.sqrt(0.5), x.dtype).reinterpret(form.integer)) >> form.mantissa
    d = (bits - (n << form.mantissa)).reinterpret(x.dtype) - 1
    s = d / (d + 2)
    rest = s * s * _series(s * s, [2 / (2 * k + 3) for k in range(form.odd_terms)])
    # 2 s = d - s d, and d is exact, so only a small correction is rounded.
    result = _minus_multiple(d - s * (d - rest), -n.cast(x.dtype), LN2, 2)
    result = x.equals(0).where(-math.inf, (x < math.inf).where(result, x))
    return (x < 0).where(math.nan, result)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + (lost.call("fabs") < 1).where(lost, 0)


def sin(x: Value) -> Value:
    return _wave(x, "sin", 0)


def cos(x: Value) -> Value:
    return _wave(x, "cos", 1)


def _exponential(x: Value, *, less_one: bool) -> Value:
    """exp(x) = 2^n exp(r), with r near 0. Below the normal numbers, 2^n comes out as 0."""
    form = FORMATS[x.dtype]
    low, high = -form.bias * math.log(2), (form.bias + 1.25) * math.log(2)
    x = (x > high).where(high, x)
    x = (x < low).where(low, x)
    n, biased = _nearest(x, 1 / LN2, form.bias)
    r = _minus_multiple(x, n, LN2, 2)
    rest = _series(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    tail = (r * r).call("fmuladd", rest, r)
    # The largest finite results have an n one beyond the format's, so they are doubled last.
    beyond = n > form.bias
    scale = (beyond.where(2 * form.bias, biased) << form.mantissa).reinterpret(x.dtype)
    result = scale.call("fmuladd", tail, scale - 1) if less_one else scale * (tail + 1)
    return beyond.where(result + result, result)


def _wave(x: Value, name: str, quarter_turns: int) -> Value:
    def quickly() -> Value:
        wide = x.cast("float64")
        n, whole = _nearest(wide, 1 / HALF_PI)
        r = _minus_multiple(wide, n, HALF_PI, 4).cast(x.dtype)
        terms = range(1, FORMATS[x.dtype].odd_terms + 2)
        sine = r + r * r * r * _series(
            r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]
        )
        cosine = 1 + r * r * _series(r * r, [(-1) ** k / math.factorial(2 * k) for k in terms])
        turns = whole + quarter_turns
        result = (turns & 1).equals(0).where(sine, cosine)
        return (turns & 2).equals(0).where(result, -result)

    # Beyond this, multiples of the parts of π/2 are no longer exact, and the C library takes over.
    near, far = quickly(), x.call("fabs") > 2**24
    any_far = (
        x.f.call(f"llvm.vector.reduce.or.{far.mangled}", [far], "bool") if x.lanes > 1 else far
    )
    # Lane by lane, so that no result depends on its neighbours.
    return x.f.either(any_far, lambda: far.where(x.call(name), near), lambda: near)  # type: ignore[no-any-return]


def _nearest(x: Value, factor: Fraction, bias: int = 0) -> tuple[Value, Value]:
    """The integer nearest to `x * factor`; and bits, of which the low ones are that plus `bias`."""
    form = FORMATS[x.dtype]
    magic = 1.5 * 2**form.mantissa + bias  # Adding it rounds the fraction away.
    shifted = x.call("fmuladd", float(factor), magic)
    return shifted - magic, shifted.reinterpret(form.integer)


def _minus_multiple(x: Value, n: Value, constant: Fraction, parts: int) -> Value:
    """x - n * constant. The constant goes in short parts, whose multiples are exact."""
    bits = FORMATS[x.dtype].mantissa // 2 + 2
    for i in range(1, parts + 1):
        part = (
            constant if i == parts else Fraction(round(constant * 2 ** (bits * i)), 2 ** (bits * i))
        )
        x, constant = n.call("fmuladd", -float(part), x), constant - part
    return x


def _series(x: Value, coefficients: list[float]) -> Value:
    """A polynomial, the constant first, by Estrin's scheme: Horner's long chain is slower."""
    terms = [x.f.constant(c, x.dtype, x.lanes) for c in coefficients]
    while len(terms) > 1:
        pairs = [
            high.call("fmuladd", x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]
