"""Time xpmlp beside its peers. It fails if one fails or their results differ, never for being slow.

python -m benchmarks                      everything on the CPU
python -m benchmarks fit tiny mnist       one part, on two workloads
python -m benchmarks drawn --seed 7       30 random networks, named drawn0 to drawn29
python -m benchmarks fit --alone          xpmlp only
python -m benchmarks --gpu                training on a CUDA card
python -m benchmarks --gpu --precision tf32
"""

import argparse
import sys
from importlib.metadata import packages_distributions, version

from benchmarks.parts import CPU_PARTS, GPU_PARTS, Part
from xpmlp.engines import PRECISIONS
from xpmlp.machine import default_threads

PEERS = "sklearn", "torch", "jax", "numpy", "onnxruntime", "cupy"


def main() -> None:
    parser = _parser()
    options = parser.parse_intermixed_args()
    parts = GPU_PARTS if options.gpu else CPU_PARTS
    names = dict.fromkeys(w.name for part in parts.values() for w in part.workloads(options.seed))
    if unknown := set(options.only) - {*parts, *names}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Use {', '.join([*parts, *names])}.")
    if options.precision and not options.gpu:
        parser.error("--precision needs --gpu.")

    _introduce(options)
    chosen, faults = set(parts) & set(options.only), []
    for name, part in parts.items():
        if name in chosen or not chosen:
            faults += _run(part, options, set(options.only) - chosen, name in chosen)
    if faults:
        sys.exit("\n".join(["A library failed, or did not do the same work:", *faults]))


def _run(part: Part, options: argparse.Namespace, names: set[str], by_name: bool) -> list[str]:
    """If workloads are named, a part that has none of its own runs only when it is named too."""
    workloads = part.workloads(options.seed)
    wanted = [w for w in workloads if w.name in names or not names]
    if names and not wanted and (workloads or not by_name):
        return []
    race = part.race(options)
    try:
        return part.report(wanted, race) or []
    finally:
        for contender in race.contenders:
            contender.stop()


def _introduce(options: argparse.Namespace) -> None:
    hardware = f"{options.threads} CPU threads"
    if options.gpu:
        hardware = f"a GPU, with products in {options.precision or 'float32'}"
    providers = packages_distributions()  # CuPy's package is named for its CUDA version.
    packages = [name for peer in options.peers for name in providers.get(peer, [])[:1]]
    versions = "".join(f", {package} {version(package)}" for package in packages)
    print(f"On {hardware}, with seed {options.seed}: xpmlp's {options.engine} engine{versions}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("only", nargs="*", help=f"workloads, and parts; by default all:\n{', '.join(CPU_PARTS)}")
    add("--gpu", action="store_true", help="xpmlp on CuPy, beside plain CuPy, PyTorch and JAX")
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="by default all")
    add("--alone", action="store_const", dest="peers", const=(), help="no peers")
    add("--seed", type=int, default=0, help="for the drawn networks")
    add("--rounds", type=int, default=5, help="timings of each contender; the best counts")
    add("--seconds", type=float, default=0.3, help="the length of a timed fit")
    add("--threads", type=int, default=default_threads(), help="the most that anyone may use")
    add("--engine", choices=("compiled", "reference"), default="compiled")
    add("--precision", choices=PRECISIONS, help="of everyone's products, with --gpu")
    return parser


if __name__ == "__main__":
    main()
