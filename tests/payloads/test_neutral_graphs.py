"""A graph for VGF or plain TOSA has none of the forms that only an Ethos-U gains from."""

import pytest
import torch
from torch import nn

import tosac
from ethosu_backend import VELA_FAULTS, EthosUBackend
from tosa_spec import Op
from tosac.targets import parse_target


def operators_for(target, model, shape):
    samples = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    compiled = tosac.compile(model, (samples[:1],), target, samples, accept_loss=True, verify=False)
    return compiled.partitions[0].graph.operators


@pytest.mark.parametrize(("target", "is_shaped"), [("ethos-u85-256", True), ("vgf", False), ("TOSA-1.0+INT", False)])
def test_only_the_u85_gets_paired_pixels_and_folded_strides(target, is_shaped):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 24, 4, stride=4), nn.ReLU(), nn.Conv2d(24, 8, 1))
    weights = [each.inputs[1].shape for each in operators_for(target, model, (3, 48, 48)) if each.op is Op.CONV2D]
    assert [shape != own for shape, own in zip(weights, [(24, 4, 4, 3), (8, 1, 1, 24)], strict=True)] == [is_shaped] * 2


@pytest.mark.parametrize("target", ["vgf", "TOSA-1.0+INT+int16"])
def test_velas_faults_are_avoided_only_for_vela(target):
    def ops(graph):
        return sorted(each.op.name for each in graph.operators)

    graphs = [fault.example() for fault in VELA_FAULTS if fault.name in ("bool_output_reused", "chained_tables")]
    (neutral,), npu = parse_target(target).backends, EthosUBackend("ethos-u85-256")
    assert [ops(neutral.optimize(graph)) == ops(graph) != ops(npu.optimize(graph)) for graph in graphs] == [True] * 2
