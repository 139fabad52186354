"""Ctrl-C is put off, never lost."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from xpmlp.interrupts import interrupts_held, signals_held


@pytest.fixture
def events():
    events = []
    usual = signal.signal(signal.SIGINT, lambda *_: events.append("handled"))
    yield events
    signal.signal(signal.SIGINT, usual)


def test_the_usual_handler_runs_once_at_the_end_and_is_back_afterwards(events):
    with interrupts_held(lambda: events.append("hurried")):
        with interrupts_held():
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        events.append("finished")
    signal.raise_signal(signal.SIGINT)

    assert events == ["hurried", "hurried", "finished", "handled", "handled"]


def test_an_ignored_ctrl_c_stays_ignored(events):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with interrupts_held(lambda: events.append("hurried")):
        signal.raise_signal(signal.SIGINT)
    assert (events, signal.getsignal(signal.SIGINT)) == ([], signal.SIG_IGN)


def test_other_threads_leave_the_handler_alone(events):
    def handler_inside():
        with interrupts_held():
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler_inside).result() is signal.getsignal(signal.SIGINT)


def test_every_held_signal_is_handled_in_turn_even_if_a_handler_raises(events):
    def leave(*_):
        events.append("leaving")
        raise SystemExit

    def signalled():
        with signals_held():
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGINT)
            events.append("finished")

    usual = signal.signal(signal.SIGTERM, leave)
    with pytest.raises(SystemExit):
        signalled()
    assert signal.signal(signal.SIGTERM, usual) is leave
    assert events == ["finished", "leaving", "handled"]
