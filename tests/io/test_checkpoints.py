"""A run that is killed and resumed ends where an unbroken one does."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import xpmlp
from tests.helpers import REFERENCE, WINDOWS, assert_all_close, assert_same_bits, problem
from tests.io.cases import everything, full_fit, full_network

KILL = 9  # SIGKILL. Windows ends the process at once too, with that status.
KILLED_IN_EPOCH_6 = f"""
import os, sys
from tests.io.cases import full_fit, full_network

def kill(net, history):
    if len(history.loss) == 6:
        os.kill(os.getpid(), {KILL})

net = full_network(backend="numpy", engine=sys.argv[2])
full_fit(net, checkpoint=sys.argv[1], checkpoint_every=2, callbacks=[kill])
"""


def fail_in_epoch_4(net, history):
    if len(history.loss) == 4:
        raise InterruptedError


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_a_killed_fit_resumes_to_the_same_bits_and_history(tmp_path, engine):
    if engine == "compiled":
        pytest.importorskip("llvmlite")
    expected = full_fit(unbroken := full_network(backend="numpy", engine=engine))
    assert 6 < len(expected.loss) < 12, "patience should end it, after the kill"
    command = [sys.executable, "-c", KILLED_IN_EPOCH_6, tmp_path / "run", engine]
    status = subprocess.run(command, cwd=Path(__file__).parents[2]).returncode
    assert status == (KILL if WINDOWS else -KILL)

    seen, net = [], xpmlp.load(tmp_path / "run")
    history = full_fit(net, resume=True, callbacks=[lambda _, h: seen.append(len(h.loss))])
    assert seen[0] == 5
    assert_same_bits(everything(net), everything(unbroken))
    assert_same_bits(everything(net.averaged()), everything(unbroken.averaged()))
    assert replace(history, snapshots={}) == replace(expected, snapshots={})
    assert history.snapshots.keys() == expected.snapshots.keys()
    for epoch, arrays in expected.snapshots.items():
        assert_same_bits([history.snapshots[epoch][name] for name in arrays], arrays.values())


@pytest.mark.parametrize("leaving", [True, False])
def test_a_checkpoint_moves_between_backends(tmp_path, elsewhere, leaving):
    first, second = (elsewhere, REFERENCE) if leaving else (REFERENCE, elsewhere)
    expected = full_fit(unbroken := full_network(**REFERENCE, dtype="float64"))
    with pytest.raises(InterruptedError):
        full_fit(
            full_network(**first, dtype="float64"),
            checkpoint=tmp_path / "run",
            callbacks=[fail_in_epoch_4],
        )
    net = xpmlp.load(tmp_path / "run", backend=second["backend"])
    net.engine = second["engine"]
    history = full_fit(net, resume=True, checkpoint=tmp_path / "run")
    assert_all_close([history.loss, *net.weights], [expected.loss, *unbroken.weights], 1e-8)


def test_resuming_a_finished_fit_changes_nothing_even_through_a_second_save(tmp_path):
    expected = full_fit(done := full_network(), checkpoint=tmp_path / "run", snapshots=None)
    xpmlp.load(tmp_path / "run").save(tmp_path / "copy")
    net = xpmlp.load(tmp_path / "copy")
    assert full_fit(net, resume=True) == expected
    assert_same_bits(everything(net), everything(done))


def test_without_resume_a_checkpoint_starts_a_new_call(tmp_path):
    full_fit(full_network(), checkpoint=tmp_path / "run", epochs=3)
    net = xpmlp.load(tmp_path / "run")
    with pytest.raises(ValueError, match="patience was set in only one"):
        full_fit(net, resume=True, patience=None)
    assert len(net.fit(*problem(), epochs=2).loss) == 2
