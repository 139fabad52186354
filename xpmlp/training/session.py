"""One call of training, from the arrays that it starts with to those that it ends with."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.compiler.storage import round_up
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job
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


class Session:
    """It changes none of the arrays that it is given, so to roll back is to drop it."""

    def __init__(
        self,
        network: Network,
        parameters: Arrays,
        memory: Memory,
        data: Arrays,
        descent: Descent,
        launcher: Launcher,
    ) -> None:
        self._network, self._memory, self.backend = network, memory, launcher.backend
        n_rows = data["x"].shape[0]
        # A single batch needs no order. Rounding its size up lets similar calls share a plan.
        single = descent.batch_size >= n_rows
        size = descent.batch_size if not single else n_rows if n_rows > 256 else round_up(n_rows, 8)
        if not self.backend.on_gpu:
            check_training_fits(network, len(slots_of(descent.optimizer)), size)
        self._next_order = descent.shuffle if callable(descent.shuffle) else None
        self._order: Array = None

        slots = memory.slots_for(network, parameters, descent.optimizer, self.backend)
        self._parameter_names, self._slot_names = list(parameters), list(slots)
        dials = self._dials(descent, n_rows, -(-n_rows // size), single)
        order = None if single or not descent.shuffle else n_rows
        self._program = Train(
            network,
            descent.optimizer,
            "given" if "order" in dials else order,
            descent.schedule,
            descent.accuracy and has_accuracy(network),
            descent.diagnostics,
        )
        built_in = is_built_in(descent.optimizer) and is_built_in(descent.schedule)
        state = {**parameters, **slots, **self._moved(dials)}
        self.descent, self._launcher = descent, launcher
        self._start(Job(self._program, data, state, n_rows, size, built_in and network.is_built_in))
        self._earlier = 0
        """The epochs that were complete when the current run began."""
        self.logs: dict[str, list[float]] = defaultdict(list)
        """Each has a mean for each epoch that is complete."""
        self.losses = self.logs["loss"]

    def train(self, epochs: int, report: Callable[[float, float], None] | None = None) -> None:
        """Train for more epochs, calling `report` with those done and the loss as it goes."""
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

    def set_rate(self, rate: float) -> None:
        self._run.assign(self._moved({"rate": np.asarray(rate, self._network.dtype)}))

    def set_parameters(self, parameters: Arrays) -> None:
        self._run.assign(parameters)

    def catch_up(self, network: Network) -> None:
        """Between epochs, take up newly frozen layers, and any change in a user's formula.

        A compiled run has the constants that it began with, so this begins another.
        """
        if network is self._network and (self._job.unchanging or self.engine == "reference"):
            return
        state, done = dict(self._run.state()), len(self.losses)
        state |= self._moved({"epoch": np.asarray(self._memory.epochs + done, "int64")})
        self._start(
            replace(self._job, program=replace(self._program, network=network), state=state)
        )
        self._network, self._earlier = network, done

    def parameters(self) -> Arrays:
        """As they are now, in new arrays, all finite."""
        parameters = self._run.state(self._parameter_names)
        check_converged(parameters, self.backend)
        return parameters

    def memory(self) -> Memory:
        slots = self._run.state(self._slot_names)
        check_converged(slots, self.backend)
        begun = -(-self._steps // self._job.steps_per_sweep)
        return Memory(self._memory.seed, self._memory.epochs + begun, slots)

    def diagnose(self) -> tuple[list[float], list[float]]:
        """Each layer's gradient norm and share of dead units. Ask after every epoch."""
        fresh = self._unreached()
        dead = [float(np.mean(to_numpy(x) == 0)) for x in self._run.state(fresh).values()]
        self._run.assign(self._moved(fresh))
        return [self.logs[f"norm[{i}]"][-1] for i in range(len(dead))], dead

    def explain(self) -> list[str]:
        return self._run.explain()

    def _start(self, job: Job) -> None:
        self._run, self.engine = self._launcher.start(job)
        self._job, self._pacer = job, Pacer(job, self._run)

    @property
    def _steps(self) -> int:
        return self._earlier * self._job.steps_per_sweep + self._run.steps

    def _unreached(self) -> Arrays:
        widths = enumerate(self._network.sizes[1:])
        return {f"reached[{i}]": np.zeros(width, self._network.dtype) for i, width in widths}

    def _dials(self, descent: Descent, n_rows: int, per_epoch: int, single: bool) -> Arrays:
        """The state that only steers this call."""
        dials: dict[str, Array] = {"seed": np.asarray(self._memory.seed, "int64")}
        dials["epoch"] = np.asarray(self._memory.epochs, "int64")
        if descent.diagnostics:
            dials |= self._unreached()
        if descent.rate is not None:
            dials["rate"] = np.asarray(descent.rate, self._network.dtype)
        if descent.schedule is not None:
            dials["tick"] = np.float64(descent.epochs_into_schedule * per_epoch)
            dials["ticks_per_epoch"] = np.float64(per_epoch)
            dials["epochs"] = np.float64(descent.epochs_in_schedule)
        if self._next_order and not single:
            room = max(n_rows, min(MOST_ORDERS_AHEAD * n_rows, MOST_ROWS_AHEAD))
            self._order = np.zeros((1 << (room - 1).bit_length(), 1), np.int64)
            dials |= {"order": self._order, "order_begins": np.int64(0), "n_rows": np.int64(n_rows)}
        return dials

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

    def _moved(self, arrays: Arrays) -> Arrays:
        return {name: self.backend.asarray(array) for name, array in arrays.items()}
