"""exir-firmware on programs that ExecuTorch's own exporter wrote."""

import numpy as np
import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from exir_firmware import FirmwareError, SampleCall, SelfTest, write_firmware
from exir_schema import read_program
from tosac_tests.host_firmware import HostFirmware
from tosac_tests.judging import net


def summing():
    def body(m, x):
        m.total.add_(x * x)
        return (m.total * m.weight).reshape(-1), x.t()

    return net(body, total=torch.ones(2, 3), weight=torch.arange(3.0))


def exported(model, x, *passes):
    edge = to_edge(torch.export.export(model, (x,)), constant_methods={"version": 3})
    return read_program(edge.to_executorch(ExecutorchBackendConfig(passes=list(passes))).buffer)


def test_its_program_gives_the_models_bits(tmp_path):
    inputs, model = torch.randn(4, 2, 3), summing()
    program = exported(summing(), inputs[0], InitializedMutableBufferPass(["total"]))
    calls = [SampleCall([x.numpy()], [y.numpy() for y in model(x)]) for x in inputs]
    manifest = write_firmware(program, tmp_path / "sum", "none", self_test=SelfTest(calls[:2]))
    assert [method.name for method in manifest.methods] == ["forward"]
    firmware = HostFirmware(tmp_path / "sum")
    firmware.call("self_test")
    for call in calls:
        assert all(np.array_equal(a, b) for a, b in zip(firmware.run(call.inputs), call.outputs, strict=True))


def test_a_buffer_that_it_leaves_uninitialized_is_refused(tmp_path):
    with pytest.raises(FirmwareError, match="InitializedMutableBufferPass"):
        write_firmware(exported(summing(), torch.randn(2, 3)), tmp_path / "sum")
