"""A formula refuses a setting that makes no sense, and names it."""

import math
import re

import pytest

from xpmlp import SGD, Adam, AdamW
from xpmlp.maths.activations import ELU, LeakyReLU
from xpmlp.maths.losses import Huber


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        (SGD, "learning_rate", -0.1),
        (SGD, "learning_rate", math.nan),
        (SGD, "learning_rate", math.inf),
        (SGD, "learning_rate", "0.1"),
        (SGD, "momentum", 1.0),
        (SGD, "nesterov", "no"),
        (Adam, "learning_rate", None),
        (Adam, "beta1", 1.0),
        (Adam, "beta2", -0.5),
        (Adam, "eps", 0.0),
        (AdamW, "weight_decay", -1.0),
        (LeakyReLU, "slope", -0.1),
        (ELU, "alpha", -1.0),
        (ELU, "scale", 0.0),
        (Huber, "delta", 0.0),
    ],
)
def test_a_bad_setting_is_named_with_its_value(kind, argument, value):
    with pytest.raises(ValueError, match=re.escape(f"{argument}={value!r}")):
        kind(**{argument: value})
