"""The compiled step: the one way from a pure function of state and batch to an engine.

A **step** is called as `step(values, batch, xp=xp)`. `values` has its data, which are matrices with
a row for each sample, and its state, which is a tree of arrays. It returns a tree: the next value
of any state, scalars to log, and whatever it has for the caller under the key `RESULT`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY
from xpmlp.compiler.graph import Untraceable
from xpmlp.compiler.storage import round_up
from xpmlp.compiler.trace import RESULT, Traced
from xpmlp.engines import Launcher, trees
from xpmlp.engines.interface import NONFINITE, CompiledRun, Engine, Job, Picked, QueuedRun
from xpmlp.engines.pacing import Pacer, Waiting, finish
from xpmlp.engines.reference import RealBatch, ReferenceRun
from xpmlp.engines.sharing import SharingLauncher
from xpmlp.engines.signature import inputs_of, readable
from xpmlp.engines.spares import SPARES
from xpmlp.engines.traces import FlatProgram, StepReads, Trace
from xpmlp.engines.wide_sums import for_rows
from xpmlp.sparse import Sparse

FEW_ROWS = 1000
"""For more, it pays to copy the state into the engine's own layout."""
MOST_SHORTCUTS = 1024

State = dict[str, Any]


class Shortcut(NamedTuple):
    """What it takes to call a compiled function again. The function itself is among the spares."""

    key: Hashable
    constants: Array
    captured: tuple[Array, ...]
    assemble: Callable[[Sequence[Array]], Any]
    traced: Traced


class CompiledStep:
    """A step, with the objects that it reads as they were when this was made.

    Traces, plans and kernels are cached for the process. An `earlier` one for much the same step
    only saves time.
    """

    def __init__(self, step: Any, earlier: "CompiledStep | None" = None) -> None:
        self.step = step
        self._reads: StepReads = StepReads(step, earlier._reads if earlier else None)
        self._checks = self._reads.checks
        self._shortcuts: dict[Hashable, Shortcut] = {}
        if earlier and earlier._reads.form == self._reads.form:
            for key, old in earlier._shortcuts.copy().items():
                same = earlier._reads.numbers == self._reads.numbers
                bits = old.constants if same else old.traced.constants_for(self._reads.numbers)
                if bits is not None:
                    self._shortcuts[key] = Shortcut(old.key, bits, *old[2:])

    def renewed(self, step: Any) -> "CompiledStep":
        """For `step`, a named tuple, as it now is: this one, unless something differs."""
        for old, new in zip(self.step, step, strict=True):
            if old is not new:
                return CompiledStep(step, self)
        for changed in self._checks:
            if changed():
                return CompiledStep(step, self)
        return self if self._reads.form else CompiledStep(step, self)

    def call_unchecked(self, key: Hashable, arrays: tuple[Any, ...]) -> Any:
        """The result for unchecked arrays, like those of an earlier `call` with this `key`.

        Checking a few small arrays in Python takes longer than the step does. So compiled code
        checks them, and this returns None unless they are laid out as before, and are finite.
        """
        shortcut = self._shortcuts.get(key)
        if shortcut is None:
            return None
        for changed in self._checks:
            if changed():
                return None
        place, constants, captured, assemble, _ = shortcut
        function = _spares.pop(place, None)
        if function is None:
            return None
        results = function(arrays + captured, constants)
        declined = results is None or function.nonfinite_flag[0]
        _spares[place] = function
        return None if declined else assemble(results)

    def call(
        self,
        data: Arrays,
        state: State,
        launcher: Launcher,
        batch_size: int | None = None,
        *,
        key: Hashable = None,
        if_nonfinite: Callable[[], object] = lambda: None,
    ) -> Any:
        """The result of going through `data` once: whole, or `batch_size` rows at a time.

        `if_nonfinite` is called when the step raises that flag. With a `key`, later calls can go
        by `call_unchecked`, with the data's arrays and then the state's. With a
        `SharingLauncher`, the result is filled in only once that has nothing unfinished.
        """
        n_rows, backend = _rows(data), launcher.backend
        is_short = batch_size is None or n_rows <= min(FEW_ROWS, batch_size)
        size = _rounded(n_rows) if is_short or batch_size is None else batch_size
        job = Job(
            program := FlatProgram(self.step, state), data, trees.flatten(state), n_rows, size
        )

        def compiled(engine: Engine) -> list[Any]:
            # A sparse product reads only some of the state, so copying it all never pays.
            is_sparse = any(isinstance(x, Sparse) for x in data.values())
            inputs = inputs_of(job, "borrowed" if is_short or is_sparse else "state")
            trace, constants = self._reads.find_trace(state, inputs)
            if is_short and not is_sparse and (function := engine.function(job, trace.traced)):
                shortcut = _shortcut(trace, constants, function.key, function.places)
                given = *data.values(), *job.state.values()
                arrays = given if backend.on_gpu else map(readable, given)
                results = function((*arrays, *shortcut.captured), constants)
                is_flagged = function.nonfinite_flag[0]
                SPARES.leave(function.key, function)
                if results is not None:
                    self._remember(key, shortcut)
                    if is_flagged:
                        if_nonfinite()
                    return [shortcut.assemble(results)]
            (run := engine.start(job, trace.traced)).set_constants(constants)
            pace = run.pace if backend.on_gpu else None  # type: ignore[attr-defined]
            sweep = _sweep(Pacer(job, run, pace), if_nonfinite)
            if isinstance(launcher, SharingLauncher):
                launcher.unfinished.append(sweep)
            else:
                finish(sweep)
            named = run.results()
            places = {name: place for place, name in enumerate(named)}
            return [_shortcut(trace, constants, None, places).assemble([*named.values()])]

        if n_rows and (found := launcher.compile(compiled)):
            return found[0]
        if n_rows > size:
            finish(_sweep(Pacer(job, run := ReferenceRun(job, backend)), if_nonfinite))
            return trees.rebuild(program.outputs[RESULT], run.results(), RESULT)
        with backend.active(), np.errstate(all="ignore"):
            xp = for_rows(backend.xp, n_rows)
            outputs = self.step({**data, **state}, RealBatch(backend, 0, n_rows), xp=xp)
            if outputs.get(NONFINITE, 0) != 0:
                if_nonfinite()
        return outputs[RESULT]

    def can_be_traced(self, data: Arrays, state: State) -> bool:
        """Whether the compiler takes the step with these arrays. It warns of nothing."""
        job = Job(self.step, data, trees.flatten(state), _rows(data), 1)
        try:
            self._reads.find_trace(state, inputs_of(job, "borrowed"))
        except Untraceable:
            return False
        return True

    def _remember(self, key: Hashable, shortcut: Shortcut) -> None:
        if key is not None and self._reads.form is not None:
            if len(self._shortcuts) >= MOST_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[key] = shortcut


