"""The built-in schedules, which are written in `xpmlp.maths.schedules`."""

from xpmlp.maths.schedules import *  # noqa: F403
