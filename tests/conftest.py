import os

import pytest
import torch

from tosac_tests.stock_runtime import StockRuntime


@pytest.fixture(autouse=True)
def same_random_numbers():
    """No test's data may depend on which tests its worker ran before."""
    torch.manual_seed(0)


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
