import os

import pytest

from tosac_tests.stock_runtime import StockRuntime


@pytest.fixture(scope="session")
def stock_runtime():
    with StockRuntime() as runtime:
        yield runtime


@pytest.fixture(scope="session")
def vulkan_runtime(stock_runtime):
    if not stock_runtime.has_backend("VgfBackend"):
        reason = "ExecuTorch finds no Vulkan device for VGF; `source .ci/vulkan.sh` installs one"
        (pytest.fail if os.environ.get("TOSAC_REQUIRE_VGF") == "1" else pytest.skip)(reason)
    return stock_runtime
