"""What quantization keeps of a model, on samples that calibration did not see."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosa_spec import DType, Op
from tosac_tests.judging import U55, U85, checked_by_reference, net, on_cpu, scores


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def judge(model, draw, target=U85, unseen=None, **options):
    """The compiled model, and its worst output's SQNR."""
    compiled = tosac.compile(model, draw(), target, [draw() for _ in range(8)], **options)
    inputs = (unseen or draw)()
    with checked_by_reference(compiled), torch.no_grad():
        return compiled, min(scores(model(*inputs), compiled.run(*inputs)))


def noise(*shapes):
    return lambda: tuple(torch.randn(shape) for shape in shapes)


def cnn():
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())]
    return nn.Sequential(*layers, nn.Conv2d(16, 2, 1, bias=False)).eval()


IMAGE = noise((1, 16, 16, 16))


def padded():
    return torch.randn(1, 12, 16), (torch.arange(12) < torch.randint(4, 11, ())).float()[None]


def unpadded():
    return torch.randn(1, 12, 16), torch.ones(1, 12)


MASKS = {
    "add": lambda s, keep: s + (1 - keep) * -1e9,
    "sub": lambda s, keep: s - (1 - keep) * 1e4,
    "moved, then sub": lambda s, keep: s - torch.where(keep > 0, 0, 50.0).expand(1, 12, 12).flip(1),
    "fill": lambda s, keep: s.masked_fill(keep == 0, -math.inf),
    "logarithm": lambda s, keep: s + keep.log(),
    "joined": lambda s, keep: s + torch.cat(((1 - keep) * -1e9).chunk(2, -1)[::-1], -1),
    "scaled": lambda s, keep: (s + (1 - keep) * torch.finfo().min) * 0.5,
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize(("target", "calibration"), [(U85, padded), (U55, unpadded)])
def test_a_mask_takes_no_range_and_works_even_if_calibration_masks_nothing(name, target, calibration):
    model = net(lambda m, x, keep: MASKS[name](m.q(x) @ x.mT / 4, keep[:, None]).softmax(-1) @ x, q=nn.Linear(16, 16))
    compiled, score = judge(model, calibration, target, unseen=padded)
    assert score > 28
    assert len(compiled.partitions) == 1
    assert not {"softmax", "matmul"} & set(on_cpu(compiled))


@pytest.mark.parametrize("fill", [-math.inf, torch.finfo().min, -1e4])
def test_an_additive_mask_may_be_an_input(fill):
    def draw():
        x, keep = padded()
        return x, torch.where(keep[:, None] > 0, 0, fill)

    compiled, score = judge(net(lambda m, x, mask: F.scaled_dot_product_attention(x, x, x, mask)), draw)
    assert score > 28
    assert not on_cpu(compiled)


def test_a_query_that_sees_no_key_gives_zeros():
    mask = torch.where(torch.ones(12, 12).tril(-1) > 0, 0, -math.inf)
    model = net(lambda m, x, mask: F.scaled_dot_product_attention(x, x, x, mask))
    compiled, score = judge(model, lambda: (torch.randn(1, 12, 16), mask))
    assert score > 28
    assert not compiled.run(torch.randn(1, 12, 16), mask)[0, 0].any()


def with_zero_row():
    return (torch.randn(6, 16) * torch.tensor([0.0, 1, 1, 1, 1, 1])[:, None],)


HARD = {
    "division by almost zero": (lambda m, x: F.normalize(x, p=1), with_zero_row),
    "unit vectors of loud and quiet rows": (
        lambda m, x: F.normalize(x * torch.logspace(-1, 1, 6)[:, None]),
        noise((6, 16)),
    ),
    "root of almost zero": (lambda m, x: x * torch.rsqrt(x.square().sum(-1, True) + 1e-12), with_zero_row),
    "norm of a zero row": (lambda m, x: F.layer_norm(x, [16]), with_zero_row),
    "norm of loud and quiet rows": (
        lambda m, x: F.rms_norm(x * torch.logspace(-1, 1, 6)[:, None], [16]),
        noise((6, 16)),
    ),
    "logarithm over many decades": (lambda m, x, y: (x.abs() * y.abs() + 1e-2).log(), noise((9, 40), (9, 40))),
    "a threshold below one step": (lambda m, x: (x * x.flip(1) < 1e-9) & (x.abs() < 1e-9), with_zero_row),
    "a dead branch": (lambda m, x: x + (x.flip(0) - 100).relu() * x, noise((6, 16))),
    "tiny values": (lambda m, x: x * 1e-12 + x.flip(0) * 1e-12, noise((6, 16))),
    "unequal summands": (lambda m, x, y: x + 1e-3 * y, noise((6, 16), (6, 16))),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_ranges(name):
    body, draw = HARD[name]
    compiled, score = judge(net(body), draw)
    assert score > 30
    assert not on_cpu(compiled)


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: x.masked_fill(torch.arange(16) > 7, -1e9).log_softmax(-1)[:, :8],
        lambda m, x: (m.filters((x * x.flip(1)).abs() * x.abs()) + 1e-9).log(),
    ],
)
def test_what_no_scale_can_hold_runs_in_float(body):
    filters = nn.Linear(16, 8, bias=False)
    filters.weight.data.abs_()
    compiled, score = judge(net(body, filters=filters), with_zero_row)
    assert score > 30
    assert any("no one scale" in reason for reason in on_cpu(compiled).values())


