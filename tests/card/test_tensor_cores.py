"""The card's WMMA multiplies rightly, and fails code that breaks a rule of the PTX manual."""

from importlib.resources import files

import numpy as np
import pytest

from tests.card.test_faults import cupy, fault  # noqa: F401

HEADERS = "prelude.cuh", "contract.cuh", "tensor_cores.cuh"
SOURCE = r"""
// c = a @ b, for matrices of 16 by 16. What `wrong` holds is added to right arguments.
template <class Precision, By A, By B>
__device__ void multiply(const float* a, const float* b, float* c, const int* wrong) {
    using Stored = typename Precision::Stored;
    __shared__ __align__(32) Stored x[512], y[512];
    __shared__ __align__(32) float z[512];
    const int lane = threadIdx.x, shift = wrong[0] + lane * wrong[1], stride = 16 + wrong[2];
    for (int e = lane; e < 256; e += 32) {
        x[A == ROW ? e : e % 16 * 16 + e / 16] = Precision::rounded(a[e]);
        y[B == ROW ? e : e % 16 * 16 + e / 16] = Precision::rounded(b[e]);
    }
    __syncthreads();
    if (lane < wrong[3]) return;
    Totals totals = {};
    for (int k = 0; k < 16; k += Precision::depth) {
        Fragment p, q;
        Precision::template load_a<A>(p, x + shift + k * (A == ROW ? 1 : 16), stride);
        Precision::template load_b<B>(q, y + k * (B == ROW ? 16 : 1), 16);
        Precision::template multiply_add<A, B>(totals, p, q);
    }
    Precision::store(z + wrong[4], 16 + wrong[5], totals);
    __syncthreads();
    for (int e = 0; e < 8; ++e) c[8 * lane + e] = z[8 * lane + e];
    for (int e = 0; e < 8; ++e) c[256 + 8 * lane + e] = totals.at[e];
}
#define KERNEL(P, A, B) extern "C" __global__ void P##_##A##_##B( \
    const float* a, const float* b, float* c, const int* wrong \
) { multiply<P, A, B>(a, b, c, wrong); }
#define KERNELS(P) KERNEL(P, ROW, ROW) KERNEL(P, ROW, COL) KERNEL(P, COL, ROW) KERNEL(P, COL, COL)
KERNELS(Tf32) KERNELS(Bfloat16)
"""
MISTAKES = "shift", "shift by lane", "stride", "idle lanes", "shift of c", "stride of c"
A, B = np.random.default_rng(0).integers(-99, 100, (2, 16, 16)).astype("float32")

# ruff: noqa: F811


@pytest.fixture
def multiply(cupy):
    """Gives the product, and the numbers of its fragment in the order of lanes and registers."""
    if int(cupy.cuda.Device().compute_capability) < 80:
        pytest.skip("needs compute capability 8.0")
    headers = (files("xpmlp.engines.cuda").joinpath(name).read_text() for name in HEADERS)
    code = "\n".join(["#define THREADS 32", *headers, SOURCE])
    module = cupy.RawModule(code=code, options=("--std=c++17",))

    def call(name, **mistakes):
        wrong = cupy.asarray([mistakes.get(x, 0) for x in MISTAKES], "int32")
        arrays = cupy.asarray(A), cupy.asarray(B), cupy.empty((2, 16, 16), "float32")
        module.get_function(name)((1,), (32,), (*arrays, wrong))
        return arrays[2]

    return call


@pytest.mark.parametrize("precision", ["Tf32", "Bfloat16"])
@pytest.mark.parametrize("layouts", ["ROW_ROW", "ROW_COL", "COL_ROW", "COL_COL"])
def test_a_product_is_right_and_its_fragment_is_scrambled(precision, layouts, multiply):
    stored, in_registers = multiply(f"{precision}_{layouts}").get()
    np.testing.assert_array_equal(stored, A @ B)
    np.testing.assert_array_equal(np.sort(in_registers, None), np.sort(stored, None))
    # On real cards so far, a lane's first two registers are neighbours in a row.
    first, second = in_registers.flat[:2]
    assert not ((stored[:, :-1] == first) & (stored[:, 1:] == second)).any()


@pytest.mark.parametrize(
    ("precision", "mistake", "right", "wrong", "words"),
    [
        ("Tf32", "shift", 8, 4, "a misaligned address"),
        ("Bfloat16", "shift", 16, 8, "a misaligned address"),
        ("Tf32", "stride", 4, 2, "a misaligned stride"),
        ("Bfloat16", "stride", 8, 4, "a misaligned stride"),
        ("Tf32", "stride", -8, -12, "a stride below"),
        ("Tf32", "shift of c", 8, 4, "a misaligned address"),
        ("Tf32", "stride of c", 8, 4, "a misaligned stride"),
        ("Tf32", "shift of c", 256, 2048, "out of bounds"),
        ("Tf32", "shift by lane", 0, 8, "differs within a warp"),
        ("Bfloat16", "idle lanes", 0, 1, "only part of a warp"),
    ],
)
def test_breaking_a_rule_is_a_fault(precision, mistake, right, wrong, words, multiply, fault):
    multiply(f"{precision}_ROW_ROW", **{mistake: right})
    assert not fault()
    multiply(f"{precision}_ROW_ROW", **{mistake: wrong})
    assert words in fault()
