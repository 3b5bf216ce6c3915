import pytest

from tosac_tests.stock_runtime import StockRuntime


@pytest.fixture(scope="session")
def stock_runtime():
    with StockRuntime() as runtime:
        yield runtime
