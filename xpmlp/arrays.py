"""Names for things that the Array API standard describes but gives no Python type."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""An array of any conforming library, or one of the compiler's symbolic arrays."""

Namespace: TypeAlias = Any
"""The module that holds an array library's functions, `xp` by custom."""

Arrays: TypeAlias = Mapping[str, Array]
