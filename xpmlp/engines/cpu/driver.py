"""The compiled loop that walks a tape, step after step, on one thread or several.

One thread leads. For each phase it offers a share to every helper, does its own, and then does
any that no helper has claimed. So a helper that is late, or descheduled, or never started, holds
nobody up. A helper ends when it has been idle for about a millisecond, and is started again when
there is a share for it. All of this is in three small functions that serve every program.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from xpmlp.engines.cpu.ir import Function, Value, Variable
from xpmlp.engines.cpu.memory import Pointer
from xpmlp.engines.cpu.tape import SPAN_LENGTH, Slot
from xpmlp.engines.cpu.target import Target
from xpmlp.system import offer_core, start_thread

SPINS = 2000  # Some tens of microseconds, after which a waiting thread offers its core to others.
LAST_YIELDS = 4000  # After which a helper ends. They last from one call to the next of a loop.
DONE, OFFERED, CLAIMED = range(3)
MAILBOX_LENGTH = 48


class Mail(IntEnum):
    """The integers in a helper's mailbox. It begins as a frame does, so one line holds an offer."""

    FRAME = Slot.STEP + 1
    TICKET = auto()
    ALIVE = 16
    ROOM = auto()
    """The rest is for `start_thread`."""


class Control(IntEnum):
    """The integers that describe one call of the driver."""

    STOP = 0
    """Set from Python. A step that has changed nothing yet is given up."""
    TAPE = auto()
    FRAMES = auto()
    N_FRAMES = auto()
    FRAME_LENGTH = auto()
    N_ROWS = auto()
    BATCH_SIZE = auto()
    STEPS_WANTED = auto()
    FIRST_STEP = auto()
    """The step that the logs begin with."""
    WORK = auto()
    LEAD = auto()
    HELP = auto()
    """The addresses of those functions."""
    CREW = auto()
    """The address of a mailbox for each share, or 0 if the leader works alone."""
    CONTRACT = auto()
    """The address of one from `binding.py`."""
    STEPS_DONE = 24
    """Over the whole run. It has a cache line to itself."""


@dataclass(frozen=True)
class Work:
    """`work(control, frame)`: take the blocks of one share through their kernels."""

    def write(self, target: Target) -> Function:
        f = Function("ptr", "ptr")
        control, frame = map(Pointer, f.parameters)
        tape = Pointer.at(control[Control.TAPE])
        share = tape + frame[Slot.SHARE]
        with f.loop(0, share[0]) as s:
            span = share + (1 + s * SPAN_LENGTH)
            start, stop, block, chunk, of_batch, calls = (span[i] for i in range(SPAN_LENGTH))
            stop = of_batch.differs(0).where(stop.call("smin", frame[Slot.BATCH_SIZE]), stop)
            frame[Slot.CHUNK] = chunk
            with (
                f.loop(start, stop, block) as row,
                f.when((_read(control + Control.STOP) & frame[Slot.MAY_QUIT]).equals(0)),
            ):
                frame[Slot.FIRST_ROW] = row
                frame[Slot.ROWS] = (stop - row).call("smin", block)
                frame[Slot.POSITION] = frame[Slot.BATCH_START] + row
                frame[Slot.CHUNK_BEGUN] = row - start
                place = Variable(calls)
                with f.repeat(lambda: tape[place.get()].differs(0)):
                    entry = tape + place.get()
                    call(entry[0], entry + 2, frame)
                    place.set(place.get() + 2 + entry[1])
        return f


@dataclass(frozen=True)
class Lead:
    """`lead(control)`: take the steps."""

    def write(self, target: Target) -> Function:
        f = Function("ptr")
        control = Pointer(f.parameters[0])
        tape, first = Pointer.at(control[Control.TAPE]), control[Control.STEPS_DONE]
        n_rows, size = control[Control.N_ROWS], control[Control.BATCH_SIZE]
        per_sweep = (n_rows + size - 1) / size
        going = Variable(f.constant(1, "bool"))

        with _denormals_flushed(f, target), f.loop(0, control[Control.STEPS_WANTED]) as step:
            sweep = (first + step) / per_sweep
            start = (first + step - sweep * per_sweep) * size
            news = {Slot.SWEEP: sweep, Slot.BATCH_START: start}
            news[Slot.STEP] = first + step - control[Control.FIRST_STEP]
            news[Slot.BATCH_SIZE] = (n_rows - start).call("smin", size)
            with f.loop(0, tape[0]) as p:
                # Only the last phase writes the state, so once begun it is always finished.
                going.set(_read(control + Control.STOP).equals(0))
                with f.when(going.get()):
                    news[Slot.MAY_QUIT] = (p + 1 < tape[0]).cast("int64")
                    _run_phase(f, target, control, tape + tape[1 + p], news)
            with f.when(going.get()):
                control[Control.STEPS_DONE] = first + step + 1
        return f


