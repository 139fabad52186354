"""The examples that start processes of their own. They use only this machine's loopback."""

import os
import re
import subprocess
import sys

import pytest

import xpmlp
from tests.training.mpiexec import ROOT, mpiexec

ON_DASK = """
import joblib
from distributed import Client
from sklearn.datasets import load_digits
from examples import dask_search

x, y = load_digits(return_X_y=True)
with dask_search.local_cluster() as cluster, Client(cluster) as client:
    with joblib.parallel_config(backend="dask"):
        there = dask_search.search(x[:300] / 16, y[:300])
    assert all(client.run(lambda: "xpmlp.engines" in __import__("sys").modules).values())
with joblib.parallel_config(backend="sequential"):
    here = dask_search.search(x[:300] / 16, y[:300])
assert (there.cv_results_["mean_test_score"] == here.cv_results_["mean_test_score"]).all()
"""


def python(*arguments):
    pytest.importorskip("distributed")
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.check_output([sys.executable, *arguments], env=settings, text=True)


def accuracy(printed):
    [found] = re.findall(r"([\d.]+)% right", printed)
    return float(found)


def test_two_ranks_read_digits_and_one_of_them_reports_and_saves(tmp_path):
    finished = mpiexec(2, ROOT / "examples" / "mpi_digits.py", "net", cwd=tmp_path)

    assert finished.returncode == 0, finished.stderr
    assert accuracy(finished.stdout) >= 96
    assert xpmlp.load(tmp_path / "net").sizes == [64, 128, 10]


def test_a_search_on_dask_finds_a_good_classifier():
    assert accuracy(python(ROOT / "examples" / "dask_search.py")) >= 96


def test_dasks_workers_do_the_fits_and_get_the_scores_of_one_process():
    assert python("-c", ON_DASK + "print('same')") == "same\n"
