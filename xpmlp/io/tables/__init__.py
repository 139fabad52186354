"""Tables, as people save them.

`source`, `encoding` and `sheets` turn a file into text, `layout` and `headers` find the table in
it, and `delimited` cuts it into cells. `columns` reads their values with `strings` and `numbers`,
`summaries` finds totals and notes, and `table` joins these steps.
Arrow, chardet, CleverCSV and calamine do the parsing.
"""

from xpmlp.extras import extra

for _package in "pandas", "pyarrow", "chardet", "clevercsv":
    extra(_package, "cli")

from xpmlp.io.tables.columns import Wanted  # noqa: E402
from xpmlp.io.tables.form import Form  # noqa: E402
from xpmlp.io.tables.table import Table, read_table  # noqa: E402

__all__ = ["Form", "Table", "Wanted", "read_table"]
