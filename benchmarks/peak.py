"""The most arithmetic that the CPU can do: fused multiply-adds on registers alone."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter

TURNS = 2**23


def peak_flops(threads: int, dtype: str = "float32", held: bool = False, rounds: int = 5) -> float:
    """Operations a second, with `threads` threads at once. If `held`, with AVX2 at most."""
    _engine, loop, flops_per_turn = _compile(held)
    flops_per_turn //= 2 if dtype == "float64" else 1  # A vector holds half as many.

    def seconds(pool: ThreadPoolExecutor) -> float:
        began = perf_counter()
        # ctypes lets go of the interpreter's lock for the length of a call.
        list(pool.map(lambda _: loop(TURNS, 0.5), range(threads)))
        return perf_counter() - began

    with ThreadPoolExecutor(threads) as pool:
        return threads * TURNS * flops_per_turn / min(seconds(pool) for _ in range(rounds))


@cache
def _compile(held: bool):
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    # Enough independent sums to hide an instruction's latency, and few enough to fit in registers.
    wide = features.get("avx512f") and not held
    lanes, sums = (16, 24) if wide else (8, 12) if features.get("avx") else (4, 24)
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten(), opt=3
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_source(lanes, sums)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)
    # The code lives as long as its engine does.
    return engine, signature(engine.get_function_address("loop")), 2 * lanes * sums


def _source(lanes: int, sums: int) -> str:
    """A loop of `s = x * x + s` over vectors. Each `s` starts apart, so LLVM cannot merge them."""
    from llvmlite import ir

    real, count, lane = ir.FloatType(), ir.IntType(64), ir.IntType(32)
    vector, module = ir.VectorType(real, lanes), ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{lanes}f32")
    add_lanes = ir.Function(
        module, ir.FunctionType(real, [real, vector]), f"llvm.vector.reduce.fadd.v{lanes}f32"
    )
    function = ir.Function(module, ir.FunctionType(real, [count, real]), "loop")
    entry, loop, end = (function.append_basic_block() for _ in range(3))
    turns, scalar = function.args

    b = ir.IRBuilder(entry)
    x = vector(None)
    for i in range(lanes):
        x = b.insert_element(x, scalar, lane(i))
    b.branch(loop)

    b.position_at_end(loop)
    turn, before = b.phi(count), [b.phi(vector) for _ in range(sums)]
    after = [b.call(fma, [x, x, s]) for s in before]
    for i, (old, new) in enumerate(zip(before, after, strict=True)):
        old.add_incoming(vector([float(i * lanes + j) for j in range(lanes)]), entry)
        old.add_incoming(new, loop)
    following = b.add(turn, count(1))
    turn.add_incoming(count(0), entry)
    turn.add_incoming(following, loop)
    b.cbranch(b.icmp_signed("<", following, turns), loop, end)

    b.position_at_end(end)
    total = real(0)
    for s in after:
        total = b.call(add_lanes, [total, s])
    b.ret(total)
    return str(module)