def test_a_relu6_beside_a_wider_relu_keeps_its_top():
    def body(m, x):
        return m.head(torch.cat([F.relu6(6 * m.a(x)), F.relu(12 * m.b(x))], 1))

    model = net(body, a=nn.Conv2d(16, 8, 1), b=nn.Conv2d(16, 8, 1), head=nn.Conv2d(16, 4, 1))
    assert judge(model, IMAGE)[1] > 28


@pytest.mark.parametrize("precision", ["int8", "a16w8"])
def test_dead_channels_and_biases_that_would_overflow(precision):
    layer = nn.Conv2d(16, 4, 3)
    layer.weight.data[0], layer.bias.data[0] = 0, 0
    layer.weight.data[1] *= 1e-12
    layer.bias.data[1] = 1.5
    assert judge(layer.eval(), IMAGE, U55, precision=precision)[1] > 35


def test_quiet_channels_beside_an_outlier_survive():
    first, second = nn.Linear(32, 32), nn.Linear(32, 32)
    first.weight.data[0] *= 100
    second.weight.data[:, 0] /= 100
    # One scale would leave the other channels two bits.
    assert judge(nn.Sequential(first, nn.ReLU(), second).eval(), noise((200, 32)))[1] > 20
    assert judge(nn.Sequential(first, nn.GELU(), second).eval(), noise((200, 32)))[1] > 20


@pytest.mark.parametrize("target", [U55, U85])
def test_a_transformer_layer_at_each_precision(target):
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True).eval()
    (_, narrow), (wide_model, wide) = (judge(layer, noise((1, 70, 32)), target, precision=p) for p in ("int8", "a16w8"))
    assert 35 < narrow < wide - 5
    assert not on_cpu(wide_model)


def convolution_types(compiled):
    operators = (op for partition in compiled.partitions for op in partition.graph.operators if op.op is Op.CONV2D)
    return {op.label: (op.inputs[0].dtype, op.inputs[1].dtype) for op in operators if op.inputs[1].shape[1] == 3}


def test_overrides_and_four_bit_weights():
    model = cnn()
    compiled, score = judge(model, IMAGE, overrides={"0": "a16w8", "3": "int4", "6": "float"})
    assert list(convolution_types(compiled).values()) == [(DType.INT16, DType.INT8), (DType.INT8, DType.INT4)]
    assert on_cpu(compiled) == {"conv2d": "left in float by an override"}
    assert score > 18
    assert judge(model, IMAGE, weight_bits=4)[0].report.memory.flash < 0.8 * judge(model, IMAGE)[0].report.memory.flash
    with pytest.raises(tosac.TosacError, match=r"'layer9' matches no .* paths look like 0, "):
        judge(model, IMAGE, overrides={"layer9": "float"})


