"""Other machines' processors."""

from unittest.mock import patch

import llvmlite.binding as llvm

from xpmlp.engines.cpu.target import host_target

LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-darwin24.0.0"


def as_seen_on(triple, cpu):
    """What the engine would choose there. LLVM may find no features, as the name implies them."""
    answers = {"get_process_triple": lambda: triple, "get_host_cpu_name": lambda: cpu}
    with patch.multiple(llvm, get_host_cpu_features=llvm.FeatureMap, **answers):
        return host_target.__wrapped__()
