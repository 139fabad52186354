"""The benchmark notices a peer that does other work than xpmlp, and only such a one."""

from dataclasses import replace

import pytest

from benchmarks.agreement import compare_losses
from benchmarks.workloads import Workload, drawn

WORKLOAD = Workload("small", 80, (5, 9, 3), 8, "momentum", "tanh", learning_rate=1e-4, dropout=0.1)


class Twin:
    """xpmlp in this process, on a workload with some changes."""

    def __init__(self, **changes):
        self.changes, self.settings = changes, {"engine": "reference"}

    def run(self, task, workload, *arguments):
        changed = replace(workload, **self.changes)
        return task("xpmlp", tuple(self.settings.items()), changed, *arguments)


def test_dropout_is_left_out_of_the_comparison():
    note, faults = compare_losses(WORKLOAD, Twin(), [Twin(dropout=0.0)])
    assert (note.startswith("losses within"), faults) == (True, [])


@pytest.mark.parametrize("changes", [{"optimizer": "nesterov"}, {"learning_rate": 0.0}], ids=str)
def test_other_work_is_a_fault_even_if_the_loss_hardly_moves(changes):
    _, faults = compare_losses(WORKLOAD, Twin(), [Twin(), Twin(**changes)])
    assert len(faults) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_draw_has_every_formula(seed):
    kinds = "activation", "loss", "optimizer"
    counts = [len({getattr(workload, kind) for workload in drawn(seed)}) for kind in kinds]
    assert counts == [12, 7, 6]
