"""Training one network of an ensemble."""

from dataclasses import dataclass, field

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.data.sources import ArraySource
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep
from xpmlp.estimators.inputs import placed
from xpmlp.estimators.tabular.designs import Design
from xpmlp.estimators.tabular.recipe import TrainConfig
from xpmlp.maths.architecture import Architecture
from xpmlp.training.history import History
from xpmlp.training.hooks import Validation
from xpmlp.training.loop import Hook, train
from xpmlp.training.side_by_side import Tick
from xpmlp.training.state import RandomState, TrainState
from xpmlp.training.steps import Evaluate, Train
from xpmlp.training.trainer import Trainer


@dataclass
class Member:
    """One network in training. At any moment it holds the best that it has been."""

    design: Design
    architecture: Architecture
    sources: Array
    config: TrainConfig
    training: Arrays
    validation: Arrays | None
    seed: int
    history: History = field(default_factory=lambda: History("", ""))
    best: Arrays | None = None

    def train(self, launcher: Launcher, tick: Tick) -> None:
        """Train. `tick` hears of epochs that are done or not needed, and may raise to stop."""
        plain, config = self.architecture.network(), self.config
        rng = np.random.default_rng(self.seed)
        network, backend = self.design.network(plain), launcher.backend
        start = placed(self.design.start(network, self.sources, rng), backend)
        state = TrainState(start, None, RandomState(int(rng.integers(2**32))))
        step = CompiledStep(Train(network, config.optimizer, config.schedule))
        source = ArraySource(self.training, config.batch_size)
        trainer = Trainer(step, state, source, launcher, schedule_length=config.epochs)
        trainer.show, history = lambda _, loss: tick(0, loss), trainer.history
        self.history = History(backend.name, history.engine, history.loss, history.validation_loss)
        evaluate = CompiledStep(Evaluate(plain))
        held_out = self.validation and Validation(evaluate, self.validation, launcher)

        def judge(trainer: Trainer) -> None:
            """Keep the averaged weights, as a plain network's, if they are the best so far."""
            trainer.record()
            epoch, losses = trainer.epochs, history.validation_loss
            with backend.active():
                weights = self.design.as_plain(network, trainer.averages(), backend.xp)
            losses += [held_out.score(weights)["loss"]] if held_out else []
            if (best_epoch := 1 + int(np.argmin(losses)) if losses else epoch) == epoch:
                self.best = {name: to_numpy(array) for name, array in weights.items()}
            # Beyond this, there is no hope of a better one.
            trainer.progress.stopped = epoch > 2 * best_epoch + config.epochs // 5
            tick(1 + (config.epochs - epoch) * trainer.progress.stopped, history.loss[-1])

        train(trainer, config.epochs, [Hook(judge)])
