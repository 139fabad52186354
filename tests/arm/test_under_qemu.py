"""The engine's aarch64 code gives what the reference does."""

import inspect
import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import xpmlp
from tests.arm.targets import LINUX, MACOS, as_seen_on
from tests.engines import test_array_code as code
from tests.engines import test_cpu_operations as operations
from tests.engines.jobs import apply
from tests.engines.test_cpu_bfloat16 import check_a_layers_three_products
from tests.engines.test_cpu_networks import Experiment, assert_matches_reference, experiments
from tests.engines.test_cpu_sparse import thinned, with_sparse_input
from tests.helpers import assert_close, assert_same_bits, problem
from xpmlp import SGD, Adam
from xpmlp.engines.cpu import jit, pairs, target

pytestmark = pytest.mark.usefixtures("cpu", "guarded")

test_elementary_functions_are_within_4_ulps = operations.test_elementary_functions_are_within_4_ulps
test_float_operations_are_exact = operations.test_float_operations_are_exact_on_special_values
test_casts_match_numpy = operations.test_casts_match_numpy


def test_integer_operations_wrap_and_never_trap():
    operations.test_integer_operations_wrap_and_never_trap("int32")


def test_denormals_are_flushed():
    assert apply(lambda xp, x: x * x, np.full((1, 1), 1e-20, np.float32)) == 0


@settings(max_examples=4, phases=[Phase.generate])
@given(experiments())
def test_any_network_matches_the_reference_with_the_same_bits_on_two_threads(
    eager_threads, experiment
):
    alone = experiment.outcome(engine="compiled", n_threads=1)
    assert_matches_reference(experiment, alone)
    assert_same_bits(experiment.outcome(engine="compiled", n_threads=2), alone)


def check_a_spread_of_networks(dtype):
    """Between them, they must call for every kind of kernel."""
    x, y = problem("labels", 300, 130, 3)
    model = {"dtype": dtype, "dropout": 0.2, "normalization": "batch", "input_scale": 1 / 255}
    fit = {"optimizer": Adam(eps=0.01, clip_norm=1.0), "epochs": 1, "batch_size": 200}
    pixels = np.abs(40 * x).astype(np.uint8)
    dense = Experiment([130, 100, 65, 3], ["gelu", "tanh", "softmax"], model, pixels, y, fit)
    assert_matches_reference(dense, dense.outcome(engine="compiled", n_threads=2))

    nets = [
        xpmlp.MLP([130, 40, 3], dtype=dtype, seed=0, engine=e) for e in ("compiled", "reference")
    ]
    assert_close(*(net.predict(x[:1]) for net in nets), 1e-5)

    thin = thinned([300, 17, 2], 90, 0.05, 64, SGD(0.01, 0.9), dtype=dtype)
    assert_matches_reference(thin, with_sparse_input(thin).outcome(engine="compiled", n_threads=2))


def kinds_of_kernel():
    modules = [m for name, m in sys.modules.items() if name.startswith("xpmlp.engines.cpu.")]
    classes = {c for module in modules for _, c in inspect.getmembers(module, inspect.isclass)}
    ours = {c for c in classes if c.__module__.startswith("xpmlp.") and hasattr(c, "write")}
    return ours - {jit.Kernel}


def test_every_kind_of_kernel_matches_the_reference(cpu):
    check_a_spread_of_networks("float32")
    check_a_spread_of_networks("float64")
    for name in code.BY_ROWS:
        code.test_array_code_gives_what_numpy_does(name)
    code.test_a_table_trains_and_ids_out_of_range_add_to_no_row(300, 2, 19, "int32")

    used = {type(kernel) for kernel, on in jit._addresses if on == cpu}
    assert used == kinds_of_kernel() - {pairs.PairRows, pairs.PairColumns}  # The next test's.


@pytest.mark.parametrize("name", ["apple-m2", "neoverse-v2"])
def test_products_in_bfloat16_are_sums_of_rounded_operands(name, eager_threads, monkeypatch):
    monkeypatch.setattr(target, "host_target", lambda: as_seen_on(LINUX, name))
    check_a_layers_three_products(70, 37, 67, 45, "state")


def test_older_processors_are_known_to_lack_bfloat16(cpu):
    assert not any(map(pairs.has_instructions, [cpu, as_seen_on(MACOS, "apple-m1")]))
    assert pairs.has_instructions(as_seen_on(MACOS, "apple-m2"))


@pytest.mark.parametrize("name", ["apple-m1", "neoverse-v2"])  # The second has SVE.
def test_code_for_newer_processors_matches_the_reference(name, monkeypatch):
    monkeypatch.setattr(target, "host_target", lambda: as_seen_on(LINUX, name))
    check_a_spread_of_networks("float32")


def test_the_same_kernels_compile_for_macos(cpu):
    check_a_spread_of_networks("float32")
    operations.test_elementary_functions_are_within_4_ulps("sin", "float64")  # It calls libm.
    mac, kernels = as_seen_on(MACOS, "apple-m1"), [k for k, on in jit._addresses if on == cpu]

    headers = {jit.machine_code(kernel.write(mac).source(), mac)[:8] for kernel in kernels}

    assert headers == {bytes.fromhex("cffaedfe 0c000001")}  # Mach-O, for arm64.
