"""Models from torch.ao's eager quantization-aware training keep their scales."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

import tosac
from arm_passes import is_prequantized
from tosac_tests.judging import U55, net, on_cpu, run_both, sqnr_db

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


def rounded(x):
    return torch.fake_quantize_per_tensor_affine(x, 1 / 16, 0, -128, 127)


UNQUANTIZED = {
    "mean": lambda x: x.mean((2, 3)),
    "pool": lambda x: nn.functional.avg_pool2d(x, 3, 2, 1),
    "residual": lambda x: (x + x.flip(1)).relu() - x,
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "activation": nn.functional.gelu,
    "resize": lambda x: nn.functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "layer": lambda x: nn.functional.linear(x, torch.linspace(-1, 1, 60).reshape(5, 12).cos()),
    "product": lambda x: x @ x.mT,
    "softmax": lambda x: x.softmax(-1),
    "norm": lambda x: nn.functional.layer_norm(x, [12]),
    "quantized norm": lambda x: rounded(nn.functional.layer_norm(x, [12])),
}


@pytest.mark.parametrize("body", UNQUANTIZED.values(), ids=UNQUANTIZED)
def test_ranges_that_the_model_lacks_come_from_its_scales_and_not_from_the_example(body):
    torch.manual_seed(0)
    model, x = net(lambda _, x: body(rounded(x))), 2 * torch.randn(SHAPE)
    blank, other = (tosac.compile(model, example, U55) for example in (torch.zeros(SHAPE), torch.randn(SHAPE)))
    assert [each.tosa for each in blank.partitions] == [each.tosa for each in other.partitions]
    assert on_cpu(blank) == {} and sqnr_db(model(x), run_both(blank, x)) > 35


def test_a_classifier_that_pools_needs_no_calibration():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    model, images = nn.Sequential(tq.QuantStub(), *layers, tq.DeQuantStub()), 4 * torch.randn(16, *SHAPE)
    model.qconfig = tq.get_default_qat_qconfig("qnnpack")
    model = tq.prepare_qat(tq.fuse_modules_qat(model, [["1", "2"]]))
    model(images[:, 0])
    compiled = tosac.compile(model.eval().apply(tq.disable_observer), torch.zeros(SHAPE), U55)
    assert sqnr_db(model(images[:, 0]).detach(), torch.cat([compiled.run(x) for x in images])) > 40


@pytest.mark.parametrize(
    ("body", "named"),
    [(lambda m, x: m.layer(rounded(x)).exp(), "exp"), (lambda m, x: rounded(x * x.flip(1)), "input")],
    ids=["result", "input"],
)
def test_a_range_that_no_scale_bounds_needs_calibration_data(body, named):
    model, samples = net(body, layer=nn.Linear(12, 12)), torch.randn(16, *SHAPE)
    with pytest.raises(tosac.AccuracyError, match=f"range of .*{named}.*calibration data"):
        tosac.compile(model, torch.zeros(SHAPE), U55)
    compiled = tosac.compile(model, torch.zeros(SHAPE), U55, samples)
    assert sqnr_db(model(samples[0]).detach(), compiled.run(samples[0])) > 25


@pytest.mark.parametrize("backend", ["qnnpack", "fbgemm"])
def test_a_reference_model_is_refused_with_a_way_out_that_works(backend):
    x = torch.randn(SHAPE)
    model = quantize_fx.prepare_qat_fx(
        nn.Sequential(nn.Conv2d(3, 8, 3)), tq.get_default_qat_qconfig_mapping(backend), (x,)
    )
    model(x)
    with pytest.raises(tosac.TosacError, match=r"convert_to_reference_fx.*before convert"):
        tosac.compile(quantize_fx.convert_to_reference_fx(copy.deepcopy(model.eval())), x, U55)
    assert sqnr_db(model.apply(tq.disable_observer)(x).detach(), tosac.compile(model, x, U55).run(x)) > 35


def test_an_export_with_quantized_tensors_is_refused():
    model = net(
        lambda m, x: torch.quantize_per_tensor(x, m.scale, m.zero, torch.qint8).dequantize(),
        scale=torch.tensor(0.1),
        zero=torch.tensor(0),
    )
    with pytest.raises(tosac.TosacError, match="quantized tensors"):
        tosac.compile(torch.export.export(model, (torch.randn(4),)), target="portable")


def test_a_model_with_observers_is_not_told_to_use_torch_cond():
    model = nn.Sequential(tq.QuantStub(), nn.Conv2d(3, 8, 3)).eval()
    model.qconfig = tq.get_default_qconfig("qnnpack")
    with pytest.raises(tosac.TosacError, match="Give the float model, with calibration data"):
        tosac.compile(tq.prepare(model), torch.randn(SHAPE), U55)
