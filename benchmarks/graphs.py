"""Capturing work in a CUDA graph, to time it without Python's overhead and to look inside it."""

import ctypes
from collections.abc import Callable
from time import perf_counter

import cupy

KERNEL, ALLOCATE, FREE = 0, 10, 11
"""Values of the driver's `CUgraphNodeType`."""


def captured(work: Callable[[], object]) -> cupy.cuda.Graph:
    """`work` runs once for real first, so that it loads and compiles outside the capture."""
    work()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            work()
        finally:
            graph = stream.end_capture()
    return graph


def seconds(work: Callable[[], object], repeats: int) -> float:
    """For all the repeats, until the card has finished them."""
    cupy.cuda.Device().synchronize()
    began = perf_counter()
    for _ in range(repeats):
        work()
    cupy.cuda.Device().synchronize()
    return perf_counter() - began


def node_types(graph: cupy.cuda.Graph) -> list[int]:
    """From the driver: the text of `debug_dot_str` has no fixed form."""
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(graph.graph)
    count, kind, kinds = ctypes.c_size_t(), ctypes.c_int(), []
    _check(driver.cuGraphGetNodes(handle, None, ctypes.byref(count)))
    nodes = (ctypes.c_void_p * count.value)()
    _check(driver.cuGraphGetNodes(handle, nodes, ctypes.byref(count)))
    for node in nodes:
        _check(driver.cuGraphNodeGetType(ctypes.c_void_p(node), ctypes.byref(kind)))
        kinds.append(kind.value)
    return kinds


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"The CUDA driver returned error {status}.")
