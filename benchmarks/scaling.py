"""How compile time grows when a model is made ten times as deep."""

import argparse
import tempfile
from pathlib import Path

import torch
from measure import CALIBRATION_SAMPLES, compile_with_tosac, cpu_seconds
from torch import nn


class Residual(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 1))

    def forward(self, x):
        return x + super().forward(x)


# Each family's block, the depth of its shallow model, and its input's shape.
FAMILIES = {
    "residual CNN": (Residual, 10, (1, 32, 16, 16)),
    "transformer": (lambda: nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 3, (1, 16, 64)),
}


def seconds_to_compile(block, depth, shape, target):
    torch.manual_seed(0)
    calibration = [(torch.randn(shape),) for _ in range(CALIBRATION_SAMPLES)]
    exported = torch.export.export(nn.Sequential(*(block() for _ in range(depth))).eval(), calibration[0])
    with tempfile.TemporaryDirectory() as folder:
        start = cpu_seconds()
        compile_with_tosac(exported, target, "int8", calibration, Path(folder, "model.pte"))
        return cpu_seconds() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="ethos-u85-256")
    target = parser.parse_args().target

    print("| Model | Blocks | CPU s | Ten times the blocks, CPU s | Ratio |\n|---|--:|--:|--:|--:|")
    for name, (block, depth, shape) in FAMILIES.items():
        seconds_to_compile(block, 1, shape, target)  # What happens only once in a process would flatter the ratio.
        shallow, deep = (seconds_to_compile(block, blocks, shape, target) for blocks in (depth, 10 * depth))
        print(f"| {name} | {depth} | {shallow:.2f} | {deep:.2f} | {deep / shallow:.1f} |", flush=True)


if __name__ == "__main__":
    main()
