"""Programs quantized by torchao's PT2E flow, with ExecuTorch's Arm quantizer, keep their scales."""

import numpy as np
import pytest
import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.specification import TosaSpecification
from small_models import assert_agrees, calls_in, operators_in
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

from arm_passes import canonicalize, is_prequantized
from arm_passes.canonical import CORE_OPERATORS
from arm_passes.canonical.operators.quantized import output_channels_first
from arm_passes.ir.operators import Layer
from arm_passes.program import constant_of


@pytest.mark.parametrize(("qat", "per_channel"), [(False, True), (True, False)])
def test_scales_are_kept(qat, per_channel):
    torch.manual_seed(0)
    layers = [nn.ConvTranspose2d(2, 3, 2), nn.Flatten(2), nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Linear(14, 5)]
    model, inputs = nn.Sequential(*layers).train(qat), (torch.randn(2, 2, 3, 3),)
    exported = torch.export.export(model, inputs)
    assert not is_prequantized(exported)
    quantizer = TOSAQuantizer(TosaSpecification.create_from_string("TOSA-1.0+INT"))
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=per_channel, is_qat=qat))
    prepared = (prepare_qat_pt2e if qat else prepare_pt2e)(exported.module(), quantizer)
    prepared(*inputs)
    converted = move_exported_model_to_eval(convert_pt2e(prepared))
    exported = torch.export.export(converted, inputs)

    assert is_prequantized(exported)
    program = canonicalize(exported, None, quantized=True)
    assert_agrees(program, converted, inputs)
    assert {node.target for node in calls_in(program.module)} <= CORE_OPERATORS
    assert "convolution clamp fake_quantize_per_tensor_affine" in " ".join(operators_in(program))
    layers = list(filter(None, map(Layer.match, calls_in(program.module))))
    assert len(layers) == 3
    for layer in layers:
        codes = output_channels_first(constant_of(layer.weight), layer).numpy() / layer.weight_scales[:, None]
        np.testing.assert_allclose(codes, codes.round(), atol=1e-4)
        assert np.abs(codes).max() == pytest.approx(127, abs=1.01)
