"""Optional packages, loaded when they are first needed."""

from importlib.util import find_spec
from typing import Any

from xpmlp.forks import import_late


def extra(module: str, name: str) -> Any:
    """`module`, which xpmlp's extra called `name` installs."""
    if find_spec(package := module.partition(".")[0]) is None:
        raise ImportError(
            f'This needs {package}. In xpmlp\'s source folder, run `pip install ".[{name}]"`.'
        )
    return import_late(module)
