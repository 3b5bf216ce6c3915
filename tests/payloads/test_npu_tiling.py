"""Tiling keeps every bit with the Ethos-U's operators and rewrites too."""

import pytest
from tiling_checks import check_any_stripes, check_smallest_tiling

from ethosu_backend import EthosUBackend
from tosac_tests.random_npu_graphs import random_case


def test_any_run_of_operators_keeps_its_bits_in_any_stripes():
    machine = EthosUBackend("ethos-u85-256").machine
    check_any_stripes(lambda seed: random_case(seed, machine.device.spec), 200, machine)


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_the_smallest_tiling(npu):
    backend = EthosUBackend(npu)
    check_smallest_tiling(backend.machine, backend.rewrite)
