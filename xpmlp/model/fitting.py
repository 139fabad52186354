"""From the arguments of `MLP.fit` to a trainer and its hooks."""

import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import NUMPY, Backend
from xpmlp.data.feed import Feed, rows_in
from xpmlp.data.opening import Data, open_data, validation_set
from xpmlp.data.ranks import Ranks
from xpmlp.data.sources import ArraySource, Source, WindowSource
from xpmlp.engines import Launcher, trees
from xpmlp.engines.pacing import Waiting, finish
from xpmlp.engines.sharing import SharingLauncher
from xpmlp.engines.step import CompiledStep
from xpmlp.io.atomic import check_destination
from xpmlp.maths.layers import BatchNorm
from xpmlp.maths.layout import leaves
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Adam, check_optimizer
from xpmlp.maths.schedules import check_schedule
from xpmlp.model import files
from xpmlp.model.learning import learning
from xpmlp.model.placing import launcher_for
from xpmlp.training import hooks
from xpmlp.training.history import FitProgress, History, Patience
from xpmlp.training.loop import Hook, every
from xpmlp.training.progress_bar import progress_bar
from xpmlp.training.resuming import check_same_fit, fingerprint
from xpmlp.training.state import DivergenceError, TrainState
from xpmlp.training.steps import Evaluate, Train
from xpmlp.training.trainer import Trainer
from xpmlp.validation import check_callbacks, count, described, flag

ALIKE_ON_ALL_RANKS = ["diagnostics", "optimizer", "epochs", "batch_size", "schedule"]
ALIKE_ON_ALL_RANKS += ["class_weight", "patience", "resume"]
SAME_ON_RESUMING = "optimizer", "epochs", "batch_size", "schedule", "class_weight", "shuffle"


class Among(NamedTuple):
    """How a fit goes when it is one of many."""

    show: Callable[[float, float], None]
    """Takes the place of a bar."""
    launcher: Launcher
    """The network's own, with its share of the threads, or its lane on a card."""
    data: tuple[Arrays, Arrays | None] | None = None
    """Its rows and those held out, if they are already checked and on the backend."""


def fit(net: Any, given: Any) -> History:
    """The work of `MLP.fit`. `given` has that method's arguments as its attributes."""
    finish(fitting(net, given))
    return given.history  # type: ignore[no-any-return]


def fitting(net: Any, given: Any, among: Among | None = None) -> Waiting:
    """The work of `fit`, which sets `given.history`. It changes nothing before its first yield."""
    before = net._architecture, net._network, net._state, net._progress
    try:
        with Ranks(given.comm) as ranks:
            yield from _fit(net, given, ranks, among)
    except DivergenceError:
        net._architecture, net._network, net._held, net._progress = before
        raise
    finally:
        vars(net).pop("_stays_on_host", None)


def _fit(net: Any, given: Any, ranks: Ranks, among: Among | None) -> Waiting:
    launcher = among.launcher if among else net._launcher(given.x)
    _check_settings(given)
    train = Train(net._network, given.optimizer, given.schedule, True, given.diagnostics)
    if not among:
        launcher = _placed(net, given, train, launcher, ranks)
    if ranks.rank:
        given.progress, given.checkpoint = False, None

    backend, is_shared = launcher.backend, isinstance(launcher, SharingLauncher)
    data, held_out = (among and among.data) or _opened(net._network, given, backend, ranks)
    source, arguments = _source(net, data, given, ranks.size), {}
    if given.resume or given.checkpoint is not None:
        arguments = {name: described(getattr(given, name)) for name in SAME_ON_RESUMING}
        arguments |= {"the data": fingerprint(data), "validation_data": fingerprint(held_out)}
    progress = _progress(net, given, arguments, ranks, backend)
    step, given.history, validation = net._compiled(train), progress.history, None
    if held_out:
        evaluate = CompiledStep(Evaluate(net._network), step)
        validation = hooks.Validation(evaluate, held_out, launcher)
    between_epochs = _hooks(net, given, validation, ranks)

    state = _state_as_it_lies(net, backend) if is_shared else net._checked_state(backend)
    state = ranks.first_tree(state, backend)
    trainer = Trainer(step, state, source, launcher, progress, max(given.epochs, 1))
    if is_shared:
        yield from _settle_in(net, trainer, state, validation)
    with progress_bar(given.epochs, given.progress) as bar:
        net._progress, trainer.show = None, among.show if among else bar
        yield from learning(net, trainer, given.epochs, between_epochs)
    if given.checkpoint is not None:
        files.write(given.checkpoint, net, net._checked_state(NUMPY), progress)


def _placed(net: Any, given: Any, train: Train, launcher: Launcher, ranks: Ranks) -> Launcher:
    """The launcher of a fit on its own: with a rank's share of the threads, or perhaps on a GPU."""
    if ranks.size > 1:
        alike = {name: getattr(given, name) for name in ALIKE_ON_ALL_RANKS}
        validated = given.validation_data is not None
        ranks.check_alike(**vars(net._architecture), validation_data=validated, **alike)
        threads = ranks.threads()  # Every rank must ask.
        return replace(launcher, n_threads=launcher.n_threads or threads)
    size = given.batch_size or sys.maxsize
    chosen = launcher_for(net.backend, launcher, train, given.x, size, given.epochs)
    net._stays_on_host = chosen is not launcher
    return chosen


def _opened(network: Network, given: Any, backend: Backend, ranks: Ranks) -> tuple[Data, Any]:
    rows = given.x, given.y, given.sample_weight
    needs = {"counted": given.schedule is not None, "at_once": given.batch_size is None}
    data = open_data(network, backend, ranks, rows, given.epochs, "", given.class_weight, **needs)
    return data, validation_set(network, backend, ranks, given.validation_data, given.epochs)


