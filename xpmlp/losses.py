"""The built-in losses, which are written in `xpmlp.maths.losses`."""

from xpmlp.maths.losses import *  # noqa: F403
