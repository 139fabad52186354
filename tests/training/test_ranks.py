"""Data-parallel training. Most of its tests need several processes, and are in `on_ranks.py`."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpmlp
from tests.helpers import assert_same_bits, parameters
from tests.training.mpiexec import mpiexec
from xpmlp.data.ranks import RankSplit

JOB = """
import os, signal, sys
from mpi4py import MPI
import numpy as np
import xpmlp

comm, (path, last_epoch) = MPI.COMM_WORLD, sys.argv[1:]

def die(net, history):
    if comm.rank == 1 and len(history.loss) == int(last_epoch):
        os.kill(os.getpid(), signal.SIGKILL)

net = xpmlp.MLP([5, 7, 1], dropout=0.2, seed=0, engine="reference")
net = xpmlp.load(path) if os.path.exists(path) else net
x = np.random.default_rng(comm.rank).normal(size=(20 + 7 * comm.rank, 5))
options = {"epochs": 5, "batch_size": 8, "schedule": "cosine", "callbacks": [die]}
net.fit(x, x[:, 0], checkpoint=path, resume=True, comm=comm, **options)
"""


@given(st.lists(st.integers(0, 60), min_size=1, max_size=9).filter(any), st.integers(1, 40))
def test_every_batch_is_whole_and_each_rank_gives_all_its_rows_evenly(counts, size):
    total, deals = sum(counts), [RankSplit(counts, rank) for rank in range(len(counts))]
    batches = [range(start, min(start + size, total)) for start in range(0, total, size)]
    parts = [[deal.part_of(batch.start, batch.stop) for deal in deals] for batch in batches]

    assert [place for batch in parts for part in batch for place in part] == list(range(total))
    for deal, count, own in zip(deals, counts, zip(*parts, strict=True), strict=True):
        assert sum(map(len, own)) == count
        assert max(map(len, own)) <= deal.most_of(size) < size * count / total + 4


@pytest.mark.parametrize("n_ranks", [2, 3])
def test_what_needs_several_ranks_holds_on_each(n_ranks):
    # `-m mpi4py` ends every rank if a test fails on one.
    pytest_ = "-m", "mpi4py", "-m", "pytest", "-qx", "-p", "no:cacheprovider"
    finished = mpiexec(n_ranks, *pytest_, Path(__file__).with_name("on_ranks.py"))

    assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr[-3000:]
    assert finished.stdout.count(" passed") == n_ranks


def test_a_killed_job_resumes_from_its_checkpoint_to_the_same_bits(tmp_path):
    def job(name, last_epoch):
        finished = mpiexec(2, "-c", JOB, tmp_path / name, str(last_epoch))
        return finished.returncode, xpmlp.load(tmp_path / name)

    (_, whole), (killed, halfway), (ended, resumed) = job("a", 0), job("b", 3), job("b", 1)

    assert (killed != 0, ended, halfway._state.random.epochs) == (True, 0, 2)
    assert_same_bits(parameters(resumed), parameters(whole))
