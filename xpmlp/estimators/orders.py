"""Drawing from `random_state` just as scikit-learn does, so that a seed means the same run."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from xpmlp.arrays import Array
from xpmlp.forks import cached_property


class Randomness:
    """The generator of one call. As in scikit-learn, an integer seed starts afresh in each."""

    def __init__(self, random_state: Any) -> None:
        self._given = random_state

    @cached_property
    def state(self) -> np.random.RandomState:
        """Made only when needed: seeding it takes longer than a small `partial_fit`."""
        return check_random_state(self._given)  # type: ignore[no-any-return]

    def orders(self, n_rows: int, *, single_batch: bool) -> Callable[[], Array] | bool:
        """Each epoch's order is a shuffle of the last one's."""
        if single_batch and isinstance(self._given, Integral):
            return False  # The order makes no difference, and nobody will see the generator again.
        rows = np.arange(n_rows)

        def next_order() -> Array:
            self.state.shuffle(rows)
            return rows.copy()

        return next_order
