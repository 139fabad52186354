"""`MLP.fit`."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xpmlp.arrays import Array
from xpmlp.backend import Backend
from xpmlp.io.atomic import FilePath, check_destination
from xpmlp.maths import settings
from xpmlp.maths.optimizers import Adam, Optimizer
from xpmlp.maths.schedules import Schedule
from xpmlp.model.core import Core
from xpmlp.training import checks, options
from xpmlp.training.fit import Course, Watchers, fit
from xpmlp.training.history import History
from xpmlp.training.predict import evaluate
from xpmlp.training.session import Descent, Session
from xpmlp.training.state import DivergenceError
from xpmlp.training.weighting import ClassWeight


class Fitting(Core):
    def fit(
        self,
        x: Array,
        y: Array,
        *,
        optimizer: Optimizer | None = None,
        epochs: int = 30,
        batch_size: int | None = 32,
        schedule: str | Schedule | None = None,
        sample_weight: Array = None,
        class_weight: ClassWeight = None,
        validation_data: tuple[Array, ...] | None = None,
        patience: int | None = None,
        callbacks: Sequence[Callable[[Any, History], bool | None]] = (),
        snapshots: int | None = None,
        diagnostics: bool = False,
        checkpoint: FilePath | None = None,
        checkpoint_every: int = 1,
        resume: bool = False,
        shuffle: bool = True,
        progress: bool | None = None,
    ) -> History:
        """Train, going on from the current weights and optimizer state.

        Args:
            x: Shape (rows, inputs), dense or a SciPy sparse matrix.
            y: Shape (rows, outputs); or (rows,) for one output, or for a softmax's class labels.
            optimizer: By default `Adam()`.
            batch_size: None is full-batch descent.
            schedule: "cosine", "step", "warm_up", "one_cycle" or a `Schedule`. It scales the
                learning rate over the epochs of this call.
            sample_weight: One per row. Only their ratios matter. Batch normalisation's
                statistics ignore them, so drop a row rather than give it 0.
            class_weight: "balanced", or a weight for each label that should not have 1.
            validation_data: `(x, y)` or `(x, y, sample_weight)`, scored after each epoch.
            patience: Stop after this many epochs with no new lowest validation loss. However
                training ends, the weights and their average are then the best epoch's.
            callbacks: Called with the model and the history after each epoch. One may edit the
                weights, `frozen` or a formula's attributes, or return True to stop.
            snapshots: Copy the parameters into the history after every so many epochs.
            diagnostics: Record each layer's gradient norm and its share of dead units.
            checkpoint: A file to save to after every `checkpoint_every` epochs, and at the end.
            resume: If this model was loaded from a checkpoint, finish the call that wrote it.
                Pass the same arguments as that call had.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar. By default, on a terminal or in a notebook.

        Raises:
            DivergenceError: The model is left as it was before the call.
            KeyboardInterrupt: The model keeps what it has learnt so far.
        """
        network, launcher = self._network, self._launcher(x)
        backend, epochs = launcher.backend, settings.count("epochs", epochs, 0)
        progress = None if progress is None else settings.flag("progress", progress)
        data = checks.dataset(network, backend, x, y, sample_weight, class_weight=class_weight)
        held_out = checks.validation_set(network, backend, validation_data)
        course = Course(History("", ""), options.check_patience(patience, held_out))
        if settings.flag("resume", resume):
            recorded = {"validation_data": held_out is not None, "diagnostics": bool(diagnostics)}
            course = self._resumed(course, recorded, backend)
        descent = Descent(
            options.check_optimizer(Adam() if optimizer is None else optimizer),
            self._batch_size(batch_size, data["x"].shape[0]),
            settings.flag("shuffle", shuffle),
            schedule=options.check_schedule(schedule),
            epochs_into_schedule=course.epochs,
            epochs_in_schedule=max(epochs, 1),
            accuracy=True,
            diagnostics=settings.flag("diagnostics", diagnostics),
        )
        options.check_callbacks(callbacks, "model", "history")

        def call_back(history: History) -> bool:
            self._keep(session.parameters(), session.memory())
            answers = [callback(self, history) for callback in callbacks]
            session.set_parameters(self._values(backend))
            session.catch_up(self._network)
            history.engine = session.engine
            return any(map(options.asks_to_stop, answers))

        def take_snapshot() -> None:
            course.history.snapshots[course.epochs] = dict(session.parameters())

        def save(path: FilePath) -> None:
            self._write(path, session.parameters(), session.memory(), course)

        validate = (
            partial(evaluate, network, data=held_out, launcher=launcher) if held_out else None
        )
        watchers = Watchers(validate, call_back if callbacks else None)
        if snapshots is not None:
            watchers.periodic.append((settings.count("snapshots", snapshots), take_snapshot))
        if checkpoint is not None:
            every = settings.count("checkpoint_every", checkpoint_every)
            watchers.periodic.append((every, partial(save, check_destination(checkpoint))))

        before = dict(vars(self))
        session = Session(network, self._values(backend), self._memory, data, descent, launcher)
        course.history.backend, course.history.engine = backend.name, session.engine
        try:
            fit(session, course, epochs, watchers, progress, self._keep)
        except DivergenceError:
            self.__dict__.update(before)
            raise
        if checkpoint is not None:
            self._write(checkpoint, self._values(backend), self._memory, course)
        return course.history

    def _resumed(self, fresh: Course, recorded: dict[str, bool], backend: Backend) -> Course:
        """The course of the checkpoint that this model came from, or else `fresh`."""
        if self._course is None:
            return fresh
        course = copy.deepcopy(self._course)
        history, patience = course.history, course.patience
        then = {"validation_data": history.validation_loss, "diagnostics": history.gradient_norms}
        changed = ["patience"] if (patience is None) != (fresh.patience is None) else []
        changed += [name for name in then if course.epochs and bool(then[name]) != recorded[name]]
        if changed:
            raise ValueError(
                f"{changed[0]} was set in only one of this call and the one it resumes."
            )
        if patience and fresh.patience:
            patience.limit = fresh.patience.limit
            patience.best_parameters, patience.best_averages = (
                arrays and {name: backend.asarray(x) for name, x in arrays.items()}
                for arrays in (patience.best_parameters, patience.best_averages)
            )
        return course

    def _batch_size(self, batch_size: int | None, n_rows: int) -> int:
        size = n_rows if batch_size is None else settings.count("batch_size", batch_size)
        if self._architecture.normalization == "batch" and min(size, n_rows) == 1:
            raise ValueError(
                f"Batch normalisation learns nothing from batches of one row (batch_size="
                f'{batch_size}, {n_rows} rows). Use larger ones, or normalization="layer".'
            )
        return size
