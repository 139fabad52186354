"""Text that stands for a missing value. Each of the three holds all of the one before."""

import re

BLANKS = "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"
"""As programs write one. A file's reader takes them so in any column, unless it is given others."""

NO_VALUE = frozenset(["", "-", "nat", "none", *map(str.lower, BLANKS)])
"""In any letter case, among numbers, dates or booleans. Elsewhere, "None" may be a category."""

_TYPED = r"[-–—.?]+|n\.?/?a\.?|missing|unknown|#[a-z/0]+[!?]?"  # noqa: RUF001
NO_NUMBER = f"(?i){_TYPED}|{'|'.join(re.escape(word) for word in sorted(NO_VALUE) if word)}"
"""A pattern, for the numbers and dates of a file, where people type and formulas fail."""
