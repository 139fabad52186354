import pytest


@pytest.fixture(params=["reference", "compiled"])
def engine(request):
    if request.param == "compiled":
        pytest.importorskip("llvmlite")
    return request.param
