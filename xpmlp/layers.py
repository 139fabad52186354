"""The built-in layers, which are written in `xpmlp.maths.layers`."""

from xpmlp.maths.layers import *  # noqa: F403
