"""Values of very different ranges that share one tensor each keep their precision."""

import pytest
import torch
from torch import nn

from tosac_tests.judging import INT, U55, U85, net, on_cpu, on_unseen, sqnr_db

ODD = torch.arange(8) % 2 == 1


def assigned(large, small):
    result = large.clone()
    result[:, 1::2] = small[:, 1::2]
    return result


def by_level(large, small):
    """As a detector joins the rows of several heads."""
    heads = (torch.cat((large[..., ::step], small[..., ::step]), 1).flatten(2) for step in (1, 2))
    return torch.cat(list(heads), 2).transpose(1, 2)


JOINS = {
    "joined": lambda large, small: torch.cat((large, small), 1),
    "stacked": lambda large, small: torch.stack((small, large, small), -1),
    "interleaved": lambda large, small: torch.stack((large, small), -1).flatten(-2).flip(1),
    "assigned": assigned,
    "chosen": lambda large, small: torch.where(ODD[:, None, None], small, large),
    "by level": by_level,
    "with a constant": lambda large, small: torch.cat((torch.full_like(small[:, :1], 9000.0), small), 1),
    "padded": lambda large, small: nn.functional.pad(torch.cat((large, small), 3), (1, 1)),
}


def heads(join, ratio):
    def body(m, x):
        return join(m.large(x) * ratio, m.small(x).sigmoid() / 4)

    torch.manual_seed(0)
    return net(body, large=nn.Conv2d(3, 8, 1), small=nn.Conv2d(3, 8, 1))


def image():
    return (torch.randn(1, 3, 20, 20),)


@pytest.mark.parametrize(("target", "ratio"), [(U55, 2000), (U85, 2000), (U55, 30), (INT, 2000)])
@pytest.mark.parametrize("name", JOINS)
def test_each_part_of_an_output_is_precise(name, target, ratio):
    _, want, got = on_unseen(heads(JOINS[name], ratio), image, target, fallback=False)
    is_small = JOINS[name](torch.ones(1, 8, 20, 20), torch.zeros(1, 8, 20, 20)).expand_as(want) == 0
    assert sqnr_db(want[is_small], got[is_small]) > 33 and sqnr_db(want[~is_small], got[~is_small]) > 30


@pytest.mark.parametrize("target", [U55, U85])
def test_parts_that_are_taken_apart_again(target):
    def rows(large, small):
        boxes, scores = torch.cat((large, small), 1).flatten(2).transpose(1, 2).split(8, -1)
        return boxes + 1, scores * scores, scores.flatten().topk(50).values

    compiled, want, got = on_unseen(heads(rows, 2000), image, target)
    assert min(map(sqnr_db, want, got)) > 28 and list(on_cpu(compiled)) == ["topk"]


def test_parts_of_one_size_cost_nothing():
    compiled, _, _ = on_unseen(heads(JOINS["joined"], 0.1), image, U55)
    assert [value.dtype.bits for value in compiled.partitions[0].graph.outputs] == [8]


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo().min])
def test_a_huge_fill_leaves_the_other_values_their_precision(fill):
    def body(m, x):
        masked = m.layer(x).masked_fill(torch.arange(16) > 9, fill)
        return masked, m.layer(-x).masked_fill(torch.arange(16) > 9, fill)[:, 2:].softmax(-1)

    _, want, got = on_unseen(net(body, layer=nn.Linear(16, 16)), lambda: (torch.randn(4, 16),), U85)
    assert sqnr_db(want[0][..., :10], got[0][..., :10]) > 30 and sqnr_db(want[1], got[1]) > 30
    assert (got[0][..., 10:] <= 0.99 * fill).all()


GAINS = torch.tensor([4000.0] * 4 + [1.0] * 8)
UNEVEN = {
    "a gain by channel": lambda m, x: m.layer(x).sigmoid() * GAINS,
    "one layer": lambda m, x: nn.functional.linear(x, m.layer.weight * GAINS[:, None]),
    "a gain by element": lambda m, x: m.layer(x).tanh() * (GAINS.sqrt() ** 1.5 * torch.linspace(1, 2, 300)[:, None]),
    "a sum of padded parts": lambda m, x: (
        nn.functional.pad(x[:, :4] * 3000, (0, 8)) + nn.functional.pad(m.layer(x)[:, 4:].sigmoid(), (4, 0))
    ),
}


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("name", UNEVEN)
def test_an_outputs_channels_of_different_ranges(name, target):
    model = net(lambda m, x: UNEVEN[name](m, x).T, layer=nn.Linear(16, 12))
    _, want, got = on_unseen(model, lambda: (torch.randn(300, 16),), target, fallback=False)
    assert min(map(sqnr_db, want.unbind(1), got.unbind(1))) > 25
