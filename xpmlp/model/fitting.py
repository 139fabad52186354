"""`MLP.fit`."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from xpmlp.arrays import Array
from xpmlp.backend import Backend
from xpmlp.io.atomic import FilePath, check_destination
from xpmlp.maths import settings
from xpmlp.maths.optimizers import Adam, Optimizer
from xpmlp.maths.schedules import Schedule
from xpmlp.model.core import Core
from xpmlp.training import options
from xpmlp.training.data import opened, row_count, score, start_session, validation_set
from xpmlp.training.fit import Course, Watchers, fit
from xpmlp.training.history import History
from xpmlp.training.large.ranks import Ranks
from xpmlp.training.session import BaseSession, Descent
from xpmlp.training.state import DivergenceError
from xpmlp.training.weighting import ClassWeight

Callbacks = Sequence[Callable[[Any, History], bool | None]]


class Fitting(Core):
    def fit(
        self,
        x: Array,
        y: Array = None,
        *,
        optimizer: Optimizer | None = None,
        epochs: int = 30,
        batch_size: int | None = 32,
        schedule: str | Schedule | None = None,
        sample_weight: Array = None,
        class_weight: ClassWeight = None,
        validation_data: Any = None,
        patience: int | None = None,
        callbacks: Callbacks = (),
        snapshots: int | None = None,
        diagnostics: bool = False,
        checkpoint: FilePath | None = None,
        checkpoint_every: int = 1,
        resume: bool = False,
        shuffle: bool = True,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train, going on from the current weights and optimizer state.

        Args:
            x: Shape (rows, inputs), dense or a SciPy sparse matrix. A large memory map is read a
                window at a time. Without `y`, it is chunks: anything that yields `(x, y)` or
                `(x, y, sample_weight)` again each epoch, or a function that does.
            y: Shape (rows, outputs); or (rows,) for one output, or for a softmax's class labels.
            optimizer: By default `Adam()`.
            batch_size: None is full-batch descent.
            schedule: "cosine", "step", "warm_up", "one_cycle" or a `Schedule`. It scales the
                learning rate over the epochs of this call.
            sample_weight: One per row. Only their ratios matter. Batch normalisation's
                statistics ignore them, so drop a row rather than give it 0.
            class_weight: "balanced", or a weight for each label that should not have 1.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or chunks, scored after each epoch.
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
            comm: An mpi4py communicator, whose ranks all make this call, each with its own rows.
                They train one model, starting from rank 0's. `batch_size` counts all their rows.

        Raises:
            DivergenceError: The model is left as it was before the call.
            KeyboardInterrupt: The model keeps what it has learnt so far.
        """
        with self._undone_by_divergence(), Ranks(comm) as ranks:
            network, launcher = self._network, self._launcher(x)
            backend, epochs = launcher.backend, settings.count("epochs", epochs, 0)
            progress = None if progress is None else settings.flag("progress", progress)
            optimizer = options.check_optimizer(Adam() if optimizer is None else optimizer)
            schedule = options.check_schedule(schedule)
            options.check_callbacks(callbacks, "model", "history")
            recorded = {
                "validation_data": validation_data is not None,
                "diagnostics": settings.flag("diagnostics", diagnostics),
            }
            ranks.check_alike(
                **vars(self._architecture),
                **recorded,
                optimizer=optimizer,
                epochs=epochs,
                batch_size=batch_size,
                schedule=schedule,
                class_weight=class_weight,
                patience=patience,
                resume=settings.flag("resume", resume),
            )
            if ranks.rank:
                progress, checkpoint = False, None

            data = opened(
                network,
                backend,
                ranks,
                (x, y, sample_weight),
                passes=epochs,
                class_weight=class_weight,
                counted=schedule is not None,
                at_once=batch_size is None,
            )
            held_out = validation_set(network, backend, ranks, validation_data, epochs)
            course = Course(History("", ""), options.check_patience(patience, held_out))
            if resume:
                course = _resumed(ranks.first(self._course), course, recorded, backend)
            descent = Descent(
                optimizer,
                self._batch_size(batch_size, row_count(data), ranks.size),
                settings.flag("shuffle", shuffle),
                schedule=schedule,
                epochs_into_schedule=course.epochs,
                epochs_in_schedule=max(epochs, 1),
                accuracy=True,
                diagnostics=recorded["diagnostics"],
            )

            def take_snapshot() -> None:
                course.history.snapshots[course.epochs] = dict(session.parameters())

            def save(path: FilePath) -> None:
                self._write(path, session.parameters(), session.memory(), course)

            periodic: list[tuple[int, Callable[[], None]]] = []
            if snapshots is not None:
                periodic.append((settings.count("snapshots", snapshots), take_snapshot))
            if checkpoint is not None:
                every = settings.count("checkpoint_every", checkpoint_every)
                periodic.append((every, partial(save, check_destination(checkpoint))))

            parameters = self._values(backend)
            session = start_session(network, parameters, self._memory, data, descent, launcher)
            course.history.backend, course.history.engine = backend.name, session.engine
            watchers = Watchers(
                partial(score, network, data=held_out, launcher=launcher) if held_out else None,
                partial(self._call_back, callbacks, session, ranks)
                if any(ranks.gather(bool(callbacks)))
                else None,
                periodic,
            )
            fit(session, course, epochs, watchers, progress, self._keep)
            if checkpoint is not None:
                self._write(checkpoint, self._values(backend), self._memory, course)
            return course.history

    @contextmanager
    def _undone_by_divergence(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except DivergenceError:
            vars(self).pop("_calls", None)  # A callback may have left some of another network.
            vars(self).update(before)
            raise

    def _call_back(
        self, callbacks: Callbacks, session: BaseSession, ranks: Ranks, history: History
    ) -> bool:
        """Say whether to stop."""
        self._keep(session.parameters(), session.memory())
        answers = [callback(self, history) for callback in callbacks]
        session.set_parameters(self._values(session.backend))
        session.catch_up(self._network)
        history.engine = session.engine
        return any(ranks.gather(any(map(options.asks_to_stop, answers))))

    def _batch_size(self, batch_size: int | None, n_rows: int | None, n_ranks: int) -> int:
        size = settings.count("batch_size", n_rows if batch_size is None else batch_size)
        if self._architecture.normalization == "batch" and min(size, n_rows or size) <= n_ranks:
            found = f"batch_size={batch_size}" + f", {n_rows} rows" * bool(n_rows)
            raise ValueError(
                f"Batch normalisation learns nothing from batches of one row ({found}"
                f"{f', {n_ranks} ranks' * (n_ranks > 1)}). "
                'Use larger ones, or normalization="layer".'
            )
        return size


def _resumed(
    saved: Course | None, fresh: Course, recorded: dict[str, bool], backend: Backend
) -> Course:
    """The course of the checkpoint that the model came from, or else `fresh`."""
    if saved is None:
        return fresh
    course = copy.deepcopy(saved)
    history, patience = course.history, course.patience
    then = {"validation_data": history.validation_loss, "diagnostics": history.gradient_norms}
    changed = ["patience"] if (patience is None) != (fresh.patience is None) else []
    changed += [name for name in then if course.epochs and bool(then[name]) != recorded[name]]
    if changed:
        raise ValueError(f"{changed[0]} was set in only one of this call and the one it resumes.")
    if patience and fresh.patience:
        patience.limit = fresh.patience.limit
        patience.best_parameters, patience.best_averages = (
            arrays and {name: backend.asarray(x) for name, x in arrays.items()}
            for arrays in (patience.best_parameters, patience.best_averages)
        )
    return course
