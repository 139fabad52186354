"""Starting ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def mpiexec(n_ranks, *arguments, cwd=ROOT):
    """Run Python on each rank. If they hang, mpiexec ends them."""
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs the mpich wheel")
    settings = {"MPIEXEC_TIMEOUT": "300", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    command = [launcher, "-n", str(n_ranks), sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | settings, capture_output=True, text=True
    )
