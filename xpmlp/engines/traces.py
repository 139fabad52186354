"""Tracing a step once, and finding that trace again for any step of the same form."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.compiler.graph import Untraceable
from xpmlp.compiler.numbers import Arithmetic
from xpmlp.compiler.reads import PLAIN, Reads
from xpmlp.compiler.trace import Input, Traced
from xpmlp.engines import trees
from xpmlp.engines.interface import Batch

MOST_VARIANTS = 8
"""The most traces of one form. A step needs another where it branches on a number."""


class FlatProgram:
    """A step over a tree of `state`, as the `Program` over named arrays that engines run."""

    def __init__(self, step: Any, state: dict[str, Any]) -> None:
        self._step, self._state = step, state
        self.outputs: Any = None
        """The tree that the step last gave."""
        self.paths: list[str] = []
        """The paths of the arrays that the program last gave."""

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        self.outputs = self._step({**values, **trees.rebuild(self._state, values)}, batch, xp=xp)
        # State that is passed through needs no write.
        new = {k: x for k, x in trees.flatten(self.outputs).items() if x is not values.get(k)}
        self.paths = [*new]
        return new


class Trace(NamedTuple):
    """A step's graph, its tree of outputs, and the name of the store that has each of those."""

    traced: Traced
    outputs: Any
    stores: dict[str, str]


class StepReads:
    """What a step reads of Python's objects. Each field of a named tuple is read apart, so that
    the `Reads` of an `earlier` step serve for those that it shares."""

    def __init__(self, step: Any, earlier: "StepReads | None" = None) -> None:
        self.step, self.numbers = step, list[float]()
        self._fields = step if isinstance(step, tuple) else (step,)
        known = {id(reads.root): reads for reads in earlier._parts} if earlier else {}
        self._parts: list[Reads] = []
        form: list[Hashable] = [type(step)]
        for field in self._fields:
            if type(field) in PLAIN and type(field) is not int:
                form.append(field)
                continue
            reads = known.get(id(field))
            if reads is None or not reads.is_complete or reads.watch.changed():
                reads = Reads(field)
            self._parts.append(reads)
            self.numbers += reads.numbers
            form.append(reads.form)
        self.form = tuple(form) if all(reads.is_complete for reads in self._parts) else None
        """None if something cannot be compared, so that every call needs a new trace."""
        self.checks = [reads.watch.changed for reads in self._parts if reads.watch]
        """Functions that say whether something has changed since."""

    def find_trace(self, state: dict[str, Any], inputs: tuple[Input, ...]) -> tuple[Trace, Array]:
        """The step's trace, from the cache if it can be, and the bits of its constants."""
        variants: deque[Any] = deque() if self.form is None else _variants(self.form, inputs)
        for numbers, known in tuple(variants):
            if isinstance(known, str):
                if numbers == self.numbers:
                    raise Untraceable(known)
            elif numbers == self.numbers:
                return known, known.traced.constants
            elif (constants := known.traced.constants_for(self.numbers)) is not None:
                return known, constants
        try:
            trace = self._trace_twice(state, inputs)
        except Untraceable as error:
            variants.appendleft((self.numbers, str(error)))
            raise
        variants.appendleft((self.numbers, trace))
        return trace, trace.traced.constants

    def _trace_twice(self, state: dict[str, Any], inputs: tuple[Input, ...]) -> Trace:
        """Once as it is, and once with `Number`s. Only a pure step gives the same both times."""
        fixed = Arithmetic(self.numbers)
        for number in fixed.inputs:
            fixed.look_at(number)
        first = self._unless_impure(lambda: _trace(self.step, state, inputs, fixed))
        if self.form is not None:
            try:
                arithmetic = Arithmetic(self.numbers)
                second = _trace(self._with(iter(arithmetic.inputs)), state, inputs, arithmetic)
                if second.traced.gives_the_same(first.traced):
                    return second
            except Untraceable:  # It does more with a float than a `Number` can.
                pass
        if not _trace(self.step, state, inputs, fixed).traced.gives_the_same(first.traced):
            raise Untraceable(IMPURE)
        return first

    def _unless_impure(self, make: Callable[[], Trace], first: int = 0) -> Trace:
        """`make()`, unless it changes what the parts from `first` on hold, which is then undone."""
        if first == len(self._parts):
            return make()
        made: list[Trace] = []
        watch = self._parts[first].watch
        if watch.undo_changes(lambda: made.append(self._unless_impure(make, first + 1))):
            raise Untraceable(IMPURE)
        return made[0]

    def _with(self, stand_ins: Iterator[Any]) -> Any:
        """A copy of the step, with `stand_ins` for its numbers."""
        copies = [Reads(field, stand_ins).copy for field in self._fields]
        return type(self.step)(*copies) if isinstance(self.step, tuple) else copies[0]


IMPURE = (
    "a formula changes its own attributes or a global, or draws random numbers, and compiled code "
    "would do that only once. Keep what changes in an optimizer's slots"
)


@lru_cache(maxsize=256)
def _variants(form: Hashable, inputs: tuple[Input, ...]) -> deque[Any]:
    """Numbers that a step of this form was traced with, each with its trace or why it has none."""
    return deque(maxlen=MOST_VARIANTS)


def _trace(
    step: Any, state: dict[str, Any], inputs: tuple[Input, ...], numbers: Arithmetic
) -> Trace:
    traced = Traced(program := FlatProgram(step, state), inputs, numbers)
    stores = zip(program.paths, traced.results, strict=True)
    return Trace(traced, program.outputs, {path: store.attr.name for path, store in stores})
