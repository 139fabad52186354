"""On a machine with many cores, the benchmark's large networks keep most of them busy."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.workloads import CPU
from xpmlp import MLP
from xpmlp.engines.cpu import build, target
from xpmlp.engines.cpu.costs import WORTH_A_THREAD


class Planned(Exception):
    """Carries a partition out of the fit that asked for it, before anything is compiled."""


def partition_of(workload, n_threads, monkeypatch):
    def stop(partition, *_):
        raise Planned(partition)

    machine = replace(target.host_target(), cores=n_threads, vector_bytes=64, registers=32)
    monkeypatch.setattr(target, "host_target", lambda: machine)
    monkeypatch.setattr(build, "Layout", stop)
    net = MLP(workload.sizes, loss="cross_entropy", engine="compiled", n_threads=n_threads)
    x = np.zeros((2 * workload.batch_size, workload.sizes[0]), np.float32)
    with pytest.raises(Planned) as planned:
        net.fit(x, np.zeros(len(x), int), batch_size=workload.batch_size)
    return planned.value.args[0]


@pytest.mark.parametrize("n_threads", [8, 64])
@pytest.mark.parametrize("workload", CPU[2:5], ids=lambda workload: workload.name)
def test_no_phase_worth_sharing_leaves_most_threads_idle(workload, n_threads, monkeypatch):
    partition = partition_of(workload, n_threads, monkeypatch)

    def load(piece):
        share = (piece.stop - piece.start) / partition.count(piece.stage.rows)
        return share * partition.costs[piece.stage]

    phases = [[sum(map(load, share)) for share in shares] for shares in partition.phases]
    busy = [sum(x) / max(x) / n_threads for x in phases if max(x) > 2 * WORTH_A_THREAD]
    assert min(busy) > 0.6
