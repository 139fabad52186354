"""`MLP`. `core.py` holds its arrays, and each other file adds one family of methods."""

from xpmlp.model.core import Core
from xpmlp.model.exchange import Exchange
from xpmlp.model.fitting import Fitting
from xpmlp.model.passes import Passes
from xpmlp.model.running import Running


class MLP(Fitting, Running, Passes, Exchange):
    __doc__ = Core.__doc__