class StepRun(Pacer):
    """A step on its way through batch after batch of `data`, with its own copy of `state`.

    State may be given in host arrays, whatever the backend.
    """

    _traced: Traced | None
    _queued: QueuedRun | None
    """The run, if it is the CUDA engine's."""

    def __init__(
        self, step: CompiledStep, data: Arrays, state: State, launcher: Launcher, batch_size: int
    ) -> None:
        self.step, self._outline, self._launcher = step, state, launcher
        self._is_on_host = launcher.backend is NUMPY
        self._paths: dict[tuple[str, ...], list[str]] = {}
        self._start(data, trees.flatten(state), batch_size)

    def load(self, data: Arrays) -> None:
        """Move on to other rows, once the `means` of these are taken. The state is kept."""
        old = self.job
        job = Job(old.program, data, old.state, _rows(data), old.batch_size)
        if job.form == old.form:
            self._load(job)
        else:  # A chunk of another dtype, say.
            self._start(data, self.run.state(old.state), old.batch_size)

    def switch_to(self, step: CompiledStep) -> bool:
        """Go on with another step, if it differs only in its numbers. Say whether it does."""
        if step is not self.step:
            is_alike = step._reads.form and step._reads.form == self.step._reads.form
            traced = self._traced if is_alike else None
            if not traced or (constants := traced.constants_for(step._reads.numbers)) is None:
                return False
            self.run.set_constants(constants)  # type: ignore[attr-defined]
            self.step = step
        return True

    def state(self, *keys: str, check: Callable[[Arrays], object] = len) -> State:
        """Copies of the branches of the state at these paths.

        `check` first sees their arrays, unless the engine has found them all finite.
        """
        paths, is_finite = self._paths_in(keys), False
        with self.lock:
            if self._queued and check is not len:
                arrays, is_finite = self._queued.checked_state(paths)
            else:
                arrays = self.run.state(paths)
        if not is_finite:
            check(arrays)
        return {key: trees.rebuild(trees.branch(self._outline, key), arrays, key) for key in keys}

    def prefetch(self, *keys: str) -> None:
        """Queue the copies that `state` is about to be asked for, so that one wait serves."""
        if self._queued:
            self._queued.prefetch(self._paths_in(keys))

    def peek(self, key: str) -> Arrays:
        """One branch of the state, uncopied and by paths, for another run's `assign`."""
        paths = self._paths.get((key,)) or self._paths_in((key,))
        return dict(zip(paths, map(self.run.peek, paths), strict=True))

    def assign(self, state: State) -> None:
        """Replace some of the state, with copies of arrays of the same shapes and dtypes."""
        self.assign_paths(trees.flatten(state))

    def assign_paths(self, arrays: Arrays) -> None:
        """As `assign`, for arrays by their paths, such as those that `peek` gives."""
        self.run.assign(arrays if self._queued or self._is_on_host else self._at_hand(arrays))

    def _paths_in(self, keys: tuple[str, ...]) -> list[str]:
        if keys not in self._paths:
            self._paths[keys] = [path for path in self.job.state if path.startswith(keys)]
        return self._paths[keys]

    def _at_hand(self, arrays: Arrays) -> Arrays:
        """Arrays as the reference engine needs them: on the backend, and filled in."""
        if isinstance(launcher := self._launcher, SharingLauncher):
            launcher.lane.queue.flush()
        gathered = {k: x.gathered() if isinstance(x, Picked) else x for k, x in arrays.items()}
        move = launcher.backend.asarray
        return {k: x if isinstance(x, Sparse) else move(x) for k, x in gathered.items()}

    def _start(self, data: Arrays, state: Arrays, batch_size: int) -> None:
        job = Job(FlatProgram(self.step.step, self._outline), data, state, _rows(data), batch_size)

        def compiled(engine: Engine) -> tuple[CompiledRun, Traced]:
            trace, constants = self.step._reads.find_trace(self._outline, inputs_of(job, "state"))
            (run := engine.start(job, trace.traced)).set_constants(constants)
            return run, trace.traced

        started, backend = self._launcher.compile(compiled), self._launcher.backend
        if not (started or self._is_on_host):
            job = replace(job, data=self._at_hand(data), state=self._at_hand(state))
        run, self._traced = started or (ReferenceRun(job, backend), None)
        self._queued = run if started and backend.on_gpu else None  # type: ignore[assignment]
        self.engine = "compiled" if started else "reference"
        self.precision = started[0].precision if started else None
        Pacer.__init__(self, job, run, self._queued.pace if self._queued else None)


_spares = SPARES.kept


def _rows(data: Arrays) -> int:
    return int(next(iter(data.values())).shape[0]) if data else 1


def _rounded(n_rows: int) -> int:
    """A number of rows, rounded up so that calls on a similar number share one plan."""
    return round_up(n_rows, 1 << max(n_rows.bit_length() - 3, 0))


def _shortcut(trace: Trace, constants: Array, key: Hashable, places: Mapping[str, int]) -> Shortcut:
    """`places` has the index of each result, by the name of its store."""
    by_path = {path: places[name] for path, name in trace.stores.items() if name in places}
    assemble = trees.assembler(trace.outputs[RESULT], by_path, RESULT)
    captured = tuple(map(readable, trace.traced.arrays.values()))
    return Shortcut(key, constants, captured, assemble, trace.traced)


def _sweep(pacer: Pacer, if_nonfinite: Callable[[], object]) -> Waiting:
    """One sweep of a run. `if_nonfinite` is called once at most, and early."""
    flagged = list[object]()

    def look() -> None:
        if not flagged and NONFINITE in pacer.latest and pacer.latest[NONFINITE].any():
            flagged.append(if_nonfinite())

    yield from pacer.advancing(1, look)
    yield
    pacer.catch_up()
    look()