def test_a_float_override_stays_in_the_delegate_where_the_target_has_float():
    compiled, score = judge(nn.Sequential(cnn(), nn.GELU()), IMAGE, "TOSA-1.0+INT+FP", overrides={"gelu": "float"})
    assert score > 30
    assert not on_cpu(compiled)
    assert Op.ERF in [operator.op for operator in compiled.partitions[0].graph.operators]


def test_auto_precision_widens_only_what_the_target_needs():
    model = cnn()
    narrow, wide = (judge(model, IMAGE, precision=precision)[1] for precision in ("int8", "a16w8"))
    compiled, score = judge(model, IMAGE, precision="auto", min_sqnr_db=narrow + 1)
    assert score > narrow + 1.5
    assert DType.INT8 in [activations for activations, _ in convolution_types(compiled).values()]
    assert "is met" in compiled.report.notes[0]

    with pytest.raises(tosac.AccuracyError) as refusal:
        judge(model, IMAGE, min_sqnr_db=90, fallback=False)
    assert refusal.value.report.sqnr_db > wide and "is not met" in refusal.value.report.notes[0]


def test_every_layer_has_an_error():
    compiled, _ = judge(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).eval(), noise((200, 8)))
    assert {layer.module for layer in compiled.report.layer_errors if 30 < layer.sqnr_db < 60} == {"0", "1", "2"}


def test_the_worst_layer_is_named_first():
    compiled, _ = judge(
        net(lambda m, x: (m.a(x), m.b(x)), a=nn.Conv2d(16, 4, 3), b=nn.Conv2d(16, 4, 3)), IMAGE, overrides={"b": "int4"}
    )
    assert [layer["module"] for layer in compiled.report.to_dict()["layer_errors"]] == ["b", "a"]


@pytest.mark.parametrize(("io", "channels_last"), [("int8", False), ("uint8", True), ("int16", False)])
def test_integer_io_needs_no_cpu_kernel(io, channels_last):
    model, (x,) = cnn(), IMAGE()
    compiled = tosac.compile(model, (x,), U85, [IMAGE() for _ in range(8)], io=io, channels_last_io=channels_last)
    (source,), (result,), order = (
        compiled.report.inputs,
        compiled.report.outputs,
        (0, 2, 3, 1) if channels_last else (0, 1, 2, 3),
    )
    limits = torch.iinfo(dtype := getattr(torch, io))
    stored = (x.permute(order) / source.scale + source.zero_point).round().clamp(limits.min, limits.max).to(dtype)
    with checked_by_reference(compiled):
        got = compiled.run(stored)
    assert got.dtype == dtype
    assert min(scores(model(x).permute(order), (got.float() - result.zero_point) * result.scale)) > 28
    assert compiled.report.cpu_kernels == []
    assert (Op.TRANSPOSE in [op.op for op in compiled.partitions[0].graph.operators]) is not channels_last


def test_state_that_is_not_rewritten_does_not_drift():
    def body(m, x, position):
        m.cache.index_copy_(0, position, m.project(x))
        return m.cache * 1.5

    model = net(body, cache=torch.randn(6, 8), project=nn.Linear(8, 8))
    compiled = tosac.compile(
        model, (torch.randn(1, 8), torch.tensor([1])), U85, [(torch.randn(1, 8), torch.tensor([1]))]
    )
    first_rows = [compiled.run(torch.randn(1, 8), torch.tensor([1 + step % 5]))[0] for step in range(20)]
    assert all(torch.equal(row, first_rows[0]) for row in first_rows)


