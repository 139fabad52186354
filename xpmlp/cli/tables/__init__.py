"""The subcommands' work on a table."""

from xpmlp.cli.tables.common import classes
from xpmlp.cli.tables.reports import describe
from xpmlp.cli.tables.running import batches
from xpmlp.cli.tables.training import train

__all__ = ["batches", "classes", "describe", "train"]
