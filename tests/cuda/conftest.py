import os

import pytest


@pytest.fixture(scope="session")
def needs():
    """Skip for want of a tool, or fail where CI has said that every tool must be there."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("XPMLP_REQUIRE_CUDA_TOOLS") else pytest.skip)(reason)

    return check
