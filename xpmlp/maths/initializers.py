"""Starting values. NumPy draws them on the host, so one seed means the same on every backend."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.validation import look_up

Shape: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = "Callable[[np.random.Generator, Shape], Array]"


def he(rng: "np.random.Generator", shape: Shape) -> Array:
    """Normal with variance 2 / inputs: a rectifier passes on half of what it is given."""
    return rng.normal(0.0, math.sqrt(2 / shape[0]), shape)


def lecun(rng: "np.random.Generator", shape: Shape) -> Array:
    """Normal with variance 1 / inputs, which SELU's constants assume."""
    return rng.normal(0.0, math.sqrt(1 / shape[0]), shape)


def glorot(rng: "np.random.Generator", shape: Shape) -> Array:
    """Uniform with variance 2 / (inputs + outputs), a compromise between the two directions."""
    bound = math.sqrt(6 / sum(shape))
    return rng.uniform(-bound, bound, shape)


def small_normal(rng: "np.random.Generator", shape: Shape) -> Array:
    """Normal with standard deviation 0.01, whatever the layer's size."""
    return rng.normal(0.0, 0.01, shape)


INITIALIZERS: dict[str, Initializer] = {
    "he": he,
    "lecun": lecun,
    "glorot": glorot,
    "small_normal": small_normal,
}


def draw_matrix(init: "str | Initializer", rng: "np.random.Generator", shape: Shape) -> Array:
    """A matrix of starting weights, from an initializer or its name."""
    matrix = np.asarray(
        (init if callable(init) else look_up("init", init, INITIALIZERS))(rng, shape)
    )
    if matrix.shape != shape:
        raise ValueError(f"init gave shape {matrix.shape} for weights. Return shape {shape}.")
    return matrix