def test_auto_precision_with_masks_and_with_a_cache_shorter_than_the_data():
    def body(m, x):
        m.cache.index_copy_(0, m.position, m.project(x))
        m.position.add_(1)
        return (x @ m.cache.T).masked_fill(torch.arange(4) > 2, -math.inf).softmax(-1)

    model = net(body, cache=torch.zeros(4, 8), position=torch.tensor([0]), project=nn.Linear(8, 8))
    samples = [(torch.randn(1, 8),) for _ in range(9)]
    compiled = tosac.compile(model, samples[0], U85, samples, precision="auto", min_sqnr_db=50)
    assert min(scores(model(*samples[0]), compiled.run(*samples[0]))) > 40


def test_a_branch_that_calibration_never_takes_is_reported_and_still_runs():
    model = net(lambda m, x, flag: torch.cond(flag, torch.tanh, lambda t: t * 3 - 1, (x,)))
    taken, untaken = (lambda flag=flag: (torch.rand(4, 8), torch.tensor(flag)) for flag in (True, False))
    compiled, score = judge(model, taken, unseen=untaken)
    assert score > 30
    assert Op.COND_IF in [operator.op for operator in compiled.partitions[0].graph.operators]
    assert "No calibration sample takes one branch" in compiled.report.notes[0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_other_float_types_are_cast_at_the_boundary(dtype):
    assert judge(nn.Linear(8, 8).to(dtype).eval(), lambda: (torch.randn(40, 8, dtype=dtype),))[1] > 30


@pytest.mark.parametrize("target", [U55, U85])
def test_a_model_that_takes_bytes_reads_them_on_the_npu(target):
    model = net(lambda m, x: m.conv(x.permute(0, 3, 1, 2).float() / 255), conv=nn.Conv2d(3, 8, 3))
    compiled, score = judge(model, lambda: (torch.randint(256, (1, 20, 20, 3), dtype=torch.uint8),), target)
    assert score > 35
    assert compiled.report.cpu_kernels == ["quantized_decomposed::dequantize_per_tensor.out"]


def test_a_given_scale_holds_to_the_output():
    model = net(lambda m, x: torch.fake_quantize_per_tensor_affine(x, 0.125, 3, -128, 127).relu())
    compiled = tosac.compile(model, (torch.rand(2, 8),), U85, [(torch.rand(2, 8),)], io="int8")
    assert [(port.scale, port.zero_point) for port in compiled.report.inputs + compiled.report.outputs] == [
        (0.125, 3)
    ] * 2


@pytest.mark.parametrize("qat", [False, True])
def test_a_model_from_arms_quantizer_keeps_its_scales(qat):
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from torchao.quantization.pt2e import move_exported_model_to_eval
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

    model, inputs = cnn(), IMAGE()
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85)).set_global(get_symmetric_quantization_config(is_qat=qat))
    module = torch.export.export(model.train(qat), inputs).module(check_guards=False)
    prepared = (prepare_qat_pt2e if qat else prepare_pt2e)(module, quantizer)
    prepared(*inputs)
    with pytest.raises(tosac.TosacError, match="convert_pt2e"):
        tosac.compile(prepared, inputs, U85)
    converted = move_exported_model_to_eval(convert_pt2e(prepared))
    compiled = tosac.compile(torch.export.export(converted, inputs), target=U85)
    unseen = IMAGE()
    want, got = converted(*unseen), compiled.run(*unseen)
    assert (want == got).float().mean() > 0.95  # a rounding tie may fall the other way
    assert compiled.report.notes == []


@pytest.mark.parametrize("target", [U55, U85])
def test_an_override_can_give_weights_15_bits(target):
    model, draw = nn.Sequential(nn.Linear(96, 96), nn.Linear(96, 32)).eval(), noise((16, 96))
    (_, coarse), (compiled, fine) = (judge(model, draw, target, overrides={"*": to}) for to in ("a16w8", "a16w16"))
    assert fine > coarse + 12 and compiled.report.verified and not compiled.report.repairs
