"""An operator that needs the CPU is not scattered over delegates that cost more than they save."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosac_tests.judging import U55, U85, net, on_cpu, run_both, sqnr_db

EDGES = torch.linspace(-2, 2, 9)


def floats():
    return torch.randn(6, 8), torch.randn(6, 8)


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (torch.remainder, "remainder.Tensor_out"),
        (torch.fmod, "fmod.Tensor_out"),
        (torch.floor_divide, "div.out_mode"),
        (lambda x, _: torch.bucketize(x, EDGES, right=True), "bucketize.Tensor_out"),
    ],
)
def test_without_comparisons_it_is_one_kernel(function, kernel, stock_runtime, tmp_path):
    torch.manual_seed(0)
    compiled = tosac.compile(net(lambda _, x, y: function(x, y)), floats(), U55, [floats()])
    assert not compiled.partitions and compiled.report.cpu_kernels == [f"aten::{kernel}"]
    compiled.save(tmp_path / "one.pte")
    ((result,),) = stock_runtime.run((tmp_path / "one.pte").read_bytes(), [unseen := floats()])
    torch.testing.assert_close(torch.as_tensor(result), function(*unseen))


@pytest.mark.filterwarnings("ignore::tosac.AccuracyWarning")
def test_a_function_of_one_value_is_still_a_table():
    x = torch.linspace(-3, 3, 64)
    assert on_cpu(tosac.compile(net(lambda _, x: torch.atan2(x.sin(), x.cos())), x, U55, [x])) == {}


def test_arithmetic_on_positions_gets_no_delegates_of_its_own():
    def draw():
        return torch.randn(6, 8), *torch.randint(-6, 6, (2, 5), dtype=torch.int32)

    torch.manual_seed(0)
    model = net(lambda model, x, rows, columns: model.head(x[rows, columns]), head=nn.Linear(5, 4))
    compiled = tosac.compile(model, draw(), U55, [draw() for _ in range(32)])
    assert len(compiled.partitions) == 1 and set(on_cpu(compiled)) == {"index"}
    assert sqnr_db(model(*(unseen := draw())), run_both(compiled, *unseen)) > 30


@pytest.mark.parametrize("target", [U55, U85])
def test_grid_sample_is_one_kernel_between_two_delegates(target):
    def body(model, x):
        return model.refine(F.grid_sample(x, model.flow(x).permute(0, 2, 3, 1), align_corners=True))

    torch.manual_seed(0)
    samples = list(torch.rand(4, 1, 3, 8, 8))
    model = net(body, flow=nn.Conv2d(3, 2, 1), refine=nn.Conv2d(3, 3, 1))
    compiled = tosac.compile(model, samples[0], target, samples)
    kernels = [kernel for kernel in compiled.report.cpu_kernels if "quantize" not in kernel]
    assert len(compiled.partitions) == 2 and kernels == ["aten::grid_sampler_2d.out"]
