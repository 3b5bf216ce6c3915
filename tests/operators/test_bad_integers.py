"""A bad index or divisor ends the call with an error, wherever its operator runs: on the host and in firmware."""

import pytest
import torch

import tosac
from exir_firmware import StatusError
from tosa_spec import Op
from tosac import TosacError
from tosac_tests.host_firmware import HostFirmware
from tosac_tests.judging import U55, U85, net, sqnr_db
from tosac_tests.stock_runtime import StockRuntimeError

ROWS, WRAPS = 12, 2**32 + 1
PLAIN, SIGNED = [ROWS, -1, WRAPS, -(2**32)], [ROWS, -ROWS - 1, WRAPS, -(2**32)]
# Each body, and the last elements of `i` that PyTorch refuses in it.
LOOK_UPS = {
    "embedding": (lambda x, i: torch.embedding(x, i), PLAIN),
    "gather": (lambda x, i: x.gather(0, i), PLAIN),
    "index_copy": (lambda x, i: x.index_copy(0, i.flatten(), x[:4] * 2), PLAIN),
    "negative": (lambda x, i: x[i], SIGNED),
    "sliced": (lambda x, i: x[i[:, 0]] + torch.embedding(x[:5], i[:, 1]), [5, -1, WRAPS]),
    "two_axes": (lambda x, i: x[i[0], i[1]], [8, -9, WRAPS]),
    "computed": (lambda x, i: torch.embedding(x, i.int() + 2), [ROWS - 2, -3]),
    "product": (lambda x, i: torch.embedding(x, (i.int() // 8).long() * 2**16), [2**19]),
    "quotient": (lambda x, i: x * 2 + (60 // i.int())[1, 1], [0]),
    "remainder": (lambda x, i: x * 2 + (60 % (i.int() + 1))[1, 1], [-1]),
}
GOOD = torch.tensor([[1, 4], [2, 3]])


def with_last(value):
    return torch.tensor([[1, 4], [2, value]])


def compile_look_up(name, target):
    torch.manual_seed(0)
    model, samples = net(lambda m, x, i: LOOK_UPS[name][0](x.tanh(), i)), torch.randn(9, ROWS, 8)
    calibration = None if target == "portable" else [(x, GOOD) for x in samples[1:]]
    return model, samples[0], tosac.compile(model, (samples[0], GOOD), target, calibration)


@pytest.mark.parametrize(
    ("name", "target"), [*((name, U85) for name in LOOK_UPS), ("embedding", U55), ("two_axes", U55)]
)
def test_run_simulate_and_firmware_all_fail(name, target, tmp_path):
    model, x, compiled = compile_look_up(name, target)
    delegated = {operator.op for partition in compiled.partitions for operator in partition.graph.operators}
    assert target == U55 or delegated & {Op.GATHER, Op.SCATTER, Op.INTDIV}
    compiled.save_firmware(tmp_path / "model", "none")
    firmware = HostFirmware(tmp_path / "model")
    for bad in map(with_last, LOOK_UPS[name][1]):
        with pytest.raises((IndexError, RuntimeError)):
            model(x, bad)
        for call in compiled.run, compiled.simulate:
            with pytest.raises(TosacError, match="failed on these inputs"):
                call(x, bad)
        with pytest.raises(StatusError, match="divided by zero" if name in ("quotient", "remainder") else "index"):
            firmware.run([x, bad])
    assert torch.equal(firmware.run([x, GOOD])[0], wanted := compiled.run(x, GOOD))
    assert torch.equal(compiled.simulate(x, GOOD), wanted) and sqnr_db(model(x, GOOD), wanted) > 20


def test_an_index_beyond_its_own_axis_fails_in_the_stock_runtime(stock_runtime, tmp_path):
    _, x, compiled = compile_look_up("two_axes", "portable")
    compiled.save(tmp_path / "model.pte")
    assert stock_runtime.run(tmp_path / "model.pte", [(x, with_last(-8))])[0][0][1] == pytest.approx(x[4, 0].tanh())
    with pytest.raises(StockRuntimeError, match="0x12"):
        stock_runtime.run(tmp_path / "model.pte", [(x, with_last(8))])


def test_an_index_with_proven_bounds_is_not_checked():
    torch.manual_seed(0)
    model, samples = net(lambda m, x, i: torch.embedding(x.tanh(), i.clamp(0, ROWS - 1))), torch.randn(8, ROWS, 8)
    compiled = tosac.compile(model, (samples[0], GOOD.int()), U85, [(x, GOOD.int()) for x in samples])
    assert all("quantize" in kernel for kernel in compiled.report.cpu_kernels)
