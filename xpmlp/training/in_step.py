"""Taking many networks through their work on one card in step, so that they share its launches.

Each network's work is a generator, which queues launches and yields before it waits for them. A
round takes every network to its next yield, and then launches what they have queued, together.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from xpmlp.backend import Backend
from xpmlp.data.windows import room_on
from xpmlp.engines.pacing import Waiting, finish, resume
from xpmlp.forks import import_late
from xpmlp.interrupts import interrupts_held

MOST_IN_A_TURN = 2**12
"""Enough to fill any card many times over, and few enough that a round is soon done."""

Task = Callable[[Any], Waiting]
"""Takes a lane of the card's queue, or None for work on its own. By its first yield, it must have
taken its memory and changed nothing, so that it can be closed there and begun again."""


def in_step(tasks: Iterable[Task], card: Backend, after_turn: Callable[[], object] = tuple) -> None:
    """Do the tasks in turns, with as many in each as fit. Those that cannot share then go alone."""
    queues, waiting, alone = import_late("xpmlp.engines.cuda.queue"), deque(tasks), list[Task]()
    while waiting:
        with closing(queues.SharedQueue(card)) as queue, ExitStack() as begun:
            try:
                with _collector_paused():
                    turn = _admitted(waiting, alone, queue, begun)
                _rounds(turn, queue)
            except BaseException:
                with interrupts_held():  # Each network keeps what it has learnt.
                    begun.close()
                raise
        after_turn()
    for task in alone:
        finish(task(None))
        after_turn()


def _admitted(
    waiting: deque[Task], alone: list[Task], queue: Any, begun: ExitStack
) -> list[Waiting]:
    """Begin tasks until the card might have no room for another."""
    turn: list[Waiting] = []
    room, largest = None, 0
    while waiting and len(turn) < MOST_IN_A_TURN and (room is None or queue.size + largest < room):
        task, lane, before = waiting.popleft(), queue.new_lane(), queue.size
        work = begun.enter_context(closing(task(lane)))
        try:
            is_going = resume(work)
        except MemoryError:  # Alone, it has the whole card.
            lane.clear()
            alone.append(task)
            if turn:
                break
            continue
        if is_going and lane.is_shared:
            turn.append(work)
            room, largest = room or room_on(queue.backend), max(largest, queue.size - before)
        elif is_going:
            work.close()
            lane.clear()
            queue.size = before
            alone.append(task)
    return turn


def _rounds(turn: list[Waiting], queue: Any) -> None:
    while turn:
        queue.end_round()
        turn = [work for work in turn if resume(work)]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """So many new objects, none of them garbage, would have Python search its heap many times."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()
