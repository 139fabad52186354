"""`segment_sum` on real arrays."""

import numpy as np
import pytest

from xpmlp import segment_sum
from xpmlp.backend import to_numpy


@pytest.mark.parametrize("shape", [(0,), (1,), (37,), (9, 4)])
@pytest.mark.parametrize("rest", [(), (3,), (2, 2)])
def test_each_row_sums_the_values_with_its_id(backend, shape, rest):
    rng = np.random.default_rng(0)
    values, ids = rng.normal(size=shape + rest), rng.choice([-9, -1, 0, 2, 2, 3, 6, 2**40], shape)
    values[ids == 6] = np.nan
    sums = segment_sum(backend.asarray(values), backend.asarray(ids), 6, xp=backend.xp)
    expected = np.array([values[ids == i].sum(axis=0) for i in range(6)])
    np.testing.assert_allclose(to_numpy(sums), expected, atol=1e-14, strict=True)


def test_ids_that_do_not_suit_the_values_are_refused():
    with pytest.raises(ValueError, match="an id for each row"):
        segment_sum(np.ones((3, 2)), np.arange(2), 5, xp=np)
    with pytest.raises(TypeError, match="integer ids"):
        segment_sum(np.ones((3, 2)), np.ones(3), 5, xp=np)
