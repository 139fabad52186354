"""The first three derivatives of a few functions, and the rules that combine them."""

from typing import Any, TypeAlias

from xpmlp.arrays import Array

Derivatives: TypeAlias = tuple[Any, Any, Any]


def of_sigmoid(s: Array) -> Derivatives:
    """The three derivatives of the logistic function, where its value is `s`."""
    slope = s * (1 - s)
    return slope, slope * (1 - 2 * s), slope * (1 - 6 * slope)


def of_softplus(s: Array) -> Derivatives:
    """The three derivatives of softplus, where the first, the logistic function, is `s`."""
    return s, *of_sigmoid(s)[:2]


def of_tanh(t: Array) -> Derivatives:
    """The three derivatives of tanh, where its value is `t`."""
    slope = 1 - t * t
    return slope, -2 * t * slope, slope * (4 - 6 * slope)


def composed(f: Derivatives, u: Derivatives) -> Derivatives:
    """The three derivatives of f(u(z)), by the chain rule."""
    square = u[0] * u[0]
    third = f[2] * square * u[0] + 3 * f[1] * u[0] * u[1] + f[0] * u[2]
    return f[0] * u[0], f[1] * square + f[0] * u[1], third


def times_z(z: Array, value: Array, h: Derivatives) -> Derivatives:
    """The three derivatives of z h(z), from the `value` of h and its own three."""
    return value + z * h[0], 2 * h[0] + z * h[1], 3 * h[1] + z * h[2]
