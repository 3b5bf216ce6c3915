"""The stock runtime executes our VGF files, on Arm's emulation layer, and agrees with `compiled.run`."""

import numpy as np
import pytest
import torch
from torch import nn

import tosac


class RunningMinimum(nn.Module):
    """Nothing in TOSA computes this."""

    def forward(self, x):
        return x.cummin(-1).values


def cnn(*middle):
    torch.manual_seed(0)
    tail = nn.Conv2d(8, 8, 3, groups=8), nn.Hardswish(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), *middle, *tail).eval()


@pytest.mark.parametrize("quantized", [False, True], ids=["float", "int8"])
@pytest.mark.parametrize("middle", [(), (RunningMinimum(),)], ids=["one-delegate", "cpu-between-two"])
def test_the_stock_runtime_agrees_with_the_host(vulkan_runtime, tmp_path, middle, quantized):
    model = cnn(*middle)
    samples = [(torch.randn(1, 3, 8, 8),) for _ in range(8)]
    compiled = tosac.compile(model, samples[0], target="vgf", calibration=samples if quantized else None)
    assert len(compiled.partitions) == 1 + len(middle)
    compiled.save(tmp_path / "model.pte")
    for inputs, (stock,) in zip(samples, vulkan_runtime.run(tmp_path / "model.pte", samples[:3]), strict=False):
        host = compiled.run(*inputs)
        np.testing.assert_allclose(stock, host.numpy(), rtol=0, atol=0 if quantized else 1e-5)
        torch.testing.assert_close(host, model(*inputs), rtol=0, atol=0.03 if quantized else 1e-5)
