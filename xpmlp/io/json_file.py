"""JSON that people write by hand."""

import json
from collections import Counter
from pathlib import Path
from typing import Any


def read_json(path: Path) -> Any:
    """A JSON file in any Unicode encoding. A key that is given two values is an error."""
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except UnicodeError:
        raise ValueError(f"{path} is not Unicode text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}. Correct it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} is there twice")
    return found
