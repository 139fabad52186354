"""`precision=` reaches the tensor cores, and nothing else in the process."""

import os

import pytest

from tests.helpers import CUDA, REFERENCE, assert_all_close, assert_same_bits, relative_error
from xpmlp.trial import CASES

WIDE = CASES["library"]
ERRORS = {"tf32": (2e-5, 5e-3), "bfloat16": (5e-4, 3e-2)}


@pytest.fixture(params=ERRORS)
def precision(request, tensor_cores):
    return request.param


def test_predictions_are_as_rough_as_the_precision_and_no_rougher(precision):
    x, _ = WIDE.data()
    exact = WIDE.model(**REFERENCE, dtype="float64").predict(x)
    least, most = ERRORS[precision]
    assert relative_error(WIDE.model(**CUDA).predict(x), exact) < 1e-5
    rough = WIDE.model(**CUDA, precision=precision).predict(x)
    assert least < relative_error(rough, exact) < most


def test_training_keeps_float32_weights_near_the_reference_and_repeats(precision):
    first, second = (WIDE.trained(**CUDA, precision=precision) for _ in range(2))
    assert {array.dtype.name for array in first} == {"float32"}
    assert_all_close(first, WIDE.trained(**REFERENCE), ERRORS[precision][1])
    assert_same_bits(second, first)


def test_no_setting_of_the_process_changes(precision, cupy):
    x = cupy.asarray(WIDE.data()[0])

    def full_precision():
        return [x.T @ x, *WIDE.trained(**CUDA)]

    before, environment = full_precision(), dict(os.environ)
    WIDE.trained(**CUDA, precision=precision)
    assert dict(os.environ) == environment
    assert_same_bits(full_precision(), before)


@pytest.mark.parametrize("asked", ERRORS)
def test_a_card_without_tensor_cores_stays_in_float32(asked, cupy):
    if int(cupy.cuda.Device().compute_capability) >= 80:
        pytest.skip("needs a compute capability below 8.0")
    assert_same_bits(WIDE.trained(**CUDA, precision=asked), WIDE.trained(**CUDA))


@pytest.mark.parametrize("asked", [None, *ERRORS])
def test_the_history_says_what_was_used(asked, cupy):
    used = asked if int(cupy.cuda.Device().compute_capability) >= 80 else None
    for case, expected in (WIDE, used), (CASES["resident"], None):
        history = case.model(**CUDA, precision=asked).fit(*case.data(), epochs=1, batch_size=None)
        assert history.precision == (expected or "float32")