@dataclass(frozen=True)
class Help:
    """`help(mailbox)`, a thread's whole life: do the shares on offer, until they stop coming."""

    def write(self, target: Target) -> Function:
        f = Function("ptr")
        mailbox, idle = Pointer(f.parameters[0]), Variable(f.constant(0))
        with _denormals_flushed(f, target), f.repeat(lambda: idle.get() < SPINS + LAST_YIELDS):
            _rest(f, target, idle)
            with _claimed(f, mailbox):
                idle.set(0)
        _write(mailbox + Mail.ALIVE, 0)
        return f


def _run_phase(
    f: Function, target: Target, control: Pointer, phase: Pointer, news: dict[Slot, Value]
) -> None:
    frames, length = Pointer.at(control[Control.FRAMES]), control[Control.FRAME_LENGTH]
    crew, n_shares = control[Control.CREW], phase[0]
    own = crew.equals(0).where(n_shares, 1)

    def mailbox(s: Value) -> Pointer:
        return Pointer.at(crew) + s * MAILBOX_LENGTH

    def post(place: Pointer, s: Value) -> None:
        for slot, value in {**news, Slot.SHARE: phase[1 + s]}.items():
            place[slot] = value

    with f.loop(own, n_shares) as s:
        post(box := mailbox(s), s)
        box[Mail.FRAME] = (frames + s * length).address.reinterpret("int64", "ptrtoint")
        _write(box + Mail.TICKET, OFFERED)
        with f.when(_read(box + Mail.ALIVE).equals(0)):
            _start_helper(f, target, control, box)
    with f.loop(0, own) as s:
        post(frames + s * length, s)
        call(control[Control.WORK], control, frames + s * length)
    with f.loop(own, n_shares) as s, _claimed(f, mailbox(s)):
        pass
    with f.loop(own, n_shares) as s:
        idle = Variable(f.constant(0))
        with f.repeat(lambda: _read(mailbox(s) + Mail.TICKET).differs(DONE)):
            _rest(f, target, idle)


@contextmanager
def _claimed(f: Function, mailbox: Pointer) -> Iterator[None]:
    """Do the share on offer, if no other thread gets it first, and then the block."""
    ticket = mailbox + Mail.TICKET
    with f.when(_read(ticket).equals(OFFERED)):
        swap = f"cmpxchg {ticket.address}, i64 {OFFERED}, i64 {CLAIMED} acquire acquire"
        outcome = f.emit("int64", 1, swap).name
        with f.when(f.emit("bool", 1, f"extractvalue {{i64, i1}} {outcome}, 1")):
            frame = Pointer.at(mailbox[Mail.FRAME])
            for slot in range(Slot.STEP + 1):
                frame[slot] = mailbox[slot]
            control = Pointer.at(frame[Slot.CONTROL])
            call(control[Control.WORK], control, frame)
            _write(ticket, DONE)
            yield


def _start_helper(f: Function, target: Target, control: Pointer, mailbox: Pointer) -> None:
    """If the system refuses a thread, the leader finds the share unclaimed, and does it."""
    _write(mailbox + Mail.ALIVE, 1)
    routine = Pointer.at(control[Control.HELP]).address
    with f.when(~start_thread(target.triple, routine, mailbox.address, mailbox + Mail.ROOM)):
        _write(mailbox + Mail.ALIVE, 0)


def _rest(f: Function, target: Target, idle: Variable) -> None:
    def pause() -> None:
        if target.is_x86:
            f.call("llvm.x86.sse2.pause", [])
        else:
            f.call("llvm.aarch64.hint", [f.constant(1, "int32")])

    f.either(idle.get() < SPINS, pause, lambda: offer_core(target.triple, f))
    idle.set(idle.get() + 1)


@contextmanager
def _denormals_flushed(f: Function, target: Target) -> Iterator[None]:
    """Decaying moments end up denormal, which many processors take a hundred cycles over."""
    if target.is_x86:
        f.slots.append("%mode = alloca i32")
        mode = Pointer(Value(f, "%mode", "ptr"), "int32")
        f.call("llvm.x86.sse.stmxcsr", [mode.address])
        callers, flush = mode.load(), 0x8040  # Flush to zero, and denormals are zero.
    else:
        callers, flush = f.call("llvm.aarch64.get.fpcr", [], "int64"), 1 << 24

    def enter(value: Value) -> None:
        if target.is_x86:
            mode.store(value)
            f.call("llvm.x86.sse.ldmxcsr", [mode.address])
        else:
            f.call("llvm.aarch64.set.fpcr", [value])

    enter(callers | flush)
    yield
    enter(callers)


def call(address: Value, *pointers: Pointer) -> None:
    address.f.call(Pointer.at(address).address, [pointer.address for pointer in pointers])


def _read(pointer: Pointer) -> Value:
    return pointer.address.f.emit(
        "int64", 1, f"load atomic i64, {pointer.address} acquire, align 8"
    )


def _write(pointer: Pointer, value: Any) -> None:
    pointer.address.f.lines.append(f"store atomic i64 {value}, {pointer.address} release, align 8")
