"""Counts of instructions on the software card, which stand in for the kernels' speed."""

import pytest

from benchmarks.counts import DEPTHS, FIELD, field_step, sparse_step

pytestmark = pytest.mark.usefixtures("software_card")

MULTIPLY_ADDS = FIELD.flops // 2
IN_THE_LAST_LAYER = 3 * FIELD.batch_size * FIELD.sizes[-2] * FIELD.sizes[-1]


def test_half_of_fields_instructions_are_the_multiply_adds_that_it_needs(cupy):
    """That is on an H100. An sm_75 has under a third of its shared memory, and smaller blocks."""
    counts, share = field_step(), {"90": 0.5, "75": 0.3}[cupy.cuda.Device().compute_capability]
    assert counts["fma.f32"] >= MULTIPLY_ADDS >= share * counts.total()


@pytest.mark.usefixtures("tensor_cores")
@pytest.mark.parametrize(("precision", "depth"), DEPTHS.items())
def test_with_a_precision_all_but_fields_last_layer_is_on_tensor_cores(precision, depth):
    counts = field_step(precision)
    assert counts["wmma.mma"] // 32 * 16 * 16 * depth == MULTIPLY_ADDS - IN_THE_LAST_LAYER
    assert IN_THE_LAST_LAYER <= counts["fma.f32"] < 1.1 * IN_THE_LAST_LAYER
    assert counts.total() < MULTIPLY_ADDS


def test_the_work_for_sparse_input_follows_the_stored_values_and_not_the_matrixs_size():
    pytest.importorskip("scipy")

    def added(features, rows, stored):
        """Beyond a step on one empty row, which still updates every weight."""
        return sparse_step(features, 64, rows, stored) - empty[features]

    empty = {features: sparse_step(features, 64, 1, 0) for features in (1000, 4000)}
    usual = added(1000, 32, 1000)
    assert 1.6 * usual < added(1000, 32, 2000) < 2 * usual
    assert added(4000, 128, 1000) < 1.5 * usual  # The matrix has 16 times the cells.
