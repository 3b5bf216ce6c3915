"""Models from torch.ao's eager quantization-aware training keep their scales."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import tosac
from arm_passes import is_prequantized
from tosac_tests.judging import U55, on_cpu, run_both, sqnr_db

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
FUSED, PLAIN = 1, 0
SHAPE = (1, 3, 12, 12)


def trained(backend, version, steps=6):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3)
    model = nn.Sequential(tq.QuantStub(), *layers, nn.Flatten(), nn.Linear(256, 32), tq.DeQuantStub())
    model.qconfig = tq.get_default_qat_qconfig(backend, version)
    model = tq.prepare_qat(tq.fuse_modules_qat(model.train(), [["1", "2", "3"]]))
    with torch.no_grad():
        for _ in range(steps):
            model(torch.randn(4, *SHAPE[1:]))
    return model.eval()


@pytest.mark.parametrize("version", [FUSED, PLAIN])
@pytest.mark.parametrize("backend", ["qnnpack", "fbgemm"])
def test_results_fall_on_the_models_own_steps_and_the_module_is_unchanged(backend, version):
    model = trained(backend, version)
    frozen, before = copy.deepcopy(model).apply(tq.disable_observer), copy.deepcopy(model.state_dict())
    attributes = [set(vars(module)) for module in model.modules()]
    compiled = tosac.compile(model, torch.zeros(SHAPE), U55)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [set(vars(module)) for module in model.modules()] == attributes
    assert on_cpu(compiled) == {}
    inputs, step = torch.randn(4, *SHAPE), frozen[6].activation_post_process.scale
    steps = torch.cat([(run_both(compiled, x) - frozen(x)) / step for x in inputs]).abs()
    assert steps.max() < 1.01 and (steps < 0.01).float().mean() > 0.9


def test_an_export_of_fused_quantizers_needs_its_observers_off():
    model, x = trained("qnnpack", FUSED), torch.randn(SHAPE)
    with pytest.raises(tosac.TosacError, match="disable_observer"):
        tosac.compile(torch.export.export(model, (x,)), target=U55)
    exported = torch.export.export(model.apply(tq.disable_observer), (x,))
    assert sqnr_db(model(x), tosac.compile(exported, target=U55).run(x)) > 40
    assert not is_prequantized(torch.export.export(model.apply(tq.disable_fake_quant), (x,)))


@pytest.mark.parametrize("version", [FUSED, PLAIN])
def test_quantizers_that_saw_no_data_are_refused(version):
    with pytest.raises(tosac.TosacError, match="has seen no data"):
        tosac.compile(trained("qnnpack", version, steps=0), torch.zeros(SHAPE), U55)


def test_a_converted_model_is_refused_with_the_way_out():
    with pytest.raises(tosac.TosacError, match="before convert"):
        tosac.compile(tq.convert(trained("fbgemm", FUSED)), torch.zeros(SHAPE), U55)
