"""Central differences, and comparing a claimed derivative with them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array

ENTRIES = 12
STEPS = 1e-5, 1e-6, 1e-7


class GradientError(AssertionError):
    """A hand-derived derivative disagrees with central differences."""


def check_array(
    what: str,
    claimed: Array,
    array: Array,
    function: Callable[[], float],
    rng: "np.random.Generator",
    tolerance: float,
    scale: float,
) -> float:
    """The error of a `claimed` gradient for `array`, which `function` reads and this nudges.

    It tries the largest entries and some at random. A table's gradient may be nearly all zeros,
    so it also tries one direction through all of them.
    """
    largest = np.argsort(-np.abs(claimed), axis=None)[: ENTRIES // 3]
    entries = np.unique([*largest, *rng.choice(array.size, ENTRIES - ENTRIES // 3)])
    direction, old = rng.normal(size=array.shape) / np.sqrt(array.size), array.copy()

    def moved_by(h: float) -> Array:
        values = []
        for entry in entries:
            array.flat[entry] += h
            values.append(function())
            array.flat[entry] = old.flat[entry]
        array[...] += h * direction
        values.append(function())
        array[...] = old
        return np.array(values)

    places = [*(f"entry {entry}" for entry in entries), "a random direction"]
    claims = np.array([*np.ravel(claimed)[entries], np.sum(claimed * direction)])
    return compare(what, claims, slopes_of(moved_by), tolerance, lambda i: places[i[0]], scale)


def by_columns(function: Callable[[Array], Array], z: Array) -> tuple[Array, "Slopes"]:
    """Some columns, and the slopes of each row's sum along those. A whole column moves at once."""
    columns = np.arange(z.shape[1])
    some = np.unique(np.linspace(0, columns[-1], ENTRIES).astype(int))

    def moved_by(h: float) -> Array:
        return np.stack([function(z + h * (columns == j)).sum(axis=1) for j in some], axis=1)

    return some, slopes_of(moved_by)


class Slopes(NamedTuple):
    """Central differences at some points. Each array has a first axis for the `STEPS`."""

    central: Array
    noise: Array
    """How far rounding alone could move it."""
    bend: Array
    """The difference between the slopes on the two sides."""


def slopes_of(moved_by: Callable[[float], Array]) -> Slopes:
    here = moved_by(0.0)
    above, below = (np.array([moved_by(sign * h) for h in STEPS]) for sign in (1, -1))
    h = np.reshape(STEPS, (-1,) + (1,) * here.ndim)
    noise = 8 * np.spacing(np.abs(here)) / h
    return Slopes((above - below) / (2 * h), noise, np.abs(above + below - 2 * here) / h)


def compare(
    what: str,
    claimed: Array,
    slopes: Slopes,
    tolerance: float,
    where: Callable[[Any], str],
    scale: float = 0.0,
) -> float:
    """The largest error of `claimed` slopes, at the best step size: a kink spoils the larger."""
    central, noise, bend = slopes
    # Where the function is smooth, the bend shrinks with the step. Right on a kink it does not.
    on_kink = bend[-1] > 0.1 * bend[0] + 10 * noise[-1]
    usable = np.isfinite(central).all(axis=0) & ~on_kink
    if not usable.any() and not on_kink.any():
        raise GradientError(
            f"{what} cannot be checked: its function is not finite at any point tried."
        )
    sizes = np.abs(central[0][usable])
    floor = 1e-2 * max(scale, np.median(sizes) if sizes.size else 0.0, 1e-12)
    beyond_noise = np.maximum(np.abs(claimed - central) - noise, 0)
    errors = (beyond_noise / np.maximum(np.abs(central), floor)).min(axis=0)
    errors = np.where(usable, np.nan_to_num(errors, nan=np.inf), 0.0)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if errors[worst] > tolerance:
        raise GradientError(
            f"{what} is wrong at {np.sum(errors > tolerance)} of {usable.sum()} points. "
            f"At {where(worst)} it gives {claimed[worst]:.9g}, "
            f"and central differences give {central[1][worst]:.9g}."
        )
    return float(errors[worst])
