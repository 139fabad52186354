"""One call of training, from the arrays that it starts with to those that it ends with."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.compiler.storage import round_up
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job, Run
from xpmlp.maths.metrics import has_accuracy
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, slots_of
from xpmlp.maths.schedules import Schedule
from xpmlp.maths.settings import is_built_in
from xpmlp.training.memory import check_training_fits
from xpmlp.training.pacing import Pacer
from xpmlp.training.programs import Train
from xpmlp.training.state import DivergenceError, Memory, check_converged

MOST_ORDERS_AHEAD = 16
MOST_ROWS_AHEAD = 2**15

Report = Callable[[float, float], None]


@dataclass(frozen=True)
class Descent:
    """How to go through the data."""

    optimizer: Optimizer
    batch_size: int
    shuffle: bool | Callable[[], Array] = True
    """A function gives each epoch's order, as a permutation of the rows in a NumPy array."""
    rate: float | None = None
    """A factor on the learning rate that `Session.set_rate` can change as training goes."""
    schedule: Schedule | None = None
    epochs_into_schedule: int = 0
    epochs_in_schedule: int = 1
    accuracy: bool = False
    """Whether to log it, if the loss is one that has it."""
    diagnostics: bool = False

    def learning_rates(self, epochs: range) -> list[float]:
        """At the start of each of these epochs of a session, if the optimizer has such a thing."""
        if not hasattr(self.optimizer, "learning_rate"):
            return []
        factors = np.ones(len(epochs))
        if self.schedule is not None:
            places = np.array(epochs, float) + self.epochs_into_schedule
            length = np.float64(self.epochs_in_schedule)
            factors[:] = [self.schedule.factor(place, length, xp=np) for place in places]
        return list((self.optimizer.learning_rate * factors).tolist())


class BaseSession(ABC):
    """It changes none of the arrays that it is given, so to roll back is to drop it."""

    engine: str
    _run: Run
    """The one that holds the parameters and the optimizer's slots."""

    def __init__(
        self, network: Network, memory: Memory, descent: Descent, launcher: Launcher
    ) -> None:
        self._network, self._memory, self.backend = network, memory, launcher.backend
        self.descent, self._launcher = descent, launcher
        self.logs: dict[str, list[float]] = defaultdict(list)
        """Each has a mean for each epoch that is complete."""
        self.losses = self.logs["loss"]

    @abstractmethod
    def train(self, epochs: int, report: Report | None = None) -> None:
        """Train for more epochs, calling `report` with those done and the loss as it goes."""

    def set_rate(self, rate: float) -> None:
        self._run.assign(self._moved({"rate": np.asarray(rate, self._network.dtype)}))

    def set_parameters(self, parameters: Arrays) -> None:
        self._run.assign(parameters)

    def catch_up(self, network: Network) -> None:
        """Between epochs, take up newly frozen layers, and any change in a user's formula.

        A compiled run has the constants that it began with, so this begins another.
        """
        if network is not self._network or self._may_be_stale:
            self._network = network
            self._restart(dict(self._run.state()))

    def parameters(self) -> Arrays:
        """As they are now, in new arrays, all finite."""
        parameters = self._run.state(self._parameter_names)
        check_converged(parameters, self.backend)
        return parameters

    def memory(self) -> Memory:
        slots = self._run.state(self._slot_names)
        check_converged(slots, self.backend)
        return Memory(self._memory.seed, self._memory.epochs + self._epochs_begun, slots)

    def diagnose(self) -> tuple[list[float], list[float]]:
        """Each layer's gradient norm and share of dead units. Ask after every epoch."""
        dead = [float(np.mean(x == 0)) for x in self._reached()]
        return [self.logs[f"norm[{i}]"][-1] for i in range(len(dead))], dead

    @abstractmethod
    def _restart(self, state: Arrays) -> None:
        """Begin another run, of the current network."""

    @property
    @abstractmethod
    def _epochs_begun(self) -> int: ...

    def _first_state(self, parameters: Arrays, batch_size: int, steps_per_epoch: int) -> Arrays:
        """The parameters, their slots, and the dials that only steer this call."""
        network, descent = self._network, self.descent
        if not self.backend.on_gpu:
            check_training_fits(network, len(slots_of(descent.optimizer)), batch_size)
        slots = self._memory.slots_for(network, parameters, descent.optimizer, self.backend)
        self._parameter_names, self._slot_names = list(parameters), list(slots)

        dials: dict[str, Array] = {"seed": np.asarray(self._memory.seed, "int64")}
        dials["epoch"] = np.asarray(self._memory.epochs, "int64")
        if descent.diagnostics:
            dials |= self._unreached()
        if descent.rate is not None:
            dials["rate"] = np.asarray(descent.rate, network.dtype)
        if descent.schedule is not None:
            dials["tick"] = np.float64(descent.epochs_into_schedule * steps_per_epoch)
            dials["ticks_per_epoch"] = np.float64(steps_per_epoch)
            dials["epochs"] = np.float64(descent.epochs_in_schedule)
        return {**parameters, **slots, **self._moved(dials)}

    def _program(self, order: int | Literal["given"] | None = None) -> Train:
        network, descent = self._network, self.descent
        accuracy = descent.accuracy and has_accuracy(network)
        return Train(
            network, descent.optimizer, order, descent.schedule, accuracy, descent.diagnostics
        )

    @property
    def _unchanging(self) -> bool:
        built_in = is_built_in(self.descent.optimizer) and is_built_in(self.descent.schedule)
        return built_in and self._network.is_built_in

    @property
    def _may_be_stale(self) -> bool:
        return not self._unchanging and self.engine != "reference"

    def _reached(self) -> list[Array]:
        return self._take_reached(self._run)

    def _take_reached(self, run: Run) -> list[Array]:
        """For each layer, the largest gradient that each unit has had since this was last asked."""
        fresh = self._unreached()
        reached = list(map(to_numpy, run.state(fresh).values()))
        run.assign(self._moved(fresh))
        return reached

    def _unreached(self) -> Arrays:
        widths = enumerate(self._network.sizes[1:])
        return {f"reached[{i}]": np.zeros(width, self._network.dtype) for i, width in widths}

    def _moved(self, arrays: Arrays) -> Arrays:
        return {name: self.backend.asarray(array) for name, array in arrays.items()}


