"""First and second derivatives along one direction, and how the two kinds of map carry them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpmlp.arrays import Array


class Jet(NamedTuple):
    """x' and x'', or the gradients for those. None stands for zeros."""

    slope: Array
    curvature: Array

    def mapped(self, linear: Callable[[Array], Array]) -> "Jet":
        """Through a linear map, which treats both as it does the values."""
        return Jet(*(None if x is None else linear(x) for x in self))

    def plus(self, other: "Jet") -> "Jet":
        return Jet(*map(plus, self, other))


def plus(x: Array, y: Array) -> Array:
    """x + y, where None stands for zeros."""
    return y if x is None else x if y is None else x + y


def times(*factors: Any) -> Array:
    """A product, where None stands for zeros."""
    product = factors[0]
    for factor in factors[1:]:
        product = None if product is None or factor is None else product * factor
    return product


def through_elementwise(z: Jet, g: tuple[Any, Any, Any]) -> Jet:
    """The jet of y = g(z), from g', g'' and g''' at z.

    y' = g' z'      y'' = g'' z'² + g' z''
    """
    return Jet(g[0] * z.slope, plus(times(g[1], z.slope, z.slope), times(g[0], z.curvature)))


def back_through_elementwise(dy: Jet, z: Jet, g: tuple[Any, Any, Any]) -> tuple[Jet, Array]:
    """The gradients for z' and z'', and what they add to dz, from g', g'' and g''' at z.

    dz'' = g' dy''      dz' = g' dy' + 2 g'' z' dy''
    dz  += g'' z' dy' + (g''' z'² + g'' z'') dy''
    """
    bend = times(g[1], z.slope)
    dslope = plus(times(g[0], dy.slope), times(bend, 2, dy.curvature))
    twist = plus(times(g[2], z.slope, z.slope), times(g[1], z.curvature))
    extra = plus(times(bend, dy.slope), times(twist, dy.curvature))
    return Jet(dslope, times(g[0], dy.curvature)), extra
