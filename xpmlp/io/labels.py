"""Class labels that differ only in letter case: words are one class, and codes are not."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

SHORT_WORDS = "no", "ok", "ja", "si", "sí", "up", "on"


def label_key(label: Any) -> str:
    """A key to match labels by: one for "Yes" and "YES", but three for "AA", "Aa" and "aa"."""
    text, lower = str(label), str(label).lower()
    is_word = lower in SHORT_WORDS or (len(text) > 2 and len(set(lower)) > 1)
    usual_case = text in (lower, text.upper(), text.title(), text.capitalize())
    return lower if is_word and usual_case else text


def spellings_of(labels: Iterable[Any]) -> list[list[Any]]:
    """Each group of labels that differ only in letter case, commonest first."""
    groups = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        groups[str(label).lower()].append(label)
    return [group for group in groups.values() if len(group) > 1]


def merged(labels: list[Any]) -> list[Any]:
    """The labels, each in its commonest spelling. If case tells any codes apart, none changes."""
    groups = spellings_of(labels)
    if not groups or any(len(set(map(label_key, group))) > 1 for group in groups):
        return labels
    listed = "; ".join(", ".join(map(repr, group)) for group in groups[:10])
    warnings.warn(f"Labels that differ only in case are one class: {listed}.", stacklevel=3)
    commonest = {label: group[0] for group in groups for label in group}
    return [commonest.get(label, label) for label in labels]
