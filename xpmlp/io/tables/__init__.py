"""Tables, as people save them.

`source.py` turns a file into text, `layout.py` and `footer.py` find the table in it, `cells.py`
reads the values, and `table.py` joins them.
pandas, chardet, CleverCSV and calamine do the parsing.
"""

from xpmlp.extras import extra

for _package in "pandas", "pyarrow", "chardet", "clevercsv":
    extra(_package, "cli")

from xpmlp.io.tables.form import Form  # noqa: E402
from xpmlp.io.tables.table import Table, read_table  # noqa: E402

__all__ = ["Form", "Table", "read_table"]
