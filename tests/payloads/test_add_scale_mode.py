"""The U55's ADD and SUB, read straight from the register stream."""

import numpy as np
import pytest
import torch

import tosac
from ethosu_sim import read_blocks
from tosac_tests.judging import U55, net

ELEMENTWISE, IFM_PRECISION, OPA_SCALE = 0x0006, 0x0105, 0x4025
ADD, SUB = 1, 2


def sums(payload):
    """The registers at each ADD and SUB. Two-word ones are read as a multiplier and a shift."""
    words = np.frombuffer(dict(read_blocks(payload))["cmd_data"], "<u4").tolist()
    stream, registers = iter(words[next(i for i in range(4, 16) if words[i] & 0xFF == 2) + 1 :]), {}
    for word in stream:
        code, parameter = word & 0xFFFF, word >> 16
        registers[code] = next(stream) / 2**parameter if code & 0x4000 else parameter
        if code == ELEMENTWISE and parameter in (ADD, SUB):
            yield dict(registers)


@pytest.mark.parametrize(("io", "precision", "fixed"), [("int8", "int8", 1 << 19), ("int16", "a16w8", 1 << 14)])
@pytest.mark.parametrize("combine", [torch.add, torch.sub])
def test_the_free_factor_suits_the_fixed_one_of_the_other_operand(combine, io, precision, fixed):
    torch.manual_seed(0)
    inputs = torch.randn(1, 16, 8, 8), 0.4 * torch.randn(1, 16, 8, 8)
    compiled = tosac.compile(net(lambda m, x, y: combine(x, y)), inputs, U55, [inputs], precision, io=io)
    (registers,) = sums(compiled.partitions[0].payload.data)
    assert registers[IFM_PRECISION] >> 8 & 3 in (1, 2)  # one operand is scaled freely
    finer, coarser = sorted(port.scale for port in compiled.report.inputs)
    assert registers[OPA_SCALE] / fixed == pytest.approx(finer / coarser, rel=1e-3)
