"""Tables, as people save them.

`source` turns a file into text, `layout` and `footer` find the table in it, `formats` cuts it into
rows, `cells` reads their values by their `spelling`, and `table` joins these steps.
pandas, chardet, CleverCSV and calamine do the parsing.
"""

from xpmlp.extras import extra

for _package in "pandas", "pyarrow", "chardet", "clevercsv":
    extra(_package, "cli")

from xpmlp.io.tables.form import Form  # noqa: E402
from xpmlp.io.tables.table import Table, read_table  # noqa: E402

__all__ = ["Form", "Table", "read_table"]
