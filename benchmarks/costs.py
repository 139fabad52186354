"""What the CUDA engine's design rests on: the cost of a launch, a barrier and an epilogue.

Run it as `python -m benchmarks.costs`. What the card refuses is printed in place of a time.
"""

from collections.abc import Callable
from ctypes import c_int, c_int64, c_void_p
from functools import partial

import cupy

from benchmarks import graphs
from benchmarks.products import Product
from xpmlp.engines.cuda import cublaslt
from xpmlp.engines.cuda.tiling import THREADS

TURNS = 1000
KERNEL = 'extern "C" __global__ void {attribute} run(int turns) {{ while (turns--) {{ {body} }} }}'
EMPTY = KERNEL.format(attribute="", body="")
GRID_SYNC = "#include <cooperative_groups.h>\n" + KERNEL.format(
    attribute="", body="cooperative_groups::this_grid().sync();"
)
CLUSTER_SYNC = KERNEL.format(
    attribute="__cluster_dims__(8, 1, 1)",
    body='asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");',
)

# The product that each epilogue would follow, and its number in `cublasLt.h`.
EPILOGUES = {
    "bias": ("z", 4),
    "bias, relu": ("z", 6),
    "bias, relu, mask": ("z", 134),
    "bias, gelu, z": ("z", 164),
    "relu'": ("da", 136),
    "relu', db": ("da", 152),
    "db": ("dw", 256),
}
EPILOGUE, BIAS_POINTER, AUX_POINTER, AUX_STRIDE = 7, 8, 11, 12
LAYERS = (1024, 1024, 1024), (8192, 4096, 4096)
"""Rows, inputs and outputs, as in the workloads `wide` and `big`."""


class WithEpilogue(cublaslt.Product):
    """The engine's own product, with more attributes set before its algorithm is chosen."""

    def __init__(self, epilogue: int, plain: Product) -> None:
        self._bias, self._aux = cupy.ones_like(plain.c[0]), cupy.ones_like(plain.c)
        self._attributes = {EPILOGUE: c_int(epilogue), BIAS_POINTER: c_void_p(self._bias.data.ptr)}
        self._attributes[AUX_POINTER] = c_void_p(self._aux.data.ptr)
        self._attributes[AUX_STRIDE] = c_int64(plain.c.shape[1])
        super().__init__(*plain.arguments)

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        descriptor = super()._create(kind, *arguments)
        if kind == "MatmulDesc":
            for attribute, value in self._attributes.items():
                cublaslt._set(kind, descriptor, attribute, value)
        return descriptor


def main() -> None:
    full = cupy.cuda.Device().attributes["MultiProcessorCount"]
    print(f"Ways to end a phase, with blocks of {THREADS} threads, µs each")
    for blocks in (1, full):
        _row(f"graph node, grid of {blocks}", partial(_node, blocks))
    for blocks in (8, full):
        _row(f"grid sync, grid of {blocks}", partial(_barrier, GRID_SYNC, blocks))
    _row("cluster sync, cluster of 8", partial(_barrier, CLUSTER_SYNC, 8))
    _row("cooperative graph node, one grid sync", partial(_node, full, GRID_SYNC))
    for layer in LAYERS:
        print(f"\nEpilogues on {'x'.join(map(str, layer))}, µs (kernels)")
        print(f"{'':40}{'float32':>16}{'tf32':>16}{'bfloat16':>16}")
        for kind in ("z", "da", "dw"):
            cases = {"alone": {}, "then an elementwise kernel": {"separate": True}}
            cases |= {name: {"epilogue": n} for name, (of, n) in EPILOGUES.items() if of == kind}
            for name, how in cases.items():
                precisions = None, "tf32", "bfloat16"
                _row(
                    f"{kind}: {name}",
                    *(partial(_product, kind, layer, p, **how) for p in precisions),
                )


def _row(label: str, *measures: Callable[[], str]) -> None:
    cells, reasons = [], {}
    for measure in measures:
        try:
            cells.append(measure())
        except (RuntimeError, cupy.cuda.compiler.CompileException) as error:
            cells.append("refused")
            reasons[str(error).partition("\n")[0][:100]] = None
    print(f"{label:40}{''.join(f'{cell:>16}' for cell in cells)}", *reasons, sep="  ", flush=True)


def _launcher(source: str, blocks: int, turns: int) -> Callable[[], None]:
    kernel = cupy.RawKernel(source, "run", enable_cooperative_groups=source is GRID_SYNC)
    return partial(kernel, (blocks,), (THREADS,), (cupy.int32(turns),))


def _node(blocks: int, source: str = EMPTY) -> str:
    launch = _launcher(source, blocks, 1)
    graph = graphs.captured(lambda: [launch() for _ in range(TURNS)])
    return f"{_microseconds(graph.launch) / TURNS:.2f}"


def _barrier(source: str, blocks: int) -> str:
    return f"{_microseconds(_launcher(source, blocks, TURNS)) / TURNS:.2f}"


def _product(
    kind: str, layer: tuple, precision: str | None, epilogue: int = 0, separate: bool = False
) -> str:
    product = Product(kind, *layer, precision)
    if epilogue:
        product.multiply = WithEpilogue(epilogue, product)

    def work() -> None:
        product()
        if separate:
            cupy.negative(product.c, out=product.c)

    graph = graphs.captured(work)
    kernels = graphs.node_types(graph).count(graphs.KERNEL)
    return f"{_microseconds(graph.launch):,.1f} ({kernels})"


def _microseconds(work: Callable[[], object], repeats: int = 10) -> float:
    return min(graphs.seconds(work, repeats) for _ in range(3)) / repeats * 1e6


if __name__ == "__main__":
    main()
