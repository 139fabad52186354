"""What the engine assumes of CUDA graphs, cuBLASLt and CuPy's memory pool."""

import ctypes

import pytest

from tests.helpers import CUDA, assert_close, assert_same_bits
from xpmlp.engines import pacing
from xpmlp.engines.cuda import cublaslt
from xpmlp.engines.cuda.launches import Kernels
from xpmlp.trial import CASES, TRIALS


@pytest.mark.parametrize("kind", ["z", "dw", "da"])
@pytest.mark.parametrize(("precision", "error"), [(None, 1e-5), ("tf32", 2e-3), ("bfloat16", 1e-5)])
def test_a_captured_product_replays_on_new_operands_and_allocates_nothing(
    kind, precision, error, request
):
    from benchmarks import graphs, products

    if precision:
        request.getfixturevalue("tensor_cores")
    product, other = (products.Product(kind, 2048, 136, 264, precision) for _ in range(2))
    graph = graphs.captured(product)
    product.a[...], product.b[...], product.c[...] = other.a, other.b, float("nan")
    graph.launch()

    a, b = other.a.get(), other.b.get()
    if precision == "bfloat16":
        a, b = ((x.astype("uint32") << 16).view("float32") for x in (a, b))
    a, b = a.T if kind == "dw" else a, b.T if kind == "da" else b
    assert_close(product.c, a.astype("float64") @ b, error)
    nodes = set(graphs.node_types(graph))
    assert graphs.KERNEL in nodes
    assert not nodes & {graphs.ALLOCATE, graphs.FREE}


@pytest.mark.parametrize("kind", ["phases", "library"])
def test_graphs_replay_after_the_pool_is_emptied_and_refilled(kind, cupy, runs, monkeypatch):
    monkeypatch.setattr(pacing, "perf_counter", lambda: 0.0)  # Slow steps would go one by one.
    expected, replay, litter, replays = CASES[kind].trained(**CUDA), Kernels._replay, [], []

    def disturbed(kernels, work, *key):
        replays.append(work.space.graphs.get(key) is not None)
        litter.clear()
        cupy.get_default_memory_pool().free_all_blocks()
        litter.extend(cupy.empty(2**power, "uint8") for power in range(9, 27))
        for array in litter:
            array.data.memset_async(255, array.size)
        replay(kernels, work, *key)
        assert all(array.get().min() == 255 for array in litter)

    monkeypatch.setattr(Kernels, "_replay", disturbed)
    assert_same_bits(CASES[kind].trained(**CUDA), expected)
    assert any(replays)


def test_the_first_use_check_replays_kept_graphs_and_shares_launches(software_card, monkeypatch):
    def counted(name):
        with software_card.counting() as counts:
            TRIALS[name](**CUDA)
        return counts.graphs

    calls, step = set(), Kernels._step
    monkeypatch.setattr(pacing, "perf_counter", lambda: 0.0)
    assert min(counted("phases"), counted("phases, again")) > 0
    monkeypatch.setattr(
        Kernels, "_step", lambda *x: calls.add((x[0].built.resident, x[3])) or step(*x)
    )
    counted("resident, together"), counted("phases, together")
    assert calls >= {(True, 2), (False, 2), (False, 1)}


def test_cublaslt_opens_on_a_python_that_ignores_a_librarys_handle(monkeypatch):
    """As 3.13.11 does."""
    opened = ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda *given, handle=None, **options: opened(*given, **options)
    )
    assert cublaslt.library.__wrapped__().cublasLtGetVersion() >= 120_000
