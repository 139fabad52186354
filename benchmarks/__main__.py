"""Time xpmlp beside its peers. It fails if one fails or their losses differ, never for being slow.

python -m benchmarks                      everything on the CPU
python -m benchmarks fit tiny mnist       one part, on two workloads
python -m benchmarks drawn --seed 7       ten random shapes
python -m benchmarks fit --alone          xpmlp only
python -m benchmarks --gpu                training on a CUDA card
python -m benchmarks --gpu --precision tf32
"""

import argparse
import sys
from importlib.metadata import packages_distributions, version

from benchmarks import contenders, estimators, formulas, prediction, startup, training, workloads
from benchmarks.race import Race
from xpmlp.engines import PRECISIONS
from xpmlp.machine import default_threads

CPU_PARTS, GPU_PARTS = ("fit", "drawn", "predict", "startup", "estimators", "formulas"), ("fit",)
PEERS = "sklearn", "torch", "jax", "numpy", "cupy"


def main() -> None:
    parser = _parser()
    options = parser.parse_intermixed_args()
    fixed, drawn = workloads.GPU if options.gpu else workloads.CPU, workloads.drawn(options.seed)
    parts = GPU_PARTS if options.gpu else CPU_PARTS
    names = [w.name for w in (fixed if options.gpu else fixed + drawn)]
    if unknown := set(options.only) - {*parts, *names}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Use {', '.join([*parts, *names])}.")
    if options.precision and not options.gpu:
        parser.error("--precision needs --gpu.")
    parts = set(parts) & set(options.only) or set(parts)
    names = set(names) & set(options.only) or set(names)
    fixed, drawn = ([w for w in group if w.name in names] for group in (fixed, drawn))

    engine, threads, precision = options.engine, options.threads, options.precision
    if options.gpu:
        field = contenders.on_gpu(threads, engine, precision)
        hardware = f"a GPU, with products in {precision or 'float32'}"
    else:
        field, hardware = contenders.on_cpu(threads, engine), f"{threads} CPU threads"
    field = [c for c in field if c.library in ("xpmlp", *options.peers)]
    trainers = [c for c in field if c.library != "numpy"]
    predictors = [c for c in field if c.library != "jax" and not c.settings.get("fused")]
    _introduce(field, engine, hardware)

    faults, race = [], Race(trainers, options.rounds, options.seconds)
    if "fit" in parts and fixed:
        faults += training.report("Training", fixed, race)
    if "drawn" in parts and drawn:
        faults += training.report(f"Shapes from seed {options.seed}", drawn, race)
    if "predict" in parts and fixed:
        prediction.report(fixed, Race(predictors, options.rounds, options.seconds / 3))
    if "startup" in parts and fixed:
        startup.report(fixed, engine, options.rounds)
    if "estimators" in parts and fixed:
        pair = [c for c in field if c.library in ("xpmlp", "sklearn")]
        faults += estimators.report(fixed, Race(pair, options.rounds, options.seconds))
    if "formulas" in parts and fixed:
        formulas.report(fixed, race)
    if faults:
        sys.exit("\n".join(["A library failed, or did not do the same work:", *faults]))


def _introduce(field: list[contenders.Contender], engine: str, hardware: str) -> None:
    # CuPy's package is named for its CUDA version.
    providers = packages_distributions()
    packages = dict.fromkeys(name for c in field[1:] for name in providers.get(c.library, [])[:1])
    versions = "".join(f", {package} {version(package)}" for package in packages)
    print(f"On {hardware}: xpmlp's {engine} engine{versions}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("only", nargs="*", help=f"parts ({', '.join(CPU_PARTS)}) and workloads; by default all")
    add("--gpu", action="store_true", help="xpmlp on CuPy, beside plain CuPy, PyTorch and JAX")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="by default all")
    add("--alone", action="store_const", dest="peers", const=(), help="no peers")
    add("--seed", type=int, default=0, help="for the drawn shapes")
    add("--rounds", type=int, default=5, help="timings of each contender; the best counts")
    add("--seconds", type=float, default=0.3, help="the length of a timed fit")
    add("--threads", type=int, default=default_threads(), help="the most that anyone may use")
    add("--engine", choices=("compiled", "reference"), default="compiled")
    add("--precision", choices=PRECISIONS, help="of everyone's products, with --gpu")
    return parser


if __name__ == "__main__":
    main()
