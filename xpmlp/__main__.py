"""`python -m xpmlp` is the `xpmlp` command."""

import sys

from xpmlp.cli import main

if __name__ == "__main__":
    sys.exit(main())
