"""How a formula keeps its products in full precision, whatever `precision=` says."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_EXACT = ContextVar("is_exact", default=False)


@contextmanager
def exact_products() -> Iterator[None]:
    """No engine rounds the operands of a product that is traced in this block."""
    token = IS_EXACT.set(True)
    try:
        yield
    finally:
        IS_EXACT.reset(token)
