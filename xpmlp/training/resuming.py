"""Making sure that `resume=True` goes on with the same fit that wrote the checkpoint."""

import zlib
from collections.abc import Mapping

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import library_of, to_numpy
from xpmlp.data.feed import Feed
from xpmlp.data.opening import Data
from xpmlp.data.readers import Whole
from xpmlp.engines.interface import Picked
from xpmlp.sparse import SciPySparse
from xpmlp.training.history import FitProgress

MOST_CELLS = 2**24
"""The most values that are checksummed. Of a larger array, evenly spaced rows are."""


def fingerprint(data: Data | None) -> str:
    """Text that tells one set of rows from another, whatever their dtype and backend.

    Chunks may differ from epoch to epoch, and rows may be dealt out to the ranks anew.
    """
    if isinstance(data, Feed):
        if data.ranks.size > 1 or not isinstance(data.reader, Whole):
            return "chunks or shards"
        data = data.reader.data
    if data is None:
        return "None"
    return f"{data['x'].shape[0]:,} rows with the checksum {_checksum(data):08x}"


def _checksum(data: Arrays) -> int:
    crc = 0
    for given in data.values():
        array = given.gathered() if isinstance(given, Picked) else given
        is_sparse = isinstance(array, SciPySparse)
        for x in array.parts().values() if is_sparse else [array]:
            with library_of(x).active():
                sample = x[:: 1 + x.shape[0] * x.shape[1] // MOST_CELLS, :]
            with np.errstate(over="ignore"):
                crc = zlib.crc32(np.ascontiguousarray(to_numpy(sample), np.float32).data, crc)
    return crc


def check_same_fit(saved: FitProgress, arguments: Mapping[str, str], epochs: int) -> None:
    """Refuse to resume with other `arguments`. Epochs may be added, if there is no schedule."""
    done, then = len(saved.history.loss), dict(saved.arguments)
    if epochs >= done and not saved.stopped and then.get("schedule") == "None":
        then.pop("epochs", None)
    faults = [f"{k} is {x}, but was {then[k]}" for k, x in arguments.items() if then.get(k, x) != x]
    faults += [f"epochs is {epochs}, but {done} are done"] if epochs < done else []
    if faults:
        raise ValueError(
            f"This call cannot resume the checkpoint: {faults[0]}. Pass the arguments that wrote "
            "it, or resume=False to begin a new fit from its weights."
        )
