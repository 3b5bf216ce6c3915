"""What holds for a value still holds after any operator that only copies its elements."""

import pytest
import torch
from small_models import U55, U85, Function, checked, decibels, prepare, run_quantized
from torch.nn import functional as F

from arm_passes import PreparedProgram, QuantizationConfig, Quantized, Role, canonicalize, rule
from arm_passes.ir.operators import Layer
from tosa_spec import Op

ORDER = torch.tensor([3, 9, 1, 0, 15, 7, 7, 12, 2, 14, 5, 4, 11, 6, 10, 8])

# Each takes two rows of 16, and gives two.
MOVERS = {
    "reshape and permute": lambda x: x.reshape(2, 4, 4).mT.flatten(1),
    "slice and expand": lambda x: x[1:].expand(2, -1),
    "cat": lambda x: torch.cat(x.chunk(2, -1)[::-1], -1),
    "flip": lambda x: x.flip(-1),
    "pad": lambda x: F.pad(x[:, :-3], (3, 0)),
    "index_select": lambda x: x.index_select(1, ORDER),
    "gather": lambda x: x.gather(1, torch.stack([ORDER, ORDER.flip(0)])),
    "index_copy": lambda x: x.index_copy(1, ORDER[:3], x[:, 4:7]),
    "where": lambda x: torch.where(ORDER > 7, x, x[1:]),
}
SELECTORS = {
    "minimum": lambda x: torch.minimum(x, x[1:]),
    "amax": lambda x: x.amax(0, keepdim=True),
    "clamp": lambda x: x.view(4, 8).T.clamp(max=0).T.reshape(2, 16),
    "max_pool": lambda x: F.max_pool1d(x, 3, 1, 1),
    "nearest": lambda x: F.interpolate(x[None, None, :1, :8], scale_factor=2)[0, 0],
}
COPIERS = MOVERS | SELECTORS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", COPIERS)
@pytest.mark.parametrize(
    ("spec", "make_mask", "shown", "hidden"),
    [(U85, lambda keep: (1 - keep) * -1e9, 1.0, 0.0), (U55, lambda mask: mask, 0.0, -1e9)],
    ids=["computed", "given"],
)
def test_a_mask_hides_even_if_calibration_masks_nothing(name, spec, make_mask, shown, hidden):
    def attend(q, k, v, mask):
        return (q @ k.mT / 4 + COPIERS[name](make_mask(mask))[:, None]).softmax(-1) @ v

    def draw(fill):
        return *torch.randn(3, 2, 16, 16), torch.tensor([[shown] * 4 + [fill] * 8 + [shown] * 4] * 2)

    unseen = draw(hidden)
    got, on_cpu = run_quantized(prepare(attend, [draw(shown) for _ in range(8)], spec), *unseen)
    assert decibels(attend(*unseen), got) > 28
    assert not {"softmax", "add"} & on_cpu


def test_a_mask_passes_through_a_users_rule_that_moves_data():
    @rule(torch.ops.aten.fliplr.default, role=Role.MOVES)
    def reverse(lowering, node):
        x = lowering.quantized(node.args[0])
        return Quantized(lowering.emit.op(Op.REVERSE, x.value, axis=1), x.encoding)

    model, keep = Function(lambda x, keep: (x + ((1 - keep) * -1e9).fliplr()).softmax(-1)), torch.ones(2, 16)
    program = canonicalize(torch.export.export(model, (keep + 1, keep)), U85, quantized=True, keep=reverse.targets)
    prepared = PreparedProgram(program, U85, QuantizationConfig(), [reverse])
    prepared.calibrate([(torch.randn(2, 16), keep) for _ in range(8)])
    unseen = torch.randn(2, 16), (ORDER > 7).float().expand(2, -1)
    assert decibels(model(*unseen), run_quantized(prepared, *unseen)[0]) > 40


def on_a_grid(x):
    return torch.fake_quantize_per_tensor_affine(x, 0.125, 3, -128, 127)


@pytest.mark.parametrize("name", COPIERS)
def test_a_value_stays_on_the_grid_that_it_was_given(name):
    def model(x):
        return COPIERS[name](on_a_grid(x))

    prepared, unseen = prepare(model, [(torch.rand(2, 16),)], io="int8"), 4 * torch.randn(2, 16)
    assert prepared.guessed_ranges() == []
    assert torch.equal(run_quantized(prepared, unseen)[0], model(unseen))


@pytest.mark.parametrize(
    "body",
    [
        lambda x: F.pad(on_a_grid(x), (1, 1), value=40.0),
        lambda x: on_a_grid(x).clamp(min=20),
        lambda x: torch.cat([on_a_grid(x), torch.fake_quantize_per_tensor_affine(x * 50, 0.5, 0, -128, 127)]),
        lambda x: torch.cat([on_a_grid(x), x * 50]),
    ],
)
def test_a_value_that_leaves_the_grid_gets_a_range_of_its_own(body):
    prepared, unseen = prepare(body, [(torch.rand(2, 16),) for _ in range(8)]), torch.rand(2, 16)
    assert decibels(body(unseen), run_quantized(prepared, unseen)[0]) > 35


@pytest.mark.parametrize("name", [*MOVERS, "a fill above 127"])
def test_bytes_are_moved_on_the_npu(name):
    move = MOVERS.get(name, lambda x: F.pad(x, (1, 1), value=200))
    example, unseen = torch.randint(256, (2, 2, 16), dtype=torch.uint8)
    got, on_cpu = run_quantized(prepare(move, [(example,)]), unseen)
    assert torch.equal(got, move(unseen))
    assert not on_cpu


@pytest.mark.parametrize(
    ("move", "is_bounded"),
    [
        (lambda index: torch.cat([index, index], 1), True),
        (lambda index: index.flip(1), True),
        (lambda index: F.pad(index, (3, 0)), True),
        (lambda index: index[:, 8:], False),
    ],
)
def test_an_index_fits_in_int32_if_all_of_it_is_used(move, is_bounded):
    def model(x, index):
        return torch.cat([x.gather(1, move(index)), torch.where(index > 3, x, -x)], 1)

    *samples, unseen = ((torch.rand(2, 16), torch.randint(16, (2, 16))) for _ in range(9))
    got, on_cpu = run_quantized(prepare(model, samples), *unseen)
    assert decibels(model(*unseen), got) > 40
    assert ("gt" not in on_cpu) is is_bounded


@pytest.mark.parametrize(
    "move", [lambda w: torch.cat([w, w]), lambda w: w.index_select(0, ORDER % 4), lambda w: w.flip(0)[1:]]
)
def test_weights_keep_their_given_scales(move):
    from torch.ao.quantization.fx import _decomposed  # noqa: F401 (it registers the operators)

    steps, scales = torch.randint(-20, 20, (4, 8), dtype=torch.int8), torch.tensor([0.5, 0.25, 0.125, 1.0])

    def model(x):
        weight = torch.ops.quantized_decomposed.dequantize_per_channel(steps, scales, None, 0, -127, 127, torch.int8)
        return F.linear(x, move(weight))

    (layer,) = filter(None, map(Layer.match, checked(model, torch.randn(3, 8)).module.graph.nodes))
    assert layer.weight_scales is not None
    assert layer.weight_scales.tolist() == move(scales).tolist()