class Session(BaseSession):
    """On rows that are all at hand. The engine shuffles them, and takes many epochs in a call."""

    def __init__(
        self,
        network: Network,
        parameters: Arrays,
        memory: Memory,
        data: Arrays,
        descent: Descent,
        launcher: Launcher,
    ) -> None:
        super().__init__(network, memory, descent, launcher)
        n_rows = data["x"].shape[0]
        # A single batch needs no order. Rounding its size up lets similar calls share a plan.
        single = descent.batch_size >= n_rows
        size = descent.batch_size if not single else n_rows if n_rows > 256 else round_up(n_rows, 8)
        state = self._first_state(parameters, size, -(-n_rows // size))

        self._next_order = descent.shuffle if callable(descent.shuffle) else None
        self._order: Array = None
        self._train = self._program(None if single or not descent.shuffle else n_rows)
        if self._next_order and not single:
            self._train, state = self._program("given"), {**state, **self._empty_queue(n_rows)}
        self._start(Job(self._train, data, state, n_rows, size, self._unchanging))

    def train(self, epochs: int, report: Report | None = None) -> None:
        goal, job = len(self.losses) + epochs, self._job
        while (done := len(self.losses)) < goal:
            sweeps = done - self._earlier + self._queue_orders(goal - done)
            for latest, means in self._pacer.means(sweeps):
                if not math.isfinite(latest):
                    raise DivergenceError(f"the loss was {latest} by step {self._steps}")
                for name, values in means.items():
                    self.logs[name] += values
                if report:
                    report(self._steps / job.steps_per_sweep, (means["loss"] or [latest])[-1])

    def explain(self) -> list[str]:
        return self._run.explain()

    def _start(self, job: Job) -> None:
        self._run, self.engine = self._launcher.start(job)
        self._job, self._pacer = job, Pacer(job, self._run)
        self._earlier = len(self.losses)
        """The epochs that were complete when the current run began."""

    def _restart(self, state: Arrays) -> None:
        epoch = self._moved({"epoch": np.asarray(self._memory.epochs + len(self.losses), "int64")})
        program = replace(self._train, network=self._network)
        self._start(replace(self._job, program=program, state={**state, **epoch}))

    @property
    def _steps(self) -> int:
        return self._earlier * self._job.steps_per_sweep + self._run.steps

    @property
    def _epochs_begun(self) -> int:
        return -(-self._steps // self._job.steps_per_sweep)

    def _empty_queue(self, n_rows: int) -> Arrays:
        room = max(n_rows, min(MOST_ORDERS_AHEAD * n_rows, MOST_ROWS_AHEAD))
        self._order = np.zeros((1 << (room - 1).bit_length(), 1), np.int64)
        dials = {"order": self._order, "order_begins": np.int64(0), "n_rows": np.int64(n_rows)}
        return self._moved(dials)

    def _queue_orders(self, epochs: int) -> int:
        """Hand the run the orders of as many of these epochs as it has room for, and count them."""
        if self._next_order is None:
            return epochs
        n_rows, queue = self._job.n_rows, self._order
        epochs = min(epochs, MOST_ORDERS_AHEAD if queue is None else len(queue) // n_rows)
        orders = [self._next_order() for _ in range(epochs)]
        if queue is not None:
            np.concatenate(orders, out=queue[: epochs * n_rows, 0])
            begins = np.int64(len(self.losses) - self._earlier)
            self._run.assign(self._moved({"order": queue, "order_begins": begins}))
        return epochs
