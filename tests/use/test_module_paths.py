"""Operators keep the paths of their modules where torch.export records them badly."""

import torch
from torch import nn

import tosac
from tosac_tests.judging import U55, on_cpu


class Rebound(nn.Module):
    def __init__(self, inner, activation):
        super().__init__()
        self.conv, self.act = inner, activation
        self.forward = self.fused

    def fused(self, x):
        return self.act(self.conv(x))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.then, self.steps = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()), nn.ModuleList([nn.Linear(4, 4)])

    def forward(self, x):
        x = torch.cond(x.sum() > 0, lambda x: self.then(x), lambda x: x.sin(), (x,))
        start = torch.zeros((), dtype=torch.int32)
        _, x = torch.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, self.steps[0](x).tanh()), (start, x))
        return x + torch.ones(1, 4)  # torch cannot trace a cond on a loop's own result


def modules_of(compiled, operator):
    return sorted(layer.module for layer in compiled.report.operators if layer.operator == operator)


def test_blocks_that_rebind_forward_and_share_an_activation():
    torch.manual_seed(0)
    act, x = nn.SiLU(), torch.randn(1, 4, 6, 6)
    nested = Rebound(Rebound(nn.Sequential(nn.Conv2d(4, 4, 1)), act), nn.Identity())
    model = nn.Sequential(Rebound(nn.Conv2d(4, 4, 1), act), nested, Rebound(nn.Conv2d(4, 4, 1), act)).eval()
    compiled = tosac.compile(torch.export.export(model, (x,)), None, U55, [x], overrides={"2.conv": "float"})
    assert modules_of(compiled, "conv2d") == ["0.conv", "1.conv.conv.0", "2.conv"]
    assert modules_of(compiled, "silu") == ["0.act", "1.conv.act", "2.act"]
    assert [layer.module for layer in compiled.report.operators if layer.delegate is None] == ["2.conv"]


def test_operators_in_branches_and_loops():
    torch.manual_seed(0)
    model, samples = nn.Sequential(Branching(), Branching()).eval(), list(torch.randn(16, 1, 4))
    linears = ["0.steps.0", "0.then.0", "1.steps.0", "1.then.0"]
    compiled = tosac.compile(model, samples[0], "portable")
    assert modules_of(compiled, "linear") == linears
    assert modules_of(compiled, "sigmoid") == ["0.then.1", "1.then.1"]
    assert modules_of(compiled, "tanh") == ["0", "1"]

    # An export of the user's own records nothing in bodies, so weights and the caller tell.
    exported = torch.export.export(model[:1], (samples[0],))
    compiled = tosac.compile(exported, None, U55, samples, overrides={"0.then": "float"})
    assert modules_of(compiled, "linear") == linears[:2] and modules_of(compiled, "sigmoid") == ["0"]
    assert "override" in on_cpu(compiled)["linear"]
