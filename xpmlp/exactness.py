"""How a formula keeps its products in full precision, whatever `precision=` says."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_EXACT = ContextVar("is_exact", default=False)


@contextmanager
def exact_products() -> Iterator[None]:
    """A `with` block, for a formula of your own, whose products ignore the model's `precision`.

    Use it where the result is sensitive to rounding, as an angle is. Optimizers are always exact.
    """
    token = IS_EXACT.set(True)
    try:
        yield
    finally:
        IS_EXACT.reset(token)