def _state_as_it_lies(net: Any, backend: Backend) -> TrainState:
    """The state, on the host or else on the card, where it is not yet known to be finite."""
    parameters, optimizer, random = net._state
    if optimizer is not None and type(optimizer.t) not in (np.ndarray, backend.xp.ndarray):
        optimizer = trees.map_arrays(backend.asarray, optimizer)
    is_on_host = all(type(x) is np.ndarray for x in parameters.unchecked())
    given = net._network.dtype, NUMPY if is_on_host else backend, net._names
    return TrainState(parameters.checked(*given, finite=is_on_host), optimizer, random)


def _settle_in(
    net: Any, trainer: Trainer, state: TrainState, validation: hooks.Validation | None
) -> Waiting:
    """Take all the memory that a fit needs of a shared card, and then check the state there."""
    if validation:
        validation.start(trainer)
    if is_unchecked := type(next(iter(state.parameters.values()))) is not np.ndarray:
        trainer.prefetch("parameters")
    yield
    if is_unchecked:
        backend = trainer.launcher.backend
        trainer.run.state("parameters", check=lambda _: net._checked_state(backend))
    yield


def _check_settings(given: Any) -> None:
    """Check the arguments that are not data, and leave each in its plainest form."""
    given.batch_size = None if given.batch_size is None else count("batch_size", given.batch_size)
    given.epochs = count("epochs", given.epochs, 0)
    given.optimizer = check_optimizer(Adam() if given.optimizer is None else given.optimizer)
    given.schedule = check_schedule(given.schedule)
    given.progress = None if given.progress is None else flag("progress", given.progress)
    for name in "diagnostics", "resume", "shuffle":
        setattr(given, name, flag(name, getattr(given, name)))
    check_callbacks(given.callbacks, "model", "history")
    if given.patience is not None and given.validation_data is None:
        raise ValueError(
            f"patience={given.patience!r} watches the validation loss. Pass validation_data."
        )


def _source(net: Any, data: Data, given: Any, n_ranks: int) -> Source:
    n_rows = sum(data.counts) if isinstance(data, Feed) else rows_in(data)
    size = given.batch_size or n_rows
    if min(size, n_rows or size) <= n_ranks and _has_batch_norm(net._network):
        found = f"batch_size={given.batch_size}" + f", {n_rows} rows" * bool(n_rows)
        raise ValueError(
            f"Batch normalisation learns nothing from batches of one row ({found}"
            f"{f', {n_ranks} ranks' * (n_ranks > 1)}). "
            'Use larger ones, or normalization="layer".'
        )
    return (WindowSource if isinstance(data, Feed) else ArraySource)(data, size, given.shuffle)  # type: ignore[arg-type]


def _has_batch_norm(network: Network) -> bool:
    return any(isinstance(x, BatchNorm) for x, _ in leaves(network.layers, network.layout.root))


def _progress(
    net: Any, given: Any, arguments: dict[str, str], ranks: Ranks, backend: Backend
) -> FitProgress:
    """How far the fit has got: nowhere, unless it resumes the checkpoint that `net` came from."""
    patience = None if given.patience is None else Patience(count("patience", given.patience))
    if not given.resume or (saved := ranks.first(net._progress)) is None:
        return FitProgress(patience=patience, arguments=arguments)
    progress: FitProgress = copy.deepcopy(saved)
    history, old = progress.history, progress.patience
    then: dict[str, Any] = {"patience": old, "validation_data": history.validation_loss}
    now = {"patience": patience, "validation_data": given.validation_data is not None}
    then["diagnostics"], now["diagnostics"] = history.gradient_norms, given.diagnostics
    for name in then:
        if bool(then[name]) != bool(now[name]) and (history.loss or name == "patience"):
            raise ValueError(f"{name} was set in only one of this call and the one it resumes.")
    check_same_fit(progress, arguments, given.epochs)
    progress.arguments = arguments
    if old and patience:
        best = trees.map_arrays(backend.asarray, (old.best_parameters, old.best_averages))
        old.limit, (old.best_parameters, old.best_averages) = patience.limit, best
    return progress


def _hooks(net: Any, given: Any, validation: hooks.Validation | None, ranks: Ranks) -> list[Hook]:
    """What happens after an epoch, in order."""

    def save(trainer: Trainer) -> Waiting:
        trainer.prefetch("parameters", "optimizer")
        yield
        trainer.record()
        files.write(given.checkpoint, net, trainer.state(), trainer.progress)

    def take_snapshot(trainer: Trainer) -> Waiting:
        trainer.prefetch("parameters", "optimizer")
        yield
        trainer.history.snapshots[trainer.epochs] = dict(net._holding(trainer.state()).parameters)

    def call_back(trainer: Trainer) -> Waiting:
        yield
        net._call_back(trainer, given.callbacks, trainer.history)

    chosen = [Hook(hooks.count_dead_units)] if given.diagnostics else []
    if validation:
        chosen.append(Hook(validation.after_epoch))
    if given.patience is not None:
        chosen.append(Hook(hooks.be_patient))
    if any(ranks.gather(bool(given.callbacks))):
        chosen.append(Hook(call_back))
    if given.snapshots is not None:
        chosen.append(every(count("snapshots", given.snapshots), take_snapshot))
    if given.checkpoint is not None:
        given.checkpoint = check_destination(given.checkpoint)
        chosen.append(every(count("checkpoint_every", given.checkpoint_every), save))
    return chosen
