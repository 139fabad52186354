"""Knowing that a compiled function is running, so that it changes nothing but its arguments."""

from contextvars import ContextVar
from typing import NoReturn

from xpmlp.validation import FormulaError

INSIDE = ContextVar("inside a compiled function", default=False)
IS_INSIDE = INSIDE.get


def refuse_outsider(kind: str) -> NoReturn:
    """Raise for a model or a generator that a compiled function has found by itself."""
    raise FormulaError(
        f"A compiled function uses a {kind} that is not among its arguments, but in a global, a "
        "closure or an attribute. Pass it as an argument, alone or in a list or a dict."
    )
