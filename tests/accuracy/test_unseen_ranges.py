"""What calibration never saw still comes out right: sure answers, large logits, masks, long sums and whole numbers."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosac_tests.judging import FP, U55, U85, net, on_cpu, on_unseen, sqnr_db

both_npus = pytest.mark.parametrize("target", [U55, U85])


def function(body):
    return net(lambda _, *inputs: body(*inputs))


def test_an_integer_output_can_hold_a_probability_of_one():
    """Calibration has only negatives, and no class that stands out."""
    torch.manual_seed(0)
    model = net(
        lambda m, x: ((m.head(x) - 4).sigmoid(), m.classes(x).softmax(-1)),
        head=nn.Linear(8, 8),
        classes=nn.Linear(8, 50),
    )
    compiled = tosac.compile(model, (x := torch.randn(300, 8),), U55, [(x,)], io="int8")
    for port in compiled.report.outputs:
        assert port.scale * (127 - port.zero_point) == pytest.approx(1, abs=0.01)


def test_a_sigmoid_can_be_surer_than_calibration_saw():
    model = net(lambda m, x: m.sum(x).sigmoid(), sum=nn.Linear(16, 1))
    nn.init.ones_(model.sum.weight), nn.init.constant_(model.sum.bias, -12)
    _, want, got = on_unseen(model, lambda: (torch.rand(3000, 16),), U55, lambda: (torch.ones(3000, 16),))
    assert want.min() > 0.98 and (want - got).abs().max() < 0.01


@both_npus
def test_a_softmax_can_give_more_than_calibration_saw(target):
    def draw(shown):
        return torch.randn(40, 200) / 2, (torch.arange(200) >= shown).expand(40, -1)

    model = function(lambda x, hidden: x.masked_fill(hidden, -1e4).softmax(-1))
    for shown in 200, 2:
        _, want, got = on_unseen(model, lambda: draw(200), target, lambda shown=shown: draw(shown))
        assert sqnr_db(want, got) > 40


@pytest.mark.parametrize("ending", [lambda y: y, lambda y: y.argmax(-1), lambda y: y.sigmoid().argmax(-1)])
def test_rare_large_logits_keep_their_order(ending):
    """The two best of 3,000 both exceed the one large logit that calibration saw."""

    def draw(peaks):
        x = torch.randn(24, 8) / 8
        x[:, :2] = peaks * torch.tensor([0.9, 1.0])
        return (x,)

    torch.manual_seed(0)
    model = net(lambda m, x: ending(m.head(x)), head=nn.Linear(8, 3000, bias=False))
    model.head.weight.data[:, :2] = 0
    model.head.weight.data[:2] = torch.eye(2, 8) * 6
    model.head.weight.data[:2, 2] = 2.5
    peaks = iter([1.0] + [0.0] * 7)

    def unseen():
        (x,) = draw(1.0)
        return (x.index_fill(1, torch.tensor([2]), 0.4),)

    _, _, got = on_unseen(model, lambda: draw(next(peaks) * (torch.arange(24) == 0)[:, None]), U85, unseen)
    assert ((got.argmax(-1) if got.is_floating_point() else got) == 1).all()


MASKS = {
    "a mild fill": (lambda s, keep: s + (1 - keep) * -100, 1.0, 0.0),
    "a mild where": (lambda s, keep: torch.where(keep > 0.5, s, -30.0), 1.0, 0.0),
    "marks the hidden": (lambda s, hide: s - 50 * hide, 0.0, 1.0),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_known_by_what_it_does(name):
    apply, shown, hidden = MASKS[name]

    def draw(fill):
        return *torch.randn(3, 2, 16, 16), torch.tensor([shown] * 5 + [fill] * 11)

    model = function(lambda q, k, v, mask: apply(q @ k.mT / 4, mask).softmax(-1) @ v)
    _, want, got = on_unseen(model, lambda: draw(shown), U85, lambda: draw(hidden))
    assert sqnr_db(want, got) > 28


@pytest.mark.parametrize(("mean", "deviation"), [(1013, 10), (-2000, 40), (293, 3)])
def test_a_large_offset_is_no_mask_and_drowns_nothing(mean, deviation):
    model = net(lambda m, x: m.linear((x - mean) / deviation).softmax(-1), linear=nn.Linear(64, 8))
    _, want, got = on_unseen(model, lambda: (torch.randn(100, 64) * deviation + mean,), U55, fallback=False)
    assert sqnr_db(want, got) > 30


@pytest.mark.parametrize(("target", "precision"), [(U55, "int8"), (U85, "int8"), (U85, "a16w8")])
def test_long_sums_do_not_overflow(target, precision):
    model = net(lambda m, x: (x @ x.mT, m.total(x[..., :60_000])), total=nn.Linear(60_000, 2))
    nn.init.constant_(model.total.weight, 0.5), nn.init.constant_(model.total.bias, 30_000)
    _, want, got = on_unseen(model, lambda: (torch.rand(1, 2, 70_000) / 5 + 0.8,), target, precision=precision)
    assert min(map(sqnr_db, want, got)) > 35


WHOLE = {
    "floor": torch.floor,
    "ceil": lambda x: (x / 3).ceil(),
    "trunc": lambda x: (2 - x * 0.75).trunc(),
    "round": lambda x: (x + 1).round(),
    "sign": torch.sign,
    "//": lambda x: x // -7,
    "%": lambda x: x % 5,
    "negative %": lambda x: (x + 0.5) % -3,
    "fmod": lambda x: x.fmod(4),
    "to int32": lambda x: (x / 41).int(),
}


@both_npus
def test_positions_are_exact(target):
    model = function(lambda x: {name: whole(x) for name, whole in WHOLE.items()})
    compiled, want, got = on_unseen(model, lambda: (torch.randint(-500, 500, (40, 60)) / 4,), target)
    assert [name for name in WHOLE if not torch.equal(want[name], got[name])] == []
    assert list(on_cpu(compiled)) == ["to"]


def test_positions_that_16_bits_cannot_hold_go_to_the_cpu_whole():
    model = function(lambda i, x: ((i / 41).floor(), (x * 3).fmod(6.28)))
    _, want, got = on_unseen(
        model, lambda: (torch.randint(10**5, (99,), dtype=torch.int32), torch.randn(99) * 1e6), U85
    )
    assert torch.equal(want[0], got[0]) and torch.equal(want[1], got[1])


@pytest.mark.parametrize("target", ["portable", FP])
def test_float_targets_divide_and_take_remainders_exactly(target):
    def body(i, x, y):
        quotient = i / 41
        exact = quotient.floor(), (quotient + 1).long(), i / 7 >= 29 / 7, (x / 0.3).round()
        return *exact, x.fmod(6.28), x % -0.7, x.fmod(y), x % y

    def draw():
        return torch.arange(-200.0, 200) * torch.tensor([[41.0], [1]]), torch.randn(300) * 1e6, torch.randn(300) + 4

    _, want, got = on_unseen(function(body), draw, target)
    assert [torch.equal(*pair) for pair in zip(want, got, strict=True)] == [True] * 8


def test_a_division_that_nothing_rounds_is_still_folded():
    model = net(lambda m, x: m.conv(x / 255).relu() > 0, conv=nn.Conv2d(3, 4, 1))
    assert "aten::div.out" not in tosac.compile(model, (torch.rand(1, 3, 4, 4),), "portable").report.cpu_kernels


@both_npus
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_sampling_at_computed_positions_is_one_kernel(target, mode):
    def body(m, x, grid):
        return m.conv(F.grid_sample(x, grid.tanh(), mode, align_corners=True))

    torch.manual_seed(0)
    model = net(body, conv=nn.Conv2d(3, 3, 1))
    compiled, want, got = on_unseen(model, lambda: (torch.randn(1, 3, 16, 16), torch.randn(1, 12, 12, 2)), target)
    assert sqnr_db(want, got) > (18 if mode == "nearest" else 30) and len(compiled.report.cpu_kernels) == 3
