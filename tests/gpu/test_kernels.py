"""Each kind of kernel, on the card. `ci/gpu` runs this file under compute-sanitizer too."""

import pytest

from tests.helpers import CUDA, REFERENCE, assert_all_close, assert_same_bits
from xpmlp.compiler.graph import in_order
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.tiling import Panels
from xpmlp.trial import CASES, Case


@pytest.fixture(autouse=True)
def _no_pool(cupy):
    """A read past the end of a pooled array would look valid to the sanitizer."""
    with cupy.cuda.using_allocator(None):
        yield


def kinds(built) -> set[str]:
    nodes = in_order(built.stores)
    names = [x.name for x in built.source.sequence if isinstance(x, Launch)]
    cuts = built.layout._partition.cuts.values()
    schemes = [scheme for cut in cuts for scheme in cut.schemes.values()]
    found = {
        # `ci/gpu` picks kernels for racecheck by these two names.
        "resident": "resident" in names,
        "phases": any("phase" in name for name in names),
        "chunks": any(node.chunks for node in nodes),
        "in_place": any(node.op == "fused" and node.attr.in_place for node in nodes),
        "library": any(node.op == "library" for node in nodes),
        "split": any(cut.parts > 1 for cut in cuts),
        "staged": any(scheme.staged_bytes for scheme in schemes),
        "tensor_cores": any(isinstance(scheme.tiling, Panels) for scheme in schemes),
    }
    return {kind for kind, present in found.items() if present}


@pytest.mark.parametrize("kind", CASES)
def test_training_matches_the_reference_and_repeats_bit_for_bit(kind, runs):
    first, second = (CASES[kind].trained(**CUDA) for _ in range(2))
    assert kind in kinds(runs[0]._built)
    assert_all_close(first, CASES[kind].trained(**REFERENCE), 1e-4)
    assert_same_bits(second, first)


@pytest.mark.usefixtures("tensor_cores")
@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 2e-3), ("bfloat16", 2e-2)])
def test_training_on_tensor_cores_is_near_the_reference_and_repeats(precision, tolerance, runs):
    case = Case((16, 20, 3), 4611)
    first, second = (case.trained(**CUDA, precision=precision) for _ in range(2))
    assert "tensor_cores" in kinds(runs[0]._built)
    assert_all_close(first, case.trained(**REFERENCE), tolerance)
    assert_same_bits(second, first)
