"""The progress bar shows where a person is watching, and nowhere else."""

import io
import os
import sys
import threading
from types import SimpleNamespace

import pytest

from tests.helpers import REFERENCE, classifier, problem

NotebookStream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


def train(stderr, monkeypatch, **options):
    """The last loss, as the bar should print it."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        history = classifier(**REFERENCE).fit(*problem(), epochs=3, batch_size=8, **options)
    return f"loss {history.loss[-1]:.4g}"


@pytest.mark.parametrize("size", [(24, 80), (0, 0)], ids=["80 columns", "size unknown"])
def test_a_terminal_shows_the_epochs_and_the_loss(size, monkeypatch):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, size)
    shown = b""
    with open(terminal, "w", encoding="utf-8") as stderr:
        loss = train(stderr, monkeypatch)
        print("the end", file=stderr, flush=True)
        while b"the end" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)

    assert "epoch 3/3" in shown.decode()
    assert loss in shown.decode()


@pytest.mark.parametrize(
    ("kind", "progress"), [(NotebookStream, None), (io.StringIO, True)], ids=["notebook", "asked"]
)
def test_a_notebook_or_a_request_shows_the_bar_and_leaves_no_thread(kind, progress, monkeypatch):
    stderr, threads = kind(), set(threading.enumerate())

    loss = train(stderr, monkeypatch, progress=progress)

    assert "epoch 3/3" in stderr.getvalue()
    assert loss in stderr.getvalue()
    assert set(threading.enumerate()) <= threads


def test_the_bar_can_be_turned_off(monkeypatch):
    train(stderr := NotebookStream(), monkeypatch, progress=False)
    assert stderr.getvalue() == ""


def test_a_log_file_gets_nothing(tmp_path, monkeypatch, capsys):
    with (tmp_path / "log").open("w") as stderr:
        train(stderr, monkeypatch)
    assert (tmp_path / "log").read_text() == capsys.readouterr().out == ""


def test_a_logger_that_can_only_write_gets_nothing(monkeypatch):
    lines = []
    train(SimpleNamespace(write=lines.append), monkeypatch)
    assert lines == []


def test_training_needs_no_stderr(monkeypatch):
    assert train(None, monkeypatch) == train(io.StringIO(), monkeypatch)
