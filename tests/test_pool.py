"""The package's own pool of threads does what the standard one does."""

import signal
import threading
import time

import pytest

from xpmlp.pool import ThreadPool


def test_tasks_run_side_by_side_and_leave_no_thread():
    meeting, before = threading.Barrier(3), threading.active_count()
    with ThreadPool(3) as pool:
        assert sorted(pool.map(meeting.wait, [60] * 6)) == [0, 0, 1, 1, 2, 2]
    assert threading.active_count() == before


def test_an_error_reaches_whoever_asks_for_the_result():
    with ThreadPool(1) as pool, pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result()


@pytest.mark.parametrize("wait", ["result", "shutdown"])
def test_a_wait_hears_a_ctrl_c_that_wakes_no_thread(wait):
    def press_and_go_on():
        time.sleep(0.1)
        signal.raise_signal(signal.SIGINT)
        timed_out.append(not heard.wait(20))

    def submit_and_wait():
        future = pool.submit(press_and_go_on)
        return future.result() if wait == "result" else pool.shutdown()

    heard, timed_out = threading.Event(), []
    with ThreadPool(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            submit_and_wait()
        assert timed_out == []
        heard.set()


def test_shutting_down_can_cancel_what_has_not_begun():
    pool, begun, go = ThreadPool(1), threading.Event(), threading.Event()
    first, second = pool.submit(lambda: begun.set() or go.wait()), pool.submit(print)
    begun.wait()
    pool.shutdown(wait=False, cancel_futures=True)
    go.set()
    pool.shutdown(cancel_futures=True)
    assert (first.result(), second.cancelled()) == (True, True)


def test_when_no_thread_can_start_the_caller_does_the_work(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ThreadPool(2) as pool:
        assert pool.submit(threading.get_ident).result() == threading.get_ident()
