"""A trained model: families of plain networks, each with a share in the answer."""

from dataclasses import dataclass, field, replace

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.estimators.inputs import placed
from xpmlp.estimators.tabular.encoding import Encoding
from xpmlp.maths.activations import Identity
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.network import Network
from xpmlp.training.steps import Predict

ROWS_AT_ONCE = 2**14
ROWS_A_STEP = 512
"""The batch size in prediction. It is fixed, so a row's answer does not depend on the others."""


@dataclass
class Family:
    """The trained networks of one design. They read the first inputs of the encoding."""

    architecture: Architecture
    members: list[Arrays]
    share: float
    """The family's weight in the blend."""
    network: Network = field(init=False)

    def __post_init__(self) -> None:
        self.network = replace(self.architecture.network(), output=Identity())

    def outputs(self, x: Array, launcher: Launcher) -> Array:
        """The mean of its networks' last z."""
        data = placed({"x": np.ascontiguousarray(x[:, : self.network.n_inputs])}, launcher.backend)
        total = np.zeros((len(x), self.network.n_outputs))
        step = CompiledStep(Predict(self.network, checked=True))
        for parameters in self.members:
            state = {"parameters": placed(parameters, launcher.backend)}
            (run := StepRun(step, data, state, launcher, ROWS_A_STEP)).advance(1)
            total += to_numpy(run.run.results()["result"])
        return total / len(self.members)


@dataclass
class Ensemble:
    encoding: Encoding
    families: list[Family]
    offset: Array

    def outputs(self, variables: Array, launcher: Launcher) -> Array:
        """The blended z, in float64."""
        z = np.tile(self.offset, (variables.shape[1], 1))
        for start in range(0, len(z), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(z)))
            x = self.encoding.inputs(variables, rows)
            for family in self.families:
                z[rows] += family.share * (family.outputs(x, launcher) - self.offset)
        return z
