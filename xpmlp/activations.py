"""The built-in activations, which are written in `xpmlp.maths.activations`."""

from xpmlp.maths.activations import *  # noqa: F403
